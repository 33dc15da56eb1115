"""A tagged sentence as the lines of each format that `export` writes, under the endings of their files."""

import csv
import json
from collections.abc import Callable
from io import StringIO
from typing import Any

from ..sentence import EOS, KEY_PREFIXES, Sentence, Span, escaped, unescaped

# The model's bytes on disk, its parameters and the size of its ensemble, which only the submitter knows.
_PREAMBLE = "0\n0\n1\n"
_METHOD = "wordqe"
_ONE_CELL = str.maketrans("\t\r\n", "   ")  # Offsets stay as they are.

Lines = dict[str, str]


def first_lines(ending: str) -> str:
    """What stands before the first sentence."""
    if ending == "csv":
        return _csv_row(["id", "src", "mt", "ref", "score", "annotations"])
    return _PREAMBLE if ending.endswith(".txt") else ""


def _mlqe(sentence: Sentence) -> Lines:
    tags = _spelled(sentence.tags["mt"])
    if "gap" in sentence.tags:
        gaps = _spelled(sentence.tags["gap"])
        tags = [gaps[0], *(tag for both in zip(tags, gaps[1:], strict=True) for tag in both)]
    words = {"pe" if name == "ref" else name: sentence.words.get(name) for name in ("src", "mt", "ref")}
    cells = words | {"tags": tags, "ids": [_id(sentence)]}
    return {ending: f"{' '.join(items)}\n" for ending, items in cells.items() if items is not None}


def _wmt22(sentence: Sentence, spell: Callable[[str], str] = lambda word: escaped(unescaped(word))) -> Lines:
    start, segment = f"{sentence.pair}\t{_METHOD}", (sentence.number or 1) - 1
    lines = {"ids": f"{_id(sentence)}\n"}
    if "mt" in sentence.tags:
        words, tags = [*map(spell, sentence.words["mt"]), EOS], _spelled([*sentence.tags["mt"], sentence.end()[0]])
        rows = enumerate(zip(words, tags, strict=True))
        lines["words.txt"] = "".join(f"{start}\tMT\t{segment}\t{at}\t{word}\t{tag}\n" for at, (word, tag) in rows)
    if (score := _score(sentence)) is not None:
        lines["scores.txt"] = f"{start}\t{segment}\t{score}\n"
    return lines


def _wmt23(sentence: Sentence) -> Lines:
    columns = (" ".join(map(str, cells)) for cells in zip(*sentence.spans or [Span(-1, -1, "no-error")], strict=True))
    cells = [sentence.pair, _METHOD, (sentence.number or 1) - 1, sentence.text().translate(_ONE_CELL), *columns]
    # That year's words were not escaped.
    return _wmt22(sentence, str) | {"spans.txt": "\t".join(map(str, cells)) + "\n"}


def _comet(sentence: Sentence) -> Lines:
    spans = [{"start": start, "end": stop, "severity": severity} for start, stop, severity in sentence.spans or ()]
    texts, annotations = map(sentence.text, ("src", "mt", "ref")), None if sentence.spans is None else json.dumps(spans)
    return {"csv": _csv_row([_id(sentence), *texts, _score(sentence), annotations])}


def _csv_row(cells: list[Any]) -> str:
    csv.writer(row := StringIO()).writerow(cells)
    return row.getvalue()


def _jsonl(sentence: Sentence) -> Lines:
    record: dict[str, Any] = {"id": _id(sentence), "line": sentence.number, "system": sentence.system}
    record |= {"document": sentence.document, "rater": sentence.rater, **sentence.texts}
    record |= {f"{name}_words": words for name, words in sentence.words.items()}
    record |= {f"{KEY_PREFIXES[side]}tags": _spelled(tags) for side, tags in sentence.tags.items()}
    record |= {f"{KEY_PREFIXES[side]}ok_prob": soft for side, soft in sentence.scores.items()}
    spans = None if sentence.spans is None else [span._asdict() for span in sentence.spans]
    record |= {"error_spans": spans, "score": _score(sentence)}
    given = {name: value for name, value in record.items() if value is not None}
    return {"jsonl": f"{json.dumps(given, ensure_ascii=False)}\n"}


def _id(sentence: Sentence) -> str:
    return (sentence.id or str(sentence.number)).translate(_ONE_CELL)


def _score(sentence: Sentence) -> float | None:
    return sentence.given_score if sentence.score is None else sentence.score


def _spelled(tags: list[bool]) -> list[str]:
    return ["OK" if ok else "BAD" for ok in tags]


WRITERS: dict[str, Callable[[Sentence], Lines]] = {
    "mlqe": _mlqe,
    "wmt22": _wmt22,
    "wmt23": _wmt23,
    "comet": _comet,
    "jsonl": _jsonl,
}
