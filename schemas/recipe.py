"""What to build: language pairs, their corpora, and the choices that decide their rows."""

import os
from collections.abc import Container, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from .calibration import apply_calibration
from .errors import WordqeError
from .inputs import Corpus, Paths
from .parsing.languages import parse_pair
from .parsing.toml import located, located_model, read_toml
from .settings import (
    DEFAULT_ENCODER,
    DEFAULT_MIXTURE,
    DEFAULT_SIMILARITY,
    DEFAULT_TRANSLATOR,
    Options,
    Precision,
    is_trained_judge,
)
from .thresholds import Thresholds, shipped_thresholds

MODELS = ("translator", "encoder", "similarity", "judge")
_M = TypeVar("_M", bound=BaseModel)


class Licences(BaseModel):
    """The terms of the models, for the dataset's card, as in 'MIT'."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    translator: str | None = None
    encoder: str | None = None
    similarity: str | None = None
    judge: str | None = None


class Choices(Options):
    """The keys that stand at the top of a recipe, for all pairs, or under one pair."""

    translator: str | Literal[False] = Field(default=DEFAULT_TRANSLATOR, description="False labels the inputs' own MT")
    encoder: str = Field(default=DEFAULT_ENCODER, description="The model whose word vectors transport compares")
    similarity: str | Literal[False] = Field(default=DEFAULT_SIMILARITY, description="False turns the filter off")
    threshold: float | None = Field(default=None, ge=0, le=1, description="By default as measured, or else found")
    settings: str | None = Field(default=None, description="A file that `calibrate` wrote, or its folder")
    judge: str | None = Field(default=None, description="A folder from `train` or `calibrate`; by default, the shipped")
    pretokenized: bool = Field(default=False, description="Words are what stands between spaces")
    language_filter: bool | None = Field(default=None, description="By default on, in a build that is checked")
    both_directions: bool = Field(default=False, description="Also build the opposite pair, from the same rows")
    precision: Precision | None = Field(default=None, description="By default, the best that the first worker has")
    shard_size: int = Field(default=10_000, ge=1, le=1_000_000, description="Input rows in a shard")
    exclude: Paths = Field(default=(), description="Test sets: pairs with a side in one are rejected")
    licences: Licences = Licences()

    @field_validator("similarity", "translator", mode="before")
    @classmethod
    def _model_or_off(cls, value: Any) -> Any:
        if value is not False and not isinstance(value, str):
            raise ValueError("give a model, or false to go without one")
        return value


class PairRecipe(Choices):
    inputs: tuple[Corpus, ...] = Field(min_length=1)

    @field_validator("inputs", mode="before", json_schema_input_type=str | Corpus | list[str | list[str] | Corpus])
    @classmethod
    def _as_on_the_command_line(cls, value: Any) -> Any:
        """Bare paths are one corpus, so that `["a.en", "a.de"]` is a line-aligned pair."""
        paths = isinstance(value, list | tuple) and value and all(isinstance(item, str) for item in value)
        return [value] if paths or isinstance(value, str | dict) else value

    @property
    def leaves_layer_open(self) -> bool:
        """Whether the search for a threshold may also choose the layer. A refitted `ok_prob` holds for one."""
        refitted = self.judge and not is_trained_judge(self.judge)
        return self.threshold is None and "layer" not in self.model_fields_set and not refitted

    def settled(self, pair: str) -> tuple[Self, Thresholds]:
        """This with its mass and threshold: as given, calibrated or shipped. Failing those, the threshold is None."""
        values = self.model_dump(exclude_unset=True)
        if self.pretokenized and self.translator:
            raise WordqeError("`pretokenized` is for MT that exists; leave it out, or set `translator = false`")
        if self.both_directions and not self.translator:
            raise WordqeError("`both_directions` needs a translator; leave it out when labelling MT that exists")
        if self.generate != DEFAULT_MIXTURE and not self.translator:
            raise WordqeError("`generate` needs a translator; leave it out when labelling MT that exists")
        if self.settings:
            values, found = apply_calibration(self.settings, pair, values)
        else:
            found = shipped_thresholds(self.encoder, self.layer, pair, self.order)
        mass, threshold = values.setdefault("mass", found.mass), values.get("threshold")
        if threshold is None:
            # A threshold holds only for the mass that it was measured with.
            found = found if mass == found.mass else Thresholds.of(mass, None, "found")
        elif (mass, threshold) != (found.mass, found.threshold):
            found = Thresholds.of(mass, threshold, "given")
        values["threshold"] = found.threshold
        if (folder := values.get("judge")) and not os.path.isdir(folder):
            raise WordqeError(
                f"{folder}: no such folder; `wordqe train` or `wordqe calibrate --fit-ok-prob` writes one for `judge`"
            )
        return self.model_validate(values), found


class Recipe(Choices):
    """What `wordqe build` is to make."""

    model_config = ConfigDict(json_schema_extra={"$schema": "https://json-schema.org/draft/2020-12/schema"})

    out: str | None = Field(default=None, description="The dataset's folder: a path, s3:// or gs://")
    pairs: dict[str, PairRecipe] = Field(
        default={}, description="By their languages, as in en-de; none, for any corpus"
    )

    @field_validator("pairs")
    @classmethod
    def _spell_pairs(cls, pairs: dict[str, PairRecipe]) -> dict[str, PairRecipe]:
        named = {"-".join(parse_pair(name)): pair for name, pair in pairs.items()}
        if len(named) < len(pairs):
            raise ValueError("a pair is named twice; list all of its inputs under one name")
        return named

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """A TOML recipe, with its relative paths taken from its own folder."""
        values = read_toml(path, "recipe")
        try:
            recipe = validated(cls, values)
        except WordqeError as error:
            raise WordqeError(f"{path}: {error}") from None
        return recipe._under(Path(path).parent.resolve())

    def applied_to(self, inputs: Sequence[str | os.PathLike[str]], pair: str) -> Self:
        """This recipe, which names no pairs, for one corpus."""
        if self.pairs:
            raise WordqeError("the recipe names its inputs and pairs itself; leave out INPUT and --pair")
        pairs = {pair: {"inputs": [os.fspath(one) for one in inputs]}}
        return validated(type(self), self.model_dump(exclude_unset=True) | {"pairs": pairs})

    @staticmethod
    def overridable() -> list[str]:
        """The flags of `build`."""
        keys = *Choices.model_fields, *Corpus.model_fields
        return [key for key in keys if key not in ("files", "mt_column", "pretokenized", "licence", "licences")]

    def override(self, **flags: Any) -> Self:
        """This recipe with values that hold for every pair and corpus. None changes nothing; test sets add up."""
        given = {key: value for key, value in flags.items() if value is not None}
        reading = {key: given.pop(key) for key in Corpus.model_fields if key in given}
        more = given.pop("exclude", ())
        recipe = self.model_dump(exclude_unset=True) | given
        if more:
            recipe["exclude"] = [*self.exclude, *([more] if isinstance(more, str) else more)]
        for level in (recipe, *recipe.setdefault("pairs", {}).values()):
            for role in given.keys() & level.get("licences", {}):
                del level["licences"][role]  # It was another model's.
        for pair in recipe["pairs"].values():
            pair["inputs"] = [corpus | reading for corpus in pair["inputs"]]
            for key in given:
                pair.pop(key, None)
        return validated(type(self), recipe, flags)

    def resolved(self) -> dict[str, PairRecipe]:
        """Each pair with what it inherits. Test sets and licences add up; a pair's other keys replace the recipe's."""
        if not self.pairs:
            raise WordqeError("the recipe names no pairs; give INPUT and --pair too, or a table such as [pairs.en-de]")
        shared, found = self.model_dump(include=set(Choices.model_fields), exclude_unset=True), {}
        for name, pair in self.pairs.items():
            own = pair.model_dump(exclude_unset=True)
            # The recipe's licence is not that of a pair's own model.
            inherited = {role: terms for role, terms in shared.get("licences", {}).items() if role not in own}
            both = {"exclude": self.exclude + pair.exclude, "licences": inherited | own.get("licences", {})}
            found[name] = PairRecipe.model_validate(shared | own | both)
        return found

    def _under(self, folder: Path) -> Self:
        locate = partial(located, folder)
        recipe = self.model_dump(exclude_unset=True)
        if self.out is not None:
            recipe["out"] = locate(self.out)
        for level in (recipe, *recipe.get("pairs", {}).values()):
            if "exclude" in level:
                level["exclude"] = [locate(path) for path in level["exclude"]]
            if level.get("settings"):
                level["settings"] = locate(level["settings"])
            for corpus in level.get("inputs", ()):
                corpus["files"] = [locate(path) for path in corpus["files"]]
            for key in MODELS:
                if level.get(key):
                    level[key] = located_model(folder, level[key])
        return type(self).model_validate(recipe)


class Resources(BaseModel):
    """Where a build runs. None of this changes its rows, so it may differ when the build is resumed."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    address: str | None = Field(default=None, description="A Ray cluster; by default, a private Ray on this machine")
    workers: int | None = Field(default=None, ge=1, description="By default one per GPU, or sized to the cores")
    device: Literal["gpu", "cpu"] | None = Field(default=None, description="By default, GPUs if there are any")
    worker_timeout: float = Field(default=600, gt=0, description="Seconds without progress until a worker is ended")
    max_gpu_hours: float | None = Field(default=None, gt=0, allow_inf_nan=False, description="Of all its runs together")


def validated(model: type[_M], values: Mapping[str, Any], flags: Container[str] = ()) -> _M:
    """`model` made of a user's values, or one line about the first wrong one. Keys in `flags` were typed as flags."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt key explains a missing one.
        first = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
    path = [str(key) for key in first["loc"] if "[" not in str(key)]
    where = next((f"--{key.replace('_', '-')}" for key in path if key in flags), ".".join(path))
    cause = first["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if first["type"] == "extra_forbidden":
        near = get_close_matches(path[-1].lower(), _keys_at(model, path[:-1]), n=1)
        cure = f"did you mean `{near[0]}`?" if near else "check its spelling and the table that it stands in"
        cause = f"unknown key; {cure}"
    raise WordqeError(f"{where}: {cause}")


def _keys_at(kind: Any, path: Sequence[str]) -> list[str]:
    """The keys of the table that this path leads to, from a model or from a list, mapping or union that holds one."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        # Steps that are no field are a pair's name or a place in a list.
        path = [*dropwhile(lambda step: step not in kind.model_fields, path)]
        return _keys_at(kind.model_fields[path[0]].annotation, path[1:]) if path else [*kind.model_fields]
    return [key for inner in get_args(kind) for key in _keys_at(inner, path)]
