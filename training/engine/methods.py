"""The ways to train an estimator: which examples make a step, what their loss is, and how a model is checked."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ...workers.evaluation.scores import THRESHOLDS
from ...workers.nn.trained import Traits
from ..config import Config
from ..data.frames import UNKNOWN, Frame, FrameBatch, Framer
from ..data.instances import Instance, instances_of
from ..data.links import Linker
from ..data.loader import Loader
from ..model.estimator import Estimator, Logits
from ..model.inference import best_thresholds, estimate, link_f1, score_correlation, sparing_thresholds
from .loop import Check, Objective
from .processes import Processes

STUDENT = "student"


@dataclass
class Tagging(Objective[Frame]):
    """Tags every word and gap of a row in one pass."""

    config: Config
    network: Estimator
    framer: Framer
    loaders: list[Loader]
    dev: list[Instance]
    references: list[Instance]  # of `dev`, as translations, where it has no tags from people
    processes: Processes
    regression: bool
    learnt: set[str]  # of `majors` and `score`, those that the rows have
    aligner: str | None = None
    marks = False

    def examples(self, random: np.random.Generator) -> list[Frame]:
        return [*map(self.framer.whole, self._rows(self.loaders[0], self.config.batch_size))]

    def filler(self) -> Frame:
        return self.framer.whole(Instance.unlabelled([], []))

    def counts(self, examples: Sequence[Frame]) -> list[int]:
        labels = np.concatenate([[], *(one.targets for one in examples)]), [one.score for one in examples]
        return [int((~np.isnan(each)).sum()) for each in labels]

    def losses(self, network: nn.Module, examples: Sequence[Frame]) -> list[Tensor]:
        batch = FrameBatch.of(examples, self.processes.device)
        return self._label_losses(network(batch), batch)

    def rates(self) -> list[tuple[list[nn.Parameter], float]]:
        factor = (self.config.head_learning_rate or self.config.learning_rate) / self.config.learning_rate
        return [([*self.network.encoder.parameters()], 1), ([*self.network.heads.parameters()], factor)]

    def checks(self) -> Iterator[Check]:
        yield self._check(self.network, "")

    def _rows(self, loader: Loader, count: int) -> list[Instance]:
        rows = instances_of(loader.take(count, self.processes.share))
        fitting = [*compress(rows, self.framer.lengths(rows, self.marks) <= self.framer.longest)]
        self.too_long += len(rows) - len(fitting)
        return fitting

    def _label_losses(self, logits: Logits, batch: FrameBatch) -> list[Tensor]:
        """The loss on the words' tags and severities, and that on the sentences' scores."""
        # A word's severity counts as far as the word is wrong.
        wrong, majors = (1 - batch.targets).where(~batch.majors.isnan(), 0).nan_to_num(), batch.majors.nan_to_num()
        if self.regression:
            misfits = (logits.majors.sigmoid() - majors).square()
        else:
            misfits = functional.binary_cross_entropy_with_logits(logits.majors, majors, reduction="none")
        words = self._tag_loss(logits.tags, batch.targets) + self.config.severity_weight * (misfits * wrong).sum()
        return [words, self.config.score_weight * _squared_error(logits.scores, batch.scores)]

    def _tag_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.regression:
            return _squared_error(logits, targets)
        known, ok = ~targets.isnan(), targets.nan_to_num()
        fit = ok * functional.logsigmoid(logits) + self.config.bad_weight * (1 - ok) * functional.logsigmoid(-logits)
        return -(fit * known).sum()

    def _check(self, estimator: Estimator, folder: str) -> Check:
        read = partial(estimate, estimator.eval(), self.framer, marks=self.marks, device=self.processes.device)
        estimates = self.processes.map(read, self.dev)
        fixed = self.config.threshold
        choices = {str(side): THRESHOLDS if fixed is None else np.array([fixed]) for side in self.config.tagged}
        thresholds, mccs = best_thresholds(self.dev, estimates, choices)
        # Models are compared at their best, whatever threshold they are delivered with.
        best = [*mccs.values()]
        if fixed is None and self.references and "mt" in choices:
            choices["mt"] = sparing_thresholds(self.references, self.processes.map(read, self.references))
            thresholds, mccs = best_thresholds(self.dev, estimates, choices)
        figures = {f"{side}_mcc": mcc for side, mcc in mccs.items()}
        figures |= {"link_f1": link_f1(self.dev, estimates)} if self.marks else {}
        score = float(np.mean(best)) if best else figures["link_f1"]
        figures |= {f"{side}_threshold": threshold for side, threshold in thresholds.items()}
        if "score" in self.learnt:
            figures |= score_correlation(self.dev, estimates)
        traits = Traits(
            thresholds=thresholds,
            marks=self.marks,
            aligner=self.aligner,
            regression=self.regression,
            majors="majors" in self.learnt,
            scores="score" in self.learnt,
            judge=estimator.judge,
        )
        return Check(folder, score, figures, partial(estimator.save, traits=traits))


def _squared_error(logits: Tensor, targets: Tensor) -> Tensor:
    return ((logits.sigmoid() - targets.nan_to_num()).square() * ~targets.isnan()).sum()


@dataclass(kw_only=True)
class Marking(Tagging):
    """Finds one marked word's span in the other sentence and, in the joint scheme, its tag too."""

    linker: Linker | None
    marks = True

    def __post_init__(self) -> None:
        self.dev = self.processes.map(self._linked, self.dev)

    def examples(self, random: np.random.Generator) -> list[Frame]:
        rows = self._linked(self._rows(self.loaders[0], self.config.batch_size))
        drawn = (random.permutation(len(row.mt) + len(row.src))[: self.config.marks] for row in rows)
        return [self.framer.marked(row, word, random) for row, words in zip(rows, drawn, strict=True) for word in words]

    def counts(self, examples: Sequence[Frame]) -> list[int]:
        return [*super().counts(examples), sum(UNKNOWN not in one.span for one in examples)]

    def losses(self, network: nn.Module, examples: Sequence[Frame]) -> list[Tensor]:
        batch = FrameBatch.of(examples, self.processes.device)
        logits = network(batch)
        span_loss = functional.cross_entropy(logits.spans, batch.spans, ignore_index=UNKNOWN, reduction="sum") / 2
        return [*self._label_losses(logits, batch), self.config.alignment_weight * span_loss]

    def _linked(self, rows: Sequence[Instance]) -> list[Instance]:
        return self.linker(rows) if self.linker else [*rows]


class MeanTeacher(Tagging):
    """Tagging in which the student also learns to agree with its moving average, each under its own dropout.

    The loaders give the labelled and the unlabelled rows. The teacher is saved in `out`, the student under it.
    """

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.teacher = deepcopy(self.network, {id(self.network.tokenizer): None}).requires_grad_(False)
        self.teacher.tokenizer = self.network.tokenizer

    def state(self) -> dict[str, Tensor]:
        return dict(chain(self.network.named_parameters(), self.teacher.named_parameters("teacher")))

    def examples(self, random: np.random.Generator) -> list[Frame]:
        unlabelled = self._rows(self.loaders[1], self.config.unlabelled_batch_size or self.config.batch_size)
        return [*super().examples(random), *map(self.framer.whole, unlabelled)]

    def counts(self, examples: Sequence[Frame]) -> list[int]:
        return [*super().counts(examples), sum(len(one.targets) for one in examples)]

    def losses(self, network: nn.Module, examples: Sequence[Frame]) -> list[Tensor]:
        batch = FrameBatch.of(examples, self.processes.device)
        logits, (taught, targets) = network(batch), self._teach(batch)
        weight = min(self.epochs / self.config.ramp_epochs, 1)
        labelled = self._label_losses(logits, replace(batch, targets=targets))
        return [*labelled, weight * (logits.tags.sigmoid() - taught).square().sum()]

    def stepped(self) -> None:
        teacher, student = ([p.detach() for p in each.parameters()] for each in (self.teacher, self.network))
        get_ema_multi_avg_fn(self.config.teacher_decay)(teacher, student, 0)

    def checks(self) -> Iterator[Check]:
        yield self._check(self.teacher, "")
        yield self._check(self.network, STUDENT)

    def _teach(self, batch: FrameBatch) -> tuple[Tensor, Tensor]:
        """Returns the teacher's probabilities of OK, and the tags that the student is to learn."""
        return self.teacher.train()(batch).tags.sigmoid(), batch.targets


class PseudoLabelling(MeanTeacher):
    """Mean Teacher on unlabelled rows alone: the tags of which the teacher is sure stand in for people's."""

    def examples(self, random: np.random.Generator) -> list[Frame]:
        return Tagging.examples(self, random)

    def counts(self, examples: Sequence[Frame]) -> list[int]:
        sites = super().counts(examples)[-1]
        return [sites, 0, sites]

    def _teach(self, batch: FrameBatch) -> tuple[Tensor, Tensor]:
        chances = self.teacher.eval()(batch).tags.sigmoid()
        return chances, chances.round().where(chances.maximum(1 - chances) > self.config.confidence, torch.nan)
