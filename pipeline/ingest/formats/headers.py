"""Which columns of a table hold which texts."""

import re
from collections.abc import Collection, Sequence
from itertools import combinations

from ....schemas.errors import WordqeError
from ....schemas.inputs import Column
from ....schemas.parsing.languages import Pair, language_of
from ..reading import SRC_REF_MT, Reading
from .columns.cells import Kind, Rows, beside_texts, kinds_of
from .columns.kept import SYSTEM, kept_name
from .columns.names import HUMAN, MACHINE, REMARK, ROLES, extends, folded, is_marked, parse

# Columns of row numbers, and also language codes.
_COUNTERS = {"id", "no", "nr"}
_MT_NAME = re.compile(r"(mt|hyp|hypothesis|machinetranslation)(output|text)?")
SHOWN = {"src": "source", "ref": "reference", "mt": "MT"}
_BESIDE_MT = (("src", "ref"), ("src", "pe"), ("src", "ref1"), ("source", "reference"))


def wanted_columns(reading: Reading) -> list[tuple[Column, ...]]:
    """The choices of a column for each text, best first. With none, columns are known by their language or role."""
    choices = [reading.corpus.columns] if reading.corpus.columns else []
    if reading.texts != SRC_REF_MT or reading.format == "lines":
        return [*choices]
    return [(*two, reading.corpus.mt_column[0]) for two in choices or _BESIDE_MT]


def choose_columns(
    names: Sequence[str], rows: Rows, reading: Reading, nested: Collection[int] = (), headed: bool = True
) -> dict[str, int]:
    """The place of each column that a reader yields: the texts, any further references, and then the kept columns.

    `rows` are the first rows of data, and `nested` the places inside `translation`. Without a header, `names` are
    the cells of the first row.
    """
    titles = [(headed and name.strip(" \t\r\n\ufeff")) or f"column_{n}" for n, name in enumerate(names, start=1)]
    places = _text_places(names, rows, reading, nested)
    if reading.texts == SRC_REF_MT and len(reading.corpus.mt_column) > 1:
        systems = {titles[at]: at for at in _places_of(reading.corpus.mt_column, "--mt-column", titles, reading)}
        if len(systems) < len(reading.corpus.mt_column) or {places["src"], places["ref"]} & {*systems.values()}:
            raise WordqeError(f"{reading}: give each --mt-column once, under a name of its own, and no other text's")
        further = {text: at for text, at in [*places.items()][3:] if at not in systems.values()}
        places = {text: places[text] for text in ("src", "ref")}
        places |= {SYSTEM + name: at for name, at in systems.items()} | further
    taken = ["system"] if any(text.startswith(SYSTEM) for text in places) else []
    return places | kept_places(titles, reading, taken, nested)


def kept_places(
    titles: Sequence[str], reading: Reading, taken: Sequence[str] = (), nested: Collection[int] = ()
) -> dict[str, int]:
    """The place of each column of `keep`, under its name in the dataset."""
    places: dict[str, int] = {}
    for at in dict.fromkeys(_places_of(reading.corpus.keep, "--keep", titles, reading, nested)):
        names_the_mt = titles[at] == "system" and reading.texts == SRC_REF_MT and "system" not in (*taken, *places)
        places["system" if names_the_mt else kept_name(titles[at], [*taken, *places])] = at
    return places


def _places_of(
    columns: Sequence[Column], flag: str, titles: Sequence[str], reading: Reading, nested: Collection[int] = ()
) -> list[int]:
    found = []
    for wanted in columns:
        places = _chosen(titles, wanted)
        places = [at for at in places if at not in nested] or places
        if len(places) != 1:
            raise WordqeError(
                f"{reading}: {'more than one' if places else 'no'} column is {wanted!r} among {listed(titles)}; "
                f"give {flag} one of their names, or a number from 1"
            )
        found += places
    return found


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name.strip()[:40]) for name in names[:30])
    return shown if len(names) <= 30 else f"{shown} and {len(names) - 30} more"


def _text_places(names: Sequence[str], rows: Rows, reading: Reading, nested: Collection[int]) -> dict[str, int]:
    """The place of each text, and for `label` of each further reference."""
    matches = [[at for at in places if at in nested] or places for places in matching_columns(names, reading, rows)]
    second = SHOWN[reading.texts[1]]
    if reading.texts == SRC_REF_MT and not all(matches):
        raise WordqeError(
            f"{reading}: has no columns src, mt and ref among {listed(names)}; name them so in a header row, "
            "or choose them by name or number with --columns SOURCE,REFERENCE and --mt-column"
        )
    found = dict(zip(reading.texts, matches, strict=True))
    for number in range(2, len(names) + 2) if reading.texts == SRC_REF_MT else ():
        if not (places := _chosen(names, f"ref{number}")):
            break
        if places not in matches:
            found[f"ref{number}"] = places
    for side, (text, places) in enumerate(found.items()):
        if len(places) != 1:
            wanted = names[places[0]] if side > 1 else reading.corpus.columns and reading.corpus.columns[side]
            what = f"is {wanted!r}" if wanted else f"is named for the {SHOWN[text]} ({reading.pair[side]})"
            cause = f"more than one column {what}: {listed([names[at] for at in places])}"
            if not places:
                texts = "" if wanted or not beside_texts(rows, len(names)) else " and holds text"
                cause = f"no column {what}{texts} among {listed(names)}"
            raise WordqeError(
                f"{reading}: {cause}; choose two by name or number with --columns SOURCE,{second.upper()}"
            )
    for one, other in combinations(reading.texts, 2):
        if found[one] == found[other]:
            flags = "--columns and --mt-column" if reading.texts == SRC_REF_MT else "--columns"
            raise WordqeError(
                f"{reading}: one column is both {SHOWN[one]} and {SHOWN[other]}; choose others with {flags}"
            )
    return {text: places[0] for text, places in found.items()}


def matching_columns(names: Sequence[str], reading: Reading, rows: Rows = ()) -> list[list[int]]:
    """For each text, the columns that were asked for, or else those named for its language, or else for its role."""
    if choices := [[_chosen(names, wanted) for wanted in columns] for columns in wanted_columns(reading)]:
        return next(filter(all, choices), choices[0])
    pair, aside = reading.pair, beside_texts(rows, len(names))
    # A memory's names are language tags, in which MT is Malta.
    tabled = [at for at in range(len(names)) if at not in aside and reading.format not in ("tmx", "xliff")]
    machine, human, remarks = (
        [at for at in tabled if is_marked(names[at], mark, pair)] for mark in (MACHINE, HUMAN, REMARK)
    )
    machine = [at for at in machine if at not in human]
    labels = [
        (set(), None) if at in {*aside, *machine, *remarks} else parse(name, pair) for at, name in enumerate(names)
    ]
    matches = _by_language_or_role(names, labels, pair)
    references = [at for at in matches[1] if labels[at][0] & {"ref", "reference"}]
    if "mt" in reading.texts:  # MT is never taken from a column of references.
        others = sorted(at for at in machine + matches[1] if at not in references)
        return [matches[0], [at for at, name in enumerate(names) if _names_mt(name, reading)] or others]
    if (matches[1] or machine) and not {*matches[1]} & {*human}:
        # Beside `Reference`, `German` may be a machine's. So may `German (system A)` beside `Target`.
        if any("(" in names[at] for at in matches[1]):
            human += [at for at, (words, code) in enumerate(labels) if words & ROLES[1] and code == ""]
        kinds = kinds_of(rows, len(names))
        matches[1] = sorted(
            {*matches[1], *(at for at in human if kinds[at] == Kind.SENTENCES and at not in matches[0])}
        )
    return matches


def _by_language_or_role(
    names: Sequence[str], labels: list[tuple[set[str], str | None]], pair: Pair
) -> list[list[int]]:
    named = [[place for place, (_, language) in enumerate(labels) if language == code] for code in pair]
    roles = [[place for place, (words, code) in enumerate(labels) if words & role and code == ""] for role in ROLES]
    # `original_target` is a target, and yields to `target`.
    roles[0] = [at for at in roles[0] if at not in roles[1] or labels[at][0] & {"src", "source"}]
    roles = [[at for at in places if not any(extends(names[at], names[other]) for other in places)] for places in roles]
    matches = []
    for side, other in ((0, 1), (1, 0)):
        if roles[side] and all(folded(names[place]) in _COUNTERS for place in named[side]):
            # In `id,source,target` the roles go together. In `id,source,en` either column may be meant.
            by_role = any(labels[place][0] & ROLES[other] for place in named[other] or roles[other])
            matches.append(roles[side] if by_role else named[side] + roles[side])
        else:
            matches.append(named[side] + (roles[side] if roles[other] and not named[other] else []))
    return matches


def is_name(cell: str, pair: Pair) -> bool:
    """Whether a cell is a role or one of the pair's languages. `Hi.` and `No` are sentences, whatever they spell."""
    words, language = parse(cell, pair)
    if cell.istitle() and len(folded(cell)) <= 3 and not words:
        return False
    return language in pair or (bool(words) and language == "")


def is_header(cells: Sequence[str], reading: Reading) -> bool:
    """Whether a row holds column names and not sentences."""
    choices = [[wanted for wanted in columns if isinstance(wanted, str)] for columns in wanted_columns(reading)]
    if any(choices):
        return any(all(_chosen(cells, wanted) for wanted in named) for named in choices)
    if any(_names_mt(cell, reading) for cell in cells) and any(is_name(cell, reading.pair) for cell in cells):
        return True
    labels = {cell.strip().casefold(): parse(cell, reading.pair) for cell in cells}
    known = [(words, language) for words, language in labels.values() if language or (words and language == "")]
    # Short sentences can spell language codes, as in `No` and `So`: one of the names must be the pair's or a role.
    return len(known) >= 2 and any(words or language in reading.pair for words, language in known)


def _chosen(names: Sequence[str], wanted: Column) -> list[int]:
    """The columns with this number or name: as it is spelled, or else in any case, or else for its language."""
    if isinstance(wanted, int):
        return [wanted - 1] if wanted <= len(names) else []
    for form in (str, folded, lambda name: language_of(name) or folded(name)):
        if places := [place for place, name in enumerate(names) if form(name) == form(wanted)]:
            return places
    return []


def _names_mt(name: str, reading: Reading) -> bool:
    """Whether a column is named for the MT. Where the source is Maltese, `mt` means the language."""
    return "mt" in reading.texts and folded(name) != reading.pair[0] and bool(_MT_NAME.fullmatch(folded(name)))
