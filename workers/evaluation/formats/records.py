"""Files with named fields: JSON Lines and Parquet, as `predict` and `export` write them, and COMET's CSV."""

import ast
import csv
import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ....schemas.errors import WordqeError
from ..mlqe import FURTHER_REFERENCE
from ..sentence import KEY_PREFIXES, Sentence, checked_spans
from .cells import is_number, lines, score_of, tags_of

JSON_ENDINGS = (".jsonl", ".json", ".ndjson")
PARQUET_ENDINGS = (".parquet", ".pq")
_LABELS = {"error_spans", "score", *(f"{prefix}tags" for prefix in KEY_PREFIXES.values())}


def read_json(file: Path) -> Iterator[Sentence]:
    return (sentence_of(record, where) for where, record in json_records(file))


def json_records(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in lines(file):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if line:
            yield f"{file}, line {number}", record if isinstance(record, dict) else {}


def read_parquet(file: Path) -> Iterator[Sentence]:
    return (sentence_of(record, where) for where, record in parquet_records(file))


def parquet_records(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The Parquet of `predict`, in which a null stands for a key that JSON would lack."""
    try:
        with pq.ParquetFile(file) as parquet:
            if "ter_ok" in parquet.schema_arrow.names:
                raise WordqeError(f"{file}: is a part of a dataset; give the folder that holds its manifest.json")
            # Python's own times can't hold nanoseconds.
            schema = pa.schema(
                one.with_type(pa.string()) if pa.types.is_temporal(one.type) else one for one in parquet.schema_arrow
            )
            rows = (row for batch in parquet.iter_batches(1024) for row in batch.cast(schema).to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"{file}, row {number}", {key: each for key, each in row.items() if each is not None}
    except (OSError, pa.ArrowInvalid) as error:
        raise WordqeError(f"{file}: can't read it as Parquet: {error}") from None


def read_csv(file: Path) -> Iterator[Sentence]:
    """COMET's table: `src`, `mt`, `ref` and `score`, and xCOMET's spans in `annotations`."""
    deque(lines(file), 0)  # refuses what is not UTF-8 text
    with file.open(encoding="utf-8-sig", newline="") as stream:
        rows = csv.DictReader(stream, strict=True)
        try:
            for row in rows:
                where = f"{file}, line {rows.line_num}"
                if None in row or None in row.values() or not row.keys() >= {"mt", "score"}:
                    raise WordqeError(f"{where}: expected COMET's columns, with `mt` and `score`, parted by commas")
                row["score"] = score_of(row["score"], where)
                if annotations := row.get("annotations"):
                    row["error_spans"] = ast.literal_eval(annotations)
                yield sentence_of(row, where)
        except (csv.Error, ValueError, SyntaxError):
            raise WordqeError(
                f"{file}, line {rows.line_num}: its quotes or annotations are broken; repair it"
            ) from None


def sentence_of(record: dict[str, Any], where: str) -> Sentence:
    if _LABELS.isdisjoint(record):
        if "error" in record:
            raise WordqeError(f"{where}: has no tags ({str(record['error'])[:200]}); leave it out of every file")
        raise WordqeError(f"{where}: expected one JSON object with `mt` and `tags` on each line")
    sentence = Sentence(where)
    for side, prefix in KEY_PREFIXES.items():
        if f"{prefix}tags" in record:
            sentence.tags[side] = tags_of(_items(record[f"{prefix}tags"], where), where)
        if (scores := record.get(f"{prefix}ok_prob")) is not None:
            if not isinstance(scores, list) or not all(isinstance(x, int | float) and 0 <= x <= 1 for x in scores):
                raise WordqeError(f"{where}: `{prefix}ok_prob` must be a list of numbers from 0 to 1")
            sentence.scores[side] = scores
    for name in ("src", "mt", "ref", *sorted(filter(FURTHER_REFERENCE.fullmatch, record))):
        text, words = record.get(name), record.get(f"{name}_words")
        # Tags go with a text's spaces, unless its words are given.
        if isinstance(text, str) and (words is not None or not (sentence.tags or sentence.scores)):
            sentence.texts[name], text = text, None
        if (words := text if words is None else words) is not None:
            sentence.words[name] = [*map(str, _items(words, where))]
    if (spans := record.get("error_spans")) is not None:
        if isinstance(record.get("mt"), str):
            sentence.texts["mt"] = record["mt"]
        sentence.spans = checked_spans(_offsets(spans, where), len(sentence.text()), where)
    if is_number(str(record.get("score"))):
        sentence.given_score = float(record["score"])
        sentence.score = sentence.given_score if 0 <= sentence.given_score <= 1 else None
    if type(line := record.get("line")) is int and 0 < line < 1 << 40:
        sentence.number = line
    names = (record.get(name) for name in ("id", "system", "segment", "document", "rater", "pair"))
    sentence.id, sentence.system, sentence.group, sentence.document, sentence.rater, sentence.pair = (
        None if name in (None, "") else str(name) for name in names
    )
    return sentence


def _offsets(spans: Any, where: str) -> list[tuple[int, int, str]]:
    try:
        # xCOMET says `end`.
        return [(int(one["start"]), int(one.get("stop", one.get("end"))), str(one["severity"])) for one in spans]
    except (TypeError, KeyError, ValueError, OverflowError):
        raise WordqeError(f"{where}: `error_spans` must be a list of objects with start, stop and severity") from None


def _items(value: Any, where: str) -> list[Any]:
    if not isinstance(value, str | list):
        raise WordqeError(f"{where}: {str(value)[:20]!r} stands where text or a list belongs")
    return value.split() if isinstance(value, str) else value
