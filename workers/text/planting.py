"""Plants errors in sound translations by rule, so that the wrong words are known exactly."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .meanings import Topic, lexicon

Words = Sequence[str]
# Words that stand in this share of the sentences, or more, are taken for function words.
_FUNCTION_SHARE = 0.02


class Planted(NamedTuple):
    words: list[str]
    ok: list[bool]
    kinds: list[str]  # of the errors, in the order of their planting


class Planter:
    """Spoils translations with words that it finds in a corpus of (source words, translation's words)."""

    def __init__(self, corpus: Sequence[tuple[Words, Words]], tgt_lang: str, seed: int = 0) -> None:
        self.random, self.lexicon = random.Random(seed), lexicon(tgt_lang)
        self.counts = Counter(word for _, words in corpus for word in set(words))
        self.common = max(2, _FUNCTION_SHARE * len(corpus))
        self.source_counts = Counter(word for source, _ in corpus for word in set(source))
        self.sources_with: dict[str, list[Words]] = defaultdict(list)
        self.by_topic: dict[int, list[str]] = defaultdict(list)
        self.by_setting: dict[tuple[str, str, bool], list[str]] = defaultdict(list)
        self.negations_after: dict[str, list[str]] = defaultdict(list)
        names, copied = [], []
        for source, words in corpus:
            for at, word in enumerate(words):
                self.sources_with[word].append(source)
                self.by_topic[self.lexicon(word).topic].append(word)
                if self._is_content(word):
                    self.by_setting[_setting(words, at)].append(word)
                if at and self.lexicon(word).topic == Topic.NEGATION and word.isalpha():
                    self.negations_after[words[at - 1]].append(word)
                if at and word.istitle() and self._is_content(word) and word.lower() not in self.counts:
                    names.append(word)
                    copied += [word] * (word in source)
        # Where the scripts are alike, a name is copied from the source. That tells it from a German noun.
        self.names = dict.fromkeys(copied if len(copied) > len(names) / 10 else names)
        self.name_list = [*self.names]
        self.rules: dict[str, Callable[[Words, Words, int], list[str] | None]] = {
            "number": self._number,
            "name": self._name,
            "negation": self._negation,
            "antonym": self._antonym,
            "gender": self._gender,
            "untranslated": self._untranslated,
            "other word": self._other_word,
        }

    def __call__(self, source: Words, words: Words, errors: int = 1) -> Planted:
        """Plants up to this many errors, each of another kind and none beside another."""
        pieces, kinds = [[word] for word in words], list[str]()
        for kind in self.random.sample([*self.rules], len(self.rules)):
            for at in self.random.sample(range(len(words)), len(words)) if len(kinds) < errors else ():
                untouched = all(pieces[near] == [words[near]] for near in range(len(words))[max(at - 1, 0) : at + 2])
                if untouched and (new := self.rules[kind](source, words, at)) is not None and new != [words[at]]:
                    pieces[at] = new
                    kinds.append(kind)
                    break
        ok = [word == old for piece, old in zip(pieces, words, strict=True) for word in piece]
        for at in (at for at, piece in enumerate(pieces) if not piece):
            # A dropped word leaves its error on the next one.
            ok[sum(map(len, pieces[:at]))] = False
        return Planted([word for piece in pieces for word in piece], ok, kinds)

    def _number(self, source: Words, words: Words, at: int) -> list[str] | None:
        word, topic = words[at], self.lexicon(words[at]).topic
        if topic not in (Topic.NUMBER, Topic.WEEKDAY):
            return None
        if not (digits := [place for place, letter in enumerate(word) if letter.isdecimal()]):
            return self._contradiction(word)
        place, digit = self.random.choice(digits), str(self.random.randint(1, 9))
        start, stop = word[:place], word[place + 1 :]
        changes = [start + digit + stop, start + word[place] + "0" + stop, start + stop, self._contradiction(word)]
        new = self.random.choices(changes, [4, 1, 1, 3])[0]
        new = new[0] if isinstance(new, list) else new
        return [new] if new and self.lexicon(new).topic == topic and self.lexicon(new) != self.lexicon(word) else None

    def _name(self, source: Words, words: Words, at: int) -> list[str] | None:
        return [self.random.choice(self.name_list)] if words[at] in self.names else None

    def _negation(self, source: Words, words: Words, at: int) -> list[str] | None:
        if self.lexicon(words[at]).topic == Topic.NEGATION:
            return [] if at + 1 < len(words) and words[at].isalpha() and len(words[at]) > 1 else None
        negated = any(self.lexicon(word).topic == Topic.NEGATION for word in words[max(at - 2, 0) : at + 4])
        seen = self.negations_after.get(words[at])
        # Mostly after words that a negation often follows, so that the sentence stays grammatical.
        if negated or not seen or self.random.random() * self.counts[words[at]] > 5 * len(seen):
            return None
        return [words[at], self.random.choice(seen)]

    def _antonym(self, source: Words, words: Words, at: int) -> list[str] | None:
        word = words[at]
        if self.lexicon(word).topic >= Topic.SCALE:
            return self._contradiction(word)
        prefixed = [prefix + word for prefix in self.lexicon.prefixes if len(prefix.encode()) > 1]
        known = [new for new in prefixed if new in self.counts] if self._is_content(word) else []
        return [self.random.choice(known)] if known else None

    def _gender(self, source: Words, words: Words, at: int) -> list[str] | None:
        word = words[at]
        others = [pair[pair[0] == word.lower()] for pair in self.lexicon.genders if word.lower() in pair]
        return [(str.capitalize if word.istitle() else str)(self.random.choice(others))] if others else None

    def _untranslated(self, source: Words, words: Words, at: int) -> list[str] | None:
        """Puts back the source word that most often comes with this one, by Dice's coefficient."""
        word = words[at]
        if not self._is_content(word) or word in self.names or self.counts[word] < 3:
            return None

        def dice(other: str) -> float:
            together = sum(other in each for each in self.sources_with[word])
            return 2 * together / (len(self.sources_with[word]) + self.source_counts[other])

        best = max(source, key=dice)
        return (
            [best] if best.isalpha() and not best.istitle() and best not in self.counts and dice(best) > 0.2 else None
        )

    def _other_word(self, source: Words, words: Words, at: int) -> list[str] | None:
        """Takes a word that has stood after the same word, and has the same ending."""
        others = self.by_setting.get(_setting(words, at)) if self._is_content(words[at]) else None
        return [new] if others and (new := self.random.choice(others))[:4] != words[at][:4] else None

    def _contradiction(self, word: str) -> list[str] | None:
        """Finds a word of the same topic and another value, as like this one in form as a few draws give."""
        meaning = self.lexicon(word)
        drawn = self.random.choices(self.by_topic[meaning.topic] or [word], k=12)
        form = word.isalpha(), word.istitle()
        others = [new for new in drawn if self.lexicon(new) != meaning and (new.isalpha(), new.istitle()) == form]
        return [max(others, key=lambda new: new[-2:] == word[-2:])] if others else None

    def _is_content(self, word: str) -> bool:
        return word.isalpha() and len(word.encode()) > 3 and self.counts[word] < self.common


def _setting(words: Words, at: int) -> tuple[str, str, bool]:
    return words[at - 1] if at else "", words[at][-1], words[at].istitle()
