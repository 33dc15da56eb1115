"""The edits that follow from a row's tags, and how to name the words that they concern."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import regex

from .predictions import Prediction
from .rendering import Span

# A letter of a script that has spaces between its words.
_LETTER = r"[\w--[\p{Line_Break=ID}\p{Line_Break=CJ}\p{Line_Break=SA}]]"
_WITHIN_WORD = regex.compile(f"(?<={_LETTER}){_LETTER}", regex.VERSION1)


class Edit(NamedTuple):
    """One suggested edit. `mt` and `source` are word numbers, and `gap` is where an insertion goes, if known."""

    kind: Literal["replace", "delete", "replace or delete", "insert", "check"]
    mt: tuple[int, ...] = ()
    source: tuple[int, ...] = ()
    gap: int | None = None


class Quote(NamedTuple):
    """Neighbouring words. Where the sentence has the same text twice, `nth` says which is meant, and else it is 0."""

    first: int
    last: int
    nth: int


def edits(row: Prediction) -> list[Edit]:
    """Derives the edits that a row's tags suggest. Neighbouring words that need the same are one edit."""
    links, known = row.alignment or [], row.alignment is not None
    found: list[Edit] = []
    linked = {word for _, word in links}
    for aligned, run in _runs([word in linked if tag == "BAD" else None for word, tag in enumerate(row.tags)]):
        sources = tuple(sorted({source for source, word in links if word in run}))
        found.append(Edit("replace" if aligned else "delete" if known else "replace or delete", run, sources))

    gaps = [gap for gap, tag in enumerate(row.gap_tags or ()) if tag == "BAD"]
    replaced, linked = {source for edit in found for source in edit.source}, {source for source, _ in links}
    omitted = [
        known and source not in linked if tag == "BAD" and source not in replaced else None
        for source, tag in enumerate(row.source_tags or ())
    ]
    for missing, run in _runs(omitted):
        words = tuple(sorted({word for source, word in links if source in run}))
        found.append(Edit("insert", (), run, _gap_for(run, links, gaps)) if missing else Edit("check", words, run))
    placed = {edit.gap for edit in found}
    found += [Edit("insert", gap=gap) for gap in gaps if gap not in placed]
    # In the MT's order, with what has no place in it last.
    return sorted(found, key=lambda e: e.mt[0] if e.mt else len(row.tags) if e.gap is None else e.gap - 0.5)


def quotes(text: str, spans: Sequence[Span], words: Collection[int]) -> Iterator[Quote]:
    """Each run of these words. Its like is counted as a reader would: not as a part of a longer word."""
    for _, run in _runs([word in words or None for word in range(max(words, default=-1) + 1)]):
        start, stop = spans[run[0]][0], spans[run[-1]][1]
        others, at = [], -1
        while (at := text.find(text[start:stop], at + 1)) >= 0:
            if at != start and not any(_WITHIN_WORD.match(text, end) for end in (at, at + stop - start)):
                others.append(at)
        yield Quote(run[0], run[-1], 1 + sum(at < start for at in others) if others else 0)


def _runs(kinds: list[bool | None]) -> Iterator[tuple[bool, tuple[int, ...]]]:
    for kind, run in groupby(range(len(kinds)), kinds.__getitem__):
        if kind is not None:
            yield kind, tuple(run)


def _gap_for(run: tuple[int, ...], links: list[tuple[int, int]], gaps: list[int]) -> int | None:
    """The BAD gap between the translations of the source words on either side, if there is just one.

    Where those are in swapped order, what lies between them is no part of this phrase, so they must be adjacent.
    """
    left = max((source for source, _ in links if source < run[0]), default=None)
    right = min((source for source, _ in links if source > run[-1]), default=None)
    before, after = ([word for source, word in links if source == side] for side in (left, right))
    low, high = max(before, default=-1) + 1, min(after, default=max(gaps, default=0))
    if before and after and min(before) == max(after) + 1:
        low = high = min(before)
    between = [gap for gap in gaps if low <= gap <= high]
    return between[0] if len(between) == 1 else None
