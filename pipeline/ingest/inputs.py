"""The first pass over a pair's corpora: name, count, digest and sample them, and refuse what can't be built."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from ...schemas.columns import FURTHER_REFS, Reason
from ...schemas.errors import WordqeError
from ...schemas.inputs import Corpus
from ...schemas.languages import Pair
from ...schemas.urls import public
from .lines import read_aligned
from .rows import FAULTS, read_rows
from .sources import Source, find_sources

RUN_ROWS = 8
MAX_RUNS = 64


class Row(NamedTuple):
    line: int
    src: str
    ref: str


@dataclass(frozen=True)
class Input:
    """A table or a couple of line-aligned files that has been read to its end, or to the limit."""

    source: Source
    name: str
    rows: int
    checkpoints: list[str]  # The digest so far, after each batch.
    sample: list[list[Row]]

    @property
    def digest(self) -> str:
        return self.checkpoints[-1]

    def shard_count(self, shard_size: int) -> int:
        return -(-self.rows // shard_size)


class Digest:
    """A hash of rows that doesn't depend on how they were batched."""

    def __init__(self) -> None:
        parts = "src", "src sizes", "ref", "ref sizes", "fault"
        self._hashes = defaultdict(xxhash.xxh3_128, {part: xxhash.xxh3_128() for part in parts})

    def update(self, rows: pa.Table) -> str:
        """The hash of all the rows so far."""
        self._hashes["fault"].update(rows["fault"].to_numpy().tobytes())
        sides = {side: rows[side] for side in ("src", "ref", "mt", "id") if side in rows.column_names}
        if FURTHER_REFS.name in rows.column_names:
            sides["further"] = pc.binary_join(rows[FURTHER_REFS.name], "\0")
        if "similarity" in rows.column_names:
            self._hashes["similarity"].update(rows["similarity"].fill_null(2).to_numpy().tobytes())
        for side, column in sides.items():
            for texts in column.chunks:
                _, offsets, data = texts.buffers()
                ends = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
                self._hashes[side].update(data[int(ends[0]) : int(ends[-1])])
                self._hashes[f"{side} sizes"].update(np.diff(ends).astype("<i4").tobytes())
        return xxhash.xxh3_128_hexdigest(b"".join(part.digest() for part in self._hashes.values()))


def survey(
    corpora: Sequence[Corpus], pair: Pair, find: Callable[[Corpus, Pair], list[Source]] = find_sources
) -> list[Input]:
    """The inputs of one pair, in order."""
    found = [find(corpus, pair) for corpus in corpora]
    inputs: list[Input] = []
    names: set[str] = set()
    for corpus, sources in zip(corpora, found, strict=True):
        count = 0
        for source in sources:
            if count == corpus.limit:
                break
            one = _read(source, source.name or _name(source, names), corpus.limit and corpus.limit - count)
            if one.rows:
                inputs.append(one)
                names.add(one.name)
                count += one.rows
        if not count:
            raise WordqeError(f"{' and '.join(map(public, corpus.files))}: no rows of text; check the files")
    return inputs


def _name(source: Source, taken: set[str]) -> str:
    """The file names, with as many folders as tell them from earlier inputs."""
    paths = [file.parts for file in source.files]
    for depth in range(1, max(map(len, paths)) + 1):
        tails = ["/".join(parts[-depth:]) for parts in paths]
        if len(set(tails)) == len(tails) and " + ".join(tails) not in taken:
            return " + ".join(tails)
    return f"{' + '.join(parts[-1] for parts in paths)} #{len(taken) + 1}"


def _read(source: Source, name: str, limit: int | None) -> Input:
    digest, sample, health, count = Digest(), _Sample(), _Health(), 0
    checkpoints = []
    for rows in read_rows(source, limit):
        checkpoints.append(digest.update(rows))
        sample.update(rows)
        health.update(rows)
        count += len(rows)
    health.check(source, count)
    if source.format == "lines" and count == limit:
        # Only the files' ends show that a line is missing, and it may be missing before the limit.
        deque(source.reader() if source.reader else read_aligned(source), maxlen=0)
    return Input(source, name, count, checkpoints, list(sample.runs.values()))


class _Sample:
    """Evenly spaced runs of rows from a stream of unknown length: the spacing doubles whenever there are too many."""

    def __init__(self) -> None:
        self.runs: dict[int, list[Row]] = {}
        self._stride = 1

    def update(self, rows: pa.Table) -> None:
        runs = (rows["line"].to_numpy() - 1) // RUN_ROWS
        while runs[-1] // self._stride >= MAX_RUNS:
            self._stride *= 2
            self.runs = {run: kept for run, kept in self.runs.items() if run % self._stride == 0}
        chosen = np.flatnonzero((runs % self._stride == 0) & (rows["fault"].to_numpy() == 0))
        for run, row in zip(runs[chosen].tolist(), rows.take(chosen).to_pylist(), strict=True):
            self.runs.setdefault(run, []).append(Row(row["line"], row["src"], row["ref"]))


class _Health:
    """Tells a file with some bad rows, which are rejected, from a file that is being read the wrong way."""

    def __init__(self) -> None:
        self._counts = dict.fromkeys(["src", "ref", "malformed", "src non-ASCII", "ref non-ASCII"], 0)
        self._first_lines: dict[str, int] = {}

    def update(self, rows: pa.Table) -> None:
        faults = rows["fault"].to_numpy()
        invalid = faults == FAULTS.index(Reason.INVALID_BYTES)
        marks = {"malformed": faults == FAULTS.index(Reason.MALFORMED)}
        for side in ("src", "ref"):
            marks[side] = invalid & np.asarray(pc.match_substring(rows[side], "\ufffd")) if invalid.any() else invalid
            marks[f"{side} non-ASCII"] = ~marks[side] & ~np.asarray(pc.string_is_ascii(rows[side]))
        for kind, marked in marks.items():
            if marked.any():
                self._counts[kind] += int(marked.sum())
                self._first_lines.setdefault(kind, rows["line"][int(marked.argmax())].as_py())

    def check(self, source: Source, rows: int) -> None:
        unit = "line" if source.format == "lines" else "row"
        for side, file in (("src", source.files[0]), ("ref", source.files[-1])):
            # In another encoding, hardly any row with a letter beyond ASCII is valid by chance.
            if self._counts[side] > max(self._counts[f"{side} non-ASCII"], rows / 20, min(1, rows - 1)):
                raise WordqeError(
                    f"{file}, {unit} {self._first_lines[side]}: not {source.corpus.encoding}, like "
                    f"{self._counts[side]} of its {rows} {unit}s; name its encoding, as in --encoding cp1252, "
                    "which applies to every file of the corpus, or convert it to UTF-8"
                )
        if self._counts["malformed"] > max(rows / 2, 1):
            raise WordqeError(
                f"{source}, {unit} {self._first_lines['malformed']}: its fields don't match the table's columns, like "
                f"{self._counts['malformed']} of its {rows} {unit}s; check the delimiter, the quoting and --format"
            )
