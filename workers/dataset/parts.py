"""Tables as the Parquet files of a shard."""

import base64
import hashlib
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...schemas.columns import DATA, with_columns
from ...schemas.manifest import Part

_WORDS = ["src_words", "mt_words", "ref_words"]
_ITEMS = [f"{name}.list.element" for name in _WORDS]
# Only these are smaller with a dictionary.
_REPEATING = [
    *_ITEMS,
    *("input", "src_lang", "tgt_lang", "system", "reason", "error_spans.list.element.severity"),
    *("mt_spans.list.element.start", "mt_spans.list.element.stop", "ot_ref_index.list.element"),
]


def encode(table: pa.Table, staged: bool = False) -> bytes:
    """Encodes a table as Parquet: small, or fast if it is `staged`, since that is read once and soon."""
    sink = pa.BufferOutputStream()
    # Readers can skip no rows by the least and the greatest of a list's items, which are slow to find.
    plain = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    options: dict[str, Any] = {"compression": "zstd", "use_dictionary": _REPEATING, "write_statistics": plain}
    if staged:
        options = {"compression": "lz4", "use_dictionary": False, "write_statistics": False}
    options |= {"write_page_checksum": True, "write_batch_size": 1 << 14, "store_schema": False}
    with pq.ParquetWriter(sink, table.schema, **options) as writer:
        # Arrow's own note of the types, but with numbered words as the texts that they are in the file.
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(spelled(table.schema).serialize())})
        # `datasets` can't load a file that has an empty row group.
        if len(table):
            writer.write_table(table)
    return bytes(sink.getvalue())


def decode(content: bytes | IO[bytes], columns: list[str] | None = None, numbered: bool = False) -> pa.Table:
    """`numbered` words stay numbers in the file's dictionary, with which they are quicker to filter and write."""
    source, words = pa.BufferReader(content) if isinstance(content, bytes) else content, _ITEMS if numbered else None
    return pq.ParquetFile(source, page_checksum_verification=True, read_dictionary=words).read(
        columns, use_threads=False
    )


def pruned(table: pa.Table) -> pa.Table:
    """Numbered words with a dictionary of just these rows' words. A file gets the whole of its table's dictionary."""

    def prune(lists: pa.ListArray) -> pa.ListArray:
        used = lists.values.indices.dictionary_encode()
        words = pa.DictionaryArray.from_arrays(used.indices, lists.values.dictionary.take(used.dictionary), safe=False)
        return pa.ListArray.from_arrays(lists.offsets, words, lists.type)

    columns = {name: pa.chunked_array(map(prune, table[name].chunks), table[name].type) for name in _WORDS}
    return with_columns(table, **columns)


def spelled(schema: pa.Schema) -> pa.Schema:
    """The schema with its words as texts."""
    return pa.schema((DATA.field(one.name) if one.name in _WORDS else one for one in schema), schema.metadata)


def describe(content: bytes, rows: int) -> Part:
    return Part(rows=rows, size=len(content), sha256=hashlib.sha256(content).hexdigest())
