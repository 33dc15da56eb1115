"""CSV, with standard quoting and any of four delimiters."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from statistics import multimode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
from numpy.typing import NDArray

from ....schemas.errors import WordqeError
from ..reading import Reading
from .headers import is_header
from .layout import HEAD_ROWS, TITLE_ROWS, Layout, find_layout, used
from .lines import SPACE, decoded, joined, line_arrays, matching
from .numbering import numbered
from .raw import LINE_LIMIT, MAX_LINE_BYTES, RawRow, merged

_DELIMITERS = ",;\t|"
_WIDEST = 200  # A pattern for more fields would outgrow the regex engine.
# Stands in for a carriage return within a line, where the csv module would end the row. No decoded text holds it.
_RETURN = "\ud800"


class _Unfinished(Exception):
    """A quoted field goes on in the next batch of lines."""


def read(reading: Reading) -> Iterator[pa.Table]:
    delimiter, head, arrays = _open_csv(reading)
    if not head:
        return
    layout = find_layout([*head.values()], reading)
    skip, done, rest = [0, *head][layout.skip], 0, pa.array([], pa.binary())
    for batch in arrays:
        lines = pa.concat_arrays([rest, batch]) if len(rest) else batch
        skipped = min(max(skip - done, 0), len(lines))
        rows, rest = _split(lines[skipped:], done + skipped, delimiter, layout, reading)
        done += len(lines) - len(rest)
        yield rows
    next(_records(decoded([rest]), delimiter, reading, done), None)  # Refuses a quote that is still open.


def fields(reading: Reading) -> Iterator[RawRow]:
    """Every field, and every whole row, since a lone column's commas may be unquoted."""
    for whole, cells, too_wide in rows_and_cells(reading):
        yield whole, None if too_wide else ""
        yield from ((cell, "") for cell in cells)


def rows_and_cells(reading: Reading) -> Iterator[tuple[str, list[str], bool]]:
    """Each row whole, its cells, and whether it has more of them than the table has columns."""
    delimiter, head, arrays = _open_csv(reading)
    width = max(multimode(map(len, head.values())), default=0)
    for _, cells in _filled(decoded(arrays), delimiter, reading):
        yield delimiter.join(cells), cells, used(cells) > width > 1


def _open_csv(reading: Reading) -> tuple[str, dict[int, list[str]], Iterator[pa.Array]]:
    """The delimiter, the first records by their last line's number, and all the lines."""
    arrays, seen = line_arrays(reading.files[0], reading.corpus.encoding), deque[pa.Array]()

    def noted() -> Iterator[pa.Array]:
        for lines in arrays:
            seen.append(lines)
            yield lines

    lines = decoded(noted())
    first = list(islice(lines, 10 * HEAD_ROWS))
    delimiter = _delimiter(first, reading)
    head = dict(islice(_filled(chain(first, lines), delimiter, reading), HEAD_ROWS))
    return delimiter, head, chain((seen.popleft() for _ in range(len(seen))), arrays)


def _split(lines: pa.Array, before: int, delimiter: str, layout: Layout, reading: Reading) -> tuple[pa.Table, pa.Array]:
    """The rows in these lines, and the lines of a last record that is unfinished.

    Arrow cuts the lines that are a plain record each. The csv module, which is stricter and slower, takes the others.
    """
    plain = _plain(lines, delimiter, layout.width)
    odd, end = np.flatnonzero(~plain).tolist(), 0
    texts = lines.to_numpy(zero_copy_only=False) if odd else []
    others: dict[int, RawRow] = {}

    def onward(start: int) -> Iterator[str]:
        for at in range(start, len(texts)):
            plain[at] = False
            yield texts[at].decode(errors="surrogateescape")
        raise _Unfinished

    try:
        for start in (at for at in odd if at >= end):
            end = start
            for last, cells in _records(onward(start), delimiter, reading, before + start):
                if used(cells):
                    others[end] = layout.pick(cells, delimiter)
                end = last - before
                if end == len(texts) or plain[end]:
                    break
        end = len(lines)
    except _Unfinished:
        pass
    rows = merged(_cut(lines.filter(plain) if odd else lines, delimiter, layout), plain, others)
    plain[[*others]] = True
    return numbered(rows, before + 1 + np.flatnonzero(plain)), lines[end:]


def _plain(lines: pa.Array, delimiter: str, width: int) -> NDArray[np.bool_]:
    """Which lines are one whole record of `width` fields that is not blank, and that every parser reads alike."""
    mark, barred = rf"\x{ord(delimiter):02x}", r"\x00\r\n"
    field = rf'(?:"(?:[^"{barred}]|"")*"| *(?:[^ "{mark}{barred}][^{mark}{barred}]*)?)'
    whole = matching(lines, rf"^{mark.join([field] * width)}\r?\n$" if width <= _WIDEST else "^$")
    whole &= ~np.asarray(pc.match_substring_regex(lines, rf'^(?:{SPACE}|{mark}|")*$|^\xef\xbb\xbf'))
    return whole


def _cut(lines: pa.Array, delimiter: str, layout: Layout) -> pa.Table:
    if not len(lines):
        return pa.table(dict.fromkeys(layout.places, lines))
    text, types = joined(lines), {f"f{at}": pa.binary() for at in layout.places.values()}
    cells = arrow_csv.read_csv(
        pa.BufferReader(text),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(text) + 1, autogenerate_column_names=True),
        arrow_csv.ParseOptions(delimiter=delimiter),
        arrow_csv.ConvertOptions(column_types=types, include_columns=[*types]),
    )
    return pa.table({name: cells[f"f{at}"] for name, at in layout.places.items()})


def _filled(lines: Iterable[str], delimiter: str, reading: Reading) -> Iterator[tuple[int, list[str]]]:
    return (record for record in _records(lines, delimiter, reading) if used(record[1]))


def _records(
    lines: Iterable[str], delimiter: str, reading: Reading, before: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each record with the number of its last line. `before` lines precede these."""
    start, size, returns = before + 1, 0, False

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
            yield before + reader.line_num, cells
            start, size, returns = before + reader.line_num + 1, 0, False
    except csv.Error as error:
        raise WordqeError(
            f"{reading}, line {start}: broken CSV quoting ({error}); close the quote, and double those inside a field"
        ) from None


def _delimiter(lines: list[str], reading: Reading) -> str:
    """The delimiter that gives a header, or else the one that gives most rows the same number of fields."""
    scores = {}
    for delimiter in _DELIMITERS:
        rows: list[list[str]] = []
        with suppress(WordqeError):
            for _, cells in islice(_filled(lines, delimiter, reading), HEAD_ROWS):
                rows.append(cells)
        widths = [len(cells) for cells in rows if len(cells) > 1]
        scores[delimiter] = (
            any(is_header(cells, reading) for cells in rows[:TITLE_ROWS]),
            max(map(widths.count, widths), default=0),
            widths.count(2),
        )
    best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())]
    if len(best) > 1 and scores[best[0]][1]:
        raise WordqeError(
            f"{reading}: its fields could be parted by {best[0]!r} or {best[1]!r}; add a header row, or quote the text"
        )
    return best[0]
