"""The loader: the rows of many shards in a seeded order, epoch after epoch, with two windows at most in memory."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...schemas.errors import WordqeError
from ...workers.dataset.store import in_threads


class Chunk(NamedTuple):
    """Rows that are read together: a shard or a file. `read` may give fewer than `rows`, if it filters."""

    rows: int
    read: Callable[[], pa.Table]


class Position(NamedTuple):
    epoch: int = 0
    window: int = 0
    row: int = 0


class Loader:
    """Gives shuffled batches. Each epoch deals the chunks into windows of about `window_rows`, and shuffles each.

    The order follows from the seed alone, so a position is enough to resume, and every process sees the same batches.
    """

    def __init__(self, chunks: Sequence[Chunk], window_rows: int, seed: int) -> None:
        self.chunks, self.seed, self.rows = chunks, seed, sum(chunk.rows for chunk in chunks)
        self._window_rows = self.rows / max(-(-self.rows // window_rows), 1)
        self._ahead: dict[Position, Future[pa.Table]] = {}
        self.seek(Position())
        while not len(self._order()):
            self._leave_window()
            if self.position.epoch:
                raise WordqeError("no row is left to train on; see `min_similarity`, `skip` and `dev_rows`")

    def seek(self, position: Position) -> None:
        self.position = position
        self._windows = self._deal(position.epoch)
        self._ends = np.cumsum([0, *(sum(self.chunks[index].rows for index in window) for window in self._windows)])
        self._table: pa.Table | None = None

    @property
    def epochs(self) -> float:
        """The epochs that have passed, with the present one as a fraction."""
        epoch, window, row = self.position
        share = row / len(self._order()) if row else 0
        return epoch + float(np.interp(share, [0, 1], self._ends[window : window + 2])) / self.rows

    def take(self, count: int, share: slice = slice(None)) -> pa.Table:
        """Returns one process's `share` of the next `count` rows, or of the fewer that end the epoch."""
        tables, epoch = [], self.position.epoch
        while count and self.position.epoch == epoch:
            order, row = self._order(), self.position.row
            assert self._table is not None
            tables.append(self._table.take(order[row : row + count]))
            count -= len(tables[-1])
            self.position = self.position._replace(row=row + len(tables[-1]))
            if self.position.row == len(order):
                self._leave_window()
            elif 2 * self.position.row > len(order) and not self._ahead:
                # A GPU would stand idle while the next window is read.
                reader, following = ThreadPoolExecutor(1), self._following()
                self._ahead[following] = reader.submit(self._read, following)
                reader.shutdown(wait=False)
        rows = pa.concat_tables(tables)
        return rows if share == slice(None) else rows.take(np.arange(len(rows))[share])

    def _order(self) -> np.ndarray:
        """The shuffled indices of the present window's rows. It reads the window when that is first needed."""
        if self._table is None:
            epoch, window, _ = self.position
            ahead, self._ahead = self._ahead.get(Position(epoch, window)), {}
            self._table = ahead.result() if ahead else self._read(self.position)
            self._shuffled = np.random.default_rng([self.seed, epoch, window + 1]).permutation(len(self._table))
        return self._shuffled

    def _deal(self, epoch: int) -> list[np.ndarray]:
        """The indices of each window's chunks."""
        dealt = np.random.default_rng([self.seed, epoch]).permutation(len(self.chunks))
        sizes = np.array([self.chunks[index].rows for index in dealt])
        windows = (sizes.cumsum() - sizes / 2) // self._window_rows
        return np.split(dealt, np.flatnonzero(np.diff(windows)) + 1)

    def _read(self, at: Position) -> pa.Table:
        tables = in_threads(lambda index: self.chunks[index].read(), self._deal(at.epoch)[at.window], threads=4)
        return pa.concat_tables(tables).combine_chunks()

    def _following(self) -> Position:
        epoch, window, _ = self.position
        return Position(epoch, window + 1) if window + 1 < len(self._windows) else Position(epoch + 1)

    def _leave_window(self) -> None:
        self.seek(self._following())
