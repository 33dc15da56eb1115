"""Cuts a row that is too long for an encoder into overlapping windows, each with the matching part of every text."""

from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import compress, pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from ..text.lists import bounds_of

# Only words of very many subwords keep windows this much smaller than the encoder from fitting it.
_SMALLEST_SHARE = 1 / 8
_SHRINKING = 0.95
# As shares of a window: the least that counts as an omission, and how far the windows beside one reach into it.
_OMISSION, _REACH = 1 / 4, 1 / 16
_DRIFT = 20  # words, by which the MT may gain on the reference from one shared word to the next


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
    word, so that each word is labelled with context on both sides. They stop at a long omission, since a few MT words
    beside a long reference all look wrong.
    """
    # For each text: where its first word starts, that word's middle, where the next starts, and so on.
    places = [bounds_of(np.array(each, np.int64).repeat(2)) / 2 for each in pieces]
    total = sum(map(sum, pieces))
    anchors, omissions = _parted(_anchors(words, places), places[0], room * _OMISSION if total > room else total)
    # All texts go on one scale: the subwords that have passed in all of them together.
    places = [np.interp(each, anchors[:, text], anchors.sum(1)) for text, each in enumerate(places)]
    edges = [0, *(omissions + room * _REACH * np.array([1, -1])).ravel(), total]
    width = float(min(room, total))
    while width >= min(room * _SMALLEST_SHARE, total):
        spread = np.hstack([_spread(start, stop, width) for start, stop in pairwise(edges)])
        starts, stops, borders = spread[0, :], spread[1, :], spread[2, :]
        reads = [(at[2::2].searchsorted(starts, "right"), at[:-1:2].searchsorted(stops)) for at in places]
        owns = [at[1::2].searchsorted([-1, *borders[1:], total + 1]).tolist() for at in places]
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


def _spread(start: float, stop: float, width: float) -> np.ndarray:
    """[3, windows] over a stretch: where each starts, where it stops, and from where it owns the words."""
    spare = max(stop - start - width, 0)
    starts = np.linspace(start, start + spare, 1 + ceil(2 * spare / width) if spare else 1)
    return np.array([starts, np.minimum(starts + width, stop), [start, *(starts[:-1] + starts[1:] + width) / 2]])


def _anchors(words: Sequence[Sequence[str]], places: list[np.ndarray]) -> np.ndarray:
    """[anchors, texts]: places that match in all texts, from their starts to their ends.

    The source keeps pace with the reference. So does the MT, but for what it omits or adds.
    """
    ends = np.array([each[-1] for each in places])
    anchors = np.array([0 * ends, ends])
    if len(words) > 2 and (shared := _shared(words[0], words[2])):
        in_mt, in_ref = 2 * np.array(shared).T + 1
        mt, ref = places[0][in_mt], places[2][in_ref]
        anchors = np.insert(anchors, 1, np.stack([mt, ref * ends[1] / ends[2], ref], 1), 0)
    return anchors


def _parted(anchors: np.ndarray, mt: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """The anchors with two more around each omission of over `least` subwords, and those two's places in the row.

    The MT words between two anchors then keep pace with the nearer one, or at an end of the row with the inner one.
    """
    parted, omissions = [anchors[0]], []
    for at, (before, after) in enumerate(pairwise(anchors)):
        step = after - before
        # An MT that is only terser than the reference is not half as long.
        is_short = len(anchors) > 2 and step[2] > 2 * step[0]
        if is_short and (pace := step / step[2])[1:].sum() * (step[2] - step[0]) > least:
            middle = {0: 0, len(anchors) - 2: mt[-1]}.get(at, (before[0] + after[0]) / 2)
            joint, pace[0] = mt[::2][np.abs(mt[::2] - middle).argmin()], 1
            # A quarter of a subword is less than half of any word.
            start, stop = np.clip(joint + np.array([-0.25, 0.25]), before[0], after[0])
            parted += before + pace * (start - before[0]), after - pace * (after[0] - stop)
            omissions.append([parted[-2].sum(), parted[-1].sum()])
        parted.append(after)
    return np.array(parted), np.reshape(omissions, (-1, 2))


def _shared(mt: Sequence[str], ref: Sequence[str]) -> list[tuple[int, int]]:
    """The places of words that stand once in each text, and in the same order.

    One that is shifted unlike both of its neighbours is a word that the texts share by chance.
    """
    counts = Counter(mt), Counter(ref)
    left, right = (
        {word: at for at, word in enumerate(text) if counts[0][word] == counts[1][word] == 1} for text in (mt, ref)
    )
    runs = SequenceMatcher(None, once := [*left], [*right], autojunk=False).get_matching_blocks()
    found = [(left[word], right[word]) for run in runs for word in once[run.a : run.a + run.size]]
    alike = np.abs(np.diff([np.inf, *(in_ref - in_mt for in_mt, in_ref in found), -np.inf])) <= _DRIFT
    return [*compress(found, alike[:-1] | alike[1:])]
