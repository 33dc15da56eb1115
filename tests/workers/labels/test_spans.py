import random
from itertools import groupby

import numpy as np
import pyarrow as pa
import pytest

from wordqe.schemas.columns import DATA
from wordqe.workers.labels.spans import MAJOR, MINOR, OK, error_spans, sentence_scores, with_spans, word_severities


def words(*counts):
    """Rows of three-letter words, a space apart."""
    rows = [[{"start": 4 * at, "stop": 4 * at + 3} for at in range(count)] for count in counts]
    return pa.array(rows, DATA.field("mt_spans").type)


def spans(*rows):
    return pa.array(rows, DATA.field("error_spans").type)


def test_a_run_ends_with_its_row_and_is_as_bad_as_its_worst_word():
    wrong, major = np.array([[1, 1, 0, 1, 1, 0, 0], [0, 1, 1, 0, 0, 0, 1]], bool)
    assert error_spans(wrong, major, words(4, 0, 2, 1)) == spans(
        [(0, 7, "major"), (12, 15, "minor")], [], [(0, 3, "minor")], []
    )


@pytest.mark.parametrize("counts", [(), (0,), (1,), (3, 0, 9, 1, 1, 14) * 20])
def test_runs_and_severities_are_those_of_a_plain_loop(counts):
    rng = random.Random(0)
    rows = [[rng.choice([OK, OK, MINOR, MINOR, MAJOR]) for _ in range(count)] for count in counts]
    expected, worst = [[] for _ in rows], []
    for row, found in zip(rows, expected, strict=True):
        for wrong, run in groupby(enumerate(row), lambda word: word[1] > OK):
            places, levels = zip(*run, strict=True)
            worst += [max(levels)] * len(levels)
            found += [(4 * places[0], 4 * places[-1] + 3, "major" if MAJOR in levels else "minor")] * wrong
    flat = np.array([level for row in rows for level in row], int)
    chunked = pa.chunked_array([words(5, *counts[:2])[1:], words(*counts[2:])])
    assert error_spans(flat > OK, flat == MAJOR, chunked) == spans(*expected)
    assert word_severities(spans([(0, 9, "major")], *expected)[1:], chunked).tolist() == worst


def test_peoples_spans_may_overlap_cut_words_or_be_empty():
    marked = spans(
        [(9, 14, "Critical"), (1, 9, "minor"), (17, 17, "major"), (19, 20, "major"), (20, 23, "neutral")],
        None,
        [(4, 999, "minor")],
        [],
    )
    found = word_severities(marked, words(6, 1, 2, 1)).tolist()
    assert found == [MINOR, MINOR, MAJOR, MAJOR, OK, OK, OK, OK, MINOR, OK]


def test_rows_without_spans_get_them_from_ok_prob():
    rows = pa.table({"mt_spans": words(4, 1), "ok_prob": [[0.5, 0.9, 0.2, 0.4], [0.75]]})
    made = with_spans(rows)
    assert made["error_spans"].combine_chunks() == spans([(0, 3, "minor"), (8, 15, "major")], [])
    # Doubts of 2 in all, and 0.6 more that is major; then a quarter of a word.
    assert made["score"].to_pylist() == pytest.approx([np.exp(-2.3 / 20) * (1 - 0.315**2), np.exp(-0.0125) * 255 / 256])
    assert with_spans(made.drop_columns("ok_prob"))["score"] == made["score"]
    assert len(with_spans(rows[:0])) == 0


def test_the_score_falls_with_more_and_worse_errors_and_is_0_where_all_is_wrong():
    oks = [[1.0] * 9, [0.0] + [1.0] * 8, [0.0] + [1.0] * 8, [0.0] * 3 + [1.0] * 6, [0.0]]
    majors = [[float(row == 2)] * len(each) for row, each in enumerate(oks)]
    scores = sentence_scores(pa.array(oks), pa.array(majors))
    assert (scores[0], scores[-1]) == (1, 0)
    assert (np.diff(scores) < 0).all()
