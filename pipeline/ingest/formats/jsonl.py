"""JSON Lines: an object on each line, with its texts at the top or inside `translation`."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from ....schemas.errors import WordqeError
from ..reading import Reading
from .columns.cells import as_cell
from .columns.kept import is_text
from .headers import choose_columns
from .layout import HEAD_ROWS
from .lines import decoded, first_lines, joined, line_arrays, matching, text_lines
from .numbering import FilledLines
from .raw import RawRow, malformed, merged

NESTED = "translation"
_TEXT = str | None
# A number where a sentence belongs keeps its spelling. Exports leave control characters unescaped.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


def read(reading: Reading) -> Iterator[pa.Table]:
    filled = FilledLines()
    arrays = (
        filled.drop(lines, pc.match_substring_regex(lines, r"^(?:[ \t\r\n]|\xef\xbb\xbf)*$"))
        for lines in line_arrays(reading.files[0], reading.corpus.encoding)
    )
    first = first_lines(arrays, HEAD_ROWS)
    if not (head := [*_stripped(decoded([first[:HEAD_ROWS]]))]):
        return
    records = [*filter(None, map(_record, head))]
    names = list(dict.fromkeys(name for record in records for name in record))
    if not names or head[0] == "[":
        raise WordqeError(f"{reading}, line 1: not JSON Lines; put one whole JSON object on each line")
    places = choose_columns(names, [[as_cell(record.get(name)) for name in names] for record in records], reading)
    parser = _Parser({name: names[at] for name, at in places.items()}, next(filter(_record, head)))
    yield from (filled.numbered(parser.rows(lines)) for lines in chain([first], arrays))


class _Parser:
    """Arrow parses the lines whose values lie, and are typed, as in an example. The json module takes the others."""

    def __init__(self, keys: dict[str, str], example: str) -> None:
        self.names = [*keys]
        self.texts = [key for name, key in keys.items() if is_text(name)]
        self.kept = [key for name, key in keys.items() if not is_text(name)]
        record = json.loads(example, strict=False, parse_int=lambda _: 0)
        self.nested = isinstance(record.get(NESTED), dict)
        texts = dict.fromkeys(self.texts, pa.string())
        types = {key: pa.int64() if type(record.get(key)) is int else pa.string() for key in self.kept}
        # Where `translation` is declared as text, Arrow refuses a line in which it would override the texts.
        self.schema = pa.schema(types | ({NESTED: pa.struct(texts)} if self.nested else texts | {NESTED: pa.string()}))

    def rows(self, lines: pa.Array) -> pa.Table:
        # No object can go on in a line that starts with a brace, so as many objects as lines means one on each.
        plain = matching(lines, r"^\{.*\}[ \r]*\n$")
        if pa.int64() in self.schema.types:
            plain &= ~np.asarray(pc.match_substring_regex(lines, r":\s*-0\b"))  # It would lose its sign.
        quick = self._quick(lines if plain.all() else lines.filter(plain))
        # Arrow doesn't tell a missing value from null.
        whole = np.all([np.asarray(column.is_valid()) for column in quick.columns], axis=0)
        plain[plain] = whole
        odd = np.flatnonzero(~plain)
        others = (
            _with_kept(_pick(line, self.texts), line, self.kept) for line in _stripped(decoded([lines.take(odd)]))
        )
        return merged(quick.filter(whole) if len(odd) else quick, plain, dict(zip(odd.tolist(), others, strict=True)))

    def _quick(self, lines: pa.Array, splits: int = 2) -> pa.Table:
        """A row for each line. They are null around a line that Arrow refuses, which is sought in smaller pieces."""
        with suppress(pa.ArrowInvalid):
            text = joined(lines)
            rows = arrow_json.read_json(
                pa.BufferReader(text),
                arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
                arrow_json.ParseOptions(explicit_schema=self.schema, unexpected_field_behavior="ignore"),
            )
            if len(rows) == len(lines):
                columns = [pc.struct_field(rows[NESTED], [key]) if self.nested else rows[key] for key in self.texts]
                columns += [rows[key] if key != NESTED else pa.nulls(len(rows)) for key in self.kept]
                return pa.table([column.cast(pa.string()).cast(pa.binary()) for column in columns], self.names)
        if not splits or len(lines) < 2:
            return pa.table(dict.fromkeys(self.names, pa.nulls(len(lines), pa.binary())))
        size = -(-len(lines) // 12)
        return pa.concat_tables(self._quick(lines[at : at + size], splits - 1) for at in range(0, len(lines), size))


def fields(reading: Reading) -> Iterator[RawRow]:
    for line in record_lines(reading):
        record = _record(line)
        yield from [malformed(line, 2)] if record is None else texts_in(record)


def record_lines(reading: Reading) -> Iterator[str]:
    """The lines that are not blank, without their padding."""
    return _stripped(text_lines(reading.files[0], reading.corpus.encoding))


def texts_in(value: object) -> Iterator[RawRow]:
    """Every text in a record, however it is nested."""
    if isinstance(value, str | bytes):
        yield value if isinstance(value, str) else value.decode(errors="surrogateescape"), ""
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def _stripped(lines: Iterable[str]) -> Iterator[str]:
    return filter(None, (line.strip(" \t\r\n\ufeff") for line in lines))


def _record(line: str) -> dict[str, Any] | None:
    try:
        record = _JSON.decode(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict):
        return None
    if isinstance(record.get(NESTED), dict):
        record.update(record.pop(NESTED))
    return record


def _pick(line: str, keys: list[str]) -> RawRow:
    """A text that is missing or null is empty. One that is a list or an object can't be read."""
    record = _record(line)
    if record is None or not isinstance(record.get(keys[0]), _TEXT):
        return malformed(line, len(keys))
    row = [text or "" if isinstance(text, _TEXT) else None for text in map(record.get, keys)]
    if row[1] is None or not (keys[0] in record or keys[1] in record):
        # The line now stands in `src`, and must not make further references usable where there was no source.
        row = [line, None, *row[2:3], *(text if row[0] else None for text in row[3:])]
    return row


def _with_kept(row: RawRow, line: str, keys: list[str]) -> RawRow:
    """The row and its kept values: texts and numbers as they are spelled, and anything else as JSON."""
    if not keys or row[1] is None:
        return [*row, *[None] * len(keys)]
    values = [*map(_outer(_JSON.decode(line)).get, keys)]
    for at, value in enumerate(values):
        if not isinstance(value, _TEXT):
            values[at] = json.dumps(_outer(json.loads(line, strict=False))[keys[at]], ensure_ascii=False)
    return [*row, *values]


def _outer(record: dict[str, Any]) -> dict[str, Any]:
    """The record's fields, and those inside `translation` that have another name."""
    return record[NESTED] | record if isinstance(record.get(NESTED), dict) else record
