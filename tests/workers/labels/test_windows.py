"""Rows that are too long for the encoder are labelled in windows."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import tiny
from tests.settings import tiny_settings
from wordqe.workers.labels.edits import ter_tags
from wordqe.workers.labels.splitting import split_words
from wordqe.workers.labels.windows import windows
from wordqe.workers.shard import ShardWorker

TEXT = st.lists(st.tuples(st.integers(0, 200).map(str), st.integers(1, 4)), max_size=150)


@given(st.lists(TEXT, min_size=2, max_size=3).filter(any), st.integers(40, 200))
def test_each_word_is_owned_by_one_window_that_reads_it_and_fits(texts, room):
    words, pieces = ([[word[part] for word in text] for text in texts] for part in (0, 1))
    found = windows(words, pieces, room)
    for number, text in enumerate(texts):
        places = [*range(len(text))]
        assert [at for one in found for at in places[one.read[number]][one.inner(number)]] == places
        assert all(places[one.read[number]] for one in found) or not text
    assert all(sum(sum(each[part]) for each, part in zip(pieces, one.read, strict=True)) <= room for one in found)


@pytest.mark.parametrize("omitted", [slice(0), slice(0, 400), slice(300, 700), slice(600, None)])
def test_a_word_is_read_with_its_context_in_every_text_whatever_the_mt_omits(omitted):
    ref = [*map(str, range(1000))]
    mt, src = [*ref], [f"source {word}" for word in ref]
    del mt[omitted]
    for one in windows([mt, src, ref], [[1] * len(mt), [2] * len(src), [1] * len(ref)], 500):
        for word in map(int, mt[one.owned[0]]):
            around = {*ref[max(word - 25, 0) : word + 25]} & {*mt}
            assert around <= {*ref[one.read[1]]} & {*ref[one.read[2]]}


@pytest.mark.parametrize("omitted", [slice(0, 400), slice(300, 700), slice(600, None)])
def test_words_beside_an_omission_are_read_with_their_own_part_of_the_reference(omitted):
    """Only each tenth word is spelled as in the reference, so no anchor is at the omission. One is by chance."""
    ref = [*map(str, range(1000))]
    mt = [word if word.endswith("5") else f" {word}" for word in ref]
    del mt[omitted]
    spelled = [*mt]
    spelled[omitted.start - 1 if omitted.start else 2] = str(omitted.start + 200)
    for one in windows([spelled, ref, ref], [[1] * len(mt), [1] * 1000, [1] * 1000], 500):
        if owned := {word.strip() for word in mt[one.owned[0]]}:
            assert owned <= {*ref[one.read[2]]}
            assert len(mt[one.read[0]]) > 0.8 * len(ref[one.read[2]])


def test_no_window_holds_a_huge_word():
    assert windows([["a", "b"], ["c"]], [[1, 100], [1]], 100) == []


def test_a_long_row_gets_its_windows_labels_and_the_others_keep_theirs():
    settings, worker = tiny_settings(translator=None, similarity=None, pretokenized=True), ShardWorker()

    def labelled(rows):
        named = [{"id": "", "input": "", "line": 0, "src": src, "mt": mt, "ref": ref} for src, mt, ref in rows]
        return worker.process(pa.Table.from_pylist(named), settings)

    src, ref = map(" ".join, zip(*tiny.pairs(40), strict=True))
    rows = [("my dog", "dein Hund", "mein Hund"), (src, ref.replace("Hund", "Baum"), ref), ("tree", "Baum", "Baum")]
    result = labelled([*rows, ("dog", "x" * 600, "Hund")])
    assert result.rejects["reason"].to_pylist() == ["too_long"]
    first, long, last = result.data.to_pylist()
    for row, alone in zip((first, last), labelled(rows[::2]).data.to_pylist(), strict=True):
        assert row["ok_prob"] + row["ot_soft"] == pytest.approx(alone["ok_prob"] + alone["ot_soft"], abs=1e-5)
    assert (long["ter_ok"], long["ter_gap_ok"]) == ter_tags(long["mt_words"], long["ref_words"])

    [parts] = split_words(pa.table({"src": [src], "mt": [rows[1][1]], "ref": [ref]}), settings)["windows"].to_pylist()
    assert len(parts) > 3
    alone = labelled([[" ".join(one[f"{side}_words"]) for side in ("src", "mt", "ref")] for one in parts]).data
    for name in "ot_soft", "ok_prob", "ot_ref_index":
        expected = [
            value + one["ref_start"] * (name == "ot_ref_index")
            for one, values in zip(parts, alone[name].to_pylist(), strict=True)
            for value in values[one["start"] : one["stop"]]
        ]
        assert long[name] == pytest.approx(expected, abs=1e-4)
