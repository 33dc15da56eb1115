"""The Arrow schemas of a dataset, and the reasons for which a row is rejected."""

from collections.abc import Iterable
from enum import StrEnum

import pyarrow as pa

FORMAT_VERSION = 2
_SINCE_FORMAT = {"error_spans": 2, "score": 2, "system": 2, "mt_logprob": 2}


class Reason(StrEnum):
    INVALID_BYTES = "invalid_bytes"
    EMPTY = "empty"
    COPY = "copy"
    DUPLICATE = "duplicate"
    TOO_LONG = "too_long"
    MALFORMED = "malformed"
    EXCLUDED = "excluded"
    WRONG_LANGUAGE = "wrong_language"
    LOW_SIMILARITY = "low_similarity"
    MT_EMPTY = "mt_empty"
    MT_LOOP = "mt_loop"
    MT_TOO_LONG = "mt_too_long"
    MT_UNKNOWN_TOKEN = "mt_unknown_token"
    NOT_A_NUMBER = "not_a_number"
    WORKER_CRASH = "worker_crash"


_ORIGIN = [("id", pa.string()), ("input", pa.string()), ("line", pa.int64())]
_SPAN = [("start", pa.int32()), ("stop", pa.int32())]
_WORDS = pa.list_(pa.string())
_TAGS = pa.list_(pa.bool_())
IDS = pa.list_(pa.int32())  # of subwords

# What ingest hands to a worker. Rows that bring their MT also have `mt`, `similarity`, `system` and FURTHER_REFS.
STAGED = pa.schema([*_ORIGIN, ("src", pa.string()), ("ref", pa.string())])
FURTHER_REFS = pa.field("further_refs", pa.list_(pa.string()))

DATA = pa.schema(
    [
        *_ORIGIN,
        ("src_lang", pa.string()),
        ("tgt_lang", pa.string()),
        ("src", pa.string()),
        ("mt", pa.string()),
        ("ref", pa.string()),
        ("src_words", _WORDS),
        ("mt_words", _WORDS),
        ("ref_words", _WORDS),
        ("mt_spans", pa.list_(pa.struct(_SPAN))),
        ("similarity", pa.float32()),
        ("ot_soft", pa.list_(pa.float32())),
        ("ot_ok", _TAGS),
        ("ot_ref_index", pa.list_(pa.int16())),
        ("ter_ok", _TAGS),
        ("ter_gap_ok", _TAGS),
        ("ok_prob", pa.list_(pa.float32())),
        ("error_spans", pa.list_(pa.struct([*_SPAN, ("severity", pa.string())]))),
        ("score", pa.float32()),
        ("system", pa.string()),
        ("mt_logprob", pa.list_(pa.float32())),
    ]
)

# `mt`, `similarity` and `system` are null where the row was rejected before they were known.
REJECTS = pa.schema(
    [
        *_ORIGIN,
        ("reason", pa.string()),
        ("src", pa.string()),
        ("mt", pa.string()),
        ("ref", pa.string()),
        ("similarity", pa.float32()),
        ("system", pa.string()),
    ]
)


def later_columns(format_version: int) -> list[str]:
    """The columns that a dataset of this format lacks."""
    return [name for name, since in _SINCE_FORMAT.items() if since > format_version]


def part_schemas(format_version: int, carried: Iterable[pa.Field] = ()) -> list[pa.Schema]:
    """The columns of `data/` and of `rejects/`."""
    later, further = later_columns(format_version), [*carried]
    return [pa.schema([field for field in ours if field.name not in later] + further) for ours in (DATA, REJECTS)]


def with_columns(rows: pa.Table, **columns: pa.Array | pa.ChunkedArray) -> pa.Table:
    """The table with these columns added or replaced."""
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def carried_columns(schema: pa.Schema) -> pa.Schema:
    """The columns that came with the input and are none of the format's. They follow those, in data and rejects."""
    ours = {*DATA.names, *REJECTS.names, FURTHER_REFS.name}
    return pa.schema(field for field in schema if field.name not in ours)
