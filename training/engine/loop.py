"""The one training loop: steps of accumulated passes, checks on dev, logs, and checkpoints that resume exactly."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from ...schemas.errors import WordqeError
from ...workers.drafts import drafted, writing
from ..config import Schedule
from ..data.loader import Loader, Position
from .optimizer import Adam
from .processes import first_logger
from .workspace import Outcome, Workspace

_log = first_logger(__name__)
_CHART_STEPS = 10
_REPORT_SECONDS = 30


class Sized(Protocol):
    @property
    def ids(self) -> Sequence[int]: ...


E = TypeVar("E", bound=Sized)


class Check(NamedTuple):
    """A model's figures on dev. The one with the best score is saved, in a subfolder or at the top."""

    folder: str
    score: float
    figures: dict[str, float]
    save: Callable[[Path], None]


class Objective(ABC, Generic[E]):
    """A network with its examples and its loss. Each term of the loss is a mean over all processes' items."""

    network: nn.Module
    loaders: list[Loader]  # the first counts the epochs
    epochs = 0.0  # before the present step
    too_long = 0

    @abstractmethod
    def examples(self, random: np.random.Generator) -> list[E]:
        """Returns this process's share of the next step's examples."""

    @abstractmethod
    def filler(self) -> E:
        """An example that counts for nothing, for a process that has none but must take part in the step."""

    @abstractmethod
    def counts(self, examples: Sequence[E]) -> list[int]:
        """How many items of these examples each term of the loss has."""

    @abstractmethod
    def losses(self, network: nn.Module, examples: Sequence[E]) -> list[Tensor]:
        """Each term of the loss, summed over its items."""

    @abstractmethod
    def checks(self) -> Iterator[Check]: ...

    def rates(self) -> list[tuple[list[nn.Parameter], float]]:
        """Groups of parameters, each with a factor for its learning rate. A checkpoint numbers them in this order."""
        return [([*self.network.parameters()], 1)]

    def state(self) -> dict[str, Tensor]:
        """The tensors that training changes, which a checkpoint must hold."""
        return {name: tensor for name, tensor in self.network.named_parameters() if tensor.requires_grad}

    def stepped(self) -> None:
        """A hook that runs after each step of the optimizer."""


class Loop(Generic[E]):
    def __init__(self, objective: Objective[E], schedule: Schedule, workspace: Workspace) -> None:
        self.objective, self.schedule, self.workspace = objective, schedule, workspace
        self.processes, self.accelerator = workspace.processes, workspace.processes.accelerator
        self.network, self.optimizer = self.accelerator.prepare(objective.network, Adam(objective.rates()))
        self.network.train()
        self.pass_tokens = schedule.pass_tokens or _pass_tokens(objective, self.processes.device)
        self.result = Outcome()
        if note := workspace.restore(objective.state(), self.optimizer):
            self.result = Outcome.model_validate(note["result"])
            for loader, position in zip(objective.loaders, note["positions"], strict=True):
                loader.seek(Position(*position))
            if self.accelerator.scaler:
                self.accelerator.scaler.load_state_dict(note["scaler"])
            _log.info(f"Resuming after step {self.result.steps:,}")

    def fit(self, checks_per_epoch: float = 0, patience: int | None = None) -> Outcome:
        """Trains until the epochs or the patience run out. The last step is always checked on dev."""
        result, losses = self.result, []
        began, said = time.monotonic() - result.seconds, time.monotonic()
        with self._charts() as chart:
            while True:
                losses.append(self._step())
                result.seconds = time.monotonic() - began
                ended, checks = result.epochs >= self.schedule.epochs, int(result.epochs * checks_per_epoch + 1e-9)
                checking, saving = ended or checks > result.checks, result.steps % self.schedule.checkpoint_steps == 0
                figures = {}
                if checking or saving or result.steps % _CHART_STEPS == 0:
                    figures = self._tally(losses)
                    losses = []
                    if time.monotonic() - said > _REPORT_SECONDS:
                        said = time.monotonic()
                        self._report(figures["train/loss"])
                if checking:
                    result.checks = checks
                    figures |= self._check()
                chart(figures)
                if ended or result.stale_checks == patience:
                    result.seconds = time.monotonic() - began
                    return result
                if checking or saving:
                    self._save()

    @contextmanager
    def _charts(self) -> Iterator[Callable[[dict[str, float]], None]]:
        """Gives a function that adds the present step's figures to TensorBoard's log."""
        if not self.processes.first:
            yield lambda figures: None
            return
        folder = self.workspace.folder / "logs"

        def chart(figures: dict[str, float]) -> None:
            with writing(folder):
                for name, value in figures.items():
                    writer.add_scalar(name, value, self.result.steps)

        with writing(folder):
            # The steps that an interrupted run made after its checkpoint are made again.
            writer = SummaryWriter(folder, purge_step=self.result.steps + 1)
        try:
            yield chart
        finally:
            with writing(folder):
                writer.close()

    def _step(self) -> Tensor:
        objective, result = self.objective, self.result
        # Chance follows from the step, so a resumed run draws what the unbroken one would have.
        random = np.random.default_rng([self.schedule.seed, result.steps, self.processes.rank])
        torch.manual_seed(random.integers(2**63))
        objective.epochs = result.epochs
        examples = objective.examples(random)
        totals = self.processes.sum(objective.counts(examples))
        result.steps, result.epochs = result.steps + 1, objective.loaders[0].epochs
        loss = torch.zeros((), device=self.processes.device)
        if not any(totals):
            return loss
        if not objective.network.training:
            self.network.train()
        passes = _passes(examples or [objective.filler()], self.pass_tokens)
        for group in passes:
            with nullcontext() if group is passes[-1] else self.accelerator.no_sync(self.network):
                with self.accelerator.autocast():
                    sums = objective.losses(self.network, group)
                part = sum(one * (bool(examples) / max(total, 1)) for one, total in zip(sums, totals, strict=True))
                # The processes' gradients are averaged, and these are to be summed.
                self.accelerator.backward(part * self.processes.count)
            loss += torch.as_tensor(part).detach()
        for each in self.optimizer.param_groups:
            each["lr"] = each["factor"] * learning_rate(self.schedule, objective.epochs, result.epochs)
        self.optimizer.step()
        self.optimizer.zero_grad()
        objective.stepped()
        return loss

    def _tally(self, losses: list[Tensor]) -> dict[str, float]:
        loss, too_long = self.processes.sum([torch.stack(losses).mean().item(), self.objective.too_long])
        if not math.isfinite(loss):
            raise WordqeError(f"the loss is {loss} by step {self.result.steps}; lower `learning_rate`, or try fp32")
        self.result.too_long, self.objective.too_long = self.result.too_long + int(too_long), 0
        rate = self.optimizer.param_groups[0]["lr"]
        return {"train/loss": loss, "train/learning_rate": rate, "train/epochs": self.result.epochs}

    def _report(self, loss: float) -> None:
        result, epochs = self.result, self.schedule.epochs
        left = result.seconds * max(epochs / result.epochs - 1, 0) / 60
        _log.info(
            f"epoch {result.epochs:.2f} of {epochs:g}, step {result.steps:,}: loss {loss:.4f}, {left:,.0f} min left"
        )

    def _check(self) -> dict[str, float]:
        result = self.result
        logged: dict[str, float] = {}
        result.stale_checks += 1
        with self.accelerator.autocast():
            checks = [*self.objective.checks()]
        for folder, score, figures, save in checks:
            best = result.best[folder]["score"] if folder in result.best else -math.inf
            result.stale_checks *= score <= best
            # Of two that score alike, the later has seen more.
            if better := score >= best:
                result.best[folder] = {"score": score, "epoch": result.epochs} | figures
                if self.processes.first:
                    with drafted(self.workspace.folder / folder) as drafts:
                        save(drafts)
            logged |= {f"{folder or 'dev'}/{name}": value for name, value in figures.items()}
            if shown := ", ".join(f"{name} {value:.3f}" for name, value in figures.items()):
                _log.info(f"epoch {result.epochs:.2f}, {folder or 'dev'}: {shown}{' (kept)' * better}")
        return logged

    def _save(self) -> None:
        note = {
            "result": self.result.model_dump(),
            "positions": [loader.position for loader in self.objective.loaders],
            "scaler": self.accelerator.scaler and self.accelerator.scaler.state_dict(),
        }
        self.workspace.save(self.objective.state(), self.optimizer, note)


def learning_rate(schedule: Schedule, before: float, after: float) -> float:
    """The rate for the step that takes training from `before` to `after` epochs."""
    rising = after / schedule.epochs / schedule.warmup if schedule.warmup else 1
    falling = (1 - before / schedule.epochs) / (1 - schedule.warmup) if schedule.decay else 1
    return schedule.learning_rate * min(rising, falling, 1)


def _pass_tokens(objective: Objective[E], device: torch.device) -> int:
    """The subwords of a pass that fills a GPU. It goes by all the memory, so that a resumed run has the same passes."""
    if device.type != "cuda":
        return 4096
    # In bytes: a weight has a gradient, two moments and copies; a token leaves values on both sides of each product.
    weights = 20 * sum(weight.numel() for weight in objective.network.parameters())
    token = 6 * sum(sum(each.weight.shape) for each in objective.network.modules() if isinstance(each, nn.Linear))
    return int(np.clip((torch.cuda.get_device_properties(device).total_memory - weights) // token, 512, 32_768))


def _passes(examples: list[E], tokens: int) -> list[list[E]]:
    """Splits a step's examples by length into even passes of about `tokens` at most."""
    examples = sorted(examples, key=lambda one: len(one.ids))
    ends = np.cumsum([len(one.ids) for one in examples])
    numbers = (ends - 1) * math.ceil(ends[-1] / tokens) // ends[-1]
    return [[examples[index] for index in np.flatnonzero(numbers == number)] for number in np.unique(numbers)]
