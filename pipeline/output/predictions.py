"""Writes the records of `predict`, with the input's kept columns, as JSON Lines or Parquet."""

import json
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...schemas.columns import with_columns
from ...workers.drafts import drafted
from ...workers.evaluation.formats.records import PARQUET_ENDINGS

Part = tuple[Iterable[dict[str, Any]], pa.Table]  # some rows' records, and their kept columns


def write_predictions(parts: Iterable[Part], schema: pa.Schema, out: Path | None) -> None:
    """Writes to standard output, or to a file that appears whole. Its name says whether it is Parquet."""
    if out is None:
        sys.stdout.writelines(_lines(parts))
        return
    with drafted(out.parent, out) as drafts, ExitStack() as stack:
        if out.suffix.lower() not in PARQUET_ENDINGS:
            stack.enter_context((drafts / out.name).open("w", encoding="utf-8")).writelines(_lines(parts))
            return
        writer = None
        for records, kept in parts:
            table = with_columns(pa.Table.from_pylist([*records], schema), **{n: kept[n] for n in kept.column_names})
            writer = writer or stack.enter_context(
                pq.ParquetWriter(drafts / out.name, table.schema, compression="zstd")
            )
            writer.write_table(table)


def _lines(parts: Iterable[Part]) -> Iterator[str]:
    for records, kept in parts:
        columns = {name: _plain(kept[name]) for name in kept.column_names}
        for at, record in enumerate(records):
            # Escaped, the text can't act on a terminal, or hold anything that a reader takes for a line's end.
            yield json.dumps(record | {name: values[at] for name, values in columns.items()}, default=str) + "\n"


def _plain(column: pa.ChunkedArray) -> list[Any]:
    """A column's values as JSON can hold them: times as text, and null for a number that isn't finite."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [*map(finite, value)]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    values: list[Any] = finite(
        (pc.cast(column, pa.string()) if pa.types.is_temporal(column.type) else column).to_pylist()
    )
    return values
