"""How well a system's tags, spans and scores agree with gold ones. True is OK, and a higher score is better."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from .sentence import SEVERITIES, Span

Tags = npt.NDArray[np.bool_]
Numbers = npt.NDArray[Any]

THRESHOLDS = np.arange(1, 100) / 100  # those that the papers search
_RESAMPLES = 1000
_MOST_VALUES, _DECIMALS = 1 << 18, 5  # A stream's soft labels are rounded once it has had more distinct ones.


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


@dataclass(frozen=True)
class SpanScores:
    """WMT23's measures of error spans. One is None where neither side that it divides by marks anything."""

    f1: float | None
    precision: float | None
    recall: float | None


def score(gold: Tags, tags: Tags, soft: Numbers | None = None) -> Scores:
    """Computes MCC, F1 and the other metrics against gold. Without `soft` scores, the tags stand in for them."""
    tally = Tally()
    tally.add(gold, tags, soft)
    return tally.scores()


class Tally:
    """Sums up tags that come in batches, in memory that doesn't grow with them."""

    def __init__(self) -> None:
        self.counts = np.zeros(4, np.int64)  # gold BAD tagged BAD and OK, then gold OK likewise
        self._values = np.zeros(0)  # the distinct soft labels, in order
        self._words = np.zeros((2, 0))  # how many gold BAD and gold OK words have each
        self._rounding = False

    def add(self, gold: Tags, tags: Tags, soft: Numbers | None = None) -> None:
        self.counts += np.bincount(2 * gold + tags, minlength=4)
        self._rounding |= len(self._values) > _MOST_VALUES
        values = np.append(self._values, tags if soft is None else soft)
        self._values, kinds = np.unique(values.round(_DECIMALS) if self._rounding else values, return_inverse=True)
        self._words = np.stack(
            [np.bincount(kinds, words, len(self._values)) for words in np.hstack([self._words, [~gold, gold]])]
        )

    def scores(self) -> Scores:
        both_bad, missed, false_alarms, both_ok = self.counts.tolist()
        bad, ok, values = both_bad + missed, false_alarms + both_ok, self._values
        bad_below, ok_below = np.pad(self._words.cumsum(1), ((0, 0), (1, 0)))
        mean = self._words.sum(0) @ values / (bad + ok)
        spread = self._words.sum(0) @ np.square(values - mean) * bad * ok / (bad + ok)
        return Scores(
            tags=bad + ok,
            mcc=float(_mcc(self.counts)),
            f1_ok=2 * both_ok / max(2 * both_ok + missed + false_alarms, 1),
            f1_bad=2 * both_bad / max(2 * both_bad + missed + false_alarms, 1),
            auc=float(np.trapezoid(bad_below / bad, ok_below / ok)) if bad and ok else None,
            pearson=float(self._words[1] @ (values - mean) / spread**0.5) if bad and ok and len(values) > 1 else None,
            brier=float((self._words * np.square([values, 1 - values])).sum() / (bad + ok)),
            bad_rate=(both_bad + false_alarms) / (bad + ok),
            gold_bad_rate=bad / (bad + ok),
            best_mcc=float(_mcc(np.stack([bad_below, bad - bad_below, ok_below, ok - ok_below])).max()),
        )


class SpanTally:
    """Counts the characters in error spans, over all sentences together, as WMT23 did (Blain et al. 2023).

    One that both sides mark earns 1 if they agree on its severity, and else a half. An empty span is one character.
    """

    def __init__(self) -> None:
        self._credit, self._gold, self._marked = 0.0, 0, 0

    def add(self, gold: Iterable[Span], spans: Iterable[Span]) -> None:
        (gold_minor, gold_major), (minor, major) = _characters(gold), _characters(spans)
        wanted, marked = gold_minor | gold_major, minor | major
        self._credit += ((wanted & marked).bit_count() + (gold_minor & minor | gold_major & major).bit_count()) / 2
        self._gold += wanted.bit_count()
        self._marked += marked.bit_count()

    def scores(self) -> SpanScores:
        totals = (self._gold + self._marked) / 2, self._marked, self._gold
        return SpanScores(*(self._credit / total if total else None for total in totals))


def _characters(spans: Iterable[Span]) -> Iterable[int]:
    """For each severity, a bit for each character that has it."""
    bits = dict.fromkeys(SEVERITIES, 0)
    for start, stop, severity in spans:
        bits[severity] |= (1 << max(stop, start + 1)) - (1 << start)
    return bits.values()


def mcc_by_threshold(gold: Tags, soft: Numbers, thresholds: Numbers) -> Numbers:
    """MCC when a word is OK above each threshold."""
    return _mcc(_confusions(gold, soft.astype(np.float64), thresholds))


def resampled_mcc(gold: Tags, tags: Tags, lengths: Numbers, resamples: int = _RESAMPLES, seed: int = 0) -> Numbers:
    """Bootstraps MCC over sentences of these `lengths`. A seed draws the same sentences for every system."""
    return bootstrap(confusions_by_sentence(gold, tags, lengths)[:, None], resamples, seed).ravel()


def confusions_by_sentence(gold: Tags, tags: Tags, lengths: Numbers) -> Numbers:
    """Each sentence's confusion matrix, [sentences, 4]."""
    sentences = np.repeat(np.arange(len(lengths)), lengths)
    return np.bincount(4 * sentences + 2 * gold + tags, minlength=4 * len(lengths)).reshape(-1, 4)


def bootstrap(cells: Numbers, resamples: int = _RESAMPLES, seed: int = 0) -> Numbers:
    """MCC [systems, resamples] from confusion matrices [sentences, systems, 4], with the same draws for each system."""
    count, random, flat = len(cells), np.random.default_rng(seed), cells.reshape(len(cells), -1).astype(np.float32)
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(resamples))
    return _mcc(np.array([times.astype(np.float32) @ flat for times in draws]).reshape(resamples, -1, 4).T)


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
