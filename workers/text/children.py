"""Runs text stages in child processes. In a thread they would hold the GIL, and the GPU would wait for its steps."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from joblib.externals.loky import ProcessPoolExecutor, cpu_count

from ...schemas.columns import with_columns
from ...schemas.settings import Settings

TextStage = Callable[[pa.Table, Settings], pa.Table]

# Jobs in flight beside a GPU: one on it, one in text work, and one ready for its turn.
GPU_LANES = 3
# A stage does each distinct word's work once in a chunk, so large chunks are cheaper.
_FEWEST_ROWS, _MOST_ROWS = 500, 2500
# Text work for an H100 keeps one or two cores busy. Each process holds about a gigabyte.
_MOST_PROCESSES = 4
# Where cores are few, the thread that feeds the GPU goes first.
_NICENESS = 4
_SWITCH_SECONDS = 2e-4


class TextPool:
    """Runs text stages in child processes beside a GPU, and in the caller beside a busy CPU."""

    def __init__(self, on_gpu: bool, cores: int | None = None) -> None:
        """Sizes the pool. `cores` are the caller's share of the machine; by default, all that this process may use."""
        cores = min(cpu_count(), cores or cpu_count())
        # One core is left to the thread that feeds the GPU, unless that would leave only one to the text.
        self.processes = min(_MOST_PROCESSES, cores - (cores > 2)) if on_gpu else 0
        if on_gpu:
            # The thread that feeds the GPU needs the GIL many times a step, and would wait 5 ms for it each time.
            sys.setswitchinterval(_SWITCH_SECONDS)
        self._executor: ProcessPoolExecutor | None = None
        self._lock = threading.Lock()

    @contextmanager
    def preparing(self, stages: Sequence[TextStage], settings: Settings) -> Iterator[None]:
        """Loads what these stages need. The children do that while the caller loads its models."""
        jobs = [self._started().submit(_rehearse, stages, settings) for _ in range(self.processes)]
        yield
        for job in jobs:
            job.result()
        if not jobs:
            _rehearse(stages, settings)

    def run(self, stage: TextStage, rows: pa.Table, settings: Settings, reads: list[str]) -> pa.Table:
        """Run the stage on the columns that it `reads`, and return the rows with the columns that it makes."""
        given = rows.select(reads)
        # A few rows are not worth starting the children for.
        if not self.processes or not len(rows) or (self._executor is None and len(rows) <= _FEWEST_ROWS):
            made = stage(given, settings)
        else:
            count = max(-(-len(rows) // _MOST_ROWS), min(self.processes, -(-len(rows) // _FEWEST_ROWS)))
            chunks = np.array_split(np.arange(len(rows)), count)
            # `take` copies: a slice would be pickled with the whole of its parent.
            jobs = [self._started().submit(stage, given.take(chunk), settings) for chunk in chunks]
            # Combined here, or a stage would do it while the device waits.
            made = pa.concat_tables([job.result() for job in jobs]).combine_chunks()
        return with_columns(rows, **dict(zip(made.column_names, made.columns, strict=True)))

    def close(self) -> None:
        with self._lock:
            if self._executor:
                self._executor.shutdown(kill_workers=True)
            self._executor = None

    def _started(self) -> ProcessPoolExecutor:
        # loky, unlike multiprocessing, doesn't run the user's script again in each child.
        with self._lock:
            if self._executor is None:
                env = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1", "TRANSFORMERS_VERBOSITY": "error"}
                self._executor = ProcessPoolExecutor(
                    self.processes, initializer=_begin, initargs=(os.getpid(),), env=env
                )
            return self._executor


def _rehearse(stages: Sequence[TextStage], settings: Settings) -> None:
    for stage in stages:
        stage(pa.table({name: ["A word."] for name in ("src", "mt", "ref")}), settings)


def _begin(parent: int) -> None:
    """Sets a child up to ignore Ctrl-C, to end with its parent even if that is killed, and to do without torch."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    # A full collection walks all the objects of transformers.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    os.nice(_NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    # transformers imports torch for any tokenizer or configuration, unless it finds none when it is itself imported.
    sys.modules["torch"] = None  # type: ignore[assignment]
    import transformers  # noqa: F401

    del sys.modules["torch"]
