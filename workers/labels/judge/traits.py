"""What each word of the three texts is, as a few integers that a device can compare."""

import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from struct import Struct
from zlib import crc32

import numpy as np
import pyarrow as pa

from ...text.lists import lengths_of, lists_of
from ...text.meanings import Topic, lexicon
from ...text.subwords import REMEMBERED_WORDS
from ...text.words import composed

# WORD ignores case. FIGURES are a number's digits without its zeros and its point. HEAD is the word's first letters,
# and STEM those after a prefix. SCRIPT is 0 for a word that has no letter first. SIZE is in bytes.
TRAITS = WORD, TOPIC, VALUE, FIGURES, HEAD, STEM, SCRIPT, CAPITAL, SIZE = range(9)
_PACKED = Struct(f"{len(TRAITS)}I")
_HEAD_BYTES = 6


def traits(words: pa.ListArray, lang: str) -> pa.ListArray:
    """Gives the TRAITS of each word, in one flat list per row."""
    spelt = words.flatten().dictionary_encode()
    table = np.frombuffer(b"".join(map(_describer(lang), spelt.dictionary.to_pylist())), np.int32)
    flat = table.reshape(-1, len(TRAITS)).take(np.array(spelt.indices, np.int64), 0).ravel()
    return lists_of(flat, lengths_of(words) * len(TRAITS))


@cache
def _describer(lang: str) -> Callable[[str], bytes]:
    known = lexicon(lang)

    @lru_cache(REMEMBERED_WORDS)
    def describe(word: str) -> bytes:
        word = composed(word)
        folded, (topic, value) = word.lower(), known(word)
        spelling, stem = folded.encode(), known.stem(folded).encode()
        figures = value.replace(".", "").strip("0") if topic == Topic.NUMBER else ""
        meaning = topic, crc32(value.encode()), crc32(figures.encode())
        beginnings = crc32(spelling[:_HEAD_BYTES]), crc32(stem[:_HEAD_BYTES])
        return _PACKED.pack(crc32(spelling), *meaning, *beginnings, _script(word[0]), word[0].isupper(), len(spelling))

    return describe


@cache
def _script(letter: str) -> int:
    return crc32(unicodedata.name(letter, "?").split()[0].encode()) if letter.isalpha() else 0
