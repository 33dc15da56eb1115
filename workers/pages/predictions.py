"""The rows that `wordqe predict` writes, read back and checked."""

import json
import os
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt, ValidationError, model_validator

from ...schemas.errors import WordqeError
from ..evaluation.formats.records import parquet_records

MAX_ROWS = 20_000
# `predict` repeats in an error row two texts of up to 4 MiB each, and JSON may spell a byte in six.
_LONGEST_RECORD = 64 << 20

_Words = Annotated[list[str], Field(max_length=20_000)]
_Tags = list[Literal["OK", "BAD"]]
_Chances = list[Annotated[float, Field(ge=0, le=1)]]
_Pairs = list[tuple[NonNegativeInt, NonNegativeInt]]


class PredictedRow(BaseModel):
    """Its further keys are columns that came with the input."""

    model_config = ConfigDict(extra="allow")

    line: int
    pair: str | None = None


class Untagged(PredictedRow):
    src: str | None = None
    mt: str | None = None
    error: str


class ErrorSpan(BaseModel):
    start: int
    stop: int
    severity: str


class Prediction(PredictedRow):
    src: str
    mt: str
    src_words: _Words
    mt_words: _Words
    src_spans: _Pairs
    mt_spans: _Pairs
    tags: _Tags
    ok_prob: _Chances
    source_tags: _Tags | None = None
    source_ok_prob: _Chances | None = None
    gap_tags: _Tags | None = None
    gap_ok_prob: _Chances | None = None
    alignment: _Pairs | None = None
    error_spans: list[ErrorSpan] = []
    score: FiniteFloat | None = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        sources, words = len(self.src_words), len(self.mt_words)
        lengths = {"tags": words, "ok_prob": words, "gap_tags": words + 1, "gap_ok_prob": words + 1}
        for name, length in (lengths | {"source_tags": sources, "source_ok_prob": sources}).items():
            if (values := getattr(self, name)) is not None and len(values) != length:
                raise ValueError(f"`{name}` has {len(values)} items where {length} belong")
        for side in ("src", "mt"):
            text, spans = getattr(self, side), getattr(self, f"{side}_spans")
            ordered = all(a <= b for a, b in pairwise(end for span in spans for end in span))
            if not ordered or [text[start:stop] for start, stop in spans] != getattr(self, f"{side}_words"):
                raise ValueError(f"`{side}_spans` don't give `{side}_words`, in order, from `{side}`")
        if any(source >= sources or word >= words for source, word in self.alignment or ()):
            raise ValueError("`alignment` names a word that isn't there (words count from 0)")
        return self


def read_predictions(path: str | os.PathLike[str]) -> Iterator[Prediction | Untagged]:
    """Reads and checks the JSON Lines or Parquet of `wordqe predict`. It raises at a row that a page can't hold."""
    count = 0
    for count, (where, row) in enumerate(_records(path), 1):
        if count > MAX_ROWS:
            raise WordqeError(f"{where}: a page holds at most {MAX_ROWS:,} rows; split the file")
        yield checked(row, where)
    if not count:
        raise WordqeError(f"{os.fspath(path)}: holds no rows; give the output of `wordqe predict`")


def checked(row: Mapping[str, Any], where: str) -> Prediction | Untagged:
    if "tags" not in row and ("source_tags" in row or "alignment" in row):
        raise WordqeError(f"{where}: has no tags for its MT words; use a model that has `mt` among its `sides`")
    try:
        return Untagged.model_validate(row) if row.get("error") else Prediction.model_validate(row)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"`{first['loc'][0]}`: {first['msg']}" if first["loc"] else first["msg"].removeprefix("Value error, ")
        raise WordqeError(f"{where}: {cause}; give rows as `wordqe predict` writes them") from None


def _records(path: str | os.PathLike[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    try:
        with open(path, "rb") as file:
            if file.peek(4).startswith(b"PAR1"):
                yield from parquet_records(Path(path))
                return
            for number, line in enumerate(iter(partial(file.readline, _LONGEST_RECORD + 1), b""), 1):
                if (row := _parsed(line, where := f"{os.fspath(path)}, line {number}")) is not None:
                    yield where, row
    except OSError as error:
        raise WordqeError(f"{os.fspath(path)}: can't read it: {error.strerror}") from None


def _parsed(line: bytes, where: str) -> dict[str, Any] | None:
    if len(line) > _LONGEST_RECORD:
        raise WordqeError(f"{where}: longer than {_LONGEST_RECORD >> 20} MiB; give JSON Lines, one sentence on each")
    try:
        if not (text := line.decode("utf-8-sig").strip()):
            return None
        if isinstance(row := json.loads(text), dict):
            return row
    except UnicodeDecodeError:
        raise WordqeError(f"{where}: not UTF-8; unpack it, or save it as UTF-8") from None
    except (ValueError, RecursionError):
        pass
    raise WordqeError(f"{where}: expected one JSON object on each line, as `wordqe predict` writes")
