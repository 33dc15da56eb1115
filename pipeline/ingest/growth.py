"""Which rows of which input go into shards, and in what order, as a build grows.

A pair's dataset is a list of portions that is only ever added to. A new input adds one, and a higher `limit` or
`sample` adds one for each input that gains rows. So finished shards keep their rows and their numbers.
"""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, groupby
from math import isqrt

import numpy as np
import xxhash
from numpy.typing import NDArray

from ...schemas.errors import WordqeError
from ...schemas.manifest import InputRecord
from .surveying import Input, name_of


class Changed(WordqeError):
    """The inputs are not those that a dataset was built from. The message is the difference alone."""


class Draw:
    """A seeded random order of a corpus's lines. A sample of N is its first N, so a larger sample holds a smaller."""

    def __init__(self, inputs: list[Input]) -> None:
        self.inputs, self.seed = inputs, inputs[0].reading.corpus.seed
        *starts, self.total = 0, *accumulate(one.lines for one in inputs)
        self.offsets = {one.name: start for one, start in zip(inputs, starts, strict=True)}
        self.size = min(inputs[0].reading.corpus.sample or self.total, self.total)

    def within(self, one: Input, rows: NDArray[np.int64], ranks: tuple[int, int]) -> NDArray[np.bool_]:
        """Which of these rows of an input, counted from 0, are in this stretch of the order."""
        found = self._shuffled((self.offsets[one.name] + rows // one.rows_per_line).astype(np.uint64))
        # The shuffle covers a square. Repeating it on what lands outside the corpus keeps it one to one.
        while (outside := np.flatnonzero(found >= self.total)).size:
            found[outside] = self._shuffled(found[outside])
        return (ranks[0] <= found) & (found < ranks[1])

    def count(self, one: Input, ranks: tuple[int, int]) -> int:
        chunks = (np.arange(at, min(at + (1 << 16), one.rows)) for at in range(0, one.rows, 1 << 16))
        return sum(int(self.within(one, rows, ranks).sum()) for rows in chunks)

    def _shuffled(self, places: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """A Feistel network over SplitMix64, which needs no table and is the same in every release of NumPy."""
        side = isqrt(self.total - 1) + 1
        left, right = np.divmod(places, side)
        for key in self._keys:
            mixed = (right + key) * 0xBF58476D1CE4E5B9
            mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB
            left, right = right, (left + ((mixed >> 32) * side >> 32)) % side
        return np.asarray(left * side + right, np.uint64)

    @cached_property
    def _keys(self) -> list[int]:
        return [xxhash.xxh3_64_intdigest(b"%d" % turn, self.seed) for turn in range(6)]


@dataclass(frozen=True)
class Portion:
    """Rows of one input: `record.rows` of them after the first `skip`, or those that `draw` has at `record.ranks`."""

    record: InputRecord
    number: int  # The input's, in ids.
    input: Input | None  # None if an earlier command built it, and this one doesn't name it.
    skip: int = 0
    draw: Draw | None = None


def portions(inputs: Sequence[Input], earlier: Sequence[InputRecord] = (), append: bool = False) -> list[Portion]:
    """The `earlier` portions, and then what the inputs add. Only with `append` may they lack an earlier input."""
    inputs = _recognised(inputs, earlier) if append else inputs
    by_name, sampled = {one.name: one for one in inputs}, {record.name for record in earlier if record.ranks}
    draws: dict[str, Draw] = {}
    for corpus in ([*group] for _, group in groupby(inputs, lambda one: id(one.reading.corpus))):
        if corpus[0].reading.corpus.sample or any(one.name in sampled for one in corpus):
            draws |= dict.fromkeys((one.name for one in corpus), Draw(corpus))
    found: list[Portion] = []
    numbers: dict[str, int] = {}
    reached: defaultdict[str, int] = defaultdict(int)  # In rows, or for a sample in ranks.

    def add(name: str, record: InputRecord) -> None:
        number = numbers.setdefault(name, len(numbers) + 1)
        found.append(Portion(record, number, by_name.get(name), reached[name], draws.get(name)))
        reached[name] = record.ranks[1] if record.ranks else reached[name] + record.rows

    if not append:
        _check_order(inputs, earlier)
    for record in earlier:
        if one := by_name.get(record.name):
            _check(record, one, reached[one.name], draws.get(one.name))
        add(record.name, record)
    for one in inputs:
        draw = draws.get(one.name)
        if reached[one.name] < (end := draw.size if draw else one.rows):
            add(one.name, _record(one, reached[one.name], end, draw))
    return found


def _record(one: Input, start: int, end: int, draw: Draw | None) -> InputRecord:
    record = partial(InputRecord, name=one.name, place=one.place, starts=one.starts, split=one.reading.split)
    if draw is None:
        return record(digest=one.digest_to(end), rows=end - start)
    digest = f"{one.digest}, from row {draw.offsets[one.name]} of {draw.total}, seed {draw.seed}"
    rows = draw.count(one, (start, end))
    return record(digest=digest, rows=rows, ranks=(start, end))


def _check(record: InputRecord, one: Input, start: int, draw: Draw | None) -> None:
    if draw and not record.ranks:
        raise Changed(f"{one.name} was built without --sample")
    end = record.ranks[1] if record.ranks else start + record.rows
    if draw and draw.size < end <= draw.total:
        raise Changed(f"the sample of {one.name} was {end:,} rows and is now {draw.size:,}")
    if end > (draw.total if draw else one.rows) or _record(one, start, end, draw).digest != record.digest:
        how = "or the sample's --seed or other files have" if draw else f"({end:,} then, {one.rows:,} now)"
        raise Changed(f"the rows of {one.name} have changed {how}")


def _check_order(inputs: Sequence[Input], earlier: Sequence[InputRecord]) -> None:
    """New inputs come last, but for a corpus's further files, which a higher `limit` brings in."""
    names = dict.fromkeys(record.name for record in earlier)
    waiting = dict(names)
    begun = {id(one.reading.corpus) for one in inputs if one.name in names and one.reading.corpus.limit}
    for place, one in enumerate(inputs, start=1):
        waiting.pop(one.name, None)
        if waiting and one.name not in names and id(one.reading.corpus) not in begun:
            raise Changed(f"input {place} was {next(iter(waiting))} and is now {one.name}")
    if waiting:
        raise Changed(f"input {next(iter(waiting))} is missing")


def _recognised(inputs: Sequence[Input], earlier: Sequence[InputRecord]) -> list[Input]:
    """The inputs under the names that the dataset has for their place or their rows. A new one gets its own name."""
    known = {key: record.name for record in earlier for key in (record.digest.partition(",")[0], record.place)}
    firsts = {record.name: record for record in reversed(earlier)}
    namesakes = defaultdict(list)
    for record in firsts.values():
        namesakes[posixpath.basename(record.name)].append(record)
    taken, found = {*firsts, *(one.name for one in inputs)}, {}
    for one in inputs:
        name = known.get(one.place) or known.get(one.digest)
        # A namesake that begins with the same rows is that input, moved. One without a place may be it, edited.
        for first in () if name else namesakes[posixpath.basename(one.name)]:
            if not first.place or (first.rows <= one.rows and one.digest_to(first.rows) == first.digest):
                name = first.name
        name = name or (name_of(one.reading, taken) if one.name in firsts else one.name)
        name = name_of(one.reading, taken) if name in found else name
        taken.add(name)
        found[name] = replace(one, name=name)
    return [*found.values()]
