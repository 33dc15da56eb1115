"""The paper's grid of mass and threshold, searched on sentences that people have tagged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...schemas.columns import with_columns
from ...schemas.errors import WordqeError
from ...schemas.settings import Settings
from ..labels.splitting import split_words
from ..labels.transport import soft_labels
from ..labels.vectors import Vectors, WordEncoder
from ..nn.batches import Integers, Progress, TokenBudget, lengths_of
from .scores import THRESHOLDS, Numbers, Tags, mcc_by_threshold
from .tag_files import Sentence

MASSES = np.arange(1, 51) / 50


@dataclass(frozen=True)
class Best:
    mass: float
    threshold: float
    mcc: float


def best_of(grid: Numbers) -> Best:
    """Picks the cell with the best MCC. Of those within rounding, it takes the least mass, the quickest to solve."""
    mass, threshold = np.unravel_index(grid.round(4).argmax(), grid.shape)
    return Best(float(MASSES[mass]), float(THRESHOLDS[threshold]), float(grid[mass, threshold]))


def check_complete(sentences: Sequence[Sentence]) -> None:
    for sentence in sentences:
        if missing := [name for name in ("src", "mt", "ref") if name not in sentence.words]:
            raise WordqeError(f"{sentence.where}: has no {missing[0]}; give src, mt and ref, or .src, .mt and .pe")
        if "mt" not in sentence.tags:
            raise WordqeError(f"{sentence.where}: has no tags for its MT words")
        if any(word.split() != [word] for words in sentence.words.values() for word in words):
            raise WordqeError(f"{sentence.where}: a word is empty or holds a space; give each word on its own")


def word_rows(sentences: Sequence[Sentence], settings: Settings) -> pa.Table:
    """Turns sentences into the encoder's input, with their `gold` tags and `place`. Rejected ones are left out."""
    texts = pa.table({name: [" ".join(one.words[name]) for one in sentences] for name in ("src", "mt", "ref")})
    rows = split_words(texts, settings.model_copy(update={"pretokenized": True}), whole=True)
    gold = pa.array([one.tags["mt"] for one in sentences], pa.list_(pa.bool_()))
    return with_columns(rows, gold=gold, place=pa.array(np.arange(len(rows)))).filter(rows["reason"].is_null())


def encoded(
    encoder: WordEncoder, rows: pa.Table, order: str, layers: Sequence[int], progress: Progress | None = None
) -> Iterator[tuple[Integers, Vectors]]:
    """Encodes the rows in batches, and yields each batch's row indices and word vectors."""
    lengths = lengths_of(rows["joint_ids"].combine_chunks())
    return TokenBudget(encoder.device).map(lambda batch: encoder(rows.take(batch), order, layers), lengths, progress)


class Cosines:
    """One layer's cosines for a set of sentences, kept so that every mass is solved from one encoding."""

    def __init__(self) -> None:
        self._sentences: list[tuple[Tensor, list[bool]]] = []

    def add(self, cosines: Tensor, rows: pa.Table) -> None:
        columns = lengths_of(rows["ref_pieces"].combine_chunks()).tolist()
        for matrix, gold, count in zip(cosines, rows["gold"].to_pylist(), columns, strict=True):
            self._sentences.append((matrix[: len(gold), :count], gold))

    def grid(self, masses: Numbers = MASSES, progress: Progress | None = None) -> Numbers:
        """Computes MCC for each mass and threshold, as [masses, THRESHOLDS]."""
        self._sentences.sort(key=lambda one: max(one[0].shape))
        # A GPU's time goes by the passes, and a CPU's by the padding.
        size = 4096 if self._sentences[0][0].is_cuda else 256
        batches = [self._batch(start, size) for start in range(0, len(self._sentences), size)]
        gold: Tags = np.concatenate([tags for _, tags in self._sentences])
        lines = []
        for mass in masses.tolist():
            soft = [soft_labels(cosines, n, m, mass)[0][real] for cosines, n, m, real in batches]
            lines.append(mcc_by_threshold(gold, torch.cat(soft).cpu().numpy(), THRESHOLDS))
            if progress:
                progress(len(lines) / len(masses))
        return np.stack(lines)

    def _batch(self, start: int, size: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        matrices = [matrix for matrix, _ in self._sentences[start : start + size]]
        shapes = torch.tensor([matrix.shape for matrix in matrices], device=matrices[0].device)
        n, m = shapes.amax(0).tolist()
        cosines = torch.stack([pad(matrix, (0, m - matrix.shape[1], 0, n - len(matrix))) for matrix in matrices])
        return cosines, shapes[:, 0], shapes[:, 1], torch.arange(n, device=shapes.device) < shapes[:, :1]
