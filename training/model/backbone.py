"""A transformers encoder that trains without padding, and without touching the vocabulary that the data lacks."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...schemas.settings import Model
from ...workers.labels.vectors import mask_of
from ...workers.nn import architectures, hub
from ...workers.nn.batches import Packed
from ...workers.nn.device import best_device, upload
from ...workers.nn.families import ENCODERS, check_architecture, position_count
from ...workers.nn.kernels import kernels_for
from ...workers.nn.linear import Arithmetic


def load_encoder(model: Model) -> Any:
    check_architecture(model.name, hub.pretrained("AutoConfig", model), ENCODERS)
    encoder = hub.weights("AutoModel", model, add_pooling_layer=False, dtype=torch.float32)
    for name, module in [*encoder.named_modules()]:
        if isinstance(module, nn.Dropout):
            encoder.set_submodule(name, Dropout(module.p))
    # A step has gradients for few rows of the vocabulary. Processes can only exchange dense ones, and a GPU would have
    # to stop and count them.
    encoder.get_input_embeddings().sparse = best_device().type == "cpu" and not torch.distributed.is_initialized()
    return encoder


def freeze(encoder: Any, layers: int, dtype: torch.dtype) -> None:
    """Fixes the embeddings and the lowest layers, which then run as in prediction, on the encoder's present device."""
    for part in encoder.embeddings, encoder.encoder.layer[:layers]:
        part.requires_grad_(False)
    encoder.frozen = architectures.encoder(encoder, Arithmetic(encoder.device, dtype), layers)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return _dropped(input, self.p * self.training)


def _dropped(values: Tensor, chance: float) -> Tensor:
    if values.is_cuda or not chance:
        return functional.dropout(values, chance)
    # On a CPU, torch draws 64 bits for each value on one thread, which takes a sixth of a step. 16 bits are enough.
    bits = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = bits[: values.numel()].view(values.shape) >= round(chance * 2**16) - 2**15
    return values.mul(kept.to(values.dtype).div_(1 - chance))


def encode(encoder: Any, batch: Packed) -> Tensor:
    """Encodes a batch to hidden states [tokens, width]. The sequences go through as one, parted only to attend."""
    states: Tensor
    if frozen := getattr(encoder, "frozen", None):
        with torch.autocast(batch.ids.device.type, enabled=False):
            states = frozen.encode(batch).float()
    else:
        states = _embed(encoder, batch)
    blocks = encoder.encoder.layer[len(frozen.layers) if frozen else 0 :]
    if blocks and (dtype := _fused_dtype(encoder, states.device)):
        from .fused import FusedLayers

        if not hasattr(encoder, "fused"):
            encoder.fused = FusedLayers(blocks, dtype)
        return cast(Tensor, encoder.fused(states, batch, encoder.training))
    real = mask_of(batch.host_lengths)
    grid = [upload(part, batch.ids.device) for part in (real, np.flatnonzero(real))]
    for block in blocks:
        states = block.attention.output(_attend(block.attention.self, states, *grid), states)
        states = block.output(block.intermediate(states), states)
    return states


def _fused_dtype(encoder: Any, device: torch.device) -> torch.dtype | None:
    """The number format in which the layers run on our Triton kernels, if they can."""
    half = device.type == "cuda" and torch.is_autocast_enabled("cuda") and encoder.config.hidden_act == "gelu"
    return torch.get_autocast_dtype("cuda") if half and kernels_for(device).__name__.endswith("gpu") else None


def _embed(encoder: Any, batch: Packed) -> Tensor:
    tables, first = encoder.embeddings, encoder.config.max_position_embeddings - position_count(encoder.config)
    summed = tables.word_embeddings(batch.ids) + tables.token_type_embeddings.weight[0]
    states: Tensor = tables.dropout(tables.LayerNorm(summed + tables.position_embeddings(batch.positions + first)))
    return states


def _attend(own: Any, states: Tensor, real: Tensor, cells: Tensor) -> Tensor:
    def spread(tokens: Tensor) -> Tensor:
        """Pads [tokens, width] to [sequences, heads, longest, size]."""
        padded = tokens.new_zeros(real.numel(), tokens.shape[1]).index_copy_(0, cells, tokens)
        return padded.view(*real.shape, own.num_attention_heads, -1).transpose(1, 2)

    query, key, value = (spread(project(states)) for project in (own.query, own.key, own.value))
    seen, chance = real[:, None, None], own.dropout.p * own.training
    if query.is_cuda or not chance:
        mixed = functional.scaled_dot_product_attention(query, key, value, seen, chance)
    else:
        # With dropout, torch's attention on a CPU falls back to fp32.
        mixed = _dropped((query * own.scaling @ key.mT).where(seen, -torch.inf).softmax(-1), chance) @ value
    return mixed.transpose(1, 2).reshape(real.numel(), -1).index_select(0, cells)


class UsedEmbeddings(nn.Module):
    """Embeddings of which only the rows `used` are parameters.

    Adam never moves a row that has had no gradient, so this trains to the same weights, at a fraction of the cost:
    in a multilingual encoder, most parameters are rows for other languages.
    """

    def __init__(self, embeddings: nn.Embedding, used: Iterable[int]) -> None:
        super().__init__()
        # These are not buffers, which processes would send each other at every step.
        self.table, self.sparse = embeddings.weight.detach(), embeddings.sparse
        self.used = torch.tensor(sorted({*used}), device=self.table.device)
        self.slots = self.used.new_full([len(self.table)], -1)
        self.slots[self.used] = torch.arange(len(self.used), device=self.table.device)
        self.weight = nn.Parameter(self.table[self.used])
        self.register_state_dict_post_hook(_whole_table)  # type: ignore[no-untyped-call]

    def forward(self, ids: Tensor) -> Tensor:
        slots = self.slots[ids]
        trained = functional.embedding(slots.clamp(0), self.weight, sparse=self.sparse)
        return torch.where(slots[..., None] < 0, self.table[ids], trained)


def _whole_table(module: UsedEmbeddings, state: dict[str, Tensor], prefix: str, _: object) -> None:
    state[f"{prefix}weight"] = module.table.index_copy_(0, module.used, module.weight.detach())
