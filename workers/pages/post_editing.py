"""A page for post-editors: the tags that `wordqe predict` gave, and the edits that follow from them."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError, model_validator

from ...schemas.errors import WordqeError
from .rendering import Pages, Span, save_page

MAX_ROWS = 2_000
_LONGEST_RECORD = 200_000

_Tags = list[Literal["OK", "BAD"]]
_Chances = list[Annotated[float, Field(ge=0, le=1)]]
_Pairs = list[tuple[NonNegativeInt, NonNegativeInt]]


class Untagged(BaseModel):
    line: int
    src: str | None = None
    mt: str | None = None
    error: str


class Prediction(BaseModel):
    line: int
    src: str
    mt: str
    src_words: list[str]
    mt_words: list[str]
    src_spans: _Pairs
    mt_spans: _Pairs
    tags: _Tags
    ok_prob: _Chances
    source_tags: _Tags | None = None
    source_ok_prob: _Chances | None = None
    gap_tags: _Tags | None = None
    gap_ok_prob: _Chances | None = None
    alignment: _Pairs | None = None

    @property
    def gaps_ok(self) -> list[bool]:
        return [tag == "OK" for tag in self.gap_tags or ()]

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


class Edit(NamedTuple):
    """One suggested edit. `mt` and `source` are word numbers, and `gap` is where an insertion goes, if known."""

    kind: Literal["replace", "delete", "replace or delete", "insert", "check"]
    mt: tuple[int, ...] = ()
    source: tuple[int, ...] = ()
    gap: int | None = None


def edits(row: Prediction) -> list[Edit]:
    """Derives the edits that a row's tags suggest. Neighbouring words that need the same are one edit."""
    links, known = row.alignment or [], row.alignment is not None
    found: list[Edit] = []
    linked = {word for _, word in links}
    for aligned, run in _runs([word in linked if tag == "BAD" else None for word, tag in enumerate(row.tags)]):
        sources = tuple(sorted({source for source, word in links if word in run}))
        found.append(Edit("replace" if aligned else "delete" if known else "replace or delete", run, sources))

    gaps = [gap for gap, ok in enumerate(row.gaps_ok) if not ok]
    replaced, linked = {source for edit in found for source in edit.source}, {source for source, _ in links}
    omitted = [
        known and source not in linked if tag == "BAD" and source not in replaced else None
        for source, tag in enumerate(row.source_tags or ())
    ]
    for missing, run in _runs(omitted):
        words = tuple(sorted({word for source, word in links if source in run}))
        found.append(Edit("insert", (), run, _gap_for(run, links, gaps)) if missing else Edit("check", words, run))
    placed = {edit.gap for edit in found}
    found += [Edit("insert", gap=gap) for gap in gaps if gap not in placed]
    # In the MT's order, with what has no place in it last.
    return sorted(found, key=lambda e: e.mt[0] if e.mt else len(row.tags) if e.gap is None else e.gap - 0.5)


def write_page(rows: Iterable[Mapping[str, Any]], path: str | os.PathLike[str]) -> None:
    """Writes rows of `wordqe predict` as one HTML file that needs nothing else."""
    rows = list(islice(rows, MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise WordqeError(f"{os.fspath(path)}: a page holds at most {MAX_ROWS:,} rows; write one for each part")
    checked = [_checked(row, f"row {number}") for number, row in enumerate(rows, 1)]
    sentences = [(row, edits(row) if isinstance(row, Prediction) else None) for row in checked]
    save_page(Pages("post_editing").render("post_editing.html", sentences=sentences, quoted=_quoted), Path(path))


def read_predictions(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Reads and checks the JSON Lines of `wordqe predict`. It raises at the first row that a page can't hold."""
    rows: list[dict[str, Any]] = []
    try:
        with open(path, "rb") as file:
            for number, line in enumerate(iter(partial(file.readline, _LONGEST_RECORD + 1), b""), 1):
                where = f"{os.fspath(path)}, line {number}"
                if (row := _parsed(line, where)) is None:
                    continue
                if len(rows) == MAX_ROWS:
                    raise WordqeError(f"{where}: a page holds at most {MAX_ROWS:,} rows; split the file")
                rows.append(_checked(row, where).model_dump())
    except OSError as error:
        raise WordqeError(f"{os.fspath(path)}: can't read it: {error.strerror}") from None
    if not rows:
        raise WordqeError(f"{os.fspath(path)}: holds no rows; give the output of `wordqe predict`")
    return rows


def _parsed(line: bytes, where: str) -> dict[str, Any] | None:
    if len(line) > _LONGEST_RECORD:
        raise WordqeError(f"{where}: longer than {_LONGEST_RECORD:,} bytes; give JSON Lines, one sentence on each")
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


def _checked(row: Mapping[str, Any], where: str) -> Prediction | Untagged:
    if "tags" not in row and ("source_tags" in row or "alignment" in row):
        raise WordqeError(f"{where}: has no tags for its MT words; use a model that has `mt` among its `sides`")
    try:
        return Untagged.model_validate(row) if row.get("error") else Prediction.model_validate(row)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"`{first['loc'][0]}`: {first['msg']}" if first["loc"] else first["msg"].removeprefix("Value error, ")
        raise WordqeError(f"{where}: {cause}; give rows as `wordqe predict` writes them") from None


def _runs(kinds: list[bool | None]) -> Iterator[tuple[bool, tuple[int, ...]]]:
    for kind, run in groupby(range(len(kinds)), kinds.__getitem__):
        if kind is not None:
            yield kind, tuple(run)


def _gap_for(run: tuple[int, ...], links: list[tuple[int, int]], gaps: list[int]) -> int | None:
    """The BAD gap between the translations of the source words on either side, if there is just one."""
    before = max((link for link in links if link[0] < run[0]), default=None)
    after = min((link for link in links if link[0] > run[-1]), default=None)
    low, high = sorted((before[1] + 1 if before else 0, after[1] if after else float("inf")))
    between = [gap for gap in gaps if low <= gap <= high]
    return between[0] if len(between) == 1 else None


def _quoted(text: str, spans: list[Span], words: tuple[int, ...]) -> str:
    """Quotes these words as the text has them, with an ellipsis where others are left out."""
    runs = (run for _, run in _runs([word in words or None for word in range(len(spans))]))
    return " … ".join(text[spans[run[0]][0] : spans[run[-1]][1]] for run in runs)
