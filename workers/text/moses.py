"""Where Moses's tokenizer cuts a text, in a compiled loop. The alphabets and abbreviations are sacremoses's."""

import unicodedata

import numpy as np
from numba import njit
from numpy.typing import NDArray
from sacremoses import MosesTokenizer

from .lists import Integers

Kinds = NDArray[np.uint16]

# What the rules ask of a character, one bit each. _END follows the last one.
_SPACE, _SYMBOL, _STOP, _COMMA, _APOSTROPHE, _S, _END, _LOWER, _DIGIT, _LETTER = (1 << bit for bit in range(10))
_NUMBER, _NO_NUMBER, _ALPHA, _NO_ALPHA, _NEITHER = (1 << bit for bit in range(10, 15))
_BLANK = _SPACE | _NO_NUMBER | _NO_ALPHA | _NEITHER
_ANY = 0
# The places, after all characters, of the kinds of the end and of a space that a rule puts in.
_AT_END, _AT_SPACE = -2, -1
# The zero-width space, the byte order mark and the direction marks part words as a space does.
_INVISIBLE_SPACES = "\u200b\ufeff\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"

# A rule is what stands left of a mark, the mark, what stands right of it, and whether it gets a space before and after.
# Rules are applied in turn, and as in a regular expression, two matches of one never share a character.
_Rule = tuple[int, int, int, bool, bool]
_COMMON: list[_Rule] = [
    (_ANY, _SYMBOL, _ANY, True, True),
    (_NO_NUMBER, _COMMA, _ANY, True, True),
    (_ANY, _COMMA, _NO_NUMBER, True, True),
    (_NUMBER, _COMMA, _END, True, True),
]
_ENGLISH: list[_Rule] = [
    (_NO_ALPHA, _APOSTROPHE, _NO_ALPHA, True, True),
    (_NEITHER, _APOSTROPHE, _ALPHA, True, True),
    (_ALPHA, _APOSTROPHE, _NO_ALPHA, True, True),
    (_ALPHA, _APOSTROPHE, _ALPHA, True, False),
    (_NUMBER, _APOSTROPHE, _S, True, False),
]
_FRENCH: list[_Rule] = [
    (_NO_ALPHA, _APOSTROPHE, _NO_ALPHA, True, True),
    (_NO_ALPHA, _APOSTROPHE, _ALPHA, True, True),
    (_ALPHA, _APOSTROPHE, _NO_ALPHA, True, True),
    (_ALPHA, _APOSTROPHE, _ALPHA, False, True),
]
_APOSTROPHES = {"en": _ENGLISH, "fr": _FRENCH, "it": _FRENCH}
_KINDS = np.zeros(0x110000, np.uint16)  # by code point, filled as characters turn up


class Moses:
    """One language's rules. Unlike Moses, they drop and rewrite nothing, and keep any script's words in one piece."""

    def __init__(self, lang: str) -> None:
        self._rules = np.array(_COMMON + _APOSTROPHES.get(lang, [(_ANY, _APOSTROPHE, _ANY, True, True)]), np.int64)
        # sacremoses's mode for these three counts their punctuation as letters.
        library = MosesTokenizer("und" if lang in ("ja", "ko", "zh") else lang)
        numeric = {*library.NUMERIC_ONLY_PREFIXES}
        known = [[*filter(_is_known, words)] for words in ({*library.NONBREAKING_PREFIXES} - numeric, numeric)]
        # [abbreviation, code point], with zeros after each
        self._abbreviations = [np.array([*words, ""])[:, None].view(np.uint32) for words in known]

    def cut(self, codes: NDArray[np.uint32], stretches: Integers, cuts: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Sets `cuts` where words start, in each (start, stop) of the code points. Returns which are spaces."""
        for code in np.unique(codes[_KINDS.take(codes) == 0]).tolist():
            _KINDS[code] = _kind(chr(code))
        kinds = np.append(_KINDS.take(codes), np.array([_END, _BLANK], np.uint16))
        _cut(codes, kinds, stretches, self._rules, *self._abbreviations, cuts)
        spaces: NDArray[np.bool_] = kinds[:-2] & _SPACE > 0
        return spaces


def _is_known(word: str) -> bool:
    """Whether Moses has all the letters, marks, digits and control characters of a word in its alphabet."""
    within = (one for one in word if unicodedata.category(one).startswith(("L", "M", "Nd", "Cf", "Cc")))
    return all(one in MosesTokenizer.IsAlnum for one in within)


def _kind(character: str) -> int:
    if character.isspace() or character in _INVISIBLE_SPACES:
        return _BLANK
    if not _is_known(character):
        return _LETTER | _ALPHA | _NO_NUMBER
    alpha, number = character in MosesTokenizer.IsAlpha, character in MosesTokenizer.IsN
    return (
        {".": _STOP, ",": _COMMA, "'": _APOSTROPHE, "s": _S}.get(character, 0)
        | _SYMBOL * (character not in MosesTokenizer.IsAlnum and character not in ".,'`-")
        | _LOWER * character.islower()
        | _DIGIT * ("0" <= character <= "9")
        | _LETTER * character.isalpha()
        | (_ALPHA if alpha else _NO_ALPHA)
        | (_NUMBER if number else _NO_NUMBER)
        | _NEITHER * (not alpha and not number)
    )


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _cut(
    codes: NDArray[np.uint32],
    kinds: Kinds,
    stretches: Integers,
    rules: Integers,
    abbreviations: NDArray[np.uint32],
    before_numbers: NDArray[np.uint32],
    cuts: NDArray[np.bool_],
) -> None:
    room = (2 * len(rules) + 1) * np.append(stretches[:, 1] - stretches[:, 0], 0).max() + 2
    text, spare = np.empty(room, np.int64), np.empty(room, np.int64)  # places in `codes`
    for first, stop in stretches:
        length, present = _tidy(kinds, first, stop, text)
        for rule in rules:
            if present & rule[1]:
                length = _apply(rule, kinds, text, length, spare)
                text, spare = spare, text
        # From the last word to the first, since a full stop depends on what follows it.
        following, end = _END, 0
        for at in range(length - 1, -1, -1):
            if text[at] == _AT_SPACE:
                continue
            end = end or text[at] + 1
            if at and text[at - 1] != _AT_SPACE:
                continue
            start, last = text[at], end - 1
            cuts[start] = True
            if last > start and kinds[last] & _STOP:
                # Unlike sacremoses, Moses splits off the last full stop even after an abbreviation.
                cuts[last] = following == _END or not (
                    following & _LOWER
                    or ((kinds[start:last] & _STOP).any() and (kinds[start:last] & _LETTER).any())
                    or _is_among(codes[start:last], abbreviations)
                    or (following & _DIGIT and _is_among(codes[start:last], before_numbers))
                )
            elif last > start and following == _END and kinds[last] & _APOSTROPHE and kinds[last - 1] & _STOP:
                cuts[last - 1] = cuts[last] = True
            following, end = kinds[start], 0


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _tidy(kinds: Kinds, first: int, stop: int, text: Integers) -> tuple[int, int]:
    """Writes a stretch with single spaces between words, and a row of dots as one symbol. Returns length and kinds."""
    length = present = 0
    for at in range(first, stop):
        if kinds[at] & _SPACE:
            continue
        if length and kinds[at - 1] & _SPACE:
            text[length] = _AT_SPACE
            length += 1
        elif length and kinds[at] & kinds[at - 1] & _STOP:
            kinds[text[length - 1]] |= _SYMBOL
            present |= _SYMBOL
            continue
        text[length] = at
        length += 1
        present |= kinds[at]
    text[length] = _AT_END
    return length, present


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _apply(rule: Integers, kinds: Kinds, text: Integers, length: int, spaced: Integers) -> int:
    """Writes the text with the rule's spaces put in, and returns its new length."""
    left, mark, right, before, after = rule
    unmatched = written = 0
    for at in range(length):
        matches = (
            kinds[text[at]] & mark != 0
            and (at > unmatched and kinds[text[at - 1]] & left != 0 if left else at >= unmatched)
            and (not right or kinds[text[at + 1]] & right != 0)
        )
        if matches:
            unmatched = at + 1 + (right != 0)
            spaced[written] = _AT_SPACE
            written += before
        spaced[written], spaced[written + 1] = text[at], _AT_SPACE
        written += 1 + matches * after
    spaced[written] = _AT_END
    return written


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _is_among(word: NDArray[np.uint32], words: NDArray[np.uint32]) -> bool:
    if len(word) <= words.shape[1] and word[-1]:
        for row in range(len(words)):
            if (
                words[row, 0] == word[0]
                and (words[row, : len(word)] == word).all()
                and not words[row, len(word) :].any()
            ):
                return True
    return False
