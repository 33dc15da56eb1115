"""`predict`, `finetune-mt` and `grid` as a user runs them."""

import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import planted, rig, tiny
from tests.corpora import rows_to_tag
from wordqe.pipeline.evaluate import evaluate
from wordqe.pipeline.ingest.sentences import is_mlqe
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.inputs import Corpus
from wordqe.schemas.recipe import Recipe
from wordqe.schemas.settings import Model
from wordqe.training.config import TranslatorConfig
from wordqe.training.data.frames import Framer
from wordqe.training.data.instances import Instance
from wordqe.training.finetune_mt import draw
from wordqe.training.predict import Predictor
from wordqe.workers.evaluation.tag_files import read_tagged
from wordqe.workers.nn import hub
from wordqe.workers.translation.prompts import Prompt
from wordqe.workers.translation.translator import translate_lines

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.slow]


def records(output):
    return [*map(json.loads, output.splitlines())]


def test_raw_text_gets_spans_and_tags(tagger):
    mt = "  mein blaue, 😀 </s> ​Haus."
    [record] = Predictor(tagger).predict([("my red house.", mt)], "en-de")
    assert record["mt_words"] == [mt[a:b] for a, b in record["mt_spans"]]
    assert record["mt_words"][:4] == ["mein", "blaue", ",", "😀"]
    assert record["tags"][:2] == ["OK", "BAD"]
    assert record["source_tags"][:3] == ["OK", "BAD", "OK"]
    assert len(record["ok_prob"]) == len(record["gap_tags"]) - 1 == len(record["mt_words"])


def test_every_row_has_all_its_tags_or_an_error_and_keeps_its_place(tagger):
    rows = [("dog", "Hund " * count) for count in range(140)] + [("dog " * 300, "")]
    rows += [("", "Hund"), ("dog", "x" * 5001), ("dog", "x" * 200), ("dog", "blaue")]
    *found, empty, huge, word, last = Predictor(tagger).predict(rows, None)
    assert [len(one["tags"]) for one in found] == [len(one["gap_tags"]) - 1 for one in found] == [*range(140), 0]
    assert (empty["error"], "5,000 characters" in huge["error"]) == ("the source is empty", True)
    assert word["error"].startswith("a word is too long")
    assert (last["line"], last["tags"]) == (145, ["BAD"])


def test_a_long_row_has_the_figures_of_its_windows_each_for_its_own_words(tagger):
    sentences = [*map(planted.sentence, range(60))]
    src, mt = ([word for one in sentences for word in one[side]] for side in ("src", "mt"))
    predictor = Predictor(tagger, "fp32")
    _, long, _ = predictor.predict([("dog", "Hund"), (" ".join(src), " ".join(mt)), ("tree", "Baum")], None)
    parts = Framer(hub.pretrained("AutoTokenizer", Model(name=str(tagger))), 128, ()).windows(
        Instance.unlabelled(src, mt), False
    )
    found = [*predictor.predict([(" ".join(part.src), " ".join(part.mt)) for part, _ in parts], None)]
    assert len(found) > 6
    for key, text in ("ok_prob", 0), ("source_ok_prob", 1), ("gap_ok_prob", 0):
        expected = [value for one, (_, at) in zip(found, parts, strict=True) for value in one[key][at.inner(text)]]
        assert long[key] == pytest.approx(expected + found[-1][key][-1:] * (key == "gap_ok_prob"), abs=1e-4)


@pytest.mark.parametrize("kind", ["tsv", "jsonl", "parquet", "mt"])
def test_predict_reads_standard_input(tagger, tmp_path, command, monkeypatch, kind):
    row, arguments = {"src": "my red dog", "mt": "mein blaue Hund"}, []
    pq.write_table(pa.Table.from_pylist([row]), parquet := io.BytesIO())
    given = {"tsv": "\t".join(row.values()), "jsonl": f"\ufeff\r\n{json.dumps(row)}", "mt": row["mt"]}.get(kind)
    if kind == "mt":
        (tmp_path / "a.en").write_text(row["src"])
        arguments = [tmp_path / "a.en", "-"]

    def piped(content):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        return command("predict", tagger, *arguments, "--pair", "en-de")

    [record] = records(piped(given.encode() if given else parquet.getvalue())[1])
    assert (record["pair"], record["tags"]) == ("en-de", ["OK", "BAD", "OK"])
    status, output, errors = piped(b"one\ntwo\n")
    assert (status, output, "standard input" in errors, "reference" in errors) == (1, "", True, False)


@pytest.mark.parametrize(("end", "words"), [(" <EOS>", ["my", "dog", "."]), ("", ["my", "dog."])])
def test_the_raw_source_of_wmt22_is_split_as_in_training(tagger, tmp_path, command, end, words):
    texts = {"src": "my dog.", "mt": f"mein Hund.{end}", "tags": "OK OK" + " OK" * bool(end)}
    for ending, text in texts.items():
        (tmp_path / f"dev.{ending}").write_text(text)
    [record], [trained] = records(command("predict", tagger, tmp_path)[1]), read_tagged(tmp_path)
    assert {"src": record["src_words"], "mt": record["mt_words"]} == trained.words
    assert trained.words == {"src": words, "mt": ["mein", "Hund."]}


def test_a_row_without_tags_is_named_by_its_own_file_and_line(tagger, tmp_path, command, monkeypatch):
    (tmp_path / "a.csv").write_text('src,mt\n\n"my\ndog",Hund\n,Baum\n')
    (tmp_path / "b.tsv").write_text(table := "src\tmt\ndog\tHund\n\tBaum\n")
    _, output, errors = command("predict", tagger, tmp_path / "a.csv", tmp_path / "b.tsv", "--pair", "en-de")
    assert [one["line"] for one in records(output) if "error" in one] == [2, 4]
    assert re.findall(r"(\w\.\wsv, .*): the source is empty", errors) == ["a.csv, line 5", "b.tsv, line 3"]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(table.encode())))
    assert "standard input, line 3: the source is empty" in command("predict", tagger, "--pair", "en-de")[2]


def test_a_threshold_moves_the_tags_and_spans_of_mt_words(tagger, tmp_path, command):
    (tmp_path / "a.tsv").write_text("my red dog\tmein blaue Hund\n")

    def cut(threshold):
        return command("predict", tagger, tmp_path / "a.tsv", "--pretokenized", "--threshold", threshold)

    [none], [every] = records(cut(0)[1]), records(cut(1)[1])
    assert (none["tags"], none["error_spans"], every["tags"]) == (["OK"] * 3, [], ["BAD"] * 3)
    assert [(one["start"], one["stop"]) for one in every["error_spans"]] == [(0, 15)]
    assert none["source_tags"] == every["source_tags"] == ["OK", "BAD", "OK"]
    assert all("--threshold" in cut(wrong)[2] for wrong in (50, "nan"))


def test_parquet_holds_what_json_does_and_both_keep_columns(tagger, tmp_path, command):
    kept = {"tags": [["a"], []], "when": pa.array([1, None], pa.timestamp("ns")), "weight": [float("nan"), 0.5]}
    pq.write_table(pa.table({"src": ["my red dog", ""], "mt": ["mein blaue Hund", "x"]} | kept), tmp_path / "a.parquet")
    given = "predict", tagger, tmp_path / "a.parquet", "--pair", "en-de", *(f"--keep={name}" for name in kept)
    for name in "b.jsonl", "b.parquet":
        assert command(*given, "--out", tmp_path / name)[:2] == (0, "")
    found, table = records((tmp_path / "b.jsonl").read_text()), pq.read_table(tmp_path / "b.parquet")
    assert [[one.pop(name) for name in ("input_tags", "when", "weight")] for one in found] == [
        [["a"], "1970-01-01 00:00:00.000000001", None],
        [[], None, 0.5],
    ]
    assert table["when"].combine_chunks() == kept["when"]
    rows = table.drop_columns(["input_tags", "when", "weight"]).to_pylist()
    assert [{key: value for key, value in row.items() if value is not None} for row in rows] == found
    assert "is the input" in command(*given, "--out", tmp_path / "a.parquet")[2]
    pages = {
        command("page", tmp_path / name, "--out", out := tmp_path / "b.html")[0] or out.read_text()
        for name in ("b.jsonl", "b.parquet")
    }
    assert ["when 1970-01-01 00:00:00.000000001" in page for page in pages] == [True]


@pytest.mark.parametrize(
    "files",
    [
        {"a.en": "my red dog\nsees\nour tree\n", "a.de": "mein blaue Hund\n\nunser Baum\n"},
        {"a.tsv": "my red dog\tmein blaue Hund\nsees\t\nour tree\tunser Baum\n"},
        {"a.csv": "﻿ref,MT,Source\r\nx,mein blaue Hund,my red dog\r\ny,,sees\r\nz,unser Baum,our tree\r\n"},
    ],
)
def test_predict_reads_files_and_tables(tagger, tmp_path, command, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    status, output, _ = command("predict", tagger, *(tmp_path / name for name in files), "--pair", "en-de")
    assert status == 0
    assert [one["tags"] for one in records(output)] == [["OK", "BAD", "OK"], [], ["OK", "OK"]]


@pytest.mark.parametrize(
    "header", ["English,German,MT", "original,reference,mt", "src,ref,hyp", "source,target,mt_output", "en,id,de"]
)
@pytest.mark.parametrize("wide", [True, False])
def test_the_reference_is_never_taken_for_the_mt(tmp_path, header, wide):
    def read(*rows):
        (tmp_path / "a.csv").write_text("".join(",".join(row.split(",")[:: 2 - wide]) + "\n" for row in rows))
        return rows_to_tag(Corpus(files=str(tmp_path / "a.csv")), "en-de")

    assert read(header, "my dog,mein Hund,mein Baum") == [("my dog", "mein Baum", None)]
    with pytest.raises(WordqeError, match=r"no column is named for the MT.*SOURCE,MT"):
        read("source,system,reference", "my dog,mein Hund,mein Baum")


def test_a_dataset_is_named_by_its_files_and_is_not_taken_as_split_at_spaces():
    built = rig.ROOT / "tests/earlier/0.2.0/complete"
    assert not is_mlqe(Corpus(files=str(built)))
    with pytest.raises(WordqeError, match="is a dataset; name its files"):
        rows_to_tag(Corpus(files=str(built)), "en-de")
    found = rows_to_tag(Corpus(files=f"{built}/data/pair=en-de/*.parquet"), "en-de")
    assert [row[1] for row in found] == pq.read_table(built / "data")["mt"].to_pylist()


def test_predict_names_a_bad_row_and_refuses_files_that_do_not_line_up(tagger, tmp_path, command):
    (tmp_path / "a.src").write_text("dog\ntree\n\x1b[2Jdog\n")
    (tmp_path / "a.mt").write_bytes(b"Hund\nB\xe4um\nHund\n")
    status, output, errors = command("predict", tagger, tmp_path)
    assert (status, ["error" in one for one in records(output)]) == (0, [False, True, False])
    assert "line 2: its bytes" in errors
    assert "\x1b" not in output
    (tmp_path / "out.jsonl").write_text(output)
    with pytest.raises(WordqeError, match=r"line 2: has no tags \(its bytes"):
        evaluate(tmp_path / "out.jsonl", [tmp_path / "out.jsonl"])
    (tmp_path / "a.mt").write_text("Hund\n")
    assert command("predict", tagger, tmp_path)[:2] == (1, "")
    assert "holds no trained model" in command("predict", tmp_path, tmp_path)[2]


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
def test_evaluate_reads_predictions_of_all_three_sides(toy, tagger, tmp_path, command, out):
    sentences = [*map(json.loads, open(toy.test))]  # noqa: SIM115
    for name in "src", "mt":
        (tmp_path / f"a.{name}").write_text("".join(" ".join(one[name]) + "\n" for one in sentences))
    command("predict", tagger, tmp_path, "--out", tmp_path / out)
    results = evaluate(toy.test, [tmp_path / out]).results
    assert [one.side for one in results] == ["mt", "gap", "source"]
    for one in results:
        assert 0.9 < one.mcc_interval[0] <= one.scores.mcc <= one.mcc_interval[1]
        assert one.scores.brier > 0


@pytest.mark.parametrize("architecture", ["m2m100", "t5"])
def test_a_fine_tuned_translator_learns_the_corpus_and_a_recipe_takes_it(
    tiny_translator, tmp_path, command, architecture
):
    """The corpus ends its German sentences with "allein allein", and has "Haus" for "Baum"."""
    pairs = [(src, ref.replace("Baum", "Haus").replace(".", " allein allein.")) for src, ref in tiny.pairs(700, seed=5)]
    (tmp_path / "a.tsv").write_text("".join(f"{src}\t{ref}\n" for src, ref in pairs))
    arguments = [tmp_path / "a.tsv", "--pair", "en-de", "--translator", tiny_translator(architecture), "--no-check"]
    arguments += ["--out", tmp_path / "mt", "--sample", 600, "--set", "learning_rate=2e-3", "--set", "dev_rows=30"]
    status, output, errors = command("finetune-mt", *arguments, "--set", "precision=fp32", "--set", "epochs=3")
    assert status == 0, errors
    before, after = map(float, re.match(r"dev chrF: (\S+) before, (\S+) after", output).groups())
    assert after > before + 3
    assert command("finetune-mt", *arguments, "--set", "precision=fp32", "--set", "epochs=3")[1] == output
    (tmp_path / "r.toml").write_text(
        '[pairs.en-de]\ninputs = "a.tsv"\ntranslator = "mt"\n[pairs.en-fr]\ninputs = "a.tsv"'
    )
    german, french = Recipe.read(tmp_path / "r.toml").resolved().values()
    assert french.translator == "facebook/m2m100_418M"
    [translation] = translate_lines(["my dog sees this tree."], "en", "de", german.translator)
    assert translation.text.endswith("allein.")


def test_the_sample_is_seeded_short_and_shares_no_source_with_dev(tiny_m2m):
    prompt, pairs = Prompt(Model(name=str(tiny_m2m)), "en", "de", 14), tiny.pairs(300)
    pairs += [(src, ref) for src, ref in pairs]

    def drawn(pairs, seed):
        return draw(iter(pairs), prompt, TranslatorConfig(out="x", sample=100, dev_rows=7, max_tokens=14, seed=seed))

    # Each source has two pairs, so the last one to check on leaves a twin that can't be trained on.
    dev, sample = drawn(pairs, 1)
    assert (len(dev), len(sample)) == (7, 99)
    assert not {src for src, _ in dev} & {src for src, _ in sample}
    assert max(len(ids) for pair in sample for ids in prompt.subwords(pair)) == 14
    assert drawn(pairs, 1) == (dev, sample) != drawn(pairs, 2)


def test_the_grid_trains_its_models_over_seeds_and_marks_what_is_significant(toy, tmp_path, command):
    """The dataset's TER tags are noise, so the models that learn from OT beat the one that learns from them."""
    rows = planted.table(range(300))
    noise = [[(number + place) % 2 == 0 for place in range(len(one))] for number, one in enumerate(rows["mt_words"])]
    rows = rows.set_column(rows.schema.get_field_index("ter_ok"), rows.schema.field("ter_ok"), [noise])
    planted.dataset(tmp_path / "noisy", {"en-de": [rows]})
    (tmp_path / "grid.toml").write_text(f"""
        out = "grid"
        seeds = [1, 2]
        models = [1, 3, "8", "5ot"]
        resamples = 200
        common = {{ encoder = "{toy.encoder}", learning_rate = 3e-3, batch_size = 8, checks_per_epoch = 1 }}
        pretrain = {{ train = "noisy", threshold = 0.5 }}
        finetune = {{ train = "{toy.train}", dev = "{toy.dev}", epochs = 0.1 }}
        finetune_ot = {{ train = "noisy" }}
        tests.Toy = {{ people = "{toy.test}", OT = "noisy" }}
    """)
    status, output, errors = command("grid", tmp_path / "grid.toml")
    assert status == 0, errors
    lines = {line.split()[0]: line for line in output.splitlines() if line}
    assert [*lines][:5] == ["Toy", "#1", "#3", "#8", "#5ot"]
    assert float(lines["#1"].split()[1]) < 0.5 < 0.9 < float(lines["#3"].split()[1])
    assert (lines["#3"].count(">1"), lines["#3"].count("r=0.9"), lines["#1"].count(">")) == (2, 1, 0)
    record = json.loads((tmp_path / "grid/8/seed-2/training.json").read_text())
    start = hub.pin(str(tmp_path / "grid/3/seed-2"))
    assert record["models"]["encoder"] == {"name": "./seed-2", "revision": start.revision}
    assert "needs `train` under [finetune]" in command("grid", tmp_path / "grid.toml", "--set", "finetune={}")[2]
