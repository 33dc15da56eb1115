"""A trained judge's head: from the encoder's states to each word's chances and each row's score."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, gelu, normalize, pad

from ...nn.batches import lengths_of, ranges, starts_of
from ...nn.device import upload
from ..vectors import padded
from .reading import HINTS, Reading

_MATCHES = 7
_VECTOR, _HIDDEN, _REACHES = 64, 128, (1, 2, 4)
_SHARPNESS = 10


@dataclass(frozen=True)
class Layout:
    """Where a batch's words are: each row has its `<s>` and three texts, each padded to its longest in the batch."""

    starts: Tensor  # [rows * words] the first token of each
    real: Tensor  # [rows, words]
    widths: list[int]
    hints: Tensor  # [rows, MT words, HINTS]
    tagged: Tensor  # the MT's words without padding and separators, as indices into [rows * MT words]

    @classmethod
    def of(cls, readings: pa.StructArray, device: torch.device) -> "Layout":
        texts = [padded(readings.field(name)) for name in Reading._fields[1:4]]
        sizes, counts = np.hstack([np.ones((len(readings), 1), np.int64), *texts]), lengths_of(readings.field(1))
        tagged = ranges(np.arange(len(readings)) * texts[0].shape[1], counts - 1)
        hints = np.zeros((*texts[0].shape, HINTS), np.float32)
        hints.reshape(-1, HINTS)[tagged] = np.array(readings.field("hints").flatten()).reshape(-1, HINTS)
        starts, real, hinted, at = (
            upload(part, device) for part in (starts_of(sizes.ravel()), sizes > 0, hints, tagged)
        )
        return cls(starts, real, [text.shape[1] for text in texts], hinted, at)


class Verdicts(NamedTuple):
    """Log-odds that each word is OK and that it is major if wrong, and of each row's score."""

    ok: Tensor
    major: Tensor
    score: Tensor


class JudgeHead(nn.Module):
    """Compares each MT word with its partners in the source and the reference, and then with its neighbours."""

    def __init__(self, width: int, dropout: float = 0) -> None:
        super().__init__()
        self.dropout, self.narrow = nn.Dropout(dropout), nn.Linear(width, _VECTOR)
        self.vectors, self.evidence = nn.Linear(5 * _VECTOR, _HIDDEN), nn.Linear(HINTS + 2 * _MATCHES + 3, _HIDDEN)
        self.context = nn.ModuleList(nn.Linear(4 * _HIDDEN, _HIDDEN) for _ in _REACHES)
        self.words, self.sentence = nn.Linear(_HIDDEN, 2), nn.Linear(_HIDDEN, 1)
        self.penalty = nn.Parameter(torch.tensor([-1.5, 0.5, 2]))  # of the errors expected, the length, and nothing

    def forward(self, states: Tensor, layout: Layout) -> Verdicts:
        tokens = torch.arange(len(states), device=states.device)
        words = embedding_bag(tokens, states.float(), layout.starts, mode="mean").view(*layout.real.shape, -1)[:, 1:]
        real = layout.real[:, 1:]
        keep = real[:, : layout.widths[0], None].float()
        hidden, count = self._compared(words, real, layout) * keep, keep.sum(1)
        for reach, layer in zip(_REACHES, self.context, strict=True):
            around, mean = pad(hidden, (0, 0, reach, reach)), (hidden.sum(1) / count)[:, None].expand_as(hidden)
            context = torch.cat([hidden, around[:, : -2 * reach], around[:, 2 * reach :], mean], 2)
            hidden = (hidden + self.dropout(gelu(layer(context)))) * keep
        ok, major = self.words(hidden).flatten(0, 1)[layout.tagged].unbind(1)
        # As in MQM, a major error costs five minor ones.
        costs = ((-ok).sigmoid() * (1 + 4 * major.sigmoid())).detach()
        expected = keep.new_zeros(keep.numel()).index_copy(0, layout.tagged, costs).view_as(keep).sum(1)
        summed = torch.cat([expected.log1p(), count.log(), torch.ones_like(count)], 1) @ self.penalty
        return Verdicts(ok, major, summed + self.sentence(hidden.sum(1) / count)[:, 0])

    def _compared(self, words: Tensor, real: Tensor, layout: Layout) -> Tensor:
        """[rows, MT words, _HIDDEN], from all of the rows' word vectors."""
        # Raw cosines are ruled by a shared direction and a few outsized dimensions, so each row is standardized.
        weights = (real / real.sum(1, keepdim=True))[:, None]
        centred = (words - weights @ words) * real[..., None]
        mt, src, ref = normalize(centred * (weights @ centred.square() + 1e-8).rsqrt(), dim=2).split(layout.widths, 1)
        own, *others = self.narrow(self.dropout(words.tanh())).split(layout.widths, 1)
        in_mt, in_src, in_ref = real.split(layout.widths, 1)
        # How closely the reference itself follows the source says what a difference from it is worth.
        between = (src @ ref.mT).where(in_src[:, :, None] & in_ref[:, None], -1)
        vectors, evidence = [own], [layout.hints * 2 - 1]
        for text, inside, narrow, support in zip(
            (src, ref), (in_src, in_ref), others, (between.amax(2), between.amax(1)), strict=True
        ):
            chooses, matches = _matches(mt @ text.mT, in_mt, inside, support)
            partner = chooses @ narrow
            vectors += own * partner, (own - partner).abs()
            evidence.append(matches)
        place, count = torch.arange(in_mt.shape[1], device=words.device), in_mt.sum(1, keepdim=True)
        sizes = place / count, count.log() - 3, (count / in_ref.sum(1, keepdim=True)).log()
        evidence.append(torch.stack(torch.broadcast_tensors(*sizes), 2))
        return gelu(self.vectors(self.dropout(torch.cat(vectors, 2))) + self.evidence(torch.cat(evidence, 2)))


def _matches(cosines: Tensor, mt: Tensor, other: Tensor, support: Tensor) -> tuple[Tensor, Tensor]:
    """Each MT word's weights over the other text's words, and _MATCHES figures on how well those suit it."""
    cosines = cosines.where(mt[:, :, None] & other[:, None], -1e3)
    chooses, is_chosen = (cosines * _SHARPNESS).softmax(2), (cosines * _SHARPNESS).softmax(1) * other[:, None]
    best, best_of_other = cosines.amax(2).clamp(-1), cosines.amax(1) * other
    place = torch.arange(other.shape[1], device=mt.device).expand_as(support)
    rival, supported, partner = (chooses @ torch.stack([best_of_other, support, place], 2)).unbind(2)
    jump = (partner - pad(partner, (1, -1), value=-1) - 1).abs().log1p()
    covered = (best_of_other.sum(1) / other.sum(1))[:, None].expand_as(best)
    figures = best, rival - best, supported, covered, (chooses * is_chosen).sum(2) / 2, is_chosen.sum(2).log1p() / 2
    return chooses, torch.stack([*(4 * each - 2 for each in figures), jump - 1], 2)
