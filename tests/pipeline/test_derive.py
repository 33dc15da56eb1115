"""`derive`, against builds that were made with the same settings. Stages are trivial."""

import json
import os
import shutil
from unittest.mock import patch

import pytest

from tests import rig
from tests.graded import assert_same, ids, rows
from tests.graded import inputs as inputs
from tests.graded import original as original
from tests.graded import run as run
from wordqe.pipeline.dashboard.server import application
from wordqe.pipeline.derive import derive
from wordqe.pipeline.evaluate import evaluate
from wordqe.pipeline.export import export
from wordqe.pipeline.output import commits
from wordqe.pipeline.report import report
from wordqe.pipeline.status import status
from wordqe.pipeline.verify import verify
from wordqe.schemas.errors import WordqeError
from wordqe.workers.dataset import parts
from wordqe.workers.dataset.store import Store

EARLIER = rig.ROOT / "tests" / "earlier"


@pytest.fixture(scope="module")
def split(original):
    derive(original, out := original.with_name("split"), dev=8)
    return out


def test_its_rows_are_those_of_a_build_with_the_same_settings(run, original, tmp_path):
    # Of a kept row, a duplicate, a dissimilar row, a looping one and a copy.
    sentences = [f"this is the english sentence with the number {number}" for number in (8, 13, 21, 66)]
    (test_set := tmp_path / "test.en").write_text("\n".join([*sentences, "Same"]))
    choices = {"threshold": 0.5, "min_similarity": 0.5, "exclude": [str(test_set)]}
    manifest = derive(original, tmp_path / "derived", **choices)
    run(tmp_path / "built", **choices)
    assert_same(tmp_path / "derived", tmp_path / "built")
    assert {*manifest.rejects} == {"copy", "duplicate", "excluded", "low_similarity", "mt_loop"}
    assert sorted(os.listdir(tmp_path / "derived")) == ["README.md", "data", "manifest.json", "rejects"]
    card, parent = (tmp_path / "derived" / "README.md").read_text(), verify(original).manifest.pairs["en-de"].digest
    assert (
        f"From original, fingerprint `{parent}`, with `min_similarity` 0.5, `exclude` test.en, `threshold` 0.5" in card
    )
    assert str(tmp_path.parent) not in card + (tmp_path / "derived" / "manifest.json").read_text()
    assert manifest.pairs["en-de"].digest != parent


def test_the_command_takes_pairs_inputs_and_a_threshold_for_one_pair(original, tmp_path, command):
    flags = ["--input", "b.tsv", "--threshold", "0.6", "--threshold", "DE-en=0.1", "--json"]
    code, output, _ = command("derive", original, "--out", tmp_path / "b", *flags)
    pairs = json.loads(output)["pairs"]
    assert (code, [pair["thresholds"]["threshold"] for pair in pairs.values()]) == (0, [0.6, 0.1])
    assert ids(tmp_path / "b") == {one for one in ids(original) if "/2/" in one}
    for pair, cut in ("en-de", 0.6), ("de-en", 0.1):
        assert all(row["ot_ok"] == [row["ot_soft"][0] > cut] for row in rows(tmp_path / "b", pair=pair))
    manifest = derive(tmp_path / "b", tmp_path / "c", pair="de-en")
    assert rows(tmp_path / "c") == rows(tmp_path / "b", pair="de-en")
    assert [step.parent for step in manifest.pairs["de-en"].derived] == ["original", "b"]


def test_systems_are_chosen_and_a_sample_keeps_a_lines_rows_together(run, tmp_path):
    lines = ["src\tref\tone\ttwo", *(f"Source {n}\tReferenz {n}\tEins {n}\tZwei {n}" for n in range(30))]
    (table := tmp_path / "mt.tsv").write_text("\n".join(lines))
    labelled, given = tmp_path / "labelled", [{"files": str(table), "mt_column": ["one", "two"]}]
    run(labelled, inputs=given, translator=False, similarity=False, both_directions=False)
    derive(labelled, tmp_path / "two", system="two")
    assert rows(tmp_path / "two") == [row for row in rows(labelled) if row["system"] == "two"]
    assert derive(labelled, tmp_path / "some", sample=9).rows_kept == 10
    assert len({row["line"] for row in rows(tmp_path / "some")}) == 5
    assert verify(tmp_path / "two").problems == verify(tmp_path / "some").problems == []
    with pytest.raises(WordqeError, match="has no system three; it names one, two"):
        derive(labelled, tmp_path / "out", system=["two", "three"])
    with pytest.raises(WordqeError, match="has no similarity"):
        derive(labelled, tmp_path / "out", min_similarity=0.8)


def test_a_sample_is_seeded_nested_and_leaves_the_validation_rows_alone(original, split, tmp_path):
    for name, size, seed in ("small", 10, 0), ("large", 20, 0), ("other", 10, 1):
        manifest = derive(original, tmp_path / name, sample=size, dev=8, seed=seed)
        assert [len(ids(tmp_path / name, pair=pair)) for pair in manifest.pairs] == [size, size]
        assert verify(tmp_path / name).problems == []
    assert ids(tmp_path / "other") != ids(tmp_path / "small") < ids(tmp_path / "large") < ids(split)
    assert ids(tmp_path / "small", "validation") == ids(split, "validation") != ids(tmp_path / "other", "validation")


def test_no_sentence_is_in_both_splits_in_any_pair_or_spelling(original, split):
    train, held = rows(split), rows(split, "validation")
    assert sorted(train + held, key=lambda row: row["id"]) == sorted(rows(original), key=lambda row: row["id"])
    sentences = [{row[side].lower() for row in one for side in ("src", "ref")} for one in (train, held)]
    assert not sentences[0] & sentences[1]
    assert {row["input"] for row in held} == {"a.tsv", "b.tsv"}
    verdict = verify(split)
    assert (verdict.problems, verdict.manifest.rows_validation) == ([], len(held))
    assert all(8 <= pair.rows_validation <= 9 for pair in verdict.manifest.pairs.values())


def test_the_other_commands_read_a_split_dataset(split, tmp_path):
    now = status(split)
    assert (now.state, now.cpu_worker_hours, now.rows_validation) == ("complete", 0, len(ids(split, "validation")))
    for name, folder in (None, "data"), ("validation", "validation"):
        export(split, tmp_path / folder, pair="en-de", split=name)
        assert {*(tmp_path / folder / "en-de.ids").read_text().split()} == ids(split, folder, "en-de")
    export(split, tmp_path, format="jsonl", label="ot_ok", pair="en-de", split="validation")
    found = evaluate(split, [tmp_path / "en-de.jsonl"], gold_label="ot_ok", pair="en-de", split="validation")
    assert (found.sentences, found.left_out, found.results[0].scores.mcc) == (
        len(ids(split, "validation", "en-de")),
        0,
        1,
    )
    assert "b.tsv (validation)" in report(split, tmp_path / "report.html").read_text()
    client = application(split).test_client()
    assert [client.get(page).status_code for page in ("/", "/metrics")] == [200, 200]
    pages = "".join(client.get(f"/rows?pair=en-de&page={page}").text for page in (1, 2, 3))
    assert all(row["src"] in pages for row in rows(split, "validation", "en-de"))


def test_labelling_and_deriving_again_keep_the_splits_and_the_licences(run, split, tmp_path):
    out = tmp_path / "labelled"
    manifest = run(out, inputs=[str(split)], translator=False, similarity=False, both_directions=False)
    derive(out, tmp_path / "again", threshold=0.9)
    for folder in (out, tmp_path / "again"):
        assert verify(folder).problems == []
        for name in ("data", "validation"):
            origins = [[(row["id"], row["input"]) for row in rows(one, name, "en-de")] for one in (folder, split)]
            assert origins[0] == origins[1]
    assert manifest.pairs["en-de"].licences == {"input a.tsv": "CC-BY-NC-4.0", "translator": "MIT"}


def test_the_card_gives_datasets_its_pairs_and_splits_and_states_the_licences(original, split, tmp_path):
    import datasets

    for folder, name, pair, path in [
        (split, "train", "de-en", "data"),
        (split, "validation", "en-de", "validation"),
        (original, "train", None, "data"),
    ]:
        loaded = datasets.load_dataset(str(folder), pair, split=name, cache_dir=str(tmp_path))
        assert sorted(loaded["id"]) == sorted(ids(folder, path, pair or "*"))
    card = (split / "README.md").read_text()
    assert "| input a.tsv | `src`, `ref` | CC-BY-NC-4.0 |\n| input b.tsv | `src`, `ref` | not given |" in card
    assert "| `mt` | MIT |" in card
    exec(card.split("```python\n")[1].split("```")[0].replace('root = "."', f"root = {str(split)!r}"), {})


@pytest.mark.parametrize("earlier", ["complete", "0.2.0/complete"])
def test_a_dataset_of_format_1_is_derived_in_its_format(earlier, tmp_path):
    manifest = derive(EARLIER / earlier, tmp_path, dev=3, min_similarity=0.75)
    assert (manifest.format_version, verify(tmp_path).problems) == (1, [])
    wanted = {row["id"] for row in rows(EARLIER / earlier) if row["similarity"] >= 0.75}
    assert ids(tmp_path) | ids(tmp_path, "validation") == wanted


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"pair": "en-fr"}, "no pair en-fr among en-de, de-en"),
        ({"pair": "en-de", "threshold": {"de-en": 0.2}}, "no pair de-en among en-de"),
        ({"input": "c.tsv"}, "no input c.tsv among a.tsv, b.tsv"),
        ({"threshold": 37}, "--threshold: should be less than or equal to 1"),
        ({"threshold": ["0.2", "0.3"]}, "--threshold: give one for all pairs"),
        ({"min_similarity": 0.2}, "run its build again with --min-similarity 0.2"),
        ({"min_similarity": 1}, "no row would be kept"),
        ({"dev": 1000}, r"would leave none of the \d+ rows of en-de to train on"),
        ({"samples": 5}, "did you mean `sample`"),
    ],
)
def test_what_cant_be_derived_is_refused_and_nothing_is_written(original, tmp_path, choices, message):
    with pytest.raises(WordqeError, match=message):
        derive(original, tmp_path / "out", **choices)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("content", [None, b"", "part-00002"])
def test_a_missing_or_damaged_file_is_named(original, tmp_path, content):
    part = shutil.copytree(original, tmp_path / "in") / "data/pair=en-de/part-00001.parquet"
    part.unlink()
    if content is not None:
        part.write_bytes(content and part.with_stem(content).read_bytes())
    with pytest.raises(WordqeError, match=r"part-00001\.parquet: missing or damaged"):
        derive(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out" / "manifest.json").exists()


@pytest.mark.parametrize("choice", ["sample", "dev", "exclude", "min_similarity"])
def test_no_file_has_a_word_of_a_row_that_it_lacks(tmp_path, choice):
    derive(EARLIER / "0.2.0/complete", tmp_path / "a", input="b.tsv")  # With today's dictionaries.
    first, second = sorted(rows(tmp_path / "a", pair="en-de"), key=lambda row: row["similarity"])[:2]
    (tmp_path / "test.en").write_text(first["src"])
    values = {"sample": 2, "dev": 1, "exclude": str(tmp_path / "test.en"), "min_similarity": second["similarity"]}
    derive(tmp_path / "a", tmp_path / "b", **{choice: values[choice]})
    before, after = rows(tmp_path / "a"), rows(tmp_path / "b")
    assert 0 < len(after) < len(before)
    assert all(row in before for row in after + rows(tmp_path / "b", "validation"))
    for path in (tmp_path / "b").glob("[dv]*/*/*"):
        for name in ("src_words", "mt_words", "ref_words"):
            words = parts.decode(path.read_bytes(), numbered=True)[name].chunk(0).flatten()
            assert {*words.dictionary.to_pylist()} == {*words.to_pylist()}
    assert ("holds sentences of test sets" in (tmp_path / "b" / "README.md").read_text()) == (choice == "exclude")


def test_a_filter_that_leaves_only_validation_rows_gives_a_card_that_loads(tmp_path):
    import datasets

    derive(EARLIER / "0.2.0/complete", tmp_path / "a", pair="en-de", dev=1, sample=1)
    (tmp_path / "test.en").write_text(rows(tmp_path / "a")[0]["src"])
    derive(tmp_path / "a", tmp_path / "b", exclude=str(tmp_path / "test.en"))
    assert [*datasets.load_dataset(str(tmp_path / "b"), "en-de", cache_dir=str(tmp_path / "cache"))] == ["validation"]


def test_the_same_command_mends_a_damaged_result_and_keeps_an_edited_card(tmp_path):
    derive(EARLIER / "0.2.0/complete", tmp_path, dev=1)
    next(tmp_path.glob("validation/*/*")).write_bytes(b"rot")
    (tmp_path / "README.md").write_text("Ours")
    assert verify(tmp_path).problems
    derive(EARLIER / "0.2.0/complete", tmp_path, dev=1)
    assert (verify(tmp_path).problems, (tmp_path / "README.md").read_text()) == ([], "Ours")


def test_it_reads_and_writes_a_bucket(original, split):
    with rig.s3_server():
        derive(original, "s3://builds/copy")
        derive("s3://builds/copy", out := "s3://builds/split", dev=8)
        assert verify(out).problems == []
        assert rig.contents(out) == rig.contents(split)
        assert Store(out).names() == ["README.md", "data", "manifest.json", "rejects", "validation"]


def test_no_other_folder_is_written_over(run, original, split, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for out, message in (original / "in", "inside it"), (tmp_path, "holds 'notes.txt'"), (split, "not this dataset"):
        with pytest.raises(WordqeError, match=message):
            derive(original, out, dev=9)
    with pytest.raises(WordqeError, match="has a validation split already"):
        derive(split, tmp_path / "out", dev=2)
    with pytest.raises(WordqeError, match="was made by `derive`"):
        run(split)
    with patch("wordqe.pipeline.derive.choose", side_effect=AssertionError):
        assert derive(original, split, dev=8).complete
    assert not (split / "_work").exists()


def test_after_an_interrupt_the_folder_is_no_dataset_and_any_derive_starts_it_anew(original, split, tmp_path):
    with patch.object(commits, "save_manifest", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        derive(original, tmp_path / "out", dev=8)
    with pytest.raises(WordqeError, match="has no manifest"):
        verify(tmp_path / "out")
    derive(original, tmp_path / "out")
    assert_same(tmp_path / "out", original)
