"""Features of an MT word's spelling: its matches in the reference and the source, and what kind of word it is."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from ...text.words import composed

SURFACE_WIDTH = 18
# Any punctuation, a comma, a sentence's end, a number, a capital.
_KINDS = (r"^[^\pL\pN]+$", "^[,，、،]$", "^[.?!。？！؟।។။።]$", r"\pN", r"^\p{Lu}")
_Integers = npt.NDArray[np.int64]


def surface(rows: pa.Table) -> pa.ListArray:
    """SURFACE_WIDTH numbers for each MT word, from the rows' words and TER tags, in one flat list per row."""
    texts = [rows[f"{side}_words"].combine_chunks() for side in ("mt", "src", "ref")]
    every = pa.concat_arrays(texts)
    bounds = np.append(0, np.array(every.value_lengths(), np.int64).cumsum())
    spelt = every.flatten().dictionary_encode()
    cased = pa.array(map(composed, spelt.dictionary.to_pylist()), pa.string()).dictionary_encode()
    folded = pc.utf8_lower(cased.dictionary).dictionary_encode()
    words = np.array(cased.indices.take(spelt.indices), np.int64)
    letters = np.frombuffer("".join(folded.dictionary.to_pylist()).encode("utf-32-le"), np.uint32).astype(np.int64)
    trigrams = _trigrams(letters, np.array(pc.utf8_length(folded.dictionary), np.int64))
    matches = _matches(words, np.array(folded.indices, np.int64)[words], trigrams, bounds)

    mt, offsets = words[: len(matches)], bounds[: len(rows) + 1]
    kinds = [np.array(pc.match_substring_regex(cased.dictionary, kind))[mt] for kind in _KINDS]
    size = np.log(np.array(pc.binary_length(cased.dictionary)))[mt]
    ter, gaps = (np.array(rows[name].combine_chunks().flatten()) for name in ("ter_ok", "ter_gap_ok"))
    before = np.arange(len(mt)) + np.repeat(np.arange(len(rows)), np.diff(offsets))
    table = np.column_stack([matches, *kinds, size, ter, gaps[before], gaps[before + 1]]).astype(np.float32)
    return pa.ListArray.from_arrays((offsets * SURFACE_WIDTH).astype(np.int32), table.ravel())


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _trigrams(letters: _Integers, lengths: _Integers) -> npt.NDArray[np.uint64]:
    """Each word's letter trigrams, its two ends included, hashed into a set of 256 bits."""
    sets, start = np.zeros((len(lengths), 4), np.uint64), 0
    for word, length in enumerate(lengths):
        for at in range(start, start + length):
            before = letters[at - 1] if at > start else 0
            after = letters[at + 1] if at + 1 < start + length else 0
            bit = (before * 2654435761 + letters[at] * 2246822519 + after * 3266489917) >> 24 & 255
            sets[word, bit >> 6] |= np.uint64(1) << np.uint64(bit & 63)
        start += length
    return sets


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _overlap(sets: npt.NDArray[np.uint64], one: int, other: int) -> float:
    """Jaccard's index of two words' trigrams."""
    both = either = 0
    for part in range(4):
        both += _count(sets[one, part] & sets[other, part])
        either += _count(sets[one, part] | sets[other, part])
    return both / max(either, 1)


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _count(bits: np.uint64) -> int:
    count = 0
    # LLVM turns this loop into one instruction.
    while bits:
        bits &= bits - np.uint64(1)
        count += 1
    return count


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _matches(
    cased: _Integers, words: _Integers, trigrams: npt.NDArray[np.uint64], bounds: _Integers
) -> npt.NDArray[np.float32]:
    """Computes each MT word's match features. `bounds` cuts the words into all MTs, then sources, then references."""
    rows = len(bounds) // 3
    found = np.zeros((bounds[rows], 9), np.float32)
    for row in range(rows):
        first, stop = bounds[row], bounds[row + 1]
        ref_first, ref_stop = bounds[2 * rows + row], bounds[2 * rows + row + 1]
        for i in range(first, stop):
            in_mt = in_ref = 0
            exact = left = right = copied = False
            like_ref = like_source = 0.0
            for j in range(first, stop):
                in_mt += words[j] == words[i]
            for j in range(ref_first, ref_stop):
                like_ref = max(like_ref, _overlap(trigrams, words[i], words[j]))
                if words[j] == words[i]:
                    in_ref += 1
                    exact |= cased[j] == cased[i]
                    # The ends of the two texts match each other.
                    left |= words[i - 1] == words[j - 1] if i > first and j > ref_first else i - first == j - ref_first
                    right |= (
                        words[i + 1] == words[j + 1] if i + 1 < stop and j + 1 < ref_stop else stop - i == ref_stop - j
                    )
            for j in range(bounds[rows + row], bounds[rows + row + 1]):
                like_source = max(like_source, _overlap(trigrams, words[i], words[j]))
                copied |= words[j] == words[i]
            found[i, 0], found[i, 1], found[i, 2], found[i, 3] = exact, min(in_ref / in_mt, 1), left, right
            found[i, 4], found[i, 5], found[i, 6], found[i, 7] = like_ref, like_source, copied, 1 / in_mt
            found[i, 8] = i > first and words[i - 1] == words[i]
    return found
