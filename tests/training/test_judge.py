"""A judge learns to read the reference, and a build's workers give the figures that `predict` gives."""

import json
import random
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from safetensors.torch import load_file

from tests import rig, tiny
from tests.settings import tiny_settings
from wordqe.schemas.columns import FURTHER_REFS, STAGED
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.settings import Model
from wordqe.training.data.instances import instances_of
from wordqe.training.data.splits import Splits
from wordqe.training.predict import Predictor
from wordqe.training.train import train
from wordqe.workers.labels.edits import ter_tags
from wordqe.workers.shard import ShardWorker, check

pytestmark = pytest.mark.usefixtures("one_thread")
WORDS = [german for slot in tiny.SLOTS[:13] for _, german in slot]


def rated(number):
    """Only the reference tells which word is wrong. It has the others in another order."""
    rng = random.Random(number)
    wrong, *ref = rng.sample(WORDS, rng.randint(4, 8))
    mt = rng.sample(words := [*ref[1:], wrong], len(words))
    start = len(" ".join([*mt[: mt.index(wrong)], ""]))
    spans = [{"start": start, "stop": start + len(wrong), "severity": "major"}]
    return {"src": f"my dog {number}", "mt": " ".join(mt), "ref": " ".join(ref), "error_spans": spans, "score": 0.8}


def saved(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def judging(toy, out, **keys):
    return toy.config(out, **{"method": "judge", "sides": "mt", "planted": 0} | keys)


def rows_of(toy, folder, ratings, **keys):
    data = Splits(judging(toy, folder, train=saved(folder / "a.jsonl", ratings), **keys))
    return [instances_of(one.chunks[0].read()) for one in data.train]


@pytest.fixture(scope="module")
def judge(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("judge")
    parts = {"train": range(320), "dev": range(320, 350)}
    keys = {part: saved(folder / f"{part}.jsonl", map(rated, numbers)) for part, numbers in parts.items()}
    train(judging(toy, folder / "out", **keys, epochs=3, checks_per_epoch=0.1, layers=1, frozen_layers=0))
    return folder / "out"


@pytest.mark.slow
def test_a_judge_finds_what_only_the_reference_shows(judge):
    rows = [*map(rated, range(1000, 1030))]
    found = Predictor(judge).predict([(one["src"], one["mt"], one["ref"]) for one in rows], None)
    assert [one["error_spans"] for one in found] == [one["error_spans"] for one in rows]


@pytest.mark.slow
def test_frozen_and_dropped_layers(toy, judge):
    before, after = (load_file(f"{folder}/model.safetensors") for folder in (toy.encoder, judge))
    changed = {name for name in before.keys() & after.keys() if not torch.equal(before[name], after[name])}
    assert "encoder.layer.0.output.dense.weight" in changed
    assert not any(name.startswith("embeddings") for name in changed)
    assert not any(name.startswith("encoder.layer.1") for name in after)


@pytest.mark.slow
def test_a_row_is_judged_alike_in_any_batch_and_with_no_reference(judge):
    rows = [
        ("dog", "Hund", "mein Hund"),
        ("dog", ""),
        ("my dog " * 9, "mein Baum " * 9, " "),
        ("dog", "oft " * 9, "nie"),
    ]
    predictor = Predictor(judge, "fp32")
    for row, together in zip(rows, predictor.predict(rows, None), strict=True):
        [alone] = predictor.predict([row], None)
        assert [*together["ok_prob"], together["score"]] == pytest.approx([*alone["ok_prob"], alone["score"]], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("several", [False, True])
def test_workers_give_the_figures_of_predict_under_another_encoder(judge, several):
    rows = [rated(number) | {"id": str(number), "input": "x", "line": number} for number in range(2000, 2012)]
    for number, row in enumerate(rows):
        row[FURTHER_REFS.name] = [[], [row["mt"]], ["", "Hund " * 200, rated(number)["ref"], "Baum."]][
            number % 3 * several
        ]
    # The build's encoder takes more subwords than the judge's, which reads one of these rows in windows.
    rows[3]["ref"] = "x" * 130
    rows[4] |= {side: " ".join(rated(number)[side] for number in range(30)) for side in ("src", "mt", "ref")}
    schema = pa.schema([*STAGED, pa.field("mt", pa.string()), *[FURTHER_REFS] * several])
    settings = tiny_settings(translator=None, similarity=None)
    worker, staged = ShardWorker(), pa.Table.from_pylist(rows, schema)
    plain = worker.process(staged, settings)
    result = worker.process(staged, settings.model_copy(update={"judge": Model(name=str(judge))}))
    texts = [(row["src"], row["mt"], row["ref"], *row[FURTHER_REFS.name]) for row in rows]
    expected = [*Predictor(judge, "fp32").predict(texts, "en-de")]
    assert "a word is too long" in expected.pop(3)["error"]
    assert (len(plain.rejects), result.rejects["reason"].to_pylist()) == (0, ["too_long"])
    for row, record in zip(result.data.to_pylist(), expected, strict=True):
        assert [*row["ok_prob"], row["score"]] == pytest.approx([*record["ok_prob"], record["score"]], abs=1e-4)
        assert row["error_spans"] == record["error_spans"]
    assert result.data["ter_ok"] == plain.data["ter_ok"].take([0, 1, 2, *range(4, 12)])
    # The second row's further reference is its MT.
    [single] = Predictor(judge, "fp32").predict([texts[1][:3]], "en-de")
    assert (min(expected[1]["ok_prob"]) > min(single["ok_prob"]) + 0.3) == several


@pytest.mark.slow
def test_label_takes_a_judge_and_holds_it_by_its_digest(judge, tiny_encoder, tmp_path, command):
    rows = [{key: rated(n)[key] for key in ("src", "mt", "ref")} | {"ref2": rated(n + 1)["ref"]} for n in range(5)]
    table, folder = saved(tmp_path / "a.jsonl", rows), shutil.copytree(judge, tmp_path / "judge")
    given = table, "--pair", "en-de", "--precision", "fp32"
    more = "--out", tmp_path / "out", "--encoder", tiny_encoder, "--threshold", 0.37, "--no-check", "--judge", folder
    with rig.connected():
        status, _, errors = command("label", *given, *more)
        assert not status, errors
        expected = map(json.loads, command("predict", folder, *given)[1].splitlines())
        for row, record in zip(rig.contents(tmp_path / "out")[0].to_pylist(), expected, strict=True):
            assert row["error_spans"] == record["error_spans"]
            assert [*row["ok_prob"], row["score"]] == pytest.approx([*record["ok_prob"], record["score"]], abs=1e-4)
        weights = bytearray((folder / "model.safetensors").read_bytes())
        weights[-4] ^= 1
        (folder / "model.safetensors").write_bytes(weights)
        status, _, errors = command("label", *given, *more)
    assert status
    assert "judge" in errors


@pytest.mark.slow
def test_a_model_that_reads_no_reference_is_no_judge(tagger):
    with pytest.raises(WordqeError, match='method = "judge"'):
        check(tiny_settings(translator=None, similarity=None, judge=Model(name=str(tagger))))


def test_raters_are_averaged_and_each_reference_makes_a_row(toy, tmp_path):
    texts = {"src": "my dog", "mt": "dein Hund", "ref": "mein Hund da", "ref2": "Hund"}
    marks = [[(0, 4, "major")], [(0, 4, "minor")], [(0, 9, "minor")], []]
    spans = ([dict(zip(("start", "stop", "severity"), one, strict=True)) for one in each] for each in marks)
    ratings = [
        texts | {"error_spans": each, "score": score} for each, score in zip(spans, (0, 0.5, 0.5, 1), strict=True)
    ]
    [rows] = rows_of(toy, tmp_path, ratings)
    assert [" ".join(row.ref) for row in rows] == ["mein Hund da", "Hund"]
    for row in rows:
        assert [*row.targets[:2], *row.majors, row.score] == pytest.approx([0.25, 0.75, 1 / 3, 0, 0.5])


def test_the_post_edit_that_tags_come_from_is_no_reference(toy, tmp_path):
    texts = [{key: one[key] for key in ("src", "mt", "ref")} for one in map(rated, range(20))]
    edited = [one | {"tags": ter_tags(one["mt"].split(), one["ref"].split())[0]} for one in texts]
    assert not any(len(row.ref) for row in rows_of(toy, tmp_path, edited)[0])
    assert all(len(row.ref) for row in rows_of(toy, tmp_path, map(rated, range(20)))[0])


def test_errors_are_planted_in_one_reference_and_judged_against_another(toy, tmp_path):
    ratings = [rated(n) | {"ref": f"mein Hund sieht {n} Äpfel", "ref2": f"{n} Äpfel sieht er"} for n in range(10, 40)]
    read, planted = rows_of(toy, tmp_path, ratings, planted=0.5, dev=toy.dev)
    assert (len(read), len(planted)) == (60, 30)
    for row in planted:
        sound = {"mein": [row.src[-1], "Äpfel", "sieht", "er"]}.get(
            row.ref[0], ["mein", "Hund", "sieht", row.src[-1], "Äpfel"]
        )
        wrong = row.targets[row.place("mt")] == 0
        assert wrong.tolist() == [new != old for new, old in zip(row.mt, sound, strict=True)]
        assert row.score == pytest.approx(1 - 0.2 * wrong.sum())
        assert row.majors[wrong].all()
    assert np.median([row.score for row in planted]) < 1
