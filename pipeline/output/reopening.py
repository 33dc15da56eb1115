"""Finished shards under a looser `min_similarity`: only the rows that it admits meet the models."""

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.columns import Reason, with_columns
from ...schemas.manifest import Manifest, Shard
from ...workers.dataset import parts
from ...workers.dataset.records import commit_path
from ...workers.dataset.store import StorageError, Store, in_threads
from . import commits

# The `reason` of a staged row that is in the shard's data already. Like any other, it takes the row past every stage.
_BUILT = "built"


def reopen(store: Store, earlier: Manifest, now: Manifest) -> list[Shard]:
    """Returns the unfinished shards that still have their files from a stricter filter.

    The records of those that `now` has just superseded are removed, or readers would take the shards for finished.
    """
    shards = [one for one in now.shards() if not now.commit(one) and one.number in now.pairs[one.pair].superseded]
    if fresh := [shard for shard in shards if earlier.commit(shard)]:
        commits.save_manifest(store, earlier)
        in_threads(store.remove, map(commit_path, fresh))
    stamps = commits.part_stamps(store) if shards else {}
    sound = in_threads(lambda one: commits.is_intact(store, one, now.pairs[one.pair].last(one.number), stamps), shards)
    named = commits.suspects(store)
    return [shard for shard, intact in zip(shards, sound, strict=True) if intact and shard.name not in named]


def restaged(rows: pa.Table) -> pa.Table:
    """A finished shard's rows for a worker, which judges the dissimilar ones anew by the similarity that they bring."""
    dissimilar = pc.equal(rows["reason"], Reason.LOW_SIMILARITY.value).fill_null(False)
    rows = with_columns(rows, reason=pc.if_else(dissimilar, None, rows["reason"].fill_null(_BUILT)))
    return rows if "system" in rows.column_names else with_columns(rows, system=pa.nulls(len(rows), pa.string()))


def rejoined(store: Store, shard: Shard, data: pa.Table, rejects: pa.Table) -> tuple[pa.Table, pa.Table]:
    """What a worker made of a staged shard, with the rows that were built before back among the data."""
    built = pc.equal(rejects["reason"], _BUILT)
    if not len(ids := rejects["id"].filter(built)):
        return data, rejects
    try:
        # A driver that died while it committed the shard may have left more rows than these.
        before = parts.decode(store.read(shard.path("data")) or b"")
        if len(before := before.filter(pc.is_in(before["id"], ids))) == len(ids):
            return pa.concat_tables([before, data]).sort_by("line"), rejects.filter(pc.invert(built))
    except (pa.ArrowInvalid, OSError):
        pass
    store.remove(shard.path(commits.STAGED_FOLDER))
    raise StorageError(f"{store.url}/{shard.path('data')}: missing or damaged; run again to restore it from the input")
