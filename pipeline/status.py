"""`wordqe status`: a build's state, progress and hours, from its output folder alone."""

import math
import os
import threading
import time
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from statistics import median

from ..schemas.errors import WordqeError, plain
from ..schemas.manifest import Commit, Counts, Manifest, PairRecord
from ..schemas.runs import IN_FLIGHT, Run, RunTotals
from ..schemas.status import MOST_POINTS, Hours, PairStatus, Point, State, Status
from ..workers.dataset.records import MANIFEST, Damage
from ..workers.dataset.store import Store
from .monitor import hours
from .monitor.watcher import MISSED_BEATS, Driver, Watcher, all_runs
from .output import lease

_RESUME = "the same command resumes it"
_OUTAGE = 60  # seconds


def status(folder: str | os.PathLike[str]) -> Status:
    """Returns a build's status. It reads no rows and writes nothing; later calls, from any thread, read only changes.

    It waits a few seconds, once, if the driver is on another machine and seems silent: the clocks may differ.
    """
    watcher, lock = _watcher(Store(folder).url)
    with lock:
        return _status(watcher)


@lru_cache(maxsize=8)
def _watcher(url: str) -> tuple[Watcher, threading.Lock]:
    return Watcher(Store(url)), threading.Lock()


def _status(watcher: Watcher) -> Status:
    # A driver writes these in the opposite order as it ends, so none is older than the one before.
    driver, records = watcher.driver(), watcher.runs()
    alive = driver is not None and driver.silence is not None and driver.silence < lease.EXPIRY
    run = records.get(driver.token) if driver else None
    live = run if alive and run and not run.ending else None
    manifest, complete = watcher.manifest(
        (driver and driver.token, alive, run.commits if run else alive and time.time())
    )
    if manifest is None and driver is None:
        raise WordqeError(f"{watcher.store.url}: no build has written here; name a build's output folder")

    runs = list(all_runs(manifest, records).values())
    counts = _counts(manifest) if manifest else Counts()
    if driver and alive and not (run and run.ending):
        state, message = _at_work(driver, run)
    else:
        saved_by_it = bool(driver and manifest and driver.token in manifest.runs)
        state, message = _ended(run, complete, saved_by_it, watcher.damage())
        if state != "complete" and counts.rows_finished:
            message = f"{message}. The {counts.rows_finished:,} rows that were finished before are whole"
    seconds = hours.spent(manifest, runs, live)
    spent = hours.total(seconds.items())
    committed = counts.rows_finished
    done = min(counts.rows_in, max(committed, live.rows[-1][1] if live and live.rows else 0))
    rate = live.rows_per_second if live and state == "running" else None
    projected = spent if state == "complete" else _project(manifest, seconds, live, done - committed)

    # A run that was refused, or had nothing to do, is no part of the build's history.
    history = [*_unrecorded(manifest), *(one for one in runs if one.seconds or one is live)] or runs
    progressed = history[-1].progressed if history else None
    return Status(
        **dict(counts),
        **dict(spent),
        folder=plain(watcher.store.url),
        state=state,
        phase=live.phase if live else None,
        message=message,
        notes=[*_notes(manifest), *(f"{one}; these figures are from its copy." for one in watcher.damage())],
        rows_done=done,
        rows_per_second=rate,
        eta_seconds=0 if state == "complete" else (counts.rows_in - done) / rate if rate else None,
        throughput=_throughput(history),
        started=history[0].started if history else None,
        last_progress=progressed,
        seconds_since_progress=progressed and max(0, (driver.now if driver else time.time()) - progressed),
        projected_gpu_hours=projected.gpu_hours if projected else None,
        projected_cpu_worker_hours=projected.cpu_worker_hours if projected else None,
        max_gpu_hours=run.max_gpu_hours if run else None,
        budget_reached=bool(run and run.ending == "budget"),
        hours_by_pair=hours.split(seconds, "pair"),
        hours_by_stage=hours.split(seconds, "stage"),
        hours_by_device=hours.split(seconds, "device"),
        workers=live.workers if live else [],
        pairs={name: _pair(pair) for name, pair in manifest.pairs.items()} if manifest else {},
    )


def _ended(run: Run | None, complete: bool, saved_by_it: bool, damage: list[Damage]) -> tuple[State, str | None]:
    """The state and message when no driver is at work. `run` is the last one's, if it had anything to do.

    Until an addition is first saved, the manifest is the earlier one and says complete. That holds only if the
    addition was refused.
    """
    unfinished = run is not None and run.ending != "complete"
    refused = run is not None and run.ending == "failed" and not run.broke
    if complete and (not unfinished or refused or saved_by_it):
        return "complete", run.message if run else None
    if run and run.message:
        return "failed" if run.ending == "failed" else "interrupted", run.message
    if not unfinished and (public := [one for one in damage if one.path == MANIFEST]):
        return "failed", f"{public[0]}; the build's command rewrites it"
    return "interrupted", f"the driver {'was stopped' if run and run.ending else 'is gone'}; {_RESUME}"


def _at_work(driver: Driver, run: Run | None) -> tuple[State, str | None]:
    """The state and message while the driver may still be alive: running or stalled."""
    if driver.silence and driver.silence > MISSED_BEATS * lease.BEAT:
        return "stalled", f"the driver has been silent for {driver.silence:.0f} s"
    if run and (waited := run.updated - run.progressed) > run.patience:
        doing = ", ".join(sorted({worker.activity for worker in run.workers}))
        workers = f"its workers are {doing}" if doing else "it has no worker"
        return "stalled", f"no progress for {waited:.0f} s; {workers}"
    return "running", None


def _project(manifest: Manifest | None, seconds: hours.Seconds, live: Run | None, flying_rows: int) -> Hours | None:
    """Projects the total hours: those spent, and the unfinished rows at the pace of the last kind of worker used."""
    if manifest is None:
        return None
    last = max(_commits(manifest), key=lambda one: one.finished, default=None)
    on_gpu = live.workers[0].on_gpu if live and live.workers else bool(last and last.on_gpu)
    pace = hours.Pace(manifest, on_gpu)
    flying = sum(took for account, took in seconds.items() if account.stage == IN_FLIGHT)
    left = 0.0
    for name, pair in manifest.pairs.items():
        rows = pair.rows_in - pair.rows_finished
        if (cost := pace.seconds(name, rows)) is None and not flying_rows:
            return None
        left += rows * flying / flying_rows if cost is None else cost
    left = max(0.0, left - flying)
    projected = hours.total(seconds.items())
    projected.gpu_hours += on_gpu * left / 3600
    projected.cpu_worker_hours += (not on_gpu) * left / 3600
    return projected


def _unrecorded(manifest: Manifest | None) -> list[RunTotals]:
    """Makes up runs for the shards that no recorded run built: a new one wherever no shard was at work for a while."""
    runs: list[RunTotals] = []
    for commit in sorted((one for one in _commits(manifest) if one.held is None), key=lambda one: one.finished):
        began = commit.finished - hours.held(commit)
        if not runs or began - runs[-1].updated > _OUTAGE:
            runs.append(RunTotals(started=began, updated=began, progressed=began, rows=[(began, 0)]))
        runs[-1].updated = runs[-1].progressed = commit.finished
        runs[-1].rows.append((commit.finished, runs[-1].rows[-1][1] + commit.rows))
    return runs


def _throughput(runs: Sequence[RunTotals]) -> list[Point]:
    totals: list[tuple[float, int, bool]] = []
    for run in runs:
        base, before = totals[-1][1] - run.rows[0][1] if totals and run.rows else 0, None
        # A driver samples at an even pace, but not while it is frozen or can't reach the store.
        steps = [later - when for (when, _), (later, _) in pairwise(run.rows)]
        longest = max(_OUTAGE, 10 * median(steps)) if steps and run.seconds else math.inf
        for when, rows in run.rows:
            if not totals or when > totals[-1][0]:
                totals.append((when, base + rows, bool(totals) and (before is None or when - before > longest)))
            before = when
    # Thinned from the end, but for both ends of each outage.
    edges = {at - back for at, (*_, resumed) in enumerate(totals) if resumed for back in (0, 1)}
    stride = len(totals) // max(1, MOST_POINTS - len(edges)) + 1
    totals = [totals[at] for at in sorted({*edges, *range(len(totals) - 1, -1, -stride)})][-MOST_POINTS:]
    return [Point(time=when, rows_per_second=0) for when, *_ in totals[:1]] + [
        Point(time=when, rows_per_second=max(0, rows - before) / (when - then), resumed=resumed)
        for (then, before, _), (when, rows, resumed) in pairwise(totals)
    ]


def _pair(pair: PairRecord) -> PairStatus:
    return PairStatus(
        **dict(_counts(pair)),
        min_similarity=pair.fingerprint.min_similarity if pair.fingerprint.similarity else None,
        threshold=pair.fingerprint.threshold,
        histograms=pair.histograms,
        histogram_shards=len(pair.counted),
        labels=pair.labels,
    )


def _notes(manifest: Manifest | None) -> list[str]:
    if not (count := sum(commit.held is None for commit in _commits(manifest))):
        return []
    return [
        f"An earlier wordqe built {count:,} of the finished shards. Their hours are only those of their stages, "
        "without loading, idle or lost time, and they are in no histogram or rate."
    ]


def _counts(record: Counts) -> Counts:
    return Counts(**{key: getattr(record, key) for key in Counts.model_fields})


def _commits(manifest: Manifest | None) -> list[Commit]:
    return [one for pair in manifest.pairs.values() for one in pair.commits.values()] if manifest else []
