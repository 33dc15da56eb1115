"""The second pass of `derive`: each shard is read once, and its rows go to the new shards that they are bound for."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...schemas.columns import Reason, with_columns
from ...schemas.manifest import VALIDATION_MARK, CommitRecord, Manifest, PairRecord, Shard, Split
from ...workers.dataset import parts
from ...workers.dataset.histograms import histograms
from ...workers.dataset.reader import DatasetReader, tags_of
from ...workers.dataset.store import Store
from ..output.commits import KINDS
from .choosing import DISSIMILAR, DROPPED, EXCLUDED, HELD_OUT, STAYS, Fates

_REASONS = {DISSIMILAR: Reason.LOW_SIMILARITY.value, EXCLUDED: Reason.EXCLUDED.value}


@dataclass
class _Target:
    """A new shard, and the data and rejects that have reached it, by the number of the shard that they came from."""

    shard: Shard
    sources: int
    pieces: dict[int, tuple[pa.Table, pa.Table]] = field(default_factory=dict)


class Rewriter:
    """Lays out the inputs and shards of `manifest`. Then any thread may call it with a shard's fates."""

    def __init__(self, dataset: DatasetReader, found: Sequence[Fates], store: Store, manifest: Manifest) -> None:
        self._dataset, self._store, self._manifest = dataset, store, manifest
        self._targets: defaultdict[Shard, list[_Target]] = defaultdict(list)
        self._lock = threading.Lock()
        for name, pair in manifest.pairs.items():
            self._lay_out(name, pair, [one for one in found if one.shard.pair == name])

    def __call__(self, fates: Fates) -> None:
        if not (targets := self._targets.get(source := fates.shard)):
            return
        data, rejects = (parts.decode(self._dataset.part(source, kind), numbered=kind == "data") for kind in KINDS)
        pair = self._manifest.pairs[source.pair]
        now = pair.fingerprint
        if now.threshold != self._dataset.manifest.pairs[source.pair].fingerprint.threshold:
            data = with_columns(data, ot_ok=tags_of(data, "ot_ok", now.threshold)[0].cast(data["ot_ok"].type))
        for target in targets:
            if target.shard.split == source.split:
                piece = _where(data, fates.kept), _rejects(data, rejects, fates.codes, pair)
            else:
                piece = data.take(np.flatnonzero(fates.codes == HELD_OUT)), rejects.schema.empty_table()
            # Words of rows that are gone, such as a test set's, must not stay behind in the file's dictionary.
            if target.sources > 1:
                piece = piece[0].cast(parts.spelled(data.schema)), piece[1]
            elif len(piece[0]) < len(data):
                piece = parts.pruned(piece[0]), piece[1]
            with self._lock:
                target.pieces[source.number] = piece
                is_last = len(target.pieces) == target.sources
            if is_last:
                self._write(target)

    def _lay_out(self, name: str, pair: PairRecord, found: Sequence[Fates]) -> None:
        records, number = {one.origin: one for one in self._dataset.manifest.pairs[name].inputs}, 0
        by_input = defaultdict(list)
        for one in found:
            by_input[one.shard.origin].append(one)
        split: Split
        for split in ("train", "validation"):
            for origin, record in records.items():
                counts = {one.shard: _count(one, split) for one in by_input[origin]}
                named, cuts = origin + VALIDATION_MARK * (split == "validation"), []
                for group in _grouped(counts, pair.fingerprint.shard_size):
                    cuts.append(sum(counts[source] for source in group))
                    target, number = _Target(Shard(name, number, named, cuts[-1], split), len(group)), number + 1
                    for source in group:
                        self._targets[source].append(target)
                if cuts:
                    changes = {"name": named, "split": split, "rows": sum(cuts), "cuts": cuts}
                    pair.inputs.append(record.model_copy(update=changes))

    def _write(self, target: _Target) -> None:
        shard, pieces = target.shard, [target.pieces.pop(number) for number in sorted(target.pieces)]
        tables, files = [*map(pa.concat_tables, zip(*pieces, strict=True))], []
        for kind, table in zip(KINDS, tables, strict=True):
            self._store.write(shard.path(kind), content := parts.encode(table))
            files.append(parts.describe(content, len(table)))
        record = CommitRecord(
            data=files[0],
            rejects=files[1],
            reasons=Counter(tables[1]["reason"].to_pylist()),
            histograms=histograms(*tables),
            seconds={},
            held=0,
            device="",
            on_gpu=False,
            finished=time.time(),
        )
        with self._lock:
            self._manifest.pairs[shard.pair].add(shard.number, record)


def _count(fates: Fates, split: Split) -> int:
    """How many of a shard's rows go to this split."""
    if split == fates.shard.split:
        return int(np.count_nonzero((fates.codes != DROPPED) & (fates.codes != HELD_OUT)))
    return int(np.count_nonzero(fates.codes == HELD_OUT))


def _grouped(counts: dict[Shard, int], size: int) -> Iterator[list[Shard]]:
    """Joins neighbouring shards while their rows fit in one."""
    group: list[Shard] = []
    rows = 0
    for shard in filter(counts.get, counts):
        if group and rows + counts[shard] > size:
            yield group
            group, rows = [], 0
        group.append(shard)
        rows += counts[shard]
    if group:
        yield group


def _where(rows: pa.Table, wanted: NDArray[np.bool_]) -> pa.Table:
    return rows if wanted.all() else rows.filter(wanted)


def _rejects(data: pa.Table, rejects: pa.Table, codes: NDArray[np.uint8], pair: PairRecord) -> pa.Table:
    """The rejects that stay and the new ones, which lose what a build would not have made of them."""
    data = with_columns(data, reason=pa.nulls(len(data), pa.string())).select(rejects.column_names)
    rows, found = pa.concat_tables([data, rejects]), [rejects.filter(codes[len(data) :] == STAYS)]
    for code, reason in _REASONS.items():
        new = rows.filter(codes == code)
        # In format 1, `system` could be a kept column.
        made = {"mt", "system", *(["similarity"] if code == EXCLUDED else [])} - pair.carried.keys()
        unknown = made if pair.fingerprint.translator else set()
        nulls = {one.name: pa.nulls(len(new), one.type) for one in new.schema if one.name in unknown}
        found.append(with_columns(new, reason=pa.repeat(reason, len(new)), **nulls))
    return pa.concat_tables(found).sort_by("line")
