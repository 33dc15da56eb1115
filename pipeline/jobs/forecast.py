"""From what one worker measured to a build on any number of them."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ...schemas.plan import Launch, PairPlan
from ...schemas.runs import IDLE, SHARED, Account, Device
from ..monitor import hours
from .census import Census


@dataclass
class Estimate:
    """One pair's expected rows, size and seconds."""

    census: Census
    counts: PairPlan
    sampled: int = 0
    variance: float = 0.0
    size: float = 0.0
    loading: float = 0.0  # For each worker.
    checking: float = 0.0
    stages: dict[str, float] = field(default_factory=dict)
    examples: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Forecast:
    estimates: dict[str, Estimate]
    device: Device
    starting: float  # A worker's seconds before it loads a model.
    lead: float  # The driver's before it starts a worker.
    price: float | None

    @property
    def shards(self) -> int:
        return sum(one.census.shards for one in self.estimates.values())

    def launch(self, workers: int) -> tuple[Launch, hours.Seconds]:
        workers = min(workers, self.shards)
        spent: dict[tuple[str, str], float] = defaultdict(float, {(SHARED, "loading"): workers * self.starting})
        for name, one in self.estimates.items():
            spent[name, "loading"] = min(workers, one.census.shards) * one.loading
            spent[SHARED, "checking"] += one.checking
            spent |= {(name, stage): took for stage, took in one.stages.items()}
        working = sum(sum(one.stages.values()) for one in self.estimates.values())
        staging = sum(one.census.seconds for one in self.estimates.values())
        # The others wait while one worker checks, and all do if the driver can't stage shards as fast as they go.
        spent[SHARED, IDLE] = (workers - 1) * spent[SHARED, "checking"] + max(0.0, workers * staging - working)
        seconds = {Account(*key, self.device.name, self.device.on_gpu): took for key, took in spent.items() if took}
        # Workers that the last round leaves no shard for are given back.
        last_round = (-self.shards % workers) * working / self.shards
        wall = self.lead + (sum(seconds.values()) + last_round) / workers
        cost = self.price and self.price * sum(seconds.values()) / 3600
        return Launch(**dict(hours.total(seconds.items())), workers=workers, wall_seconds=wall, cost=cost), seconds
