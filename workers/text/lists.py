"""Arrow's lists as flat arrays with lengths, so that no Python runs for each word or subword."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import xxhash

Integers = npt.NDArray[np.int64]


def lengths_of(sequences: pa.ListArray) -> Integers:
    return np.array(sequences.value_lengths(), dtype=np.int64)


def values_of(sequences: pa.ListArray) -> Integers:
    return np.array(sequences.flatten(), dtype=np.int64)


def lists_of(values: npt.NDArray[Any] | pa.Array, lengths: Integers) -> pa.ListArray:
    """Cuts flat values into lists of these lengths: the inverse of `values_of` and `lengths_of`."""
    return pa.ListArray.from_arrays(bounds_of(lengths).astype(np.int32), values)


def bounds_of(lengths: Integers) -> Integers:
    """Where each list starts among the flat values, and then where the last one stops."""
    return np.append(0, lengths.cumsum())


def starts_of(lengths: Integers) -> Integers:
    return bounds_of(lengths)[:-1]


def ranges(starts: Integers, lengths: Integers) -> Integers:
    """Concatenate `range(start, start + length)` over the pairs."""
    return np.arange(int(lengths.sum()), dtype=np.int64) + np.repeat(starts - starts_of(lengths), lengths)


def flattened(nested: pa.ListArray) -> pa.ListArray:
    """Each row's lists laid end to end."""
    inner = nested.flatten()
    return lists_of(inner.flatten(), np.diff(bounds_of(lengths_of(inner))[bounds_of(lengths_of(nested))]))


def joined(*parts: pa.ListArray | Sequence[int]) -> pa.ListArray:
    """Each row's parts laid end to end. A part that is no Arrow array is the same in every row."""
    like = next(part for part in parts if isinstance(part, pa.Array))
    first = np.zeros(len(like), np.int64)
    every = [part if isinstance(part, pa.Array) else pa.array([part], like.type).take(first) for part in parts]
    by_row = pa.concat_arrays(every).take(np.arange(len(parts) * len(like)).reshape(len(parts), len(like)).T.ravel())
    return flattened(lists_of(by_row, np.full(len(like), len(parts))))


def hashes_of(texts: pa.Array | pa.ChunkedArray, seed: int = 0) -> npt.NDArray[np.uint64]:
    values = texts.cast(pa.binary()).to_numpy(zero_copy_only=False)
    return np.fromiter((xxhash.xxh3_64_intdigest(value, seed) for value in values), np.uint64, len(values))
