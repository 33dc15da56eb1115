"""A finished dataset, read back a shard at a time."""

import hashlib
import os
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.columns import DATA
from ..schemas.errors import WordqeError
from ..schemas.languages import parse_pair
from ..schemas.manifest import Shard
from . import parts
from .records import MANIFEST, read_manifest
from .scores import default_cut
from .store import Store

LABELS = ("ter_ok", "ot_ok", "ok_prob")
_SOFT = {"ot_ok": "ot_soft", "ok_prob": "ok_prob"}


class Labelled:
    def __init__(self, folder: str | os.PathLike[str], allow_incomplete: bool = False) -> None:
        self.store = Store(folder)
        manifest = read_manifest(self.store, [MANIFEST])
        if manifest is None:
            raise WordqeError(f"{self.store.url}: not a wordqe dataset; give the folder that holds manifest.json")
        if not (manifest.complete or allow_incomplete):
            raise WordqeError(f"{self.store.url}: the build is not complete; run its command again to finish it")
        self.manifest = manifest

    def one_pair(self, wanted: str | None) -> str:
        """The pair that is asked for, or else the only one."""
        names = [name for name in self.manifest.pairs if not wanted or name == "-".join(parse_pair(wanted))]
        if len(names) != 1:
            raise WordqeError(f"{self.store.url}: holds {', '.join(self.manifest.pairs)}; choose one with --pair")
        return names[0]

    def tables(self, pair: str, only: str | None = None) -> Iterator[pa.Table]:
        """The pair's rows, or `only` those of one input."""
        return (self.table(shard) for shard in self.manifest.pairs[pair].shards(pair) if only in (None, shard.input))

    def table(self, shard: Shard, columns: list[str] | None = None) -> pa.Table:
        content, commit = self.store.read(shard.path("data")) or b"", self.manifest.commit(shard)
        if not commit or hashlib.sha256(content).hexdigest() != commit.data.sha256:
            raise WordqeError(f"{self.store.url}/{shard.path('data')}: missing or damaged; see `wordqe verify`")
        return parts.decode(content, columns)

    def whole(self, pair: str) -> pa.Table:
        return pa.concat_tables(self.tables(pair)).cast(DATA)

    def cut(self, pair: str, label: str, threshold: float | None, say: Callable[[str], None]) -> float | None:
        """Where to cut a label, or None to take its tags as built. `ok_prob` has none, so it takes a pass over them."""
        if label == "ok_prob" and threshold is None:
            threshold = default_cut(pc.list_flatten(rows[label]).to_numpy() for rows in self.tables(pair))
            say(f"{self.store.url}, {pair}: ok_prob is cut at {threshold:g}, where its expected MCC is highest")
        return threshold


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise WordqeError(f"--threshold is {threshold}; give a number from 0 to 1")


def tags_of(rows: pa.Table, label: str, cut: float | None) -> tuple[pa.ListArray, pa.Array]:
    """The MT words' tags, and the soft labels behind them, which are null for TER. See `Labelled.cut`."""
    if label not in LABELS:
        raise WordqeError(f"{label!r} is not a label; choose among {', '.join(LABELS)}")
    soft = rows[_SOFT[label]].combine_chunks() if label in _SOFT else pa.nulls(len(rows))
    if label == "ter_ok" or cut is None:
        return rows[label].combine_chunks(), soft
    above = pc.greater(soft.values.cast(pa.float64()), cut)
    return pa.ListArray.from_arrays(soft.offsets, above), soft
