"""`wordqe grid`: trains the paper's models, each over several seeds, and scores them on every test set."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, field_validator

from ..schemas.errors import WordqeError
from ..schemas.recipe import validated
from ..workers.dataset.records import is_dataset
from ..workers.nn import hub
from ..workers.nn.families import position_count
from .config import Config, ConfigFile, DataSource
from .data.frames import Framer
from .data.instances import Instance
from .data.splits import Splits
from .engine.processes import first_logger, is_first
from .engine.standings import Comparison, Standing, read_test_set
from .predict import Predictor
from .train import train

_log = first_logger(__name__)
SIGNIFICANCE = 0.05


class Design(NamedTuple):
    """How one of the paper's models is made."""

    stage: str  # the table of the grid's file that has its settings
    keys: dict[str, Any]
    start: str | None = None  # the model that it goes on from
    baselines: tuple[str, ...] = ()


_CLASSES, _VALUES = ({"head": head, "label": "ter_ok"} for head in ("classification", "regression"))
_HARD, _SOFT = _CLASSES | {"label": "ot_ok"}, _VALUES | {"label": "ot_soft"}
_TAGS_ALONE = {"severity_weight": 0, "score_weight": 0}
_FILTERS = {"a": 0.5, "b": 0.7, "c": 0.9}
DESIGNS = {
    "1": Design("pretrain", _CLASSES),
    "2": Design("pretrain", _HARD, None, ("1",)),
    "3": Design("pretrain", _SOFT, None, ("1",)),
    **{f"3{x}": Design("pretrain", _SOFT | {"min_similarity": least}, None, ("3",)) for x, least in _FILTERS.items()},
    "4": Design("finetune", _CLASSES),
    "5": Design("finetune", _VALUES, None, ("4",)),
    "6": Design("finetune", _CLASSES, "1", ("4",)),
    "7": Design("finetune", _CLASSES, "2", ("4", "6")),
    "8": Design("finetune", _VALUES, "3", ("4", "6")),
    **{f"8{x}": Design("finetune", _VALUES, f"3{x}", ("8",)) for x in _FILTERS},
    "4ot": Design("finetune_ot", _HARD, None, ("4",)),
    "5ot": Design("finetune_ot", _SOFT, None, ("4",)),
    "7ot": Design("finetune_ot", _HARD, "2", ("4", "6")),
    "8ot": Design("finetune_ot", _SOFT, "3", ("4", "6")),
}


class Grid(ConfigFile):
    """A grid's file. Its stages hold keys of `Config`: `finetune_ot` adds to `finetune`, and each to `common`."""

    seeds: tuple[int, ...] = Field(default=(1, 2, 3), min_length=1)
    models: tuple[str, ...] = Field(default=tuple(DESIGNS), min_length=1)
    resamples: int = Field(default=10_000, ge=100)
    common: dict[str, Any] = Field(default_factory=dict)
    pretrain: dict[str, Any] = Field(default_factory=dict)
    finetune: dict[str, Any] = Field(default_factory=dict)
    finetune_ot: dict[str, Any] = Field(default_factory=dict)
    tests: dict[str, dict[str, DataSource]] = Field(min_length=1, description="For each table, its columns' test sets")

    @field_validator("models", mode="before")
    @classmethod
    def _of_the_paper(cls, names: Any) -> Any:
        names = [*map(str, names if isinstance(names, list | tuple) else [names])]
        if unknown := {*names} - {*DESIGNS}:
            raise ValueError(f"{min(unknown)!r} is not one of {', '.join(DESIGNS)}")
        return [name for name in DESIGNS if name in names]

    def configs(self, name: str, seed: int) -> list[Config]:
        """The configurations that make this model, in order: any pre-training, then its own."""
        stage, keys, start, _ = DESIGNS[name]
        earlier = self.configs(start, seed) if start else []
        if "train" not in getattr(self, stage):
            raise WordqeError(
                f"model {name} needs `train` under [{stage}]; give it, or leave the model out of `models`"
            )
        keys = self.common | (self.finetune if stage == "finetune_ot" else {}) | getattr(self, stage) | keys
        keys = _TAGS_ALONE | keys
        keys |= {"seed": seed, "out": Path(self.out, name, f"seed-{seed}")}
        keys |= {"encoder": earlier[-1].out} if start else {}
        try:
            return [*earlier, validated(Config, keys)]
        except WordqeError as error:
            raise WordqeError(f"[{stage}] {error}") from None


class Answers:
    """A model's predictions on a test set. A side that it doesn't tag is all OK."""

    def __init__(self, model: Predictor | str | os.PathLike[str], rows: list[Instance]) -> None:
        predictor = model if isinstance(model, Predictor) else Predictor(model, alignment=False)
        self.rows, self.thresholds = rows, predictor.traits.thresholds
        self.chances = [np.nan_to_num(one.chances, nan=1) for one in predictor.estimate(rows)]

    def on(self, *sides: str, threshold: float | None = None) -> Comparison:
        """Compares with gold on these sides, pooled. Each is cut at its own threshold, unless one is given for all."""
        cuts = self.thresholds if threshold is None else dict.fromkeys(sides, threshold)
        places = [(at, side, row.place(side)) for at, row in enumerate(self.rows) for side in sides]
        gold = [self.rows[at].targets[place] > 0.5 for at, _, place in places]
        chances = [self.chances[at][place] for at, _, place in places]
        tags = [one > cuts.get(side, 0) for one, (_, side, _) in zip(chances, places, strict=True)]
        lengths = np.array([*map(len, gold)]).reshape(len(self.rows), -1).sum(1)
        return Comparison(np.concatenate(gold), np.concatenate(tags), np.concatenate(chances), lengths)


class Cell(NamedTuple):
    mcc: float
    interval: tuple[float, float]
    above: list[str]  # the baselines that it beats significantly
    below: list[str]
    pearson: float | None  # with `ot_soft`, where the test set is a dataset


def grid(plan: Grid) -> dict[str, dict[str, dict[str, Cell]]]:
    """Trains what isn't trained yet. Gives each table's cells by model and column, in the first process only."""
    columns = {(table, column): source for table, each in plan.tests.items() for column, source in each.items()}
    tests = {key: read_test_set(source) for key, source in columns.items()}
    soft = {
        key: np.concatenate([row.targets[row.place("mt")] for row in read_test_set(source, label="ot_soft")])
        for key, source in columns.items()
        if is_dataset(source.path)
    }
    # What would stop a late training should not wait for the earlier ones.
    firsts = [plan.configs(name, plan.seeds[0]) for name in plan.models]
    for name, chain in zip(plan.models, firsts, strict=True):
        try:
            for config in chain:
                Splits(config)
        except WordqeError as error:
            raise WordqeError(f"model {name}: {error}") from None
    for model in map(hub.pin, {chain[0].start for chain in firsts}):
        framer = Framer(hub.pretrained("AutoTokenizer", model), position_count(hub.pretrained("AutoConfig", model)), ())
        for key, rows in tests.items():
            if number := next((number for number, row in enumerate(rows, 1) if not framer.takes(row, False)), 0):
                raise WordqeError(f"{columns[key].path}: row {number} has a word that is too long for {model.name}")
    chains = {(name, seed): plan.configs(name, seed) for seed in plan.seeds for name in plan.models}
    for config in dict.fromkeys(config for chain in chains.values() for config in chain):
        _log.info(f"Training {config.out}")
        train(config)
    if not is_first():
        return {}
    comparisons: dict[tuple[str, str], dict[str, list[Comparison]]] = {key: defaultdict(list) for key in tests}
    for (name, _), chain in chains.items():
        _log.info(f"Testing {chain[-1].out}")
        predictor = Predictor(chain[-1].out)
        for key, rows in tests.items():
            comparisons[key][name].append(Answers(predictor, rows).on("mt"))
    tables: dict[str, dict[str, dict[str, Cell]]] = {table: {name: {} for name in plan.models} for table in plan.tests}
    for (table, column), by_model in comparisons.items():
        for name, cell in _cells(by_model, soft.get((table, column)), plan.resamples).items():
            tables[table][name][column] = cell
    return tables


def _cells(comparisons: dict[str, list[Comparison]], soft: np.ndarray | None, resamples: int) -> dict[str, Cell]:
    standings, cells = {name: Standing.of(each, resamples) for name, each in comparisons.items()}, {}
    for name, standing in standings.items():
        gains = {other: standing.against(standings[other]) for other in DESIGNS[name].baselines if other in standings}
        sure = {other: gain.mcc > 0 for other, gain in gains.items() if gain.p_value < SIGNIFICANCE}
        pearsons = [np.corrcoef(soft, one.chances)[0, 1] for one in comparisons[name] if soft is not None]
        above, below = ([other for other in sure if sure[other] == wanted] for wanted in (True, False))
        cells[name] = Cell(
            standing.mcc, standing.interval, above, below, float(np.mean(pearsons)) if pearsons else None
        )
    return cells
