"""A dataset, or `predict`'s output, in the files of MLQE-PE, of the WMT shared tasks or of COMET, or as JSON Lines."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.columns import later_columns
from ..schemas.errors import WordqeError
from ..schemas.parsing.languages import parse_pair
from ..workers.dataset.reader import DatasetReader, check_threshold, tags_of
from ..workers.dataset.records import is_dataset, upgrade_step
from ..workers.drafts import drafted
from ..workers.evaluation.formats import datasets
from ..workers.evaluation.formats.writing import WRITERS, Lines, first_lines
from ..workers.evaluation.tag_files import Sentence, stream_tagged
from ..workers.labels.edits import edit_rate, tagged_edit_rate

_log = logging.getLogger(__name__)
ENDINGS = ("src", "mt", "pe", "tags", "hter", "ids")  # of a dataset's files in the format `mlqe`
_NEEDS = {"mlqe": "tags", "wmt23": "error spans", "comet": "score"}

_Rows = Iterator[tuple[Lines, int]]  # the lines of some rows, and their count


def export(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    format: str = "mlqe",
    label: str | None = None,
    threshold: float | None = None,
    min_similarity: float | None = None,
    gaps: bool = True,
    pair: str | None = None,
    split: str | None = None,
) -> dict[str, int]:
    """Writes the files `out`/PAIR.* for each pair of a dataset, or of a tagged file, and returns the row counts.

    The `label` is `ot_ok` for `mlqe`. For the other formats it is `ok_prob`, which the spans and scores go with.
    The `split` of a dataset is `train`, unless it is `validation`.
    """
    if "://" in os.fspath(out):
        raise WordqeError("export writes to a local folder; give --out a path")
    if format not in WRITERS:
        raise WordqeError(f"{format!r} is not a format; choose among {', '.join(WRITERS)}")
    check_threshold(threshold)
    if label == "ter_ok" and threshold is not None:
        raise WordqeError("ter_ok has no soft labels to cut; leave out --threshold, or choose another --label")
    if min_similarity is not None and not -1 <= min_similarity <= 1:
        raise WordqeError(f"--min-similarity is {min_similarity:g}; give a cosine from -1 to 1, such as 0.75")
    if is_dataset(folder) or "://" in os.fspath(folder):
        dataset = DatasetReader(folder, split=split or "train")
        label = label or ("ot_ok" if format == "mlqe" else "ok_prob")
        if dataset.manifest.rows_validation and not split:
            _log.info("this is the training split; --split validation exports the other")
        names = [dataset.one_pair(pair)] if pair else [*dataset.manifest.pairs]
        for name in names:
            dataset.check_similarity(name, min_similarity, "--min-similarity")
        pairs = {name: _of_dataset(dataset, name, format, label, threshold, min_similarity, gaps) for name in names}
    elif label or split or min_similarity is not None:
        raise WordqeError(f"{folder}: is not a dataset, so it has no --label, --split or --min-similarity to choose by")
    else:
        name = "-".join(parse_pair(pair or _named_pair(folder)))
        pairs = {name: _written(_cut(stream_tagged(folder, name), threshold), name, format, gaps)}
    # A trainer must never find files of different lengths.
    with drafted(Path(out)) as drafts:
        counts = {name: _write(rows, name, drafts, Path(out)) for name, rows in pairs.items()}
        if empty := next((name for name, count in counts.items() if not count), None):
            cure = "see its rejects" if min_similarity is None else "lower --min-similarity"
            raise WordqeError(f"{dataset.store.url}: no row of {empty} to export; {cure}, or choose another --pair")
    return counts


def _named_pair(file: str | os.PathLike[str]) -> str:
    """The one pair that all of a file's sentences name."""
    pair, *others = {one.pair for one in stream_tagged(file, split=())}
    if others or not pair:
        raise WordqeError(f"{file}: is not a wordqe dataset, and names no one pair; give --pair, as in --pair en-de")
    return pair


def _write(rows: _Rows, pair: str, drafts: Path, out: Path) -> int:
    total, files = 0, dict[str, BinaryIO]()
    with ExitStack() as stack:
        for lines, count in rows:
            for ending in () if files else lines:
                if os.path.lexists(out / (name := f"{pair}.{ending}")):
                    raise WordqeError(f"{out / name} exists; move it away, or choose another --out")
                files[ending] = stack.enter_context((drafts / name).open("wb"))
                files[ending].write(first_lines(ending).encode())
            for ending, text in lines.items():
                files[ending].write(text.encode(errors="replace"))
            total += count
    return total


def _of_dataset(
    dataset: DatasetReader, pair: str, format: str, label: str, cut: float | None, least: float | None, gaps: bool
) -> _Rows:
    if format == "mlqe":
        for rows in dataset.tables(pair):
            rows = dataset.similar(rows, least)
            columns = zip(ENDINGS, _lines(rows, label, cut, gaps), strict=True)
            yield {ending: "".join(f"{line}\n" for line in lines) for ending, lines in columns}, len(rows)
        return
    if later_columns(dataset.manifest.format_version):
        fault = f"{dataset.store.url} has no error spans or scores; {upgrade_step(dataset.store.url)}"
        if format in _NEEDS:
            raise WordqeError(fault)
        _log.warning(fault)
    yield from _written((row[0] for row in datasets.read(dataset, pair, [label], cut, least)), pair, format, gaps)


def _cut(sentences: Iterable[Sentence], threshold: float | None) -> Iterator[Sentence]:
    """A file's sentences, cut at the threshold, and numbered as in their test set where that can be told."""
    number = 0
    for one in sentences:
        one.number = number = max(one.number or 0, number + 1)
        if threshold is not None:
            if "mt" not in one.scores:
                raise WordqeError(f"{one.where}: has no ok_prob to cut; leave out --threshold")
            one.tags["mt"] = [value > threshold for value in one.scores["mt"]]
        yield one


def _written(sentences: Iterable[Sentence], pair: str, format: str, gaps: bool) -> _Rows:
    endings: set[str] = set()
    for count, one in enumerate(sentences, 1):
        has = {
            "tags": one.tags.get("mt"),
            "error spans": one.spans,
            "score": one.given_score,
            "MT": one.words.get("mt"),
        }
        if lacking := next((name for name in ("MT", _NEEDS.get(format, "MT")) if has[name] is None), None):
            raise WordqeError(f"{one.where}: has no {lacking}, which the format {format} needs")
        one.pair = pair
        # Rows of several inputs have no line of their own, but a submission must number them.
        one.number = one.number or (count if format.startswith("wmt") else None)
        if not gaps:
            one.tags.pop("gap", None)
            one.scores.pop("gap", None)
        lines = WRITERS[format](one)
        if odd := lines.keys() ^ (endings := endings or {*lines}):
            raise WordqeError(f"{one.where}: only some rows have what PAIR.{min(odd)} holds; give all the same fields")
        yield lines, 1


def _lines(rows: pa.Table, label: str, cut: float | None, gaps: bool) -> list[list[str]]:
    src, mt, ref = (pc.binary_join(rows[f"{side}_words"], " ").to_pylist() for side in ("src", "mt", "ref"))
    tags = tags_of(rows, label, cut)[0]
    lengths, ok = np.array(tags.value_lengths(), np.int64), np.array(tags.flatten(), bool)
    row = np.repeat(np.arange(len(rows)), lengths)
    if label == "ter_ok":
        rates = [edit_rate(one.split(), other.split()) for one, other in zip(mt, ref, strict=True)]
    else:
        bad, wanted = np.bincount(row[~ok], minlength=len(rows)), pc.list_value_length(rows["ref_words"])
        rates = [*map(tagged_edit_rate, bad.tolist(), lengths.tolist(), wanted.to_pylist())]
    if gaps:
        # Word k of the shard goes after its own gap, and after the last gap of each row before it.
        ok = np.insert(np.array(rows["ter_gap_ok"].combine_chunks().flatten(), bool), np.arange(len(ok)) + row + 1, ok)
        lengths = 2 * lengths + 1
    spelled = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), pc.if_else(ok, "OK", "BAD"))
    ids = pc.replace_substring_regex(rows["id"].fill_null(""), r"[\r\n]", " ").to_pylist()
    return [src, mt, ref, pc.binary_join(spelled, " ").to_pylist(), [f"{rate:.6f}" for rate in rates], ids]
