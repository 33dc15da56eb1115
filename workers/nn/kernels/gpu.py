"""The Transformer's steps between matrix products, for GPUs, in Triton."""

from collections.abc import Callable
from typing import Any, cast

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from ..batches import BeamRows, Packed
from .plain import MakeLinear, Norm

_kernel = cast(Callable[[Callable[..., None]], Any], triton.jit)

# A row of logits is scanned as this many interleaved lanes, this many values of each at a time.
_LANES, _DEPTH = 1024, 4


def _block(size: int) -> int:
    return max(16, 1 << (size - 1).bit_length())


def _warps(x: Tensor, queries: int) -> int:
    """The warps for a tile of queries. fp32 has no tensor cores, so its tile needs more threads' registers."""
    return min(8, queries // 4) if x.dtype == torch.float32 else queries // 16


def add_norm(stream: Tensor, update: Tensor | None, norm: Norm, out: Tensor) -> None:
    """Add the update to the stream, and write the normalized stream to `out`."""
    rows, width = stream.shape
    _add_norm[(rows,)](
        stream, update, norm.weight, norm.bias, out, norm.eps, norm.centres, norm.replaces, width, _block(width)
    )


@_kernel
def _add_norm(
    stream: tl.tensor, update: tl.tensor, weight: tl.tensor, bias: tl.tensor, out: tl.tensor, eps: tl.tensor,
    CENTRES: tl.constexpr, REPLACES: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * WIDTH + column, column < WIDTH
    x = tl.load(stream + at, inside, 0.0)
    if update is not None:
        x += tl.load(update + at, inside, 0.0).to(tl.float32)
    centred = x
    if CENTRES:
        centred = tl.where(inside, x - tl.sum(x) / WIDTH, 0.0)
    y = centred * tl.rsqrt(tl.sum(centred * centred) / WIDTH + eps)
    y = y * tl.load(weight + column, inside) + tl.load(bias + column, inside)
    tl.store(stream + at, y if REPLACES else x, inside)
    tl.store(out + at, y, inside)


def attend_packed(qkv: Tensor, batch: Packed, heads: int, offset_bias: Tensor | None) -> Tensor:
    """Self-attention within each sequence."""
    inner, longest = qkv.shape[1] // 3, int(batch.host_lengths.max())
    out, block = qkv.new_empty(len(qkv), inner), 32 if longest <= 96 else 64
    _attend_spans[(len(batch.starts) * heads, triton.cdiv(longest, block))](
        qkv, qkv[:, inner:], out, batch.starts, batch.lengths, batch.starts, batch.lengths, offset_bias,
        3 * inner, 3 * inner, 0, 0 if offset_bias is None else offset_bias.shape[1],
        heads, inner // heads, _block(inner // heads), block, 32, num_warps=_warps(qkv, block), num_stages=2,
    )  # fmt: skip
    return out


def attend_source(query: Tensor, source: Tensor, lengths: Tensor, rows: BeamRows, heads: int) -> Tensor:
    """Attend to the source of each row's sentence. One program serves all of a sentence's beams."""
    out, inner = torch.empty_like(query), query.shape[1]
    _attend_spans[(len(source) * heads, 1)](
        query, source, out, rows.start, rows.width, None, lengths, None, inner, 2 * inner, source.shape[1], 0,
        heads, inner // heads, _block(inner // heads), 16, 32, num_warps=_warps(query, 16), num_stages=1,
    )  # fmt: skip
    return out


@_kernel
def _attend_spans(
    queries: tl.tensor, entries: tl.tensor, out: tl.tensor,
    query_starts: tl.tensor, query_counts: tl.tensor, key_starts: tl.tensor, key_counts: tl.tensor, bias: tl.tensor,
    QUERY_STRIDE: tl.constexpr, ENTRY_STRIDE: tl.constexpr, SLOT_LENGTH: tl.constexpr, OFFSETS: tl.constexpr,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr,
) -> None:  # fmt: skip
    """Attend a span of queries to a span of entries, each a key and a value, with a running softmax."""
    span, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    query_count = tl.load(query_counts + span).to(tl.int32)
    if tl.program_id(1) * QUERIES >= query_count:
        return
    key_count = tl.load(key_counts + span).to(tl.int32)
    key_start = span.to(tl.int64) * SLOT_LENGTH if key_starts is None else tl.load(key_starts + span)
    i, d = tl.program_id(1) * QUERIES + tl.arange(0, QUERIES)[:, None], tl.arange(0, BLOCK)[None, :]
    row, column, wanted = tl.load(query_starts + span) + i, head * WIDTH + d, (i < query_count) & (d < WIDTH)
    query = tl.load(queries + row * QUERY_STRIDE + column, wanted, 0.0)
    top, total = tl.full([QUERIES], -float("inf"), tl.float32), tl.zeros([QUERIES], tl.float32)
    mixed = tl.zeros([QUERIES, BLOCK], tl.float32)
    for first in range(0, key_count, KEYS):
        j = first + tl.arange(0, KEYS)
        at, present = entries + (key_start + j[:, None]) * ENTRY_STRIDE + column, (j[:, None] < key_count) & (d < WIDTH)
        key, value = tl.load(at, present, 0.0), tl.load(at + HEADS * WIDTH, present, 0.0)
        score = tl.dot(query, tl.trans(key), input_precision="ieee")
        if bias is not None:
            pair = (i < query_count) & (j[None, :] < key_count)
            score += tl.load(bias + head * OFFSETS + OFFSETS // 2 + j[None, :] - i, pair, 0.0)
        score = tl.where(j[None, :] < key_count, score, -float("inf"))
        new_top = tl.maximum(top, tl.max(score, 1))
        weight, fade = tl.exp(score - new_top[:, None]), tl.exp(top - new_top)
        mixed = mixed * fade[:, None] + tl.dot(weight.to(value.dtype), value, input_precision="ieee")
        top, total = new_top, total * fade + tl.sum(weight, 1)
    tl.store(out + row * (HEADS * WIDTH) + column, mixed / total[:, None], wanted)


def attend_history(
    qkv: Tensor, history: Tensor, ancestors: Tensor, rows: BeamRows, heads: int, offset_bias: Tensor | None
) -> Tensor:
    """Store each row's key and value, and attend to its own line of ancestors."""
    inner = qkv.shape[1] // 3
    out = qkv.new_empty(len(qkv), inner)
    _attend_history[(len(qkv),)](
        qkv, history, ancestors, rows.slot, rows.beam, rows.position, offset_bias, out,
        history.shape[1], history.shape[2], 0 if offset_bias is None else offset_bias.shape[1],
        heads, inner // heads, _block(heads), _block(inner // heads),
    )  # fmt: skip
    return out


@_kernel
def _attend_history(
    qkv: tl.tensor, history: tl.tensor, ancestors: tl.tensor, slots: tl.tensor, beams: tl.tensor, positions: tl.tensor,
    bias: tl.tensor, out: tl.tensor, LENGTH: tl.constexpr, BEAMS: tl.constexpr, OFFSETS: tl.constexpr,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, HEAD_BLOCK: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    inner: tl.constexpr = HEADS * WIDTH
    row = tl.program_id(0).to(tl.int64)
    slot, beam, position = tl.load(slots + row), tl.load(beams + row), tl.load(positions + row).to(tl.int32)
    head, d = tl.arange(0, HEAD_BLOCK), tl.arange(0, BLOCK)[None, :]
    column, inside = head[:, None] * WIDTH + d, (head[:, None] < HEADS) & (d < WIDTH)
    own, entries = qkv + row * (3 * inner) + column, history + slot * (LENGTH * BEAMS * 2 * inner) + column
    query = tl.load(own, inside, 0.0).to(tl.float32)
    key, value = tl.load(own + inner, inside, 0.0), tl.load(own + 2 * inner, inside, 0.0)
    tl.store(entries + (position * BEAMS + beam) * (2 * inner), key, inside)
    tl.store(entries + (position * BEAMS + beam) * (2 * inner) + inner, value, inside)

    top, total, mixed = tl.sum(query * key, 1), tl.full([HEAD_BLOCK], 1.0, tl.float32), value.to(tl.float32)
    if bias is not None:
        top += tl.load(bias + head * OFFSETS + OFFSETS // 2, head < HEADS, 0.0)
    line = ancestors + (slot * BEAMS + beam) * LENGTH
    ancestor = tl.load(line).to(tl.int32)
    for t in range(position):
        at = entries + (t * BEAMS + ancestor) * (2 * inner)
        key, value = tl.load(at, inside, 0.0), tl.load(at + inner, inside, 0.0)
        ancestor = tl.load(line + t + 1).to(tl.int32)  # fetched a turn early, to hide its latency
        score = tl.sum(query * key, 1)
        if bias is not None:
            score += tl.load(bias + head * OFFSETS + OFFSETS // 2 + t - position, head < HEADS, 0.0)
        new_top = tl.maximum(top, score)
        weight, fade = tl.exp(score - new_top), tl.exp(top - new_top)
        top, total, mixed = new_top, total * fade + weight, mixed * fade[:, None] + weight[:, None] * value
    tl.store(out + row * inner + column, mixed / total[:, None], inside)


def quantize(x: Tensor, rectifies: bool) -> tuple[Tensor, Tensor]:
    """Round each row to fp8, after a ReLU if it `rectifies`, and return the rows with their scales [rows, 1]."""
    codes, scales = torch.empty_like(x, dtype=torch.float8_e4m3fn), torch.empty(len(x), 1, device=x.device)
    _quantize[(len(x),)](x, codes, scales, rectifies, x.shape[1], _block(x.shape[1]))
    return codes, scales


@_kernel
def _quantize(
    rows: tl.tensor, codes: tl.tensor, scales: tl.tensor, RECTIFIES: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * WIDTH + column, column < WIDTH
    x = tl.load(rows + at, inside, 0.0).to(tl.float32)
    if RECTIFIES:
        x = tl.where(x < 0, 0.0, x)  # keeps a NaN
    scale = tl.maximum(tl.max(tl.abs(x)), 1e-20) / 448  # the largest fp8
    tl.store(codes + at, x * (1 / scale), inside)
    tl.store(scales + tl.program_id(0), scale)


class Vocabulary:
    """The output projection, then log-softmax and top-k in one pass over the logits.

    Given the `precise` weights, the projection may be rough. It only draws up a shortlist, which is scored again.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, linear: MakeLinear, precise: Tensor | None = None) -> None:
        self.precise, self.bias = precise, None if precise is None else bias
        # Tensor cores and wide loads need aligned rows, so the vocabulary is filled up with impossible tokens.
        self.size, filler = len(weight), -len(weight) % 128
        self.project = linear(pad(weight, (0, 0, 0, filler)), None if bias is None else pad(bias, (0, filler)))

    def __call__(self, hidden: Tensor, count: int) -> tuple[Tensor, Tensor]:
        logits = self.project(hidden)
        log_probs = torch.empty(len(hidden), count, device=hidden.device)
        tokens = torch.empty_like(log_probs, dtype=torch.int32)
        _best_tokens[(len(hidden),)](
            logits, log_probs, tokens, self.size, logits.shape[1], count, 1 << (count - 1).bit_length(),
            _LANES, _DEPTH, _block(triton.cdiv(self.size, _LANES)),
        )  # fmt: skip
        if self.precise is not None:
            _score_again[(len(hidden),)](
                hidden, self.precise, self.bias, logits, log_probs, tokens,
                logits.shape[1], count, 1 << (count - 1).bit_length(), hidden.shape[1], _block(hidden.shape[1]),
            )  # fmt: skip
        return log_probs, tokens


@_kernel
def _best_tokens(
    logits: tl.tensor, log_probs: tl.tensor, tokens: tl.tensor, SIZE: tl.constexpr, STRIDE: tl.constexpr,
    COUNT: tl.constexpr, COUNT_BLOCK: tl.constexpr, LANES: tl.constexpr, DEPTH: tl.constexpr, TURNS: tl.constexpr,
) -> None:  # fmt: skip
    """Find a row's `COUNT` best tokens. They lie in the `COUNT` lanes with the highest maxima, read twice."""
    row, lane, rank = tl.program_id(0).to(tl.int64), tl.arange(0, LANES), tl.arange(0, COUNT_BLOCK)
    logits += row * STRIDE
    top, total = tl.full([LANES], -1e30, tl.float32), tl.zeros([LANES], tl.float32)
    for first in range(0, SIZE, DEPTH * LANES):
        column = first + tl.arange(0, DEPTH)[:, None] * LANES + lane[None, :]
        x = tl.where(column < SIZE, tl.load(logits + column, column < STRIDE).to(tl.float32), -float("inf"))
        new_top = tl.maximum(top, tl.max(x, 0))
        top, total = new_top, total * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top[None, :]), 0)
    highest = tl.max(top)
    log_total = tl.log(tl.sum(total * tl.exp(top - highest)))

    lanes = tl.zeros([COUNT_BLOCK], tl.int32)
    for place in range(COUNT):
        chosen = tl.argmax(top, 0)
        lanes, top = tl.where(rank == place, chosen, lanes), tl.where(lane == chosen, -float("inf"), top)
    candidate = lanes[:, None] + tl.arange(0, TURNS)[None, :] * LANES
    value = tl.load(logits + candidate, (rank[:, None] < COUNT) & (candidate < SIZE), -float("inf")).to(tl.float32)
    for place in range(COUNT):
        best = tl.max(value)
        token = tl.min(tl.where(value == best, candidate, SIZE - 1))
        tl.store(log_probs + row * COUNT + place, best - highest - log_total)
        tl.store(tokens + row * COUNT + place, token)
        value = tl.where(candidate == token, -float("inf"), value)


@_kernel
def _score_again(
    hidden: tl.tensor, weight: tl.tensor, bias: tl.tensor, logits: tl.tensor, log_probs: tl.tensor, tokens: tl.tensor,
    STRIDE: tl.constexpr, COUNT: tl.constexpr, COUNT_BLOCK: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Replace the rough logits of a row's best tokens with precise ones, and normalize anew."""
    row, rank, d = tl.program_id(0).to(tl.int64), tl.arange(0, COUNT_BLOCK), tl.arange(0, BLOCK)[None, :]
    at, listed = row * COUNT + rank, rank < COUNT
    token, rough = tl.load(tokens + at, listed, 0), tl.load(log_probs + at, listed, -float("inf"))
    vectors = tl.load(weight + token[:, None] * WIDTH + d, listed[:, None] & (d < WIDTH), 0.0).to(tl.float32)
    logit = tl.sum(vectors * tl.load(hidden + row * WIDTH + d, d < WIDTH, 0.0), 1)
    if bias is not None:
        logit += tl.load(bias + token)
    precise = rough + logit - tl.load(logits + row * STRIDE + token)
    others = tl.maximum(1 - tl.sum(tl.exp(rough)), 0.0)
    tl.store(log_probs + at, precise - tl.log(others + tl.sum(tl.exp(precise))), listed)
