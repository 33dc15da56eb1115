"""The errors that MQM raters mark with <v> and </v>, as spans of one text.

In the ratings of 2020, a translation differs from row to row: raters edited it, and their tool repeated the text
where two of their marks overlapped. So the text is the one that most raters had, and each mark is found in it.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from itertools import accumulate, takewhile
from operator import eq
from typing import NamedTuple

from ..sentence import Place

_MARK = re.compile("(</?v>)")
_TOKEN = re.compile(r"\w+|\W")
_LEAST_REPEAT = 3  # characters; a shorter one is as likely a double letter


class Marked(NamedTuple):
    text: str
    places: list[Place]


def marked(cell: str) -> Marked:
    """The text without its marks, and what they held. A mark that is never closed runs to the end."""
    text, places, start = "", [], None
    for piece in _MARK.split(cell):
        if piece == "<v>":
            start = len(text)
        elif piece != "</v>":
            text += piece
        elif start is not None:
            places.append((start, len(text)))
            start = None
    return Marked(text, places if start is None else [*places, (start, len(text))])


def agreed(ratings: Iterable[Collection[Marked]]) -> str:
    """The text that most of the raters had, and of several such the shortest."""
    votes: Counter[str] = Counter()
    for rows in ratings:
        marks = {text: [place for row in rows if row.text == text for place in row.places] for text, _ in rows}
        votes.update({_unrepeated(text, places).strip(): 1 for text, places in marks.items()})
    return max(votes, key=lambda text: (votes[text], -len(text)))


def _unrepeated(text: str, places: list[Place]) -> str:
    """The text without what is repeated where one mark stops and another starts."""
    removed = 0
    for joint in sorted({start for start, stop in places if start < stop} & {b for a, b in places if a < b}):
        at = joint - removed
        size = next((n for n in range(at, _LEAST_REPEAT - 1, -1) if text.startswith(text[at - n : at], at)), 0)
        text, removed = text[:at] + text[at + size :], removed + size
    return text


def moved(place: Place, own: str, text: str) -> Place:
    """Where a mark in a rater's `own` version lies in `text`. What the rater only added is an empty span."""
    start, stop = place
    if own.startswith(text) and stop <= len(text):
        return place
    inside, before, after = own[start:stop], own[:start][::-1], own[stop:]

    def context(at: int) -> int:
        return _shared(before, text[:at][::-1]) + _shared(after, text[at + len(inside) :])

    found = [match.start() for match in re.finditer(f"(?={re.escape(inside)})", text)]
    if found and (context(at := max(found, key=context)) or len(found) == 1):
        return at, at + len(inside)
    tokens = _TOKEN.findall(own), _TOKEN.findall(text)
    here, there = ([0, *accumulate(map(len, side))] for side in tokens)
    ends: list[int] = []
    for kind, a, b, c, d in SequenceMatcher(None, *tokens, autojunk=False).get_opcodes():
        if here[a] < stop and here[b] > start:
            shift = there[c] - here[a]
            same = max(start + shift, there[c]), min(stop + shift, there[d])
            ends += same if kind == "equal" else (there[c], there[d])
    return (min(ends), max(ends)) if ends else (min(start, len(text)),) * 2


def _shared(one: str, other: str) -> int:
    """The length of the start that two texts share."""
    return sum(takewhile(bool, map(eq, one, other)))
