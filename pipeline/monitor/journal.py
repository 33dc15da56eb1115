"""The record of this run in the output folder, rewritten every few seconds: a killed driver leaves its last one."""

import threading
import time
from collections import deque
from contextlib import suppress
from typing import Self

from ...schemas.errors import BudgetError, MachineError, WordqeError, plain
from ...schemas.events import Event, Phase
from ...schemas.recipe import Resources
from ...schemas.runs import Run
from ...workers.dataset.records import RUNS
from ...workers.dataset.store import Store, one_line
from ..output import lease
from .meter import Meter
from .tally import Tally

_MOST_SAMPLES = 120
_RATE_SECONDS = 300
# Reading reports no progress, but keeps the driver busier than this share of a core, and waiting does not.
_BUSY = 0.05


class Journal:
    """Writes this run's record from its events, on every beat of the lease. Enter it while the lease is held."""

    def __init__(self, store: Store, held: lease.Lease, resources: Resources) -> None:
        self.meter = Meter()
        self._store, self._lease, self._tally = store, held, Tally()
        self._path = f"{RUNS}/{held.token}.json"
        # Times are counted from this by the monotonic clock, so that setting the system's clock bends no figure.
        self._epoch = time.time() - time.monotonic()
        now = self._now()
        # A stall shows before the worker that causes it is replaced.
        patience, budget = resources.worker_timeout / 2, resources.max_gpu_hours
        self._run = Run(started=now, updated=now, progressed=now, patience=patience, max_gpu_hours=budget)
        self._recent: deque[tuple[float, int]] = deque()
        self._spacing, self._cpu = 0.0, time.process_time()
        self._mark: object = None
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._write()
        self._thread.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._stop.set()
        self._store.give_up()
        self._thread.join()
        if error is None:
            self._run.ending = "complete"
        elif is_interrupt(error):
            self._run.ending = "interrupted"
        else:
            self._run.ending = "budget" if isinstance(error, BudgetError) else "failed"
            ours = isinstance(error, WordqeError)
            self._run.broke = not ours or isinstance(error, MachineError)
            self._run.message = plain(str(error) if ours else f"{type(error).__name__}: {one_line(error)}")
        with suppress(WordqeError):
            if error or self.meter.seconds():
                self._write()
            else:
                self._store.remove(self._path)

    def __call__(self, event: Event) -> None:
        self.meter(event)
        self._tally(event)

    def record(self) -> Run:
        with self._lock:
            building = bool(self._tally.rows)  # First, so that the rows below are never from before it began.
            run, now, cpu, rows = self._run, self._now(), time.process_time(), self._tally.rows_done
            # In this order, a shard that is no longer in flight is among the commits.
            run.seconds, run.commits, run.workers = self.meter.seconds(), self.meter.commits, self.meter.workers()
            run.phase = str(self._tally.doing)
            reading = self._tally.doing.phase in (Phase.READING, Phase.REREADING)
            busy = reading and cpu - self._cpu > _BUSY * (now - run.updated)
            if self._mark != (mark := (run.phase, rows, run.commits)) or busy:
                run.progressed = now
            run.updated, self._cpu, self._mark = now, cpu, mark
            if building:
                self._sample(now, rows)
            return run.model_copy(update={"rows": list(run.rows)})

    def _sample(self, now: float, rows: int) -> None:
        """Adds the present row count to the run's samples, thins out the older ones, and updates the rate."""
        samples = self._run.rows
        if len(samples) > 1 and samples[-1][0] - samples[-2][0] < max(self._spacing, lease.BEAT / 2):
            samples.pop()
        samples.append((round(now, 2), rows))
        if len(samples) > _MOST_SAMPLES:
            self._spacing = 2 * (now - samples[0][0]) / _MOST_SAMPLES
            del samples[1:-1:2]

        # The rate is taken from the first progress on, or the models' loading would weigh on it for minutes.
        if rows == samples[0][1]:
            self._recent.clear()
        self._recent.append((now, rows))
        while now - self._recent[0][0] > _RATE_SECONDS:
            self._recent.popleft()
        then, before = self._recent[0]
        self._run.rows_per_second = max(0, rows - before) / (now - then) if now > then else None

    def _now(self) -> float:
        return self._epoch + time.monotonic()

    def _beat(self) -> None:
        while not self._stop.wait(lease.BEAT):
            # The build meets the same fault where it can stop for it.
            with suppress(WordqeError):
                self._write()

    def _write(self) -> None:
        self._lease.confirm()
        self._store.write(self._path, self.record().model_dump_json().encode())


def is_interrupt(error: BaseException | None) -> bool:
    """Whether an error is Ctrl-C or an exit, or came of one: on its way up it may become any other exception."""
    return error is not None and (isinstance(error, KeyboardInterrupt | SystemExit) or is_interrupt(error.__context__))
