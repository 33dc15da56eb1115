"""Finding models on the hub or in folders, and loading them whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from ..schemas.errors import WordqeError
from ..schemas.settings import Model

_MODEL_FILES = {".bin", ".json", ".model", ".safetensors", ".spm", ".txt"}


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn the many ways in which a model fails to load into one line that names it."""
    try:
        yield
    except (WordqeError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise WordqeError(f"{name}: can't load this model; give a hub name or a model's folder ({cause})") from error


def pin(name: str) -> Model:
    """Fix a model to its current hub commit, or to a hash of its folder."""
    with loading(name):
        folder = Path(name).expanduser()
        if not folder.is_dir():
            from huggingface_hub import hf_hub_download

            # The cache keeps each file under snapshots/<commit>/, so this works offline too.
            return Model(name=name, revision=Path(hf_hub_download(name, "config.json")).parent.name)
        digest = xxhash.xxh3_128()
        # Numbered subfolders hold a sentence-transformers model's modules; others are a trainer's leftovers.
        for path in sorted([*folder.glob("*"), *folder.glob("[0-9]_*/*")]):
            if path.suffix in _MODEL_FILES and path.is_file():
                digest.update(path.relative_to(folder).as_posix().encode())
                with path.open("rb") as file:
                    while block := file.read(1 << 22):
                        digest.update(block)
        return Model(name=str(folder.resolve()), revision=digest.hexdigest())


def revision(model: Model) -> str | None:
    """What the hub's clients take as a revision: a folder has none."""
    return None if Path(model.name).is_dir() else model.revision


def pretrained(auto_class: str, model: Model, **options: Any) -> Any:
    """Load one part of a model through the named `transformers` class."""
    import transformers

    # For pickled weights, as both default models have, it would ask a hub service to convert them, and download twice.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with loading(model.name):
        return getattr(transformers, auto_class).from_pretrained(model.name, revision=revision(model), **options)


def weights(auto_class: str, model: Model, **options: Any) -> Any:
    """Load a network, refusing one that `transformers` would complete with random weights."""
    network, report = pretrained(auto_class, model, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise WordqeError(f"{model.name}: the checkpoint lacks {len(missing)} weights, such as {missing[0]}")
    return network
