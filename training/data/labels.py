"""What an estimator learns for each MT word of a dataset, by the configuration's `label`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...workers.text.lists import lengths_of, lists_of

SOFT = ("ot_soft", "ok_prob", "blend")
# An estimator learns the chance that this many people all accept a word. From `ok_prob` as it is, which is seldom low,
# it would learn only the gross errors.
_RATERS = 4
# In a blend, the power of the translator's own probability, and the weight of the TER tag.
_CONFIDENCE, _TER = 0.25, 0.2


def columns_for(label: str) -> list[str]:
    return ["ok_prob", "ter_ok", "mt_logprob"] if label == "blend" else [label]


def targets(rows: pa.Table, label: str) -> pa.ListArray | pa.ChunkedArray:
    """Each word's target, from 0, BAD, to 1, OK."""
    if label not in ("ok_prob", "blend"):
        return rows[label]
    counts, values = lengths_of(rows["ok_prob"].combine_chunks()), _flat(rows, "ok_prob") ** _RATERS
    if label == "blend":
        translated = np.array(rows["mt_logprob"].is_valid(), bool).repeat(counts)
        values[translated] *= np.exp(_CONFIDENCE * _flat(rows, "mt_logprob"))
        values += _TER * (_flat(rows, "ter_ok") - values)
    return lists_of(values, counts)


def _flat(rows: pa.Table, name: str) -> np.ndarray:
    return np.array(pc.list_flatten(rows[name]), np.float32)
