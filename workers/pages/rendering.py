"""Renders self-contained HTML pages, in which a corpus's text is always escaped."""

import base64
import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import regex
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ...schemas.errors import WordqeError
from ...schemas.parsing.languages import usual_script
from ..drafts import drafted

SHADES = 5
# A row that was refused as too long can be a whole file.
LONGEST_TEXT = 2_000
_RIGHT_TO_LEFT_SCRIPTS = {"Adlm", "Arab", "Hebr", "Mand", "Nkoo", "Rohg", "Samr", "Syrc", "Thaa"}
_SHARED = Path(__file__).with_name("templates")
_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_LEFT_TO_RIGHT = regex.compile(r"\p{Bidi_Class=L}")

Span = tuple[int, int]


class Pages:
    """Renders the templates of `folder` and the shared ones, with the style and script of each of `names`."""

    def __init__(self, *names: str, folder: Path = _SHARED) -> None:
        self.environment = Environment(
            loader=FileSystemLoader([folder, _SHARED]),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        style, script = (
            "".join(
                file.read_text("utf-8")
                for file in (_SHARED / f"page.{kind}", *(folder / f"{one}.{kind}" for one in names))
                if file.exists()
            )
            for kind in ("css", "js")
        )
        # Only this style and this script may take effect, whatever else finds its way into a page.
        self.policy = (
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; "
            "connect-src 'self'; form-action 'self'; base-uri 'none'"
        )
        self.environment.globals.update(
            style=Markup(style), script=Markup(script), policy=self.policy, direction=direction, pieces=pieces
        )
        self.environment.globals.update(shade=shade, shades=SHADES)

    def render(self, template: str, **values: Any) -> bytes:
        # JSON and file names can hold lone surrogates, which UTF-8 can't.
        return self.environment.get_template(template).render(values).encode(errors="backslashreplace")


def check_page_name(out: Path) -> None:
    # As a path, a URL has its scheme for a first folder.
    if len(out.parts) > 1 and out.parts[0].endswith(":"):
        raise WordqeError("--out is a URL, but a page is written on this machine; give a path")
    if out.suffix.lower() not in (".html", ".htm"):
        raise WordqeError(f"{out}: a browser opens a page by its ending; give --out a name that ends in .html")


def save_page(page: bytes, out: Path) -> None:
    """Writes the file whole or not at all, and through a link if `out` is one."""
    file = Path(os.path.realpath(out))
    with drafted(file.parent, out) as drafts:
        (drafts / file.name).write_bytes(page)


def direction(text: str, language: str | None) -> str:
    """Returns "rtl" or "ltr": the language's direction, unless the text has letters of the other one only.

    Without a language it goes by the share of letters. A browser goes by the first, which may be of a Latin name.
    """
    leftwards = len(_RIGHT_TO_LEFT.findall(text))
    if language and _is_right_to_left(language):
        return "rtl" if leftwards or not _LEFT_TO_RIGHT.search(text) else "ltr"
    if language or not leftwards:
        return "rtl" if leftwards and not _LEFT_TO_RIGHT.search(text) else "ltr"
    # A third is enough, since Arabic and Hebrew spell a word in fewer letters.
    return "rtl" if 2 * leftwards > len(_LEFT_TO_RIGHT.findall(text)) else "ltr"


def shortened(text: str, most: int = LONGEST_TEXT) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text):,} characters in all)"


def shade(ok: float) -> int:
    """Maps a probability of OK to a shade, from 0 for surely right to `SHADES - 1` for surely wrong."""
    return sum(ok < step / SHADES for step in range(1, SHADES))


def pieces(text: str, spans: Sequence[Span]) -> Iterator[tuple[str, str]]:
    """Each word, with the text that stands between it and the word before."""
    done = 0
    for start, stop in spans:
        yield text[done:start], text[start:stop]
        done = stop


@cache
def _is_right_to_left(language: str) -> bool:
    return usual_script(language) in _RIGHT_TO_LEFT_SCRIPTS


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
