"""The running sums of one system against gold, a sentence at a time: for tags, error spans and sentence scores."""

import numpy as np

from ...schemas.errors import WordqeError
from .scores import Numbers, SpanScores, SpanTally, Tally, confusions_by_sentence, pearson, spearman
from .sentence import Sentence

_BATCH_TAGS = 1 << 18


class Tagging:
    """The tags of one side. Where gold tags EOS, the end gap counts among the MT's tags, as it does at WMT."""

    def __init__(self, name: str, side: str, soft: bool, cut: float | None) -> None:
        self.name, self.side, self.tally, self._has_soft, self._cut = name, side, Tally(), soft, cut
        self._gold, self._tags, self._soft = bytearray(), bytearray(), list[float]()
        self._lengths, self._item = list[int](), -1
        self._cells: list[Numbers] = []
        # For gold and the system: how many sentences lack these tags and how many have them, and the first of each.
        self._counts, self._firsts = [0] * 4, [""] * 4

    def add(self, item: int, gold: Sentence, system: Sentence) -> None:
        wanted, tags = gold.tags.get(self.side), system.tags.get(self.side)
        for kind, one in (wanted is not None, gold), (2 + (tags is not None), system):
            self._counts[kind] += 1
            self._firsts[kind] = self._firsts[kind] or one.where
        if wanted is None or tags is None:
            return
        if item != self._item:
            if len(self._gold) > _BATCH_TAGS:
                self._flush()
            self._item = item
            self._lengths.append(0)
        soft = system.scores[self.side] if self._has_soft else []
        if self._cut is not None:
            tags = [value > self._cut for value in soft]
        if self.side == "mt" and gold.end_ok is not None:
            ok, chance = system.end()
            wanted, tags, soft = [*wanted, gold.end_ok], [*tags, ok], [*soft, chance]
        self._gold.extend(wanted)
        self._tags.extend(tags)
        self._soft += soft
        self._lengths[-1] += len(tags)

    def _flush(self) -> None:
        gold, tags = np.array(self._gold, np.uint8) > 0, np.array(self._tags, np.uint8) > 0
        self.tally.add(gold, tags, np.array(self._soft) if self._has_soft else None)
        self._cells.append(confusions_by_sentence(gold, tags, np.array(self._lengths, int)).astype(np.float32))
        for values in self._gold, self._tags, self._soft, self._lengths:
            values.clear()

    def finish(self) -> bool:
        """Whether both sides have such tags. They must have them for every sentence, or for none."""
        for at in (0, 2) if self._counts[1] else ():
            if (lacking := self._counts[at]) and (having := self._counts[at + 1]):
                odd = self._firsts[at + (having < lacking)]  # Whichever is the rarer is the odd one out.
                raise WordqeError(f"{odd}: some sentences have {self.side} tags and some don't; check this one's count")
        self._flush()
        return bool(self.tally.counts.any())

    def by_item(self) -> Numbers:
        """The confusion matrix of each translation, over all its raters."""
        return np.concatenate(self._cells)


class Spans:
    def __init__(self) -> None:
        self._tally, self._complete = SpanTally(), True

    def add(self, gold: Sentence, system: Sentence) -> None:
        if gold.spans is None or system.spans is None:
            self._complete = False
        else:
            self._tally.add(gold.spans, system.spans)

    def scores(self) -> SpanScores | None:
        return self._tally.scores() if self._complete else None


class SentenceScores:
    """Sentence scores, each the mean over a translation's raters."""

    def __init__(self, items: int) -> None:
        self._sums, self._complete = np.zeros((items, 3)), True
        self.lacking = False  # whether gold has what the system has not

    def add(self, item: int, gold: Sentence, system: Sentence) -> None:
        if gold.given_score is None or system.given_score is None:
            self._complete, self.lacking = False, gold.given_score is not None
        elif self._complete:
            self._sums[item] += gold.given_score, system.given_score, 1

    def correlations(self) -> tuple[float | None, float | None] | None:
        """Spearman's and Pearson's."""
        if not self._complete:
            return None
        sums = self._sums[self._sums[:, 2] > 0]
        # Rounded, so that equal means tie, whatever the order in which they were summed.
        gold, system = (sums[:, :2] / sums[:, 2:]).round(12).T
        return spearman(gold, system), pearson(gold, system)
