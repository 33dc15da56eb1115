"""Words as spans of a text: Moses's rules, with a dictionary segmenter for the scripts that use no spaces."""

import unicodedata
from collections.abc import Iterable
from importlib.metadata import version
from itertools import accumulate, pairwise

import regex

# Part of every fingerprint: raise it when a change here would give other words.
_RULES_VERSION = 1
_UNSPACED_LANGUAGES = {"ja", "km", "lo", "my", "shn", "th", "wuu", "yue", "zh"}

_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_UNSPACED_LETTER = rf"[[[{_SCRIPTS}]&&[\p{{L}}\p{{Nl}}]]ーｰﾞﾟ〆]"
_CLINGING = r"[\p{M}\u200c\u200d]"
# What Moses can't split: a run of an unspaced script, bounded to keep the segmenters' time linear,
# or a symbol of several code points, such as an emoji.
_BEYOND_MOSES = regex.compile(
    rf"(?V1)(?P<run>{_UNSPACED_LETTER}[{_UNSPACED_LETTER}{_CLINGING}]{{0,1000}}{_CLINGING}*)"
    rf"|(?=[\p{{P}}\p{{S}}][{_CLINGING}\p{{Emoji_Modifier}}\p{{Regional_Indicator}}\U000e0020-\U000e007f])\X"
)
_HAN = regex.compile(r"\p{Han}+$")
_IS_CLINGING = regex.compile(_CLINGING)
# The zero-width space, the byte order mark and the direction marks part words as a space does.
_INVISIBLE_SPACES = "\u200b\ufeff\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
_LETTER = "א"  # One that Moses knows, without case, and in none of its abbreviations.


def unspaced(lang: str) -> bool:
    """Whether the language is written without spaces between its words."""
    return _base(lang) in _UNSPACED_LANGUAGES


def splitter_version(lang: str) -> str:
    """Names the rules and the libraries that decide this language's words."""
    libraries = ["sacremoses", "icu4py", *(["rjieba"] if _base(lang) == "zh" else [])]
    return ", ".join([f"rules {_RULES_VERSION}", *(f"{name} {version(name)}" for name in libraries)])


class Splitter:
    """Splits one language's text. Every character but the spaces ends up in exactly one word, unchanged."""

    def __init__(self, lang: str) -> None:
        from sacremoses import MosesTokenizer

        self._lang = _base(lang)
        self._moses = MosesTokenizer(self._lang)
        self._stand_ins = _StandIns(MosesTokenizer.IsAlnum)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Each word's start and exclusive stop, in code points."""
        spans, done = [], 0
        if not text.isascii():
            for match in _BEYOND_MOSES.finditer(text):
                start, stop = match.span()
                cuts = self._cuts(match[0]) if match["run"] else ()
                inner = (start + cut for cut in cuts if cut and not _IS_CLINGING.match(text, start + cut))
                spans += self._moses_spans(text[done:start], done)
                spans += pairwise([start, *inner, stop])
                done = stop
        return spans + self._moses_spans(text[done:], done)

    def _moses_spans(self, text: str, offset: int) -> list[tuple[int, int]]:
        # Moses splits a stand-in of the same length, free of what it would drop, rewrite or wrongly cut off.
        stand_in = text.replace("DOTMULTI", "DOTMULTY").translate(self._stand_ins)
        # Between runs of an unspaced script there is mostly a lone punctuation mark.
        words = stand_in.split() if len(text) < 2 else self._moses.tokenize(stand_in, escape=False)
        spans, stop = [], 0
        for word in words:
            start = stand_in.index(word, stop)
            stop = start + len(word)
            spans.append((offset + start, offset + stop))
        return spans

    def _cuts(self, run: str) -> Iterable[int]:
        """Where the words in a run of an unspaced script start."""
        if self._lang == "zh" and _HAN.match(run):
            import rjieba

            return (start for _, start, _ in rjieba.tokenize(run))
        from icu4py.breakers import WordBreaker

        return accumulate(map(len, list(WordBreaker(run, "root"))[:-1]))


class _StandIns(dict[int, str]):
    """A table for `str.translate`, filled as characters turn up, that makes Moses keep a word in one piece."""

    def __init__(self, known: str) -> None:
        super().__init__({ord(character): character for character in known})
        self.update(dict.fromkeys(map(ord, _INVISIBLE_SPACES), " "))

    def __missing__(self, code: int) -> str:
        character = chr(code)
        in_word = unicodedata.category(character).startswith(("L", "M", "Cf", "Cc")) and not character.isspace()
        self[code] = _LETTER if in_word else character
        return self[code]


def _base(lang: str) -> str:
    return lang.replace("_", "-").partition("-")[0].lower()
