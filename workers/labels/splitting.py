"""The text stage before labelling: splits rows into words, and makes from them all that needs no device."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from ...schemas.columns import Reason, with_columns
from ...schemas.settings import Settings
from ..text.lists import lengths_of, lists_of
from ..text.words import Splitter, at_spaces, words_at
from .edits import ter_columns
from .joint import joiner_for
from .judge.surface import surface
from .judge.traits import traits

_FAULTS = pa.array([None, Reason.TOO_LONG, Reason.EMPTY, Reason.MT_EMPTY], pa.string())
_splitter = lru_cache(maxsize=16)(Splitter)


def split_words(rows: pa.Table, settings: Settings) -> pa.Table:
    """Splits the three texts into words, and adds the TER tags, the encoder's input and the spelling's features."""
    join, spans, words = joiner_for(settings), {}, {}
    languages = {"src": settings.src_lang, "mt": settings.tgt_lang, "ref": settings.tgt_lang}
    for side, language in languages.items():
        texts = rows[side].to_pylist()
        spans[side] = (at_spaces if settings.pretokenized else _splitter(language))(texts)
        words[side] = words_at(texts, spans[side])
    joint, (src, mt, ref) = join(words), map(lengths_of, words.values())
    faults = np.select([lengths_of(joint["joint_ids"]) > join.longest, src * ref == 0, mt == 0], [1, 2, 3])
    # Some later steps take time with the square of a row's length.
    kept = {
        f"{side}_words": lists_of(each.filter(faults == 0).flatten(), lengths_of(each) * (faults == 0))
        for side, each in words.items()
    }
    tags = ter_columns(kept["mt_words"], kept["ref_words"])
    made = pa.table({"reason": _FAULTS.take(faults), **kept, "mt_spans": spans["mt"], **tags, **joint})
    described = {f"{side}_traits": traits(kept[f"{side}_words"], language) for side, language in languages.items()}
    return with_columns(made, surface=surface(made), **described)
