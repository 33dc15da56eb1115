"""What a word means, as far as lists can tell: a number, a weekday, a negation, a gender, or one end of a scale."""

import re
import tomllib
import unicodedata
from datetime import datetime
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .words import base_language, in_unspaced_script

LISTS = Path(__file__).with_name("meanings.toml")
_LONGEST_ENDING, _LONGEST_NUMBER = 4, 30
_SHORTEST_STEM = 3  # bytes
_SHORTEST_NUMBER_STEM = 5  # letters
_THOUSANDS = re.compile(r"(?<=\d)[.,'’](?=\d{3}(?!\d))")
_DIGITS = re.compile(r"\d+")


class Topic(IntEnum):
    """What a word speaks of. Each scale of opposites is a topic of its own, from `SCALE` on."""

    NONE, NUMBER, WEEKDAY, NEGATION, GENDER, SCALE = range(6)


class Meaning(NamedTuple):
    """Two words of one topic agree if their values are equal, in whatever languages, and contradict if not."""

    topic: int
    value: str


NO_MEANING = Meaning(Topic.NONE, "")


class Lexicon:
    """One language's listed words."""

    def __init__(self, lang: str) -> None:
        lang, lists = base_language(lang), _lists()
        self.negations: list[str] = lists["negation"].get(lang, "").split()
        self.genders: list[list[str]] = [pair.split("/") for pair in lists["gender"].get(lang, "").split()]
        self.prefixes = tuple(sorted(lists["prefixes"].split(), key=len, reverse=True))
        self._words: dict[str, Meaning] = {}
        for topic, scale in enumerate(lists["opposites"], Topic.SCALE):
            for end, words in enumerate(scale.get(lang, "").split("/")):
                self._words |= dict.fromkeys(words.split(), Meaning(topic, str(end)))
        self._words |= _calendar_and_numbers(lang, lists["counted"].get(lang, "").split())
        self._words |= {word: Meaning(Topic.GENDER, str(end)) for pair in self.genders for end, word in enumerate(pair)}
        self._words |= dict.fromkeys(self.negations, Meaning(Topic.NEGATION, ""))

    def __call__(self, word: str) -> Meaning:
        if not word.isalpha() and (groups := _DIGITS.findall(_THOUSANDS.sub("", word))):
            return Meaning(Topic.NUMBER, _number(groups))
        # As in "five-time" and "two-year-old".
        starts = (
            self._listed(word[:at]) for at in range(min(len(word), _LONGEST_NUMBER) - 1, 0, -1) if word[at] == "-"
        )
        return self._listed(word) or next((one for one in starts if one and one.topic == Topic.NUMBER), NO_MEANING)

    def _listed(self, word: str) -> Meaning | None:
        folded = word.lower()
        if found := self._words.get(word) or self._words.get(folded):
            return found
        for stop in range(len(folded), max(len(folded) - _LONGEST_ENDING, 1) - 1, -1):
            if found := self._words.get(folded[:stop] + "*"):
                return found
        return None

    def stem(self, word: str) -> str:
        """The word without a prefix that could reverse it."""
        if word.startswith(self.prefixes):
            prefix = next(filter(word.startswith, self.prefixes))
            # One Chinese character is a whole stem.
            if len(word[len(prefix) :].encode()) >= _SHORTEST_STEM:
                return word[len(prefix) :]
        return word


lexicon = cache(Lexicon)


@cache
def _lists() -> dict[str, Any]:
    return tomllib.loads(LISTS.read_text(encoding="utf-8"))


def _number(groups: list[str]) -> str:
    """One spelling for 1,5 and 1.50, for 09:00 and 9, and for the digits of any script."""
    whole, *rest = ("".join(str(unicodedata.decimal(digit)) for digit in group) for group in groups)
    return ".".join([whole.lstrip("0") or "0", *filter(None, (group.rstrip("0") for group in rest))])


def _calendar_and_numbers(lang: str, counted: list[str]) -> dict[str, Meaning]:
    """ICU's words for numbers, months and weekdays. A month is its number, as it is in Chinese and in dates."""
    from icu4py.messageformat import MessageFormat

    def spelt(pattern: str, value: Any) -> str:
        return MessageFormat(f"{{x,{pattern}}}", lang).format({"x": value}).replace("\xad", "")

    found: dict[str, Meaning] = {}

    def add(word: str, number: int) -> None:
        # A longer word may be inflected, or joined to what it counts.
        long = len(word) >= (2 if in_unspaced_script(word) else _SHORTEST_NUMBER_STEM)
        found.setdefault(word + "*" * long, Meaning(Topic.NUMBER, str(number)))

    # "One" is left out, since most languages use it as an article or a pronoun.
    for number in range(2, 100):
        found |= {spelt("spellout", number) + ending: Meaning(Topic.NUMBER, str(number)) for ending in counted}
        for pattern in "spellout", "spellout,%spellout-ordinal":
            add(spelt(pattern, number), number)
    for number in 100, 1000, 10**6, 10**9, 10**12:
        for count in range(1, 10):
            *before, word = spelt("spellout", count * number).lower().split()
            if not before:
                add(word, count * number)
            # The unit alone, as in "hundreds".
            if (unit := word.removeprefix(spelt("spellout", count))) != word or before:
                add(unit, number)
    for month in range(1, 13):
        for pattern in "date,MMMM", "date,LLLL":
            found[spelt(pattern, datetime(2001, month, 15, 12))] = Meaning(Topic.NUMBER, str(month))
    for day in range(1, 8):
        found[spelt("date,EEEE", datetime(2001, 1, day, 12))] = Meaning(Topic.WEEKDAY, str(day))
    return found
