"""The Transformer's steps between matrix products, for CPUs, in Numba."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba import prange
from torch import Tensor

from ..batches import BeamRows, Packed
from .floats import (
    TILE_COLUMNS,
    TILE_ROWS,
    Array,
    add_scaled,
    compiled,
    dot,
    exp,
    f32,
    narrow,
    prefetch,
    sum_of,
    tile,
    view,
    widen,
)
from .plain import MakeLinear, Norm

_NOTHING = torch.empty(0, 0)
# Logits are made and consumed this many columns at a time, so that they never leave the processor's cache.
_COLUMNS = 4096
_BLOCK = 256


def _launch(kernel: Callable[..., None], *arguments: Any) -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    kernel(*(view(argument) if isinstance(argument, Tensor) else argument for argument in arguments))
    # Numba shares torch's OpenMP runtime, and resets its thread count on first use.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def add_norm(stream: Tensor, update: Tensor | None, norm: Norm, out: Tensor) -> None:
    """Add the update to the stream, and write the normalized stream to `out`."""
    update = out[:0] if update is None else update
    _launch(_add_norm, stream, update, norm.weight, norm.bias, f32(norm.eps), norm.centres, norm.replaces, out)


@compiled(parallel=True)
def _add_norm(
    stream: Array, update: Array, weight: Array, bias: Array, eps: Any, centres: bool, replaces: bool, out: Array
) -> None:
    width = stream.shape[1]
    for row in prange(len(stream)):
        x = stream[row]
        if len(update):
            for i in range(width):
                x[i] += widen(update[row, i])
        mean, squares = sum_of(x) / f32(width) if centres else f32(0), np.empty(width, f32)
        for i in range(width):
            squares[i] = (x[i] - mean) * (x[i] - mean)
        scale = f32(1) / np.sqrt(sum_of(squares) / f32(width) + eps)
        if replaces:
            for i in range(width):
                x[i] = (x[i] - mean) * scale * weight[i] + bias[i]
            for i in range(width):
                out[row, i] = narrow(x[i], out)
        else:
            for i in range(width):
                out[row, i] = narrow((x[i] - mean) * scale * weight[i] + bias[i], out)


def attend_packed(qkv: Tensor, batch: Packed, heads: int, offset_bias: Tensor | None) -> Tensor:
    """Self-attention within each sequence."""
    out, bias = qkv.new_empty(len(qkv), qkv.shape[1] // 3), _NOTHING if offset_bias is None else offset_bias
    _launch(_attend_packed, qkv, batch.starts, batch.lengths, heads, bias, out)
    return out


@compiled(parallel=True)
def _attend_packed(qkv: Array, starts: Array, lengths: Array, heads: int, bias: Array, out: Array) -> None:
    for task in prange(heads * len(starts)):
        head, sequence = divmod(np.int64(task), len(starts))
        start, stop = starts[sequence], starts[sequence] + lengths[sequence]
        _attend_head(qkv[start:stop], int(head), out.shape[1] // heads, bias, out[start:stop])


@compiled()
def _attend_head(qkv: Array, head: int, width: int, bias: Array, out: Array) -> None:
    """One head of one sequence, on float32 copies that are filled up to whole tiles."""
    length, inner = out.shape
    long, wide = length + -length % TILE_COLUMNS, width + -width % TILE_COLUMNS
    queries, keys, values = np.zeros((long, width), f32), np.zeros((width, long), f32), np.zeros((length, wide), f32)
    weights, mixed = np.empty((long, long), f32), np.empty((long, wide), f32)
    for t in range(length):
        query = qkv[t, head * width :]
        key, value = query[inner:], query[2 * inner :]
        for i in range(width):
            queries[t, i], values[t, i] = widen(query[i]), widen(value[i])
        for i in range(width):
            keys[i, t] = widen(key[i])
    _multiply(weights, queries, keys, length)
    for t in range(length):
        scores, top = weights[t], f32(-np.inf)
        for i in range(length if len(bias) else 0):
            scores[i] += bias[head, bias.shape[1] // 2 + i - t]
        for i in range(length):
            top = max(top, scores[i])
        for i in range(long):  # whole vectors are faster than a loop with a remainder
            scores[i] = exp(scores[i] - top) if i < length else f32(0)
        scale = f32(1) / sum_of(scores)
        for i in range(long):
            scores[i] *= scale
    _multiply(mixed, weights, values, length)
    for t in range(length):
        target = out[t, head * width :]
        for i in range(width):
            target[i] = narrow(mixed[t, i], out)


@compiled()
def _multiply(out: Array, left: Array, right: Array, rows: int) -> None:
    for row in range(0, rows, TILE_ROWS):
        for column in range(0, out.shape[1], TILE_COLUMNS):
            tile(out, left, right, row, column, len(right))


def attend_history(
    qkv: Tensor, history: Tensor, ancestors: Tensor, rows: BeamRows, heads: int, offset_bias: Tensor | None
) -> Tensor:
    """Store each row's key and value, and attend to its own line of ancestors."""
    out, bias = qkv.new_empty(len(qkv), qkv.shape[1] // 3), _NOTHING if offset_bias is None else offset_bias
    width = out.shape[1] // heads
    _launch(_attend_history, qkv, history, ancestors, rows.slot, rows.beam, rows.position, width, bias, out)
    return out


@compiled(parallel=True)
def _attend_history(
    qkv: Array, history: Array, ancestors: Array, slot: Array, beam: Array, at: Array,
    width: int, bias: Array, out: Array,
) -> None:  # fmt: skip
    inner, beams = out.shape[1], history.shape[2]
    for row in prange(len(qkv)):
        entries, length = history[slot[row]].reshape(-1), at[row] + 1
        line = np.empty(length, np.int64)
        for t in range(length):
            line[t] = (t * beams + (beam[row] if t == at[row] else ancestors[slot[row], beam[row], t])) * 2 * inner
        newest, own = entries[line[at[row]] :], qkv[row, inner:]
        for i in range(2 * inner):
            newest[i] = own[i]
        _attend(qkv[row], entries, line, width, bias, out[row])


def attend_source(query: Tensor, source: Tensor, lengths: Tensor, rows: BeamRows, heads: int) -> Tensor:
    """Attend to the source of each row's sentence."""
    out = torch.empty_like(query)
    _launch(_attend_source, query, source.flatten(1), lengths, rows.slot, query.shape[1] // heads, _NOTHING, out)
    return out


@compiled(parallel=True)
def _attend_source(
    query: Array, source: Array, lengths: Array, slot: Array, width: int, bias: Array, out: Array
) -> None:
    for row in prange(len(query)):
        line = np.empty(lengths[slot[row]], np.int64)
        for t in range(len(line)):
            line[t] = t * 2 * query.shape[1]
        _attend(query[row], source[slot[row]], line, width, bias, out[row])


@compiled()
def _attend(query: Array, entries: Array, line: Array, width: int, bias: Array, out: Array) -> None:
    """Attend one query to the keys and values that start at the indices in `line`. A bias takes it to stand last."""
    if width == 64:
        _attend_by(64, query, entries, line, 64, bias, out)
    else:
        _attend_by(1, query, entries, line, width, bias, out)


@compiled()
def _attend_by(LANES: int, query: Array, entries: Array, line: Array, width: int, bias: Array, out: Array) -> None:
    numba.literally(LANES)
    inner, length, heads = len(out), len(line), len(out) // width
    scratch = np.empty(inner + (length + 1) * heads, f32)
    vector, per_head, weights = scratch[:inner], scratch[inner : inner + heads], scratch[inner + heads :]
    for i in range(inner):
        vector[i] = widen(query[i])
    per_head[:] = -np.inf  # first the highest score, then the sum of the weights
    for t in range(length):
        # Lines jump about the cache, which the processor can't foresee.
        entry, ahead, offset = line[t], line[min(t + 2, length - 1)], bias.shape[1] // 2 + t + 1 - length
        for head in range(heads):
            for i in range(0, 2 * LANES, 32):
                prefetch(entries, ahead + 2 * head * width + i)
            score = bias[head, offset] if len(bias) else f32(0)
            for i in range(head * width, head * width + width, LANES):
                score += dot(vector, i, entries, entry + i, LANES)
            weights[t * heads + head], per_head[head] = score, max(per_head[head], score)
    for t in range(length):
        for head in range(heads):
            weights[t * heads + head] -= per_head[head]
    for i in range(len(weights)):  # all heads in one loop, which is then long enough to vectorize
        weights[i] = exp(weights[i])
    scratch[: inner + heads] = 0
    for t in range(length):
        value = line[t] + inner
        for head in range(heads):
            weight = weights[t * heads + head]
            per_head[head] += weight
            for i in range(head * width, head * width + width, LANES):
                add_scaled(vector, i, entries, value + i, LANES, weight)
    for head in range(heads):
        mixed, target, scale = vector[head * width :], out[head * width :], f32(1) / per_head[head]
        for i in range(width):
            target[i] = narrow(mixed[i] * scale, out)


class Vocabulary:
    """The output projection, fused with log-softmax and top-k."""

    def __init__(self, weight: Tensor, bias: Tensor | None, linear: MakeLinear) -> None:
        self.parts = {
            first: linear(part, None if bias is None else bias[first : first + _COLUMNS])
            for first, part in zip(range(0, len(weight), _COLUMNS), weight.split(_COLUMNS), strict=True)
        }

    def __call__(self, hidden: Tensor, count: int) -> tuple[Tensor, Tensor]:
        best, total = torch.full((len(hidden), count), -torch.inf), torch.zeros(len(hidden))
        tokens = torch.zeros_like(best, dtype=torch.int32)
        for first, project in self.parts.items():
            _launch(_scan_logits, project(hidden), first, best, tokens, total)
        return best - best[:, :1] - total.log()[:, None], tokens


@compiled(parallel=True)
def _scan_logits(logits: Array, first: int, best: Array, tokens: Array, total: Array) -> None:
    """Update each row's best logits, and its sum of exponentials relative to the very best."""
    last = best.shape[1] - 1
    for row in prange(len(logits)):
        x, old_top = logits[row], best[row, 0]
        for start in range(0, len(x), _BLOCK):
            block, bar, above = x[start : start + _BLOCK], best[row, last], False
            for i in range(len(block)):
                above |= widen(block[i]) > bar
            for i in range(len(block) if above else 0):
                value, place = widen(block[i]), last
                if value > best[row, last]:
                    while place > 0 and value > best[row, place - 1]:
                        best[row, place], tokens[row, place] = best[row, place - 1], tokens[row, place - 1]
                        place -= 1
                    best[row, place], tokens[row, place] = value, first + start + i
        top, powers = best[row, 0], np.empty(logits.shape[1], f32)
        for i in range(len(x)):
            powers[i] = exp(widen(x[i]) - top)
        total[row] = total[row] * exp(old_top - top) + sum_of(powers)


def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    """Round each row to bytes, with 128 for zero, and return them with the row's scale."""
    codes, scales = torch.empty_like(x, dtype=torch.uint8), torch.empty(len(x))
    _launch(_quantize, x, codes, scales)
    return codes, scales


@compiled(parallel=True)
def _quantize(x: Array, codes: Array, scales: Array) -> None:
    for row in prange(len(x)):
        # Magnitudes order as their bits do, and an integer maximum vectorizes.
        top = f32(1e-20).view(np.int32)
        for i in range(x.shape[1]):
            top = max(top, f32(abs(widen(x[row, i]))).view(np.int32))
        scales[row] = np.int32(top).view(f32) / f32(127)
        inverse = f32(1) / scales[row]
        for i in range(x.shape[1]):
            codes[row, i] = np.int32(widen(x[row, i]) * inverse + f32(128.5))


def rescale(product: Tensor, scales: Tensor, bias: Tensor) -> None:
    """Undo `quantize` on the rows of a product, in place, and add the bias."""
    _launch(_rescale, product, scales, bias)


@compiled(parallel=True)
def _rescale(product: Array, scales: Array, bias: Array) -> None:
    for row in prange(len(product)):
        x, scale = product[row], scales[row]
        for i in range(len(x)):
            x[i] = narrow(widen(x[i]) * scale + bias[i], x)
