"""Language codes, however they are written, in the spelling that M2M-100 uses."""

import re
from functools import lru_cache

from langcodes import Language

from .errors import WordqeError

Pair = tuple[str, str]

_TAG = re.compile(r"([a-z]{2,3})(?:[-_][a-z]{4})?(?:[-_](?:[a-z]{2}|\d{3}))?", re.ASCII | re.IGNORECASE)
# Where M2M-100 departs from the standard code.
_M2M = {"fil": "tl", "nb": "no", "nso": "ns", "ns": "ns", "als": "sq", "pbt": "ps", "fuv": "ff"}


@lru_cache(maxsize=4096)
def language_of(tag: str) -> str | None:
    """The language of `EN`, `en_US`, `deu` or `zho_Hans`, without script or region; None if `tag` is no language."""
    match = _TAG.fullmatch(tag.strip())
    if not match:
        return None
    written = match[1].lower()
    if written in _M2M:
        return _M2M[written]
    language = Language.get(written).prefer_macrolanguage()
    if language.language is None or not Language.get(tag.strip()).is_valid():
        return None
    return _M2M.get(language.language, language.language)


def parse_language(tag: str) -> str:
    code = language_of(tag)
    if code is None:
        raise WordqeError(f"{tag!r} is not a language code; use one such as en, deu or zh-CN")
    return code


def parse_pair(text: str) -> Pair:
    """The source and target languages of `en-de`, `EN-deu`, `en_US-de_DE` or `en-zh-CN`."""
    # A hyphen parts the languages; an underscore does only where there is no hyphen.
    cuts = [match.start() for match in re.finditer("-" if "-" in text else "_", text)]
    halves = [(text[:cut], text[cut + 1 :]) for cut in cuts]
    halves = [half for half in halves if all(map(language_of, half))]
    if len(halves) > 1:
        # In `fr-CA-de`, capitals mark CA as Canada and not as Catalan.
        halves = [half for half in halves if half[1].strip()[:2].islower()]
    if len(halves) != 1:
        raise WordqeError(f"{text!r} is not a language pair; write two codes, as in en-de, eng-deu or en_US-zh_CN")
    source, target = map(parse_language, halves[0])
    if source == target:
        raise WordqeError(f"{text!r} names one language twice; give the source and the target, as in en-de")
    tag = halves[0][1].strip().replace("_", "-")
    written, usual = (Language.get(each).maximize().script for each in (tag, target))
    if "-" in tag and written != usual:
        raise WordqeError(
            f"{text!r} asks for the {written} script, but translators write {target} in {usual}, so right words would "
            f"be marked wrong; convert the references, or give plain {target} if your translator writes {written}"
        )
    return source, target


def language_name(code: str, written_in: str = "en") -> str:
    """`German` for de, or `Deutsch` when written in de."""
    standard = {"ns": "nso"}
    return Language.get(standard.get(code, code)).display_name(standard.get(written_in, written_in))
