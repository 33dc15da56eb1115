"""`mt_logprob`: the translator's log-probabilities of its subwords, shared out among the words of its translation."""

from difflib import SequenceMatcher

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.columns import DATA, with_columns
from ...schemas.settings import Settings
from ..text.lists import Integers, bounds_of, lengths_of, lists_of, starts_of, values_of
from ..text.subwords import Subwords
from .prompts import prompt_for


def with_log_probs(rows: pa.Table, settings: Settings) -> pa.Table:
    """The labelled rows with `mt_logprob`. Those of an earlier dataset keep theirs, unless their words have changed."""
    found = pa.nulls(len(rows), DATA.field("mt_logprob").type)
    if "output_ids" in rows.column_names:
        found = word_log_probs(rows, prompt_for(settings).targets)
    elif "mt_logprob" in rows.column_names:
        same = pc.equal(*(pc.list_value_length(rows[name]) for name in ("mt_logprob", "mt_words")))
        found = pc.if_else(same, rows["mt_logprob"], found)
    return with_columns(rows, mt_logprob=found)


def word_log_probs(rows: pa.Table, subwords: Subwords) -> pa.ListArray:
    """Sums `output_log_probs` over each of `mt_words`. A subword that spans two words is shared by its characters.

    A subword without characters, such as a lone space, counts for what follows it. The sentence's end counts for none.
    """
    ids, log_probs, words = (rows[name].combine_chunks() for name in ("output_ids", "output_log_probs", "mt_words"))
    distinct, places = np.unique(values_of(ids), return_inverse=True)
    texts = lists_of(pa.array([*map(subwords.letters, distinct.tolist())], pa.string()).take(places), lengths_of(ids))
    (widths, written), (word_widths, totals) = _widths(texts), _widths(words)
    bounds = bounds_of(lengths_of(ids))
    for row in np.flatnonzero(written != totals).tolist():
        widths[bounds[row] : bounds[row + 1]] = _aligned(texts[row].as_py(), "".join(words[row].as_py()))
    chances, starts = np.array(log_probs.flatten(), np.float64), starts_of(widths)
    by_character = np.repeat(chances / widths.clip(1), widths)
    silent = (widths == 0) & (starts < totals.cumsum().repeat(lengths_of(ids)))
    np.add.at(by_character, starts[silent], chances[silent])
    return lists_of(np.add.reduceat(by_character, starts_of(word_widths)).astype(np.float32), lengths_of(words))


def _widths(texts: pa.ListArray) -> tuple[Integers, Integers]:
    """The characters of each text, and of each row."""
    widths = np.array(pc.utf8_length(texts.flatten()), np.int64)
    return widths, np.diff(bounds_of(widths)[bounds_of(lengths_of(texts))])


def _aligned(texts: list[str], whole: str) -> Integers:
    """The subwords' widths where they don't spell the translation: one was unknown, or held part of a character."""
    changes = SequenceMatcher(None, "".join(texts), whole, autojunk=False).get_opcodes()
    theirs, ours = zip((0, 0), *((stop, our_stop) for _, _, stop, _, our_stop in changes), strict=True)
    # Rounded down, so that the first bytes of a character count for it.
    stops = np.interp(np.cumsum([*map(len, texts)]), theirs, ours).astype(np.int64)
    return np.asarray(np.diff(stops, prepend=0))
