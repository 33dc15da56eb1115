"""Which columns of a table hold the source and the reference."""

import re
from collections.abc import Sequence
from functools import lru_cache

from ...schemas.errors import WordqeError
from ...schemas.languages import Pair, language_name, language_of
from .sources import Source

_ROLES = ({"src", "source", "original"}, {"ref", "reference", "tgt", "trg", "target", "translation"})
_FILLERS = {"text", "sentence", "sent", "segment", "string", "column", "col"}
_LABEL_WORDS = _FILLERS.union(*_ROLES)
# Columns of row numbers, and also language codes.
_COUNTERS = {"id", "no", "nr"}
_MT_NAME = re.compile(r"(mt|hyp|hypothesis|machinetranslation)(output|text)?")


class NoColumn(WordqeError):
    """A table lacks a column that was asked for."""


def choose_columns(names: Sequence[str], source: Source) -> list[int]:
    """The places of the source and the reference among a table's column names."""
    matches, sides = matching_columns(names, source), ("source", "MT" if source.of_mt else "reference")
    for side, places in enumerate(matches):
        wanted = source.corpus.columns[side] if source.corpus.columns else None
        if len(places) != 1:
            what = f"is {wanted!r}" if wanted else f"is named for the {sides[side]} ({source.pair[side]})"
            listed = ", ".join(repr(name.strip()[:40]) for name in names[:12])
            raise (WordqeError if places else NoColumn)(
                f"{source}: {'more than one' if places else 'no'} column {what} among {listed}; "
                f"choose two by name or number with --columns SOURCE,{sides[1].upper()}"
            )
    if matches[0] == matches[1]:
        raise WordqeError(f"{source}: one column is both source and {sides[1]}; choose two with --columns")
    return [places[0] for places in matches]


def matching_columns(names: Sequence[str], source: Source) -> list[list[int]]:
    """For each side, the columns that the user chose, or else those named for its language, or else for its role."""
    if source.corpus.columns:
        return [_chosen(names, wanted) for wanted in source.corpus.columns]
    labels = [_parse(name, source.pair) for name in names]
    named = [[place for place, (_, language) in enumerate(labels) if language == code] for code in source.pair]
    roles = [[place for place, (words, code) in enumerate(labels) if words & role and code == ""] for role in _ROLES]
    matches = []
    for side, other in ((0, 1), (1, 0)):
        if roles[side] and all(_folded(names[place]) in _COUNTERS for place in named[side]):
            # In `id,source,target` the roles go together. In `id,source,en` either column may be meant.
            by_role = any(labels[place][0] & _ROLES[other] for place in named[other] or roles[other])
            matches.append(roles[side] if by_role else named[side] + roles[side])
        else:
            matches.append(named[side] + (roles[side] if roles[other] and not named[other] else []))
    if source.of_mt:
        others = [place for place in matches[1] if not labels[place][0] & {"ref", "reference"}]
        matches[1] = [place for place, name in enumerate(names) if _names_mt(name, source)] or others
    return matches


def is_name(cell: str, pair: Pair) -> bool:
    """Whether a cell is a role or one of the pair's languages. `Hi.` and `No` are sentences, whatever they spell."""
    words, language = _parse(cell, pair)
    if cell.istitle() and len(_folded(cell)) <= 3 and not words:
        return False
    return language in pair or (bool(words) and language == "")


def is_header(cells: Sequence[str], source: Source) -> bool:
    """Whether a row holds column names and not sentences."""
    named = [wanted for wanted in source.corpus.columns or () if isinstance(wanted, str)]
    if named:
        return all(_chosen(cells, wanted) for wanted in named)
    if any(_names_mt(cell, source) for cell in cells) and any(is_name(cell, source.pair) for cell in cells):
        return True
    labels = {cell.strip().casefold(): _parse(cell, source.pair) for cell in cells}
    known = [(words, language) for words, language in labels.values() if language or (words and language == "")]
    # Short sentences can spell language codes, as in `No` and `So`: one of the names must be the pair's or a role.
    return len(known) >= 2 and any(words or language in source.pair for words, language in known)


def _chosen(names: Sequence[str], wanted: int | str) -> list[int]:
    if isinstance(wanted, int):
        return [wanted - 1] if wanted <= len(names) else []
    for form in (str, _folded, lambda name: language_of(name) or _folded(name)):
        if places := [place for place, name in enumerate(names) if form(name) == form(wanted)]:
            return places
    return []


def _names_mt(name: str, source: Source) -> bool:
    """`mt` is also the code of Maltese."""
    return source.of_mt and _folded(name) != source.pair[0] and bool(_MT_NAME.fullmatch(_folded(name)))


def _folded(name: str) -> str:
    return "".join(re.split(r"[\W_]+", name.casefold()))


def _parse(name: str, pair: Pair) -> tuple[set[str], str | None]:
    """`Source text (en-US)` gives ({source, text}, en). The language is "" if none is named, None for other words."""
    if len(name) > 60:
        return set(), None
    words = re.findall(r"[^\s_.:/()\[\]#*\ufeff-]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).casefold())
    label = {word.rstrip("0123456789") for word in words} & _LABEL_WORDS
    rest = [word for word in words if word.rstrip("0123456789") not in _LABEL_WORDS]
    if not rest:
        return label, ""
    spelled = _spellings(pair).get(" ".join(rest)) or _spellings(pair).get(_folded(name.partition("(")[0]))
    language = spelled or language_of("-".join(rest))
    # Most three-letter words are the code of some small language.
    return label, language if language and (language in pair or len(language) == 2) else None


@lru_cache
def _spellings(pair: Pair) -> dict[str, str]:
    """The pair's languages by their names in English and in either of them."""
    return {language_name(code, tongue).casefold(): code for code in pair for tongue in ("en", *pair)}
