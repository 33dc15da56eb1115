"""Finds the texts that hold a phrase, in any case, and with its accents composed or not.

Arrow's match that ignores case takes longer than reading the texts. So this compares the bits that all cases of a
letter share, and asks Arrow only where other letters have those bits too.
"""

import math
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_Bytes = NDArray[np.uint8]
_Places = NDArray[np.intp]
_BLOCK = 1 << 19  # bytes, which stay in a core's cache from one comparison to the next


class Phrase:
    def __init__(self, text: str) -> None:
        self._forms = [*map(_Form, {unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)})]

    def within(self, texts: pa.StringArray) -> NDArray[np.bool_]:
        _, offsets, content = texts.buffers()
        starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
        data, found = np.frombuffer(content or b"", np.uint8, starts[-1]), np.zeros(len(texts), bool)
        for form in self._forms:
            if not len(places := form.places(data)):
                continue
            following = np.append(places, len(data))[places.searchsorted(starts[:-1])]
            rows = np.flatnonzero(following + len(form.masks) <= starts[1:])
            if len(rows) and not form.is_exact:
                rows = rows[np.asarray(pc.match_substring(texts.take(rows), form.text, ignore_case=True))]
            found[rows] = True
        return found


class _Form:
    """One spelling of a phrase. For each byte, `masks` has the bits that all its cases share, and `values` those."""

    def __init__(self, text: str) -> None:
        letters = [*map(_cases, text)]
        self.text, self.masks = text, ~np.concatenate([np.bitwise_or.reduce(cases ^ cases[0]) for cases in letters])
        self.values = np.concatenate([cases[0] for cases in letters]) & self.masks
        # Whether nothing but its own spellings has these bits.
        self.is_exact = math.prod(map(len, letters)) == 2 ** int(np.unpackbits(~self.masks).sum())

    def places(self, data: _Bytes) -> _Places:
        """Where the bytes that follow have these bits. The rarest are compared first."""
        if (room := len(data) - len(self.masks) + 1) <= 0:
            return np.zeros(0, np.intp)
        sample = data[:: len(data) // 500 + 1]
        shares = (sample & self.masks[:, None] == self.values[:, None]).mean(1)
        order = shares.argsort()
        # Once few places are left, it is faster to look at those one by one.
        everywhere = min(4, 1 + np.count_nonzero(shares[order].cumprod() > 0.002))
        first, later, found = np.empty(_BLOCK, np.uint8), np.empty(_BLOCK, np.uint8), []
        for start in range(0, room, _BLOCK):
            size = min(_BLOCK, room - start)
            fits = self._fits(data[start:], order[0], first[:size])
            for at in order[1:everywhere]:
                fits &= self._fits(data[start:], at, later[:size])
            found.append(fits.nonzero()[0] + start)
        places = np.concatenate(found)
        for at in order[everywhere:]:
            if not len(places := places[data[at:][places] & self.masks[at] == self.values[at]]):
                break
        return places

    def _fits(self, data: _Bytes, at: int, out: _Bytes) -> NDArray[np.bool_]:
        bits = np.bitwise_and(data[at : at + len(out)], self.masks[at], out=out)
        fits: NDArray[np.bool_] = np.equal(bits, self.values[at], out=out.view(bool))
        return fits


def _cases(letter: str) -> _Bytes:
    """The bytes of each of its cases that is a single letter of as many bytes."""
    at_words_end = f"a{letter.upper()}".lower()[1:]  # as Greek's ς
    cases = {letter, letter.lower(), letter.upper(), letter.casefold(), at_words_end}
    spelled = [[*one.encode()] for one in cases if len(one) == 1]
    return np.array([one for one in spelled if len(one) == len(letter.encode())], np.uint8)
