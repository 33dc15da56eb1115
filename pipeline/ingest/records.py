"""JSON Lines and Parquet: rows with named fields, perhaps inside `translation`."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...schemas.errors import WordqeError
from .batches import RawRow, batch, batched
from .headers import choose_columns
from .lines import text_lines
from .sources import Source

_NESTED = "translation"
# A number where a sentence belongs keeps its spelling. Exports leave control characters unescaped.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


def read_jsonl(source: Source) -> Iterator[pa.Table]:
    stripped = (line.strip(" \t\r\n\ufeff") for line in text_lines(source.files[0], source.corpus.encoding))
    lines = filter(None, stripped)
    head = list(islice(lines, 100))
    if not head:
        return
    names = list(dict.fromkeys(name for line in head for name in _fields(line) or ()))
    if not names or head[0] == "[":
        raise WordqeError(f"{source}, line 1: not JSON Lines; put one whole JSON object on each line")
    keys = [names[place] for place in choose_columns(names, source)]
    yield from batched(_pick(line, keys) for line in chain(head, lines))


def jsonl_fields(source: Source) -> Iterator[RawRow]:
    for line in text_lines(source.files[0], source.corpus.encoding):
        if line := line.strip(" \t\r\n\ufeff"):
            record = _fields(line)
            yield from [(line, None)] if record is None else _texts(record)


def parquet_fields(source: Source) -> Iterator[RawRow]:
    with source.files[0].open() as stream:
        for rows in pq.ParquetFile(stream).iter_batches(8192):
            yield from _texts(rows.to_pylist())


def _texts(value: object) -> Iterator[RawRow]:
    """Every text in a record, however it is nested."""
    if isinstance(value, str | bytes):
        yield value if isinstance(value, str) else value.decode(errors="surrogateescape"), ""
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _fields(line: str) -> dict[str, Any] | None:
    try:
        record = _JSON.decode(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict):
        return None
    if isinstance(record.get(_NESTED), dict):
        record.update(record.pop(_NESTED))
    return record


def _pick(line: str, keys: list[str]) -> RawRow:
    record = _fields(line)
    if record is None or not (keys[0] in record or keys[1] in record):
        return line, None
    src, ref = record.get(keys[0]), record.get(keys[1])
    if isinstance(src, str | None) and isinstance(ref, str | None):
        return src or "", ref or ""
    return line, None


def read_parquet(source: Source) -> Iterator[pa.Table]:
    with source.files[0].open() as stream:
        # Reading ahead, or a whole column at once, would hold a large row group in memory.
        parquet = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20)
        paths: list[tuple[str, ...]] = []
        for field in parquet.schema_arrow:
            nested = field.name == _NESTED and pa.types.is_struct(field.type)
            paths += [(_NESTED, child.name) for child in field.type] if nested else [(field.name,)]
        chosen = [paths[place] for place in choose_columns([path[-1] for path in paths], source)]
        for rows in parquet.iter_batches(8192, columns=[".".join(path) for path in chosen], use_threads=False):
            yield batch(*(_text_column(rows, path, source) for path in chosen))


def _text_column(rows: pa.RecordBatch, path: tuple[str, ...], source: Source) -> pa.Array:
    column = rows[path[0]] if len(path) == 1 else pc.struct_field(rows[path[0]], [path[1]])
    try:
        return column.cast(pa.binary()).fill_null(b"")
    except pa.ArrowNotImplementedError:
        raise WordqeError(
            f"{source}: column {path[-1]!r} holds {column.type}, not text; choose two others with --columns"
        ) from None
