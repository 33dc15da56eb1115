"""The files of WMT22, WMT23 and MQM, with the quirks of the published ones. The sample text is model-written."""

import zipfile
from collections import defaultdict

import numpy as np
import pytest

from tests.corpora import EN_DE, rows_to_tag, save, shards, survey_translated
from tests.workers.evaluation.test_mlqe import for_predict, packed
from wordqe.pipeline.evaluate import evaluate
from wordqe.pipeline.ingest.sentences import is_mlqe
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.inputs import Corpus
from wordqe.workers.evaluation.tag_files import read_tagged

MQM_HEADER = "system doc doc_id seg_id rater source target category severity"
SPAN_HEADER = "mt_system doc_id seg_id annotator_id source target start_ids end_ids errors"
TEST_SET = {
    "test.2022.src": "It's a dog.\nYes\n",
    "test.2022.src_tok": "It 's a dog .\nYes\n",
    "test.2022.mt": "Ist's 'ne Katze.\nJa\n",
    "test.2022.mt_tok": "Ist &apos;s &apos;ne Katze . <EOS>\nJa <EOS>\n",
    "test.2022.en-de.tags": "OK OK OK BAD OK OK\nOK BAD\n",
    "test.2022.en-de.mqm_score.mqm": "-25.0\n50\n",
}


def table(path, rows, header=None):
    lines = ([header.split()] if header else []) + rows
    save(path.parent, {path.name: "".join("\t".join(map(str, row)) + "\n" for row in lines)})
    return path


def mqm(path, rows):
    """Each row is a system, a rater, a target, and any category, severity and source."""
    rows = [[*row, *["No-error", "No-error", "The dog sleeps."][len(row) - 3 :]] for row in rows]
    return table(path, [[who, "doc", 1, 7, rater, src, mt, *error] for who, rater, mt, *error, src in rows], MQM_HEADER)


def marked(one):
    return [(one.texts["mt"][start:stop], severity) for start, stop, severity in one.spans]


@pytest.mark.parametrize("name", ["", *TEST_SET])
def test_eos_is_the_end_gap_and_no_word(tmp_path, name):
    save(tmp_path, TEST_SET)
    first, second = read_tagged(tmp_path / name)
    assert first.words == {"src": ["It", "'s", "a", "dog", "."], "mt": ["Ist", "'s", "'ne", "Katze", "."]}
    assert (first.texts["mt"], first.tags) == ("Ist's 'ne Katze.", {"mt": [True, True, True, False, True]})
    assert [(one.end_ok, one.score, one.given_score) for one in (first, second)] == [(True, 0, -25), (False, 0.5, 50)]


def test_a_dev_zip_is_read_unopened_and_its_raw_source_is_split(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "dev.zip", "w") as archive:
        for name, ending in ("src", "src"), ("mt_tok", "mt"), ("en-de.tags", "word_level.tags"):
            archive.writestr(f"dev.{ending}", TEST_SET[f"test.2022.{name}"])
            archive.writestr(f"__MACOSX/._dev.{ending}", b"\0\5\x16\7\xff")
    first, _ = read_tagged(path, pair="en-de")
    assert (first.words["src"], first.where) == (["It", "'s", "a", "dog", "."], f"{path}/dev.word_level.tags, line 1")
    assert read_tagged(path / "dev.mt", pair="en-de")[0] == first
    assert (for_predict(path)[0][1], is_mlqe(Corpus(files=[str(path)]))) == ("Ist 's 'ne Katze .", True)


def test_a_systems_tags_beside_the_gold_files_do_not_take_their_scores(tmp_path):
    save(tmp_path, TEST_SET | {"test.2022.mine.tags": "OK OK OK BAD OK OK\nOK OK\n", "s.txt": "0.1\n0.2\n"})
    found = evaluate(tmp_path, [tmp_path / "test.2022.mine.tags", tmp_path / "s.txt"])
    assert [(one.system[-5:], round(one.spearman)) for one in found.sentence_scores] == [("s.txt", 1)]
    # The missed end gap is one of eight tags.
    assert (found.results[0].scores.tags, found.results[0].scores.f1_bad) == (8, pytest.approx(2 / 3))


@pytest.mark.parametrize("side", [["MT"], []])
@pytest.mark.parametrize("preamble", [[], [[10], [5]], [[10], [5], [1]]])
def test_word_submissions_of_several_pairs(tmp_path, side, preamble):
    save(tmp_path, TEST_SET)
    words, tags = (TEST_SET[f"test.2022.{name}"].splitlines() for name in ("mt_tok", "en-de.tags"))
    rows = [
        [pair, "my model", *side, segment, index, word, tag if pair == "en-de" else "OK"]
        for pair in ("zh-en", "en-de")
        for segment in (1, 0)
        for index, (word, tag) in enumerate(zip(words[segment].split(), tags[segment].split(), strict=True))
    ]
    path = table(tmp_path / "mine" / "predictions.txt", preamble + rows)
    assert evaluate(tmp_path, [path.parent], pair="en-de").results[0].scores.mcc == 1
    for pair, message in (None, "holds zh-en and en-de; choose one"), ("en-ru", "holds zh-en, en-de and not en-ru"):
        with pytest.raises(WordqeError, match=message):
            read_tagged(path, pair=pair)


def test_raw_ratings(tmp_path):
    rows = [
        ["mt.1", "r1", "Die <v>Katze</v> schläft", "Accuracy/Mistranslation", "Major"],
        ["Human-B", "r1", "Der Hund ruht."],
        ["mt.1", "r2", "<v>Die Katze</v> schläft", "Accuracy/Mistranslation", "critical"],
        ["mt.1", "r1", "Die Katze<v> </v>schläft", "Fluency/Punctuation", "Minor"],
        ["mt.1", "r2", "Die Katze <v>schläft</v>", "Style/Awkward", "Neutral"],
        ["mt.1", "r3", "Die Katze schläft", "Accuracy/Omission", "Minor", "The <v>dog</v> sleeps."],
        ["mt.1", "r3", "Die Katze schläft", "Source error", "Major", "<v>The</v> dog sleeps."],
        ["mt.2", "r1", "<v>xyz</v>", "Non-translation!", "Major"],
        ["refA", "r1", "Der Hund <v>pennt</v>.", "Style/Awkward", "Minor"],
    ]
    human, *three, garbled, other = read_tagged(mqm(tmp_path / "a.tsv", rows), pair="en-de")
    assert [(one.id, one.number, one.rater) for one in three] == [("mt.1/doc/7", 2, f"r{n}") for n in (1, 2, 3)]
    assert [one.severities for one in three] == [[0, 2, 1], [2, 2, 0], [0, 0, 0]]
    assert [one.given_score for one in (*three, garbled, human)] == [-5.1, -10, -1, -25, 0]
    assert [one.score for one in (three[1], garbled, human)] == [0.6, 0, 1]
    texts = {"src": "The dog sleeps.", "mt": "Die Katze schläft", "ref": "Der Hund ruht.", "ref2": "Der Hund pennt."}
    assert three[2].texts == texts
    assert (human.human, human.texts["ref"], other.texts["ref"]) == (True, "Der Hund pennt.", "Der Hund ruht.")
    assert "ref2" not in human.texts | other.texts
    assert len({one.group for one in (human, *three, garbled)}) == 1


def test_marks_are_found_in_the_text_that_the_raters_were_given(tmp_path):
    rows = [
        ["mt", "overlaps", "Der <v>alte Hund</v>Hund schläft tief", "Other", "Major"],
        ["mt", "overlaps", "Der alte Hund<v>Hund schläft</v> tief", "Other", "Minor"],
        ["mt", "edits", "Der alte Hund schläft <v>heute sehr tief</v>", "Accuracy/Omission", "Minor"],
        ["quoted", "r1", '"Er sagt ""<v>ja</v>"""', "Other", "Minor"],
    ]
    found = read_tagged(mqm(tmp_path / "a.tsv", rows))
    assert [one.texts["mt"] for one in found] == [*["Der alte Hund schläft tief"] * 2, 'Er sagt "ja"']
    assert [*map(marked, found)] == [
        [("alte Hund", "major"), ("Hund schläft", "minor")],
        [("tief", "minor")],
        [("ja", "minor")],
    ]


def test_span_files_with_and_without_a_header(tmp_path):
    rows = [
        ["hyp.A", "the", "daily", "news.1", "One", '"Eins zwei"', "0 6", "1 13", "minor major"],
        ["hyp.A", "the", "daily", "news.1", "Two", "Zwei drei", "5 2000", "5 3", "major major"],
        ["ref.A", "the", "daily", "news.1", "Two", "Zwei", -1, -1, "no-error"],
    ]
    one, two, human = read_tagged(table(tmp_path / "a.tsv", rows))
    assert (marked(one), two.spans, human.spans) == ([('"', "minor"), ('zwei"', "major")], [(5, 5, "major")], [])
    assert ("ref" in one.texts, two.texts["ref"], two.tags["mt"], one.id != two.id) == (False, "Zwei", [1, 0], True)
    rows = [
        ["MT", "d", 0, "r", '"Say ""yes"""', '"Sag ""ja"""', 5, 7, "minor"],
        ["MT", "d", 1, "r", '"It is.', 'Es ist."', 1, 3, "major", ""],
    ]
    quoted, unclosed = read_tagged(table(tmp_path / "a.tsv", rows, SPAN_HEADER))
    assert (quoted.texts, marked(quoted)) == ({"src": 'Say "yes"', "mt": 'Sag "ja"'}, [("ja", "minor")])
    assert (unclosed.texts["mt"], marked(unclosed)) == ('"Es ist.', [("Es", "major")])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0 1", "2", "minor minor"], "expected a start, an end and a severity"),
        ([0, 2, "bad"], "'bad' is not a severity"),
        ([0, 2], "expected (system|language pair), "),
    ],
)
@pytest.mark.parametrize("start", [["A", "d", 0, "r", "Yes", "Ja"], ["en-de", "m", 0, "Ja"]])
def test_broken_spans_name_their_line(tmp_path, start, cells, message):
    with pytest.raises(WordqeError, match=rf"a\.tsv, line 2: {message}"):
        read_tagged(table(tmp_path / "a.tsv", [[*start, 0, 1, "minor"], [*start, *cells]]))


def test_a_table_of_other_columns_is_refused_as_such(tmp_path):
    path = table(tmp_path / "a.tsv", [["A", "d", 1, 1, "Minor", "r", "dog", "Hund"]], "system doc n n severity r s t")
    with pytest.raises(WordqeError, match=r"a\.tsv: its columns are not those of MQM ratings or of a WMT task"):
        read_tagged(path)


@pytest.mark.parametrize("archive", [None, "train.tar.gz"])
def test_label_takes_each_rated_translation_once_with_the_other_human_ones(tmp_path, archive):
    rows = [["mt", "r1", "<v>Die</v> Hund", "Other", "Minor"], ["mt", "r2", "Die Hund"]]
    path = mqm(tmp_path / "train" / "a.tsv", [*rows, ["Human-A", "r1", "Der Hund"], ["Human-B", "r1", "Ein Hund"]])
    save(path.parent, {"a.src": "dog\n", "a.mt": "Hund <EOS>\n"})
    path = packed(path.parent, archive) if archive else path
    [shard] = shards(survey_translated([Corpus(files=[str(path)])], EN_DE), 10)
    assert shard.rows.select(["line", "system", "input_id", "mt", "ref", "further_refs"]).to_pydict() == {
        "line": [*dict.fromkeys(one.number for one in read_tagged(path))],
        "system": ["mt", "Human-A", "Human-B"],
        "input_id": ["mt/doc/7", "Human-A/doc/7", "Human-B/doc/7"],
        "mt": ["Die Hund", "Der Hund", "Ein Hund"],
        "ref": ["Der Hund", "Ein Hund", "Der Hund"],
        "further_refs": [["Ein Hund"], [], []],
    }
    assert rows_to_tag(Corpus(files=[str(path)]), None, True)[0][1:] == ("Die Hund", "Der Hund", "Ein Hund", None)
    assert (len(for_predict(path)), is_mlqe(Corpus(files=[str(path)]))) == (3, False)
    with pytest.raises(WordqeError, match=r"b\.tsv: no translation has a reference"):
        survey_translated([Corpus(files=[str(mqm(tmp_path / "b.tsv", rows))])], EN_DE)


def test_a_table_with_its_own_mt_and_reference_is_not_taken_for_ratings(tmp_path):
    cells = ["A", "d", 1, 1, "r", "dog", "Hund", "Other", "Minor", "Tier"]
    path = table(tmp_path / "a.tsv", [cells], "system doc doc_id seg_id rater src mt category severity ref")
    [shard] = shards(survey_translated([Corpus(files=[str(path)])], EN_DE), 10)
    assert shard.rows["ref"].to_pylist() == ["Tier"]


@pytest.mark.parametrize(("pair", "published"), [("en-de", 0.182), ("zh-en", 0.104)])
def test_the_organisers_baseline_gets_its_published_mcc(shared, pair, published):
    folder = shared / "wmt-qe" / "2022" / pair
    [result] = evaluate(folder / "test", [folder / "baseline" / "predictions.txt"]).results
    assert round(result.scores.mcc, 3) == published


def test_the_gold_spans_give_the_gold_word_tags(shared):
    words, spans = (shared / "wmt-qe" / "2023" / f"gold_{task}_first_rows.tsv" for task in ("T1w", "T2"))
    # In the tenth row, the task's own two files disagree: one marks a comma, and the other the word after it.
    assert [one.tags for one in read_tagged(words)[:9]] == [one.tags for one in read_tagged(spans)[:9]]


@pytest.mark.slow
def test_raw_ratings_give_the_systems_their_published_scores(shared):
    penalties = defaultdict(list)
    for one in read_tagged(shared / "wmt-qe" / "2022" / "en-de" / "en-de-train-2020.tar.gz", pair="en-de"):
        penalties[one.system.partition(".")[0]].append(-one.given_score)
    # Freitag et al. 2021
    published = {"Human-B": 0.75, "Human-A": 0.91, "OPPO": 2.25, "eTranslation": 2.33, "Online-A": 2.99}
    assert {name: round(np.mean(penalties[name]), 2) for name in published} == published
