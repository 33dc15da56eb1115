"""Tables as the Parquet files of a shard."""

import hashlib

import pyarrow as pa
import pyarrow.parquet as pq

from ...schemas.manifest import Part

# Only these are smaller with a dictionary and no slower to write.
_FEW_VALUES = [
    *("input", "src_lang", "tgt_lang", "system", "reason"),
    *("mt_spans.list.element.start", "mt_spans.list.element.stop", "ot_ref_index.list.element"),
]


def encode(table: pa.Table, staged: bool = False) -> bytes:
    """Encodes a table as Parquet: small, or fast if it is `staged`, since that is read once and soon."""
    sink = pa.BufferOutputStream()
    # Readers can skip no rows by the least and the greatest of a list's items, which are slow to find.
    plain = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    options = {"compression": "zstd", "use_dictionary": _FEW_VALUES, "write_statistics": plain}
    options = {"compression": "lz4", "use_dictionary": False, "write_statistics": False} if staged else options
    with pq.ParquetWriter(sink, table.schema, write_page_checksum=True, write_batch_size=1 << 14, **options) as writer:
        # `datasets` can't load a file that has an empty row group.
        if len(table):
            writer.write_table(table)
    return bytes(sink.getvalue())


def decode(content: bytes, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read(columns, use_threads=False)


def describe(content: bytes, rows: int) -> Part:
    return Part(rows=rows, size=len(content), sha256=hashlib.sha256(content).hexdigest())
