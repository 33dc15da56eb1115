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
from .headers import choose_columns, is_header, is_name, matching_columns
from .lines import is_blank, line_arrays, text_lines
from .sources import Source

_HEAD_ROWS = 100
_TITLE_ROWS = 10
_DELIMITERS = ",;\t|"
# A field in quotes, with "" or R's \" inside, or else one that the end of a batch leaves open.
_QUOTED_FIELD = re.compile(rb'"(?<![^\t\n]")(?:((?:[^"]++|""|(?<=\\)")*)"(?![^\t\r\n])|(?:[^"]++|"")*+\Z)')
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
    batches: Iterator[pa.Array] = chain([first], arrays)
    if source.corpus.format is None:
        batches = _refusing_quoted(batches, head[0], source)
    first = next(batches)
    layout = _layout(head, source)
    for lines in chain([first[layout.skip :]], batches):
        yield _split_tabs(lines, layout)


def _refusing_quoted(batches: Iterator[pa.Array], top: list[str], source: Source) -> Iterator[pa.Array]:
    """Refuses a TSV whose quotes all follow CSV's rules, in a way that plain sentences don't."""
    quoted_header = top[0].startswith('"') and is_header([cell.strip().strip('"') for cell in top], source)
    bare_commas = False
    for lines in batches:
        text = lines.buffers()[2].to_pybytes() if len(lines) else b""
        pieces = _QUOTED_FIELD.split(text) if b'"' in text else [text]
        bare, fields = b"".join(pieces[::2]), [field for field in pieces[1::2] if field is not None]
        if b'"' in bare:  # One quote that is text settles it.
            yield lines
            break
        inside, bare_commas = b" ".join(fields), bare_commas or b"," in bare
        if fields and (
            quoted_header
            or b'"' in inside
            or (re.search(rb"[\t\n]", inside) and len(pc.count_substring(lines, "\t").unique()) > 1)
            or (len(lines) > 1 and re.fullmatch(rb"[\s\d.eNA+-]*", bare))  # All but numbers are quoted.
            or (not bare_commas and all(b"," in field for field in fields))
        ):
            first = 'write its \\" as "" (in R, qmethod="double") and ' if b'\\"' in inside else ""
            raise WordqeError(
                f"{source}: its fields are in quotes, as a spreadsheet writes them; "
                f"{first}pass --format csv to undo the quoting, or --format tsv if the quotes are text"
            )
        yield lines
    yield from batches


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
    delimiter, head, records = _open_csv(source)
    if head:
        layout = _layout(head, source)
        yield from batched(layout.pick(cells, delimiter) for cells in chain(head[layout.skip :], records))


def csv_fields(source: Source) -> Iterator[RawRow]:
    """Every field, and every whole row, since a lone column's commas may be unquoted."""
    delimiter, head, records = _open_csv(source)
    width = max(multimode(map(len, head)), default=0)
    for cells in chain(head, records):
        yield delimiter.join(cells), None if _used(cells) > width > 1 else ""
        yield from ((cell, "") for cell in cells)


def _open_csv(source: Source) -> tuple[str, list[list[str]], Iterator[list[str]]]:
    """The delimiter, the first records, and the rest."""
    lines = text_lines(source.files[0], source.corpus.encoding)
    first = list(islice(lines, 10 * _HEAD_ROWS))
    delimiter = _delimiter(first, source)
    records = _records(chain(first, lines), delimiter, source)
    return delimiter, list(islice(records, _HEAD_ROWS)), records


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
    top = next((cells for cells in rows if _used(cells) > 1), [])
    if source.corpus.header is None and (name := next((cell for cell in top if is_name(cell, source.pair)), None)):
        raise WordqeError(
            f"{source}: {name.strip()!r} makes its first row look like a header; "
            "name the two columns with --columns SOURCE,REFERENCE, or pass --no-header if the row is a pair"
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
