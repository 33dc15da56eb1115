"""Batched decoding: sentences join the search as others finish, from one call or from several."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
import psutil
import pyarrow as pa
import torch

from ...schemas.columns import IDS
from ..nn.batches import Integers, Progress, TokenBudget, lengths_of, longest_first
from ..nn.layers import Seq2Seq
from .beam import BEST, BEST_LENGTH, BROKEN, POSITION, WIDTH, Beams
from .steps import Outcome, Report, Steps

# Given the beginning of a hypothesis and its source, whether it is of no use however it goes on.
Hopeless = Callable[[list[int], list[int]], bool]

# Past these, more sentences at once no longer make the matrix products faster.
_MOST_SLOTS = {"cpu": 128, "cuda": 1280}
_CPU_CACHE_BYTES = 5 << 29
# The rest of a GPU's free memory is left to activations and to the encoders.
_GPU_CACHE_SHARE = 0.75
_LONGEST_PREFIX = 2
_IDLE = -1
# Sentences join when one slot in so many is idle.
_COMPANY = 4
# Every so many steps, hypotheses that are so many times as long as their source are looked at for loops.
_LOOK_EVERY, _OVERDUE = 4, 1.5


@dataclass(eq=False)
class _Job:
    """One call's sentences, and the hypotheses found so far."""

    sources: pa.ListArray
    prefix: Sequence[int]
    limits: Integers
    seeds: Integers
    is_hopeless: Hopeless | None
    found: dict[int, Report | None] = field(default_factory=dict)  # [2, length]: tokens, and bits of log-probabilities

    def open(self) -> Integers:
        return np.array([i for i in longest_first(lengths_of(self.sources)).tolist() if i not in self.found], np.int64)


class Decoder:
    """Beam search for any number of sentences, through as many slots as memory allows.

    Threads may search at once. The first in line drives the device, and fills idle slots from the calls behind it.
    """

    def __init__(
        self,
        network: Seq2Seq,
        beam: int,
        source_limit: int,
        target_limit: int,
        margin: float | None = None,
        samples: bool = False,
    ):
        """Sizes the search. The limits count every token of a source, and every token generated after the prefix."""
        self.network, self.beam, self.margin, self.samples = network, beam, margin, samples
        self.source_limit, self.length = source_limit, _LONGEST_PREFIX + target_limit
        self.device = network.decoder.arithmetic.device
        self.budget = TokenBudget(self.device)
        self.most_slots: int | None = None
        self._batch: _Batch | None = None
        self._jobs: list[_Job] = []
        self._line = threading.Condition()
        # With a stream of its own, the search fills the gaps in other threads' work, and they don't wait for its steps.
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream(self.device))

    @torch.inference_mode()
    def search(
        self,
        sources: pa.ListArray,
        prefix: Sequence[int],
        limits: Integers,
        progress: Progress | None = None,
        is_hopeless: Hopeless | None = None,
        seeds: Integers | None = None,
    ) -> tuple[pa.ListArray, pa.ListArray]:
        """Each source's best hypothesis without the prefix, and the log-probability of each of its tokens.

        It ends with EOS unless its limit cut it off. It is null where the network gave scores that are not numbers.
        A search that can only end in a hypothesis that `is_hopeless` may stop early, and give one of those, unscored.
        A decoder that `samples` draws the hypothesis of each source whose seed is not 0.
        """
        if len(sources) and (lengths_of(sources).max() > self.source_limit or len(prefix) + limits.max() > self.length):
            raise ValueError("a source or a limit is longer than this decoder was sized for")
        job = _Job(sources, prefix, limits, 0 * limits if seeds is None else seeds, is_hopeless)
        try:
            with self._line:
                self._jobs.append(job)
                self._line.wait_for(lambda: self._jobs[0] is job)
            with torch.cuda.stream(self._stream) if self._stream else nullcontext():
                self._finish(job, progress)
        finally:
            with self._line:
                self._jobs.remove(job)
                self._line.notify_all()
        found = [job.found[index] for index in range(len(sources))]
        tokens, bits = (pa.array([None if one is None else one[part] for one in found], IDS) for part in range(2))
        return tokens, bits.view(pa.list_(pa.float32()))

    def _finish(self, job: _Job, progress: Progress | None) -> None:
        ceiling = len(job.sources)
        while len(job.found) < len(job.sources):
            slots = self._slots(min(len(job.sources) - len(job.found), ceiling))
            # Taken out while in use, so that after an error all sentences in flight begin again.
            batch, self._batch = self._batch, None
            try:
                if batch is None or batch.slots < slots:
                    del batch
                    batch = _Batch(self, slots)
                while len(job.found) < len(job.sources):
                    batch.advance([*self._jobs])
                    if progress:
                        progress(len(job.found) / len(job.sources))
                self._batch = batch
            except torch.OutOfMemoryError:
                if slots == 1:
                    raise
                ceiling = slots // 2
                # A few sentences that fail say that memory is short now, not that later calls should be as small.
                if slots == self.most_slots:
                    self.most_slots = ceiling

    def _slots(self, sentences: int) -> int:
        if self.most_slots is None:
            stack = self.network.decoder
            cached = (self.length * self.beam + self.source_limit) * 2 * stack.inner * len(stack.layers)
            if self.device.type == "cuda":
                torch.cuda.empty_cache()
                room = int(torch.cuda.mem_get_info(self.device)[0] * _GPU_CACHE_SHARE)
                cached += self.beam * self.network.vocabulary
            else:
                room = min(_CPU_CACHE_BYTES, psutil.virtual_memory().available // 2)
            fitting = room // (cached * stack.arithmetic.dtype.itemsize)
            self.most_slots = max(1, min(fitting, _MOST_SLOTS[self.device.type]))
        return min(self.most_slots, 1 << (sentences - 1).bit_length())


class _Batch:
    """The host's side of a search: which sentence is in which slot, and which ones still wait."""

    def __init__(self, decoder: Decoder, slots: int) -> None:
        beams = Beams(slots, decoder.beam, decoder.length, decoder.network.eos, decoder.margin, decoder.device)
        self.slots = slots
        self.steps = Steps(decoder.network, beams, decoder.source_limit, decoder.budget, decoder.samples)
        self._waiting: dict[_Job, Integers] = {}
        self._sentences: dict[int, tuple[_Job, int]] = {}  # by slot
        self._ticket = np.full(slots, _IDLE)  # counts up as sentences join
        self._width = np.zeros(slots, np.int64)  # live beams, as last reported
        self._overdue = np.zeros(slots, np.int64)  # the position from which a sentence is looked at for a loop
        self._pending: deque[tuple[Integers, Callable[[], Outcome]]] = deque()
        self._joined = self._taken = 0
        self._freed = 0.0  # rows a step, of late

    def advance(self, jobs: list[_Job]) -> None:
        """Admits sentences of these jobs, starts a step, and acts on the oldest step's outcome."""
        self._admit(jobs)
        self._taken += 1
        # The reports are late, so some of the beams that they count have ended. A spare row would be wasted work.
        live = int(self._width.sum() - self.steps.lag * self._freed)
        self._pending.append((self._ticket.copy(), self.steps.start(live, self._taken % _LOOK_EVERY == 0)))
        if len(self._pending) > self.steps.lag:
            ticket, wait = self._pending.popleft()
            self._collect((ticket == self._ticket) & (ticket != _IDLE), *wait())

    def _admit(self, jobs: list[_Job]) -> None:
        self._waiting = {job: self._waiting[job] if job in self._waiting else job.open() for job in jobs}
        idle, waiting = np.flatnonzero(self._ticket == _IDLE), sum(map(len, self._waiting.values()))
        # Newcomers wait for company, because the encoder is slow on a few sentences.
        if not waiting or len(idle) < min(waiting, self.slots // _COMPANY + 1):
            return
        for job, indices in self._waiting.items():
            joining, self._waiting[job] = np.split(indices, [len(idle)])
            slots, idle = np.split(idle, [len(joining)])
            if len(slots):
                sources = job.sources.take(joining)
                self.steps.admit(slots, sources, job.prefix, job.limits[joining], job.seeds[joining])
                self._sentences |= {slot: (job, i) for slot, i in zip(slots.tolist(), joining.tolist(), strict=True)}
                self._ticket[slots], self._width[slots] = self._joined + np.arange(len(slots)), 1
                self._overdue[slots] = lengths_of(sources) * _OVERDUE
                self._joined += len(slots)
        self.steps.put_in_order(self._ticket.argsort())

    def _collect(self, current: npt.NDArray[np.bool_], report: Report, tokens: Report | None) -> None:
        width = report[:, WIDTH]
        self._freed += (self._width[current & (width == 0)].sum() - self._freed) / 2
        self._width[current] = width[current]
        for slot in np.flatnonzero(current & (width == 0)).tolist():
            self._release(slot, None if report[slot, BROKEN] else self._best(slot, report).copy())
        if tokens is None:
            return
        for slot in np.flatnonzero(current & (width > 0) & (report[:, POSITION] > self._overdue)).tolist():
            job, index = self._sentences[slot]
            live = tokens[slot, : width[slot], len(job.prefix) : report[slot, POSITION] + 1]
            # The search's result would be the best that has ended, or would begin with a live one.
            rivals = [*live, best] if len(best := self._best(slot, report)[0]) else live
            if job.is_hopeless and all(job.is_hopeless(one.tolist(), job.sources[index].as_py()) for one in rivals):
                self.steps.abandon(slot)
                self._release(slot, np.stack([live[0], 0 * live[0]]))

    def _best(self, slot: int, report: Report) -> Report:
        return report[slot, BEST:].reshape(2, -1)[:, len(self._sentences[slot][0].prefix) : report[slot, BEST_LENGTH]]

    def _release(self, slot: int, hypothesis: Report | None) -> None:
        job, index = self._sentences.pop(slot)
        job.found[index], self._ticket[slot], self._width[slot] = hypothesis, _IDLE, 0
