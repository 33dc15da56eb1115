"""What every reader yields: tables of raw `src` and `ref` bytes, a row for each row of the input.

A row that can't be cut into its fields has its whole text in `src` and a null `ref`.
"""

from collections.abc import Iterable, Iterator

import pyarrow as pa

# The longest line, CSV record or TMX unit. No sentence comes near it, and it bounds a reader's memory.
MAX_LINE_BYTES = 4 << 20
LINE_LIMIT = f"the limit of {MAX_LINE_BYTES >> 20} MiB"

SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
RAW = pa.schema([("src", pa.binary()), ("ref", pa.binary())])
RawRow = tuple[str, str | None]


def batch(src: pa.Array, ref: pa.Array) -> pa.Table:
    return pa.table([src, ref], schema=RAW)


def batched(rows: Iterable[RawRow]) -> Iterator[pa.Table]:
    """Batches of rows that were parsed one by one. A lone surrogate becomes invalid UTF-8."""
    sources: list[bytes] = []
    references: list[bytes | None] = []
    size = 0
    for src, ref in rows:
        sources.append(src.encode(errors="surrogatepass"))
        references.append(None if ref is None else ref.encode(errors="surrogatepass"))
        size += len(src) + len(ref or "") + 100
        if size > MAX_LINE_BYTES:
            yield batch(sources, references)
            sources, references, size = [], [], 0
    if sources:
        yield batch(sources, references)
