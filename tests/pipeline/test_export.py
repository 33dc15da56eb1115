"""What `export` writes, how `evaluate` reads it back, and what the commands that write leave after a failure."""

import json
import os
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests import planted
from tests.rig import ROOT
from tests.workers.pages.test_post_editing import CATS
from wordqe.pipeline.calibrate import calibrate
from wordqe.pipeline.evaluate import evaluate
from wordqe.pipeline.export import export
from wordqe.schemas.columns import DATA
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.recipe import Choices, Recipe
from wordqe.training.config import Config
from wordqe.training.data.instances import Instance
from wordqe.training.data.splits import Splits
from wordqe.training.grid import DESIGNS, Grid, grid
from wordqe.training.model.inference import Inference, best_thresholds
from wordqe.training.train import train
from wordqe.workers.dataset.reader import LABELS
from wordqe.workers.evaluation import grid_search
from wordqe.workers.evaluation.scores import THRESHOLDS
from wordqe.workers.pages.post_editing import write_page


def row(mt, ref=None, bad=(), **columns):
    words = mt.split()
    tags = [word not in bad for word in words]
    soft = [0.9 if ok else 0.1 for ok in tags]
    made = {"src_words": ["source"], "mt_words": words, "ref_words": (ref or mt).split(), "similarity": 0.9}
    made |= {"ter_ok": tags, "ot_ok": tags, "ot_soft": soft, "ok_prob": soft}
    return made | {"ter_gap_ok": [len(words) % 2 == 0, *tags], "input": "a", "line": 1} | columns


def dataset(folder, rows, pairs=("en-de",), **fingerprint):
    planted.dataset(folder, {pair: [pa.Table.from_pylist(rows, DATA)] for pair in pairs})
    manifest = json.loads((folder / "manifest.json").read_text())
    for pair in manifest["pairs"].values():
        pair["fingerprint"] |= fingerprint
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def filtered(folder, rows, least, **options):
    return dataset(folder, rows, similarity={"name": "toy"}, min_similarity=least, **options)


def test_ok_prob_is_cut_in_the_middle_whatever_the_other_rows(tmp_path):
    first, gold = row("a b c d", ok_prob=[0.5, 0.51, 0.7, 0.95]), tmp_path / "gold.jsonl"
    for number, chance in enumerate([0.99, 0.05]):
        built = dataset(tmp_path / f"{number}", [first, row("e " * 50, ok_prob=[chance] * 50, line=2)])
        export(built, out := tmp_path / f"out{number}", label="ok_prob", gaps=False)
        tags = ["BAD OK OK OK", " ".join(["OK" if chance > 0.5 else "BAD"] * 50)]
        assert (out / "en-de.tags").read_text().splitlines() == tags
        gold.write_text("".join(json.dumps({"tags": line}) + "\n" for line in tags))
        assert evaluate(gold, [built], labels=["ok_prob"]).results[0].scores.mcc == 1


def test_training_checks_against_ok_prob_cut_in_the_middle():
    one = Instance.unlabelled([], ["word"] * 40)
    one.targets[one.place("mt")] = [0.4, *[0.7] * 9, *[0.99] * 30]
    chances = np.where(one.targets > 0.5, 0.9, 0.1).astype(np.float32)
    assert best_thresholds([one], [Inference(chances, None, None, None)], {"mt": THRESHOLDS})[1] == {"mt": 1}


@pytest.mark.parametrize("label", LABELS)
def test_hter_counts_omissions_and_not_what_the_label_forgives(tmp_path, label):
    cases = [
        # The MT, its BAD words, and its rate under TER and under the other labels.
        ("a b c d", "", 0, 0),
        ("a b", "", 0.5, 0.5),
        ("a x", "x", 0.75, 0.75),
        ("a x c d", "x", 0.25, 0.25),
        ("a b c d x", "x", 0.25, 0.25),
        ("x x x x x x", "x", 1, 1),
        ("a synonym c d", "", 0.25, 0),
        ("d a b c", "", 0.5, 0),
    ]
    built = dataset(tmp_path / "built", [row(mt, "a b c d", bad.split()) for mt, bad, *_ in cases])
    export(built, tmp_path, label=label)
    rates = [*map(float, (tmp_path / "en-de.hter").read_text().split())]
    assert rates == [case[2 if label == "ter_ok" else 3] for case in cases]


@pytest.mark.parametrize("make", [filtered, lambda folder, rows, _: dataset(folder, rows)], ids=["built", "relabelled"])
def test_a_minimum_similarity_below_the_builds_is_refused(tmp_path, make):
    built = make(tmp_path / "built", [row("a x", bad="x", similarity=value) for value in (0.71, 0.9)], 0.7)
    with pytest.raises(WordqeError, match=r"below similarity 0\.7, so --min-similarity can't be 0\.5; give 0\.7 or"):
        export(built, tmp_path / "out", min_similarity=0.5)
    assert export(built, tmp_path / "out", min_similarity=0.7) == {"en-de": 2}
    with pytest.raises(WordqeError, match=r"below similarity 0\.7, so `min_similarity` can't be 0\.5"):
        Splits(Config(out="unused", train=built, dev=built, min_similarity=0.5))
    stages = {"pretrain": {"train": built, "dev": built}, "finetune": {"train": built, "dev": built}}
    plan = Grid(out=str(tmp_path / "grid"), models=["1", "8a"], tests={"t": {"c": str(built)}}, **stages)
    with pytest.raises(WordqeError, match=r"model 8a: .*below similarity 0\.7"):
        grid(plan)
    assert not (tmp_path / "grid").exists()


def test_export_and_train_keep_the_rows_that_a_build_would(tmp_path):
    # In float32, 0.7 is a little less than that, and a build rejects it.
    built = filtered(tmp_path / "built", [row("a x", bad="x", similarity=value) for value in (0.6, 0.7, 0.8)], -1)
    assert export(built, tmp_path, min_similarity=0.7) == {"en-de": 1}
    assert len(Splits(Config(out="unused", train=built, dev=built, min_similarity=0.7)).dev) == 1


def test_the_build_that_the_example_grid_asks_for_suits_all_its_models():
    examples = ROOT / "examples"
    words = (examples / "training/grid.toml").read_text().split("`wordqe build ")[1].split("`")[0].split()
    flags = dict(zip(words[::2], words[1::2], strict=True))
    recipe = Recipe.read(examples.parent / flags["--recipe"])
    recipe = recipe.override(similarity=flags["--similarity"], min_similarity=float(flags["--min-similarity"]))
    loosest = min(design.keys.get("min_similarity", 1) for design in DESIGNS.values())
    assert all(one.similarity and one.min_similarity <= loosest for one in recipe.resolved().values())


def sentences(inputs):
    """Lines 1 and 4 of each input were rejected. Two rows differ only in their reference, similarity and tags."""
    texts = [("a x", "a b", "x", 0.75), ("a x", "a x", "", 0.9), ("c x d", "c d", "x", 0.9), ("e f", "e f", "", 0.75)]
    return [
        row(mt, ref, bad, similarity=similarity, input=name, line=line, id=f"en-de/{name}/{line}")
        for name in inputs
        for line, (mt, ref, bad, similarity) in zip((2, 3, 5, 6), texts, strict=True)
    ]


@pytest.mark.parametrize("least", [None, 0.8])
@pytest.mark.parametrize("gaps", [True, False])
@pytest.mark.parametrize(("inputs", "pairs"), [("a", ["en-de"]), ("ab", ["en-de", "en-fr"])])
def test_an_export_agrees_with_its_dataset_as_gold_or_system(tmp_path, inputs, pairs, gaps, least):
    built, out = filtered(tmp_path / "built", rows := sentences(inputs), 0.7, pairs=pairs), tmp_path / "out"
    count = export(built, out, label="ter_ok", gaps=gaps, min_similarity=least)["en-de"]
    assert count == len(rows) // (2 if least else 1)
    for named in out, out / "en-de.tags", out / "en-de.hter":
        for gold, system in (built, named), (named, built), (named, out):
            found = evaluate(gold, [system], labels=["ter_ok"], pair="en-de" if len(pairs) > 1 else None)
            assert [(one.side, one.scores.mcc) for one in found.results] == [("mt", 1), ("gap", 1)][: 1 + gaps]
            assert (found.sentences, found.left_out) == (count, len(rows) - count if gold == built else 0)


def test_an_export_meets_peoples_tags_by_its_words_or_is_refused(tmp_path):
    built, out = dataset(tmp_path / "built", sentences("a"), ["en-de", "en-fr"]), tmp_path / "out"
    export(built, out, gaps=False)
    lines = [{"mt": one["mt_words"], "tags": one["ot_ok"]} for one in [row("rejected line"), *sentences("a")]]

    def against(lines, **options):
        (tmp_path / "gold.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return evaluate(tmp_path / "gold.jsonl", [out], **options)

    found = against(lines, pair="EN-fra")
    assert (found.sentences, found.left_out, found.results[0].scores.mcc) == (4, 1, 1)
    for pair in None, "en-zh":
        with pytest.raises(WordqeError, match="holds en-de, en-fr; choose one with --pair"):
            against(lines, pair=pair)
    for others in [{"tags": line["tags"]} for line in lines], lines[1:3]:
        with pytest.raises(WordqeError, match=r"has 4 sentences and .* must be the same"):
            against(others, pair="en-de")
    with pytest.raises(WordqeError, match="line 4: its MT words are not those of"):
        against([*lines[1:4], lines[0]], pair="en-de")


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_a_page_never_replaces_its_input(tmp_path, command, link):
    (given := tmp_path / "rows.html").write_text(text := json.dumps(CATS))
    out = tmp_path / "page.html" if link else given
    if link:
        link(given, out)
    status, _, errors = command("page", given, "--out", out)
    assert (status, "is the input" in errors, given.read_text()) == (1, True, text)


@contextmanager
def room_for(size):
    """The system refuses to let a file grow beyond this, as a full disk does."""
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def fails_to_write(path, size, action):
    with pytest.raises(WordqeError) as caught, room_for(size):
        action()
    assert str(caught.value).startswith(f"{path}: can't write it: File too large")


def test_a_full_disk_leaves_no_export_and_keeps_the_earlier_page(tmp_path):
    built, out = dataset(tmp_path / "built", sentences("abcdefgh")), tmp_path / "out"
    fails_to_write(out, 300, lambda: export(built, out))
    (page := out / "page.html").write_text("earlier")
    fails_to_write(page, 300, lambda: write_page([CATS], page))
    assert ([*out.iterdir()], page.read_text()) == ([page], "earlier")


def test_calibrate_spares_its_input_and_its_earlier_files(tmp_path, tiny_encoder, monkeypatch):
    monkeypatch.setattr(grid_search.Cosines.grid, "__defaults__", (grid_search.MASSES[:1], None))
    tagged, out = Path(planted.tagged(tmp_path / "tagged.jsonl", range(8))), tmp_path / "out"

    def run():
        return calibrate(tagged, "en-de", out, Choices(encoder=str(tiny_encoder), precision="fp32", layer=1))

    picture = run().heat_map
    before = {path: path.read_bytes() for path in out.iterdir()}
    fails_to_write(out, 2000, run)
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    picture.unlink()
    picture.symlink_to(tagged)
    with pytest.raises(WordqeError, match="is the input"):
        run()


# The record, the tokenizer and the weights are each written by another library.
@pytest.mark.parametrize("size", [100, 4_000, 150_000])
def test_a_full_disk_in_training_is_named_and_leaves_no_part_of_a_model(toy, tmp_path, size):
    fails_to_write(tmp_path, size, lambda: train(toy.config(tmp_path, epochs=0.01)))
    assert {path.name for path in tmp_path.iterdir()} <= {"_work", "logs", "training.json"}


def test_a_full_disk_under_the_training_log_is_named(toy, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, os.strerror(28))

    # TensorBoard's thread raises the error too.
    monkeypatch.setattr("threading.excepthook", lambda _: None)
    monkeypatch.setattr("tensorboard.summary.writer.record_writer.RecordWriter.write", full)
    with pytest.raises(WordqeError, match="logs: can't write it: No space left"):
        train(toy.config(tmp_path, epochs=0.01))


def test_training_never_writes_over_the_model_that_it_starts_from(toy, tmp_path):
    train(toy.config(tmp_path, epochs=0.01))
    for start, cause in (tmp_path, "began with another `encoder`"), (toy.encoder, "and no training"):
        with pytest.raises(WordqeError, match=cause):
            train(toy.config(start, encoder=start, epochs=0.01))
