"""`build --log`: a line of JSON for each event, for schedulers and log collectors."""

import json
import os
import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from ...schemas import events
from ...schemas.errors import BudgetError, WordqeError
from ...schemas.manifest import Commit, Shard
from ...workers.dataset.store import one_line
from ...workers.drafts import writing
from .journal import is_interrupt
from .tally import Tally


class EventLog:
    """Appends to a file, or does nothing without one. The last line of a run says how it ended."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        if "://" in os.fspath(path or ""):
            raise WordqeError("--log writes a local file; give it a path")
        self._path, self._tally, self._lock = Path(path) if path else None, Tally(), threading.Lock()
        self._drafts: dict[Shard, Commit] = {}

    def __enter__(self) -> Self:
        if self._path:
            with writing(self._path):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._file = self._path.open("ab", buffering=0)
        self.write("started")
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if is_interrupt(error):
            self.write("interrupted")
        elif error:
            message = str(error) if isinstance(error, WordqeError) else f"{type(error).__name__}: {one_line(error)}"
            self.write("budget" if isinstance(error, BudgetError) else "failed", message=message)
        if self._path:
            self._file.close()

    def __call__(self, event: events.Event) -> None:
        before, tally = self._tally.activities, self._tally
        tally(event)
        match event:
            case events.Note():
                self.write("note", message=event)
            case events.PhaseBegan(phase, pair):
                self.write("phase", phase=phase.name.lower(), pair=pair or None)
            case events.BuildingBegan():
                self.write("building", **self._progress())
            # A heartbeat is no news.
            case events.WorkerSeen(worker, status) if before.get(worker) != status.activity:
                self.write("worker", worker=worker, **status.model_dump(include={"activity", "device", "node"}))
            case events.WorkerLeft(worker):
                self.write("worker_left", worker=worker)
            case events.ShardBegan(worker, shard):
                self.write("shard_began", shard=shard.name, worker=worker)
            case events.ShardDrafted(_, shard, commit):
                self._drafts[shard] = commit
            case events.ShardCommitted(shard):
                made = self._drafts.pop(shard)
                counts = {"kept": made.data.rows, "rejects": made.reasons, "seconds": made.seconds}
                self.write("shard_done", shard=shard.name, **counts, **self._progress())

    def write(self, event: str, **values: Any) -> None:
        if self._path:
            line = json.dumps({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "event": event, **values})
            # A full disk under the log is no reason to stop the workers.
            with self._lock, suppress(OSError):
                self._file.write(f"{line}\n".encode())

    def _progress(self) -> dict[str, int]:
        now = self._tally
        return {
            "rows_done": now.rows_done,
            "rows_in": now.rows,
            "shards_done": now.shards_done,
            "shards_total": now.shards,
        }
