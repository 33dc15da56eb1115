"""Soft labels for MT words: word vectors from one encoder layer, then partial transport to the reference's words."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from ..schemas.errors import WordqeError
from ..schemas.settings import Settings
from . import architectures, hub
from .batches import Integers, Packed, Progress, TokenBudget, lengths_of, ranges, starts_of, values_of
from .device import upload
from .linear import Arithmetic
from .pool import with_columns
from .transport import soft_labels


class Labeller:
    @torch.inference_mode()
    def __init__(self, settings: Settings, arithmetic: Arithmetic) -> None:
        network = hub.weights("AutoModel", settings.encoder, add_pooling_layer=False)
        self.stack = architectures.encoder(network, arithmetic, settings.layer)
        self.device, self.budget = arithmetic.device, TokenBudget(arithmetic.device)

    @torch.inference_mode()
    def __call__(self, rows: pa.Table, settings: Settings, progress: Progress | None = None) -> pa.Table:
        """The rows with the `ot_` columns, from the encoder's input that `text.split_words` made."""
        ids, mt, ref = (rows[name].combine_chunks() for name in ("joint_ids", "mt_pieces", "ref_pieces"))
        words = lengths_of(mt)
        soft, index = np.empty(words.sum(), np.float32), np.empty(words.sum(), np.int16)

        def label(batch: Integers) -> tuple[Tensor, Tensor]:
            cosines = self.cosines(ids.take(batch), mt.take(batch), ref.take(batch))
            counts = (upload(lengths_of(side.take(batch)), self.device) for side in (mt, ref))
            return soft_labels(cosines, *counts, settings.mass)

        # Listed first, so that copying one batch's labels doesn't hold up the next batch.
        for batch, labels in list(self.budget.map(label, lengths_of(ids), progress)):
            at, real = ranges(starts_of(words)[batch], words[batch]), _mask(words[batch])
            soft[at], index[at] = (each.cpu().numpy()[real] for each in labels)
        if not np.isfinite(soft).all():
            raise WordqeError(f"{settings.encoder.name} gave vectors that are not numbers; try --precision fp32")
        offsets = np.append(0, words.cumsum()).astype(np.int32)
        flat = {"ot_soft": soft, "ot_ok": soft.astype(np.float64) > settings.threshold, "ot_ref_index": index}
        return with_columns(rows, **{name: pa.ListArray.from_arrays(offsets, values) for name, values in flat.items()})

    def cosines(self, ids: pa.ListArray, mt_pieces: pa.ListArray, ref_pieces: pa.ListArray) -> Tensor:
        """[sentences, MT words, reference words], zero where padded."""
        batch, mt, ref = Packed.of(ids, self.device), _padded(mt_pieces), _padded(ref_pieces)
        first, stop = starts_of(batch.host_lengths), batch.host_lengths.cumsum()
        # The MT follows the opening token, and the reference ends before the closing one.
        keep = np.concatenate([ranges(first + 1, mt.sum(1)), ranges(stop - 1 - ref.sum(1), ref.sum(1))])
        hidden = self.stack.encode(batch, upload(keep, self.device)).float()
        word_starts = upload(starts_of(np.concatenate([mt.ravel(), ref.ravel()])), self.device)
        vectors = embedding_bag(torch.arange(len(keep), device=self.device), hidden, word_starts, mode="mean")
        mt_vectors, ref_vectors = normalize(vectors).split([mt.size, ref.size])
        return mt_vectors.view(*mt.shape, -1) @ ref_vectors.view(*ref.shape, -1).mT


def _mask(lengths: Integers) -> npt.NDArray[np.bool_]:
    return np.arange(lengths.max()) < lengths[:, None]


def _padded(lists: pa.ListArray) -> Integers:
    mask = _mask(lengths_of(lists))
    padded = np.zeros(mask.shape, np.int64)
    padded[mask] = values_of(lists)
    return padded
