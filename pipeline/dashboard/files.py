"""A finished shard's Parquet, read where it lies: only the columns that are wanted, in batches."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...schemas.columns import with_columns
from ...schemas.errors import WordqeError
from ...schemas.manifest import Commit, Manifest, Shard
from ...workers.dataset.reader import up_to_date
from ...workers.dataset.store import Store
from ...workers.labels.spans import with_spans

_UNSHOWN = ("src_words", "mt_words", "src_lang", "tgt_lang")
_GRADES = {"score", "error_spans", "major"}


@dataclass(frozen=True)
class File:
    """One shard's `data` or `rejects`. Two are equal if they have the same content in the same place."""

    place: int  # among all the dataset's shards
    shard: Shard
    kind: str
    sha256: str
    store: Store
    commit: Commit = field(compare=False)
    manifest: Manifest = field(compare=False)

    @property
    def size(self) -> int:
        return self.commit.data.rows if self.kind == "data" else self.commit.rejects.rows

    def batches(self, columns: Collection[str]) -> Iterator[pa.Table]:
        """These columns and `row`, which counts from 0. `major` is whether a row has a major error."""
        wanted, done = {*columns} - {"major"} | ({"error_spans"} if "major" in columns else set()), 0
        if graded := not _GRADES.isdisjoint(columns) and self.is_ungraded:
            wanted |= {"ok_prob", "mt_spans"}
        with self._opened() as file:
            for batch in file.iter_batches(16_384, columns=[*wanted, "line"], use_threads=False):
                rows = self._up_to_date(batch, graded)
                added = {"major": _has_major(rows["error_spans"])} if "major" in columns else {}
                yield with_columns(rows, row=pa.array(np.arange(done, done := done + len(rows))), **added)

    def rows(self, numbers: Sequence[int]) -> list[dict[str, Any]]:
        """The rows with these rising numbers. It reads no further than the last."""
        found, done = [], 0
        with self._opened() as file:
            columns = [name for name in file.schema_arrow.names if name not in _UNSHOWN]
            for batch in file.iter_batches(1024, columns=columns, use_threads=False):
                if here := [number - done for number in numbers if 0 <= number - done < len(batch)]:
                    found += self._up_to_date(batch.take(here), self.is_ungraded).to_pylist()
                if (done := done + len(batch)) > numbers[-1]:
                    break
        return found

    def may_hold(self, line: int) -> bool:
        """Whether the line is within the range that the file's footer gives."""
        with self._opened() as file:
            column = file.reader.column_name_idx("line")
            ranges = (file.metadata.row_group(at).column(column).statistics for at in range(file.num_row_groups))
            return any(not (one and one.has_min_max) or one.min <= line <= one.max for one in ranges)

    @property
    def is_ungraded(self) -> bool:
        """Whether its spans and scores must be derived from `ok_prob`."""
        return self.kind == "data" and self.manifest.format_version == 1

    def _up_to_date(self, batch: pa.RecordBatch, graded: bool) -> pa.Table:
        rows = up_to_date(pa.table(batch), self.manifest, self.shard.pair)
        return with_spans(rows) if graded else rows

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        path = self.shard.path(self.kind)
        damage = WordqeError(f"{path} is missing or damaged; `wordqe verify` checks every file")
        if (source := self.store.open(path)) is None:
            raise damage
        try:
            with source:
                # With a buffer, a shard of a million rows is never in memory whole.
                file = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False, buffer_size=4 << 20)
                if file.metadata.num_rows != self.size:
                    raise damage
                yield file
        except (OSError, pa.ArrowException):
            raise damage from None


def finished_files(store: Store, manifest: Manifest, kind: str) -> list[File]:
    commits = ((at, shard, manifest.commit(shard)) for at, shard in enumerate(manifest.shards()))
    return [File(at, shard, kind, getattr(one, kind).sha256, store, one, manifest) for at, shard, one in commits if one]


def _has_major(spans: pa.ChunkedArray) -> pa.Array:
    major = pc.equal(pc.struct_field(pc.list_flatten(spans), "severity"), "major")
    return pa.array(np.bincount(pc.list_parent_indices(spans).filter(major), minlength=len(spans)) > 0)
