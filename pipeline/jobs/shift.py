"""Whether an input's sides are shifted against each other, judged by similarity on its sample."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from ...schemas.manifest import place_in_file
from ..ingest import Input, Row

Score = Callable[[list[str], list[str]], Sequence[float]]

# Under LaBSE, translations score about 0.85 and neighbouring sentences about 0.3.
_UNRELATED = 0.55
_CLEARLY_BETTER = 0.2
# Mined and subtitle corpora have bad patches. Only a stretch of this many runs is a fault of the file.
_STRETCH = 3
_LOOKED_AT = 4


def check_shift(one: Input, score: Score) -> str | None:
    """Says where an input's sides are shifted, or None. A sound input costs two pairs for each run of its sample."""
    runs = [run for run in one.sample if len(run) >= 4]
    if not runs:
        return None
    probes = [run[place] for run in runs for place in (1, -2)]
    cosines = np.reshape(score([row.src for row in probes], [row.ref for row in probes]), (-1, 2))
    marked = groupby(zip(runs, cosines.max(axis=1) < _UNRELATED, strict=True), key=lambda pair: pair[1])
    stretches = [[run for run, _ in group] for low, group in marked if low]
    stretches = [stretch for stretch in stretches if len(stretch) >= min(_STRETCH, len(runs))]
    for stretch in stretches[:_LOOKED_AT]:
        offsets = [offset for run in stretch[:_STRETCH] if (offset := _offset(run, score))]
        if 2 * len(offsets) > len(stretch[:_STRETCH]):
            lines = f"{abs(offsets[0])} line{'s' * (abs(offsets[0]) > 1)} {'later' if offsets[0] > 0 else 'earlier'}"
            return f"{_where(one, stretch)}: the sides are shifted: a source's translation stands {lines}; realign them"
    if sum(map(len, stretches)) >= max(_STRETCH, len(runs) / 4):
        return f"{_where(one, stretches[0])}: the sides don't translate each other; check for a shift, and --columns"
    return None


def _where(one: Input, stretch: list[list[Row]]) -> str:
    return f"{one.reading}, from about {place_in_file(one.starts, stretch[0][0].line)}"


def _offset(run: list[Row], score: Score) -> int:
    """How many lines from its source a reference matches best."""
    pairs = [(one, other) for one in run[len(run) // 2 - 1 :][:2] for other in run]
    cosines = np.array(score([one.src for one, _ in pairs], [other.ref for _, other in pairs]))
    offsets = np.array([other.line - one.line for one, other in pairs])
    means = {int(offset): cosines[offsets == offset].mean() for offset in np.unique(offsets)}
    best = max(means, key=means.__getitem__)
    return best if means[best] > max(means[0] + _CLEARLY_BETTER, _UNRELATED) else 0
