"""States and hours, from builds with trivial stages, and from datasets that an earlier version wrote."""

import json
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
import pyarrow as pa
import pytest
from rich.console import Console

from tests import rig
from tests.pipeline.cli.test_cli import WORDQE
from tests.rig import ROOT
from tests.trivial import TrivialStages, corpus
from wordqe.pipeline import ingest
from wordqe.pipeline.build import build
from wordqe.pipeline.dashboard.server import application
from wordqe.pipeline.monitor.figures import show_plan, summary
from wordqe.pipeline.monitor.meter import Meter
from wordqe.pipeline.output import lease
from wordqe.pipeline.plan import plan
from wordqe.pipeline.status import status
from wordqe.pipeline.verify import verify
from wordqe.schemas.errors import BudgetError, WordqeError
from wordqe.schemas.events import ShardDrafted
from wordqe.schemas.manifest import Counts
from wordqe.schemas.recipe import Recipe, Resources
from wordqe.workers.dataset.histograms import histograms
from wordqe.workers.dataset.store import Store

EARLIER = ROOT / "tests" / "earlier"
GPU = {"on_gpu": True, "lanes": 3, "claims": (3600, 0, 0)}


@pytest.fixture(scope="module")
def nodes():
    with rig.connected() as nodes:
        yield nodes


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return corpus(tmp_path_factory.mktemp("input") / "a.tsv", 140)


@pytest.fixture(scope="module")
def run(nodes, source):
    def run(out, budget=None, pairs=("en-de",), beam=5, **stages):
        recipe = Recipe(pairs={pair: {"inputs": [source]} for pair in pairs}, shard_size=20, beam=beam)
        resources = Resources(workers=1, max_gpu_hours=budget)
        return build(recipe, out, resources, check=False, quiet=True, stages=TrivialStages(**stages))

    return run


@pytest.fixture(scope="module")
def original(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("original")
    with patch("wordqe.pipeline.jobs.builder._CHECKPOINT_SHARDS", 3):
        run(out, pairs=("en-de", "en-nl"))
    return out


@pytest.fixture
def clock(monkeypatch):
    """The meter's clock, which stands still but for the hour that each shard takes."""
    clock, listen = SimpleNamespace(now=0.0), Meter.__call__
    clock.monotonic = lambda: clock.now

    def an_hour_later(meter, event):
        clock.now += 3600 * isinstance(event, ShardDrafted)
        listen(meter, event)

    monkeypatch.setattr("wordqe.pipeline.monitor.meter.time", clock)
    monkeypatch.setattr(Meter, "__call__", an_hour_later)
    return clock


def hours(found):
    return found.gpu_hours + found.cpu_worker_hours


def checked(folder):
    """The status, whose splits must add up."""
    found = status(folder)
    for split in (found.hours_by_pair, found.hours_by_stage, found.hours_by_device):
        assert sum(one.gpu_hours for one in split.values()) == pytest.approx(found.gpu_hours)
        assert sum(one.cpu_worker_hours for one in split.values()) == pytest.approx(found.cpu_worker_hours)
    return found


def test_a_complete_cpu_build_has_its_counts_and_no_gpu_hours(original):
    found = checked(original)
    assert (found.state, found.rows_in, found.rows_kept, found.rejects) == ("complete", 280, 240, {"duplicate": 40})
    assert (found.shards_done, found.shards_total, found.eta_seconds, found.gpu_hours) == (14, 14, 0, 0)
    assert found.projected_cpu_worker_hours == found.cpu_worker_hours > 0
    assert found.hours_by_pair.keys() == {"en-de", "en-nl", "shared"}
    assert "loading" in found.hours_by_stage
    assert not {"lost", "in_flight"} & found.hours_by_stage.keys()
    assert (found.pairs["en-nl"].rows_kept, found.pairs["en-nl"].histograms.ot_soft[-1]) == (120, 120)
    points = found.throughput
    assert sum(b.rows_per_second * (b.time - a.time) for a, b in pairwise(points)) == pytest.approx(280)


def test_the_command_reads_no_rows_and_imports_nothing_heavy(original, tmp_path):
    bare = shutil.copytree(original, tmp_path / "out", ignore=shutil.ignore_patterns("_work", "data", "rejects"))
    arguments = [sys.executable, "-X", "importtime", WORDQE, "status", bare, "--json", "--watch"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert not {"torch", "ray"} & {line.split()[-1] for line in done.stderr.splitlines()}
    found, expected = json.loads(done.stdout), status(original).model_dump()
    for key in ("state", "rows_kept", "rejects", "gpu_hours", "cpu_worker_hours", "hours_by_stage", "pairs"):
        assert found[key] == expected[key]
    assert (bare / "manifest.json").read_text().count('"ot_soft"') == 2


def test_a_folder_without_a_build_is_refused(command, tmp_path):
    code, output, errors = command("status", tmp_path / "none")
    assert (code, output) == (1, "")
    assert "no build has written here" in errors


def test_a_folder_name_that_is_not_utf8_gives_json(command, tmp_path):
    code, output, _ = command("status", shutil.copytree(EARLIER / "complete", tmp_path / "caf\udce9"), "--json")
    assert (code, json.loads(output)["state"]) == (0, "complete")


@pytest.mark.parametrize("pairs", [3, 4, 12])
def test_no_count_is_folded_however_many_pairs(pairs):
    each = Counts(rows_in=40_000_000, rows_kept=29_000_000, rejects={"mt_unknown_token": 11_000_000})
    console = Console(width=80, record=True)
    console.print(summary(each, {f"en-{number}": each for number in range(pairs)}))
    text = console.export_text()
    assert (text.count("29,000,000"), "mt_unknown_token" in text) == (pairs + 1, True)


def test_histograms_count_what_the_rows_hold():
    data = pa.table(
        {
            "similarity": pa.array([0.71, 1.0, None], pa.float32()),
            "ot_soft": [[0.0, 0.5], [1.0], []],
            "ok_prob": [[0.019, 0.021], [0.999], []],
            "ot_ok": [[False, True], [True], []],
            "ter_ok": [[False, False], [False], []],
        }
    )
    rejects = pa.table({"reason": ["low_similarity", "mt_loop", "empty"], "similarity": [-0.2, 0.9, None]})
    found = histograms(data, rejects)
    assert {key: np.flatnonzero(bins).tolist() for key, bins in found if isinstance(bins, list)} == {
        "similarity_kept": [35, 49],
        "similarity_rejected": [0],
        "ot_soft": [0, 25, 49],
        "ok_prob": [0, 1, 49],
    }
    assert (found.ot_ok, found.ot_bad, found.ter_ok, found.ter_bad) == (2, 1, 0, 3)
    assert (found + found).model_dump(include={"ok_prob_bad", "sentences", "clean"}) == {
        "ok_prob_bad": 4,
        "sentences": 6,
        "clean": {"ter_ok": 2, "ot_ok": 4, "ok_prob": 4},
    }
    assert histograms(data[:0], rejects).rates() == {}
    assert histograms(data[1:2], rejects).clean == {"ter_ok": 0, "ot_ok": 1, "ok_prob": 1}


def test_label_rates_are_counted_as_shards_commit_and_shown_everywhere(nodes, clock, command, tmp_path):
    edit = {1: "ter_ok ot_ok ok_prob", 2: "ter_ok ot_ok", 3: "ter_ok", 9: "ter_ok", 10: "ter_ok ot_ok"}
    recipe = Recipe(pairs={"en-de": {"inputs": [corpus(tmp_path / "a.tsv", 11, edit=edit)]}}, shard_size=4)
    out, options = tmp_path / "out", {"check": False, "quiet": True, "stages": TrivialStages(**GPU)}

    def rates(pair):
        return {label: (one.bad_words, one.clean_sentences) for label, one in pair.labels.items()}

    with pytest.raises(BudgetError):
        build(recipe, out, Resources(workers=1, max_gpu_hours=1.5), **options)
    assert rates(status(out).pairs["en-de"]) == {"ter_ok": (0.75, 0.25), "ot_ok": (0.5, 0.5), "ok_prob": (0.25, 0.75)}
    expected = {"ter_ok": (0.5, 0.5), "ot_ok": (0.3, 0.7), "ok_prob": (0.1, 0.9)}
    for _ in "resumed", "with a shard redone":
        manifest = build(recipe, out, Resources(workers=1), **options)
        assert rates(manifest.pairs["en-de"]) == rates(status(out).pairs["en-de"]) == expected
        (out / manifest.shards()[0].path("data")).unlink()

    planned = plan(recipe, sample=10, **options)
    assert rates(planned.pairs["en-de"]) == expected
    console = Console(width=80, record=True)
    console.print(show_plan(planned))
    for text in console.export_text(), command("status", out)[1]:
        assert re.search(r"ter_ok +ot_ok +ok_prob.*BAD words +50.0% +30.0% +10.0%", text, re.DOTALL)
        assert re.search(r"clean sentences +50.0% +70.0% +90.0%", text)
    shown = json.loads(command("status", out, "--json")[1])["pairs"]["en-de"]["labels"]
    assert shown["ot_ok"] == {"bad_words": 0.3, "clean_sentences": 0.7}
    assert "`ot_ok` | 30.0% of words are BAD; 70.0% of sentences have no" in (out / "README.md").read_text()
    client = application(out).test_client()
    assert re.search(r"<th>ot_ok</th>\s*<td[^>]*>30.0%.*?70.0%", client.get("/").text, re.DOTALL)
    metrics = client.get("/metrics").text
    assert 'wordqe_words{method="ok_prob",pair="en-de",tag="BAD"} 1.0' in metrics
    assert 'wordqe_sentences{method="ot",pair="en-de",tag="OK"} 7.0' in metrics


def test_a_rerun_changes_nothing_and_a_redone_shard_is_lost_time(run, original, tmp_path):
    out, pairs = shutil.copytree(original, tmp_path / "out"), ("en-de", "en-nl")
    run(out, pairs=pairs)
    before, manifest = checked(out), (out / "manifest.json").read_bytes()
    run(out, pairs=pairs)
    assert (out / "manifest.json").read_bytes() == manifest
    with pytest.raises(WordqeError, match="beam was 5"):
        run(out, pairs=pairs, beam=2)
    after = status(out)
    assert (after.state, hours(after), after.last_progress) == ("complete", hours(before), before.last_progress)
    assert "beam was 5" in after.message

    first = json.loads(manifest)["pairs"]["en-de"]["commits"]["1"]["held"]
    shutil.rmtree(out / "_work")
    (out / "data/pair=en-de/part-00001.parquet").unlink()
    run(out, pairs=pairs)
    after = checked(out)
    assert hours(after.hours_by_stage["lost"]) == pytest.approx(first / 3600)
    assert hours(after) > hours(before)
    assert (after.pairs, after.message) == (before.pairs, None)


@pytest.mark.parametrize("fault", ["cluster", "model"])
def test_an_addition_whose_workers_do_not_start_has_failed(run, original, tmp_path, monkeypatch, fault):
    out = shutil.copytree(original, tmp_path / "out")
    if fault == "cluster":
        monkeypatch.setattr("wordqe.pipeline.jobs.builder.code_version", lambda: "another")
    with pytest.raises(WordqeError, match="is refused"):
        run(out, pairs=("en-de", "en-nl", "en-fr"), fault="model" if fault == "model" else None)
    assert status(out).state == "failed"
    assert "The 280 rows that were finished before are whole" in status(out).message


def test_a_failure_is_told_with_its_hours(run, command, tmp_path):
    with pytest.raises(WordqeError):
        run(tmp_path, fault="model")
    found = checked(tmp_path)
    assert (found.state, found.workers, found.eta_seconds) == ("failed", [], None)
    assert hours(found.hours_by_stage["loading"]) > 0
    assert "can't load this model" in " ".join(command("status", tmp_path)[1].split())


def test_a_long_read_shows_before_there_is_a_manifest(run, command, tmp_path, monkeypatch):
    def survey(*_):
        rig.wait_until(lambda: status(tmp_path).phase == "Reading the inputs")
        assert (status(tmp_path).state, status(tmp_path).shards_total) == ("running", 0)
        raise WordqeError("[red]\x1b[2J.tsv: no rows")

    monkeypatch.setattr(lease, "BEAT", 0.5)
    monkeypatch.setattr("wordqe.pipeline.jobs.corpora._LONG_READ", 1)
    with patch.object(ingest, "survey", survey), pytest.raises(WordqeError):
        run(tmp_path)
    assert status(tmp_path).state == "failed"
    assert r"[red]\x1b[2J.tsv: no rows" in command("status", tmp_path)[1]
    assert run(tmp_path).complete


def test_hours_add_up_through_a_stall_a_kill_and_a_resume(run, nodes, source, tmp_path):
    def seen(condition):
        return rig.wait_until(lambda: condition(found := checked(tmp_path)) and found, 60)

    arguments = [source, "--pair", "en-de", "--shard-size", 20, "--out", tmp_path, "--address", nodes.address]
    with rig.Driver(*arguments, "--workers", 1, "--worker-timeout", 6, seconds=3, on_gpu=True) as driver:
        driver.reach(tmp_path, 1)
        running = seen(lambda found: found.eta_seconds and found.shards_done and "in_flight" in found.hours_by_stage)
        assert running.state == "running"
        assert running.rows_in > running.rows_done >= 20 * running.shards_done
        assert running.projected_gpu_hours > running.gpu_hours > 0
        assert [(one.activity, len(one.shards)) for one in running.workers] == [("working", 1)]
        (actor,) = nodes.actors()
        actor.send_signal(signal.SIGSTOP)
        stalled = seen(lambda found: found.state == "stalled")
        driver.process.kill()
        driver.process.wait()
        actor.kill()
    assert "no progress" in stalled.message
    killed = checked(tmp_path)
    assert (killed.state, killed.workers, killed.eta_seconds) == ("interrupted", [], None)
    assert killed.gpu_hours >= stalled.gpu_hours > running.gpu_hours
    assert killed.hours_by_stage["lost"].gpu_hours > 0

    run(tmp_path)
    done = checked(tmp_path)
    assert (done.state, done.started, done.gpu_hours) == ("complete", running.started, pytest.approx(killed.gpu_hours))
    assert done.cpu_worker_hours > 0
    assert done.pairs["en-de"].histograms.ot_ok == done.rows_kept


@pytest.mark.parametrize("skew", [-7200, 7200])
@pytest.mark.slow
def test_a_driver_on_another_machine_is_judged_by_its_beats_not_its_clock(tmp_path, monkeypatch, skew):
    def beat():
        content = {"token": "t", "host": "far", "pid": 1, "time": time.time() + skew}
        Store(tmp_path).write(f"{lease.FOLDER}/00000001.json", json.dumps(content).encode())

    def live():
        while not dead.wait(0.05):
            beat()

    monkeypatch.setattr(lease, "BEAT", 0.3)
    monkeypatch.setattr(lease, "EXPIRY", 2.0)
    beat()
    dead, thread = threading.Event(), threading.Thread(target=live)
    thread.start()
    try:
        assert status(tmp_path).state == "running"
    finally:
        dead.set()
        thread.join()
    assert "silent" in rig.wait_until(lambda: status(tmp_path).message)
    rig.wait_until(lambda: status(tmp_path).state == "interrupted", 30)
    assert status(shutil.copytree(tmp_path, tmp_path / "never seen alive")).state == "interrupted"


def test_later_calls_read_only_what_has_changed(original, tmp_path, monkeypatch):
    out, reads, read = shutil.copytree(original, tmp_path / "out"), Counter(), Store.read
    status(out)
    monkeypatch.setattr(Store, "read", lambda store, path: reads.update([path]) or read(store, path))
    status(out)
    assert list(reads) == [f"{lease.FOLDER}/00000001.json"]


def test_an_earlier_versions_dataset_says_what_was_not_recorded():
    found, manifest = checked(EARLIER / "complete"), json.loads((EARLIER / "complete/manifest.json").read_text())
    seconds = sum(sum(commit["seconds"].values()) for commit in manifest["pairs"]["en-de"]["commits"].values())
    assert (found.state, found.rows_kept, found.rejects) == ("complete", manifest["rows_kept"], manifest["rejects"])
    assert (found.cpu_worker_hours, found.pairs["en-de"].histograms) == (pytest.approx(seconds / 3600), None)
    assert "built 4 of the finished shards" in found.notes[0]
    assert verify(EARLIER / "complete").problems == []


def test_shards_without_recorded_hours_add_up_with_later_ones(nodes, tmp_path, monkeypatch):
    out = shutil.copytree(EARLIER / "half", tmp_path / "out")
    manifest = json.loads((out / "manifest.json").read_text())
    monkeypatch.setattr(lease, "BEAT", 0.1)
    monkeypatch.setattr(lease, "EXPIRY", 1.0)
    before, (rows, _) = checked(out), rig.contents(out)
    assert (before.state, before.shards_done, before.shards_total) == ("interrupted", 2, 4)

    # The tiny models are trained afresh on each machine, so trivial stages stand in for them.
    monkeypatch.setattr(
        TrivialStages, "splitter", lambda _, side: manifest["pairs"]["en-de"]["fingerprint"]["splitters"][side]
    )
    recipe = manifest["recipe"] | {"pairs": {"en-de": {"inputs": [str(EARLIER / "toy.tsv")]}}}
    with pytest.raises(WordqeError, match="method_version was 1"):
        build(Recipe(**recipe), out, quiet=True, stages=TrivialStages())
    monkeypatch.setattr("wordqe.pipeline.jobs.layout.check_versions", Mock())
    build(Recipe(**recipe), out, quiet=True, stages=TrivialStages())
    after = checked(out)
    assert (after.state, after.pairs["en-de"].histogram_shards, after.started) == ("complete", 2, before.started)
    assert after.hours_by_device["x86_64 CPU"].cpu_worker_hours == before.cpu_worker_hours < after.cpu_worker_hours
    assert rig.contents(out)[0][: len(rows)] == rows
    assert verify(out).problems == []
