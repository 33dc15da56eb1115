"""Tables as the Parquet files of a shard."""

import hashlib

import pyarrow as pa
import pyarrow.parquet as pq

from ..schemas.manifest import Part


def encode(table: pa.Table, staged: bool = False) -> bytes:
    """A staged file is read once and soon, so it is only written fast."""
    sink = pa.BufferOutputStream()
    options = {"compression": "lz4", "use_dictionary": False, "write_statistics": False} if staged else {}
    pq.write_table(table, sink, **{"compression": "zstd", "write_page_checksum": True} | options)
    return bytes(sink.getvalue())


def decode(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read(use_threads=False)


def describe(content: bytes, rows: int) -> Part:
    return Part(rows=rows, size=len(content), sha256=hashlib.sha256(content).hexdigest())
