"""The shared tasks' submissions and gold files since WMT21: rows of cells that begin with the language pair."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from ....schemas.errors import WordqeError
from ....schemas.parsing.languages import is_pair_name
from ..sentence import SIDES, Sentence, checked_spans
from .cells import lines, offsets_of, score_of, tags_of, unquoted

_WORD_ROW = ("language pair", "method", "side", "segment", "index", "word", "tag")
_SPAN_ROW = ("language pair", "method", "segment", "MT", "starts", "ends", "severities")
_TAGS_ROW = ("language pair", "method", "segment", "MT", "words", "tags")
_SCORE_ROW = ("language pair", "method", "segment", "score")
# Words' rows are known with any separator, so that such a file is told what its lines must be.
_LAYOUTS = {
    _SPAN_ROW: r"[^\t]*\t[^\t]*\t\d+\t[^\t]*(\t-?\d[-\d ]*){2}\t[^\t]+$",
    _WORD_ROW: r'[^\t,;]*([\t,;])(?:[^\t]*?\1){2}"?\d+"?\1"?\d+"?\1|([^\t]*\t){2}\d+\t\d+\t[^\t]+\t(OK|BAD)$',
    _TAGS_ROW: r"[^\t]*\t[^\t]*\t\d+\t[^\t]*\t[^\t]*\t(OK|BAD)[^\t]*$",
    _SCORE_ROW: r"[^\t]*\t[^\t]*\t\d+\t[^\t]+$",
}
_NUMBER = re.compile(r"\d{1,12}")
_PREAMBLE = 3  # lines at most: the model's size on disk, its parameters, and the size of its ensemble

Layout = tuple[str, ...]


def layout_of(head: Sequence[str]) -> Layout | None:
    """The columns of a file with these first lines, if it is one of these."""
    return next((layout for line in head for layout, row in _LAYOUTS.items() if re.match(row, line)), None)


def read(file: Path, layout: Layout, pair: str | None) -> list[Iterator[Sentence]]:
    """The file's sentences, once for each side that it tags."""
    if layout != _WORD_ROW:
        return [_sentences(file, layout, pair)]
    sides = dict.fromkeys(cells[2] for _, cells in _word_rows(file, pair))
    return [_side(file, side, pair) for side in sides]


def _rows(file: Path, pair: str | None) -> Iterator[tuple[str, list[str]]]:
    """The rows of one language pair."""
    wanted: dict[str, bool] = {}
    for number, line in lines(file):
        cells = line.split("\t")
        if (
            not line
            or line.lower().split()[:2] == ["lp", "gold"]
            or (not wanted and number <= _PREAMBLE and _is_size(line))
        ):
            continue
        if (name := cells[0].lower()) not in wanted:
            wanted[name] = pair in (None, name) or not is_pair_name(name)
            if len(named := [*filter(is_pair_name, wanted)]) > 1 and pair is None:
                raise WordqeError(f"{file}: holds {' and '.join(named)}; choose one with --pair")
        # WMT23 scored no system on the sentences that it marks so.
        if wanted[name] and not cells[-1].startswith("hallucination"):
            yield f"{file}, line {number}", cells
    if wanted and not any(wanted.values()):
        raise WordqeError(f"{file}: holds {', '.join(wanted)} and not {pair}; check --pair")


def _is_size(line: str) -> bool:
    return "\t" not in line and not re.match(_LAYOUTS[_WORD_ROW], line)


def _misfit(where: str, layout: Layout) -> WordqeError:
    return WordqeError(f"{where}: expected {', '.join(layout)}, parted by tabs")


def _sentences(file: Path, layout: Layout, pair: str | None) -> Iterator[Sentence]:
    for where, cells in _rows(file, pair):
        if len(cells) != len(layout) or not _NUMBER.fullmatch(cells[2]):
            raise _misfit(where, layout)
        sentence = Sentence(where, number=int(cells[2]) + 1, pair=cells[0].lower())
        if layout == _SCORE_ROW:
            sentence.given_score = score_of(cells[3], where)
        else:
            sentence.texts["mt"] = mt = unquoted(cells[3]).rstrip()
        if layout == _SPAN_ROW:
            sentence.spans = checked_spans(offsets_of(cells[4], cells[5], cells[6], where), len(mt), where)
        if layout == _TAGS_ROW:
            sentence.words["mt"], sentence.tags["mt"] = unquoted(cells[4]).split(), tags_of(cells[5].split(), where)
        yield sentence


def _word_rows(file: Path, pair: str | None) -> Iterator[tuple[str, list[str]]]:
    for where, cells in _rows(file, pair):
        if len(cells) == len(_WORD_ROW) - 1:  # WMT22 first asked for rows without a side.
            cells.insert(2, "mt")
        if len(cells) != len(_WORD_ROW) or not _NUMBER.fullmatch(cells[3]) or cells[2].lower() not in (*SIDES, "src"):
            raise _misfit(where, _WORD_ROW)
        cells[2] = cells[2].lower().replace("src", "source")
        yield where, cells


def _side(file: Path, side: str, pair: str | None) -> Iterator[Sentence]:
    own = (row for row in _word_rows(file, pair) if row[1][2] == side)
    for segment, grouped in groupby(own, lambda row: int(row[1][3])):
        rows = [*grouped]
        sentence = Sentence(rows[0][0], tags={side: []}, number=segment + 1, pair=rows[0][1][0].lower())
        for index, (where, cells) in enumerate(rows):
            if cells[4] != str(index):
                raise WordqeError(f"{where}: a line is missing or doubled before it; segments and words count from 0")
            sentence.tags[side] += tags_of(cells[6:], where)
        if side != "gap":
            sentence.words["mt" if side == "mt" else "src"] = [cells[5] for _, cells in rows]
        yield sentence
