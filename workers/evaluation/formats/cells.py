"""What the formats are made of: numbered lines, cells, tags and numbers."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from ....schemas.errors import WordqeError

_TAGS = {"OK": True, "BAD": False}
_HEAD_BYTES = 1 << 16
_QUOTED = re.compile(r'"(?:[^"]*"")++[^"]*"')


def lines(file: Path) -> Iterator[tuple[int, str]]:
    """A file's lines, numbered from 1, without the spaces around them."""
    number = 0
    try:
        with file.open("rb", buffering=_HEAD_BYTES) as stream:
            head = stream.peek()  # type: ignore[attr-defined]
            if head.count(b"\0") > max(2, len(head) // 8):
                raise WordqeError(f"{file}, line 1: not UTF-8, and perhaps UTF-16; save it as UTF-8")
            if b"\r" in head.strip() and b"\n" not in head.strip():
                raise WordqeError(f"{file}, line 1: its lines end in a carriage return alone; save it with LF or CRLF")
            for number, line in enumerate(stream, 1):
                # Joined files leave byte-order marks at the start of lines.
                yield number, line.decode().lstrip("\ufeff").strip()
    except OSError as error:
        raise WordqeError(f"{file}: can't read it: {error.strerror}") from None
    except UnicodeDecodeError:
        raise WordqeError(f"{file}, line {number}: not UTF-8; unpack it, or save it as UTF-8") from None


def head(file: Path) -> list[str]:
    """The first lines that are not blank, which show a file's format."""
    return [*islice((line for _, line in lines(file) if line), 10)]


def unquoted(cell: str) -> str:
    """A cell less the quotes that pandas gave it, if it did. It quotes only cells that hold a quotation mark."""
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def tags_of(items: Iterable[Any], where: str) -> list[bool]:
    # 0 and 1 are not taken, since tools disagree on which of them is BAD.
    try:
        return [item if isinstance(item, bool) else _TAGS[str(item).upper()] for item in items]
    except KeyError as error:
        raise WordqeError(f"{where}: {error.args[0][:20]!r} is not a tag; write OK or BAD") from None


def is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def score_of(text: str, where: str) -> float:
    if not is_number(text):
        raise WordqeError(f"{where}: {text[:20]!r} is not a score; write a number, as in 0.75")
    return float(text)


def offsets_of(starts: str, stops: str, severities: str, where: str) -> list[tuple[int, int, str]]:
    """The spans in WMT23's three cells."""
    try:
        return [*zip(map(int, starts.split()), map(int, stops.split()), severities.split(), strict=True)]
    except ValueError:
        raise WordqeError(
            f"{where}: expected a start, an end and a severity for each error, or else -1, -1 and no-error"
        ) from None
