"""How well a system's tags and scores agree with gold tags. True is OK, and a higher score is a better word."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

Tags = npt.NDArray[np.bool_]
Numbers = npt.NDArray[Any]

THRESHOLDS = np.arange(1, 100) / 100  # those that the papers search
_RESAMPLES = 1000


@dataclass(frozen=True)
class Scores:
    """A system's metrics against gold tags. One is None where undefined, as AUC is if the gold tags are all alike."""

    tags: int
    mcc: float
    f1_ok: float
    f1_bad: float
    auc: float | None
    pearson: float | None
    brier: float
    bad_rate: float
    gold_bad_rate: float
    best_mcc: float  # at the threshold that suits these very tags


@dataclass(frozen=True)
class Difference:
    """One system's MCC less another's, with its 95% interval and two-sided p-value under a paired bootstrap."""

    mcc: float
    low: float
    high: float
    p_value: float


def score(gold: Tags, tags: Tags, soft: Numbers | None = None) -> Scores:
    """Computes MCC, F1 and the other metrics against gold. Without `soft` scores, the tags stand in for them."""
    values = (tags if soft is None else soft).astype(np.float64)
    counts = np.bincount(2 * gold + tags, minlength=4)
    both_bad, missed, false_alarms, both_ok = counts.tolist()
    curve = _confusions(gold, values, np.append(-np.inf, np.unique(values)))
    bad, ok = both_bad + missed, false_alarms + both_ok
    return Scores(
        tags=len(gold),
        mcc=float(_mcc(counts)),
        f1_ok=2 * both_ok / max(2 * both_ok + missed + false_alarms, 1),
        f1_bad=2 * both_bad / max(2 * both_bad + missed + false_alarms, 1),
        auc=float(np.trapezoid(curve[0] / bad, curve[2] / ok)) if bad and ok else None,
        pearson=float(np.corrcoef(gold, values)[0, 1]) if bad and ok and np.ptp(values) else None,
        brier=float(np.square(values - gold).mean()),
        bad_rate=float(1 - tags.mean()),
        gold_bad_rate=bad / len(gold),
        best_mcc=float(_mcc(curve).max()),
    )


def mcc_by_threshold(gold: Tags, soft: Numbers, thresholds: Numbers) -> Numbers:
    """MCC when a word is OK above each threshold."""
    return _mcc(_confusions(gold, soft.astype(np.float64), thresholds))


def resampled_mcc(gold: Tags, tags: Tags, lengths: Numbers, resamples: int = _RESAMPLES, seed: int = 0) -> Numbers:
    """Bootstraps MCC over sentences of these `lengths`. A seed draws the same sentences for every system."""
    count, random = len(lengths), np.random.default_rng(seed)
    cells = np.bincount(4 * np.repeat(np.arange(count), lengths) + 2 * gold + tags, minlength=4 * count).reshape(-1, 4)
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(resamples))
    return _mcc(np.array([times @ cells for times in draws]).T)


def interval(samples: Numbers) -> tuple[float, float]:
    """The 95% percentile interval of bootstrap samples."""
    low, high = np.quantile(samples, [0.025, 0.975]).tolist()
    return low, high


def difference(gain: float, resampled_gains: Numbers) -> Difference:
    tail = min(int((resampled_gains <= 0).sum()), int((resampled_gains >= 0).sum()))
    return Difference(gain, *interval(resampled_gains), min(2 * (tail + 1) / (len(resampled_gains) + 1), 1))


def pearson(one: Numbers, other: Numbers) -> float | None:
    """Pearson's correlation, or None if either side never varies."""
    return float(np.corrcoef(one, other)[0, 1]) if len(one) and np.ptp(one) and np.ptp(other) else None


def spearman(one: Numbers, other: Numbers) -> float | None:
    """The correlation of the ranks. Equal values share the mean of their ranks."""
    return pearson(_ranks(one), _ranks(other))


def _ranks(values: Numbers) -> Numbers:
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Numbers = (counts.cumsum() - (counts - 1) / 2)[kinds]
    return ranks


def _confusions(gold: Tags, soft: Numbers, thresholds: Numbers) -> Numbers:
    """The confusion matrix at each threshold, [4, thresholds]: gold BAD tagged BAD and OK, then gold OK likewise."""
    bad, ok = (np.searchsorted(np.sort(soft[kind]), thresholds, side="right") for kind in (~gold, gold))
    return np.stack([bad, (~gold).sum() - bad, ok, gold.sum() - ok])


def _mcc(counts: Numbers) -> Numbers:
    """The Matthews correlation of confusion counts, or 0 where either side has only one kind of tag."""
    a, b, c, d = counts.astype(np.float64)
    result: Numbers = (a * d - b * c) / np.sqrt(np.maximum((a + b) * (c + d) * (a + c) * (b + d), 1))
    return result
