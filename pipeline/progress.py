"""What a person sees of a build: notes and a bar on standard error."""

import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from ..schemas.manifest import Manifest, Shard
from ..workers.display import plain
from .figures import duration

if TYPE_CHECKING:
    from .pool import Actor

_LOG_SECONDS = 30


class Report:
    """In a log file, where a bar can't be redrawn, it writes a line every half minute."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, highlight=False)
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        self._bar = Progress(
            *columns,
            TextColumn("{task.fields[left]}"),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=300,
            disable=quiet or not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=None, left="")
        self._lock = threading.Lock()
        self._left: set[Shard] = set()
        self._shares: dict[Shard, float] = {}
        self._rows = self._done = self._shards = 0
        self._logged = time.monotonic()
        self.doing = "Starting"
        self.rows: int | None = None

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, note: str) -> None:
        self._console.print(Text(plain(note)), soft_wrap=True)

    def phase(self, name: str) -> None:
        self.doing = name
        self._bar.update(self._task, description=name)
        if self._bar.disable:
            self.say(f"{name}…")

    def expect(self, manifest: Manifest, todo: Sequence[Shard]) -> None:
        shards = manifest.shards()
        self._left, self._shards, self._rows = set(todo), len(shards), sum(shard.rows for shard in shards)
        self._done = self._rows - sum(shard.rows for shard in todo)
        self._bar.reset(self._task, total=self._rows, completed=self._done, left="")
        self.doing, self.rows = "Building", self._done

    def finished(self, shard: Shard) -> None:
        with self._lock:
            self._left.remove(shard)
            self._done += shard.rows

    def running(self, actors: Sequence["Actor"]) -> None:
        with self._lock:
            # A shard keeps its share between the end of its work and its commit.
            shares = self._shares | {shard: share for actor in actors for shard, share in actor.shares.items()}
            self._shares = {shard: share for shard, share in shares.items() if shard in self._left}
            rows = self._done + sum(shard.rows * share for shard, share in self._shares.items())
        self.rows = int(rows)
        working = sum(bool(actor.calls) and not actor.preparing for actor in actors)
        loading = sum(bool(actor.calls) and actor.preparing for actor in actors)
        text = f"{self._shards - len(self._left):,}/{self._shards:,} shards, workers: {working} busy"
        text += f", {loading} loading" if loading else ""
        left = f"{duration(seconds)} left" if (seconds := self._bar.tasks[0].time_remaining) else ""
        self._bar.update(self._task, completed=rows, description=text, left=left)
        if self._bar.disable and time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            self.say(f"{rows / self._rows:.1%} of {self._rows:,} rows; {text}; {left}".removesuffix("; "))
