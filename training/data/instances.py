"""A sentence and its translation, with whatever is known of their tags and links."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from ...workers.evaluation.tag_files import SIDES

Floats = npt.NDArray[np.float32]
Links = npt.NDArray[np.bool_]  # [source words, MT words]

_WORDS = pa.list_(pa.string())
# A side's labels run from 0, BAD, to 1, OK. `links` alternates source and MT indices. Null is unknown.
# `majors` says for each MT word how surely it is a major error, given that it is one at all.
INSTANCES = pa.schema(
    [
        *[(f"{text}_words", _WORDS) for text in ("src", "mt", "ref")],
        *[(side, pa.list_(pa.float32())) for side in SIDES],
        ("links", pa.list_(pa.int32())),
        ("majors", pa.list_(pa.float32())),
        ("score", pa.float32()),
    ]
)


class Instance(NamedTuple):
    """One row's words, with the labels and links that are known for it."""

    src: Sequence[str]
    mt: Sequence[str]
    targets: Floats  # the MT words, the gaps and the source words in turn; NaN is unknown
    ref: Sequence[str] | None = None
    links: Links | None = None
    majors: Floats | None = None
    score: float | None = None

    @classmethod
    def unlabelled(cls, src: Sequence[str], mt: Sequence[str]) -> "Instance":
        return cls(src, mt, np.full(2 * len(mt) + 1 + len(src), np.nan, np.float32))

    def place(self, side: str) -> slice:
        """The slice of `targets` that holds a side's labels."""
        words = len(self.mt)
        return slice(*(0, words, 2 * words + 1, None)[SIDES.index(side) :][:2])


def table_of(count: int, columns: dict[str, Any]) -> pa.Table:
    return pa.table([columns.get(field.name, pa.nulls(count, field.type)) for field in INSTANCES], schema=INSTANCES)


def instances_of(table: pa.Table) -> list[Instance]:
    rows = []
    columns = *map(_lists, table.columns[:-1]), table["score"].to_pylist()
    for src, mt, ref, *labels, pairs, majors, score in zip(*columns, strict=True):
        row = Instance.unlabelled(src, mt)
        for side, values in zip(SIDES, labels, strict=True):
            if values is not None:
                row.targets[row.place(side)] = values
        links = None
        if pairs is not None:
            links = np.zeros((len(src), len(mt)), bool)
            links[pairs[::2], pairs[1::2]] = True
        rows.append(Instance(src, mt, row.targets, ref, links, majors, score))
    return rows


def _lists(column: pa.ChunkedArray) -> list[Any]:
    """Each row's list as a slice of one NumPy array, which is many times as fast as `to_pylist`."""
    lists = column.combine_chunks()
    values = lists.flatten().to_numpy(zero_copy_only=False)
    ends = [0, *lists.value_lengths().fill_null(0).to_numpy().cumsum().tolist()]
    known = lists.is_valid().to_pylist()
    return [values[start:stop] if valid else None for (start, stop), valid in zip(pairwise(ends), known, strict=True)]
