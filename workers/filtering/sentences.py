"""The text stage before the similarity model: whole sentences as its subword ids."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import normalizers

from ...schemas.columns import Reason
from ...schemas.settings import Model, Settings
from ..nn import hub
from ..nn.families import position_count
from ..nn.snapshots import MODULES
from ..text.lists import joined, lengths_of
from ..text.subwords import Subwords


def encode_pairs(rows: pa.Table, settings: Settings) -> pa.Table:
    """Tokenizes `src` and `ref`. A side that is too long is cut short, and gives its row a `reason`."""
    assert settings.similarity
    tokenizer = tokenizer_of(settings.similarity)
    ids = tokenizer(pa.concat_arrays([rows[side].combine_chunks().cast(pa.string()) for side in ("src", "ref")]))
    fits = np.maximum(*np.split(lengths_of(ids), 2)) <= tokenizer.longest
    src, ref = (pc.list_slice(side, 0, tokenizer.longest) for side in (ids[: len(rows)], ids[len(rows) :]))
    reasons = pc.if_else(fits, pa.scalar(None, pa.string()), Reason.TOO_LONG.value)
    return pa.table({"reason": reasons, "src_ids": src, "ref_ids": ref})


@lru_cache(maxsize=2)
def tokenizer_of(model: Model) -> "SentenceTokenizer":
    return SentenceTokenizer(model)


class SentenceTokenizer:
    """Tokenizes as a sentence-transformers model's files ask. That library can't be imported without torch."""

    def __init__(self, model: Model) -> None:
        options = hub.load(model, [MODULES], _options)
        tokenizer = hub.pretrained("AutoTokenizer", model)
        if options.get("do_lower_case"):
            backend = tokenizer.backend_tokenizer
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [backend.normalizer])])
        self.subwords, self._ends = Subwords(tokenizer), ([tokenizer.cls_token_id], [tokenizer.sep_token_id])
        asked = options.get("max_seq_length") or tokenizer.model_max_length
        self.longest: int = min(asked, position_count(hub.pretrained("AutoConfig", model)))

    def __call__(self, texts: pa.StringArray) -> pa.ListArray:
        return joined(self._ends[0], self.subwords.column(texts), self._ends[1])


def _options(folder: Path) -> Any:
    return next((json.loads(file.read_bytes()) for file in sorted(folder.glob("sentence_*_config.json"))), {})
