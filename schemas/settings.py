"""Everything that decides what a worker makes of one language pair's rows."""

import os
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from .columns import FORMAT_VERSION
from .parsing.urls import published_model

Precision = Literal["fp32", "bf16", "fp16"]
Order = Literal["mt-src-ref", "mt-ref-src", "src-mt-ref", "src-ref-mt", "ref-mt-src", "ref-src-mt"]

DEFAULT_SIMILARITY = "sentence-transformers/LaBSE"
DEFAULT_TRANSLATOR = "facebook/m2m100_418M"
DEFAULT_ENCODER = "microsoft/infoxlm-base"
DEFAULT_ORDER: Order = "mt-src-ref"

# Part of every fingerprint: raise it when the same settings would give other rows.
METHOD_VERSION = 3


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
    beam: int = Field(default=5, ge=1, le=15, description="Beam width")
    max_tokens: int = Field(default=128, ge=1, le=510, description="Subwords in a translation; twice that in a source")
    approximate: bool = Field(default=False, description="Decode faster, with slightly different translations")
    layer: int = Field(default=8, ge=0, description="The encoder's")
    order: Order = Field(default=DEFAULT_ORDER, description="Of the three texts in the encoder's input")
    mass: float = Field(
        default=0.02, gt=0, le=1, description="The share of words that transport moves, the paper's λ_m"
    )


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
    def system(self) -> str | None:
        """What makes the MT, for the column of that name; None where the rows bring it."""
        return f"{published_model(self.translator.name)} beam {self.beam}" if self.translator else None
