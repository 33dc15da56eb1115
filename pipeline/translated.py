"""Inputs that bring their MT: tables, MLQE-PE's line-aligned files, and built datasets.

Ingest reads two texts at a time, so the MT and each further reference are read beside the source in turn.
"""

import glob
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, takewhile

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from ..schemas.columns import FURTHER_REFS, Reason
from ..schemas.errors import WordqeError
from ..schemas.inputs import Corpus
from ..schemas.languages import Pair
from ..schemas.urls import public
from ..workers.labelled import Labelled
from ..workers.tagged import FURTHER_REFERENCE, REFERENCE_ENDINGS
from .dataset import is_dataset
from .ingest.files import File, expand, is_folder
from .ingest.headers import NoColumn
from .ingest.inputs import Input, survey
from .ingest.rows import FAULTS, read_rows
from .ingest.sources import TABLE_EXTENSIONS, Source, find_sources

_USUAL_COLUMNS = (("src", "ref"), ("src", "pe"), ("src", "ref1"), ("source", "reference"))
_KEPT = ["id", "line", "src", "mt", "ref", "similarity"]


def files_at(url: str) -> list[File]:
    """Like `expand`, but a folder gives its files."""
    if not is_folder(url):
        return expand(url)
    return expand(f"{glob.escape(url.rstrip('/'))}/{'data/*/*' if is_dataset(url) else '*'}")


def survey_translated(corpora: Sequence[Corpus], pair: Pair) -> list[Input]:
    """As `ingest.survey`, for inputs whose rows also have `mt` and FURTHER_REFS."""
    urls = [url for corpus in corpora for url in corpus.files]
    if len(urls) > 1 and (built := next(filter(is_dataset, urls), None)):
        raise WordqeError(f"{public(built)}: a dataset's rows keep their ids, so label it on its own")
    return survey(corpora, pair, _find)


def _find(corpus: Corpus, pair: Pair) -> list[Source]:
    if is_dataset(corpus.files[0]):
        return _dataset(corpus, pair)
    files = [file for url in corpus.files for file in files_at(url)]
    if corpus.format in (None, "lines") and (sets := _line_sets(files, corpus)):
        return [_joined([Source((src, file), "lines", corpus, pair) for file in others]) for src, *others in sets]
    sources = find_sources(corpus, pair)
    if any(source.format == "lines" for source in sources):
        raise WordqeError(f"{sources[0]}: labelling takes three files, in the order source, MT, reference, or a table")
    return [_table(source) for source in sources]


def _line_sets(files: list[File], corpus: Corpus) -> list[list[File]]:
    """Each set's source, MT and references: by MLQE-PE's endings, or else in the order given."""
    stems: defaultdict[tuple[str, ...], dict[str, File]] = defaultdict(dict)
    for file in files:
        stems[*file.parts[:-1], file.name.rpartition(".")[0]][file.extension] = file
    sets = []
    for named in stems.values():
        if "src" in named and "mt" in named and (refs := [end for end in REFERENCE_ENDINGS if end in named]):
            further = sorted(filter(FURTHER_REFERENCE.fullmatch, named))
            sets.append([named[end] for end in ("src", "mt", refs[0], *further)])
    texts = corpus.format == "lines" or not any(file.extension in (*TABLE_EXTENSIONS, "zip") for file in files)
    if sets:
        used = {file for one in sets for file in one}
        if strays := [file for file in files if file.extension in ("src", "mt") and file not in used]:
            raise WordqeError(f"{strays[0]} lacks its partners; each set needs a .src, a .mt, and a .pe or .ref")
    elif texts and len(files) == len(corpus.files) > 2:
        sets.append(files)
    elif (texts and len(files) > 1) or any(map(is_folder, corpus.files)):
        raise WordqeError(
            f"{' and '.join(map(public, corpus.files))}: no set of .src, .mt and .pe files; name the source, "
            "the MT and the reference in that order, or name tables"
        )
    return sets


def _table(source: Source) -> Source:
    def reading(src: int | str, other: int | str) -> Source | None:
        """The table as these two columns, if it has them. One without rows has any that are asked for."""
        found = replace(source, corpus=source.corpus.model_copy(update={"columns": (src, other)}))
        try:
            next(read_rows(found, 1), None)
        except NoColumn:
            return None
        return found

    for src, ref in [source.corpus.columns] if source.corpus.columns else _USUAL_COLUMNS:
        if (mt := reading(src, source.corpus.mt_column)) and (first := reading(src, ref)):
            if ref == source.corpus.mt_column:
                raise WordqeError(f"{source}: one column is both MT and reference; see --columns and --mt-column")
            if next(read_rows(first, 1), None) is None:
                return first
            later = (reading(src, f"ref{number}") for number in count(2) if f"ref{number}" != ref)
            return _joined([mt, first, *filter(None, takewhile(bool, later))])
    raise WordqeError(
        f"{source}: has no columns src, mt and ref; name them so in a header row, "
        "or choose them by name or number with --columns SOURCE,REFERENCE and --mt-column"
    )


def _joined(sources: Sequence[Source]) -> Source:
    """From the source beside the MT, the reference, and each further reference."""
    mt, first, *further = sources
    return replace(first, reader=partial(_read_together, first, [mt, *further]))


def _read_together(first: Source, others: list[Source]) -> Iterator[pa.Table]:
    streams = [_Stream(other) for other in others]
    for rows in read_rows(first):
        mt, *further = (stream.beside(rows) for stream in streams)
        fault, mt_fault = _faults(rows), _faults(mt)
        mt_fault[mt_fault == FAULTS.index(Reason.EMPTY)] = FAULTS.index(Reason.MT_EMPTY)
        # Row by row, the further references that have no fault of their own.
        usable = np.array([_faults(each) == 0 for each in further], bool).reshape(len(further), len(rows)).T
        texts = pa.concat_arrays([pa.array([], pa.string()), *(each["ref"].combine_chunks() for each in further)])
        row, column = usable.nonzero()
        offsets = np.append(0, usable.sum(1).cumsum()).astype(np.int32)
        more = {
            "fault": np.where(fault, fault, mt_fault),
            "mt": mt["ref"],
            FURTHER_REFS.name: pa.ListArray.from_arrays(offsets, texts.take(column * len(rows) + row)),
        }
        yield pa.table({name: rows[name] for name in rows.column_names} | more)
    for stream in streams:
        # Only its end shows that a file has lines too many.
        deque(stream.batches, maxlen=0)


def _faults(rows: pa.Table) -> npt.NDArray[np.int8]:
    """A text that equals its source is still labelled."""
    fault = rows["fault"].to_numpy()
    return np.where(fault == FAULTS.index(Reason.COPY), 0, fault).astype(np.int8)


class _Stream:
    """One more text of the rows, cut to the batches of the first two."""

    def __init__(self, source: Source) -> None:
        self.source, self.batches = source, read_rows(source)
        self._held: list[pa.Table] = []

    def beside(self, rows: pa.Table) -> pa.Table:
        while sum(map(len, self._held)) < len(rows):
            # Files may differ in the blank lines at their ends.
            blank = {"line": [0], "src": [""], "ref": [""], "fault": [FAULTS.index(Reason.EMPTY)]}
            self._held.append(next(self.batches, None) or pa.table(blank, rows.schema))
        held = pa.concat_tables(self._held)
        taken, self._held = held[: len(rows)], [held[len(rows) :]]
        sound = (_faults(rows) == 0) & (_faults(taken) == 0)
        if not taken["src"].filter(sound).equals(rows["src"].filter(sound)):
            raise WordqeError(f"{self.source}: can't tell whether it has a header; pass --header or --no-header")
        return taken


def _dataset(corpus: Corpus, pair: Pair) -> list[Source]:
    """A source for each of the dataset's own inputs, whose name it keeps."""
    dataset = Labelled(corpus.files[0])
    name = dataset.one_pair("-".join(pair))

    def read(only: str) -> Iterator[pa.Table]:
        for rows in filter(len, dataset.tables(name, only)):
            rows = rows.select(_KEPT).append_column("fault", pa.array(np.zeros(len(rows), np.int8)))
            yield rows.append_column(FURTHER_REFS, pa.repeat(pa.scalar([], FURTHER_REFS.type), len(rows)))

    files = tuple(expand(f"{dataset.store.url}/manifest.json"))
    inputs = dataset.manifest.pairs[name].inputs
    return [Source(files, "parquet", corpus, pair, partial(read, one.name), one.name) for one in inputs]
