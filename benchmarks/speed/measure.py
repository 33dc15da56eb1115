"""Timing an engine in a process of its own, and the arithmetic that no engine can avoid."""

import multiprocessing
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from wordqe.workers.nn.device import DTYPES, best_device, best_precision
from wordqe.workers.nn.linear import Arithmetic

from .workload import ON_GPU

_WARMING = 2048


@dataclass
class Result:
    rate: float  # sentences or pairs a second
    outputs: Any
    note: str = ""
    peak_gib: float = 0
    matrix_rate: float = 0


def timed(count: int, work: Callable[[], Any], note: str = "") -> Result:
    began = time.perf_counter()
    outputs = work()
    if ON_GPU:
        torch.cuda.synchronize()
    return Result(count / (time.perf_counter() - began), outputs, note)


def warmed(count: int, work: Callable[[int], Any]) -> Result:
    """Times `work(count)` after a first call. Every engine gets the same: on a GPU, more than a full batch."""
    work(min(count, _WARMING if ON_GPU else 2))
    return timed(count, lambda: work(count))


def best_batch(count: int, work: Callable[[int, int], Any], sizes: Iterable[int]) -> tuple[int, Result]:
    """The fastest of `work(count, size)`, trying further sizes while they gain."""
    results = {}
    for size in sizes:
        results[size] = warmed(count, lambda count, size=size: work(count, size))
        if (best := max(results, key=lambda size: results[size].rate)) != size:
            break
    results[best].note = f"batch {best} of " + ", ".join(f"{size}: {each.rate:.4g}" for size, each in results.items())
    return best, results[best]


def isolated(engine: Callable[..., Result], *arguments: Any) -> Result:
    """A fresh process gives the engine its own threads, allocator and peak memory."""
    before = matrix_rate()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        result = process.submit(_with_peak, engine, *arguments).result()
    # A shared host's speed drifts, so each engine is set beside what the device could do at the time.
    result.matrix_rate = (before + matrix_rate()) / 2
    return result


def _with_peak(engine: Callable[..., Result], *arguments: Any) -> Result:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    result = engine(*arguments)
    result.peak_gib = result.peak_gib or peak_gib()
    return result


def peak_gib() -> float:
    """Device memory on a GPU, and resident memory otherwise."""
    if ON_GPU:
        return torch.cuda.max_memory_reserved() / 2**30
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**20


def matrix_rate() -> float:
    """Operations a second in a large matrix product, on the best path that this device has."""
    rows, size = (8192, 4096) if ON_GPU else (1024, 1024)
    arithmetic = Arithmetic(best_device(), DTYPES[best_precision()])
    linear = arithmetic.linear(torch.randn(size, size), None)
    x = arithmetic.place(torch.randn(rows, size), arithmetic.dtype)
    return max(timed(20 * 2 * rows * size**2, lambda: [linear(x)[0, 0] for _ in range(20)]).rate for _ in range(5))


def encoder_operations(config: Any, tokens: float, layers: int) -> float:
    width = config.hidden_size
    return 2 * tokens * layers * (4 * width**2 + 2 * width * config.intermediate_size)


def decoding_operations(config: Any, source: float, output: float, beam: int) -> float:
    """Matrix products for one sentence, if the search stopped as soon as its best hypothesis ended."""
    width, t5 = config.d_model, config.model_type == "t5"
    wide, layers = (config.d_ff, config.num_layers) if t5 else (config.decoder_ffn_dim, config.decoder_layers)
    per_layer = 6 * width**2 + 2 * width * wide  # an encoder layer with the source's keys, or a decoder layer without
    return 2 * (
        source * layers * per_layer + (1 + (output - 1) * beam) * (layers * per_layer + width * config.vocab_size)
    )
