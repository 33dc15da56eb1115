"""The first pass over a pair's corpora: name, count, digest and sample them, and refuse what can't be built."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from ...schemas.columns import FURTHER_REFS, Reason, carried_columns
from ...schemas.errors import WordqeError
from ...schemas.inputs import Corpus
from ...schemas.parsing.languages import Pair
from ...schemas.parsing.urls import public
from .canonical import text_bytes
from .cleaning import FAULTS, read_rows
from .formats import READERS
from .grouping import find_readings
from .reading import SRC_REF, Reading

RUN_ROWS = 8
MAX_RUNS = 64
# Many inputs of one corpus share this many runs, since each run is kept in memory and has its language checked.
CORPUS_RUNS, MIN_RUNS = 4096, 4
# The order in which columns enter a digest, which datasets have stored. Any others follow.
_HASHED = ("src", "ref", "fault", "similarity", "mt", "id")


class Row(NamedTuple):
    line: int
    src: str
    ref: str


@dataclass(frozen=True)
class Input:
    """A reading that has been taken to its end, or to the limit."""

    reading: Reading
    name: str  # Unique in the pair, and free of credentials and of the working folder.
    rows: int
    checkpoints: list[str]  # The digest so far, after each batch.
    sample: list[list[Row]]  # Runs of neighbouring rows from evenly across it, less those with a fault.
    carried: pa.Schema  # Its columns that are neither texts nor ours.
    limit: int | None  # On its lines.
    rows_per_line: int  # One for each MT column.
    starts: list[tuple[int, int]]  # As in its record.

    @property
    def lines(self) -> int:
        return self.rows // self.rows_per_line

    @cached_property
    def place(self) -> str:
        """A hash of where its files lie, which tells it from a namesake without telling readers of any path."""
        paths = ("/".join(file.parts) for file in self.reading.shown[:2])
        return xxhash.xxh3_64_hexdigest(os.fsencode("\0".join([*paths, str(self.reading.corpus.columns)])))

    @property
    def digest(self) -> str:
        return self.checkpoints[-1]

    def digest_to(self, rows: int) -> str:
        """The digest of its first rows alone, which takes another reading."""
        if rows == self.rows:
            return self.digest
        digest, found = Digest(), ""
        for table in read_rows(self.reading, rows):
            found, rows = digest.update(table[:rows]) if rows > 0 else found, rows - len(table)
        return found


class Digest:
    """A hash of rows that doesn't depend on how they were batched."""

    def __init__(self) -> None:
        self._hashes: defaultdict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)

    def update(self, rows: pa.Table) -> str:
        """The hash of all the rows so far."""
        # A dataset's rows, which alone bring an id, are known by it. Format 1 lacked the others to hash.
        unhashed = ("line", "system", "mt_logprob") if "id" in rows.column_names else ("line",)
        for name in dict.fromkeys((*_HASHED, *rows.column_names)):
            for chunk in rows[name].chunks if name in rows.column_names and name not in unhashed else ():
                values = chunk if name in ("fault", "similarity") else _as_text(chunk)
                if pa.types.is_string(values.type):
                    data, ends = text_bytes(values)
                    self._hashes[name].update(data.data)
                    self._hashes[f"{name} sizes"].update(np.diff(ends).astype("<i4").tobytes())
                else:
                    self._hashes[name].update(values.fill_null(2).to_numpy().tobytes())  # 2 is no cosine.
        return xxhash.xxh3_128_hexdigest(b"".join(part.digest() for part in self._hashes.values()))


def _as_text(values: pa.Array) -> pa.Array:
    if values.type == FURTHER_REFS.type:
        return pc.binary_join(values, "\0")
    try:
        return values.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return pa.array(map(repr, values.to_pylist()), pa.string())


def survey(corpora: Sequence[Corpus], pair: Pair, texts: tuple[str, ...] = SRC_REF) -> list[Input]:
    """The inputs of one pair, in order. Appending a corpus changes nothing about those before it."""
    alone = sum(len(corpus.files) for corpus in corpora) == 1
    found = [find_readings(Reading(corpus, pair, texts), alone) for corpus in corpora]
    inputs: list[Input] = []
    names: set[str] = set()
    for corpus, readings in zip(corpora, found, strict=True):
        count, runs = 0, min(MAX_RUNS, max(MIN_RUNS, CORPUS_RUNS // max(1, len(readings))))
        for reading in readings:
            if corpus.limit and count >= corpus.limit:
                break
            one = _read(reading, reading.name or name_of(reading, names), corpus.limit and corpus.limit - count, runs)
            if one.rows:
                inputs.append(one)
                names.add(one.name)
                count += one.lines
        if not count:
            raise WordqeError(f"{' and '.join(map(public, corpus.files))}: no rows of text; check the files")
    return inputs


def name_of(reading: Reading, taken: set[str]) -> str:
    """The names of the first two files, with as many folders as tell them from earlier inputs."""
    paths = [file.parts for file in reading.shown[:2]]
    for depth in range(1, max(map(len, paths)) + 1):
        tails = ["/".join(parts[-depth:]) for parts in paths]
        if len(set(tails)) == len(tails) and " + ".join(tails) not in taken:
            return " + ".join(tails)
    return f"{' + '.join(parts[-1] for parts in paths)} #{len(taken) + 1}"


def _read(reading: Reading, name: str, limit: int | None, runs: int) -> Input:
    digest, sample, health, count = Digest(), Sample(reading, runs), _Health(reading), 0
    checkpoints, carried, per_line = [], pa.schema([]), 1
    starts: list[tuple[int, int]] = []
    for rows in read_rows(reading, limit, starts):
        if not count:
            carried = carried_columns(rows.drop_columns("fault").schema)
            per_line = int((rows["line"].to_numpy() == 1).sum()) if reading.format != "dataset" else 1
        checkpoints.append(digest.update(rows))
        sample.update(rows)
        health.update(rows)
        count += len(rows)
    health.check(count)
    if reading.format == "lines" and count == limit:
        # Only the files' ends show that a line is missing, and it may be missing before the limit.
        deque(READERS["lines"](reading), maxlen=0)
    return Input(reading, name, count, checkpoints, list(sample.runs.values()), carried, limit, per_line, starts)


class Sample:
    """Evenly spaced runs of rows from a stream of unknown length: the spacing doubles whenever there are too many."""

    def __init__(self, reading: Reading, most: int) -> None:
        self.runs: dict[int, list[Row]] = {}
        self._stride, self._second, self._most = 1, reading.texts[1], most

    def update(self, rows: pa.Table) -> None:
        runs = (rows["line"].to_numpy() - 1) // RUN_ROWS
        while runs.max() // self._stride >= self._most:
            self._stride *= 2
            self.runs = {run: kept for run, kept in self.runs.items() if run % self._stride == 0}
        chosen = np.flatnonzero((runs % self._stride == 0) & (rows["fault"].to_numpy() == 0))
        for run, row in zip(runs[chosen].tolist(), rows.take(chosen).to_pylist(), strict=True):
            self.runs.setdefault(run, []).append(Row(row["line"], row["src"], row[self._second]))


class _Health:
    """Tells a file with some bad rows, which are rejected, from a file that is being read the wrong way."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._counts: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}

    def update(self, rows: pa.Table) -> None:
        faults = rows["fault"].to_numpy()
        invalid = faults == FAULTS.index(Reason.INVALID_BYTES)
        marks = {"malformed": faults == FAULTS.index(Reason.MALFORMED)}
        for side in self._reading.texts[:2]:
            marks[side] = invalid & np.asarray(pc.match_substring(rows[side], "\ufffd")) if invalid.any() else invalid
            marks[f"{side} non-ASCII"] = ~marks[side] & ~np.asarray(pc.string_is_ascii(rows[side]))
        for kind, marked in marks.items():
            if marked.any():
                self._counts[kind] += int(marked.sum())
                self._first_lines.setdefault(kind, rows["line"][int(marked.argmax())].as_py())

    def check(self, rows: int) -> None:
        reading, unit = self._reading, "line" if self._reading.format == "lines" else "row"
        for side, file in zip(reading.texts[:2], cycle(reading.shown)):
            # In another encoding, hardly any row with a letter beyond ASCII is valid by chance.
            if self._counts[side] > max(self._counts[f"{side} non-ASCII"], rows / 20, min(1, rows - 1)):
                raise WordqeError(
                    f"{file}, {unit} {self._first_lines[side]}: not {reading.corpus.encoding}, like "
                    f"{self._counts[side]} of its {rows} {unit}s; name its encoding, as in --encoding cp1252, "
                    "which applies to every file of the corpus, or convert it to UTF-8"
                )
        if self._counts["malformed"] > max(rows / 2, 1):
            raise WordqeError(
                f"{reading}, {unit} {self._first_lines['malformed']}: its fields don't match the table's columns, like "
                f"{self._counts['malformed']} of its {rows} {unit}s; check the delimiter, the quoting and --format"
            )
