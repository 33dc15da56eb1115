"""Features of each MT word for `ok_prob`, from word vectors, on a scale that is much the same for every encoder."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ...nn.device import upload
from ...text.lists import lengths_of
from ..vectors import SIDES, Vectors, mask_of, padded
from .contrast import Contrast, columns
from .surface import SURFACE_WIDTH
from .traits import TRAITS

# The columns of `split_words` that the evidence needs, beside the encoder's.
SPELLING = ["surface", *(f"{side}_traits" for side in SIDES)]
_SHARPNESS = 10


def layers_read(layer: int) -> list[int]:
    """Low layers tell whether two words are the same, and high ones whether they play the same part."""
    return [layer, layer // 2, 0]


def layers_probed(layer: int) -> list[int]:
    return layers_read(layer)[:2]


def own_vectors(vectors: Vectors, layer: int) -> Tensor:
    """The MT words' vectors as they are, [rows, MT words, 2 * width], for networks fitted to this very encoder."""
    return torch.cat([vectors.layers[each][:, : vectors.widths[0]] for each in layers_probed(layer)], 2)


def evidence(vectors: Vectors, layer: int, rows: pa.Table) -> Tensor:
    """Computes the features [rows, MT words, features]. New ones go last, so that earlier fits still apply."""
    (n, s, _), real = vectors.widths, vectors.real
    mt, _, ref = real.split(vectors.widths, 1)
    units = [_standardized(vectors.layers[each], real) for each in layers_read(layer)]
    # [layers, rows, words, words]
    cosines = torch.stack([unit @ unit.mT for unit in units]).masked_fill_(~(real[:, :, None] & real[:, None]), -1)
    traits = np.hstack([_table(rows[f"{side}_traits"], len(TRAITS)) for side in SIDES])
    pieces = np.hstack([padded(rows[f"{side}_pieces"].combine_chunks()) for side in SIDES])
    contrast = Contrast(upload(traits, real.device), upload(pieces, real.device), real, vectors.widths)
    _, to_source, to_ref = (cosines[0, :, :n] + cosines[1, :, :n]).split(vectors.widths, 2)
    nearest = [to_ref.argmax(2) + n + s, (to_ref - 4 * ~contrast.lost[:, None]).argmax(2) + n + s]
    partners = torch.stack([*nearest, to_source.argmax(2) + n], 2)

    # The layers pass as more rows.
    layered = cosines.flatten(0, 1), real.repeat(len(units), 1), vectors.widths
    place, count = torch.arange(n, device=mt.device), mt.sum(1, keepdim=True)
    ref_count = ref.sum(1, keepdim=True)
    return torch.cat(
        [
            upload(_table(rows["surface"], SURFACE_WIDTH), mt.device),
            columns([place / count, place == 0, place == count - 1, count.log(), (count / ref_count).log()]),
            *_matches(*layered).chunk(len(units)),
            *_triangles(*layered, partners.repeat(len(units), 1, 1)).chunk(len(units)),
            # How far its context has moved a word's vector.
            columns([(units[at][:, :n] * units[at - 1][:, :n]).sum(2) for at in range(len(units))]),
            columns([((nearest[1] - n - s) / ref_count - place / count).abs(), nearest[0] == nearest[1]]),
            contrast.features(partners),
        ],
        2,
    )


def _table(column: pa.ChunkedArray, width: int) -> np.ndarray:
    """Pads flat lists of `width` numbers a word to [rows, words, width]."""
    lists = column.combine_chunks()
    real, values = mask_of(lengths_of(lists) // width), np.asarray(lists.flatten())
    table = np.zeros((*real.shape, width), values.dtype)
    table[real] = values.reshape(-1, width)
    return table


def _standardized(vectors: Tensor, real: Tensor) -> Tensor:
    """Unit vectors, once each dimension has mean 0 and variance 1 in the row.

    Raw cosines differ from one encoder to the next mostly by a shared direction and a few outsized dimensions.
    """
    weights = (real / real.sum(1, keepdim=True))[:, None]
    centred = (vectors - weights @ vectors).mul_(real[..., None])
    return normalize(centred.mul_((weights @ centred.square()).add_(1e-8).rsqrt_()), dim=2)


def _matches(cosines: Tensor, real: Tensor, widths: list[int]) -> Tensor:
    """How well each MT word is matched in the reference and in the source."""
    (n, s, _), (mt, src, ref) = widths, real.split(widths, 1)
    with_ref, ref_partner = _alignment(cosines[:, :n, n + s :], mt, ref)
    with_source, source_partner = _alignment(cosines[:, :n, n : n + s], mt, src)
    # How closely the reference itself follows the source says what a difference from it is worth.
    between = cosines[:, n + s :, n : n + s]
    ref_support, source_support = between.amax(2), between.amax(1)
    support = [
        *(ref_support.gather(1, ref_partner), source_support.gather(1, source_partner)),
        *(_mean(ref_support, ref), _mean(source_support, src)),
        between.flatten(1).gather(1, ref_partner * s + source_partner),
    ]
    return columns([*with_ref, *with_source, *support])


def _triangles(cosines: Tensor, real: Tensor, widths: list[int], partners: Tensor) -> Tensor:
    """Whether the reference's word renders the source better than the MT's does. A synonym does it as well."""
    (n, s, _), (_, src, ref), own = widths, real.split(widths, 1), cosines[:, : widths[0]]
    to_mt, to_source, to_ref = cosines.split(widths, 2)
    (support, origin), in_mt, in_ref = to_source.max(2), to_mt.amax(2), to_ref.amax(2)

    def of(values: Tensor, words: Tensor) -> Tensor:
        return values.gather(1, words.flatten(1)).view_as(words)

    in_reference, in_source, near = partners[..., :2], partners[..., 2:], own.gather(2, partners)
    theirs, uncovered = of(support, in_reference), (in_ref - in_mt)[:, n : n + s].clamp(min=0)
    others = [
        (to_source[:, :n] * src[:, None]).sum(2) / src.sum(1, keepdim=True),
        (to_ref[:, :n] * ref[:, None]).sum(2) / ref.sum(1, keepdim=True),
        pad(own.diagonal(-1, 1, 2), (1, 0), value=1),  # the word before
        (own[:, :, :n] - 2 * torch.eye(n, device=own.device)).amax(2).clamp(min=-1),  # the likest other MT word
        _mean(uncovered, src),
        uncovered.amax(1, keepdim=True),
    ]
    leads = theirs - own.gather(2, of(origin, in_reference) + n), of(in_ref, in_source) - near[..., 2:]
    return torch.cat([near, theirs, *leads, of(in_mt, in_reference), columns(others)], 2)


def _alignment(cosines: Tensor, mt: Tensor, other: Tensor) -> tuple[list[Tensor], Tensor]:
    """How well each MT word is matched in the other text, and its best partner there."""
    best, partner = cosines.max(2)
    best_of_other = cosines.amax(1)
    scores = (cosines * _SHARPNESS).masked_fill_(~(mt[:, :, None] & other[:, None]), -1e4)
    chooses, is_chosen = scores.softmax(2), scores.softmax(1) * other[:, None]
    place = torch.arange(mt.shape[1], device=mt.device) / mt.sum(1, keepdim=True)
    return [
        best,
        best_of_other.gather(1, partner) - best,  # how much better the partner suits another word
        (chooses * is_chosen).sum(2),
        chooses.amax(2),
        is_chosen.sum(2).log1p(),
        (partner / other.sum(1, keepdim=True) - place).abs(),
        (partner - pad(partner, (1, -1), value=-1) - 1).abs().log1p(),  # the jump from the last word's partner
        _mean(best_of_other, other),
    ], partner


def _mean(values: Tensor, real: Tensor) -> Tensor:
    return (values * real).sum(1, keepdim=True) / real.sum(1, keepdim=True)
