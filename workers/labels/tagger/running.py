"""A trained judge's pass on the device, in a build."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ....schemas.columns import with_columns
from ....schemas.errors import WordqeError
from ....schemas.settings import Model, Settings
from ...nn import architectures, hub
from ...nn.batches import Integers, Packed, Progress, TokenBudget, lengths_of, lists_of, ranges, starts_of
from ...nn.linear import Arithmetic
from ...nn.overflow import reason_unless
from ...nn.trained import HEADS, WEIGHTS, Traits, check_trained, read_tensors
from .head import JudgeHead, Layout
from .reading import reader_for
from .verdicts import graded, pooled


def check_judge(folder: Model) -> Traits:
    """Refuses a model that is no judge, without loading its weights."""
    if not (traits := check_trained(folder.name)).judge:
        raise WordqeError(f'{folder.name}: this model doesn\'t read the reference; train one with method = "judge"')
    reader_for(folder)
    return traits


class Tagger:
    """Runs a trained judge, whose encoder need not be the build's."""

    @torch.inference_mode()
    def __init__(self, folder: Model, arithmetic: Arithmetic) -> None:
        self.traits, self.device, self.budget = check_judge(folder), arithmetic.device, TokenBudget(arithmetic.device)
        network = hub.weights("AutoModel", folder, add_pooling_layer=False)
        self.stack, self.head = architectures.encoder(network, arithmetic), JudgeHead(network.config.hidden_size)
        with hub.loading(folder.name):
            self.head.load_state_dict(read_tensors(Path(folder.name, WEIGHTS), f"{HEADS}judge."))
        self.head.to(self.device).eval()

    @torch.inference_mode()
    def __call__(self, rows: pa.Table, settings: Settings, progress: Progress | None = None) -> pa.Table:
        """Returns rows that have `readings` with the judge's `ok_prob`, `error_spans` and `score`."""
        lists = rows["readings"].combine_chunks()
        chances, counts = self._chances(lists.flatten(), progress), lengths_of(lists)
        further = ranges(starts_of(counts) + 1, counts - 1)
        owners = np.arange(len(rows)).repeat(counts - 1)
        found = pooled(chances.take(starts_of(counts)), chances.take(further), owners)
        # The score rests on every word's chances.
        reason = reason_unless(np.isfinite(found["score"]))
        found = graded(with_columns(found, mt_spans=rows["mt_spans"]), self.traits)
        return with_columns(rows, reason=reason, **{name: found[name] for name in ("ok_prob", "error_spans", "score")})

    def _chances(self, windows: pa.ListArray, progress: Progress | None) -> pa.Table:
        """A row for each list of readings. Its score is their mean, by the MT words that each owns."""
        readings, start, stop = windows.flatten().flatten()
        words, tokens = lengths_of(readings.field("mt_pieces")) - 1, lengths_of(readings.field("ids"))
        ok, major, score = (np.empty(count, np.float32) for count in (words.sum(), words.sum(), len(readings)))

        def judge(batch: Integers) -> list[Tensor]:
            taken = readings.take(batch)
            states = self.stack.encode(Packed.of(taken.field("ids"), self.device))
            return [odds.sigmoid() for odds in self.head(states, Layout.of(taken, self.device))]

        # Listed first, so that copying one batch's chances doesn't hold up the next batch.
        for batch, chances in list(self.budget.map(judge, tokens, progress)):
            at = ranges(starts_of(words)[batch], words[batch])
            ok[at], major[at], score[batch] = (each.cpu().numpy() for each in chances)
        owned, owners = np.subtract(stop, start), np.arange(len(windows)).repeat(lengths_of(windows))
        at, counts = ranges(starts_of(words) + start, owned), np.bincount(owners, owned, len(windows)).astype(np.int64)
        mean = (np.bincount(owners, score * owned, len(windows)) / counts).astype(np.float32)
        return pa.table({"ok_prob": lists_of(ok[at], counts), "major_prob": lists_of(major[at], counts), "score": mean})
