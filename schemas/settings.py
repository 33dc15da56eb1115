"""Everything that decides what a worker makes of one language pair's rows."""

import math
import os
from collections.abc import Mapping
from itertools import chain
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator

from .columns import FORMAT_VERSION
from .parsing.urls import published_model

Precision = Literal["fp32", "bf16", "fp16"]
Order = Literal["mt-src-ref", "mt-ref-src", "src-mt-ref", "src-ref-mt", "ref-mt-src", "ref-src-mt"]
Kind = Literal["beam", "sample"]
Mixture = tuple[tuple[Kind, float], ...]  # The shares sum to 1.

DEFAULT_SIMILARITY = "sentence-transformers/LaBSE"
DEFAULT_TRANSLATOR = "facebook/m2m100_418M"
DEFAULT_ENCODER = "microsoft/infoxlm-base"
DEFAULT_ORDER: Order = "mt-src-ref"
DEFAULT_MIXTURE: Mixture = (("beam", 1.0),)

# Part of every fingerprint: raise it when the same settings would give other rows.
METHOD_VERSION = 3


def as_flags(value: object) -> str:
    """A setting's value for people to read. A mixture is spelt as `--generate` takes it."""
    if not isinstance(value, tuple):
        return str(value)
    return " ".join(kind if share == 1 else f"{kind}={share:g}" for kind, share in value)


def _typed(text: str) -> list[list[str]]:
    return [[*one.split("=", 1), "1"][:2] for one in text.replace(",", " ").split()]


class Model(BaseModel):
    """A hub name or a folder, pinned to a hub commit or to a hash of the folder's files."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    revision: str | None = None


def is_trained_judge(judge: Model | str | None) -> bool:
    """Whether a judge's folder is from `train`. Such a judge has its own encoder; one from `calibrate` has none."""
    folder = judge.name if isinstance(judge, Model) else judge
    return bool(folder and os.path.isfile(os.path.join(folder, "config.json")))


class Options(BaseModel):
    """The plain settings that a recipe or a flag can change, with their defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    min_similarity: float = Field(default=0.7, ge=-1, le=1, description="Pairs below this cosine are rejected")
    generate: Mixture = Field(
        default=DEFAULT_MIXTURE,
        json_schema_extra={"default": "beam"},
        description="How MT is made: a kind, or a table of kinds with their shares",
    )
    beam: int = Field(default=5, ge=1, le=15, description="Beam width")
    max_tokens: int = Field(default=128, ge=1, le=510, description="Subwords in a translation; twice that in a source")
    approximate: bool = Field(default=False, description="Decode faster, with slightly different translations")
    layer: int = Field(default=8, ge=0, description="The encoder's")
    order: Order = Field(default=DEFAULT_ORDER, description="Of the three texts in the encoder's input")
    mass: float = Field(
        default=0.02, gt=0, le=1, description="The share of words that transport moves, the paper's λ_m"
    )

    @field_validator("generate", mode="before", json_schema_input_type=str | list[str] | dict[Kind, float])
    @classmethod
    def _as_shares(cls, value: Any) -> Any:
        """Takes kinds as `KIND` or `KIND=SHARE`, a table, or a mixture. Equal proportions give equal mixtures."""
        given = value.items() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else [value]
        shares: dict[str, float] = {}
        for kind, share in chain(*([one] if isinstance(one, list | tuple) else _typed(str(one)) for one in given)):
            if kind not in get_args(Kind):
                raise ValueError(f"{kind!r} is no way to make MT; choose {' or '.join(get_args(Kind))}")
            if kind in shares:
                raise ValueError(f"{kind} is named twice; give it once, with its share")
            try:
                shares[kind] = float(share)
            except (TypeError, ValueError):
                raise ValueError(f"the share of {kind} is {share!r}; give a number") from None
        if not 0 < (total := sum(shares.values())) < math.inf or min(shares.values()) < 0:
            raise ValueError("give kinds with shares of 0 or more, and one above 0")
        # To as many digits as are shown, so that a mixture can be typed back in.
        return [(kind, part) for kind, share in sorted(shares.items()) if (part := round(share / total, 6))]


class Settings(Options):
    """One pair's options with its languages, models and precision resolved."""

    src_lang: str
    tgt_lang: str
    translator: Model | None = Field(description="None labels the MT that the rows bring")
    encoder: Model
    similarity: Model | None = Field(description="None turns the filter off")
    precision: Precision
    threshold: float = Field(default=0.37, ge=0, le=1, description="A soft label above it is OK, the paper's λ")
    judge: Model | None = Field(default=None, description="From `train` or `calibrate`; None is the shipped")
    language_filter: bool = Field(default=False, description="Whether rows in other languages are rejected")
    pretokenized: bool = Field(default=False, description="Words are what stands between spaces")
    format_version: int = Field(default=FORMAT_VERSION, description="Of the dataset that the rows go into")

    @property
    def samples(self) -> bool:
        return "sample" in dict(self.generate)

    @property
    def systems(self) -> list[str]:
        """The `system` of each kind in `generate`; none where the rows bring their MT."""
        ways = [f"beam {self.beam}" if kind == "beam" else kind for kind, _ in self.generate]
        return [f"{published_model(self.translator.name)} {way}" for way in ways] if self.translator else []
