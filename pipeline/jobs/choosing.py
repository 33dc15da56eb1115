"""The first pass of `derive`: from a few columns, what becomes of each row of a dataset."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...schemas.columns import Reason
from ...schemas.errors import WordqeError
from ...schemas.manifest import Shard
from ...schemas.parsing.languages import parse_pair
from ...schemas.selection import Selection
from ...workers.dataset import parts
from ...workers.dataset.reader import DatasetReader
from ...workers.dataset.store import in_threads
from ...workers.text.lists import hashes_of
from .. import ingest
from ..ingest.canonical import loose_column
from ..ingest.staging import rejected_by_ingest

# A row stays in its file, is left out, moves to the validation split, or is rejected for a new reason.
STAYS, DROPPED, HELD_OUT, DISSIMILAR, EXCLUDED = range(5)
Keys = NDArray[np.uint64]


@dataclass
class Fates:
    """What becomes of a shard's rows: those of its data, and then those of its rejects."""

    shard: Shard
    data_rows: int
    codes: NDArray[np.uint8]
    systems: set[str]
    ranks: Keys  # Of each row's line, in the sample's order.
    sentences: Keys  # [side, data row]: hashes of the sources, and of the references if the opposite pair is there too.

    @property
    def kept(self) -> NDArray[np.bool_]:
        """Which rows of the data stay in it."""
        return np.asarray(self.codes[: self.data_rows] == STAYS)


def choose(
    dataset: DatasetReader,
    shards: Sequence[Shard],
    selection: Selection,
    excluded: dict[str, ingest.Exclusions],
    threads: int,
) -> list[Fates]:
    pairs = dict.fromkeys(shard.pair for shard in shards)
    mirrored = {pair for pair in pairs if "-".join(parse_pair(pair)[::-1]) in pairs}
    found = in_threads(partial(_filtered, dataset, selection, excluded, mirrored), shards, threads)
    systems = {name for one in found for name in one.systems}
    if lacking := {*selection.system} - systems:
        held = ", ".join(sorted(systems)[:20]) or "none"
        raise WordqeError(f"{dataset.store.url}: has no system {min(lacking)}; it names {held}")
    training = {pair: [one for one in found if (one.shard.pair, one.shard.split) == (pair, "train")] for pair in pairs}
    if selection.dev:
        _hold_out(training, selection.dev)
    for fates in training.values():
        if selection.sample and fates:
            _sample(fates, selection.sample)
    return found


def _filtered(
    dataset: DatasetReader,
    selection: Selection,
    excluded: dict[str, ingest.Exclusions],
    mirrored: set[str],
    shard: Shard,
) -> Fates:
    sides = ["src", "ref"][: 1 + (shard.pair in mirrored)] if selection.dev else []
    wanted = {"line", "similarity", "system", "reason", *sides, *(("src", "ref") if excluded else ())}
    data, rejects = (_columns(dataset, shard, kind, [*wanted]) for kind in ("data", "rejects"))
    rows = pa.concat_tables([data, rejects], promote_options="default")
    codes, systems = np.full(len(rows), STAYS, np.uint8), set()
    if selection.min_similarity is not None:
        dataset.similar(data.select(["similarity"]), selection.min_similarity)
        codes[np.asarray(rows["similarity"], np.float64) < selection.min_similarity] = DISSIMILAR
    if excluded:
        # As in a build, a fault in the row itself comes first, and being a duplicate later.
        faulty = pc.and_not(rejected_by_ingest(rows), pc.equal(rows["reason"], Reason.DUPLICATE.value))
        sound = np.flatnonzero(~np.asarray(faulty.fill_null(False)))
        codes[sound[excluded[shard.pair].match(rows.select(["src", "ref"]).take(sound))]] = EXCLUDED
    if selection.system:
        names = rows["system"].cast(pa.string()) if "system" in rows.column_names else pa.nulls(len(rows), pa.string())
        systems = {*pc.unique(names).drop_null().to_pylist()}
        codes[~np.asarray(pc.is_in(names, pa.array(selection.system)))] = DROPPED
    lines = rows["line"].cast(pa.string()) if selection.sample else pa.array([], pa.string())
    ranks = hashes_of(pc.binary_join_element_wise(lines, shard.origin, " "), selection.seed)
    texts = (loose_column(data[side].combine_chunks()) if len(data) else data[side] for side in sides)
    return Fates(shard, len(data), codes, systems, ranks, np.array([hashes_of(one, selection.seed) for one in texts]))


def _columns(dataset: DatasetReader, shard: Shard, kind: str, names: list[str]) -> pa.Table:
    """Fetches only these. The second pass checks the whole file."""
    with suppress(pa.ArrowException, OSError), dataset.store.open(shard.path(kind)) or BytesIO() as file:
        if len(rows := parts.decode(file, names)) == getattr(dataset.manifest.commit(shard), kind).rows:
            return rows
    return parts.decode(dataset.part(shard, kind), names)


def _hold_out(pairs: dict[str, list[Fates]], count: int) -> None:
    """Holds out the sources with the lowest hashes, until each pair has `count` rows, and all other rows of those."""
    sentences = {pair: np.hstack([one.sentences[:, one.kept] for one in fates]) for pair, fates in pairs.items()}
    held = np.zeros(0, np.uint64)
    for keys in sentences.values():
        others = keys[0, ~_among(keys, held)]
        if (lacking := min(count - keys.shape[1] + len(others), len(others))) > 0:
            held = np.union1d(held, np.partition(others, lacking - 1)[:lacking])
        # Between opposite pairs, a held-out row's reference is a source too, and so on.
        both, size = [one for one in sentences.values() if len(one) > 1], 0
        while both and len(held) > size:
            size, held = (
                len(held),
                np.unique(np.concatenate([held, *(one[:, _among(one, held)].ravel() for one in both)])),
            )
    for pair, fates in pairs.items():
        if (total := sentences[pair].shape[1]) and _among(sentences[pair], held).all():
            raise WordqeError(f"--dev {count} would leave none of the {total:,} rows of {pair} to train on; give fewer")
        for one in fates:
            one.codes[: one.data_rows][one.kept & _among(one.sentences, held)] = HELD_OUT


def _among(sentences: Keys, held: Keys) -> NDArray[np.bool_]:
    """Which rows have a side in `held`."""
    return np.asarray(np.any([np.asarray(pc.is_in(side, pa.array(held))) for side in sentences], axis=0))


def _sample(fates: list[Fates], count: int) -> None:
    """Takes lines in a random order, rejected ones too, until `count` rows are kept."""
    ranks = np.concatenate([one.ranks[: one.data_rows][one.kept] for one in fates])
    if len(ranks) > count:
        last = np.partition(ranks, count - 1)[count - 1]
        for one in fates:
            one.codes[(one.ranks > last) & (one.codes != HELD_OUT)] = DROPPED
