"""Lines of text, and line-aligned files, of which each holds one text."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ....schemas.errors import WordqeError
from ..files import File
from ..reading import Reading
from .headers import is_header
from .numbering import numbered
from .raw import LINE_LIMIT, MAX_LINE_BYTES

SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
# Matched against bytes, so each space is spelled as its UTF-8.
SPACE = "|".join("".join(f"\\x{byte:02x}" for byte in space.encode()) for space in SPACES)
_NONE = pa.array([], pa.binary())


def line_arrays(file: File, encoding: str) -> Iterator[pa.Array]:
    """The file's lines as bytes, each with its line end. Only \\n ends a line: sentences hold \\r and U+2028."""
    blocks = file.blocks(encoding)
    rest = next(blocks, b"")
    _refuse_binary(file, rest[:4096], encoding)
    rest, count = rest.removeprefix(codecs.BOM_UTF8), 0
    for block in chain([b""], blocks):
        data = rest + block
        offsets = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1).astype(np.int32)
        rest = data[offsets[-1] :]
        too_long = np.flatnonzero(np.diff(offsets, append=len(data)) > MAX_LINE_BYTES)
        if too_long.size:
            _refuse_carriage_returns(file, data, count)
            raise WordqeError(
                f"{file}, line {count + too_long[0] + 1}: longer than {LINE_LIMIT}; put each sentence on its own line"
            )
        if len(offsets) > 1:
            count, only = count + len(offsets) - 1, data[: offsets[1]]
            yield pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, *map(pa.py_buffer, (offsets, data))])
    if rest:
        _refuse_carriage_returns(file, rest, count)
        yield pa.array([rest])
    elif count == 1:  # An editor may have added one line feed at the end.
        _refuse_carriage_returns(file, only.strip(), 0)


def text_lines(file: File, encoding: str) -> Iterator[str]:
    """The file's lines one by one, with invalid bytes as lone surrogates."""
    return decoded(line_arrays(file, encoding))


def decoded(arrays: Iterable[pa.Array]) -> Iterator[str]:
    for lines in arrays:
        for line in lines.to_numpy(zero_copy_only=False):
            yield line.decode(errors="surrogateescape")


def first_lines(arrays: Iterator[pa.Array], least: int) -> pa.Array:
    """As many of the batches as hold `least` lines, joined."""
    first = _NONE
    while len(first) < least and (lines := next(arrays, None)) is not None:
        first = pa.concat_arrays([first, lines])
    return first


def matching(lines: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Which lines are valid UTF-8 and match a pattern of bytes."""
    matches = np.array(pc.match_substring_regex(lines, pattern))
    try:
        lines.cast(pa.string())
    except pa.ArrowInvalid:
        matches &= [line.decode(errors="ignore").encode() == line for line in lines.to_pylist()]
    return matches


def joined(lines: pa.Array) -> pa.Buffer:
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), b"")[0].as_buffer()


def is_blank(lines: pa.Array) -> pa.Array:
    return pc.match_substring_regex(lines, f"^(?:{SPACE})*$")


def read(reading: Reading) -> Iterator[pa.Table]:
    """Line n of each file is row n. The files may differ only in the blank lines at their ends."""
    names = [*reading.texts, *(f"ref{number}" for number in range(2, len(reading.files) - 1))]
    streams = [line_arrays(file, reading.corpus.encoding) for file in reading.files]
    held = [next(stream, _NONE) for stream in streams]
    counts = [0] * len(held)
    while len(held[0]) and len(held[1]):
        size = min(filter(None, map(len, held)))
        if not all(map(len, held)) and not pc.all(is_blank(held[0][:size])).as_py():
            break
        rows = pa.table([lines[:size] if len(lines) else pa.repeat(b"", size) for lines in held], names)
        rows = rows if counts[0] else _first_rows(reading, rows)
        yield numbered(rows, counts[0] + size + 1 + np.arange(-len(rows), 0))
        counts = [count + min(size, len(lines)) for count, lines in zip(counts, held, strict=True)]
        held = [lines[size:] or next(stream, _NONE) for lines, stream in zip(held, streams, strict=True)]
    stray = None
    for place, stream in enumerate(streams):
        for lines in chain([held[place]], stream):
            counts[place] += len(lines)
            if stray is None and not pc.all(is_blank(lines), min_count=0).as_py():
                stray = place
    if stray is not None:
        one, other = sorted([stray, counts.index(min(counts))])
        raise WordqeError(
            f"{reading.files[one]} has {counts[one]} lines and {reading.files[other]} has {counts[other]}, so line "
            f"{min(counts) + 1} has no partner; line-aligned files must have the same number of lines"
        )


def _first_rows(reading: Reading, rows: pa.Table) -> pa.Table:
    """The rows less any header. Refuses two tables named *.txt, whose whole rows would be paired with each other."""
    tabbed = [pc.match_substring_regex(side[:100], r"\S *\t *\S") for side in rows.columns]
    if reading.corpus.format is None and len(rows) > 1 and all(pc.mean(side).as_py() > 0.9 for side in tabbed):
        raise WordqeError(
            f"{reading} have a tab in nearly every line; pass --format tsv if they are two tables, "
            "or --format lines if they are a source and its reference"
        )
    first = [side[0].as_py().decode(errors="replace") for side in rows.columns]
    if reading.corpus.header is None and is_header(first, reading):
        raise WordqeError(
            f"{reading}, line 1: looks like a header; pass --header to skip it, or --no-header to keep it"
        )
    return rows[1:] if reading.corpus.header else rows


def _refuse_binary(file: File, head: bytes, encoding: str) -> None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or head.count(0) > max(2, len(head) // 8):
        raise WordqeError(
            f"{file}, line 1: not {encoding} text; if it is UTF-16, pass --encoding utf-16 (or utf-16-le), "
            "and if it is compressed or Parquet, give it the matching extension"
        )


def _refuse_carriage_returns(file: File, data: bytes, lines_before: int) -> None:
    if not lines_before and b"\n" not in data and b"\r" in data.strip():
        raise WordqeError(f"{file}, line 1: its lines end in a carriage return alone; save it with LF or CRLF")
