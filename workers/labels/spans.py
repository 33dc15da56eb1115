"""Error spans from words' tags, and words' severities from spans. Flat arrays hold every row's words, in order."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...schemas.columns import DATA, with_columns
from ...schemas.thresholds import OK_PROB_CUT
from ..text.lists import lengths_of, lists_of

OK, MINOR, MAJOR = range(3)
# People also write `critical`, which WMT counts as major. Any other name, such as `neutral`, marks no error.
_NAMES = {MINOR: ["minor"], MAJOR: ["major", "critical"]}
_POINTS = 20  # wrong words, which bring the score down to 1/e
# Far less than MQM's own weight, since a false alarm is mostly taken for a major error.
_MAJOR_EXTRA = 0.5
_ROW_BITS = 32

Lists: TypeAlias = pa.ListArray | pa.ChunkedArray


def error_spans(wrong: NDArray[np.bool_], major: NDArray[np.bool_], mt_spans: Lists) -> pa.ListArray:
    """Each row's runs of wrong words, as the column `error_spans`. A run is major if any of its words is."""
    rows, starts, stops = _flat(mt_spans)
    first, last, is_major = runs(wrong, major, rows)
    kind = DATA.field("error_spans").type
    severity = pc.if_else(is_major, "major", "minor")
    spans = pa.StructArray.from_arrays([starts[first], stops[last], severity], fields=list(kind.value_type))
    return pa.ListArray.from_arrays(np.searchsorted(rows[first], np.arange(len(mt_spans) + 1)), spans, kind)


def runs(
    wrong: NDArray[np.bool_], major: NDArray[np.bool_], rows: NDArray[np.int64]
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.bool_]]:
    """The first and the last word of each run of wrong words, and whether it is major. `rows` has each word's row."""
    joined = wrong[1:] & wrong[:-1] & (rows[1:] == rows[:-1])  # whether a word and the next are in one run
    first, last = np.flatnonzero(wrong & ~np.append(False, joined)), np.flatnonzero(wrong & ~np.append(joined, False))
    majors = np.append(0, np.cumsum(major))
    return first, last, majors[last + 1] > majors[first]


def word_severities(spans: Lists, mt_spans: Lists) -> NDArray[np.int8]:
    """OK, MINOR or MAJOR for each word: the worst of the spans that share a character with it.

    The spans may overlap, and come in any order. An empty one, as marks an omission, touches no word.
    """
    (word_starts, word_stops), (starts, stops) = _places(mt_spans), _places(spans)
    names = pc.utf8_lower(pc.struct_field(pc.list_flatten(spans), "severity"))
    severities = np.full(len(word_starts), OK, np.int8)
    for severity, spelled in _NAMES.items():
        chosen = np.asarray(pc.is_in(names, pa.array(spelled)), bool) & (starts < stops)
        begun = np.searchsorted(np.sort(starts[chosen]), word_stops, "left")
        ended = np.searchsorted(np.sort(stops[chosen]), word_starts, "right")
        severities[begun > ended] = severity
    return severities


def sentence_scores(ok_prob: Lists, major_prob: Lists) -> NDArray[np.float32]:
    """Each row's quality, from 0 to 1. As in MQM, errors add up, and a major one counts for more."""
    doubts, majors = 1 - np.asarray(pc.list_flatten(ok_prob)), np.asarray(pc.list_flatten(major_prob))
    owners, rows = _owners(ok_prob), len(ok_prob)
    points = np.bincount(owners, doubts * (1 + _MAJOR_EXTRA * majors), rows)
    # A short translation has few points even when all of it is wrong.
    wrong = np.bincount(owners, doubts**2, rows) / np.bincount(owners, minlength=rows).clip(1)
    return np.asarray(np.exp(-points / _POINTS) * (1 - wrong**2), np.float32)


def with_spans(rows: pa.Table) -> pa.Table:
    """The rows with `error_spans` and `score`, unless they have them, from `ok_prob` and `major_prob`.

    Dataset format 1 has only `ok_prob`. There, an error counts as major by how sure it is.
    """
    if "score" in rows.column_names and not rows["score"].null_count:
        return rows
    chances = np.asarray(pc.list_flatten(rows["ok_prob"]))
    if "major_prob" in rows.column_names:
        majors = rows["major_prob"]
    else:
        majors = lists_of(np.clip(1 - 2 * chances, 0, 1), lengths_of(rows["ok_prob"].combine_chunks()))
    spans = error_spans(chances <= OK_PROB_CUT, np.asarray(pc.list_flatten(majors)) >= 0.5, rows["mt_spans"])
    return with_columns(rows, error_spans=spans, score=pa.array(sentence_scores(rows["ok_prob"], majors)))


def _owners(lists: Lists) -> NDArray[np.int64]:
    """The row of each item."""
    return np.repeat(np.arange(len(lists)), np.asarray(pc.list_value_length(lists).fill_null(0)))


def _flat(spans: Lists) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int32]]:
    starts, stops = (np.asarray(pc.struct_field(pc.list_flatten(spans), end), np.int32) for end in ("start", "stop"))
    return _owners(spans), starts, stops


def _places(spans: Lists) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Starts and stops on one line, along which the rows lie far apart."""
    rows, starts, stops = _flat(spans)
    return (rows << _ROW_BITS) + starts, (rows << _ROW_BITS) + stops
