"""The cosine between a source and its reference under a sentence-transformers model, LaBSE by default."""

import json
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import torch
from torch.nn.functional import cosine_similarity

from ...schemas.errors import WordqeError
from ...schemas.settings import Model
from ..nn import architectures, hub
from ..nn.batches import Packed, Progress, TokenBudget, lengths_of
from ..nn.device import upload
from ..nn.families import ENCODERS, check_architecture
from ..nn.linear import Arithmetic
from ..nn.snapshots import MODULE_LIST, MODULES


def check_similarity(model: Model) -> None:
    check_architecture(model.name, hub.pretrained("AutoConfig", model), ENCODERS)
    if not hub.load(model, [MODULE_LIST], lambda folder: (folder / "modules.json").is_file()):
        # The library would invent a pooling, under which any two sentences look alike.
        raise WordqeError(f"{model.name}: has no modules.json; the filter needs a sentence-transformers model")


class Similarity:
    """Scores pairs by the cosine of their sentence embeddings. The model runs on our layers, without padding."""

    @torch.inference_mode()
    def __init__(self, model: Model, arithmetic: Arithmetic) -> None:
        check_similarity(model)
        network = hub.weights("AutoModel", model, add_pooling_layer=False)
        head = hub.load(model, [MODULES], _head)
        self.device, self.budget = arithmetic.device, TokenBudget(arithmetic.device)
        self.stack = architectures.encoder(network, arithmetic)
        self.head = torch.nn.Sequential(*head).float().to(self.device).eval()
        self.first_only = getattr(head[0], "pooling_mode", None) == "cls"

    @torch.inference_mode()
    def __call__(
        self, sources: pa.ListArray, references: pa.ListArray, progress: Progress | None = None
    ) -> npt.NDArray[np.float32]:
        """Cosines of pairs that `encode_pairs` has tokenized."""
        if not len(sources):
            return np.empty(0, np.float32)
        texts = pa.concat_arrays([sources, references])
        batches = self.budget.map(lambda batch: self._embed(texts.take(batch)), lengths_of(texts), progress)
        order, vectors = zip(*batches, strict=True)
        restored = torch.cat(vectors)[upload(np.concatenate(order).argsort(), self.device)]
        return cosine_similarity(restored[: len(sources)], restored[len(sources) :]).clamp(-1, 1).cpu().numpy()

    def _embed(self, texts: pa.ListArray) -> torch.Tensor:
        batch = Packed.of(texts, self.device)
        if self.first_only:
            features = {"token_embeddings": self.stack.encode(batch, batch.starts).float()[:, None]}
        else:
            place = torch.arange(int(batch.host_lengths.max()), device=self.device)
            mask = place < batch.lengths[:, None]
            padded = self.stack.encode(batch).float()[(batch.starts[:, None] + place) * mask]
            features = {"token_embeddings": padded, "attention_mask": mask.long()}
        vectors: torch.Tensor = self.head(features)["sentence_embedding"]
        return vectors


def _head(folder: Path) -> list[torch.nn.Module]:
    """The modules that follow the network. Loading the whole model would read its weights and tokenizer again."""
    from sentence_transformers.sentence_transformer import modules

    _, *listed = json.loads((folder / "modules.json").read_bytes())
    kinds = [getattr(modules, one["type"].rpartition(".")[2]) for one in listed]
    return [kind.load(str(folder), one["path"], local_files_only=True) for kind, one in zip(kinds, listed, strict=True)]
