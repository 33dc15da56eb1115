"""The process that holds one device. It reads a staged shard, runs the stages, and leaves drafts for the driver."""

import os
import socket
import time
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.columns import Reason
from ...schemas.errors import WordqeError
from ...schemas.manifest import CommitRecord, Histograms, Shard
from ...schemas.runs import Device
from ...schemas.settings import Settings
from ...schemas.thresholds import SelfMatch
from ...workers.dataset import parts
from ...workers.dataset.histograms import histograms
from ...workers.dataset.store import StorageError, Store, one_line
from ...workers.stages import Stages
from ..output import commits, reopening
from .collector import collect_sparingly
from .limits import give_back_memory
from .site import Site

HARMLESS = {"src": "Good morning, my friend.", "ref": "Good morning, my friend!"}


class Fault(NamedTuple):
    """Why a call failed. No worker can mend `storage`, another may mend `machine`, and only `crash` may be a row's."""

    blame: Literal["storage", "machine", "lost node", "crash"]
    message: str


class Pulse(NamedTuple):
    node: str
    host: str
    age: float  # Of its process, in seconds.
    steps: int
    shares: dict[Shard, float]


class Drafted(NamedTuple):
    commit: CommitRecord
    drafts: list[str]


class Trial(NamedTuple):
    """What came of some rows that were run only to be measured."""

    reasons: Counter[str]
    seconds: dict[str, float]
    size: int  # Of their Parquet files.
    first_rows: list[dict[str, Any]]
    histograms: Histograms


class ShardActor:
    def __init__(self, store: Store, stages: Stages) -> None:
        self._store, self._stages = store, stages
        self._shares: dict[Shard, float] = {}
        self._steps = 0
        self._born = psutil.Process().create_time()
        self._probed: tuple[Shard, pa.Table] | None = None

    def pulse(self) -> Pulse:
        import ray

        node = ray.get_runtime_context().get_node_id()
        return Pulse(node, socket.gethostname(), time.time() - self._born, self._steps, dict(self._shares))

    def call(self, method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """Runs one of the methods below. `Pool.call` is the typed way in."""
        return guarded(lambda: method(self, *arguments, **named))

    def start(self, site: Site | None, threads: int, gpu: bool) -> Device:
        collect_sparingly()
        if site:
            site.check()
        # Both are read when torch is imported.
        os.environ["OMP_NUM_THREADS"] = str(threads)
        if not gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._worker = worker = self._stages.worker(threads)
        if gpu and not worker.on_gpu:
            raise WordqeError("it has a GPU that its torch can't use; install a CUDA build, or pass --device cpu")
        return Device(worker.device_name, worker.on_gpu, worker.lanes, self._stages.precision(), worker.warning)

    def check(self, settings: Settings) -> None:
        self._stages.check(settings)

    def load(self, settings: Settings) -> None:
        self._worker.load(settings)

    def similarity(self, sources: list[str], references: list[str], settings: Settings) -> list[float]:
        return [float(cosine) for cosine in self._worker.similarity(sources, references, settings)]

    def match_itself(self, sources: list[str], references: list[str], settings: Settings) -> SelfMatch | None:
        return self._worker.match_itself(sources, references, settings)

    def process(self, shard: Shard, settings: Settings, crashing: list[int]) -> Drafted:
        """`crashing` holds the places in the shard of the rows to reject untried."""

        def progress(share: float) -> None:
            self._shares[shard] = share
            self._steps += 1

        began = time.perf_counter()
        staged = self._staged(shard)
        if crashing:
            reasons = pc.if_else(np.isin(np.arange(len(staged)), crashing), Reason.WORKER_CRASH.value, staged["reason"])
            staged = staged.set_column(staged.column_names.index("reason"), "reason", reasons)
        reading = time.perf_counter() - began
        result = self._worker.process(staged, settings, progress)
        tables, seconds = (result.data, result.rejects), {"read": reading} | result.seconds
        if not pa.chunked_array([one["id"].combine_chunks() for one in tables]).sort().equals(staged["id"].sort()):
            raise WordqeError(f"{shard.name}: the stages lost or doubled a row, which is a bug in wordqe")

        began = time.perf_counter()
        tables = reopening.rejoined(self._store, shard, *tables)
        contents = [parts.encode(table) for table in tables]
        drafts = [self._store.draft(content) for content in contents]
        data, rejects = (parts.describe(content, len(table)) for content, table in zip(contents, tables, strict=True))
        self._shares.pop(shard, None)
        give_back_memory()
        commit = CommitRecord(
            data=data,
            rejects=rejects,
            reasons=Counter(tables[1]["reason"].to_pylist()),
            histograms=histograms(*tables),
            seconds={
                stage: round(took, 3) for stage, took in (seconds | {"write": time.perf_counter() - began}).items()
            },
            device=self._worker.device_name,
            on_gpu=self._worker.on_gpu,
            finished=time.time(),
        )
        return Drafted(commit, drafts)

    def rehearse(self, rows: pa.Table, settings: Settings, show: int) -> Trial:
        result = self._worker.process(rows, settings, self._step)
        began = time.perf_counter()
        size = sum(len(parts.encode(table)) for table in (result.data, result.rejects))
        seconds = result.seconds | {"write": time.perf_counter() - began}
        reasons, counted = Counter(result.rejects["reason"].to_pylist()), histograms(result.data, result.rejects)
        return Trial(reasons, seconds, size, result.data[:show].to_pylist(), counted)

    def probe(self, shard: Shard, settings: Settings, places: range | None) -> None:
        """Runs some of a shard's rows to see if they crash; for None, a row of our own, to see if anything does."""
        if not self._probed or self._probed[0] != shard:
            self._probed = shard, self._staged(shard)
        harmless = pa.Table.from_pylist([{"id": "", "input": "", "line": 0, "mt": HARMLESS["ref"], **HARMLESS}])
        rows = harmless if places is None else self._probed[1][places.start : places.stop]
        self._worker.process(rows, settings, self._step)

    def _step(self, _: float) -> None:
        self._steps += 1

    def _staged(self, shard: Shard) -> pa.Table:
        path = shard.path(commits.STAGED_FOLDER)
        content = self._store.read(path)
        try:
            if len(table := parts.decode(content or b"")) == shard.rows:
                return table
        except (pa.ArrowInvalid, OSError):
            pass
        self._store.remove(path)
        raise StorageError(f"{self._store.url}/{path}: missing or damaged; run again to restore it from the input")


def guarded(action: Callable[[], Any]) -> Any:
    """What `action` returns, or a Fault: Ray would wrap an exception in a traceback."""
    try:
        return action()
    except Exception as error:
        traceback.print_exc()  # Into the worker's own log.
        message = str(error) if isinstance(error, WordqeError) else f"{type(error).__name__}: {one_line(error)}"
        if isinstance(error, StorageError):
            return Fault("storage", message)
        if isinstance(error, MemoryError) or any(sign in message.lower() for sign in ("out of memory", "t allocate")):
            return Fault("machine", f"out of memory; use fewer --workers or a smaller --shard-size ({message})")
        return Fault("machine" if isinstance(error, WordqeError | OSError | ImportError) else "crash", message)
