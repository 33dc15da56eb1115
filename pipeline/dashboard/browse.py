"""Finds one page of rows: by the commits' counts, by an id, or by a search through the shards."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, reduce
from itertools import takewhile
from operator import and_
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .phrases import Phrase
from .query import KEPT, REJECTED, Query
from .shard_files import Folder, ShardFile

PAGE_ROWS = 20
MOST_HITS = 10_000
_ROUND_ROWS = 1_000_000
_TEXTS = ("src", "mt", "ref")
_HITS = pa.schema([("key", pa.float32()), ("place", pa.int64()), ("row", pa.int64())])
_ID = re.compile(r"([^/]+)/(\d{1,9})/(\d{1,18})(/.*)?", re.ASCII | re.DOTALL)
_T = TypeVar("_T")
_phrase = lru_cache(maxsize=16)(Phrase)


class Page(NamedTuple):
    """`total` rows were found, and there may be more if the search is `partial`. Pages count from 1."""

    rows: list[tuple[ShardFile, dict[str, Any]]]
    total: int
    number: int = 1
    last: int = 1
    partial: bool = False


def count(file: ShardFile, show: str) -> int:
    commit = file.commit
    return {KEPT: commit.data.rows, REJECTED: commit.rejects.rows}.get(show, commit.reasons.get(show, 0))


def is_id(text: str, pairs: Collection[str]) -> bool:
    return bool((match := _ID.fullmatch(text)) and match[1] in pairs)


def by_id(files: Sequence[ShardFile], wanted: str) -> Page:
    """The row with this id. Where a line has a row for each of several systems, the id without one gives them all."""
    match = _ID.fullmatch(wanted)
    assert match
    files, line, hits = [file for file in files if file.shard.pair == match[1] and file.size], int(match[3]), []
    test = (pc.field("id") == wanted) | pc.starts_with(pc.field("id"), f"{wanted}/")

    def look(file: ShardFile) -> list[tuple[ShardFile, dict[str, Any]]]:
        batches = file.batches(["id"]) if file.may_hold(line) else ()
        return [(file, row) for rows in batches for row in rows.filter(test).to_pylist()]

    for found in _in_rounds(look, _likeliest_first(files, int(match[2]), line)):
        hits += [hit for some in found for hit in some]
        if any(row["id"] == wanted for _, row in hits):
            break
    return Page(_read([(file, row["row"]) for file, row in hits]), len(hits))


def find(files: Sequence[ShardFile], query: Query, number: int) -> Page:
    """The page of this number, or the nearest one that there is."""
    files = [
        file
        for file in files
        if query.pair in ("", file.shard.pair) and query.input in ("", file.shard.input) and count(file, query.show)
    ]
    if files and not query.is_plain:
        return _search(files[0].folder, query).page(files, number)
    total = sum(counts := [count(file, query.show) for file in files])
    number, last = _paged(number, total)
    start, hits = (number - 1) * PAGE_ROWS, []
    for file, size in zip(files, counts, strict=True):
        if places := range(max(start, 0), min(start + PAGE_ROWS, size)):
            rows = _matches(file, query)["row"].take([*places]).to_pylist() if size < file.size else places
            hits += [(file, row) for row in rows]
        start -= size
    return Page(_read(hits), total, number, last)


class _Search:
    """A query's first hits so far. Another page, or a shard that has since been finished, costs only what is new."""

    def __init__(self, query: Query) -> None:
        self._query, self._lock = query, threading.Lock()
        self._counts: dict[ShardFile, int] = {}
        self._hits = _HITS.empty_table()

    def page(self, files: Sequence[ShardFile], number: int) -> Page:
        with self._lock:
            if self._counts.keys() - set(files):  # A shard was built anew.
                self._counts, self._hits = {}, _HITS.empty_table()
            # In input order, later shards can't change this page.
            enough = np.inf if self._query.sort else min(number * PAGE_ROWS, MOST_HITS)
            left = [file for file in files if file not in self._counts]
            rounds = _in_rounds(lambda file: (file, _matches(file, self._query)), left)
            while self._leading(files) <= enough and (found := next(rounds, None)):
                self._counts |= {file: len(hits) for file, hits in found}
                self._hits = _first(pa.concat_tables([self._hits, *(hits for _, hits in found)]))
            number, last = _paged(number, len(self._hits))
            hits = self._hits[(number - 1) * PAGE_ROWS : number * PAGE_ROWS].to_pylist()
            total, partial = sum(self._counts.values()), len(self._counts) < len(files)
        placed = {file.place: file for file in files}
        return Page(_read([(placed[hit["place"]], hit["row"]) for hit in hits]), total, number, last, partial)

    def _leading(self, files: Sequence[ShardFile]) -> int:
        """The hits before the first file that hasn't been searched. Shards are finished in any order."""
        return sum(map(self._counts.__getitem__, takewhile(self._counts.__contains__, files)))


@lru_cache(maxsize=16)
def _search(_: Folder, query: Query) -> _Search:
    return _Search(query)


def _matches(file: ShardFile, query: Query) -> pa.Table:
    """The file's rows that the query asks for, in their order and in the columns of `_HITS`."""
    conditions, phrase, found = query.conditions(), _phrase(query.q) if query.q else None, []
    columns = {name for name, _ in conditions} | {query.sort or "line", *(_TEXTS if phrase else ())}
    for rows in file.batches(columns):
        chosen = rows.drop_columns([*_TEXTS] if phrase else [])
        if phrase:
            chosen = chosen.filter(np.any([phrase.within(rows[name].chunk(0)) for name in _TEXTS], axis=0))
        found.append(chosen.filter(reduce(and_, (test for _, test in conditions))) if conditions else chosen)
    size = len(rows := pa.concat_tables(found))
    key = rows[query.sort] if query.sort else pa.nulls(size, pa.float32())
    return pa.table([key, np.full(size, file.place), rows["row"]], _HITS)


def _first(hits: pa.Table) -> pa.Table:
    """The first hits, in order. Rows with no key come last."""
    if len(hits) > MOST_HITS:
        cut = np.partition(hits["key"].to_numpy(), MOST_HITS)[MOST_HITS]
        hits = hits if np.isnan(cut) else hits.filter(pc.field("key") <= cut)
    return hits.take(pc.sort_indices(hits, [(name, "ascending") for name in _HITS.names])[:MOST_HITS])


def _likeliest_first(files: Sequence[ShardFile], number: int, line: int) -> list[ShardFile]:
    """By how far each is from where a build of whole inputs has this line of this input."""
    ends: dict[str, int] = {}
    distances = {}
    for shard in files[0].folder.manifest.shards() if files else ():
        if shard.pair == files[0].shard.pair:
            ends[shard.input] = ends.get(shard.input, 0) + shard.rows
            distances[shard.number] = len(ends) != number, abs(ends[shard.input] - shard.rows / 2 - line)
    return sorted(files, key=lambda file: distances[file.shard.number])


def _in_rounds(action: Callable[[ShardFile], _T], files: Sequence[ShardFile]) -> Iterator[list[_T]]:
    """The results for a few files at a time, at first for very few."""
    start, size = 0, 4
    while start < len(files):
        yield _each(action, files[start : start + size])
        start, size = start + size, min(2 * size, max(4, _ROUND_ROWS // files[start].shard.rows), 64)


def _each(action: Callable[[ShardFile], _T], files: Sequence[ShardFile]) -> list[_T]:
    return [*_readers(files[0].folder.store.local).map(action, files)] if files else []


@cache
def _readers(local: bool) -> ThreadPoolExecutor:
    """They last, since a new thread maps its memory anew. On a disk, more than the cores would only take memory."""
    return ThreadPoolExecutor(min(8, os.cpu_count() or 1) if local else 8)


def _paged(number: int, rows: int) -> tuple[int, int]:
    last = max(1, -(-rows // PAGE_ROWS))
    return min(number, last), last


def _read(hits: Sequence[tuple[ShardFile, int]]) -> list[tuple[ShardFile, dict[str, Any]]]:
    wanted = defaultdict(list)
    for file, row in sorted(hits, key=lambda hit: hit[1]):
        wanted[file].append(row)
    found = dict(zip(wanted, _each(lambda file: _rows(file, *wanted[file]), [*wanted]), strict=True))
    return [(file, found[file][wanted[file].index(row)]) for file, row in hits]


# An open page asks again every few seconds.
@lru_cache(maxsize=4 * PAGE_ROWS)
def _rows(file: ShardFile, *numbers: int) -> list[dict[str, Any]]:
    return file.rows(numbers)
