"""`--max-gpu-hours`, with trivial stages and a clock on which each shard takes an hour."""

from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest

from tests.pipeline.test_status import GPU, checked
from tests.pipeline.test_status import clock as clock
from tests.pipeline.test_status import nodes as nodes
from tests.pipeline.test_status import run as run
from tests.pipeline.test_status import source as source
from tests.trivial import TrivialStages, corpus
from wordqe.pipeline.build import build
from wordqe.pipeline.executor.actor import Pulse
from wordqe.pipeline.executor.handle import Handle, Heartbeat
from wordqe.pipeline.executor.isolation import Attempts
from wordqe.pipeline.executor.pool import Pool
from wordqe.pipeline.executor.scheduler import Scheduler
from wordqe.pipeline.monitor.budget import Budget
from wordqe.pipeline.monitor.meter import Meter
from wordqe.pipeline.status import status
from wordqe.pipeline.verify import verify
from wordqe.schemas.errors import BudgetError
from wordqe.schemas.manifest import Shard
from wordqe.schemas.recipe import Recipe, Resources
from wordqe.schemas.runs import Device


def test_three_lanes_count_once_and_the_budget_holds_across_resumes(run, clock, tmp_path):
    def figures():
        found = checked(tmp_path)
        assert "lost" not in found.hours_by_stage
        return found.state, found.budget_reached, found.shards_done, round(found.gpu_hours, 2)

    with pytest.raises(BudgetError, match="higher --max-gpu-hours"):
        run(tmp_path, 4.5, **GPU)
    assert figures() == ("interrupted", True, 4, 4)
    assert (status(tmp_path).max_gpu_hours, status(tmp_path).projected_gpu_hours) == (4.5, pytest.approx(7, 0.01))
    with patch("wordqe.pipeline.executor.cluster.session", side_effect=AssertionError), pytest.raises(BudgetError):
        run(tmp_path, 4.5, **GPU)
    with pytest.raises(BudgetError):
        run(tmp_path, 5.5, **GPU)
    assert figures() == ("interrupted", True, 5, 5)
    run(tmp_path, 7.1, **GPU)
    assert figures() == ("complete", False, 7, 7)
    assert verify(tmp_path).problems == []


def test_a_small_first_shard_does_not_price_the_full_ones(nodes, source, clock, tmp_path):
    """Its time is nearly all warm-up. By the row, it would put the next shard at ten hours."""
    recipe = Recipe(pairs={"en-de": {"inputs": [[corpus(tmp_path / "few.tsv", 2, 900)], [source]]}}, shard_size=20)
    resources = Resources(workers=1, max_gpu_hours=4.5)
    with pytest.raises(BudgetError):
        build(recipe, tmp_path / "out", resources, check=False, quiet=True, stages=TrivialStages(**GPU))
    found = checked(tmp_path / "out")
    assert (found.shards_done, found.gpu_hours) == (4, pytest.approx(4, 0.01))


def test_a_small_shard_lets_no_full_ones_in_behind_it(clock):
    meter, settings, pulse = Meter(), Mock(src_lang="en", tgt_lang="de"), Pulse("n", "host", 0, 0, {})
    ready = {"device": Device("GPU", True, 3, "bf16"), "settings": settings}
    actors = [Handle(None, True, heartbeat=Heartbeat(last=pulse), **ready) for _ in range(4)]
    for actor in actors:
        meter(actor.seen())
    budget = Budget(1.5, None, meter)
    hour = SimpleNamespace(on_gpu=True, held=3600, seconds={}, rows=100)
    budget.pace.add("en-de", hour)
    pool = Mock(actors=actors, **{"poll.side_effect": KeyboardInterrupt})
    pool.call = lambda actor, call, *_: actor.calls.update({object(): call})
    shards = [Shard("en-de", number, "a", rows) for number, rows in enumerate((1, 100, 100, 100))]
    scheduler = Scheduler(pool, meter, budget)
    scheduler._queue.extend(map(Attempts, shards))
    with pytest.raises(KeyboardInterrupt):
        scheduler.run(shards, iter(()), {"en-de": settings}, Mock(), Mock())
    assert [shard for actor in actors for shard in actor.shards] == shards[:2]


def test_a_shard_that_outruns_the_budget_is_dropped(nodes, source, clock, command, tmp_path, monkeypatch):
    poll = Pool.poll

    def slow(pool):
        clock.now += 360 * any(actor.shards for actor in pool.actors)
        poll(pool)

    monkeypatch.setattr(Pool, "poll", slow)
    monkeypatch.setattr("wordqe.pipeline.build.Stages", lambda: TrivialStages(seconds=600, **GPU))
    code, _, errors = command("build", source, "--pair", "en-de", "--out", tmp_path, "--max-gpu-hours", 1)
    assert (code, errors.splitlines()[-1][:29]) == (3, "wordqe: stopped at the budget")
    assert checked(tmp_path).hours_by_stage["lost"].gpu_hours == pytest.approx(1.1)
