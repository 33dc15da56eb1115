"""Fitting `ok_prob` to people's tags."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ..labels.judge.networks import DEPTH, HARM, Parameters, log_odds, pair_key, pool_references, probe_key, probed
from .examples import Examples, View
from .scores import Tags

NETWORKS = 4
_WIDTH, _PROBE_WIDTH = 24, 8
_STEPS, _REFIT_STEPS = 2000, 300
_BATCH = 24  # rows, of each of the two lessons in a step
_RATE, _REFIT_RATE = 5e-3, 2e-3
_NOISE = 0.3  # on the standardized evidence
# The deviation to which a probe's input is scaled. It is small, so that a probe learns slowly.
_PROBE_SPREAD = 0.12
_MADE_UP_SHARE = 0.08
_WITHOUT = 0.15  # the share of rows that teach the networks to do without the pair's offset, and so for the probe


class Batch(NamedTuple):
    view: View
    places: Tensor  # [rows, words], among the examples' words
    real: Tensor  # [rows, words]


@dataclass(frozen=True)
class Lesson:
    """The sentences of one set that may be fitted on, and how often it is drawn beside other sets."""

    examples: Examples
    chosen: Tags
    weight: float = 1
    own_strictness: bool = True  # whether its annotators' level becomes the pair's

    def draw(self, random: np.random.Generator) -> Batch:
        """Samples rows of much the same length, under any of the encoders, so that none is leant on."""
        examples = self.examples
        allowed, made_up = self.chosen[examples.sentence] & self.chosen[examples.giver], examples.reference < 0
        shares = (allowed & made_up, _MADE_UP_SHARE), (allowed & ~made_up, 1 - _MADE_UP_SHARE)
        odds = np.sum([kind * share / max(kind.sum(), 1) for kind, share in shares], 0)
        rows = examples.row[random.choice(len(odds), 4 * _BATCH, p=odds / odds.sum())]
        rows = rows[examples.lengths[rows].argsort(kind="stable")].reshape(4, -1)[random.integers(4)]
        return Batch(examples.views[random.integers(len(examples.views))], *examples.places(rows))


def fit(lessons: Sequence[Lesson], start: Parameters) -> Parameters:
    """Fits the networks that say whether people would mark a word: on from `start`, or anew if it has none."""
    generator = torch.Generator().manual_seed(0)
    refit = "weight0" in start
    begin = dict(start) | ({} if refit else untrained(lessons, 1, generator) | {"gain": torch.zeros(())})
    for lesson in lessons:
        if lesson.own_strictness:
            begin.setdefault(pair_key(lesson.examples.settings), torch.zeros(NETWORKS, 1, 1, _WIDTH))
        for view in lesson.examples.views:
            begin = _untrained_probe(view, generator) | begin

    def loss(parameters: Parameters, lesson: Lesson, batch: Batch) -> Tensor:
        view, places, real = batch
        known = torch.rand(2, NETWORKS, len(real), 1, 1, generator=generator) > _WITHOUT
        offset = known[0] * (parameters[pair_key(view.settings)] if lesson.own_strictness else 0.0)
        offset = offset + known[1] * probed(parameters, view.settings, view.vectors[places].float())
        odds = log_odds(parameters, blurred(view.evidence[places], parameters, generator), real, offset)
        return summed_loss(odds[..., 0], lesson.examples.ok[places], real)

    steps, rate = (_REFIT_STEPS, _REFIT_RATE) if refit else (_STEPS, _RATE)
    own = {name: tensor for name, tensor in begin.items() if not name.startswith(HARM)}
    fitted = begin | descend(own, lessons, loss, steps, rate)
    return fitted | {"gain": _gain(fitted, lessons)}


def descend(
    start: Parameters,
    lessons: Sequence[Lesson],
    loss: Callable[[Parameters, Lesson, Batch], Tensor],
    steps: int,
    rate: float,
) -> dict[str, Tensor]:
    """Lowers the loss on batches of the lessons by AdamW, and returns the new parameters."""
    random, weights = np.random.default_rng(0), np.array([lesson.weight for lesson in lessons])
    parameters = {name: tensor.clone() for name, tensor in start.items()}
    learnt = [each.requires_grad_() for name, each in parameters.items() if not name.endswith(("centre", "scale"))]
    optimizer = torch.optim.AdamW(learnt, weight_decay=0.1, fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 20, 1 - step / steps)
        optimizer.zero_grad()
        for at in random.choice(len(lessons), 2, p=weights / weights.sum()):
            loss(parameters, lessons[at], lessons[at].draw(random)).backward()
        optimizer.step()
    return {name: tensor.detach() for name, tensor in parameters.items()}


def blurred(evidence: Tensor, parameters: Parameters, generator: torch.Generator) -> Tensor:
    return evidence + _NOISE * parameters["scale"] * torch.randn(evidence.shape, generator=generator)


def summed_loss(odds: Tensor, gold: Tensor, weights: Tensor) -> Tensor:
    """A sum, so that a word counts alike in a batch of short rows and in one of long rows."""
    return binary_cross_entropy_with_logits(odds, gold.expand_as(odds), weights.float(), reduction="sum")


def untrained(lessons: Sequence[Lesson], outputs: int, generator: torch.Generator) -> dict[str, Tensor]:
    features = torch.cat([view.evidence[::5] for one in lessons for view in one.examples.views]).float()
    # A feature that seldom varies here must not swamp the others where it does.
    parameters = {"centre": features.mean(0), "scale": features.std(0).clamp(min=0.1)}
    shapes = [(features.shape[1], _WIDTH), *[(4 * _WIDTH, _WIDTH)] * DEPTH, (_WIDTH, outputs)]
    for number, (given, made) in enumerate(shapes):
        parameters[f"weight{number}"] = torch.randn(NETWORKS, given, made, generator=generator) / (3 * given) ** 0.5
        parameters[f"bias{number}"] = torch.zeros(NETWORKS, 1, made)
    return parameters


def _untrained_probe(view: View, generator: torch.Generator) -> dict[str, Tensor]:
    if not (width := view.vectors.shape[1]):
        return {}
    vectors = view.vectors[:: len(view.vectors) // 20_000 + 1].float()
    parts = {
        "centre": vectors.mean(0),
        "scale": vectors.std(0).clamp(min=1e-3) / _PROBE_SPREAD,
        "in": torch.zeros(width, NETWORKS * _PROBE_WIDTH),
        "out": torch.randn(NETWORKS, _PROBE_WIDTH, _WIDTH, generator=generator) / (3 * _PROBE_WIDTH) ** 0.5,
    }
    return {probe_key(view.settings, width) + name: part for name, part in parts.items()}


def _gain(parameters: Parameters, lessons: Sequence[Lesson]) -> Tensor:
    """The gain with the best Brier score, where any sentence has further references."""
    several = [one for one in lessons if (one.chosen[one.examples.sentence] & (one.examples.reference > 0)).any()]
    found = [one.examples.by_reference(parameters, one.examples.views[0], one.chosen) for one in several]

    def brier(gain: float) -> float:
        errors = (np.array(pool_references(*one[1:], gain).flatten()) - one[0] for one in found)
        return float(np.square([*chain(*errors)]).mean())

    return torch.tensor(min(np.linspace(0, 1.5, 16).tolist(), key=brier)) if found else parameters["gain"]
