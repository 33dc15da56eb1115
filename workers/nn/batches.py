"""Sequences of different lengths, laid end to end with no padding, and cut into batches by a token budget."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
import torch

from ..text.lists import Integers as Integers
from ..text.lists import lengths_of as lengths_of
from ..text.lists import lists_of as lists_of
from ..text.lists import ranges as ranges
from ..text.lists import starts_of as starts_of
from ..text.lists import values_of as values_of
from .device import upload

Progress = Callable[[float], None]  # is told the share of the work that is done
T = TypeVar("T")


def longest_first(lengths: Integers) -> Integers:
    return np.argsort(-lengths, kind="stable")


@dataclass(frozen=True)
class Packed:
    """One batch of sequences on the device."""

    ids: torch.Tensor  # [tokens]
    positions: torch.Tensor  # [tokens]
    starts: torch.Tensor  # [sequences]
    lengths: torch.Tensor  # [sequences]
    host_lengths: Integers

    @classmethod
    def of(cls, sequences: pa.ListArray, device: torch.device) -> "Packed":
        lengths = lengths_of(sequences)
        parts = values_of(sequences), ranges(np.zeros_like(lengths), lengths), starts_of(lengths), lengths
        ids, positions, starts, on_device = (upload(part, device) for part in parts)
        return cls(ids, positions, starts, on_device, lengths)


@dataclass(frozen=True)
class BeamRows:
    """The beams that go through the network in one step. A sentence's beams are neighbours."""

    slot: torch.Tensor  # [rows]; rows that only fill the shape have the spare slot
    beam: torch.Tensor  # [rows]
    position: torch.Tensor  # [rows]
    token: torch.Tensor  # [rows]
    start: torch.Tensor  # [slots] the sentence's first row
    width: torch.Tensor  # [slots] its number of rows; 0 when it sits this step out


class TokenBudget:
    """Cuts work into batches of at most so many tokens. The limit halves for good when memory runs out."""

    def __init__(self, device: torch.device) -> None:
        # A GPU wants many rows to fill it; a CPU wants the activations to stay in its cache.
        self.tokens = 32768 if device.type == "cuda" else 1536

    def map(
        self, work: Callable[[Integers], T], lengths: Integers, progress: Progress | None = None
    ) -> Iterator[tuple[Integers, T]]:
        """Call `work` on the indices of sequences of similar length, and yield them with its result."""
        waiting = longest_first(lengths)
        while len(waiting):
            batch = waiting[: max(1, np.searchsorted(lengths[waiting].cumsum(), self.tokens, side="right"))]
            try:
                result = work(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.tokens = int(lengths[batch].sum()) // 2
                continue
            waiting = waiting[len(batch) :]
            if progress:
                progress(1 - lengths[waiting].sum() / lengths.sum())
            yield batch, result
