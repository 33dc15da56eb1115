"""A source's rows as clean text, each with the fault, if any, that lies in the row itself."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...schemas.columns import Reason
from ...schemas.inputs import Format
from .batches import SPACES
from .delimited import read_csv, read_tsv
from .lines import read_aligned
from .records import read_jsonl, read_parquet
from .sources import Source
from .tmx import read_tmx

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

_READERS: dict[Format, Callable[[Source], Iterator[pa.Table]]] = {
    "lines": read_aligned,
    "tsv": read_tsv,
    "csv": read_csv,
    "jsonl": read_jsonl,
    "parquet": read_parquet,
    "tmx": read_tmx,
}
# Joined files leave byte-order marks at the start of lines, and fixed-width exports NULs at their end.
_PADDING = SPACES + "\ufeff\u200b\0"


def read_rows(source: Source, limit: int | None = None) -> Iterator[pa.Table]:
    """Tables of `line`, `src`, `ref` and `fault`, up to `limit` rows."""
    count = 0
    for raw in source.reader() if source.reader else _READERS[source.format](source):
        raw = raw if limit is None else raw[: limit - count]
        if len(raw):
            yield raw if source.reader else _clean(raw, first_line=count + 1)
        count += len(raw)
        if count == limit:
            return


def clean_text(raw: pa.Array) -> tuple[pa.Array, NDArray[np.bool_]]:
    """The text without padding, and where it was invalid UTF-8, which is then shown as U+FFFD."""
    try:
        text, invalid = raw.cast(pa.string()), np.zeros(len(raw), bool)
    except pa.ArrowInvalid:
        decoded = [value.decode(errors="replace") for value in raw.to_numpy(zero_copy_only=False)]
        text = pa.array(decoded, pa.string())
        invalid = np.asarray(pc.not_equal(text.cast(pa.binary()), raw))
    return pc.utf8_trim(text, _PADDING), invalid


def _clean(raw: pa.Table, first_line: int) -> pa.Table:
    src, src_invalid = clean_text(raw["src"].combine_chunks())
    ref, ref_invalid = clean_text(raw["ref"].combine_chunks().fill_null(b""))
    sizes = np.stack([pc.binary_length(src), pc.binary_length(ref)])
    if sizes.max() > MAX_CHARACTERS:
        sizes = np.stack([pc.utf8_length(src), pc.utf8_length(ref)])
    faults = {
        Reason.INVALID_BYTES: src_invalid | ref_invalid,
        Reason.MALFORMED: np.asarray(raw["ref"].is_null()),
        Reason.EMPTY: sizes.min(axis=0) == 0,
        Reason.TOO_LONG: sizes.max(axis=0) > MAX_CHARACTERS,
        Reason.COPY: np.asarray(pc.equal(src, ref)),
    }
    fault = np.select(list(faults.values()), [FAULTS.index(reason) for reason in faults]).astype(np.int8)
    return pa.table({"line": np.arange(first_line, first_line + len(raw)), "src": src, "ref": ref, "fault": fault})
