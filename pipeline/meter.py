"""The driver's count of the seconds for which it holds each worker, and of what the worker did in them."""

import threading
import time
from collections import defaultdict
from typing import TYPE_CHECKING

from ..schemas.manifest import Commit, Shard
from ..schemas.runs import IN_FLIGHT, SHARED, WORKING, Account, Worker
from .hours import Seconds

if TYPE_CHECKING:
    from .pool import Actor


class Meter:
    """Any thread may call it. A worker's second counts once, however many shards it has in flight."""

    def __init__(self) -> None:
        self.commits = 0
        self._lock = threading.RLock()
        self._ticked = time.monotonic()
        self._closed: Seconds = defaultdict(float)
        self._closed_on_gpus = 0.0
        # By pair and activity: an actor names its device only once it has started.
        self._open: dict[Actor, dict[tuple[str, str], float]] = {}
        self._drafted: dict[Shard, tuple[Account, float]] = {}

    def hold(self, actor: "Actor", already: float) -> None:
        with self._lock:
            self.tick()
            self._open[actor] = defaultdict(float)
            self._charge(actor, already)

    def release(self, actor: "Actor") -> None:
        with self._lock:
            self.tick()
            for key, took in self._open.pop(actor, {}).items():
                self._closed[_account(actor, *key)] += took
                self._closed_on_gpus += took * actor.on_gpu

    def gpu_seconds(self) -> float:
        with self._lock:
            return self._closed_on_gpus + sum(sum(each.values()) for actor, each in self._open.items() if actor.on_gpu)

    def tick(self) -> None:
        """Charges the time since the last tick to what the actors are doing now."""
        with self._lock:
            last, self._ticked = self._ticked, time.monotonic()
            for actor in self._open:
                self._charge(actor, self._ticked - last)

    def begin(self, actor: "Actor", shard: Shard) -> None:
        """What the shard has cost this actor before, in a search for crashing rows, is lost."""
        with self._lock:
            actor.held[shard] = 0.0

    def drafted(self, actor: "Actor", shard: Shard, commit: Commit) -> None:
        with self._lock:
            took = actor.held.pop(shard)
            commit.held, self._drafted[shard] = took, (_account(actor, shard.pair, IN_FLIGHT), took)

    def committed(self, shard: Shard) -> None:
        with self._lock:
            del self._drafted[shard]
            self.commits += 1

    def seconds(self) -> list[tuple[Account, float]]:
        with self._lock:
            self.tick()
            seconds = defaultdict(float, self._closed)
            for account, took in self._drafted.values():
                seconds[account] += took
            for actor, charged in self._open.items():
                flying = [((shard.pair, IN_FLIGHT), took) for shard, took in actor.held.items()]
                for key, took in (*charged.items(), *flying):
                    seconds[_account(actor, *key)] += took
            return list(seconds.items())

    def workers(self) -> list[Worker]:
        with self._lock:
            return [
                Worker(
                    device=actor.device_name,
                    on_gpu=actor.on_gpu,
                    node=actor.host,
                    activity=actor.activity,
                    shards={shard.name: round(actor.shares.get(shard, 0.0), 3) for shard in actor.held},
                    last_seen=time.time() - (time.monotonic() - actor.pulsed),
                )
                for actor in self._open
            ]

    def _charge(self, actor: "Actor", seconds: float) -> None:
        for shard in actor.held:
            actor.held[shard] += seconds / len(actor.held)
            self._open[actor][shard.pair, WORKING] += seconds / len(actor.held)
        if not actor.held:
            pair = f"{actor.settings.src_lang}-{actor.settings.tgt_lang}" if actor.settings else SHARED
            self._open[actor][pair, actor.activity] += seconds


def _account(actor: "Actor", pair: str, stage: str) -> Account:
    return Account(pair, stage, actor.device_name, actor.on_gpu)
