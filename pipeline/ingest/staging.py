"""The second pass: reject, deduplicate and cut into shards."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...schemas.columns import FURTHER_REFS, REJECTS, Reason, with_columns
from ...schemas.errors import WordqeError
from ...schemas.manifest import origin_of
from .canonical import composed_column
from .cleaning import FAULTS, MAX_CHARACTERS, REASONS, read_rows
from .duplicates import SeenPairs
from .exclusions import Exclusions
from .growth import Draw, Portion
from .reading import SRC_REF
from .surveying import Digest, Input

_DUPLICATE = FAULTS.index(Reason.DUPLICATE)
_SYMMETRIC = pa.array([reason.value for reason in FAULTS if reason and reason is not Reason.MT_EMPTY])
_NOT_SEEN = pa.array([Reason.DUPLICATE.value, Reason.INVALID_BYTES.value, Reason.MALFORMED.value])


def shards(
    portions: Sequence[Portion],
    shard_size: int,
    excluded: Exclusions | None = None,
    wanted: Collection[int] | None = None,
    built: Callable[[int], pa.Table] | None = None,
) -> Iterator[tuple[int, pa.Table]]:
    """The wanted shards of one pair's portions, each with its number, counted from 0 through all of them.

    A shard is `shard_size` rows of one portion, or its last ones, in the columns of REJECTS and any carried ones.
    `reason` is null where a row is not rejected. Shards that are not wanted only feed deduplication. For a portion
    that has no input, `built` gives each shard's rows by its number.
    """
    counts = [portion.record.shard_count(shard_size) for portion in portions]
    last = sum(counts) - 1 if wanted is None else max(wanted, default=-1)
    if last < 0:
        return
    seen, repeats = SeenPairs(sum(portion.record.rows for portion in portions)), cache(_repeats)
    for portion, first, count in zip(portions, accumulate([0, *counts]), counts, strict=False):
        if portion.input is None:
            assert built, "a portion needs its input or its shards"
            for rows in map(built, range(first, first + count)):
                seen.add(*_composed(rows), np.asarray(pc.invert(pc.is_in(rows["reason"], _NOT_SEEN))))
            continue
        screened = (_screen(rows, seen, excluded) for rows in _rows_of(portion, portion.input, repeats))
        for index, rows in enumerate(_cut(screened, shard_size) if count else (), first):
            if wanted is None or index in wanted:
                yield index, _staged(rows, portion.input, portion.number)
            if index == last:
                return


def open_rows(staged: pa.Table) -> pa.Table:
    """The rows of a shard that ingest doesn't reject, as a worker takes them."""
    rows = staged.filter(staged["reason"].is_null())
    if FURTHER_REFS.name in rows.column_names:
        return rows.drop_columns("reason")
    return rows.drop_columns(["reason", "mt", "similarity", "system"])


def rejected_by_ingest(rows: pa.Table) -> pa.ChunkedArray:
    """Which of a finished shard's rows never reached a worker's stages."""
    longest = pc.max_element_wise(*(pc.utf8_length(rows[side]) for side in SRC_REF))
    by_workers = pc.and_(pc.equal(rows["reason"], Reason.TOO_LONG.value), pc.less_equal(longest, MAX_CHARACTERS))
    return pc.and_not(pc.is_in(rows["reason"], _SYMMETRIC), by_workers)


def mirrored(rows: pa.Table, pair: str) -> pa.Table:
    """A finished shard's rows, staged for the opposite direction, `pair`. They keep their similarity.

    What ingest rejected stays rejected, since its reasons hold for both directions. The workers judge the rest anew.
    """
    whole = pc.is_in(rows["reason"], pa.array([Reason.MALFORMED.value]))  # All of such a row stands in `src`.
    return with_columns(
        rows,
        id=pc.replace_substring_regex(rows["id"], "^[^/]*", pair, max_replacements=1),
        reason=pc.if_else(rejected_by_ingest(rows), rows["reason"], None),
        src=pc.if_else(whole, rows["src"], rows["ref"]),
        ref=pc.if_else(whole, rows["ref"], rows["src"]),
        mt=pa.nulls(len(rows), pa.string()),
        system=pa.nulls(len(rows), pa.string()),
    )


def _rows_of(
    portion: Portion, one: Input, repeats: Callable[[Draw], dict[str, NDArray[np.bool_]]]
) -> Iterator[pa.Table]:
    start, stop, draw, ranks = 0, portion.skip + portion.record.rows, portion.draw, portion.record.ranks
    for rows in _reread(one):
        first, start = start, start + len(rows)
        if draw and ranks:
            if "mt" not in rows.column_names:
                fault = np.where(repeats(draw)[one.name][first:start], _DUPLICATE, rows["fault"].to_numpy())
                rows = with_columns(rows, fault=pa.array(fault, pa.int8()))
            rows = rows.filter(draw.within(one, np.arange(first, start), ranks))
        elif first >= stop:
            return
        else:
            rows = rows[max(0, portion.skip - first) : stop - first]
        if len(rows):
            yield rows


def _repeats(draw: Draw) -> dict[str, NDArray[np.bool_]]:
    """Which rows of each input repeat an earlier one of the corpus. So a row's fate is the same in every sample."""
    seen = SeenPairs(draw.total)
    return {
        one.name: np.concatenate([seen.add(*_composed(rows), rows["fault"].to_numpy() == 0) for rows in _reread(one)])
        for one in draw.inputs
    }


def _reread(one: Input) -> Iterator[pa.Table]:
    """The surveyed rows again, each batch only once it is known to be the same."""
    digest, batches = Digest(), read_rows(one.reading, one.limit)
    for expected in one.checkpoints:
        rows = next(batches, None)
        if rows is None or digest.update(rows) != expected:
            raise WordqeError(f"{one.reading} changed during the build; restore it and run again")
        yield rows


def _composed(rows: pa.Table) -> tuple[pa.Array, pa.Array]:
    return composed_column(rows["src"].combine_chunks()), composed_column(rows["ref"].combine_chunks())


def _screen(rows: pa.Table, seen: SeenPairs, excluded: Exclusions | None) -> pa.Table:
    """Marks copies, test sentences and duplicates. Rows that bring their MT may be copies and duplicates."""
    fault, to_translate = rows["fault"].to_numpy().copy(), "mt" not in rows.column_names
    (src, ref), repeated = _composed(rows), fault == _DUPLICATE
    fault[repeated] = 0
    if to_translate:
        # The first pass finds only the copies with equal bytes, since its faults enter the input's digest.
        fault[(fault == 0) & np.asarray(pc.equal(src, ref))] = FAULTS.index(Reason.COPY)
    if excluded is not None:
        fault[(fault == 0) & excluded.match(rows)] = FAULTS.index(Reason.EXCLUDED)
    if to_translate:
        fault[(fault == 0) & repeated] = _DUPLICATE
        fault[seen.add(src, ref, fault == 0)] = _DUPLICATE
    return with_columns(rows, fault=pa.array(fault))


def _cut(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    held = None
    for table in tables:
        held = table if held is None else pa.concat_tables([held, table])
        while len(held) >= size:
            yield held[:size]
            held = held[size:]
    if held:
        yield held


def _staged(rows: pa.Table, one: Input, number: int) -> pa.Table:
    parts = [f"{'-'.join(one.reading.pair)}/{number}", rows["line"].cast(pa.string())]
    columns = {field.name: pa.nulls(len(rows), field.type) for field in REJECTS} | {
        "id": pc.binary_join_element_wise(*parts, *([rows["system"]] if one.rows_per_line > 1 else []), "/"),
        "input": pa.repeat(origin_of(one.name, one.reading.split), len(rows)),
        "reason": REASONS.take(rows["fault"]),
    }
    columns |= {name: rows[name] for name in rows.column_names if name != "fault"}
    # A Parquet file may number its systems.
    return pa.table(columns | {"system": columns["system"].cast(pa.string())})
