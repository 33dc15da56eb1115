"""The TER baseline: word and gap tags from tercom's alignment without shifts."""

from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from ..text.lists import Integers, bounds_of, lengths_of, lists_of
from ..text.words import composed

_UNPAIRED = -1


def ter_tags(mt_words: Sequence[str], ref_words: Sequence[str]) -> tuple[list[bool], list[bool]]:
    """Whether each of the n MT words is OK, and whether each of the n+1 gaps is.

    Words are aligned ignoring case, but one that differs from its partner in case is BAD.
    A gap is BAD where the reference has words that no MT word is aligned with.
    """
    bounds = np.array([0, len(mt_words), len(mt_words) + len(ref_words)])
    words, gaps = _tags(*_numbered([*mt_words, *ref_words]), bounds)
    return words.tolist(), gaps.tolist()


def ter_columns(mt_words: pa.ListArray, ref_words: pa.ListArray) -> dict[str, pa.ListArray]:
    """The `ter_tags` of many rows, as `ter_ok` and `ter_gap_ok`."""
    both, counts = pa.concat_arrays([mt_words, ref_words]), lengths_of(mt_words)
    spelled = both.flatten().dictionary_encode()
    cased, folded = (numbers[np.asarray(spelled.indices)] for numbers in _numbered(spelled.dictionary.to_pylist()))
    words, gaps = _tags(cased, folded, bounds_of(lengths_of(both)))
    return {"ter_ok": lists_of(words, counts), "ter_gap_ok": lists_of(gaps, counts + 1)}


def edit_rate(mt_words: Sequence[str], ref_words: Sequence[str]) -> float:
    """Edits per reference word, ignoring case and with no shifts, capped at 1 as MLQE-PE's HTER is."""
    folded = _numbered([*mt_words, *ref_words])[1]
    edits: int = _align(folded[: len(mt_words)], folded[len(mt_words) :])[2]
    return min(edits / max(len(ref_words), 1), 1.0)


def tagged_edit_rate(bad: int, mt_length: int, ref_length: int) -> float:
    """Estimates `edit_rate` from tags: one edit for each BAD word, and one for each word that the MT is short of."""
    return min((bad + max(ref_length - mt_length, 0)) / max(ref_length, 1), 1.0)


def _numbered(words: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """A number for each word that canonically equal words share, and one that they share whatever their case."""

    def numbers(words: Iterable[str]) -> NDArray[np.int32]:
        first: dict[str, int] = {}
        return np.fromiter(map(first.setdefault, words, count()), np.int32)

    words = [*map(composed, words)]
    return numbers(words), numbers(map(str.lower, words))


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _tags(
    cased: NDArray[np.int32], folded: NDArray[np.int32], bounds: Integers
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The tags of all words and of all gaps. `bounds` cuts the words into all MTs, then all references."""
    rows = len(bounds) // 2
    words, gaps = np.empty(bounds[rows], np.bool_), np.empty(bounds[rows] + rows, np.bool_)
    for row in range(rows):
        first, stop, ref_first = bounds[row], bounds[row + 1], bounds[rows + row]
        partners, between, _ = _align(folded[first:stop], folded[ref_first : bounds[rows + row + 1]])
        for at, partner in enumerate(partners):
            words[first + at] = partner != _UNPAIRED and cased[first + at] == cased[ref_first + partner]
        for at, ok in enumerate(between):
            gaps[first + row + at] = ok
    return words, gaps


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _align(mt: NDArray[np.int32], ref: NDArray[np.int32]) -> tuple[NDArray[np.int32], NDArray[np.bool_], int]:
    """Each MT word's partner, the gap tags and the edit distance."""
    n, m = len(mt), len(ref)
    distance = np.empty((n + 1, m + 1), np.int32)
    distance[0] = np.arange(m + 1)
    for i in range(n):
        distance[i + 1, 0] = i + 1
        for j in range(m):
            distance[i + 1, j + 1] = min(
                distance[i, j] + (mt[i] != ref[j]), distance[i, j + 1] + 1, distance[i + 1, j] + 1
            )

    partners = np.full(n, _UNPAIRED, np.int32)
    gaps = np.ones(n + 1, np.bool_)
    # Ties go as in tercom: from the end, a pair of words, then an extra MT word, then a missing one.
    i, j = n, m
    while i or j:
        if i and j and distance[i, j] == distance[i - 1, j - 1] + (mt[i - 1] != ref[j - 1]):
            i, j = i - 1, j - 1
            partners[i] = j
        elif i and distance[i, j] == distance[i - 1, j] + 1:
            i -= 1
        else:
            j -= 1
            gaps[i] = False
    return partners, gaps, distance[n, m]
