"""A finished dataset, read back a shard at a time."""

import hashlib
import os
from collections.abc import Iterator
from typing import get_args

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.columns import DATA, carried_columns, later_columns, with_columns
from ...schemas.errors import WordqeError
from ...schemas.manifest import Manifest, Shard, Split
from ...schemas.parsing.languages import parse_pair
from ...schemas.thresholds import OK_PROB_CUT
from . import parts
from .records import MANIFEST, read_manifest
from .store import Store

LABELS = ("ter_ok", "ot_ok", "ok_prob")
_SOFT = {"ot_ok": "ot_soft", "ok_prob": "ok_prob"}


class DatasetReader:
    """With a `split`, its shards and tables are only those of that split."""

    def __init__(
        self, folder: str | os.PathLike[str], allow_incomplete: bool = False, split: str | None = None
    ) -> None:
        self.store = Store(folder)
        manifest = read_manifest(self.store, [MANIFEST])
        if manifest is None:
            raise WordqeError(f"{self.store.url}: not a wordqe dataset; give the folder that holds manifest.json")
        if not (manifest.complete or allow_incomplete):
            raise WordqeError(f"{self.store.url}: the build is not complete; run its command again to finish it")
        if split and split not in get_args(Split):
            raise WordqeError(f"{split!r} is not a split; choose train or validation")
        if split == "validation" and not manifest.rows_validation:
            raise WordqeError(f"{self.store.url}: has no validation split; `wordqe derive --dev` makes one")
        self.manifest, self.split = manifest, split

    def one_pair(self, wanted: str | None) -> str:
        """The pair that is asked for, or else the only one."""
        names = [name for name in self.manifest.pairs if not wanted or name == "-".join(parse_pair(wanted))]
        if len(names) != 1:
            raise WordqeError(f"{self.store.url}: holds {', '.join(self.manifest.pairs)}; choose one with --pair")
        return names[0]

    def shards(self, pair: str) -> list[Shard]:
        return [shard for shard in self.manifest.pairs[pair].shards(pair) if self.split in (None, shard.split)]

    def tables(self, pair: str, only: str | None = None) -> Iterator[pa.Table]:
        """The pair's rows, or `only` those of one input."""
        return (self.table(shard) for shard in self.shards(pair) if only in (None, shard.input))

    def part(self, shard: Shard, kind: str) -> bytes:
        """The checked bytes of a shard's `data` or `rejects`."""
        content, commit = self.store.read(shard.path(kind)) or b"", self.manifest.commit(shard)
        if not commit or hashlib.sha256(content).hexdigest() != getattr(commit, kind).sha256:
            raise WordqeError(f"{self.store.url}/{shard.path(kind)}: missing or damaged; see `wordqe verify`")
        return content

    def table(self, shard: Shard, columns: list[str] | None = None) -> pa.Table:
        """A shard's rows in today's columns, whatever the dataset's format."""
        rows = up_to_date(parts.decode(self.part(shard, "data"), columns), self.manifest, shard.pair)
        return rows.select(columns or [*DATA.names, *carried_columns(rows.schema).names])

    def whole(self, pair: str) -> pa.Table:
        return pa.concat_tables(rows.select(DATA.names) for rows in self.tables(pair)).cast(DATA)

    def similar(self, rows: pa.Table, least: float | None) -> pa.Table:
        """The rows that a build with this `min_similarity` would have kept."""
        if least is None:
            return rows
        if rows["similarity"].null_count:
            raise WordqeError(
                f"{self.store.url}: was made without the filter, so it has no similarity; "
                "set no minimum, or build it again with --similarity"
            )
        return rows.filter(pc.greater_equal(rows["similarity"].cast(pa.float64()), least))

    def check_similarity(self, pair: str, least: float | None, option: str) -> None:
        """Refuses a minimum below the build's, since the rows between the two are gone. `option` is its name."""
        record = self.manifest.pairs[pair]
        if least is None or least >= (built := record.fingerprint.min_similarity) or not record.commits:
            return
        # A relabelled dataset has similarities but no filter of its own, so only its rows tell whether they were cut.
        tables = (self.table(shard, ["similarity"]) for shard in record.shards(pair) if self.manifest.commit(shard))
        if record.fingerprint.similarity or all(len(self.similar(rows, built)) == len(rows) for rows in tables):
            raise WordqeError(
                f"{self.store.url}: the build of {pair} kept no row below similarity {built:g}, so {option} can't be "
                f"{least:g}; give {built:g} or more, or run its build again with --min-similarity {least:g}"
            )


def up_to_date(rows: pa.Table, manifest: Manifest, pair: str) -> pa.Table:
    """A part of `data/` with the columns that its format lacked. They are null, but for a `system` that is known."""
    if not (later := later_columns(manifest.format_version)):
        return rows
    added = {name: pa.nulls(len(rows), DATA.field(name).type) for name in later}
    # In format 1, `system` could be a kept column. In a build it didn't tell what made the MT.
    if systems := manifest.settings(pair).systems:
        rows = rows.rename_columns(["input_system" if name == "system" else name for name in rows.column_names])
        added["system"] = pa.repeat(systems[0], len(rows))
    elif "system" in rows.column_names:
        added["system"] = rows["system"].cast(pa.string())
    return with_columns(rows, **added)


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise WordqeError(f"--threshold is {threshold}; give a number from 0 to 1")


def tags_of(rows: pa.Table, label: str, cut: float | None) -> tuple[pa.ListArray, pa.Array]:
    """The MT words' tags, and the soft labels behind them, which are null for TER.

    Without a `cut`, `ot_ok` is as built, and `ok_prob` is cut in the middle.
    """
    if label not in LABELS:
        raise WordqeError(f"{label!r} is not a label; choose among {', '.join(LABELS)}")
    soft = rows[_SOFT[label]].combine_chunks() if label in _SOFT else pa.nulls(len(rows))
    if label == "ok_prob" and cut is None:
        cut = OK_PROB_CUT
    if label == "ter_ok" or cut is None:
        return rows[label].combine_chunks(), soft
    above = pc.greater(soft.values.cast(pa.float64()), cut)
    return pa.ListArray.from_arrays(soft.offsets, above), soft
