"""An input's rows as clean text, each with the fault, if any, that lies in the row itself."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...schemas.columns import FURTHER_REFS, Reason
from ...schemas.errors import WordqeError
from ...workers.evaluation.mlqe import FURTHER_REFERENCE
from ...workers.evaluation.sentence import EOS, unescaped
from .formats import READERS
from .formats.columns.kept import SYSTEM, is_text
from .formats.lines import SPACES
from .formats.numbering import FILE_LINE, note_starts
from .reading import SRC_REF, SRC_REF_MT, Reading

MAX_CHARACTERS = 5000
# A row's `fault` is a place in this list; 0 is none. The places enter an input's digest, so add only at the end.
FAULTS = [
    None,
    Reason.INVALID_BYTES,
    Reason.MALFORMED,
    Reason.EMPTY,
    Reason.TOO_LONG,
    Reason.COPY,
    Reason.EXCLUDED,
    Reason.DUPLICATE,
    Reason.MT_EMPTY,
]
REASONS = pa.array([reason and reason.value for reason in FAULTS], pa.string())
# Joined files leave byte-order marks at the start of lines, and fixed-width exports NULs at their end.
_PADDING = SPACES + "\ufeff\u200b\0"


def read_rows(
    reading: Reading, limit: int | None = None, starts: list[tuple[int, int]] | None = None
) -> Iterator[pa.Table]:
    """Tables of `line`, `fault`, the texts and any kept columns, for up to `limit` lines of the input.

    A line gives a row for each of its MT columns. They follow each other, and the limit never parts them.
    `starts` is filled with where the rows stand in the file.
    """
    if reading.format == "dataset":
        yield from _first_lines(READERS["dataset"](reading), limit)
        return
    if reading.format == "lines" and reading.corpus.keep:
        raise WordqeError(f"{reading}: line-aligned files have no columns to --keep; give a table")
    if reading.format in ("lines", "tmx", "xliff") and len(reading.corpus.mt_column) > 1:
        raise WordqeError(f"{reading}: a second --mt-column needs a table in TSV, CSV, JSON Lines or Parquet")
    count = 0
    for raw in READERS[reading.format](reading):
        raw = raw if limit is None else raw[: limit - count]
        if FILE_LINE in raw.column_names:
            if starts is not None:
                note_starts(starts, count + 1, raw[FILE_LINE].to_numpy())
            raw = raw.drop_columns(FILE_LINE)
        if len(raw):
            yield clean_rows(_by_system(raw.add_column(0, "line", [np.arange(len(raw)) + count + 1])), reading)
        count += len(raw)
        if count == limit:
            return


def _first_lines(tables: Iterator[pa.Table], limit: int | None) -> Iterator[pa.Table]:
    """A dataset's rows. Its lines have gaps, and one line's rows may lie in two shards."""
    count, last = 0, 0
    for rows in filter(len, tables):
        lines = rows["line"].to_numpy()
        counts = count + np.cumsum(np.diff(lines, prepend=last) != 0)
        if size := int(np.count_nonzero(counts <= (limit or counts[-1]))):
            yield rows[:size]
        if size < len(rows):
            return
        count, last = counts[-1], lines[-1]


def _by_system(raw: pa.Table) -> pa.Table:
    """A row for each of several MT columns, with its name in `system`."""
    if not (systems := [name for name in raw.column_names if name.startswith(SYSTEM)]):
        return raw
    row, system = np.divmod(np.arange(len(raw) * len(systems)), len(systems))
    mt = pa.concat_arrays([raw[name].combine_chunks() for name in systems]).take(system * len(raw) + row)
    names = pa.array([name.removeprefix(SYSTEM) for name in systems]).take(system)
    return raw.drop_columns(systems).take(row).add_column(3, "mt", mt).add_column(4, "system", names)


def clean_text(raw: pa.Array) -> tuple[pa.Array, NDArray[np.bool_]]:
    """The text without padding, and where it was invalid UTF-8, which is then shown as U+FFFD."""
    try:
        text, invalid = raw.cast(pa.string()), np.zeros(len(raw), bool)
    except pa.ArrowInvalid:
        decoded = [None if value is None else value.decode(errors="replace") for value in raw.to_pylist()]
        text = pa.array(decoded, pa.string())
        invalid = np.asarray(pc.not_equal(text.cast(pa.binary()), raw).fill_null(False))
    return pc.utf8_trim(text, _PADDING), invalid


def _without_eos(mt: pa.Array) -> pa.Array:
    """WMT22's split MT without its last token, which is no word, and without Moses's escapes."""
    if not pc.any(pc.ends_with(mt, EOS)).as_py():
        return mt
    texts = mt.to_pylist()
    return pa.array([unescaped(one.removesuffix(EOS)).rstrip() if one.endswith(EOS) else one for one in texts])


def clean_rows(raw: pa.Table, reading: Reading) -> pa.Table:
    """A reader's numbered rows as trimmed text, with their `fault`."""
    columns, texts = {name: raw[name].combine_chunks() for name in raw.column_names}, reading.texts
    for name, column in columns.items():
        if reading.format != "parquet" and pa.types.is_binary(column.type) and not is_text(name):
            columns[name] = clean_text(column)[0]
    further = [*filter(FURTHER_REFERENCE.fullmatch, columns)]
    marks = {}
    for name in (*texts, *further):
        text, invalid = clean_text(columns[name].fill_null(b""))
        text = _without_eos(text) if name == "mt" else text
        size = np.asarray(pc.binary_length(text))
        size = np.asarray(pc.utf8_length(text)) if size.max(initial=0) > MAX_CHARACTERS else size
        # In the order of FAULTS.
        marks[name] = np.stack([invalid, np.asarray(columns[name].is_null()), size == 0, size > MAX_CHARACTERS])
        columns[name] = text
    # Each text's first fault, or its source's.
    faults = {name: np.select([*(marks[name] | marks["src"])], np.arange(1, 5, dtype=np.int8)) for name in [*marks][1:]}
    fault = faults[texts[1]]
    if texts == SRC_REF:
        fault[(fault == 0) & np.asarray(pc.equal(columns["src"], columns["ref"]))] = FAULTS.index(Reason.COPY)
    if texts == SRC_REF_MT:
        faults["mt"][faults["mt"] == FAULTS.index(Reason.EMPTY)] = FAULTS.index(Reason.MT_EMPTY)
        fault = np.where(fault, fault, faults["mt"])
        # A further reference with a fault is left out, and its row stays.
        usable = np.array([faults[name] == 0 for name in further], bool).reshape(len(further), len(raw)).T
        row, column = usable.nonzero()
        kept = pa.chunked_array([*map(columns.pop, further)], pa.string()).take(column * len(raw) + row)
        offsets = np.append(0, usable.sum(1).cumsum()).astype(np.int32)
        columns[FURTHER_REFS.name] = pa.ListArray.from_arrays(offsets, kept.combine_chunks())
    return pa.table({"line": columns["line"], "fault": fault} | columns)
