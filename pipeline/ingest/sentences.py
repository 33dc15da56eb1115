"""Users' files as Python strings, row by row, for `finetune-mt` and `predict`."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...schemas.columns import FURTHER_REFS, Reason
from ...schemas.errors import WordqeError
from ...schemas.inputs import Corpus
from ...schemas.parsing.languages import parse_pair
from . import check_languages, open_rows, portions, read_exclusions, shards, survey
from .cleaning import FAULTS, read_rows
from .grouping import is_mlqe as is_mlqe
from .reading import SRC_MT, SRC_REF_MT

_CHUNK_ROWS = 100_000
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


def translated(corpus: Corpus, pair: str | None) -> Iterator[tuple[str, str, str | None]]:
    """Every row's source and MT, and why it can't be read, if so. Files that don't line up give no row at all."""
    return ((row["src"], row["mt"], _UNREADABLE.get(row["fault"])) for row in _rows(corpus, pair, SRC_MT))


def referenced(corpus: Corpus, pair: str | None) -> Iterator[tuple[Any, ...]]:
    """Like `translated`, for the inputs of `label`: the references stand between the MT and the fault."""
    for row in _rows(corpus, pair, SRC_REF_MT):
        yield row["src"], row["mt"], row["ref"], *row[FURTHER_REFS.name], _UNREADABLE.get(row["fault"])


def _rows(corpus: Corpus, pair: str | None, texts: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    for one in survey([corpus], parse_pair(pair) if pair else ("und", "und"), texts):
        for rows in read_rows(one.reading, one.limit):
            yield from rows.to_pylist()
