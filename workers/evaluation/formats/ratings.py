"""People's ratings of several systems: raw MQM, with a row for each error, and WMT23's, with a row for each rating.

A source's human translations are the references of its other translations. They may stand anywhere in the file,
so it is read twice.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ....schemas.errors import WordqeError
from ..sentence import Sentence, checked_spans, severity_of
from .cells import lines, offsets_of, unquoted
from .marks import Marked, agreed, marked, moved

_MQM = ("system", "document", "its segment", "segment", "rater", "source", "target", "category", "severity")
_SPANS = ("system", "document", "segment", "rater", "source", "target", "starts", "ends", "severities")
_SEVERITY = r"(?i:minor|major|critical|neutral|no.error|hotw-test)"
_LAYOUTS = {
    _SPANS: rf"([^\t]*\t){{6}}(-?\d[-\d ]*\t){{2}}{_SEVERITY}",
    _MQM: rf"([^\t]*\t){{8}}{_SEVERITY}(\t|$)",
}
_HUMAN = re.compile(r"(?i:human|ref|reference)([-._ ].*|[A-Z]?\d*)")
_WEIGHTS = {"minor": 1, "major": 5, "critical": 10}
_PUNCTUATION, _WORST = 0.1, 25  # the weights of a minor slip in punctuation, and of no translation at all

Layout = tuple[str, ...]


class _Row(NamedTuple):
    where: str
    system: str
    document: str
    segment: str
    rater: str
    src: str
    mt: Marked
    error: Sequence[str]  # a category and a severity, or else starts, ends and severities


def layout_of(head: Sequence[str]) -> Layout | None:
    """The columns of a file with these first lines, if it is one of these."""
    rows = [line.strip() for line in head if line.strip()]
    first = next((line for line in rows if not _is_header(line)), "")
    return next((layout for layout, row in _LAYOUTS.items() if re.match(row, first)), None)


def _is_header(line: str) -> bool:
    cells = [cell.strip() for cell in line.lower().split("\t")]
    return ["source", "target"] in (cells[4:6], cells[5:7]) and "mt" not in cells


def read(file: Path, layout: Layout) -> Iterator[Sentence]:
    """A sentence for each rating. Those of one translation follow each other."""
    counts: Counter[int] = Counter()
    humans: defaultdict[str, defaultdict[str, list[_Row]]] = defaultdict(lambda: defaultdict(list))
    for row in _rows(file, layout):
        counts[hash((row.system, row.segment))] += 1
        if _HUMAN.fullmatch(row.system):
            humans[row.segment][row.system].append(row)
    references = {
        segment: {system: _text(_by_rater(rows[system])) for system in sorted(rows)} for segment, rows in humans.items()
    }
    humans.clear()
    begun: defaultdict[int, list[_Row]] = defaultdict(list)
    number = 0
    for row in _rows(file, layout):
        begun[key := hash((row.system, row.segment))].append(row)
        if len(begun[key]) == counts[key]:
            others = [text for system, text in references.get(row.segment, {}).items() if system != row.system and text]
            number += 1
            yield from _sentences(_by_rater(begun.pop(key)), others, number, layout)


def _rows(file: Path, layout: Layout) -> Iterator[_Row]:
    # WMT23's files number some segments alike, where a document's name has spilt into the next cells.
    sources: defaultdict[str, list[int]] = defaultdict(list)
    by_pandas = False  # as the files with a header were written
    for number, line in lines(file):
        where, cells = f"{file}, line {number}", line.split("\t")
        if _is_header(line):
            by_pandas = True
            continue
        if not line:
            continue
        if len(cells) < len(layout):
            raise WordqeError(f"{where}: expected {', '.join(layout)}, parted by tabs")
        if layout == _MQM:
            system, document, _, segment, rater, src, mt = cells[:7]
            src, target = marked(unquoted(src)).text.strip(), marked(unquoted(mt))
            yield _Row(where, system, document, f"{document}/{segment}", rater, src, target, cells[7:9])
            continue
        system, document, segment, rater, src, mt = cells[:6]
        if by_pandas and src.startswith('"') and src.count('"') % 2 and mt.endswith('"'):
            # A source's unclosed quotation mark made one quoted cell of both texts, and took the MT's first one.
            src, mt = src.replace('""', '"'), '"' + mt[:-1].replace('""', '"')
        src, mt = unquoted(src).strip(), unquoted(mt).rstrip()
        if hash(src) not in (known := sources[segment := f"{document}/{segment}"]):
            known.append(hash(src))
        segment += f"/{turn + 1}" if (turn := known.index(hash(src))) else ""
        yield _Row(where, system, document, segment, rater, src, Marked(mt, []), cells[6:9])


def _by_rater(rows: list[_Row]) -> list[list[_Row]]:
    return [[row for row in rows if row.rater == rater] for rater in dict.fromkeys(row.rater for row in rows)]


def _text(ratings: list[list[_Row]]) -> str:
    return agreed([row.mt for row in rows] for rows in ratings)


def _sentences(ratings: list[list[_Row]], references: list[str], number: int, layout: Layout) -> Iterator[Sentence]:
    mt = _text(ratings)
    named = {f"ref{at}" if at > 1 else "ref": text for at, text in enumerate(references, 1)}
    for rows in ratings if layout == _MQM else ([row] for row in chain(*ratings)):
        first, spans, penalty = rows[0], [], 0.0
        for row in rows:
            if layout == _MQM:
                weight = _weight(row.error[0], row.error[1], row.where)
                errors = [(*place, row.error[1]) for place in row.mt.places if weight]
            else:
                errors = offsets_of(row.error[0], row.error[1], row.error[2], row.where)
                weight = sum(_weight("", severity, row.where) for *_, severity in errors)
            penalty += weight
            for span in checked_spans(errors, len(row.mt.text), row.where):
                start, stop = moved((span.start, span.stop), row.mt.text, mt)
                spans.append(span._replace(start=start, stop=stop))
        yield Sentence(
            first.where,
            texts={"src": first.src, "mt": mt} | named,
            spans=spans,
            score=max(0, 1 - penalty / _WORST),
            given_score=0 - penalty,
            number=number,
            id=f"{first.system}/{first.segment}",
            system=first.system,
            human=bool(_HUMAN.fullmatch(first.system)),
            document=first.document,
            rater=first.rater,
        )


def _weight(category: str, severity: str, where: str) -> float:
    """An error's weight by Freitag et al. 2021, and WMT22's for a critical one. A fault of the source has none."""
    category, severity = category.lower(), severity.lower()
    if not severity_of(severity, where) or category.startswith("source") or "reinterpretation" in category:
        return 0
    if category.startswith("non-translation"):
        return _WORST
    return _PUNCTUATION if severity == "minor" and category.endswith("punctuation") else _WEIGHTS[severity]
