"""Accounts for the workers' time by pair, stage and device, from the records of runs and commits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from ...schemas.manifest import Commit, Manifest
from ...schemas.runs import IDLE, IN_FLIGHT, LOST, WORKING, Account, RunTotals
from ...schemas.status import Hours

Seconds = dict[Account, float]

# These take turns on the device. Beside a GPU, the other stages of several shards run at the same time.
DEVICE_STAGES = ("filter", "translate", "label", "judge")


def spent(manifest: Manifest | None, runs: Iterable[RunTotals], live: RunTotals | None = None) -> Seconds:
    """The workers' seconds by account. Time on shards that is neither committed nor in flight in `live` is lost."""
    seconds: Seconds = defaultdict(float)
    for run in runs:
        for account, took in run.seconds:
            if account.stage != IN_FLIGHT:
                seconds[account] += took
    groups = defaultdict(list)
    for name, pair in manifest.pairs.items() if manifest else ():
        for commit in chain(pair.commits.values(), *pair.superseded.values()):
            groups[Account(name, WORKING, commit.device, commit.on_gpu)].append(commit)
    for account, commits in groups.items():
        stages: dict[str, float] = defaultdict(float)
        for commit in commits:
            for stage, took in commit.seconds.items():
                stages[stage] += took
        for stage, took in by_stage(sum(map(held, commits)), stages).items():
            seconds[account._replace(stage=stage)] += took
        seconds[account] -= sum(commit.held or 0 for commit in commits)
    in_flight = dict(live.seconds) if live else {}
    for account in [account for account in seconds if account.stage == WORKING]:
        # Commits may be newer than their run's last record.
        left, flying = max(0.0, seconds.pop(account)), account._replace(stage=IN_FLIGHT)
        seconds[flying] = min(left, in_flight.get(flying, 0.0))
        seconds[account._replace(stage=LOST)] = left - seconds[flying]
    return {account: took for account, took in seconds.items() if took > 1e-6}


def recorded(manifest: Manifest | None) -> Hours:
    """The hours that the runs in the manifest have spent."""
    return total(spent(manifest, manifest.runs.values() if manifest else ()).items())


def held(commit: Commit) -> float:
    return least_held(commit.seconds, commit.on_gpu) if commit.held is None else commit.held


def least_held(stages: Mapping[str, float], on_gpu: bool) -> float:
    """The seconds for which these stages hold a worker that always has other shards to go on with."""
    return sum(took for stage, took in stages.items() if stage in DEVICE_STAGES or not on_gpu)


def by_stage(seconds: float, stages: Mapping[str, float]) -> dict[str, float]:
    """Splits a worker's time: the device's stages get what they took, and the others share what they added to it."""
    shares: dict[str, float] = {}
    for on_device in (True, False):
        group = {stage: took for stage, took in stages.items() if took and (stage in DEVICE_STAGES) == on_device}
        whole = sum(group.values())
        given = min(seconds, whole) if on_device or not group else seconds
        shares |= {stage: given * took / whole for stage, took in group.items()}
        seconds -= given
    return shares | {IDLE: seconds} if seconds > 0 else shares


def total(seconds: Iterable[tuple[Account, float]]) -> Hours:
    hours = [0.0, 0.0]
    for account, took in seconds:
        hours[account.on_gpu] += took / 3600
    return Hours(cpu_worker_hours=hours[False], gpu_hours=hours[True])


def split(seconds: Seconds, field: str) -> dict[str, Hours]:
    """Sums the hours by one field of the accounts, such as the pair, with the largest first."""
    groups = defaultdict(list)
    for account, took in seconds.items():
        groups[getattr(account, field)].append((account, took))
    return {key: total(groups[key]) for key in sorted(groups, key=lambda key: -sum(took for _, took in groups[key]))}


class Pace:
    """Estimates seconds per input row on one kind of worker. A pair with no finished shard goes by the others."""

    def __init__(self, manifest: Manifest | None, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._sums: dict[str | None, tuple[float, float, int]] = {}
        for name, pair in manifest.pairs.items() if manifest else ():
            for commit in pair.commits.values():
                self.add(name, commit)

    def add(self, pair: str, commit: Commit) -> None:
        for key in (pair, None) if commit.on_gpu == self._on_gpu else ():
            took, least, rows = self._sums.get(key, (0.0, 0.0, 0))
            # A worker's first shards are charged less than they took: those behind them in its lanes share the time.
            least += least_held(commit.seconds, commit.on_gpu)
            self._sums[key] = took + held(commit), least, rows + commit.rows

    def seconds(self, pair: str, rows: int, fewest: int = 1) -> float | None:
        """Estimates the time for `rows`, or gives None if the finished shards hold fewer than `fewest` rows."""
        sums = next((sums for key in (pair, None) if (sums := self._sums.get(key)) and sums[2] >= fewest), None)
        return rows * max(sums[:2]) / sums[2] if sums else None
