"""A trained judge's input: `<s> MT </s> source </s> reference </s>`, and hints from the MT words' spelling."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, filterfalse, pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from ....schemas.columns import FURTHER_REFS, Reason
from ....schemas.settings import Model, Settings
from ...nn.families import position_count
from ...nn.hub import pretrained
from ...text.subwords import REMEMBERED_WORDS, Subwords
from ...text.words import Splitter, between_spaces, composed, in_unspaced_script
from ..edits import ter_tags
from ..windows import Window, windows

HINTS = 14
_splitter = lru_cache(maxsize=16)(Splitter)


class Reading(NamedTuple):
    """A row as the judge reads it. The separator after a text counts as its last word, so no text is empty."""

    ids: list[int]
    mt_pieces: list[int]  # subwords in each word
    src_pieces: list[int]
    ref_pieces: list[int]
    hints: list[float]  # HINTS for each MT word


READING = pa.struct(
    [*((name, pa.list_(pa.int32())) for name in Reading._fields[:4]), ("hints", pa.list_(pa.float32()))]
)
# With each reading, the MT words that take their labels from it.
_READINGS = pa.list_(pa.list_(pa.struct({"reading": READING, "start": pa.int64(), "stop": pa.int64()})))


class Pieces(dict[str, list[int]]):
    """Each word's subword ids. Words that it is told to `learn` are encoded together, which is several times faster."""

    def __init__(self, subwords: Subwords) -> None:
        self._subwords = subwords

    def learn(self, words: Iterable[str]) -> None:
        if len(self) > REMEMBERED_WORDS:
            self.clear()
        new = {*filterfalse(self.__contains__, words)}
        unspaced = {*filter(in_unspaced_script, filterfalse(str.isascii, new))}
        for some, spaced in (new - unspaced, True), (unspaced, False):
            self.update(zip(some, self._subwords.of_words([*some], spaced) if some else [], strict=True))

    def __missing__(self, word: str) -> list[int]:
        self.learn([word])
        return self[word]


class Reader:
    """Turns a row's words into its reading. The reference may be empty."""

    def __init__(self, tokenizer: Any) -> None:
        self.known, self.first, self.separator = (
            Pieces(Subwords(tokenizer)),
            tokenizer.cls_token_id,
            tokenizer.sep_token_id,
        )
        self.pieces = self.known.__getitem__

    def __call__(self, mt: Sequence[str], src: Sequence[str], ref: Sequence[str]) -> Reading:
        texts = [[*map(self.pieces, text), [self.separator]] for text in (mt, src, ref)]
        mt_pieces, src_pieces, ref_pieces = ([*map(len, text)] for text in texts)
        return Reading([self.first, *chain(*chain(*texts))], mt_pieces, src_pieces, ref_pieces, _hints(mt, src, ref))

    def length(self, *texts: Sequence[str]) -> int:
        return 1 + sum(1 + sum(map(len, map(self.pieces, text))) for text in texts)

    def windows(self, texts: Sequence[Sequence[str]], longest: int) -> list[Window]:
        """Windows over an MT, its source and any reference, of which each has a `length` of at most `longest`."""
        pieces = [[len(self.pieces(word)) for word in text] for text in texts]
        return windows(texts, pieces, longest - 1 - len(texts))


@lru_cache(maxsize=2)
def reader_for(judge: Model) -> tuple[Reader, int]:
    """A judge's reader, and the most subwords that it takes."""
    return Reader(pretrained("AutoTokenizer", judge)), position_count(pretrained("AutoConfig", judge))


def read_for_judge(rows: pa.Table, settings: Settings) -> pa.Table:
    """The text stage: gives rows of words their `readings`, a list for each reference, or a `reason` if too long.

    A list has the whole row, or outside a build its windows. A further reference that gives neither is passed over.
    """
    assert settings.judge
    reader, longest = reader_for(settings.judge)
    split = between_spaces if settings.pretokenized else _splitter(settings.tgt_lang).spans

    def read(*texts: Sequence[str]) -> list[tuple[Reading, int, int]]:
        if len((whole := reader(*texts)).ids) <= longest:
            return [(whole, 0, len(texts[0]))]
        return [
            (reader(*(text[part] for text, part in zip(texts, one.read, strict=True))), owned.start, owned.stop)
            for one in ([] if settings.translator else reader.windows(texts, longest))
            if (owned := one.inner(0)).start < owned.stop
        ]

    readings = []
    for row in rows.to_pylist():
        mt, src = row["mt_words"], row["src_words"]
        further = ([text[a:b] for a, b in split(text)] for text in filter(None, row.get(FURTHER_REFS.name) or ()))
        readings.append(
            [read(mt, src, row["ref_words"]), *filter(None, (read(mt, src, ref) for ref in further if ref))]
        )
    reasons = [None if each[0] else Reason.TOO_LONG.value for each in readings]
    return pa.table({"readings": pa.array(readings, _READINGS), "reason": pa.array(reasons, pa.string())})


@lru_cache(REMEMBERED_WORDS)
def _spelling(word: str) -> tuple[str, str, frozenset[str]]:
    """A word in its composed form, that in small letters, and the letter trigrams of that."""
    folded = (cased := composed(word)).lower()
    return cased, folded, frozenset(f" {folded} "[at : at + 3] for at in range(len(folded)))


def _hints(mt: Sequence[str], src: Sequence[str], ref: Sequence[str]) -> list[float]:
    """How each MT word's spelling is matched in the other texts, which an encoder takes long to learn."""
    own, source, other = ([*map(_spelling, text)] for text in (mt, src, ref))
    words, ref_words = ([one[1] for one in text] for text in (own, other))
    in_mt, in_ref, bigrams = Counter(words), Counter(ref_words), {*pairwise(["", *ref_words, ""])}
    exact, copied = {one[0] for one in other}, {one[1] for one in source}
    of_ref, of_source = ({*chain(*(one[2] for one in text))} for text in (other, source))
    joined, (ter, gaps) = [pair in bigrams for pair in pairwise(["", *words, ""])], ter_tags(mt, ref)
    hints: list[float] = []
    for at, (cased, word, trigrams) in enumerate(own):
        count, size, number = in_mt[word], max(len(trigrams), 1), any(map(str.isdigit, word))
        hints += ter[at], gaps[at], gaps[at + 1], cased in exact, min(in_ref[word] / count, 1), *joined[at : at + 2]
        hints += len(trigrams & of_ref) / size, len(trigrams & of_source) / size, word in copied, 1 / count
        hints += number and not in_ref[word] and word not in copied, word in copied and not in_ref[word], bool(other)
    return [*map(float, hints)]
