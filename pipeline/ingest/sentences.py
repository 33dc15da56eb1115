"""Users' files as Python strings, row by row, for `finetune-mt` and `predict`."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from ...schemas.columns import FURTHER_REFS, Reason
from ...schemas.errors import WordqeError
from ...schemas.inputs import Corpus
from ...schemas.manifest import place_in_file
from ...schemas.parsing.languages import parse_pair
from . import check_languages, open_rows, portions, read_exclusions, shards, survey
from .cleaning import FAULTS, read_rows
from .formats.columns.kept import kept_name
from .grouping import has_raw_sources as has_raw_sources
from .grouping import is_mlqe as is_mlqe
from .reading import SRC_MT, SRC_REF_MT
from .surveying import Input

_CHUNK_ROWS, _TAGGED_ROWS = 100_000, 4096
_UNREADABLE = {
    FAULTS.index(Reason.INVALID_BYTES): "its bytes are not text in this encoding; see --encoding",
    FAULTS.index(Reason.MALFORMED): "its fields don't match the table's columns",
}


def parallel(corpus: Corpus, pair: str, exclude: Sequence[str] = (), check: bool = True) -> Iterator[tuple[str, str]]:
    """The sources and references that a build would hand to its filter."""
    languages = parse_pair(pair)
    inputs = survey([corpus], languages)
    if check and (wrong := next(filter(None, (check_languages(one, scripts=False) for one in inputs)), None)):
        raise WordqeError(f"{wrong} (--no-check goes on all the same)")
    for _, staged in shards(portions(inputs), _CHUNK_ROWS, read_exclusions(exclude, languages) if exclude else None):
        yield from zip(*open_rows(staged).select(["src", "ref"]).to_pydict().values(), strict=True)


class Translations(NamedTuple):
    """Some rows for `predict`."""

    texts: list[tuple[str, ...]]  # each one's source, MT and any references
    faults: list[str | None]  # why it can't be read, if so
    kept: pa.Table
    input: Input
    lines: list[int]

    def where(self, at: int) -> str:
        return f"{self.input.reading}, {place_in_file(self.input.starts, self.lines[at])}"


def translated(
    corpus: Corpus, pair: str | None, referenced: bool = False, taken: Collection[str] = ()
) -> Iterator[Translations]:
    """Every row's source and MT, or if `referenced`, what `label` would read. Files that don't line up give no row.

    A kept column is renamed if its name is `taken`.
    """
    inputs = survey([corpus], parse_pair(pair) if pair else ("und", "und"), SRC_REF_MT if referenced else SRC_MT)
    carried = inputs[0].carried if corpus.keep else pa.schema([])
    if other := next((one for one in inputs if corpus.keep and one.carried != carried), None):
        raise WordqeError(f"{inputs[0].reading} and {other.reading}: the columns to --keep differ in name or type")
    # Among the inputs of `label`, that name is ours.
    own = [*carried.names, *["system"] * (referenced and "system" in corpus.keep)]
    names = [kept_name(name, [*taken, *own]) if name in taken else name for name in own]
    for given, table in ((one, table) for one in inputs for table in read_rows(one.reading, one.limit)):
        for rows in (table[at : at + _TAGGED_ROWS] for at in range(0, len(table), _TAGGED_ROWS)):
            texts = [*zip(*rows.select(["src", "mt", *["ref"] * referenced]).to_pydict().values(), strict=True)]
            further = rows[FURTHER_REFS.name].to_pylist() if referenced else [()] * len(rows)
            yield Translations(
                [(*row, *more) for row, more in zip(texts, further, strict=True)],
                [*map(_UNREADABLE.get, rows["fault"].to_pylist())],
                rows.select(own).rename_columns(names),
                given,
                rows["line"].to_pylist(),
            )
