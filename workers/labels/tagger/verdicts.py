"""From a trained model's chances to error spans and scores, the same for `predict` and for `--judge`."""

import numpy as np
import pyarrow as pa

from ....schemas.columns import with_columns
from ...nn.batches import Integers, lengths_of, lists_of
from ...nn.trained import Traits
from ..judge.networks import pool_references
from ..spans import error_spans

# How far each column moves from its mean over a row's references towards the most favourable one.
_GAINS = {"ok_prob": 0.5, "major_prob": 0, "score": 0.5}


def graded(rows: pa.Table, traits: Traits) -> pa.Table:
    """Adds `error_spans` to rows with `mt_spans`, `ok_prob`, `major_prob` and `score`.

    Where the model has not learnt them, an error is major below half the threshold, and the score is `ok_prob`'s mean.
    """
    chances, majors = (
        np.array(rows[name].combine_chunks().flatten(), np.float64) for name in ("ok_prob", "major_prob")
    )
    lengths, threshold = lengths_of(rows["ok_prob"].combine_chunks()), traits.thresholds["mt"]
    major = majors > 0.5 if traits.majors else chances <= threshold / 2
    means = np.bincount(np.arange(len(rows)).repeat(lengths), chances, len(rows)) / lengths.clip(1)
    score = np.where(traits.scores & (lengths > 0), np.array(rows["score"]), means).astype(np.float32)
    return with_columns(
        rows, error_spans=error_spans(chances <= threshold, major, rows["mt_spans"]), score=pa.array(score)
    )


def pooled(rows: pa.Table, further: pa.Table, owners: Integers) -> pa.Table:
    """Pools each row's chances and score with those against its `further` references, whose rows `owners` names."""

    def lists(column: pa.ChunkedArray) -> pa.ListArray:
        values = column.combine_chunks()
        return values if pa.types.is_list(values.type) else lists_of(values, np.ones(len(values), np.int64))

    found = {name: pool_references(lists(rows[name]), lists(further[name]), owners, _GAINS[name]) for name in _GAINS}
    return with_columns(rows, **found | {"score": found["score"].flatten()})
