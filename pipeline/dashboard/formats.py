"""How the dashboard writes numbers, and the little arithmetic that its charts need."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise

from ...schemas.columns import Reason
from ...schemas.status import Point, Status
from ..monitor import figures

# A row that was rejected as too long can be a whole file.
LONGEST_TEXT = 2_000


def number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else figures.number(value)


def part_of(value: float, whole: float) -> str:
    """Formats a part of `whole` with as many decimals as the whole is written with."""
    return f"{value:,.{len(number(whole).partition('.')[2])}f}"


def percent(part: float, whole: float) -> str:
    """Formats a share as a percentage, never rounding something to 0%, nor less than all to 100%."""
    share = part / whole if whole else 0
    return f"{share:.0%}" if share in (0, 1) else "<0.1%" if share < 0.001 else f"{min(share, 0.999):.1%}"


def clock(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%b %d, %H:%M:%S}"


def shortened(text: str, most: int = LONGEST_TEXT) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text):,} characters in all)"


def ceiling(value: float) -> float:
    """A round top for an axis that must reach `value`."""
    power = 10.0 ** math.floor(math.log10(value or 1))
    return next(step * power for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if step * power >= value)


def steadied(points: Sequence[Point]) -> list[Point]:
    """Averages throughput over up to a minute, since a shard's progress comes in bursts from stage to stage."""
    least, steps, rows = min(60, (points[-1].time - points[0].time) / 8), [points[0]], 0.0
    for before, point in pairwise(points):
        rows += point.rows_per_second * (point.time - before.time)
        took, left = point.time - steps[-1].time, points[-1].time - point.time
        if not left or min(took, 2 * left) >= least:
            steps.append(Point(time=point.time, rows_per_second=rows / took))
            rows = 0.0
    return steps


def funnel(status: Status) -> list[tuple[str, str, int, int]]:
    """Lists the reject reasons in stage order, each with its worst pair, its rows, and the rows left after it."""
    left, steps = status.rows_finished, []
    for reason, rows in (dict.fromkeys(map(str, Reason), 0) | status.rejects).items():
        if rows:
            _, worst = max((pair.rejects.get(reason, 0), name) for name, pair in status.pairs.items())
            steps.append((reason, worst, rows, left := left - rows))
    return steps
