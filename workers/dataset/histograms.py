"""Counts of a shard's labels and similarities, small enough to keep in the manifest."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...schemas.columns import Reason
from ...schemas.manifest import BINS, Histograms
from .reader import LABELS, tags_of


def histograms(data: pa.Table, rejects: pa.Table) -> Histograms:
    bad = {label: bad_words(tags_of(data, label, None)[0]) for label in LABELS}
    words, totals = len(pc.list_flatten(data["ot_ok"])), {label: int(counts.sum()) for label, counts in bad.items()}
    dissimilar = pc.equal(rejects["reason"], Reason.LOW_SIMILARITY.value)
    return Histograms(
        similarity_kept=binned(data["similarity"]),
        similarity_rejected=binned(rejects["similarity"].filter(dissimilar)),
        ot_soft=binned(pc.list_flatten(data["ot_soft"])),
        ok_prob=binned(pc.list_flatten(data["ok_prob"])),
        ot_ok=words - totals["ot_ok"],
        ot_bad=totals["ot_ok"],
        ter_ok=words - totals["ter_ok"],
        ter_bad=totals["ter_ok"],
        ok_prob_bad=totals["ok_prob"],
        sentences=len(data),
        clean={label: int((counts == 0).sum()) for label, counts in bad.items()},
    )


def bad_words(tags: pa.ListArray) -> NDArray[np.int64]:
    """How many of each row's words are BAD."""
    return np.bincount(np.asarray(tags.value_parent_indices())[~np.asarray(tags.flatten(), bool)], minlength=len(tags))


def binned(values: pa.ChunkedArray) -> list[int]:
    """Counts values in BINS equal bins from 0 to 1. The first and the last take what lies outside, and none a null."""
    places = np.asarray(values.filter(pc.is_finite(values)), np.float64) * BINS
    return list(np.bincount(places.clip(0, BINS - 1).astype(np.intp), minlength=BINS).tolist())
