"""Source-MT links to train on, found through the post-edit or reference as a pivot."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa
import torch
from scipy.optimize import linear_sum_assignment
from torch.nn.functional import normalize

from ...schemas.errors import WordqeError
from ...schemas.settings import Model, Precision, Settings
from ...workers.labels.joint import Joiner
from ...workers.labels.vectors import WordEncoder
from ...workers.nn.batches import Integers, TokenBudget
from ...workers.nn.device import DTYPES
from ...workers.nn.hub import pretrained
from ...workers.nn.linear import Arithmetic
from ...workers.text.lists import lengths_of
from .instances import Floats, Instance, Links

_WORDS = pa.list_(pa.string())


class Linker:
    def __init__(self, encoder: Model, layer: int, device: torch.device, precision: Precision) -> None:
        self.settings = Settings(
            src_lang="und",
            tgt_lang="und",
            translator=None,
            similarity=None,
            encoder=encoder,
            layer=layer,
            precision=precision,
        )
        if layer > (layers := pretrained("AutoConfig", encoder).num_hidden_layers):
            raise WordqeError(f"{encoder.name} has {layers} layers, so `link_layer` can't be {layer}")
        self.join, self.budget = Joiner(self.settings), TokenBudget(device)
        self.encoder = WordEncoder(self.settings, Arithmetic(device, DTYPES[precision]))

    @torch.inference_mode()
    def __call__(self, rows: Sequence[Instance]) -> list[Instance]:
        """Adds links to the rows that lack them. A row with an empty or over-long text gets none."""
        rows = [*rows]
        lacking = [
            at
            for at, row in enumerate(rows)
            if row.links is None and row.ref is not None and all(map(len, (row.ref, row.src, row.mt)))
        ]
        words = {side: pa.array([getattr(rows[at], side) for at in lacking], _WORDS) for side in ("src", "mt", "ref")}
        joints = pa.table(self.join(words) | {"at": np.array(lacking, np.int64)})
        joints = joints.filter(lengths_of(joints["joint_ids"].combine_chunks()) <= self.join.longest)

        def link(batch: Integers) -> None:
            table = joints.take(batch)
            taken = table["at"].to_pylist()
            vectors = self.encoder(table, self.settings.order, [self.settings.layer])
            mt, src, ref = normalize(vectors.layers[self.settings.layer], dim=2).split(vectors.widths, 1)
            for at, of_mt, of_src in zip(taken, (mt @ ref.mT).cpu().numpy(), (src @ ref.mT).cpu().numpy(), strict=True):
                row, pivot = rows[at], cast(Sequence[str], rows[at].ref)
                source = aligned(of_src[: len(row.src), : len(pivot)], row.src, pivot)
                rows[at] = row._replace(links=through_pivot(source, of_mt[: len(row.mt), : len(pivot)]))

        list(self.budget.map(link, lengths_of(joints["joint_ids"].combine_chunks())))
        return rows


def through_pivot(source: Links, mt: Floats) -> Links:
    """Links source and MT words that share a pivot word. `source` is links, `mt` cosines: [words, pivot words]."""
    matched = np.zeros(mt.shape, bool)
    matched[linear_sum_assignment(mt, maximize=True)] = True
    links: Links = source @ matched.T
    return links


def aligned(cosines: Floats, source: Sequence[str], pivot: Sequence[str]) -> Links:
    """Links words that are each other's nearest, and then a word to its nearest if its neighbour is linked to that.

    The second step joins "train station" to "Bahnhof". It leaves punctuation out.
    """
    forward, backward = (cosines == cosines.max(axis, keepdims=True) for axis in (1, 0))
    mutual = forward & backward
    around = np.pad(mutual, 1)
    above, beside = around[:-2, 1:-1] | around[2:, 1:-1], around[1:-1, :-2] | around[1:-1, 2:]
    rows, columns = ([any(map(str.isalnum, word)) for word in text] for text in (source, pivot))
    words = np.outer(rows, columns)
    links: Links = mutual | (words & ((forward & above) | (backward & beside)))
    return links
