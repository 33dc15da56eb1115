"""What rows are like, as counts that take the same room however many rows there are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...schemas.manifest import BINS
from ...workers.dataset.histograms import bad_words, binned
from ...workers.dataset.reader import LABELS, DatasetReader, tags_of
from ...workers.evaluation.tag_files import Sentence
from ...workers.labels.spans import MAJOR, OK, runs, with_spans, word_severities

LONGEST_SPAN = 10  # in words; longer ones count with it
MOST_GROUPS = 20
PEOPLE = "people"
# A column may name another system in every row.
_MOST_SYSTEMS = 200
_COLUMNS = [*LABELS, "ot_soft", "mt_spans", "error_spans", "score", "similarity", "system"]
_OTHERS = "all others"
_BATCH = 10_000
_Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Profile:
    """`bad` words and `clean` sentences are by label, `spans` and the `major` ones among them by length, from 1."""

    sentences: int = 0
    words: int = 0
    bad: Counter[str] = field(default_factory=Counter)
    clean: Counter[str] = field(default_factory=Counter)
    spans: _Counts = field(default_factory=lambda: np.zeros(LONGEST_SPAN, np.int64))
    major: _Counts = field(default_factory=lambda: np.zeros(LONGEST_SPAN, np.int64))
    score: _Counts = field(default_factory=lambda: np.zeros(BINS, np.int64))
    similarity: _Counts = field(default_factory=lambda: np.zeros(BINS, np.int64))
    score_sum: float = 0.0

    @property
    def mean_score(self) -> float:
        return self.score_sum / max(1, int(self.score.sum()))

    def __add__(self, other: "Profile") -> "Profile":
        return Profile(*map(add, vars(self).values(), vars(other).values()))


def dataset_profiles(dataset: DatasetReader) -> dict[str, dict[str, Profile]]:
    """The finished shards' rows by pair, by input and by system. It holds one shard at a time."""
    splits: dict[str, dict[Any, Profile]] = {split: defaultdict(Profile) for split in ("pair", "input", "system")}
    for shard in filter(dataset.manifest.commit, dataset.manifest.shards()):
        rows = with_spans(dataset.table(shard, _COLUMNS))
        systems = rows["system"].fill_null("not named")
        known = [*dict.fromkeys([*splits["system"], *pc.unique(systems).to_pylist()])][:_MOST_SYSTEMS]
        systems = pc.if_else(pc.is_in(systems, pa.array(known, pa.string())), systems, _OTHERS)
        source = f"{shard.input} ({shard.pair})" if len(dataset.manifest.pairs) > 1 else shard.input
        for system in pc.unique(systems).to_pylist():
            profile = _of_rows(rows.filter(pc.equal(systems, system)))
            for groups, name in zip(splits.values(), (shard.pair, source, system), strict=True):
                groups[name] += profile
    return {split: _largest(groups) for split, groups in splits.items()}


def tagged_profile(sentences: Iterable[Sentence]) -> Profile:
    """Of those sentences that have tags for their MT words, under the label PEOPLE."""
    whole = Profile()
    for _, numbered in groupby(enumerate(sentences), lambda one: one[0] // _BATCH):
        batch = [one for _, one in numbered if "mt" in one.tags]
        tags = pa.array([one.tags["mt"] for one in batch], pa.list_(pa.bool_()))
        scores = pa.chunked_array([[one.score for one in batch]], pa.float32())
        whole += _profile({PEOPLE: tags}, (~np.asarray(tags.flatten(), bool)).astype(np.int8), score=scores)
    return whole


def _of_rows(rows: pa.Table) -> Profile:
    tags = {label: tags_of(rows, label, None)[0] for label in LABELS}
    severities = word_severities(rows["error_spans"], rows["mt_spans"])
    return _profile(tags, severities, score=rows["score"], similarity=rows["similarity"])


def _profile(tags: Mapping[str, pa.ListArray], severities: NDArray[np.int8], **columns: pa.ChunkedArray) -> Profile:
    bad, words = {label: bad_words(one) for label, one in tags.items()}, next(iter(tags.values()))
    first, last, major = runs(severities > OK, severities == MAJOR, np.asarray(words.value_parent_indices()))
    places = np.minimum(last - first, LONGEST_SPAN - 1)
    return Profile(
        sentences=len(words),
        words=len(severities),
        bad=Counter({label: int(counts.sum()) for label, counts in bad.items()}),
        clean=Counter({label: int((counts == 0).sum()) for label, counts in bad.items()}),
        spans=np.bincount(places, minlength=LONGEST_SPAN),
        major=np.bincount(places[major], minlength=LONGEST_SPAN),
        score_sum=pc.sum(columns["score"], min_count=0).as_py(),
        **{name: np.array(binned(values)) for name, values in columns.items()},
    )


def _largest(groups: dict[str, Profile]) -> dict[str, Profile]:
    """The groups with the most rows, in the dataset's order, and then the others as one."""
    if len(groups) <= MOST_GROUPS:
        return dict(groups)
    largest = sorted(groups, key=lambda name: (name == _OTHERS, -groups[name].sentences))[: MOST_GROUPS - 1]
    others = sum((one for name, one in groups.items() if name not in largest), Profile())
    return {name: one for name, one in groups.items() if name in largest} | {_OTHERS: others}
