"""Runs an estimator on rows, and scores its answers against their labels."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor

from ...schemas.errors import WordqeError
from ...schemas.thresholds import OK_PROB_CUT
from ...workers.evaluation.scores import THRESHOLDS, mcc_by_threshold
from ...workers.nn.batches import TokenBudget
from ..data.frames import FrameBatch, Framer
from ..data.instances import Floats, Instance, Links
from .estimator import Logits

# Two words are linked if each is this likely, on average, to lie in the other's span (Nagata et al., 2020).
_LINKED = 0.4


class Inference(NamedTuple):
    chances: Floats  # of being OK, laid out like a row's `targets`
    links: Links | None
    majors: Floats  # of being a major error if it is one, laid out likewise
    score: float


@torch.no_grad()
def estimate(
    network: Callable[[FrameBatch], Logits], framer: Framer, rows: Sequence[Instance], marks: bool, device: torch.device
) -> list[Inference]:
    """Predicts each row's probabilities of OK. With `marks`, each word takes a pass of its own, which gives links."""
    asked = [(at, word) for at, row in enumerate(rows) for word in range(len(row.mt) + len(row.src) if marks else 1)]
    lengths = np.array([framer.length(row, marks) for row in rows], np.int64)[[at for at, _ in asked]]
    chances = [np.full((2, len(row.targets)), np.nan, np.float32) for row in rows]
    scores = np.zeros(len(asked))
    linked = [np.zeros((len(row.src), len(row.mt)) if marks else 0, np.float32) for row in rows]

    def answer(indices: np.ndarray) -> tuple[list[np.ndarray], Tensor, Tensor, Tensor]:
        questions = (asked[index] for index in indices)
        examples = [framer.marked(rows[at], word) if marks else framer.whole(rows[at]) for at, word in questions]
        logits = network(FrameBatch.of(examples, device))
        tags = torch.stack([logits.tags, logits.majors]).sigmoid()
        return [one.places for one in examples], tags, _inside(logits.spans), logits.scores.sigmoid()

    # Listed first, so that copying one batch's answers doesn't hold up the next batch.
    for indices, (places, tags, inside, scored) in list(TokenBudget(device).map(answer, lengths)):
        if not (tags.isfinite().all() and inside.isfinite().all()):
            raise WordqeError("the model gave values that are not numbers; try precision fp32")
        parted = np.split(tags.cpu().numpy(), np.cumsum([*map(len, places)])[:-1], 1)
        scores[indices] = scored.cpu().numpy()
        for index, where, values, words in zip(indices, places, parted, inside.cpu().numpy(), strict=True):
            at, word = asked[index]
            chances[at][:, where] = values
            if marks:
                count = len(rows[at].mt)
                line = linked[at][:, word] if word < count else linked[at][word - count]
                line += words[: len(line)] / 2
    owners = np.array([at for at, _ in asked], np.int64)
    means = np.bincount(owners, scores, len(rows)) / np.bincount(owners, minlength=len(rows)).clip(1)
    return [
        Inference(ok, both > _LINKED if marks else None, major, mean)
        for (ok, major), both, mean in zip(chances, linked, means.tolist(), strict=True)
    ]


def _inside(spans: Tensor) -> Tensor:
    """[examples, words]: the chance that the span starts no later than a word, and ends no earlier."""
    starts, ends = spans.softmax(1)[:, 1:].unbind(2)
    return starts.cumsum(1) * ends.flip(1).cumsum(1).flip(1)


def best_thresholds(
    rows: Sequence[Instance], estimates: Sequence[Inference], sides: Iterable[str], fixed: float | None
) -> tuple[dict[str, float], dict[str, float]]:
    """Each side's threshold with the best MCC, or the `fixed` one, and its MCC there."""
    thresholds, mccs, choices = {}, {}, THRESHOLDS if fixed is None else np.array([fixed])
    for side in sides:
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
