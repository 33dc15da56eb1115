"""A finished shard's Parquet, read where it lies: only the columns that are wanted, in batches."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...schemas.columns import with_columns
from ...schemas.errors import WordqeError
from ...schemas.manifest import Commit, Manifest, Shard, place_in_file
from ...workers.dataset.reader import up_to_date
from ...workers.dataset.store import Store
from ...workers.labels.spans import with_spans

_UNSHOWN = ("src_words", "mt_words", "src_lang", "tgt_lang")
_BATCH_ROWS = 16_384
_GRADES = {"score", "error_spans", "major"}


@dataclass(eq=False)
class Folder:
    """A dataset. Its files share its latest manifest, so that remembered ones keep no earlier one alive."""

    store: Store
    manifest: Manifest = field(init=False)

    def files(self, manifest: Manifest, kind: str) -> list["ShardFile"]:
        """Those of the shards that are finished by this manifest."""
        self.manifest = manifest
        commits = ((place, shard, manifest.commit(shard)) for place, shard in enumerate(manifest.shards()))
        return [ShardFile(at, shard, kind, getattr(one, kind).sha256, self, one) for at, shard, one in commits if one]


@dataclass(frozen=True)
class ShardFile:
    """One shard's `data` or `rejects`. Two are equal if they have the same content in the same place."""

    place: int  # among all the dataset's shards
    shard: Shard
    kind: str
    sha256: str
    folder: Folder
    commit: Commit = field(compare=False)

    @property
    def size(self) -> int:
        return self.commit.data.rows if self.kind == "data" else self.commit.rejects.rows

    def batches(self, columns: Collection[str]) -> Iterator[pa.Table]:
        """These columns and `row`, which counts from 0. `major` is whether a row has a major error."""
        wanted, done = {*columns} - {"major"} | ({"error_spans"} if "major" in columns else set()), 0
        if graded := not _GRADES.isdisjoint(columns) and self.is_ungraded:
            wanted |= {"ok_prob", "mt_spans"}
        with self.opened() as file:
            for batch in file.iter_batches(_BATCH_ROWS, columns=[*wanted, "line"], use_threads=False):
                rows = self._up_to_date(batch, graded)
                added = {"major": _has_major(rows["error_spans"])} if "major" in columns else {}
                yield with_columns(rows, row=pa.array(np.arange(done, done := done + len(rows))), **added)

    def rows(self, numbers: Sequence[int]) -> list[dict[str, Any]]:
        """The rows with these rising numbers. It reads no further than the last."""
        found, done = [], 0
        with self.opened() as file:
            columns = [name for name in file.schema_arrow.names if name not in _UNSHOWN]
            for batch in file.iter_batches(1024, columns=columns, use_threads=False):
                if here := [number - done for number in numbers if 0 <= number - done < len(batch)]:
                    found += self._up_to_date(batch.take(here), self.is_ungraded).to_pylist()
                if (done := done + len(batch)) > numbers[-1]:
                    break
        return found

    def place_of(self, line: int) -> str:
        records = reversed(self.folder.manifest.pairs[self.shard.pair].inputs)
        return place_in_file(next(one.starts for one in records if one.name == self.shard.input), line)

    def may_hold(self, line: int) -> bool:
        """Whether the line is within the range that the file's footer gives."""
        return any(least <= line <= most for least, most in _line_ranges(self))

    @property
    def is_ungraded(self) -> bool:
        """Whether its spans and scores must be derived from `ok_prob`."""
        return self.kind == "data" and self.folder.manifest.format_version == 1

    def _up_to_date(self, batch: pa.RecordBatch, graded: bool) -> pa.Table:
        rows = up_to_date(pa.table(batch), self.folder.manifest, self.shard.pair)
        return with_spans(rows) if graded else rows

    @contextmanager
    def opened(self) -> Iterator[pq.ParquetFile]:
        path = self.shard.path(self.kind)
        damage = WordqeError(f"{path} is missing or damaged; `wordqe verify` checks every file")
        if (source := self.folder.store.open(path)) is None:
            raise damage
        try:
            with source:
                # With a buffer, a shard of a million rows is never in memory whole. A small one is faster without.
                buffer = 4 << 20 if self.size > _BATCH_ROWS else 0
                file = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False, buffer_size=buffer)
                if file.metadata.num_rows != self.size:
                    raise damage
                yield file
        except (OSError, pa.ArrowException):
            raise damage from None


@lru_cache(maxsize=1 << 15)
def _line_ranges(file: ShardFile) -> list[tuple[float, float]]:
    with file.opened() as parquet:
        column = parquet.reader.column_name_idx("line")
        found = (parquet.metadata.row_group(at).column(column).statistics for at in range(parquet.num_row_groups))
        return [(one.min, one.max) if one and one.has_min_max else (0, np.inf) for one in found]


def _has_major(spans: pa.ChunkedArray) -> pa.Array:
    major = pc.equal(pc.struct_field(pc.list_flatten(spans), "severity"), "major")
    return pa.array(np.bincount(pc.list_parent_indices(spans).filter(major), minlength=len(spans)) > 0)
