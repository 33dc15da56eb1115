"""Which sources are translated by sampling, and the draw of their tokens.

All chance comes from hashes of the source, so a translation depends on neither its batch nor its worker.
"""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ...schemas.settings import Mixture
from ..text.lists import Integers, hashes_of

# A token is drawn from this many of the likeliest. It is more than the widest beam, so a search can share them.
SAMPLED_TOKENS = 16
_ODD = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D  # Products with these spread each bit over the higher ones.
_BITS = 23  # of a draw, so that float32 holds it between 0 and 1


def kinds_and_seeds(sources: pa.StringArray, mixture: Mixture) -> tuple[Integers, Integers]:
    """Each source's place in the mixture, and its seed, which is 0 unless it is sampled."""
    kinds, shares = zip(*mixture, strict=True)
    hashes = hashes_of(sources)
    places = np.cumsum(shares)[:-1].searchsorted(hashes / 2.0**64, "right")
    return places, (hashes.view(np.int64) | 1) * (np.array(kinds) == "sample")[places]


def drawn(log_probs: Tensor, tokens: Tensor, seeds: Tensor, positions: Tensor) -> Tensor:
    """`log_probs` [rows, tokens], in which a row with a seed keeps only one token, drawn by its probability.

    The highest sum with Gumbel noise is such a draw. The noise goes by the token, and not by its rank, so that rounding
    which swaps two ranks changes nothing.
    """
    bits = _mixed(_mixed(seeds + _mixed(positions))[:, None] + tokens) & (1 << _BITS) - 1
    noisy = log_probs - (-((bits + 0.5) / (1 << _BITS)).log()).log()
    # No comparison holds with NaN, so a broken row stays as it is.
    return log_probs.masked_fill((noisy < noisy.amax(1, keepdim=True)) & (seeds != 0)[:, None], -torch.inf)


def _mixed(bits: Tensor) -> Tensor:
    for factor in _ODD:
        bits = bits * factor
        bits = bits ^ (bits >> 32 & 0xFFFFFFFF)
    return bits
