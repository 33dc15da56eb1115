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
from .windows import Window, windows

_FAULTS = pa.array([None, Reason.TOO_LONG, Reason.EMPTY, Reason.MT_EMPTY], pa.string())
_SIDES, _WORDS = ("mt", "src", "ref"), pa.list_(pa.string())
_splitter = lru_cache(maxsize=16)(Splitter)


def split_words(rows: pa.Table, settings: Settings, whole: bool = False) -> pa.Table:
    """Splits the three texts into words, and adds the TER tags, the encoder's input and the spelling's features.

    A row that is too long for the encoder gets `windows`. It gets a `reason` instead if rows must be `whole`, as a
    build's must, since training takes no longer ones.
    """
    join, spans, words = joiner_for(settings), {}, {}
    for side, language in _languages(settings).items():
        texts = rows[side].to_pylist()
        spans[side] = (at_spaces if settings.pretokenized else _splitter(language))(texts)
        words[side] = words_at(texts, spans[side])
    joint, (src, mt, ref) = join(words), map(lengths_of, words.values())
    long, cuts = lengths_of(joint["joint_ids"]) > join.longest, {}
    for at in [] if whole or settings.translator else np.flatnonzero(long & (src * ref * mt > 0)).tolist():
        texts = [words[side][at].as_py() for side in _SIDES]
        pieces = [joint[f"{side}_pieces"][at].as_py() for side in _SIDES]
        cuts[at] = [one for one in windows(texts, pieces, join.longest - 1 - len(_SIDES)) if texts[0][one.owned[0]]]
        long[at] = not cuts[at]
    faults = np.select([long, src * ref == 0, mt == 0], [1, 2, 3])
    # Some later steps take time with the square of a row's length.
    kept = {
        side: lists_of(each.filter(faults == 0).flatten(), lengths_of(each) * (faults == 0))
        for side, each in words.items()
    }
    made = _described(kept, joint, settings)
    parts = _windows(made, cuts, settings)
    return with_columns(made, reason=_FAULTS.take(faults), mt_spans=spans["mt"], windows=parts)


def _languages(settings: Settings) -> dict[str, str]:
    return {"src": settings.src_lang, "mt": settings.tgt_lang, "ref": settings.tgt_lang}


def _described(words: dict[str, pa.ListArray], joint: dict[str, pa.ListArray], settings: Settings) -> pa.Table:
    named = {f"{side}_words": each for side, each in words.items()}
    made = pa.table(named | ter_columns(words["mt"], words["ref"]) | joint)
    described = {f"{side}_traits": traits(words[side], language) for side, language in _languages(settings).items()}
    return with_columns(made, surface=surface(made), **described)


def _windows(rows: pa.Table, cuts: dict[int, list[Window]], settings: Settings) -> pa.ListArray:
    """Each row's windows, described as rows are, with the MT words that they own and their first reference word."""
    found, parts = [(at, window) for at, each in cuts.items() for window in each], rows[:0]
    if found:
        words = {
            side: pa.array([rows[f"{side}_words"][at].values[one.read[text]].to_pylist() for at, one in found], _WORDS)
            for text, side in enumerate(_SIDES)
        }
        parts = _described(words, joiner_for(settings)(words), settings).select(rows.column_names)
    places = np.array([(one.inner(0).start, one.inner(0).stop, one.read[2].start) for _, one in found], np.int64)
    parts = with_columns(parts, **dict(zip(("start", "stop", "ref_start"), places.reshape(-1, 3).T, strict=True)))
    counts = np.bincount(np.array([at for at, _ in found], np.int64), minlength=len(rows))
    columns = [column.combine_chunks() for column in parts.columns]
    return lists_of(pa.StructArray.from_arrays(columns, parts.column_names), counts)
