"""Tiny models under `train`: they learn, resume exactly, and train the same in two processes."""

import json
import os
import subprocess
import sys
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from filelock import FileLock
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests import planted
from tests.rig import free_port
from wordqe.schemas.columns import DATA
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.settings import Model
from wordqe.training.config import Config, DataSource
from wordqe.training.data.frames import FrameBatch, Framer
from wordqe.training.data.instances import Instance
from wordqe.training.engine import loop
from wordqe.training.engine.processes import Processes
from wordqe.training.engine.standings import Standing, read_test_set
from wordqe.training.engine.workspace import Workspace
from wordqe.training.grid import Answers
from wordqe.training.model.backbone import Dropout, encode, freeze
from wordqe.training.model.estimator import Estimator
from wordqe.training.model.inference import FALSE_ALARMS
from wordqe.training.predict import Predictor
from wordqe.training.train import train
from wordqe.workers.nn import hub
from wordqe.workers.nn.batches import Packed

SIDES = ["mt", "gap", "source"]
pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.slow]


def same_weights(one, other, tolerance=0):
    torch.testing.assert_close(*(load_file(f"{at}/model.safetensors") for at in (one, other)), atol=tolerance, rtol=0)


def logged(folder, name):
    return [(event.step, event.value) for event in EventAccumulator(f"{folder}/logs").Reload().Scalars(name)]


@pytest.mark.parametrize("architecture", ["xlm-roberta", "bert"])
@pytest.mark.parametrize("training", [False, True])
def test_packed_rows_get_the_states_that_transformers_gives_each_alone(tmp_path, architecture, training):
    # So little dropout drops nothing, and still takes training's path.
    folder = planted.encoder(tmp_path, architecture, dropout=1e-9)
    estimator, plain = Estimator(Model(name=folder)).train(training), transformers.AutoModel.from_pretrained(folder)
    framer = Framer(estimator.tokenizer, estimator.longest, SIDES)
    examples = [framer.whole(Instance.unlabelled(one["src"], one["mt"])) for one in map(planted.sentence, range(5))]
    expected = torch.cat([plain(torch.tensor([one.ids])).last_hidden_state[0] for one in examples])
    torch.testing.assert_close(encode(estimator.encoder, FrameBatch.of(examples, torch.device("cpu")).packed), expected)


@pytest.mark.parametrize("layers", [0, 1, 2])
def test_frozen_layers_give_the_same_states_and_take_no_gradient(toy, layers):
    encoder = Estimator(Model(name=toy.encoder)).encoder.eval()
    batch = Packed.of(pa.array([[0, 9, 8, 2], [0, 7, 2]]), torch.device("cpu"))
    expected = encode(encoder, batch)
    freeze(encoder, layers, torch.float32)
    torch.testing.assert_close(encode(encoder, batch), expected)
    trained = {name.split(".")[2] for name, weight in encoder.named_parameters() if weight.requires_grad}
    assert trained == {*map(str, range(layers, 2))}


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    values = Dropout(0.3)(torch.ones(100_001))
    assert (values == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert values.mean() == pytest.approx(1, abs=0.01)
    assert Dropout(0.3).eval()(torch.ones(9)).sum() == 9


def test_a_tiny_model_learns_all_three_kinds_of_tag(toy, tagger):
    tested = Answers(tagger, read_test_set(DataSource(path=toy.test), SIDES))
    assert all(Standing.of([tested.on(side)], 10).mcc > 0.95 for side in SIDES)
    checks = logged(tagger, "dev/gap_mcc")
    assert len(checks) == 2 * json.loads((tagger / "training.json").read_text())["settings"]["epochs"]
    assert not (tagger / "_work" / "checkpoint.safetensors").exists()
    assert len({file.stat().st_mode for file in tagger.glob("*.*")}) == 1


@pytest.mark.parametrize("options", [{}, {"num_labels": 1}])
def test_transformers_loads_the_encoder_and_makes_up_no_head(tagger, options):
    encoder, report = transformers.AutoModel.from_pretrained(tagger, add_pooling_layer=False, output_loading_info=True)
    assert (encoder.config.hidden_size, [*report["missing_keys"]]) == (48, [])
    with pytest.raises(RuntimeError, match="mismatch"):
        transformers.AutoModelForTokenClassification.from_pretrained(tagger, **options)
    transformers.AutoModelForTokenClassification.from_pretrained(tagger, ignore_mismatched_sizes=True, **options)


@pytest.mark.parametrize("label", ["ter_ok", "ot_soft", "ok_prob", "blend"])
def test_a_model_is_pretrained_on_a_dataset_and_fine_tuned_with_its_head(toy, tmp_path, label):
    train(toy.config(tmp_path / "pre", train=toy.dataset, dev=[], label=label, sides="mt", epochs=2))
    rows = read_test_set(DataSource(path=toy.test))
    assert Standing.of([Answers(tmp_path / "pre", rows).on("mt")], 10).mcc > 0.95
    train(toy.config(tmp_path / "tuned", encoder=tmp_path / "pre", epochs=0.01, learning_rate=1e-5))
    assert Standing.of([Answers(tmp_path / "tuned", rows).on("mt")], 10).mcc > 0.95
    assert Predictor(tmp_path / "tuned").traits.regression == (label != "ter_ok")


def test_bad_words_weigh_three_times(toy, tmp_path):
    """Where the same word is as often BAD as OK, its best chance of being OK is a quarter."""
    rows = ({"src": "dog", "mt": "Hund", "tags": tag} for tag in ("OK", "BAD") * 4)
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    train(toy.config(tmp_path / "out", train=path, dev=path, sides="mt", epochs=60, checks_per_epoch=0.01, decay=True))
    [record] = Predictor(tmp_path / "out").predict([("dog", "Hund")], None)
    assert record["ok_prob"] == [pytest.approx(0.25, abs=0.04)]


def test_the_best_check_is_kept_and_patience_ends_a_run(toy, tmp_path):
    """The dev tags are the opposite of the rule, so the model does worse as it learns."""
    rows = (one | {"tags": [not ok for ok in one["tags"]]} for one in map(planted.sentence, range(50)))
    (dev := tmp_path / "dev.jsonl").write_text("\n".join(map(json.dumps, rows)))
    keys = {"dev": dev, "sides": "mt", "threshold": 0.5, "checks_per_epoch": 25, "patience": 12, "epochs": 9}
    result = train(toy.config(tmp_path / "out", **keys))
    scores = [score for _, score in logged(tmp_path / "out", "dev/mt_mcc")]
    assert len(scores) - 1 - np.argmax(scores) == 12
    kept = Standing.of([Answers(tmp_path / "out", read_test_set(DataSource(path=str(dev)))).on("mt")], 10).mcc
    assert scores[-1] + 0.5 < kept
    assert result.best[""]["mt_mcc"] == pytest.approx(max(scores)) == pytest.approx(kept, abs=0.05)


@pytest.mark.parametrize("method", ["tagging", "mean-teacher", "joint"])
def test_an_interrupted_run_ends_with_the_weights_of_an_unbroken_one(toy, tmp_path, monkeypatch, method):
    keys = {"train": toy.dataset, "shuffle_rows": 100, "sides": "mt", "method": method, "precision": "bf16"}
    keys |= {"epochs": 1.2, "checks_per_epoch": 0.1, "checkpoint_steps": 4, "warmup": 0.2, "decay": True, "dev_rows": 8}
    keys |= {"mean-teacher": {"unlabelled": toy.train}, "joint": {"link_encoder": toy.encoder, "link_layer": 1}}.get(
        method, {}
    )
    whole = train(toy.config(tmp_path / "whole", **keys))
    step, made = loop.Loop._step, []

    def failing(self):
        made.append(self.result.steps)
        if len(made) in (7, 30):
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(loop.Loop, "_step", failing)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(toy.config(tmp_path / "broken", **keys))
    assert train(toy.config(tmp_path / "broken", **keys)).best == whole.best
    assert made[:9] == [0, 1, 2, 3, 4, 5, 6, 4, 5]
    same_weights(tmp_path / "whole", tmp_path / "broken")
    assert logged(tmp_path / "whole", "train/loss") == logged(tmp_path / "broken", "train/loss")


def test_passes_and_unused_embeddings_do_not_change_the_weights(toy, tmp_path, monkeypatch):
    keys = {
        "encoder": planted.encoder(tmp_path / "still", dropout=0),
        "dropout": 0,
        "epochs": 0.2,
        "learning_rate": 1e-3,
    }
    train(toy.config(tmp_path / "quick", **keys))
    monkeypatch.setattr("wordqe.training.train._FEW_ROWS", 0)
    train(toy.config(tmp_path / "plain", **keys, pass_tokens=60))
    same_weights(tmp_path / "quick", tmp_path / "plain", 1e-4)


WATCHED = """
import os, sys
sys.modules["ray"] = None
from wordqe.pipeline.cli import main
from wordqe.training.engine.methods import Tagging

def watched(self, *given, rows=Tagging._rows):
    found = rows(self, *given)
    with open(f"seen{os.environ['RANK']}", "a") as file:
        print(*(row.src[-1] for row in found), file=file)
    return found

Tagging._rows = watched
main()
"""


def test_two_processes_without_ray_see_each_row_once_and_learn_what_one_does(toy, tmp_path):
    # The last batch has one row, so the second process has none.
    shards = [planted.table(range(start, start + 27), named=True) for start in (0, 27, 54)]
    keys = {"train": planted.dataset(tmp_path / "data", {"en-de": shards}), "dev": toy.dev, "batch_size": 8}
    keys |= {"encoder": planted.encoder(tmp_path / "still", dropout=0), "dropout": 0, "learning_rate": 1e-3}
    keys |= {"shuffle_rows": 54, "pass_tokens": 50, "precision": "fp32", "checks_per_epoch": 1}
    (tmp_path / "train.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    (tmp_path / "watched.py").write_text(WATCHED)
    torchrun = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*torchrun, f"--master-port={free_port()}", "watched.py", "train", "train.toml", "--out", "two"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("mt_mcc") == 1
    assert [done.stderr.count(f"wordqe: {note}") for note in ("tagging: up to 81", "epoch 1.00, dev")] == [1, 1]
    first, second = ((tmp_path / f"seen{rank}").read_text().split() for rank in (0, 1))
    assert (len(first), len(second)) == (41, 40)
    assert Counter(first + second) == Counter(map(str, range(81)))
    train(Config.read(tmp_path / "train.toml", {"out": tmp_path / "one"}))
    same_weights(tmp_path / "one", tmp_path / "two", 1e-4)


def test_a_folder_is_only_taken_by_its_own_run(toy, tmp_path):
    path = planted.tagged(tmp_path / "a.jsonl", range(8))
    keys = {"train": path, "epochs": 1}
    result = train(toy.config(tmp_path / "out", **keys))
    written = (tmp_path / "out" / "model.safetensors").stat().st_mtime_ns
    assert train(toy.config(tmp_path / "out", **keys, pass_tokens=99)) == result
    assert (tmp_path / "out" / "model.safetensors").stat().st_mtime_ns == written
    with pytest.raises(WordqeError, match="another `seed`"):
        train(toy.config(tmp_path / "out", **keys, seed=2))
    with pytest.raises(WordqeError, match=r"holds 'a.jsonl' and no training"):
        train(toy.config(tmp_path, **keys))
    with FileLock(tmp_path / "busy" / "_work" / "lock"), pytest.raises(WordqeError, match="another process"):
        train(toy.config(tmp_path / "busy", **keys))
    planted.tagged(tmp_path / "a.jsonl", range(1, 9))
    with pytest.raises(WordqeError, match="another `train`"):
        train(toy.config(tmp_path / "out", **keys))


def test_a_hub_model_stays_at_the_commit_with_which_its_run_began(toy, tmp_path, monkeypatch):
    def pinned(commit):
        monkeypatch.setattr(hub, "pin", lambda name: Model(name=name, revision=commit))
        run = Workspace(toy.config(tmp_path), tmp_path, {}, Processes("fp32"))
        model = run.pin("encoder", "someone/encoder")
        with run.held():
            run.checkpoint.touch()
        return model.revision

    assert pinned("first") == pinned("second") == "first"


def test_rows_that_are_too_long_are_counted_and_never_cut(toy, tmp_path, caplog):
    path = Path(planted.tagged(tmp_path / "a.jsonl", range(8)))
    path.write_text(path.read_text() + json.dumps({"src": "dog " * 200, "mt": "Hund", "tags": "OK"}))
    assert train(toy.config(tmp_path / "out", train=path, epochs=2, batch_size=1)).too_long == 2
    assert "too long" in caplog.messages[-1]


def test_the_rate_rises_and_falls():
    config = Config(out="x", train="x", epochs=2, learning_rate=1, warmup=0.25, decay=True)
    rates = [loop.learning_rate(config, step / 4, (step + 1) / 4) for step in range(8)]
    assert rates == pytest.approx([0.5, 1, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6])


def test_without_peoples_tags_the_threshold_spares_correct_translations(toy, tmp_path):
    """These labels, like a build's, often call right words wrong: some words seldom, and others mostly."""
    rows, random = planted.table(range(600), named=True).to_pylist(), np.random.default_rng(0)
    for row in rows:
        chances = [0.1 + zlib.crc32(word.encode()) % 9 / 10 for word in row["mt_words"]]
        row["ter_ok"] = row["ter_ok"] & (random.random(len(chances)) < chances)
    data = planted.dataset(tmp_path / "data", {"en-de": [pa.Table.from_pylist(rows, DATA)]})
    correct = [(" ".join(one["src"]), " ".join(one["ref"])) for one in map(planted.sentence, range(600, 900))]

    def marked(out, **keys):
        train(toy.config(out, train=data, dev=[], sides="mt", label="ter_ok", bad_weight=1, epochs=2, **keys))
        return np.mean([tag == "BAD" for one in Predictor(out).predict(correct, None) for tag in one["tags"]])

    assert 0.05 < marked(tmp_path / "delivered") < FALSE_ALARMS + 0.05
    assert marked(tmp_path / "given", threshold=0.5) > 0.35
