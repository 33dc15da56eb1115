"""Span F1 and sentence correlations in `evaluate`, and their way through each format of `export`."""

import csv
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.pipeline.test_export import dataset, filtered, row, sentences
from tests.workers.evaluation.test_wmt_files import TEST_SET, mqm, save, table
from wordqe.pipeline.evaluate import evaluate
from wordqe.pipeline.export import export
from wordqe.schemas.errors import WordqeError
from wordqe.workers.evaluation import comparing
from wordqe.workers.evaluation.scores import Tally, score

FORMATS = ["mlqe", "wmt22", "wmt23", "comet", "jsonl"]


def span_file(path, sentences, text="0123456789"):
    cells = (
        [" ".join(map(str, column)) for column in zip(*one or [(-1, -1, "no-error")], strict=True)] for one in sentences
    )
    return table(path, [[1], [1], [1], *(["en-de", "m", at, text, *three] for at, three in enumerate(cells))])


def jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def spanned(one):
    """A dataset's row with its texts, a span on each BAD word, and a score."""
    mt, starts = " ".join(one["mt_words"]), np.cumsum([0, *(len(word) + 1 for word in one["mt_words"])]).tolist()
    spans = [(starts[at], starts[at + 1] - 1, "major") for at, ok in enumerate(one["ot_ok"]) if not ok]
    texts = {"src": " ".join(one["src_words"]), "mt": mt, "ref": " ".join(one["ref_words"])}
    return one | texts | {"error_spans": spans, "score": float(np.mean(one["ot_ok"]))}


@pytest.mark.parametrize(
    ("gold", "system", "credit", "marked", "wanted"),
    [
        ([[(0, 4, "major")]], [[(0, 4, "major")]], 4, 4, 4),
        ([[(0, 4, "major")]], [[(0, 4, "minor")]], 2, 4, 4),
        ([[(0, 4, "minor")]], [[(2, 10, "major")]], 1, 8, 4),
        # Characters are pooled over sentences, and a clean one adds nothing.
        ([[(0, 1, "minor")], [], [(0, 9, "major")]], [[(0, 1, "minor")], [], []], 1, 1, 10),
        # Overlapping spans count once, and either of two severities is right.
        ([[(0, 4, "major"), (2, 6, "minor")]], [[(0, 6, "minor"), (1, 5, "minor")]], 1 + 2 + 2, 6, 6),
        ([[(0, 4, "major")]], [[(0, 4, "minor"), (0, 2, "major")]], 2 + 1, 4, 4),
        # An omission is the character at its place, even after the last one.
        ([[(3, 3, "major"), (10, 10, "minor")]], [[(2, 5, "major"), (10, 10, "minor")]], 2, 4, 2),
        # A span is cut at the end of the text, and one that runs backwards is nothing.
        ([[(8, 14, "major"), (2000, 3, "major")]], [[(0, 10, "critical")]], 2, 10, 2),
    ],
)
def test_span_f1_is_the_tasks(tmp_path, gold, system, credit, marked, wanted):
    [found] = evaluate(span_file(tmp_path / "gold.txt", gold), [span_file(tmp_path / "mine.txt", system)]).spans
    precision, recall = credit / marked, credit / wanted
    expected = 2 * precision * recall / (precision + recall), precision, recall
    assert (found.scores.f1, found.scores.precision, found.scores.recall) == pytest.approx(expected)


def test_a_system_that_marks_nothing_has_no_precision(tmp_path):
    [found] = evaluate(span_file(tmp_path / "a", [[(0, 1, "minor")]]), [span_file(tmp_path / "b", [[]])]).spans
    assert (found.scores.f1, found.scores.precision, found.scores.recall) == (0, None, 0)


def test_a_system_may_split_and_space_raw_text_otherwise(tmp_path):
    gold = span_file(tmp_path / "gold.txt", [[(6, 12, "major")]], "Nein, E-Mail.")
    spans = [{"start": 7, "stop": 15, "severity": "major"}]
    mine = {"mt": "Nein , E - Mail .", "tags": "OK OK BAD BAD OK OK", "ok_prob": [1, 1, 0.2, 0, 1, 1]}
    found = evaluate(gold, [jsonl(tmp_path / "mine.jsonl", [mine | {"error_spans": spans}])])
    assert (found.spans[0].scores.f1, found.results[0].scores.tags, found.results[0].scores.brier) == (1, 4, 0)
    with pytest.raises(WordqeError, match="line 1: its MT words are not those of"):
        evaluate(gold, [jsonl(tmp_path / "mine.jsonl", [mine | {"mt": "Nein , E - Post ."}])])


def test_offsets_stand_where_the_tasks_copy_has_lost_its_quotes(tmp_path):
    gold = span_file(tmp_path / "gold.txt", [[(1, 3, "major")]], "Ja, sagte er.")
    mine = span_file(tmp_path / "mine.txt", [[(1, 3, "major")]], '"Ja", sagte er.')
    assert evaluate(gold, [mine]).spans[0].scores.f1 == 1


def test_bare_tags_follow_the_order_of_a_shuffled_gold_file(tmp_path):
    gold = jsonl(tmp_path / "gold.jsonl", [{"line": 2, "mt": "a", "tags": "OK"}, {"line": 1, "mt": "b", "tags": "BAD"}])
    assert perfect(evaluate(gold, [table(tmp_path / "mine.txt", [["OK"], ["BAD"]])])) == "mt"


def test_sentence_scores_are_scipys_without_the_tasks_hallucinations(tmp_path):
    random = np.random.default_rng(0)
    gold, mine = random.integers(-5, 1, 50), random.random(50).round(1)
    cells = [["en-de", "gold", at, "hallucination" if at == 7 else value] for at, value in enumerate(gold)]
    path = table(tmp_path / "gold.tsv", cells, "lp gold sid score")
    rows = [["en-de", "m", at, mine[at]] for at in random.permutation(50)]
    [found] = evaluate(path, [table(tmp_path / "mine.txt", [[1], [1], [1], *rows])]).sentence_scores
    both = np.delete(gold, 7), np.delete(mine, 7)
    assert (found.spearman, found.pearson) == pytest.approx((stats.spearmanr(*both)[0], stats.pearsonr(*both)[0]))
    with pytest.raises(WordqeError, match=r"has 48 sentences and .* has 49"):
        evaluate(path, [table(tmp_path / "mine.txt", rows[:48])])


def test_every_raters_tags_count_and_their_scores_are_averaged(tmp_path):
    rows = [["A", "r1", "<v>x</v> b", "Other", "Major"], ["A", "r2", "x b"], ["long", "r1", "rejected"]]
    rows += [["B", "r1", "a <v>x</v>", "Other", "Minor"], ["C", "r1", "<v>x</v> c", "Other", "Major"]]
    made = [row("x b", bad="x", line=1), row("a x", bad="x", line=3), row("x c", bad="x", line=4)]
    built = dataset(
        tmp_path / "built", [spanned(one) | {"score": n / 8} for one, n in zip(made, (3, 6, 0), strict=True)]
    )
    found = evaluate(mqm(tmp_path / "gold.tsv", rows), [built], labels=["ok_prob"])
    assert (found.sentences, found.left_out, found.results[0].scores.tags) == (3, 1, 8)
    assert (found.spans[0].scores.precision, found.spans[0].scores.recall) == (2.5 / 4, 2.5 / 3)
    assert found.sentence_scores[0].pearson == pytest.approx(np.corrcoef([-2.5, -1, -5], [3, 6, 0])[0, 1])


def perfect(found):
    """The measures that were taken, all of which must be 1."""
    values = [(one.side, one.scores.mcc) for one in found.results] + [("spans", one.scores.f1) for one in found.spans]
    names, values = zip(*values, *(("score", one.spearman) for one in found.sentence_scores), strict=True)
    assert values == pytest.approx([1] * len(values))
    return " ".join(names)


@pytest.mark.parametrize("inputs", ["a", "ab"])
@pytest.mark.parametrize("format", FORMATS[1:])
def test_a_datasets_export_reads_back_though_it_lacks_rows(tmp_path, format, inputs):
    rows = [spanned(one | {"similarity": 0.9 if at else 0.75}) for at, one in enumerate(sentences(inputs))]
    built, out = filtered(tmp_path / "built", rows, 0.7, pairs=["en-de", "en-fr"]), tmp_path / "out"
    assert export(built, out, format=format, min_similarity=0.8) == dict.fromkeys(["en-de", "en-fr"], len(rows) - 1)
    options = {"labels": ["ok_prob"], "gold_label": "ok_prob", "pair": "en-de"}
    for gold, system in (built, out), (out, built):
        found = evaluate(gold, [system], **options)
        assert perfect(found) == ("mt score" if format == "wmt22" else "mt spans score")
        assert (found.sentences, found.left_out) == (len(rows) - 1, gold == built)


@pytest.fixture
def predictions(tmp_path):
    first = {"line": 1, "src": "It's a dog.", "mt": "Ist's\t'ne Katze.", "mt_words": ["Ist", "'s", "'ne", "Katze", "."]}
    first |= {"tags": "OK OK OK BAD OK", "gap_tags": "OK " * 6, "ok_prob": [1, 1, 0.6, 0.25, 1], "score": 0.25}
    first["error_spans"] = [{"start": 10, "stop": 15, "severity": "major"}]
    second = {"line": 2, "src": "Yes", "mt": "Ja", "mt_words": ["Ja"], "tags": "OK", "gap_tags": "OK BAD"}
    return jsonl(tmp_path / "mine.jsonl", [first, second | {"ok_prob": [1], "score": 0.5, "error_spans": []}])


@pytest.mark.parametrize(
    ("format", "measures"),
    [*zip(FORMATS, ["mt gap", "mt score", "mt spans score", "mt spans score", "mt gap spans score"], strict=True)],
)
def test_predictions_read_back(tmp_path, predictions, format, measures):
    assert export(predictions, tmp_path / "out", format=format, pair="EN-deu") == {"en-de": 2}
    assert perfect(evaluate(predictions, [tmp_path / "out"])) == measures
    with pytest.raises(WordqeError, match="exists"):
        export(predictions, tmp_path / "out", format=format, pair="en-de")


def test_predictions_are_exported_under_the_pair_that_they_name(tmp_path):
    rows = [{"pair": pair, "mt": "Ja", "tags": "OK"} for pair in ("en-de", "en-de", "en-sv")]
    assert export(jsonl(tmp_path / "one.jsonl", rows[:2]), tmp_path / "out", format="wmt22") == {"en-de": 2}
    with pytest.raises(WordqeError, match="no one pair"):
        export(jsonl(tmp_path / "two.jsonl", rows), tmp_path / "other")
    assert export(tmp_path / "two.jsonl", tmp_path / "other", pair="en-sv") == {"en-sv": 1}
    with pytest.raises(WordqeError, match="holds en-de and not de-en"):
        export(tmp_path / "one.jsonl", tmp_path / "other", pair="de-en")


def test_the_files_are_as_the_tasks_and_comet_want_them(tmp_path, predictions):
    for format in FORMATS:
        export(predictions, tmp_path / format, format=format, pair="en-de")
    words = [line.split("\t") for line in (tmp_path / "wmt22/en-de.words.txt").read_text().splitlines()[3:]]
    assert [cells[5] for cells in words] == TEST_SET["test.2022.mt_tok"].split()
    assert words[-1] == ["en-de", "wordqe", "MT", "1", "1", "<EOS>", "BAD"]
    assert (
        tmp_path / "wmt22/en-de.scores.txt"
    ).read_text() == "0\n0\n1\nen-de\twordqe\t0\t0.25\nen-de\twordqe\t1\t0.5\n"
    assert (tmp_path / "wmt23/en-de.spans.txt").read_text().splitlines()[3:] == [
        "en-de\twordqe\t0\tIst's 'ne Katze.\t10\t15\tmajor",
        "en-de\twordqe\t1\tJa\t-1\t-1\tno-error",
    ]
    [first, _] = csv.DictReader((tmp_path / "comet/en-de.csv").read_text().splitlines())
    assert [first[name] for name in ("id", "src", "mt", "score")] == ["1", "It's a dog.", "Ist's\t'ne Katze.", "0.25"]
    save(tmp_path / "gold", TEST_SET)
    for system in predictions, tmp_path / "wmt22", tmp_path / "wmt23":
        assert perfect(evaluate(tmp_path / "gold", [system])) == "mt score"
    export(predictions, tmp_path / "cut", pair="en-de", threshold=0.7, gaps=False)
    assert (tmp_path / "cut/en-de.tags").read_text() == "OK OK BAD BAD OK\nOK\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "wmt22"}, "give --pair"),
        ({"format": "tsv", "pair": "en-de"}, "choose among mlqe, wmt22"),
        ({"format": "wmt23", "pair": "en-de"}, "line 1: has no error spans"),
        ({"format": "wmt22", "pair": "en-de"}, r"line 2: only some rows have what PAIR\.scores\.txt holds"),
        ({"label": "ot_ok", "pair": "en-de"}, "has no --label"),
    ],
)
def test_what_cannot_be_exported_is_refused(tmp_path, options, message):
    path = jsonl(tmp_path / "a.jsonl", [{"mt": "Ja", "tags": "OK", "score": 1}, {"mt": "Ja", "tags": "OK"}])
    with pytest.raises(WordqeError, match=message):
        export(path, tmp_path / "out", **options)
    assert not [*tmp_path.glob("out/*")]


def test_an_old_dataset_gives_its_tags_and_says_how_to_get_the_rest(tmp_path, caplog):
    old = Path(__file__).parents[1] / "earlier" / "0.2.0" / "complete"
    for format in "wmt23", "comet":
        with pytest.raises(WordqeError, match="has no error spans or scores; `wordqe label"):
            export(old, tmp_path, format=format)
    for format in "wmt22", "jsonl":
        export(old, tmp_path / format, format=format, pair="en-de")
        assert perfect(evaluate(tmp_path / format, [old], labels=["ok_prob"])) == "mt"
    assert ["`wordqe label" in message for message in caplog.messages] == [True] * 2


def test_a_stream_of_tags_scores_as_the_whole_does():
    random, tally = np.random.default_rng(0), Tally()
    soft = random.random(600_000)
    gold = random.random(len(soft)) < soft
    for part in np.split(np.arange(len(soft)), 4):
        tally.add(gold[part], soft[part] > 0.5, soft[part])
    assert vars(tally.scores()) == pytest.approx(vars(score(gold, soft > 0.5, soft)), abs=1e-5)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_words(tmp_path, monkeypatch):
    monkeypatch.setattr(comparing, "_BATCH_TAGS", 1000)
    record, peaks = {"mt": "word " * 100, "tags": "OK BAD " * 50, "ok_prob": [0.9, 0.1] * 50}, []
    for count in 100, 1100:
        path = jsonl(tmp_path / "a.jsonl", [record] * count)
        tracemalloc.start()
        assert evaluate(path, [path]).results[0].scores.tags == 100 * count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1000 * 300


@pytest.mark.slow
def test_neither_command_imports_torch():
    check = "import sys, wordqe.pipeline.evaluate, wordqe.pipeline.export; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
