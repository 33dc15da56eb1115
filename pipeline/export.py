"""A dataset as the line-aligned files of the WMT shared tasks and MLQE-PE."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.errors import WordqeError
from ..workers.edits import edit_rate
from ..workers.labelled import Labelled, check_threshold, tags_of

_ENDINGS = ("src", "mt", "pe", "tags", "hter")


def export(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    label: str = "ot_ok",
    threshold: float | None = None,
    min_similarity: float | None = None,
    gaps: bool = True,
    pair: str | None = None,
    say: Callable[[str], None] = lambda note: None,
) -> dict[str, int]:
    """Writes `out`/PAIR.src, .mt, .pe, .tags and .hter for each pair, and returns the pairs' row counts."""
    if "://" in os.fspath(out):
        raise WordqeError("export writes to a local folder; give --out a path")
    check_threshold(threshold)
    if label == "ter_ok" and threshold is not None:
        raise WordqeError("ter_ok has no soft labels to cut; leave out --threshold, or choose another --label")
    if min_similarity is not None and not -1 <= min_similarity <= 1:
        raise WordqeError(f"--min-similarity is {min_similarity:g}; give a cosine from -1 to 1, such as 0.75")
    dataset, counts = Labelled(folder), {}
    pairs = [dataset.one_pair(pair)] if pair else [*dataset.manifest.pairs]
    names = [f"{name}.{ending}" for name in pairs for ending in _ENDINGS]
    if taken := [name for name in names if Path(out, name).exists()]:
        raise WordqeError(f"{Path(out, taken[0])} exists; move it away, or choose another --out")
    Path(out).mkdir(parents=True, exist_ok=True)
    # A trainer must never find files of different lengths.
    with TemporaryDirectory(dir=out, prefix=".") as drafts:
        for name in pairs:
            counts[name], cut = 0, dataset.cut(name, label, threshold, say)
            with ExitStack() as stack:
                files = [stack.enter_context(Path(drafts, f"{name}.{ending}").open("wb")) for ending in _ENDINGS]
                for rows in dataset.tables(name):
                    if min_similarity is not None:
                        rows = _similar(rows, min_similarity, dataset.store.url)
                    counts[name] += len(rows)
                    for file, lines in zip(files, _lines(rows, label, cut, gaps), strict=True):
                        file.write("".join(f"{line}\n" for line in lines).encode())
            if not counts[name]:
                cure = "see its rejects" if min_similarity is None else "lower --min-similarity"
                raise WordqeError(f"{dataset.store.url}: no row of {name} to export; {cure}, or choose another --pair")
        for name in names:
            Path(drafts, name).rename(Path(out, name))
    return counts


def _similar(rows: pa.Table, least: float, folder: str) -> pa.Table:
    if rows["similarity"].null_count:
        raise WordqeError(f"{folder}: was made without the filter, so it has no similarity; leave out --min-similarity")
    return rows.filter(pc.greater_equal(rows["similarity"].cast(pa.float64()), least))


def _lines(rows: pa.Table, label: str, cut: float | None, gaps: bool) -> list[list[str]]:
    src, mt, ref = (pc.binary_join(rows[f"{side}_words"], " ").to_pylist() for side in ("src", "mt", "ref"))
    tags = tags_of(rows, label, cut)[0]
    lengths, ok = np.array(tags.value_lengths(), np.int64), np.array(tags.flatten(), bool)
    row = np.repeat(np.arange(len(rows)), lengths)
    if label == "ter_ok":
        rates = [edit_rate(one.split(), other.split()) for one, other in zip(mt, ref, strict=True)]
    else:
        rates = (np.bincount(row, ~ok, len(rows)) / lengths).tolist()
    if gaps:
        # Word k of the shard goes after its own gap, and after the last gap of each row before it.
        ok = np.insert(np.array(rows["ter_gap_ok"].combine_chunks().flatten(), bool), np.arange(len(ok)) + row + 1, ok)
        lengths = 2 * lengths + 1
    spelled = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), pc.if_else(ok, "OK", "BAD"))
    return [src, mt, ref, pc.binary_join(spelled, " ").to_pylist(), [f"{rate:.6f}" for rate in rates]]
