"""TSV, which has no quoting."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....schemas.errors import WordqeError
from ..reading import Reading
from . import ratings
from .headers import is_header
from .layout import HEAD_ROWS, Layout, find_layout
from .lines import first_lines, is_blank, line_arrays
from .numbering import FilledLines
from .raw import batched

# A field in quotes, with "" or R's \" inside, or else one that the end of a batch leaves open.
_QUOTED_FIELD = re.compile(rb'"(?<![^\t\n]")(?:((?:[^"]++|""|(?<=\\)")*)"(?![^\t\r\n])|(?:[^"]++|"")*+\Z)')


def read(reading: Reading) -> Iterator[pa.Table]:
    filled = FilledLines()
    arrays = (filled.drop(lines, is_blank(lines)) for lines in line_arrays(reading.files[0], reading.corpus.encoding))
    first = first_lines(arrays, HEAD_ROWS)
    head = [_tab_cells(line) for line in first[:HEAD_ROWS].to_pylist()]
    if not head:
        return
    if rated := ratings.layout_of(reading, head):
        yield from ratings.read(reading, rated)
        return
    batches: Iterator[pa.Array] = chain([first], arrays)
    if reading.corpus.format is None:
        batches = _refusing_quoted(batches, head[0], reading)
    first = next(batches)
    layout = find_layout(head, reading)
    yield filled.numbered(_split_tabs(first[layout.skip :], layout), layout.skip)
    for lines in batches:
        yield filled.numbered(_split_tabs(lines, layout))


def _refusing_quoted(batches: Iterator[pa.Array], top: list[str], reading: Reading) -> Iterator[pa.Array]:
    """Refuses a TSV whose quotes all follow CSV's rules, in a way that plain sentences don't."""
    quoted_header = top[0].startswith('"') and is_header([cell.strip().strip('"') for cell in top], reading)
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
                f"{reading}: its fields are in quotes, as a spreadsheet writes them; "
                f"{first}pass --format csv to undo the quoting, or --format tsv if the quotes are text"
            )
        yield lines
    yield from batches


def _split_tabs(lines: pa.Array, layout: Layout) -> pa.Table:
    cells = pc.split_pattern(lines, "\t")
    offsets = cells.offsets.to_numpy()
    odd = np.diff(offsets) != layout.width
    texts = {name: cells.values.take(np.where(odd, 0, offsets[:-1] + at)) for name, at in layout.places.items()}
    if odd.any():
        rows = (layout.pick(_tab_cells(line), "\t") for line in lines.filter(odd).to_pylist())
        picked = pa.concat_tables(batched(rows, texts))
        texts = {
            name: pc.replace_with_mask(texts[name], pa.array(odd), picked[name].combine_chunks()) for name in texts
        }
    return pa.table(texts)


def _tab_cells(line: bytes) -> list[str]:
    return line.decode(errors="surrogateescape").split("\t")
