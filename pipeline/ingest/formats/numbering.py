"""Which line of its file a row starts on. Headers, blank lines and fields of several lines part the two counts."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# A reader of text yields it beside the texts. No kept column can have this name.
FILE_LINE = "place"
MOST_STARTS = 100
_Numbers = NDArray[np.int64]


def numbered(rows: pa.Table, lines: _Numbers) -> pa.Table:
    return rows.append_column(FILE_LINE, pa.array(lines, pa.int64()))


class FilledLines:
    """Drops a file's blank lines, and keeps the numbers of the others until their rows are made."""

    def __init__(self) -> None:
        self._read, self._waiting = 0, np.zeros(0, np.int64)

    def drop(self, lines: pa.Array, blank: pa.Array) -> pa.Array:
        filled = ~np.asarray(blank)
        self._waiting = np.append(self._waiting, self._read + 1 + np.flatnonzero(filled))
        self._read += len(lines)
        return lines.filter(filled)

    def numbered(self, rows: pa.Table, skipped: int = 0) -> pa.Table:
        _, lines, self._waiting = np.split(self._waiting, [skipped, skipped + len(rows)])
        return numbered(rows, lines)


def note_starts(starts: list[tuple[int, int]], first: int, lines: _Numbers) -> None:
    """Adds to `InputRecord.starts` for rows that count from `first`. Past MOST_STARTS, the lines are not known."""
    if len(starts) > MOST_STARTS:
        return
    expected = starts[-1][1] + first - starts[-1][0] if starts else 0
    for at in np.flatnonzero(np.diff(lines, prepend=expected - 1) != 1)[: MOST_STARTS + 1 - len(starts)].tolist():
        starts.append((first + at, int(lines[at]) if len(starts) < MOST_STARTS else 0))
