"""A BERT-like encoder's layers for training on a GPU: matrix products, and one of our kernels between any two.

The residual stream and all gradients of weights are float32, as under autocast. `by_x` is the gradient of `x`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, linear

from ...workers.nn.batches import Packed
from . import kernels
from .kernels import Noise


class FusedLayers:
    """Runs transformers' layers on copies of their weights in `dtype`, with query, key and value as one product."""

    def __init__(self, blocks: Sequence[Any], dtype: torch.dtype) -> None:
        self.dtype, self._layers = dtype, [_Layer(block, dtype) for block in blocks]
        self._copies = [copy for layer in self._layers for copy in layer.copies]
        self._originals = [original for layer in self._layers for original in layer.originals]

    def __call__(self, stream: Tensor, batch: Packed, training: bool) -> Tensor:
        # Rows of 16 bytes are all aligned alike, so Triton compiles a kernel once.
        seeds = torch.randint(2**31, [3 * len(self._layers), 4], dtype=torch.int32, device=stream.device).unbind()
        hidden = stream.to(self.dtype)
        with torch.no_grad():
            torch._foreach_copy_(self._copies, self._originals)
        with torch.autocast(stream.device.type, enabled=False):
            for number, layer in enumerate(self._layers):
                noises = [Noise(seeds[3 * number + at], chance * training) for at, chance in enumerate(layer.chances)]
                stream, hidden = _Pass.apply(layer, batch, noises, stream, hidden, *layer.parameters)  # type: ignore[no-untyped-call]
        return stream


class _Layer:
    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        own, merge, narrow = block.attention.self, block.attention.output, block.output
        linears = own.query, own.key, own.value, merge.dense, block.intermediate.dense, narrow.dense
        weights, biases = [each.weight for each in linears], [each.bias for each in linears]
        self.heads, self.chances = own.num_attention_heads, [each.dropout.p for each in (own, merge, narrow)]
        self.norms = [(each.LayerNorm.weight, each.LayerNorm.bias, each.LayerNorm.eps) for each in (merge, narrow)]
        self.originals = weights + biases
        self.parameters = [*weights, *biases[:4], *self.norms[0][:2], *biases[4:], *self.norms[1][:2]]
        self.weights, self.biases = (
            [part.detach().to(dtype, copy=True) for part in (torch.cat(each[:3]), *each[3:])]
            for each in (weights, biases)
        )
        self.copies = [part for qkv, *others in (self.weights, self.biases) for part in (*qkv.chunk(3), *others)]


class _Pass(torch.autograd.Function):
    """One layer, from and to the stream and its copy in the products' format."""

    @staticmethod
    def forward(
        ctx: Any, layer: _Layer, batch: Packed, noises: list[Noise], stream: Tensor, hidden: Tensor, *_: Tensor
    ) -> tuple[Tensor, Tensor]:
        project, merge, widen, narrow = zip(layer.weights, layer.biases, strict=True)
        qkv = linear(hidden, *project)
        mixed, logs = kernels.attend(qkv, batch, layer.heads, noises[0])
        stream, middle, first = kernels.add_norm(stream, linear(mixed, *merge), *layer.norms[0], noises[1])
        active = gelu(wide := linear(middle, *widen))
        stream, out, second = kernels.add_norm(stream, linear(active, *narrow), *layer.norms[1], noises[2])
        ctx.given = layer, batch, noises
        ctx.save_for_backward(hidden, qkv, mixed, logs, middle, wide, active, *first, *second)
        return stream, out

    @staticmethod
    def backward(ctx: Any, by_stream: Tensor, by_out: Tensor) -> tuple[Tensor | None, ...]:
        (layer, batch, noises), (hidden, qkv, mixed, logs, middle, wide, active, *normed) = ctx.given, ctx.saved_tensors
        (project, merge, widen, narrow), width = layer.weights, hidden.shape[1]
        # For the biases and the norms, in the order of `layer.parameters`.
        sizes = [width] * 6 + [wide.shape[1]] + [width] * 3
        sums = by_stream.new_zeros(sum(sizes))
        small = sums.split(sizes)
        by_stream, by_narrowed = kernels.add_norm_backward(
            by_stream.contiguous(), by_out.contiguous(), normed[2:], layer.norms[1][0], noises[2], small[7]
        )
        kernels.gelu_backward(by_wide := by_narrowed @ narrow, wide, small[6])
        by_stream, by_merged = kernels.add_norm_backward(
            by_stream, by_wide @ widen, normed[:2], layer.norms[0][0], noises[1], small[3]
        )
        by_qkv = kernels.attend_backward(by_merged @ merge, qkv, mixed, logs, batch, noises[0])
        torch.sum(by_qkv, 0, dtype=torch.float32, out=sums[: 3 * width])
        products = (by_qkv, hidden), (by_merged, mixed), (by_wide, middle), (by_narrowed, active)
        by_project, *others = (
            by.T @ x if x.dtype == torch.float32 else torch.mm(by.T, x, torch.float32) for by, x in products
        )
        return None, None, None, by_stream, by_qkv @ project, *by_project.chunk(3), *others, *small
