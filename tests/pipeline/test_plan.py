"""`plan`, with trivial stages that claim known times."""

import json
from pathlib import Path

import pytest

from tests import rig
from tests.pipeline.test_status import nodes  # noqa: F401
from tests.trivial import TrivialStages, corpus
from wordqe.pipeline import ingest
from wordqe.pipeline.jobs.census import Census
from wordqe.pipeline.plan import plan
from wordqe.schemas.inputs import Corpus
from wordqe.schemas.recipe import Recipe

pytestmark = pytest.mark.usefixtures("nodes")


@pytest.fixture
def source(tmp_path):
    """7,000 rows of one length, of which 1,000 are duplicates."""
    return corpus(tmp_path / "a.tsv", 7000, first=10_000)


def test_the_sample_is_drawn_evenly_from_the_rows_that_ingest_keeps(source, tmp_path):
    corpora = [Corpus(files=source), Corpus(files=corpus(tmp_path / "b.tsv", 7000, first=13_500))]
    census = Census(ingest.portions(ingest.survey(corpora, ("en", "de"))), 500, None, 900)
    assert (census.rejects, census.open_rows, census.shards, census.open_shards) == ({"duplicate": 5000}, 9000, 28, 21)
    # The second input begins with the second half of the first.
    places = [row["line"] + 3500 * (row["input"] == "b.tsv") for row in census.sample(450).to_pylist()]
    assert len(set(places)) == 450
    assert all(place % 7 for place in places)
    assert all(120 < sum(start < place <= start + 3500 for place in places) < 180 for start in (0, 3500, 7000))


def test_time_is_split_into_shards_rows_and_warm_up(source, tmp_path):
    pairs = {"en-de": {"inputs": [source]}, "en-nl": {"inputs": [{"files": source, "limit": 700}]}}
    stages = TrivialStages(on_gpu=True, lanes=3, claims=(360, 3.6, 1800))
    found = plan(Recipe(pairs=pairs, shard_size=700), gpus=4, price=2.5, check=False, quiet=True, stages=stages)
    assert (found.rows_in, found.rows_sampled, found.rows_kept, found.rejects) == (7700, 770, 6600, {"duplicate": 1100})
    assert (found.shards_total, found.pairs["en-nl"].rows_kept, found.cpu_worker_hours) == (11, 600, 0)
    assert found.hours_by_stage["translate"].gpu_hours == pytest.approx(11 * 0.1 + 6600 * 0.001)
    assert found.hours_by_stage["loading"].gpu_hours == pytest.approx(4 * 0.5, 0.05)
    assert found.gpu_hours == pytest.approx(sum(one.gpu_hours for one in found.hours_by_pair.values()))
    assert found.cost == pytest.approx(2.5 * found.gpu_hours)
    # Eleven shards of 0.7 hours take four GPUs three rounds.
    assert found.wall_seconds / 3600 == pytest.approx(0.5 + 3 * 0.7, 0.02)
    assert [one.workers for one in found.alternatives] == [1, 4, 8, 11]


def test_the_command_writes_nothing_and_predicts_the_build(command, source, tmp_path, monkeypatch):
    for module in ("plan", "build"):
        monkeypatch.setattr(f"wordqe.pipeline.{module}.Stages", TrivialStages)
    out = tmp_path / "out"
    arguments = [source, "--pair", "en-de", "--out", out, "--shard-size", 1000]
    code, output, _ = command("plan", *arguments, "--gpus", 8, "--price", 2, "--show", 1)
    assert (code, out.exists()) == (0, False)
    assert "on 1 CPU worker" in output
    assert "MT, by OT" in output
    assert "GPU-hours" not in output.partition("This says nothing of GPUs")[0]

    found = json.loads(command("plan", *arguments, "--json")[1])
    code, output, _ = command("build", *arguments)
    assert (code, "clean sentences  100.0%  100.0%   100.0%" in output) == (0, True)
    assert (found["gpu_hours"], found["rows_kept"]) == (0, len(rig.contents(out)[0]))
    assert found["output_bytes"] == pytest.approx(sum(path.stat().st_size for path in out.rglob("*.parquet")), 0.5)


def test_a_corpus_that_ingest_rejects_whole_costs_only_loading(tmp_path):
    (tmp_path / "a.tsv").write_text("the same\tthe same\n" * 3)
    found = plan(Recipe(pairs={"en-de": {"inputs": [str(tmp_path / "a.tsv")]}}), quiet=True, stages=TrivialStages())
    assert (found.rows_kept, found.rows_sampled, found.rejects) == (0, 0, {"copy": 3})
    assert found.hours_by_stage.keys() <= {"loading", "idle"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gpus 0", "--gpus is 0"),
        ("--price nan", "--price is nan"),
        ("--max-gpu-hours -1", "--max-gpu-hours: should be greater than 0"),
        ("--columns 2,1", "swapped"),
    ],
)
def test_bad_arguments_get_one_line(command, source, flags, message):
    code, output, errors = command("plan", Path(source), "--pair", "en-de", *flags.split())
    assert (code, output) == (1, "")
    assert message in errors.splitlines()[-1]
