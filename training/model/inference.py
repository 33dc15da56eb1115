"""Runs an estimator on rows, and scores its answers against their labels."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor

from ...schemas.errors import WordqeError
from ...schemas.thresholds import OK_PROB_CUT
from ...workers.evaluation.scores import THRESHOLDS, Numbers, mcc_by_threshold
from ...workers.labels.windows import Window
from ...workers.nn.batches import TokenBudget
from ...workers.text.lists import Integers, bounds_of, ranges
from ..data.frames import FrameBatch, Framer
from ..data.instances import Floats, Instance, Links
from .estimator import Logits

# Two words are linked if each is this likely, on average, to lie in the other's span (Nagata et al., 2020).
_LINKED = 0.4
# Without people's tags, a threshold may mark this share of the words of human translations.
FALSE_ALARMS = 0.15


class Inference(NamedTuple):
    chances: Floats  # of being OK, laid out like a row's `targets`
    links: Links | None
    majors: Floats  # of being a major error if it is one, laid out likewise
    score: float


Network = Callable[[FrameBatch], Logits]


def estimate(
    network: Network, framer: Framer, rows: Sequence[Instance], marks: bool, device: torch.device
) -> list[Inference]:
    """Predicts each row's probabilities of OK. With `marks`, each word takes a pass of its own, which gives links."""
    return start_estimate(network, framer, rows, framer.lengths(rows, marks), marks, device)()


@torch.no_grad()
def start_estimate(
    network: Network, framer: Framer, rows: Sequence[Instance], lengths: Integers, marks: bool, device: torch.device
) -> Callable[[], list[Inference]]:
    """Gives the device the work of `estimate`, and returns a function that waits for the result."""
    counts = np.array([len(row.mt) + len(row.src) if marks else 1 for row in rows], np.int64)
    owners, words = np.arange(len(rows)).repeat(counts), ranges(0 * counts, counts)
    bounds = bounds_of(np.array([len(row.targets) for row in rows], np.int64))

    def answer(indices: Integers) -> tuple[Integers, list[Tensor]]:
        asked = zip(owners[indices].tolist(), words[indices].tolist(), strict=True)
        examples = [framer.marked(rows[at], word) if marks else framer.whole(rows[at]) for at, word in asked]
        logits, places = network(FrameBatch.of(examples, device)), [one.places for one in examples]
        found = torch.stack([logits.tags, logits.majors]).sigmoid(), _inside(logits.spans), logits.scores.sigmoid()
        flat = np.concatenate(places) + bounds[owners[indices]].repeat([*map(len, places)])
        return flat, [each.to("cpu", non_blocking=True) for each in found]

    answers = [*TokenBudget(device).map(answer, lengths[owners])]
    copied = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None

    def finish() -> list[Inference]:
        if copied:
            copied.synchronize()
        chances, scores = np.full((2, bounds[-1]), np.nan, np.float32), np.zeros(len(owners))
        linked = [np.zeros((len(row.src), len(row.mt)), np.float32) for row in rows if marks]
        for indices, (places, found) in answers:
            tags, inside, scores[indices] = (each.numpy() for each in found)
            if not (np.isfinite(tags).all() and np.isfinite(inside).all()):
                raise WordqeError("the model gave values that are not numbers; try precision fp32")
            chances[:, places] = tags
            for at, word, shares in zip(owners[indices], words[indices], inside, strict=True) if marks else []:
                count = len(rows[at].mt)
                line = linked[at][:, word] if word < count else linked[at][word - count]
                line += shares[: len(line)] / 2
        (ok, major), means = chances, np.bincount(owners, scores, len(rows)) / counts.clip(1)
        return [
            Inference(ok[start:stop], linked[at] > _LINKED if marks else None, major[start:stop], mean)
            for at, ((start, stop), mean) in enumerate(zip(pairwise(bounds.tolist()), means.tolist(), strict=True))
        ]

    return finish


def stitched(row: Instance, parts: Sequence[tuple[Instance, Window]], found: Sequence[Inference]) -> Inference:
    """A long row's estimate from those of its windows. Its score is their mean, by the MT words that each owns."""
    values, links = np.empty((2, len(row.targets)), np.float32), np.zeros((len(row.src), len(row.mt)), bool)
    for (part, window), one in zip(parts, found, strict=True):
        own = np.stack([one.chances, one.majors])
        for side, text in ("mt", 0), ("source", 1), ("gap", 0):
            # A word brings the gap before it, and the last word the gap after it too.
            start, stop = window.owned[text].start, window.owned[text].stop
            places = np.arange(start, stop + (side == "gap" and stop == len(row.mt)))
            values[:, row.place(side)][:, places] = own[:, part.place(side)][:, places - window.read[text].start]
        if one.links is not None:
            links[window.read[1], window.owned[0]] = one.links[:, window.inner(0)]
    weights = [len(row.mt[window.owned[0]]) for _, window in parts] if len(row.mt) else None
    score = float(np.average([one.score for one in found], weights=weights))
    return Inference(values[0], None if found[0].links is None else links, values[1], score)


def _inside(spans: Tensor) -> Tensor:
    """[examples, words]: the chance that the span starts no later than a word, and ends no earlier."""
    starts, ends = spans.softmax(1)[:, 1:].unbind(2)
    return starts.cumsum(1) * ends.flip(1).cumsum(1).flip(1)


def sparing_thresholds(correct: Sequence[Instance], estimates: Sequence[Inference]) -> Numbers:
    """The thresholds that mark few words of these correct translations.

    A dataset's labels call far more words wrong than people do, and so does the threshold that suits them best.
    """
    chances = np.concatenate([one.chances[row.place("mt")] for row, one in zip(correct, estimates, strict=True)])
    return THRESHOLDS[: max(1, THRESHOLDS.searchsorted(np.quantile(chances, FALSE_ALARMS)))]


def best_thresholds(
    rows: Sequence[Instance], estimates: Sequence[Inference], sides: Mapping[str, Numbers]
) -> tuple[dict[str, float], dict[str, float]]:
    """Of each side's thresholds, that with the best MCC, and its MCC there."""
    thresholds, mccs = {}, {}
    for side, choices in sides.items():
        both = np.hstack(
            [np.stack([r.targets, e.chances])[:, r.place(side)] for r, e in zip(rows, estimates, strict=True)]
        )
        targets, chances = both[:, ~np.isnan(both[0])]
        # The cut makes tags of `ok_prob`, and leaves tags as they are.
        found = mcc_by_threshold(targets > OK_PROB_CUT, chances, choices)
        ties = choices[found == found.max()]
        thresholds[side], mccs[side] = float(ties[len(ties) // 2]), float(found.max())
    return thresholds, mccs


def score_correlation(rows: Sequence[Instance], estimates: Sequence[Inference]) -> dict[str, float]:
    """Spearman's correlation of the model's scores with those of the rows that have one, if it is defined."""
    both = [(row.score, found.score) for row, found in zip(rows, estimates, strict=True) if row.score is not None]
    varied = both and np.ptp(both, axis=0).all()
    return {"score_spearman": float(spearmanr(*zip(*both, strict=True)).statistic)} if varied else {}


def link_f1(rows: Sequence[Instance], estimates: Sequence[Inference]) -> float:
    both = [
        (r.links, e.links) for r, e in zip(rows, estimates, strict=True) if r.links is not None and e.links is not None
    ]
    return float(2 * sum((a & b).sum() for a, b in both) / max(sum(a.sum() + b.sum() for a, b in both), 1))
