"""A page for post-editors. It holds its rows as data, and its script draws a few of them at a time."""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from markupsafe import Markup

from ...schemas.errors import WordqeError
from ...schemas.parsing.languages import parse_pair
from .edits import edits, quotes
from .predictions import MAX_ROWS, PredictedRow, Prediction, Untagged, checked
from .rendering import Pages, Span, direction, save_page, shortened

_MOST_NOTES = 6
_BLOCK_ROWS = 50
_languages = lru_cache(parse_pair)


def write_page(
    rows: Iterable[Mapping[str, Any] | Prediction | Untagged], path: str | os.PathLike[str], pair: str | None = None
) -> None:
    """Writes rows of `wordqe predict` as one HTML file that needs nothing else. `pair` is for rows that name none."""
    given, records = _languages(pair) if pair else (None, None), []
    for number, one in enumerate(rows, 1):
        if number > MAX_ROWS:
            raise WordqeError(f"{os.fspath(path)}: a page holds at most {MAX_ROWS:,} rows; write one for each part")
        row = one if isinstance(one, PredictedRow) else checked(one, f"row {number}")
        records.append([*map(_json, _record(row, _languages(row.pair) if row.pair else given))])
    # A browser reads many small blocks faster than one of megabytes, and parses a block of details only to draw it.
    starts = range(0, len(records), _BLOCK_ROWS)
    blocks = [[Markup(",".join(part)) for part in zip(*records[at : at + _BLOCK_ROWS], strict=True)] for at in starts]
    page = Pages("post_editing").render("post_editing.html", name=Path(path).stem, blocks=blocks, count=len(records))
    save_page(page, Path(path))


def _record(row: Prediction | Untagged, languages: Sequence[str | None]) -> tuple[dict[str, Any], list[Any]]:
    """What the script needs to find the row, and the details that it needs to draw it."""
    texts = [row.src, row.mt] if isinstance(row, Prediction) else [shortened(text or "") for text in (row.src, row.mt)]
    kept = [(name, value) for name, value in (row.model_extra or {}).items() if _is_shown(value)]
    notes = [shortened(f"{name} {value}", 80) for name, value in kept[:_MOST_NOTES]]
    record = {"line": row.line, "texts": texts, "notes": notes}
    sides = [[language or "", direction(text, language)] for text, language in zip(texts, languages, strict=True)]
    if isinstance(row, Untagged):
        return record | {"error": shortened(row.error)}, [sides, [[], []], ["", ""], [], [], []]
    found = edits(row) if row.mt_words else []
    majors = [span for span in row.error_spans if span.severity == "major"]
    marks = [
        "".join("o" if tag == "OK" else "b" for tag in row.source_tags or ()),
        "".join(
            "o" if tag == "OK" else "m" if any(one.start < stop and start < one.stop for one in majors) else "b"
            for tag, (start, stop) in zip(row.tags, row.mt_spans, strict=True)
        ),
    ]
    advice = [
        [
            edit.kind,
            [*quotes(row.src, row.src_spans, edit.source)],
            [*quotes(row.mt, row.mt_spans, [edit.gap - 1] if edit.gap else edit.mt)],
            edit.gap,
        ]
        for edit in found
    ]
    gaps = [gap for gap, tag in enumerate(row.gap_tags or ()) if tag == "BAD"]
    links = [word for link in dict.fromkeys(row.alignment or ()) for word in link]
    work = sum(len(edit.mt or edit.source) or 1 for edit in found) if row.mt_words else len(row.src_words)
    record |= {"work": work, "major": "m" in marks[1], "score": row.score and round(row.score, 5)}
    return record, [sides, [_lengths(row.src_spans), _lengths(row.mt_spans)], marks, gaps, links, advice]


def _is_shown(kept: object) -> bool:
    return math.isfinite(kept) if isinstance(kept, float) else kept != "" and not isinstance(kept, list | dict | None)


def _lengths(spans: Sequence[Span]) -> list[int]:
    """Of what precedes each word, and of the word, by turns."""
    return [stop - start for start, stop in pairwise([0, *(end for span in spans for end in span)])]


def _json(value: object) -> str:
    # With no `<`, nothing in a text can end the element that holds it.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
