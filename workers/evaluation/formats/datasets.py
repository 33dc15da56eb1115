"""A dataset's rows as tagged sentences."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...dataset.reader import DatasetReader, tags_of
from ..sentence import EOS, Sentence, Span

_BATCH_ROWS = 2048


def read(
    dataset: DatasetReader, pair: str, labels: Sequence[str], threshold: float | None, least: float | None = None
) -> Iterator[list[Sentence]]:
    """Each row of the `least` similarity or more, once for each of the `labels`.

    The first also has the row's texts, spans and score.
    """
    numbered = _has_own_lines(dataset, pair)
    for shard in (dataset.similar(rows, least) for rows in dataset.tables(pair)):
        for start in range(0, len(shard), _BATCH_ROWS):
            yield from _sentences(shard[start : start + _BATCH_ROWS], labels, threshold, dataset.store.url, numbered)


def _has_own_lines(dataset: DatasetReader, pair: str) -> bool:
    """Whether `line` tells the rows apart, as it does where there is one input with one MT."""
    names, lines = set(), [np.zeros(0, np.int64)]
    for shard in dataset.manifest.pairs[pair].shards(pair):
        rows = dataset.table(shard, ["input", "line"])
        names.update(pc.unique(rows["input"]).to_pylist())
        if len(names) > 1:
            return False
        lines.append(rows["line"].fill_null(0).to_numpy())
    return bool(np.diff(np.sort(np.concatenate(lines))).all())


def _sentences(
    rows: pa.Table, labels: Sequence[str], threshold: float | None, place: str, numbered: bool
) -> Iterator[list[Sentence]]:
    words = zip(*(_lists(rows[f"{name}_words"]) for name in ("src", "mt", "ref")), strict=True)
    gaps, spans = _lists(rows["ter_gap_ok"]), _lists(rows["error_spans"])
    tagged = [[*map(_lists, tags_of(rows, label, threshold))] for label in labels]
    names = ("id", "input", "line", "src", "mt", "ref", "score", "system")
    cells = zip(*(rows[name].to_pylist() for name in names), strict=True)
    for at, ((src, mt, ref), (name, file, line, *texts, score, system)) in enumerate(zip(words, cells, strict=True)):
        where = f"{place}, row {line} of {file}"
        found = [Sentence(where, {"mt": mt}, {"mt": tags[at]}) for tags, _ in tagged]
        for label, (_, soft), sentence in zip(labels, tagged, found, strict=True):
            if label == "ter_ok":
                sentence.tags["gap"] = gaps[at]
            else:
                sentence.scores["mt"] = soft[at]
            if mt[-1:] == [EOS]:
                sentence.settle(sentence.words)
        first = found[0]
        first.words |= {"src": src, "ref": ref}
        first.texts = {key: text for key, text in zip(("src", "mt", "ref"), texts, strict=True) if text is not None}
        first.id, first.number, first.system = name, line if numbered else None, system
        if score is not None:
            first.spans, first.score, first.given_score = spans[at], score, score
        yield found


def _lists(column: pa.Array | pa.ChunkedArray) -> list[list[Any]]:
    """Python's lists, made several times as fast as by `to_pylist`. A null is an empty one."""
    if pa.types.is_null(column.type):
        return []
    flat, lengths = pc.list_flatten(column), np.asarray(pc.list_value_length(column).fill_null(0))
    if pa.types.is_struct(flat.type):
        values = [*map(Span, *(pc.struct_field(flat, name).to_pylist() for name in Span._fields))]
    else:
        values = flat.to_numpy(zero_copy_only=False).tolist()
    return [values[start:stop] for start, stop in pairwise([0, *lengths.cumsum().tolist()])]
