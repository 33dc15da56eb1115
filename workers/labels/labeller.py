"""Labels for MT words from one encoder layer: the paper's, by partial transport, and `ok_prob`."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ...schemas.columns import with_columns
from ...schemas.settings import Model, Settings
from ..nn.batches import Integers, Progress, TokenBudget, lengths_of, lists_of, ranges, starts_of
from ..nn.linear import Arithmetic
from ..nn.overflow import reason_unless
from .judge.evidence import SPELLING, evidence, layers_read, own_vectors
from .judge.networks import Parameters, load_parameters, verdicts
from .transport import soft_labels
from .vectors import WordEncoder, mask_of

_READS = ["joint_ids", "mt_pieces", "src_pieces", "ref_pieces", *SPELLING]


class WordLabeller:
    def __init__(self, settings: Settings, arithmetic: Arithmetic) -> None:
        self.encoder, self.budget = WordEncoder(settings, arithmetic), TokenBudget(arithmetic.device)
        self._parameters: dict[Model | None, Parameters] = {}

    def parameters(self, settings: Settings) -> Parameters:
        """Loads these settings' `ok_prob` networks once. Pairs that share an encoder may each have their own."""
        if settings.judge not in self._parameters:
            self._parameters[settings.judge] = load_parameters(settings.judge, self.encoder.device)
        return self._parameters[settings.judge]

    @torch.inference_mode()
    def __call__(self, rows: pa.Table, settings: Settings, progress: Progress | None = None) -> pa.Table:
        """Labels rows that `split_words` made, and returns them with the `ot_` columns, `ok_prob` and `major_prob`."""
        (given, picked, ref_starts), parameters = _unfolded(rows), self.parameters(settings)
        words, tokens = (lengths_of(given[name].combine_chunks()) for name in ("mt_pieces", "joint_ids"))
        (soft, chance, major), index = np.empty((3, words.sum()), np.float32), np.empty(words.sum(), np.int16)

        def label(batch: Integers) -> tuple[Tensor, ...]:
            taken = given.take(batch)
            vectors = self.encoder(taken, settings.order, layers_read(settings.layer))
            features, real = evidence(vectors, settings.layer, taken), vectors.real[:, : vectors.widths[0]]
            chances = verdicts(parameters, settings, features, own_vectors(vectors, settings.layer), real)
            # Last, because the solver may wait for the device.
            return *soft_labels(vectors.cosines(settings.layer), *vectors.lengths(), settings.mass), *chances

        # Listed first, so that copying one batch's labels doesn't hold up the next batch.
        for batch, labels in list(self.budget.map(label, tokens, progress)):
            at, real = ranges(starts_of(words)[batch], words[batch]), mask_of(words[batch])
            soft[at], index[at], chance[at], major[at] = (each.cpu().numpy()[real] for each in labels)
        (soft, index, chance, major), words = (
            (each[picked] for each in (soft, index, chance, major)),
            lengths_of(rows["mt_pieces"].combine_chunks()),
        )
        index += ref_starts
        failing = np.bincount(np.repeat(np.arange(len(rows)), words), ~np.isfinite(soft + chance), len(rows))
        ok = soft.astype(np.float64) > settings.threshold
        flat = {"ot_soft": soft, "ot_ok": ok, "ot_ref_index": index, "ok_prob": chance, "major_prob": major}
        lists = {name: lists_of(values, words) for name, values in flat.items()}
        return with_columns(rows, **lists, reason=reason_unless(failing == 0))


def _unfolded(rows: pa.Table) -> tuple[pa.Table, Integers, Integers]:
    """What the encoder reads: the rows that fit it, and then the windows of the others.

    With those come, for each MT word of `rows`, its place among their words, and the reference word that they start at.
    """
    counts, parts = lengths_of(windows := rows["windows"].combine_chunks()), windows.flatten()
    given = rows.select(_READS)
    if len(parts):
        given = pa.concat_tables([given.filter(counts == 0), pa.Table.from_struct_array(parts).select(_READS)])
    words, whole = lengths_of(given["mt_pieces"].combine_chunks()), np.flatnonzero(counts == 0)
    order = np.append(whole, np.arange(len(rows)).repeat(counts)).argsort(kind="stable")
    start, stop, ref_start = (
        np.append(of_whole, parts.field(name))[order]
        for name, of_whole in (("start", 0 * whole), ("stop", words[: len(whole)]), ("ref_start", 0 * whole))
    )
    return given.combine_chunks(), ranges(starts_of(words)[order] + start, stop - start), ref_start.repeat(stop - start)
