"""What to train, on which rows, and how: the keys of a TOML configuration, with their defaults."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ..schemas.errors import WordqeError
from ..schemas.parsing.toml import located, located_model, read_toml
from ..schemas.recipe import validated
from ..schemas.settings import DEFAULT_TRANSLATOR, Precision

DEFAULT_BACKBONE = "microsoft/infoxlm-large"
ALIGNMENT_ENCODER = "google-bert/bert-base-multilingual-cased"

Method = Literal["tagging", "alignment", "cascade", "joint", "mean-teacher", "pseudo-labelling", "judge"]
Side = Literal["mt", "gap", "source"]
ALIGNING = ("alignment", "cascade", "joint")
TAUGHT = ("mean-teacher", "pseudo-labelling")
_ONLY_FOR = {
    **dict.fromkeys(["marks", "link_encoder", "link_layer"], ALIGNING),
    **dict.fromkeys(["unlabelled", "teacher_decay", "ramp_epochs"], TAUGHT),
    "alignment_weight": ("joint",),
    "alignment_epochs": ("cascade",),
    "unlabelled_batch_size": ("mean-teacher",),
    "confidence": ("pseudo-labelling",),
    "planted": ("judge",),
}
_SOURCES = ("train", "dev", "unlabelled")
_MODELS = ("encoder", "link_encoder", "translator")
_ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class ConfigFile(BaseModel):
    """The keys of a TOML file that names an output folder."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    out: str = Field(min_length=1)

    @classmethod
    def read(cls, path: str | os.PathLike[str] | None, changes: Mapping[str, Any] | None = None) -> Self:
        """Reads and checks a TOML file. Its relative paths start at its own folder, and `changes` replace its keys."""
        values = _under(Path(path).parent.resolve(), read_toml(path, "configuration")) if path else {}
        try:
            return validated(cls, values | dict(changes or {}))
        except WordqeError as error:
            raise WordqeError(f"{path or 'the configuration'}: {str(error).removeprefix(': ')}") from None


class Schedule(ConfigFile):
    """The keys that `train` and `finetune-mt` share: the steps and the learning rate."""

    seed: int = Field(default=1, ge=0, lt=2**32)
    epochs: float = Field(default=1, gt=0)
    batch_size: int = Field(default=64, ge=1, description="Rows in a step, over all processes")
    learning_rate: float = Field(default=1e-5, gt=0)
    warmup: float = Field(default=0, ge=0, lt=1, description="The share of training over which the rate rises")
    decay: bool = Field(default=False, description="Whether the rate then falls in a line to zero")
    precision: Precision | None = Field(default=None, description="By default, the best that the device has")
    pass_tokens: int | None = Field(default=None, ge=1, description="Subwords in a pass; by default, by the device")
    checkpoint_steps: int = Field(default=500, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _paths_as_text(cls, values: Any) -> Any:
        return _spelled(values)


class DataSource(BaseModel):
    """A wordqe dataset, or tagged files such as MLQE-PE's. A bare path stands for `path`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    path: str = Field(min_length=1)
    pairs: Annotated[tuple[str, ...], _ONE_OR_MORE] = Field(default=(), description="Of a dataset, or a file's one")
    skip: int = Field(default=0, ge=0, description="Leave out the first rows of each pair")
    limit: int | None = Field(default=None, ge=1, description="Take only this many of each pair")
    links: str | None = Field(default=None, description="A line of i-j source-MT links for each sentence")

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


DataSources = Annotated[tuple[DataSource, ...], _ONE_OR_MORE]


class Config(Schedule):
    """The configuration of `wordqe train`."""

    method: Method = "tagging"
    encoder: str | None = Field(default=None, description="A hub name, or a folder such as an earlier `out`")
    train: DataSources = ()
    dev: DataSources = Field(default=(), description="By default, rows held out of `train` by their source")
    label: Literal["ter_ok", "ot_ok", "ot_soft", "ok_prob", "blend"] = Field(
        default="ot_soft", description="Of datasets"
    )
    head: Literal["classification", "regression"] | None = Field(default=None, description="By default, by the labels")
    sides: Annotated[tuple[Side, ...], _ONE_OR_MORE] = Field(default=("mt",), min_length=1)
    bad_weight: float = Field(default=3, gt=0)
    severity_weight: float = Field(default=1, ge=0, description="Of the loss on minor against major; 0 learns none")
    score_weight: float = Field(default=1, ge=0, description="Of the loss on the sentence's score; 0 learns none")
    layers: int | None = Field(default=None, ge=1, description="Keep only the encoder's lowest layers")
    frozen_layers: int | None = Field(default=None, ge=0, description="These and the embeddings are not trained")
    head_learning_rate: float | None = Field(default=None, gt=0, description="By default, `learning_rate`")
    dropout: float = Field(default=0.1, ge=0, lt=1, description="Before the heads")
    threshold: float | None = Field(default=None, ge=0, le=1, description="By default, the best on dev")

    min_similarity: float | None = Field(default=None, ge=-1, le=1)
    allow_incomplete: bool = False
    shuffle_rows: int = Field(default=200_000, ge=1, le=2_000_000)
    dev_rows: int = Field(default=1000, ge=1, description="The most from each pair")
    checks_per_epoch: float = Field(default=2, gt=0)
    patience: int | None = Field(default=None, ge=1, description="Stop after this many checks without a gain")

    marks: int = Field(default=4, ge=1, description="Words of a row that are marked, each in turn, in an epoch")
    link_encoder: str = ALIGNMENT_ENCODER
    link_layer: int = Field(default=8, ge=0)
    alignment_weight: float = Field(default=1, ge=0)
    alignment_epochs: float = Field(default=1, gt=0)

    unlabelled: DataSources = ()
    unlabelled_batch_size: int | None = Field(default=None, ge=1, description="By default, `batch_size`")
    teacher_decay: float = Field(default=0.99, ge=0, lt=1)
    ramp_epochs: float = Field(default=2, gt=0)
    confidence: float = Field(default=0.8, ge=0.5, lt=1)

    planted: float = Field(default=0.1, ge=0, description="Rows with a planted error, for each row that was read")

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_a_judge(cls, values: Any) -> Any:
        """Its chances are to be calibrated, and its head is a network of its own that starts from nothing."""
        judging = isinstance(values, dict) and values.get("method") == "judge"
        return {"bad_weight": 1, "head": "classification", "head_learning_rate": 1e-3} | values if judging else values

    @model_validator(mode="after")
    def _fits_its_method(self) -> Self:
        for key in sorted(self.model_fields_set):
            if self.method not in _ONLY_FOR.get(key, [self.method]):
                raise ValueError(f"`{key}` is only for the method {' or '.join(_ONLY_FOR[key])}")
        if self.method in TAUGHT and not self.unlabelled:
            raise ValueError(f"{self.method} needs `unlabelled` rows")
        if self.method == "judge" and self.sides != ("mt",):
            raise ValueError("a judge tags only the MT's words; leave out `sides`")
        if self.method != "pseudo-labelling":
            if not self.train:
                raise ValueError("`train` names no data; give a dataset or an MLQE-PE folder")
        elif self.train or not self.dev or not self.encoder:
            raise ValueError("pseudo-labelling takes a trained model as `encoder`, and `dev` but no `train`")
        if self.method not in ALIGNING and any(source.links for key in _SOURCES for source in getattr(self, key)):
            raise ValueError(f"`links` are only for the method {' or '.join(ALIGNING)}")
        return self

    @property
    def start(self) -> str:
        return self.encoder or (ALIGNMENT_ENCODER if self.method in ALIGNING else DEFAULT_BACKBONE)

    @property
    def tagged(self) -> tuple[Side, ...]:
        """The sides that the method learns to tag."""
        return () if self.method == "alignment" else self.sides

    @property
    def marking(self) -> bool:
        """Whether the model is asked about one marked word at a time."""
        return self.method in ("alignment", "joint")

    def phase(self, method: Method, **changes: Any) -> "Config":
        """A copy for one phase of a cascade: under `method`, and without the keys that only other methods take."""
        given = self.model_dump(exclude_unset=True)
        values = {key: value for key, value in given.items() if method in _ONLY_FOR.get(key, [method])}
        if method not in ALIGNING:
            values |= {key: [one | {"links": None} for one in values[key]] for key in _SOURCES if key in values}
        return validated(Config, values | {"method": method} | changes)


class TranslatorConfig(Schedule):
    """The configuration of `wordqe finetune-mt`."""

    translator: str = DEFAULT_TRANSLATOR
    sample: int = Field(default=200_000, ge=1, le=5_000_000, description="Pairs to train on")
    dev_rows: int = Field(default=1000, ge=1, le=100_000)
    max_tokens: int = Field(default=128, ge=1, le=510, description="Subwords on either side of a pair")
    batch_size: int = Field(default=16, ge=1)
    learning_rate: float = Field(default=3e-5, gt=0)


def _spelled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spelled(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_spelled, value)]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _under(folder: Path, value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        # A grid's test sets stand under names of the user's choosing.
        named = key == "tests" and "path" not in value
        return {name: _under(folder, each, key if named else name) for name, each in value.items()}
    if isinstance(value, list):
        return [_under(folder, each, key) for each in value]
    if value and isinstance(value, str) and key in (*_SOURCES, *_MODELS, "out", "path", "links", "tests"):
        return (located_model if key in _MODELS else located)(folder, value)
    return value
