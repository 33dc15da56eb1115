"""A row as the encoder reads it, `<s> MT </s> source </s>`, perhaps with a word between ¶ marks or a reference."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ...workers.evaluation.tag_files import SIDES
from ...workers.labels.tagger.head import Layout
from ...workers.labels.tagger.reading import READING, Reader, Reading
from ...workers.labels.windows import Window
from ...workers.nn.batches import Integers, Packed, starts_of
from ...workers.nn.device import upload
from .instances import Floats, Instance

MARK = "¶"
UNKNOWN = -100  # what cross-entropy ignores
_NO_TOKENS = np.zeros((2, 0), np.int64)


class Frame(NamedTuple):
    """One input to the encoder. A word is located by its first and last token, and a gap by the two around it."""

    ids: Sequence[int]
    sites: Integers  # [3, sites]: the side, and the two tokens, of each word or gap to tag
    places: Integers  # of the sites in the row's `targets`
    targets: Floats
    majors: Floats  # of the sites; NaN is unknown
    score: float
    words: Integers = _NO_TOKENS  # [2, words]: the marked one, `<s>` for none, and those of the other sentence
    span: tuple[int, int] = (UNKNOWN, UNKNOWN)  # its first and last among the words after the marked one
    reading: Reading | None = None  # for a judge


@dataclass(frozen=True)
class FrameBatch:
    """Frames on the device, with their tokens counted through the whole batch."""

    packed: Packed
    layout: Layout | None  # for a judge
    sites: Tensor  # [3, sites]
    targets: Tensor  # [sites]
    majors: Tensor  # [sites]
    scores: Tensor  # [examples]
    words: Tensor  # [2, examples, words], padded with -1
    spans: Tensor  # [examples, 2]

    @classmethod
    def of(cls, examples: Sequence[Frame], device: torch.device) -> "FrameBatch":
        packed = Packed.of(pa.array([one.ids for one in examples], pa.list_(pa.int64())), device)
        starts = starts_of(packed.host_lengths)
        sites = np.concatenate([one.sites for one in examples], 1)
        sites[1:] += starts.repeat([len(one.targets) for one in examples])
        words = np.full((2, len(examples), max(one.words.shape[1] for one in examples)), -1)
        for number, one in enumerate(examples if words.size else []):
            words[:, number, : one.words.shape[1]] = one.words + starts[number]
        targets, majors = (np.concatenate([getattr(one, name) for one in examples]) for name in ("targets", "majors"))
        scores, spans = np.array([one.score for one in examples], np.float32), np.array([one.span for one in examples])
        readings = [one.reading for one in examples if one.reading]
        layout = Layout.of(pa.array(readings, READING), device) if readings else None
        parts = sites, targets, majors, scores, words, spans
        return cls(packed, layout, *(upload(part, device) for part in parts))


class Framer:
    """Turns rows into frames. A row's words are numbered through the MT and then the source."""

    def __init__(self, tokenizer: Any, longest: int, sides: Iterable[str], judge: bool = False) -> None:
        self._reader, self.judge = Reader(tokenizer), judge
        self.pieces = self._reader.pieces
        self.first, self.separator, self.mark = [tokenizer.cls_token_id], [tokenizer.sep_token_id], self.pieces(MARK)
        self.longest, self._wanted = longest, frozenset(sides)

    def lengths(self, rows: Sequence[Instance], marked: bool) -> Integers:
        """The `length` of many rows, whose new words are tokenized together."""
        texts = ((row.mt, row.src, _reference(row) if self.judge else ()) for row in rows)
        self._reader.known.learn(chain.from_iterable(chain.from_iterable(texts)))
        return np.array([self.length(row, marked) for row in rows], np.int64)

    def length(self, row: Instance, marked: bool) -> int:
        if self.judge:
            return self._reader.length(row.mt, row.src, _reference(row))
        return sum(map(len, self._units(row))) + 2 * marked * len(self.mark)

    def fits(self, row: Instance, marked: bool) -> bool:
        return self.length(row, marked) <= self.longest

    def takes(self, row: Instance, marked: bool) -> bool:
        """Whether a row can be tagged, whole or in windows."""
        return self.fits(row, marked) or bool(self.windows(row, marked))

    def windows(self, row: Instance, marked: bool) -> list[tuple[Instance, Window]]:
        """Overlapping parts of a row that each fit. There are none if a single word is too long."""
        texts = [row.mt, row.src, *([_reference(row)] if self.judge else [])]
        found = []
        for window in self._reader.windows(texts, self.longest - 2 * marked * len(self.mark)):
            mt, src, *ref = (text[part] for text, part in zip(texts, window.read, strict=True))
            found.append((Instance.unlabelled(src, mt)._replace(ref=next(iter(ref), None)), window))
        return found

    def whole(self, row: Instance) -> Frame:
        units = self._units(row)
        example = self._example(row, units, self._bounds(units))
        if not self.judge:
            return example
        reading = self._reader(row.mt, row.src, _reference(row))
        return example._replace(ids=reading.ids, reading=reading)

    def marked(self, row: Instance, word: int, random: np.random.Generator | None = None) -> Frame:
        """A frame that asks for one word's tag and span. With `random`, one of the right spans is its target."""
        count, units = len(row.mt), self._units(row)
        unit = word + 1 + (word >= count)
        units[unit] = self.mark + units[unit] + self.mark
        bounds = self._bounds(units)
        bounds[:, unit] += len(self.mark), -len(self.mark)
        other = range(count + 2, len(units) - 1) if word < count else range(1, count + 1)
        # An MT word answers for the gap before it, and the last one for the gap after it too.
        gaps = np.minimum(np.arange(count + 1), max(count - 1, 0))
        asked = np.concatenate([np.arange(count), gaps, count + np.arange(len(row.src))]) == word
        example = self._example(row, units, bounds, asked)._replace(words=bounds[:, [unit, 0, *other]])
        if random is None or row.links is None:
            return example
        return example._replace(span=_span(row.links[:, word] if word < count else row.links[word - count], random))

    def _units(self, row: Instance) -> list[list[int]]:
        return [self.first, *map(self.pieces, row.mt), self.separator, *map(self.pieces, row.src), self.separator]

    @staticmethod
    def _bounds(units: list[list[int]]) -> Integers:
        """[2, units]: the first and the last token of each."""
        edges = np.array([0, *accumulate(map(len, units))])
        return np.array([edges[:-1], edges[1:] - 1])

    def _example(self, row: Instance, units: list[list[int]], bounds: Integers, asked: Any = None) -> Frame:
        places, sites = _sites(len(row.mt), len(row.src), self._wanted)
        if asked is not None:
            places, sites = places[asked[places]], sites[:, asked[places]]
        located, majors = bounds.take(sites), np.full(len(row.targets), np.nan, np.float32)
        located[0] = sites[0]
        if row.majors is not None:
            majors[: len(row.mt)] = row.majors
        labels = row.targets[places], majors[places], np.nan if row.score is None else row.score
        return Frame([*chain(*units)], located, places, *labels)


@lru_cache(1 << 13)
def _sites(count: int, sources: int, wanted: frozenset[str]) -> tuple[Integers, Integers]:
    """For any row with so many MT and source words: its `places`, and its `sites` with indices into its bounds."""
    bounds = np.arange(2 * (count + sources + 3)).reshape(2, -1)
    gaps = bounds[1, : count + 1], bounds[0, 1 : count + 2]
    tokens = np.concatenate([bounds[:, 1 : count + 1], gaps, bounds[:, count + 2 : -1]], 1)
    sides = np.arange(len(SIDES)).repeat([count, count + 1, sources])
    places = np.flatnonzero(np.array([side in wanted for side in SIDES])[sides])
    return places, np.concatenate([[sides], tokens])[:, places]


def _reference(row: Instance) -> Sequence[str]:
    return [] if row.ref is None else row.ref


def _span(linked: np.ndarray, random: np.random.Generator) -> tuple[int, int]:
    """One run of linked words, counted from 1, or (0, 0) if there is none."""
    runs = np.flatnonzero(np.diff(linked, prepend=False, append=False)).reshape(-1, 2)
    start, stop = random.choice(runs) if len(runs) else (-1, 0)
    return int(start) + 1, int(stop)
