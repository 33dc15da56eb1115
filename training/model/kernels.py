"""An encoder layer's steps between matrix products, forward and backward, for training on GPUs, in Triton.

No dropout mask is stored: both directions compute it from a seed and each value's index.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...workers.nn.batches import Packed

# Triton would compile a kernel again for a number of rows that 16 divides.
_kernel = cast(Callable[[Callable[..., Any]], Any], triton.jit(do_not_specialize=["rows"]))
_TILE, _TILE_WARPS = 64, 4  # of attention: tokens on each side
_NORM_ROWS, _NORM_WARPS = 2, 4
_SUMMERS = 396  # programs that each sum their own rows, and then add that to a gradient


class Noise(NamedTuple):
    """One use of dropout."""

    seed: Tensor
    chance: float


def _block(size: int) -> int:
    return max(16, 1 << (size - 1).bit_length())


@_kernel
def _kept(index: tl.tensor, seed: tl.tensor, chance: tl.tensor) -> tl.tensor:
    """Dropout's factor for each index. MurmurHash3's last mix takes a sixth of the instructions of `tl.rand`."""
    x = index.to(tl.uint32) * 0x61C88647 + seed.to(tl.uint32)
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return tl.where((x >> 8).to(tl.int32) >= tl.cast(chance * 16777216.0, tl.int32), 1 / (1 - chance), 0.0)


def add_norm(
    stream: Tensor, update: Tensor, weight: Tensor, bias: Tensor, eps: float, noise: Noise
) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
    """Normalizes the stream plus the dropped update. Gives that in both their formats, and what `backward` needs."""
    rows, width = stream.shape
    new, hidden, standard = torch.empty_like(stream), torch.empty_like(update), torch.empty_like(update)
    scales = stream.new_empty(rows)
    _add_norm[(rows,)](stream, update, weight, bias, new, hidden, standard, scales, eps, *noise, width, _block(width))
    return new, hidden, (standard, scales)


@_kernel
def _add_norm(
    stream: tl.tensor, update: tl.tensor, weight: tl.tensor, bias: tl.tensor, new: tl.tensor, hidden: tl.tensor,
    standard: tl.tensor, scales: tl.tensor, eps: tl.tensor, seed: tl.tensor, chance: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    at, inside = row * WIDTH + column, column < WIDTH
    x = tl.load(stream + at, inside, 0.0) + tl.load(update + at, inside, 0.0) * _kept(at, tl.load(seed), chance)
    x = tl.where(inside, x - tl.sum(x) / WIDTH, 0.0)
    scale = tl.rsqrt(tl.sum(x * x) / WIDTH + eps)
    y = x * scale * tl.load(weight + column, inside) + tl.load(bias + column, inside)
    tl.store(new + at, y, inside)
    tl.store(hidden + at, y, inside)
    tl.store(standard + at, x * scale, inside)
    tl.store(scales + row, scale)


def add_norm_backward(
    by_new: Tensor, by_hidden: Tensor, saved: tuple[Tensor, Tensor], weight: Tensor, noise: Noise, sums: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of the stream and the update. Those of its bias and the norm's two are added to `sums`."""
    (rows, width), by_stream, by_update = by_new.shape, torch.empty_like(by_new), torch.empty_like(by_hidden)
    _add_norm_backward[(min(_SUMMERS, rows),)](
        by_new, by_hidden, *saved, weight, by_stream, by_update, sums, rows, *noise, width, _block(width), _NORM_ROWS,
        num_warps=_NORM_WARPS,
    )  # fmt: skip
    return by_stream, by_update


@_kernel
def _add_norm_backward(
    by_new: tl.tensor, by_hidden: tl.tensor, standard: tl.tensor, scales: tl.tensor, weight: tl.tensor,
    by_stream: tl.tensor, by_update: tl.tensor, sums: tl.tensor, rows: tl.tensor, seed: tl.tensor, chance: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    column = tl.arange(0, BLOCK)
    gain, zeros = tl.load(weight + column, column < WIDTH, 0.0)[None, :], tl.zeros([ROWS, BLOCK], tl.float32)
    update_sum, weight_sum, bias_sum, key = zeros, zeros, zeros, tl.load(seed)
    for first in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS)[:, None].to(tl.int64)
        at, inside = row * WIDTH + column[None, :], (row < rows) & (column[None, :] < WIDTH)
        by_y = tl.load(by_new + at, inside, 0.0) + tl.load(by_hidden + at, inside, 0.0)
        x, by_x = tl.load(standard + at, inside, 0.0).to(tl.float32), by_y * gain
        by_x -= (x * tl.sum(by_x * x, 1)[:, None] + tl.sum(by_x, 1)[:, None]) / WIDTH
        by_x *= tl.load(scales + row, row < rows, 0.0)
        dropped = by_x * _kept(at, key, chance)
        tl.store(by_stream + at, by_x, inside)
        tl.store(by_update + at, dropped, inside)
        update_sum, weight_sum, bias_sum = update_sum + dropped, weight_sum + by_y * x, bias_sum + by_y
    tl.atomic_add(sums + column, tl.sum(update_sum, 0), column < WIDTH, "relaxed")
    tl.atomic_add(sums + WIDTH + column, tl.sum(weight_sum, 0), column < WIDTH, "relaxed")
    tl.atomic_add(sums + 2 * WIDTH + column, tl.sum(bias_sum, 0), column < WIDTH, "relaxed")


def gelu_backward(gradient: Tensor, inputs: Tensor, sums: Tensor) -> None:
    """Turns the gradient of GELU's outputs into that of its inputs, and adds its rows to `sums`."""
    rows, width = inputs.shape
    _gelu_backward[(triton.cdiv(width, 512), min(_SUMMERS, rows))](gradient, inputs, sums, rows, width, 512, 4)


@_kernel
def _gelu_backward(
    gradient: tl.tensor, inputs: tl.tensor, sums: tl.tensor, rows: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    column, total = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.zeros([ROWS, BLOCK], tl.float32)
    for first in range(tl.program_id(1) * ROWS, rows, tl.num_programs(1) * ROWS):
        row = first + tl.arange(0, ROWS)[:, None].to(tl.int64)
        at, inside = row * WIDTH + column[None, :], (row < rows) & (column[None, :] < WIDTH)
        x = tl.load(inputs + at, inside, 0.0).to(tl.float32)
        slope = 0.5 + 0.5 * tl.erf(x * 0.7071067812) + x * 0.3989422804 * tl.exp(-0.5 * x * x)
        by_x = tl.load(gradient + at, inside, 0.0) * slope
        tl.store(gradient + at, by_x, inside)
        total += by_x
    tl.atomic_add(sums + column, tl.sum(total, 0), column < WIDTH, "relaxed")


def attend(qkv: Tensor, batch: Packed, heads: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """Self-attention within each sequence, and the log of each softmax's sum [tokens, heads]."""
    mixed, logs = qkv.new_empty(len(qkv), qkv.shape[1] // 3), qkv.new_empty(len(qkv), heads, dtype=torch.float32)
    _over_heads(_attend, batch, noise, qkv, mixed, logs)
    return mixed, logs


def attend_backward(by_mixed: Tensor, qkv: Tensor, mixed: Tensor, logs: Tensor, batch: Packed, noise: Noise) -> Tensor:
    _over_heads(_attend_backward, batch, noise, qkv, mixed, logs, by_mixed, by_qkv := torch.empty_like(qkv))
    return by_qkv


def _over_heads(kernel: Any, batch: Packed, noise: Noise, *tensors: Tensor) -> None:
    """Runs a program for each head of each sequence."""
    heads = tensors[2].shape[1]
    width = tensors[1].shape[1] // heads
    kernel[(len(batch.starts) * heads,)](
        *tensors, batch.starts, batch.lengths, *noise, width**-0.5, heads, width, _block(width), _TILE,
        num_warps=_TILE_WARPS, num_stages=1,
    )  # fmt: skip


@_kernel
def _tile(
    first: tl.tensor, tokens: tl.tensor, length: tl.tensor,
    STRIDE: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """The addresses of one head's values for some tokens, and which of them exist."""
    column = tl.arange(0, BLOCK)[None, :]
    return first + tokens[:, None] * STRIDE + column, (tokens[:, None] < length) & (column < WIDTH)


@_kernel
def _attend(
    qkv: tl.tensor, mixed: tl.tensor, logs: tl.tensor, starts: tl.tensor, lengths: tl.tensor,
    seed: tl.tensor, chance: tl.tensor,
    SCALE: tl.constexpr, HEADS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    inner: tl.constexpr = HEADS * WIDTH
    sequence, head, salt = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS, tl.load(seed)
    start, length = tl.load(starts + sequence), tl.load(lengths + sequence).to(tl.int32)
    qkv, mixed = qkv + start * 3 * inner + head * WIDTH, mixed + start * inner + head * WIDTH
    logs, origin = logs + start * HEADS + head, ((start * HEADS + head * length) * 1024).to(tl.int32)
    for first_query in range(0, length, TILE):
        i = first_query + tl.arange(0, TILE)
        at, asking = _tile(qkv, i, length, 3 * inner, WIDTH, BLOCK)
        query, out = tl.load(at, asking, 0.0), tl.zeros([TILE, BLOCK], tl.float32)
        top, total = tl.full([TILE], -float("inf"), tl.float32), tl.zeros([TILE], tl.float32)
        for first_key in range(0, length, TILE):
            j = first_key + tl.arange(0, TILE)
            entry, present = _tile(qkv + inner, j, length, 3 * inner, WIDTH, BLOCK)
            key, value = tl.load(entry, present, 0.0), tl.load(entry + inner, present, 0.0)
            score = tl.dot(query, tl.trans(key), input_precision="ieee") * SCALE
            score = tl.where(j[None, :] < length, score, -float("inf"))
            new_top = tl.maximum(top, tl.max(score, 1))
            weight, fade = tl.exp(score - new_top[:, None]), tl.exp(top - new_top)
            top, total = new_top, total * fade + tl.sum(weight, 1)
            weight *= _kept(origin + i[:, None] * length + j[None, :], salt, chance)
            out = tl.dot(weight.to(value.dtype), value, out * fade[:, None], input_precision="ieee")
        at_out, _ = _tile(mixed, i, length, inner, WIDTH, BLOCK)
        tl.store(at_out, out / total[:, None], asking)
        tl.store(logs + i * HEADS, top + tl.log(total), i < length)


@_kernel
def _attend_backward(
    qkv: tl.tensor, mixed: tl.tensor, logs: tl.tensor, by_mixed: tl.tensor, by_qkv: tl.tensor,
    starts: tl.tensor, lengths: tl.tensor, seed: tl.tensor, chance: tl.tensor,
    SCALE: tl.constexpr, HEADS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    inner: tl.constexpr = HEADS * WIDTH
    sequence, head, salt = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS, tl.load(seed)
    start, length = tl.load(starts + sequence), tl.load(lengths + sequence).to(tl.int32)
    wide, narrow = start * 3 * inner + head * WIDTH, start * inner + head * WIDTH
    qkv, by_qkv, mixed, by_mixed = qkv + wide, by_qkv + wide, mixed + narrow, by_mixed + narrow
    logs, origin = logs + start * HEADS + head, ((start * HEADS + head * length) * 1024).to(tl.int32)
    for first_key in range(0, length, TILE):
        j = first_key + tl.arange(0, TILE)
        entry, present = _tile(inner, j, length, 3 * inner, WIDTH, BLOCK)
        key, value = tl.load(qkv + entry, present, 0.0), tl.load(qkv + entry + inner, present, 0.0)
        by_key, by_value = tl.zeros([TILE, BLOCK], tl.float32), tl.zeros([TILE, BLOCK], tl.float32)
        for first_query in range(0, length, TILE):
            i = first_query + tl.arange(0, TILE)
            at, asking = _tile(0, i, length, 3 * inner, WIDTH, BLOCK)
            at_out, _ = _tile(0, i, length, inner, WIDTH, BLOCK)
            query, by_out = tl.load(qkv + at, asking, 0.0), tl.load(by_mixed + at_out, asking, 0.0)
            mean = tl.sum(by_out.to(tl.float32) * tl.load(mixed + at_out, asking, 0.0), 1)
            # These are [keys, queries], so that only one product needs them turned.
            score = tl.dot(key, tl.trans(query), input_precision="ieee") * SCALE
            weight = tl.exp(score - tl.load(logs + i * HEADS, i < length, 0.0)[None, :])
            weight = tl.where(j[:, None] < length, weight, 0.0)
            kept = _kept(origin + i[None, :] * length + j[:, None], salt, chance)
            by_value = tl.dot((weight * kept).to(value.dtype), by_out, by_value, input_precision="ieee")
            by_weight = tl.dot(value, tl.trans(by_out), input_precision="ieee") * kept
            by_score = (weight * (by_weight - mean[None, :]) * SCALE).to(key.dtype)
            by_key = tl.dot(by_score, query, by_key, input_precision="ieee")
            so_far = tl.load(by_qkv + at, asking & (first_key > 0), 0.0)
            tl.store(by_qkv + at, so_far + tl.dot(tl.trans(by_score), key, input_precision="ieee"), asking)
        tl.store(by_qkv + entry, by_key, present)
        tl.store(by_qkv + entry + inner, by_value, present)
        # Other threads of this program may read the queries' gradients that these stored.
        tl.debug_barrier()
