"""TSV, which has no quoting, and CSV, which has."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from statistics import multimode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.errors import WordqeError
from .batches import LINE_LIMIT, MAX_LINE_BYTES, RawRow, batch, batched
from .headers import choose_columns, is_header, matching_columns
from .lines import is_blank, line_arrays, text_lines
from .sources import Source

_HEAD_ROWS = 100
_TITLE_ROWS = 10
_DELIMITERS = ",;\t|"
_QUOTED_FIELD = re.compile(r'(?<![^\t\n])"((?:[^"\t]|"")*+)"(?![^\t\r\n])')
# Stands in for a carriage return within a line, where the csv module would end the row. No decoded text holds it.
_RETURN = "\ud800"


@dataclass(frozen=True)
class Layout:
    """`skip` rows of title and header, then rows of `width` fields with the source and reference at `places`."""

    skip: int
    width: int
    places: list[int]

    def pick(self, cells: list[str], delimiter: str) -> RawRow:
        # With a field too many or too few there is no telling which text is which.
        if len(cells) < self.width or _used(cells) > self.width:
            return delimiter.join(cells), None
        return cells[self.places[0]], cells[self.places[1]]


def read_tsv(source: Source) -> Iterator[pa.Table]:
    arrays = (
        lines.filter(pc.invert(is_blank(lines))) for lines in line_arrays(source.files[0], source.corpus.encoding)
    )
    first = pa.array([], pa.binary())
    while len(first) < _HEAD_ROWS and (lines := next(arrays, None)) is not None:
        first = pa.concat_arrays([first, lines])
    head = [_tab_cells(line) for line in first[:_HEAD_ROWS].to_pylist()]
    if not head:
        return
    if source.corpus.format is None and _is_quoted([_tab_cells(line) for line in first[:5000].to_pylist()], source):
        raise WordqeError(
            f"{source}: its fields are in quotes, as a spreadsheet writes them; "
            "pass --format csv to undo the quoting, or --format tsv if the quotes are text"
        )
    layout = _layout(head, source)
    for lines in chain([first[layout.skip :]], arrays):
        yield _split_tabs(lines, layout)


def _is_quoted(rows: list[list[str]], source: Source) -> bool:
    """Whether every quote in a TSV's first rows follows CSV's rules, in a way that plain sentences don't."""
    text = "".join(map("\t".join, rows))
    fields, bare = _QUOTED_FIELD.findall(text), _QUOTED_FIELD.sub("", text)
    if not fields or '"' in bare:
        return False
    return (
        any('""' in field for field in fields)
        or (any("\n" in field for field in fields) and len(set(map(len, rows))) > 1)
        or (len(rows) > 1 and not bare.strip())
        or (rows[0][0].startswith('"') and is_header([cell.strip().strip('"') for cell in rows[0]], source))
    )


def _split_tabs(lines: pa.Array, layout: Layout) -> pa.Table:
    cells = pc.split_pattern(lines, "\t")
    offsets = cells.offsets.to_numpy()
    odd = np.diff(offsets) != layout.width
    sides = [cells.values.take(np.where(odd, 0, offsets[:-1] + place)) for place in layout.places]
    if odd.any():
        picked = pa.concat_tables(
            batched(layout.pick(_tab_cells(line), "\t") for line in lines.filter(odd).to_pylist())
        )
        sides = [
            pc.replace_with_mask(side, pa.array(odd), column.combine_chunks())
            for side, column in zip(sides, picked.columns, strict=True)
        ]
    return batch(*sides)


def _tab_cells(line: bytes) -> list[str]:
    return line.decode(errors="surrogateescape").split("\t")


def read_csv(source: Source) -> Iterator[pa.Table]:
    lines = text_lines(source.files[0], source.corpus.encoding)
    first = list(islice(lines, 10 * _HEAD_ROWS))
    delimiter = _delimiter(first, source)
    records = _records(chain(first, lines), delimiter, source)
    head = list(islice(records, _HEAD_ROWS))
    if head:
        layout = _layout(head, source)
        yield from batched(layout.pick(cells, delimiter) for cells in chain(head[layout.skip :], records))


def _records(lines: Iterable[str], delimiter: str, source: Source) -> Iterator[list[str]]:
    """A CSV's records that are not blank."""
    start, size, returns = 1, 0, False

    def guarded() -> Iterator[str]:
        nonlocal size, returns
        for line in lines:
            size += len(line)
            if size > MAX_LINE_BYTES:
                raise csv.Error(f"a record longer than {LINE_LIMIT}")
            if "\r" in line:
                line = line.rstrip("\r\n").replace("\r", _RETURN) + "\n"
                returns = returns or _RETURN in line
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    reader = csv.reader(guarded(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if returns:
                cells = [cell.replace(_RETURN, "\r") for cell in cells]
            if _used(cells):
                yield cells
            start, size, returns = reader.line_num + 1, 0, False
    except csv.Error as error:
        raise WordqeError(
            f"{source}, line {start}: broken CSV quoting ({error}); close the quote, and double those inside a field"
        ) from None


def _delimiter(lines: list[str], source: Source) -> str:
    """The delimiter that gives a header, or else the one that gives most rows the same number of fields."""
    scores = {}
    for delimiter in _DELIMITERS:
        rows: list[list[str]] = []
        with suppress(WordqeError):
            for cells in islice(_records(lines, delimiter, source), _HEAD_ROWS):
                rows.append(cells)
        widths = [len(cells) for cells in rows if len(cells) > 1]
        scores[delimiter] = (
            any(is_header(cells, source) for cells in rows[:_TITLE_ROWS]),
            max(map(widths.count, widths), default=0),
            widths.count(2),
        )
    best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())]
    if len(best) > 1 and scores[best[0]][1]:
        raise WordqeError(
            f"{source}: its fields could be parted by {best[0]!r} or {best[1]!r}; add a header row, or quote the text"
        )
    return best[0]


def _layout(head: list[list[str]], source: Source) -> Layout:
    columns = source.corpus.columns
    if max(map(len, head)) < 2:
        fix = "--format csv if commas or semicolons part its columns" if source.format == "tsv" else "--format tsv"
        raise WordqeError(
            f"{source}, line 1: only one column; give a source file and a reference file (with --format lines if "
            f"they are named like tables), or pass {fix}"
        )
    header = _header_row(head, source)
    if header is not None:
        names = head[header][: max(_used(head[header]), 2)]
        if source.corpus.header and len(names) == 2 and not columns and not any(matching_columns(names, source)):
            return Layout(header + 1, 2, [0, 1])
        return Layout(header + 1, len(names), choose_columns(names, source))
    rows = [cells for cells in head if len(cells) > 1]
    if columns:
        width = min(multimode(map(len, rows)))
        return Layout(0, width, choose_columns((rows[0] + [""] * width)[:width], source))
    width = min(multimode(max(_used(cells), 2) for cells in rows))
    if width > 2:
        raise WordqeError(
            f"{source}, line 1: {width} columns, and no header names the source and the reference; "
            "choose two by name or number with --columns SOURCE,REFERENCE"
        )
    return Layout(0, 2, [0, 1])


def _header_row(head: list[list[str]], source: Source) -> int | None:
    """Where the header is. Rows of one cell above it are a title."""
    declared = source.corpus.header
    if declared is False:
        return None
    first_full = next((row for row, cells in enumerate(head) if sum(bool(c.strip()) for c in cells) > 1), 0)
    named = any(isinstance(column, str) for column in source.corpus.columns or ())
    for row, cells in enumerate(head[: first_full + _TITLE_ROWS]):
        if is_header(cells, source):
            if row <= first_full or declared or named:
                return row
            if not source.corpus.columns and all(matching_columns(cells, source)):
                raise WordqeError(
                    f"{source}: row {row + 1} looks like a header, but rows above it look like data; "
                    "pass --header to skip them, or --no-header to keep every row"
                )
    return first_full if declared or named else None


def _used(cells: list[str]) -> int:
    """The number of cells, less blank ones at the end."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count
