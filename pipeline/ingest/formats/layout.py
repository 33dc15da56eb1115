"""Where the rows of a TSV or CSV begin, and which of their fields hold the texts."""

from dataclasses import dataclass
from statistics import multimode

from ....schemas.errors import WordqeError
from ..reading import Reading
from .columns.cells import Kind, Rows, beside_texts, code_of, is_value, kinds_of
from .headers import SHOWN, choose_columns, is_header, is_name, kept_places, matching_columns, wanted_columns
from .raw import RawRow, malformed

HEAD_ROWS = 100
TITLE_ROWS = 10


@dataclass(frozen=True)
class Layout:
    """`skip` rows of title and header, then rows of `width` fields with each text at its place."""

    skip: int
    width: int
    places: dict[str, int]

    def pick(self, cells: list[str], delimiter: str) -> RawRow:
        # With a field too many or too few there is no telling which text is which.
        if len(cells) != self.width and not used(cells) <= self.width < len(cells):
            return malformed(delimiter.join(cells), len(self.places))
        return [cells[place] for place in self.places.values()]


def find_layout(head: list[list[str]], reading: Reading) -> Layout:
    """The layout that a table's first rows show."""
    columns, first_two = wanted_columns(reading), dict(zip(reading.texts, (0, 1), strict=False))
    second = SHOWN[reading.texts[1]]
    if max(map(len, head)) < 2:
        fix = "--format csv if commas or semicolons part its columns" if reading.format == "tsv" else "--format tsv"
        raise WordqeError(
            f"{reading}, line 1: only one column; give a source file and its {second} file (with --format lines if "
            f"they are named like tables), or pass {fix}"
        )
    header = _header_row(head, reading)
    if header is not None:
        names = head[header][: max(used(head[header]), 2)]
        if reading.corpus.header and len(names) == 2 and not columns and not any(matching_columns(names, reading)):
            return Layout(header + 1, 2, first_two | kept_places([name.strip() for name in names], reading))
        rows = [cells for cells in head[header + 1 :] if used(cells) <= len(names) <= len(cells)]
        return Layout(header + 1, len(names), choose_columns(names, rows, reading))
    rows = [cells for cells in head if len(cells) > 1]
    if columns:
        width = min(multimode(map(len, rows)))
        return Layout(0, width, choose_columns((rows[0] + [""] * width)[:width], rows, reading, headed=False))
    width = min(multimode(max(used(cells), 2) for cells in rows))
    places = _unnamed_texts(rows, width, reading)
    top = next(([cells[at] for at in places] for cells in rows if used(cells) > max(places)), [])
    if reading.corpus.header is None and (name := next((cell for cell in top if is_name(cell, reading.pair)), None)):
        raise WordqeError(
            f"{reading}: {name.strip()!r} makes its first row look like a header; "
            f"name the two columns with --columns SOURCE,{second.upper()}, or pass --no-header if the row is a pair"
        )
    titles = [f"column_{at + 1}" for at in range(width)]
    return Layout(0, width, dict(zip(reading.texts, places, strict=False)) | kept_places(titles, reading))


def _unnamed_texts(rows: Rows, width: int, reading: Reading) -> list[int]:
    """The two columns of text in a table without a header: in their order, unless language codes give the other."""
    kinds, aside = kinds_of(rows, width), beside_texts(rows, width)
    places = [at for at in range(width) if at not in aside and (width == 2 or kinds[at] != Kind.EMPTY)]
    if len(places) != 2 or (width > 2 and not aside):
        found = f"text is in {', '.join(f'column {at + 1}' for at in places) or 'none of them'}"
        second = SHOWN[reading.texts[1]]
        raise WordqeError(
            f"{reading}, line 1: {width} columns, and no header names the source and the {second}; {found}; "
            f"choose two by name or number with --columns SOURCE,{second.upper()}"
        )
    coded = [at for at in sorted(aside) if kinds[at] == Kind.CODES]
    orders = {tuple(code_of(cells[at]) for at in coded) for cells in rows if len(cells) >= width}
    return places[::-1] if reading.pair[::-1] in orders and reading.pair not in orders else places


def _header_row(head: list[list[str]], reading: Reading) -> int | None:
    """Where the header is. Rows of one cell above it are a title."""
    declared = reading.corpus.header
    if declared is False:
        return None
    first_full = next((row for row, cells in enumerate(head) if sum(bool(c.strip()) for c in cells) > 1), 0)
    named = any(isinstance(column, str) for columns in wanted_columns(reading) for column in columns)
    for row, cells in enumerate(head[: first_full + TITLE_ROWS]):
        if is_header(cells, reading) and is_header(cells := _less_codes(cells, head[row + 1 :]), reading):
            if row <= first_full or declared or named:
                return row
            if not wanted_columns(reading) and all(matching_columns(cells, reading)):
                raise WordqeError(
                    f"{reading}: row {row + 1} looks like a header, but rows above it look like data; "
                    "pass --header to skip them, or --no-header to keep every row"
                )
    named = named or any(isinstance(column, str) for column in reading.corpus.keep)
    return first_full if declared or named or _tops_values(head[first_full], head[first_full + 1 :]) else None


def _less_codes(cells: list[str], below: Rows) -> list[str]:
    """The row without the language codes that are data, as in Tatoeba's `eng`, `deu`, sentence, sentence."""
    kinds = kinds_of(below or [cells], len(cells))
    if not (Kind.SENTENCES in kinds or Kind.WORDS in kinds if below else kinds.count(Kind.SENTENCES) > 1):
        return cells
    return ["" if kind == Kind.CODES and code_of(cell) else cell for cell, kind in zip(cells, kinds, strict=True)]


def _tops_values(cells: list[str], below: Rows) -> bool:
    """Whether a row is a header of unknown names: all are short, and a word stands above each column of numbers."""
    kinds = kinds_of(below, len(cells))
    above = [cell for cell, kind in zip(cells, kinds, strict=True) if kind == Kind.VALUES and cell.strip()]
    unnamed = kinds[0] == Kind.VALUES and not cells[0].strip()  # The index that pandas and R write.
    short = all(len(cell.split()) <= 3 and not cell.strip().endswith(tuple("!?。")) for cell in cells)
    texts = kinds.count(Kind.SENTENCES) > 1 and len(below) >= 3
    return texts and short and bool(above or unnamed) and not any(map(is_value, above))


def used(cells: list[str]) -> int:
    """The number of cells, less blank ones at the end."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count
