"""Which of a system's sentences answers each gold one, and which of its words and characters."""

import pickle
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import IO, Any

import numpy as np

from ...schemas.errors import WordqeError
from .scores import Numbers
from .sentence import EOS, SIDES, Sentence, Span, unescaped

_DATASET_ID = re.compile(r"[a-z]{2,3}-[a-z]{2,3}/.+/")
_MARKS = ("number", "id", "mt", "src", "ref")


class Shelf:
    """One side's sentences, set aside in a temporary file. Memory holds only a few numbers for each.

    A row has a sentence for each of a dataset's labels. The rows of one translation's raters make one item.
    """

    def __init__(self, name: str, rows: Iterable[list[Sentence]], file: IO[bytes]) -> None:
        self.name, self._file = name, file
        self.from_dataset = True  # whether all ids are a dataset's, which may have rejected some sentences
        self.soft: list[set[str]] = []  # for each label, the sides that always have soft labels
        marks, self._starts, firsts = array("q"), array("q", [0]), array("q")
        last = None
        for count, row in enumerate(rows):
            one = row[0]
            if one.rater is None or one.id is None or one.id != last:
                firsts.append(count)
                texts = (hash(text) if (text := _letters(one.text(name))) else 0 for name in _MARKS[2:])
                marks.extend([one.number or 0, hash(one.id) if one.id else 0, *texts])
            last = one.id
            self.from_dataset = self.from_dataset and bool(_DATASET_ID.match(one.id or ""))
            self.soft = self.soft or [{*SIDES} for _ in row]
            for sides, sentence in zip(self.soft, row, strict=True):
                sides.intersection_update(sentence.scores)
            one.texts = {"mt": one.texts["mt"]} if "mt" in one.texts else {}
            one.words = {
                k: words for k, words in one.words.items() if k == "mt" or (k == "src" and "source" in one.tags)
            }
            self._starts.append(self._starts[-1] + file.write(pickle.dumps(row, pickle.HIGHEST_PROTOCOL)))
        self._firsts = firsts + array("q", [len(self._starts) - 1])
        self.marks = dict(zip(_MARKS, np.array(marks, np.int64).reshape(-1, len(_MARKS)).T, strict=True))
        numbers = self.marks["number"]
        self.numbered = bool(numbers.all()) and len(np.unique(numbers)) == len(numbers)
        if not self.numbered:
            numbers[:] = np.arange(len(numbers)) + 1

    def __len__(self) -> int:
        return len(self._firsts) - 1

    def rows(self, item: int) -> range:
        return range(self._firsts[item], self._firsts[item + 1])

    def load(self, row: int) -> list[Sentence]:
        self._file.seek(self._starts[row])
        sentences: list[Sentence] = pickle.loads(self._file.read(self._starts[row + 1] - self._starts[row]))
        return sentences


def _letters(text: str) -> str:
    """What stays of a text, however it is split, escaped and quoted."""
    return "".join(unescaped(text).removesuffix(EOS).split()).replace('"', "")


def partners(gold: Shelf, system: Shelf, names: Sequence[str]) -> Numbers:
    """For each gold item, the system's item with the same marks of these names, or -1. Repeats pair off in order."""
    ours, theirs = _keys(gold, names), _keys(system, names)
    _, found, partner = np.intersect1d(ours, theirs, return_indices=True)
    result = np.full(len(gold), -1)
    result[found] = partner
    return result


def _keys(shelf: Shelf, names: Sequence[str]) -> Numbers:
    keys = np.zeros(len(shelf), np.int64)
    for name in names:
        keys = keys * 1_000_003 + shelf.marks[name]
    order = keys.argsort(kind="stable")
    repeat = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    keys[order] += repeat << 40
    return keys


def same_texts(gold: Shelf, system: Shelf, partner: Numbers) -> bool:
    """Whether the partners have the same MT, as far as both sides give it."""
    ours, theirs = gold.marks["mt"][partner >= 0], system.marks["mt"][partner[partner >= 0]]
    return bool(((ours == theirs) | (ours == 0) | (theirs == 0)).all())


def fit(system: Sentence, gold: Sentence) -> None:
    """Brings a system's tags onto the gold words, and its spans onto the gold text, or refuses them."""
    if "source" not in gold.tags:
        system.tags.pop("source", None)
        system.scores.pop("source", None)
    if "mt" in system.words and "mt" in gold.words and system.words["mt"] != gold.words["mt"]:
        _resplit(system, gold)
    if system.spans and gold.spans is not None and system.text() and system.text() != gold.text():
        system.spans = _respaced(system.spans, system.text(), gold.text())
    words = system.words | gold.words
    if system.words.keys() != words.keys() or "source" in system.tags:
        system.settle(words, ended=gold.end_ok is not None)
    if gold.words.keys() != words.keys():
        gold.settle(words, ended=system.end_ok is not None)
    if "mt" not in words and "mt" in gold.tags and "mt" in system.tags:
        raise WordqeError(f"{gold.where}: without words, gap tags can't be told apart; put the .mt file beside it")
    for side, tags in system.tags.items():
        if len(tags) != len(gold.tags.get(side, tags)):
            raise WordqeError(f"{system.where}: {len(tags)} {side} tags, but {gold.where} has {len(gold.tags[side])}")


def _resplit(system: Sentence, gold: Sentence) -> None:
    """Where the gold text is raw, a system may split it otherwise. A gold word gets the worst of what it overlaps."""
    ours, theirs = ([*map(unescaped, one.words["mt"])] for one in (system, gold))
    if "".join(ours) != "".join(theirs):  # The task's own copies of its test set have lost some quotation marks.
        ours, theirs = ([word.replace('"', "") for word in words] for words in (ours, theirs))
    is_raw = "mt" in gold.texts or gold.end_ok is not None
    if ours != theirs and not (is_raw and "".join(ours) == "".join(theirs)):
        raise WordqeError(
            f"{system.where}: its MT words are not those of {gold.where}; label the same text, with --pretokenized"
        )
    system.texts.setdefault("mt", system.text())
    system.words["mt"] = gold.words["mt"]
    if ours == theirs:
        return
    here, there = ([0, *accumulate(map(len, words))] for words in (ours, theirs))
    shares = [slice(bisect_right(here, start) - 1, bisect_left(here, stop)) for start, stop in pairwise(there)]
    gaps = [max(bisect_right(here, at) - 1, 0) if at in here else None for at in there]
    kinds: list[tuple[dict[str, list[Any]], Any]] = [(system.tags, True), (system.scores, 1.0)]
    for values, fine in kinds:
        if "mt" in values:
            values["mt"] = [min(values["mt"][share], default=fine) for share in shares]
        if "gap" in values:
            values["gap"] = [fine if at is None else values["gap"][at] for at in gaps]


def _respaced(spans: list[Span], text: str, gold: str) -> list[Span]:
    """The spans in a gold text that is spaced otherwise. The task's copies that lost quotes kept their offsets."""
    skipped = "" if "".join(text.split()) == "".join(gold.split()) else '"'
    here, there = ([at for at, letter in enumerate(one) if letter.strip().strip(skipped)] for one in (text, gold))
    if len(here) != len(there) or text.replace('"', "") == gold.replace('"', ""):
        return spans
    moved, starts = [], [*there, len(gold)]
    for start, stop, severity in spans:
        first, end = bisect_left(here, start), bisect_left(here, stop)
        moved.append(Span(starts[first], there[end - 1] + 1 if end > first else starts[first], severity))
    return moved
