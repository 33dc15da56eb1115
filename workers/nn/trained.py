"""The models and checkpoints that a training writes: safetensors files that carry a note."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ...schemas.errors import WordqeError

FORMAT_VERSION = 2
WEIGHTS = "model.safetensors"
HEADS = "wordqe."  # before the names of the weights that are not the encoder's


class Traits(BaseModel):
    """What is saved beside a model's weights, to turn its outputs into tags and links."""

    thresholds: dict[str, float]  # for each side that it tags: a word or gap above it is OK
    marks: bool  # whether it is asked about one marked word at a time, and gives its span
    aligner: str | None = None  # a subfolder with a model that gives the spans
    regression: bool
    majors: bool = False  # whether it has learnt to tell major errors from minor ones
    scores: bool = False  # whether it has learnt a sentence's score
    judge: bool = False  # whether it reads the reference


def traits_of(folder: str | os.PathLike[str]) -> Traits | None:
    file = Path(folder, WEIGHTS)
    return Traits.model_validate(note) if file.is_file() and (note := read_note(file)) else None


def check_trained(folder: str | os.PathLike[str]) -> Traits:
    if not (traits := traits_of(folder)):
        raise WordqeError(f"{folder}: holds no trained model; give the `out` folder of `wordqe train`")
    return traits


def write_tensors(file: Path, tensors: Mapping[str, Tensor], note: dict[str, Any]) -> None:
    metadata = {"format": "pt", "wordqe": json.dumps({"format_version": FORMAT_VERSION} | note)}
    save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, file, metadata)


def read_note(file: Path) -> dict[str, Any] | None:
    """The JSON that `write_tensors` put in a file's metadata, or None if wordqe didn't write the file."""
    with _reading(file), safe_open(file, "pt") as opened:
        note: dict[str, Any] | None = json.loads((opened.metadata() or {}).get("wordqe", "null"))
    if note and note.pop("format_version") > FORMAT_VERSION:
        raise WordqeError(f"{file}: a later wordqe wrote it; upgrade")
    return note


def read_tensors(file: Path, prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, by their names without it."""
    with _reading(file), safe_open(file, "pt") as opened:
        names = opened.keys()
        return {name.removeprefix(prefix): opened.get_tensor(name) for name in names if name.startswith(prefix)}


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise WordqeError(f"{file}: can't read it: {error}") from None
