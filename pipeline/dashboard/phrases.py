"""Finds the texts that hold a phrase, in any case, and with its accents composed or not.

Arrow's match that ignores case takes longer than reading the texts. So it only confirms what their bytes suggest.
"""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_Bytes = NDArray[np.uint8]
# Once no more than this share of all places is left, it is faster to look at those one by one.
_FEW = 0.0005


class Phrase:
    def __init__(self, text: str) -> None:
        forms = {unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}
        self._forms = {form: np.concatenate([*map(_shared_bits, form)], axis=1) for form in forms}

    def within(self, texts: pa.StringArray) -> NDArray[np.bool_]:
        _, offsets, content = texts.buffers()
        starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
        data, found = np.frombuffer(content or b"", np.uint8, starts[-1]), np.zeros(len(texts), bool)
        for form, (masks, values) in self._forms.items():
            if len(data) >= len(masks) and len(places := _places(data, masks, values)):
                rows = np.flatnonzero(np.diff(np.searchsorted(places, starts)))
                found[rows] |= np.asarray(pc.match_substring(texts.take(rows), form, ignore_case=True).fill_null(False))
        return found


def _shared_bits(letter: str) -> _Bytes:
    """For each of its bytes, a mask of the bits that are the same in all its cases, and those bits."""
    at_words_end = f"a{letter.upper()}".lower()[1:]  # as Greek's ς
    cases = [one.encode() for one in (letter, letter.lower(), letter.upper(), letter.casefold(), at_words_end)]
    spelled = np.array([[*one] for one in cases if len(one) == len(cases[0]) and len(one.decode()) == 1], np.uint8)
    masks = ~np.bitwise_or.reduce(spelled ^ spelled[0])
    return np.stack([masks, spelled[0] & masks])


def _places(data: _Bytes, masks: _Bytes, values: _Bytes) -> NDArray[np.intp]:
    """Where the bytes that follow have these bits. The rarest are compared first."""
    room, sample = len(data) - len(masks) + 1, data[:: len(data) // 1000 + 1]
    shares = (sample & masks[:, None] == values[:, None]).mean(1)
    order = shares.argsort()
    everywhere = min(4, 1 + np.count_nonzero(shares[order].cumprod() > _FEW))
    # Arrow's pool keeps its memory. NumPy's own would be mapped anew each time, which takes longer than the comparing.
    first, later = np.frombuffer(pa.allocate_buffer(2 * room), np.uint8).reshape(2, room)
    fits = first.view(bool)
    for at in order[:everywhere]:
        bits = first if at == order[0] else later
        np.equal(np.bitwise_and(data[at : at + room], masks[at], out=bits), values[at], out=bits.view(bool))
        if bits is later:
            fits &= later.view(bool)
    places = np.flatnonzero(fits)
    for at in order[everywhere:]:
        if not len(places := places[data[places + at] & masks[at] == values[at]]):
            break
    return places
