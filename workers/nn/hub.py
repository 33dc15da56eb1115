"""Finding models on the hub or in folders, and loading them whole or not at all."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from ...schemas.errors import WordqeError
from ...schemas.settings import Model
from . import snapshots
from .snapshots import CONFIG, GENERATION, TOKENIZER, WEIGHTS, Component

T = TypeVar("T")

_MODEL_FILES = {".bin", ".json", ".model", ".safetensors", ".spm", ".txt"}
_PARTS = {
    "AutoConfig": [CONFIG],
    "GenerationConfig": [GENERATION],
    "AutoTokenizer": [TOKENIZER],
    "AutoModelForSeq2SeqLM": [GENERATION, WEIGHTS],
}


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
            return Model(name=name, revision=snapshots.current_commit(name))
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


def check_available(model: Model) -> None:
    """Refuse a hub model whose weights can be had neither from the cache nor from the hub."""
    if commit := revision(model):
        with loading(model.name):
            snapshots.check_available(model.name, commit)


def load(model: Model, parts: Sequence[Component], read: Callable[[Path], T]) -> T:
    """Call `read` on a folder that holds these parts of the model. Libraries that are given a name call the hub."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with loading(model.name):
        if Path(model.name).is_dir():
            return read(Path(model.name))
        return snapshots.load(model.name, model.revision or snapshots.current_commit(model.name), parts, read)


def pretrained(auto_class: str, model: Model, **options: Any) -> Any:
    """Load one part of a model through the named `transformers` class."""
    import transformers

    def read(folder: Path) -> Any:
        part = getattr(transformers, auto_class).from_pretrained(folder, **options)
        if auto_class == "AutoTokenizer":
            part.name_or_path = model.name
        return part

    return load(model, _PARTS.get(auto_class, [WEIGHTS]), read)


def weights(auto_class: str, model: Model, **options: Any) -> Any:
    """Load a network, refusing one that `transformers` would complete with random, zero or borrowed weights."""
    network, report = pretrained(auto_class, model, output_loading_info=True, **options)
    missing = sorted(report["missing_keys"])
    if network.config.is_encoder_decoder:
        missing += load(model, [WEIGHTS], lambda folder: _missing_from_output_layer(network, folder, model.name))
    if missing:
        raise WordqeError(f"{model.name}: the checkpoint lacks {len({*missing})} weights, such as {missing[0]}")
    if not network.config.is_encoder_decoder:
        load(model, [WEIGHTS], lambda folder: _map_apart(network.get_input_embeddings(), folder))
    return network


def _map_apart(embeddings: Any, folder: Path) -> None:
    """Gives an encoder's word embeddings a memory map of their own, if their file allows it, and sets `is_mapped`.

    They are most of a multilingual encoder, and a small job reads few of their rows. So a CPU leaves them in the file,
    and this way that doesn't keep the other weights' pages in memory.
    """
    from transformers.modeling_utils import load_state_dict

    saved = load_state_dict(file) if (file := folder / "model.safetensors").is_file() else {}
    tables = [table for name, table in saved.items() if name.endswith("embeddings.word_embeddings.weight")]
    if [table.dtype for table in tables] == [embeddings.weight.dtype]:
        embeddings.load_state_dict({"weight": tables[0]}, assign=True)
        embeddings.is_mapped = True


def _missing_from_output_layer(network: Any, folder: Path, name: str) -> list[str]:
    """What transformers leaves out of its report. Refuses a layer that contradicts the configuration."""
    from transformers.modeling_utils import load_state_dict

    # T5's class overwrites this setting, and once saved again it tells of a layer of its own only by not scaling it.
    tied = json.loads((folder / "config.json").read_bytes()).get("tie_word_embeddings") is not False
    must_equal = tied and getattr(network.config, "scale_decoder_outputs", True)
    layer, embeddings = network.lm_head.weight, network.get_decoder().embed_tokens.weight
    if must_equal and layer is not embeddings and not layer.equal(embeddings):
        raise WordqeError(
            f"{name}: its output layer differs from the embeddings that its config.json ties it to; if the layer is "
            "right, set tie_word_embeddings to false there, or else remove lm_head.weight from the checkpoint"
        )
    needed = ["final_logits_bias"] if network.config.model_type == "marian" else []
    if tied and not needed:
        return []  # To list the weights in an old pytorch_model.bin, torch reads it all again.
    files = snapshots.weight_files([path.name for path in folder.iterdir()])
    saved = {key for file in files if not file.endswith(".json") for key in load_state_dict(folder / file, "meta")}
    if not tied:
        embedded = any(key.endswith(("shared.weight", "embed_tokens.weight")) for key in saved)
        needed += ["lm_head.weight"] if embedded else ["shared.weight"]
    return [key for key in needed if key not in saved]
