"""Exact deduplication in 24 bytes a row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_128_digest


class SeenPairs:
    """An open-addressing table of 128-bit hashes, probed for a whole batch at a time.

    Among a billion pairs, the chance that two different ones share a hash is under 1e-20.
    """

    def __init__(self, capacity: int) -> None:
        self._slots = np.zeros((capacity * 3 // 2 + 16, 2), np.uint64)

    def add(self, src: pa.Array, ref: pa.Array, among: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Records the pairs marked in `among`, and says which had come before, in this call or an earlier one."""
        # No UTF-8 text holds the separator.
        joined = pc.binary_join_element_wise(src.cast(pa.binary()), ref.cast(pa.binary()), b"\xff")
        digests = b"".join(map(xxh3_128_digest, joined.to_numpy(zero_copy_only=False)))
        keys = np.frombuffer(digests, np.uint64).reshape(-1, 2) | np.array([0, 1], np.uint64)  # 0 marks a free slot.
        repeated = among.copy()
        rows, keys = np.flatnonzero(among), keys[among]
        places = (keys[:, 0] % len(self._slots)).astype(np.int64)
        while rows.size:
            # Equal keys probe in step, so the earliest of them takes the free slot and the others then find it.
            free = np.flatnonzero(self._slots[places, 1] == 0)
            winners = free[np.unique(places[free], return_index=True)[1]]
            self._slots[places[winners]] = keys[winners]
            repeated[rows[winners]] = False
            held = self._slots.take(places, axis=0)
            onward = np.flatnonzero((held[:, 0] != keys[:, 0]) | (held[:, 1] != keys[:, 1]))
            rows, keys, places = rows[onward], keys[onward], (places[onward] + 1) % len(self._slots)
        return repeated
