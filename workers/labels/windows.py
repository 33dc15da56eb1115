"""Cuts a row that is too long for an encoder into overlapping windows, each with the matching part of every text."""

from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from math import ceil
from typing import NamedTuple

import numpy as np

from ..text.lists import bounds_of

# Only words of very many subwords keep windows this much smaller than the encoder from fitting it.
_SMALLEST_SHARE = 1 / 8
_SHRINKING = 0.95


class Window(NamedTuple):
    """For each text, the words that the encoder reads, and those among them that take their labels from it."""

    read: list[slice]
    owned: list[slice]

    def inner(self, text: int) -> slice:
        """A text's owned words, counted from the first that is read."""
        first, owned = self.read[text].start, self.owned[text]
        return slice(owned.start - first, owned.stop - first)


def windows(words: Sequence[Sequence[str]], pieces: Sequence[Sequence[int]], room: int) -> list[Window]:
    """Windows of at most `room` subwords over an MT, its source and any reference. None fit around a huge word.

    `pieces` counts each word's subwords. Windows overlap by half or more, and the one whose middle is nearest owns a
    word, so that each word is labelled with context on both sides.
    """
    # For each text: where its first word starts, that word's middle, where the next starts, and so on.
    places = _along_row(words, [bounds_of(np.array(each, np.int64).repeat(2)) / 2 for each in pieces])
    total = sum(map(sum, pieces))
    width = float(min(room, total))
    while width >= min(room * _SMALLEST_SHARE, total):
        starts = np.linspace(0, total - width, 1 + ceil(2 * (total - width) / width) if total > room else 1)
        borders = np.array([-1, *(starts[:-1] + starts[1:] + width) / 2, total + 1])
        reads = [(at[2::2].searchsorted(starts, "right"), at[:-1:2].searchsorted(starts + width)) for at in places]
        owns = [at[1::2].searchsorted(borders).tolist() for at in places]
        found = [
            Window(
                [slice(int(first[n]), int(stop[n])) for first, stop in reads], [slice(*own[n : n + 2]) for own in owns]
            )
            for n in range(len(starts))
        ]
        if all(sum(sum(each[part]) for each, part in zip(pieces, one.read, strict=True)) <= room for one in found):
            return found
        width *= _SHRINKING
    return []


def _along_row(words: Sequence[Sequence[str]], places: list[np.ndarray]) -> list[np.ndarray]:
    """Puts places in all texts on one scale, the subwords that have passed in all of them together.

    The source keeps pace with the reference. So does the MT, but for what it omits or adds.
    """
    ends = np.array([each[-1] for each in places])
    anchors = np.array([0 * ends, ends])
    if len(words) > 2 and (shared := _shared(words[0], words[2])):
        in_mt, in_ref = 2 * np.array(shared).T + 1
        mt, ref = places[0][in_mt], places[2][in_ref]
        anchors = np.insert(anchors, 1, np.stack([mt, ref * ends[1] / ends[2], ref], 1), 0)
    return [np.interp(each, anchors[:, text], anchors.sum(1)) for text, each in enumerate(places)]


def _shared(mt: Sequence[str], ref: Sequence[str]) -> list[tuple[int, int]]:
    """The places of words that stand once in each text, and in the same order."""
    counts = Counter(mt), Counter(ref)
    left, right = (
        {word: at for at, word in enumerate(text) if counts[0][word] == counts[1][word] == 1} for text in (mt, ref)
    )
    runs = SequenceMatcher(None, once := [*left], [*right], autojunk=False).get_matching_blocks()
    return [(left[word], right[word]) for run in runs for word in once[run.a : run.a + run.size]]
