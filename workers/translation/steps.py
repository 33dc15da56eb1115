"""The device's side of a search: the beams' cache, and their steps, which a GPU replays as CUDA graphs."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import torch

from ..nn.batches import Integers, Packed, TokenBudget, lengths_of
from ..nn.device import upload
from ..nn.layers import Cache, Seq2Seq
from .beam import Beams
from .sampling import SAMPLED_TOKENS, drawn

Report = npt.NDArray[np.int32]
Outcome = tuple[Report, Report | None]  # `Beams.report` after a step, and `Beams.tokens` if they were asked for

# A GPU is kept so many steps ahead of the outcome that the host reads, so that it never waits for the host.
_GPU_LAG = 2


class Steps:
    def __init__(self, network: Seq2Seq, beams: Beams, source_limit: int, budget: TokenBudget, samples: bool) -> None:
        self.network, self.beams, self.budget, self.device = network, beams, budget, beams.tokens.device
        stack, (slots, beam, length), self.samples = network.decoder, beams.tokens.shape, samples

        def entries(*shape: int) -> list[torch.Tensor]:
            shape = (slots, *shape, 2 * stack.inner)
            return [torch.empty(shape, dtype=stack.arithmetic.dtype, device=self.device) for _ in stack.layers]

        source_lengths = torch.zeros(slots, dtype=torch.int64, device=self.device)
        self.cache = Cache(entries(length, beam), entries(source_limit), source_lengths)
        self.lag = _GPU_LAG if self.device.type == "cuda" else 0
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        if self.lag:
            self._pool, self._capturing = torch.cuda.graph_pool_handle(), torch.cuda.Stream(self.device)

    def admit(
        self, slots: Integers, sources: pa.ListArray, prefix: Sequence[int], limits: Integers, seeds: Integers
    ) -> None:
        """Encode the sources, and run the forced tokens: one row a sentence, and no logits."""

        def encode(indices: Integers) -> None:
            packed = Packed.of(sources.take(indices), self.device)
            encoded = self.network.encoder.encode(packed)
            self.network.decoder.remember(encoded, packed, upload(slots[indices], self.device), self.cache)

        deque(self.budget.map(encode, lengths_of(sources)), maxlen=0)
        on_device = upload(slots, self.device)
        self.beams.admit(on_device, prefix, upload(limits, self.device), upload(seeds, self.device))
        for position in range(len(prefix) - 1):
            self.network.decoder.decode(self.beams.forced_rows(on_device, position), self.beams.ancestors, self.cache)

    def put_in_order(self, slots: Integers) -> None:
        self.beams.order[:-1] = upload(slots, self.device)

    def abandon(self, slot: int) -> None:
        self.beams.score[slot].fill_(-torch.inf)

    def start(self, live: int, with_tokens: bool) -> Callable[[], Outcome]:
        """Start a step for about this many beams, and return a function that waits for its outcome."""
        wanted = [self.beams.report[:-1], self.beams.tokens[:-1]][: 1 + with_tokens]
        if not self.lag:
            self._step(live)
            return partial(_when_ready, None, *wanted)
        # Many beams round down, and the rest wait a step. A few round up, which costs next to nothing.
        count = live // 256 * 256 if live >= 1024 else (max(live, 0) // 128 + 1) * 128
        if count in self._graphs:
            self._graphs[count].replay()
        else:
            self._step(count)  # also compiles the kernels, which a capture can't do
            self._graphs[count] = self._capture(count)
        copies = [each.to("cpu", non_blocking=True, copy=True) for each in wanted]
        ready = torch.cuda.Event(blocking=True)  # Otherwise the wait would spin, on a core that text work needs.
        ready.record()
        return partial(_when_ready, ready, *copies)

    def _step(self, count: int) -> None:
        rows = self.beams.rows(count)
        hidden = self.network.decoder.decode(rows, self.beams.ancestors, self.cache)
        log_probs, tokens = self.network.best_tokens(hidden, SAMPLED_TOKENS if self.samples else self.beams.beam + 1)
        if self.samples:
            log_probs = drawn(log_probs, tokens, self.beams.seed[rows.slot], rows.position)
        self.beams.advance(rows, log_probs, tokens)

    def _capture(self, count: int) -> torch.cuda.CUDAGraph:
        # Not `torch.cuda.graph`, which waits for the device and empties the allocator's cache.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._capturing):
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                self._step(count)
            finally:
                graph.capture_end()
        return graph


def _when_ready(ready: torch.cuda.Event | None, report: torch.Tensor, tokens: torch.Tensor | None = None) -> Outcome:
    if ready:
        ready.synchronize()
    return report.numpy(), None if tokens is None else tokens.numpy()
