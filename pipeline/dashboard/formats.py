"""How the dashboard writes numbers, and the little arithmetic that its charts need."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise

from ...schemas.columns import Reason
from ...schemas.status import Point, Status
from ..monitor import figures

REASONS: dict[str, str] = {
    Reason.INVALID_BYTES: "Its bytes are not text in the input's encoding",
    Reason.EMPTY: "The source or the reference is empty",
    Reason.COPY: "The reference repeats the source",
    Reason.DUPLICATE: "It repeats an earlier row",
    Reason.TOO_LONG: "It is longer than one of the models takes",
    Reason.MALFORMED: "It doesn't fit its table's columns",
    Reason.EXCLUDED: "A side is in a test set that --exclude names",
    Reason.WRONG_LANGUAGE: "A side is in another language or script",
    Reason.LOW_SIMILARITY: "Source and reference are less alike than --min-similarity",
    Reason.MT_EMPTY: "The translation is empty",
    Reason.MT_LOOP: "The translation repeats itself",
    Reason.MT_TOO_LONG: "The translation didn't end within --max-tokens",
    Reason.MT_UNKNOWN_TOKEN: "The translator wrote <unk> for a character that it lacks",
    Reason.NOT_A_NUMBER: "A model gave NaN or infinity for it",
    Reason.WORKER_CRASH: "It crashed or hung a worker",
}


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


def beside(value: float, *cuts: float | None) -> str:
    """Formats a value with two decimals, or as many more as keep it on its own side of each cut."""

    def sides(number: float) -> list[int]:
        return [(number > cut) - (number < cut) for cut in cuts if cut is not None]

    texts = (f"{value:.{decimals}f}" for decimals in range(2, 18))
    return next((text for text in texts if sides(float(text)) == sides(value)), repr(value))


def ceiling(value: float) -> float:
    """A round top for an axis that must reach `value`."""
    power = 10.0 ** math.floor(math.log10(value or 1))
    return next(step * power for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if step * power >= value)


def stretches(points: Sequence[Point]) -> list[list[Point]]:
    """The throughput between outages, averaged over up to a minute, since a shard's progress comes in bursts."""
    starts = [at for at, point in enumerate(points) if point.resumed or not at]
    return [_steadied(points[start:stop]) for start, stop in pairwise([*starts, len(points)]) if stop - start > 1]


def funnel(status: Status) -> list[tuple[str, int, int]]:
    """Lists the reject reasons in stage order, each with its rows, and the rows left after it."""
    left, ordered = status.rows_finished, dict.fromkeys(map(str, Reason), 0) | status.rejects
    return [(reason, rows, left := left - rows) for reason, rows in ordered.items() if rows]


def _steadied(points: Sequence[Point]) -> list[Point]:
    least, steps, rows = min(60, (points[-1].time - points[0].time) / 8), [points[0]], 0.0
    for before, point in pairwise(points):
        rows += point.rows_per_second * (point.time - before.time)
        took, left = point.time - steps[-1].time, points[-1].time - point.time
        if not left or min(took, 2 * left) >= least:
            steps.append(Point(time=point.time, rows_per_second=rows / took))
            rows = 0.0
    return steps
