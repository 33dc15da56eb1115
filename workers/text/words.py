"""Words as spans of a text: Moses's rules, with a segmenter for each script that uses no spaces."""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from importlib.metadata import version
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import regex
from numpy.typing import NDArray

from ...schemas.columns import DATA
from .lists import Integers, bounds_of, lengths_of, lists_of, starts_of

# Part of every fingerprint: raise it when a change here would give other words.
_RULES_VERSION = 1
_UNSPACED_LANGUAGES = {"ja", "km", "lo", "my", "shn", "th", "wuu", "yue", "zh"}

_CLINGING = regex.compile(r"[\p{M}\u200c\u200d]")
_SCRIPTS = {
    "cjk": r"\p{Han}\p{Hiragana}\p{Katakana}ーｰﾞﾟ〆",
    "khmer": r"\p{Khmer}",
    "other": r"\p{Thai}\p{Lao}\p{Myanmar}",
}
_UNSPACED_LETTER = regex.compile(f"[{''.join(_SCRIPTS.values())}]")
_INDIC = r"[[\u0900-\u0dff]&&[\p{L}\p{M}]]"  # Devanagari to Sinhala
# What Moses is not given: a run of an unspaced script, bounded because segmenters refuse very long input;
# a symbol of several code points, such as an emoji; and a full stop or hyphen that touches an Indic letter.
_BEYOND_MOSES = regex.compile(
    "(?V1)"
    + "".join(
        rf"(?=\p{{L}}|\p{{Nl}})(?=[{script}])"
        rf"(?P<{name}>[[[{script}]&&[\p{{L}}\p{{Nl}}]]{_CLINGING.pattern}]{{1,1000}}){_CLINGING.pattern}*|"
        for name, script in _SCRIPTS.items()
    )
    + r"\p{Regional_Indicator}{2}"
    + r"|[\p{P}\p{S}](?:\u200d\p{So}?|[\p{M}\p{Emoji_Modifier}\U000e0020-\U000e007f])+"
    + rf"|(?<={_INDIC})(?:\.+|-+)|(?<!\.)\.++(?={_INDIC})|(?<!-)-++(?={_INDIC})"
)
# Every match of that has one of these characters.
_SIGNS_BEYOND_MOSES = regex.compile(
    rf"[{''.join(_SCRIPTS.values())}\p{{M}}\u200d\p{{Regional_Indicator}}\p{{Emoji_Modifier}}"
    r"\U000e0020-\U000e007f\u0900-\u0dff]"
)
SPANS = DATA.field("mt_spans").type


def unspaced(lang: str) -> bool:
    """Whether the language is written without spaces between its words."""
    return base_language(lang) in _UNSPACED_LANGUAGES


def in_unspaced_script(word: str) -> bool:
    return bool(_UNSPACED_LETTER.match(word))


# The form in which text is compared and shown to models, so that canonically equal texts are equal.
composed: Callable[[str], str] = partial(unicodedata.normalize, "NFC")


def between_spaces(text: str) -> list[tuple[int, int]]:
    """The spans of a text that is already split into words."""
    return [match.span() for match in re.finditer(r"\S+", text)]


def at_spaces(texts: Sequence[str]) -> pa.ListArray:
    """The same for many texts at once."""
    codes = np.frombuffer(" ".join(["", *texts, ""]).encode("utf-32-le", "surrogatepass"), "<U1")
    edges = np.flatnonzero(np.diff(np.char.isspace(codes))).reshape(-1, 2).T
    bounds = bounds_of(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
    counts = np.diff(np.searchsorted(edges[0], bounds))
    spans = (edges - bounds[:-1].repeat(counts)).astype(np.int32)
    return lists_of(pa.StructArray.from_arrays([*spans], fields=[*SPANS.value_type]), counts)


def spans_of(text: str, words: Iterable[str], offset: int = 0) -> list[tuple[int, int]]:
    """The spans of words in the text that they were cut from, which itself starts at `offset`."""
    spans, stop = [], 0
    for word in words:
        start = text.index(word, stop)
        stop = start + len(word)
        spans.append((offset + start, offset + stop))
    return spans


def splitter_version(lang: str) -> str:
    """Names the rules and the libraries that decide this language's words."""
    own = _SEGMENTERS.get(base_language(lang))
    libraries = ("sacremoses", "icu4py", *(own.libraries if own else ()))
    return ", ".join([f"rules {_RULES_VERSION}", *(f"{name} {version(name)}" for name in libraries)])


class Splitter:
    """Splits one language's text. Every character but the spaces ends up in exactly one word, unchanged."""

    def __init__(self, lang: str) -> None:
        from .moses import Moses

        self._own, self._moses = _SEGMENTERS.get(base_language(lang)), Moses(base_language(lang))

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Each word's start and exclusive stop, in code points. Canonically equal texts have equal words."""
        return [(span["start"], span["stop"]) for span in self([text]).flatten().to_pylist()]

    def __call__(self, texts: Sequence[str]) -> pa.ListArray:
        """The `spans` of many texts at once."""
        canonical = [*map(composed, texts)]
        bounds = bounds_of(np.fromiter(map(len, canonical), np.int64, len(texts)))
        starts, stops = self._composed_spans(canonical, bounds)
        firsts = np.searchsorted(starts, bounds)
        rows = np.repeat(np.arange(len(texts)), np.diff(firsts))
        spans = np.stack([starts, stops]) - bounds[rows]
        for row, (text, other) in enumerate(zip(texts, canonical, strict=True)):
            if text != other:
                # The two spellings have one decomposition, in which a boundary has one place.
                own = spans[:, firsts[row] : firsts[row + 1]]
                own[:] = np.searchsorted(_decomposed_offsets(text), _decomposed_offsets(other)[own])
        filled = spans[0] < spans[1]
        made = pa.StructArray.from_arrays([*spans[:, filled].astype(np.int32)], fields=[*SPANS.value_type])
        return lists_of(made, np.bincount(rows[filled], minlength=len(texts)))

    def _composed_spans(self, texts: list[str], bounds: Integers) -> tuple[Integers, Integers]:
        """The words' starts and stops in the texts laid end to end."""
        whole = "".join(texts)
        codes = np.frombuffer(whole.encode("utf-32-le", "surrogatepass"), np.uint32)
        edges: list[int] = []
        inner: list[int] = []
        for row in np.unique(np.searchsorted(bounds, _places_of(_SIGNS_BEYOND_MOSES, codes), "right") - 1).tolist():
            offset = int(bounds[row])
            for match in _BEYOND_MOSES.finditer(texts[row]):
                start = offset + match.start()
                edges += start, offset + match.end()
                if script := match.lastgroup:
                    segment = self._own.cuts if self._own and self._own.script == script else _icu
                    inner += [start + cut for cut in segment(match[script])]
        cuts = np.zeros(len(codes) + 1, bool)
        cuts[inner] = True
        cuts[_places_of(_CLINGING, codes) if inner else []] = False
        cuts[edges] = cuts[bounds] = True
        stretches = np.sort(np.concatenate([bounds[:-1], bounds[1:], np.array(edges, np.int64)])).reshape(-1, 2)
        spaces = self._moses.cut(codes, stretches, cuts)
        cuts[:-1] |= spaces
        places = np.flatnonzero(cuts)
        words = np.flatnonzero(~spaces[places[:-1]])
        return places[words], places[words + 1]


def words_at(texts: Sequence[str], spans: pa.ListArray) -> pa.ListArray:
    """The words that stand at each text's spans."""
    data = "".join(texts).encode()
    characters = np.append(np.flatnonzero(np.frombuffer(data, np.uint8) & 0xC0 != 0x80), len(data))
    counts = lengths_of(spans)
    offsets = np.repeat(starts_of(np.fromiter(map(len, texts), np.int64, len(texts))), counts)
    edges = np.append(characters[(np.stack(spans.flatten().flatten()) + offsets).T.ravel()], len(data))
    # Every other string is what stands between two words.
    strings = pa.StringArray.from_buffers(len(edges) - 1, pa.py_buffer(edges.astype(np.int32)), pa.py_buffer(data))
    return lists_of(strings.take(np.arange(0, len(strings), 2)), counts)


def _places_of(pattern: regex.Pattern, codes: NDArray[np.uint32]) -> Integers:
    """Where the characters stand that match. None of them is ASCII."""
    places = np.flatnonzero(codes > 0x7F)
    found = np.bincount(codes[places]).astype(bool)
    found[found] = [bool(pattern.match(chr(code))) for code in np.flatnonzero(found).tolist()]
    return places.compress(found[codes[places]])


def _decomposed_offsets(text: str) -> Integers:
    return bounds_of(np.array([len(unicodedata.normalize("NFD", character)) for character in text], np.int64))


def base_language(lang: str) -> str:
    return lang.replace("_", "-").partition("-")[0].lower()


def _icu(run: str) -> Iterable[int]:
    from icu4py.breakers import WordBreaker

    return accumulate(map(len, WordBreaker(run, "root")))


def _jieba(run: str) -> Iterable[int]:
    import rjieba

    return accumulate(map(len, rjieba.cut(run)))


def _khmercut(run: str) -> Iterable[int]:
    import khmercut

    return accumulate(map(len, khmercut.tokenize(run)))


def _sudachi(run: str) -> Iterable[int]:
    return [morpheme.end() for morpheme in _sudachi_tokenizer(threading.get_ident()).tokenize(run)]


@lru_cache(maxsize=16)
def _sudachi_tokenizer(thread: int) -> Any:
    """One can't be shared between threads."""
    return _sudachi_dictionary().tokenizer("A", fields=set())


@cache
def _sudachi_dictionary() -> Any:
    from sudachipy import Dictionary

    return Dictionary(dict="small")


class _Segmenter(NamedTuple):
    script: str
    cuts: Callable[[str], Iterable[int]]  # Where each word of a run stops.
    libraries: tuple[str, ...]


# ICU takes every run that has no segmenter of its language's own.
_SEGMENTERS = {
    "ja": _Segmenter("cjk", _sudachi, ("sudachipy", "sudachidict-small")),
    "km": _Segmenter("khmer", _khmercut, ("khmercut",)),
    "zh": _Segmenter("cjk", _jieba, ("rjieba",)),
}
