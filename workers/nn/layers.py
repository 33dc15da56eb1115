"""One Transformer, which every supported translator and encoder is mapped onto.

The residual stream stays in float32; matrix products take the network's precision.
Each sublayer is followed by one fused add-and-normalize. In a pre-norm model that norm belongs to the next sublayer.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .batches import BeamRows, Packed
from .kernels.plain import Norm
from .linear import Arithmetic, BestTokens, Linear


@dataclass(frozen=True)
class Attention:
    project: Linear  # to scaled queries, and for self-attention on to keys and values
    output: Linear
    norm: Norm


@dataclass(frozen=True)
class Layer:
    attention: Attention
    feed_forward: Linear
    norm: Norm
    source_attention: Attention | None = None
    project_source: Linear | None = None  # the encoder's output to keys and values


@dataclass(frozen=True)
class Cache:
    """The keys and values that the decoder attends to, side by side in the last dimension."""

    history: list[Tensor]  # per layer [slots, length, beam, 2 * inner]
    source: list[Tensor]  # per layer [slots, source length, 2 * inner], shared by a sentence's beams
    source_lengths: Tensor  # [slots]


@dataclass(frozen=True)
class Stack:
    arithmetic: Arithmetic
    embeddings: Tensor  # [vocabulary, width]; if left in its file, in that file's precision
    embedding_scale: float
    positions: Tensor | None  # [length, width]
    offset_bias: Tensor | None  # [heads, 2 * length - 1], by the key's position less the query's
    entry: list[Norm]
    layers: list[Layer]
    heads: int
    inner: int  # heads * their width

    def encode(self, batch: Packed, keep: Tensor | None = None) -> Tensor:
        """Hidden states [tokens, width]. Given the indices to `keep`, the last layer skips the other tokens."""
        attend = self.arithmetic.kernels.attend_packed
        stream, hidden = self._embed(batch.ids, batch.positions)
        for layer in self.layers:
            mixed = attend(layer.attention.project(hidden), batch, self.heads, self.offset_bias)
            if keep is not None and layer is self.layers[-1]:
                stream, mixed = stream[keep], mixed[keep]
            hidden = self._add(stream, layer.attention.output(mixed), layer.attention.norm)
            hidden = self._add(stream, layer.feed_forward(hidden), layer.norm)
        return hidden if self.layers or keep is None else hidden[keep]

    def remember(self, encoded: Tensor, batch: Packed, slots: Tensor, cache: Cache) -> None:
        """Store the keys and values of newly encoded sources in their slots."""
        cache.source_lengths[slots] = batch.lengths
        slot = slots.repeat_interleave(batch.lengths, output_size=len(encoded))
        at = slot * cache.source[0].shape[1] + batch.positions
        for layer, source in zip(self.layers, cache.source, strict=True):
            assert layer.project_source
            # Moved as 8-byte words, which is several times faster than by element.
            source.flatten(0, 1).view(torch.int64).index_copy_(0, at, layer.project_source(encoded).view(torch.int64))

    def decode(self, rows: BeamRows, ancestors: Tensor, cache: Cache) -> Tensor:
        """Hidden states [rows, width] of one more token for each row, whose keys and values join the cache."""
        kernels = self.arithmetic.kernels
        stream, hidden = self._embed(rows.token, rows.position)
        for layer, history, source in zip(self.layers, cache.history, cache.source, strict=True):
            own, across = layer.attention, layer.source_attention
            assert across
            mixed = kernels.attend_history(own.project(hidden), history, ancestors, rows, self.heads, self.offset_bias)
            hidden = self._add(stream, own.output(mixed), own.norm)
            mixed = kernels.attend_source(across.project(hidden), source, cache.source_lengths, rows, self.heads)
            hidden = self._add(stream, across.output(mixed), across.norm)
            hidden = self._add(stream, layer.feed_forward(hidden), layer.norm)
        return hidden

    def _embed(self, ids: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        stream = self.embeddings.index_select(0, ids).to(self.arithmetic.dtype).float().mul_(self.embedding_scale)
        if self.positions is not None:
            stream += self.positions.index_select(0, positions)
        hidden = [self._add(stream, None, norm) for norm in self.entry]
        return stream, hidden[-1] if hidden else stream.to(self.arithmetic.dtype, copy=True)

    def _add(self, stream: Tensor, update: Tensor | None, norm: Norm) -> Tensor:
        hidden = torch.empty_like(stream, dtype=self.arithmetic.dtype)
        self.arithmetic.kernels.add_norm(stream, update, norm, hidden)
        return hidden


@dataclass(frozen=True)
class Seq2Seq:
    encoder: Stack
    decoder: Stack
    best_tokens: BestTokens
    vocabulary: int
    eos: int
