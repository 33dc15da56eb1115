"""What rows are like, as counts that take the same room however many rows there are."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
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
from ...workers.labels.spans import MAJOR, OK, runs, word_severities
from .shard_files import Folder, ShardFile

LONGEST_SPAN = 10  # in words; longer ones count with it
MOST_GROUPS = 20
PEOPLE = "people"
# A column may name another system in every row.
_MOST_SYSTEMS = 200
_COLUMNS = [*LABELS, "ot_soft", "mt_spans", "error_spans", "score", "similarity", "system"]
_OTHERS = "all others"
_UNWATCHED = 90  # seconds after which a report that nobody asks for stops reading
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


Profiles = dict[str, dict[str, Profile]]


class Profiler:
    """The profiles of the shards that it has been given, by pair, by input and by system."""

    def __init__(self) -> None:
        self._splits: dict[str, dict[Any, Profile]] = {one: defaultdict(Profile) for one in ("pair", "input", "system")}

    def add(self, file: ShardFile) -> None:
        shard, splits = file.shard, self._splits
        source = f"{shard.input} ({shard.pair})" if len(file.folder.manifest.pairs) > 1 else shard.input
        for rows in file.batches(_COLUMNS):
            systems = rows["system"].fill_null("not named")
            known = [*dict.fromkeys([*splits["system"], *pc.unique(systems).to_pylist()])][:_MOST_SYSTEMS]
            systems = pc.if_else(pc.is_in(systems, pa.array(known, pa.string())), systems, _OTHERS)
            for system in pc.unique(systems).to_pylist():
                profile = _of_rows(rows.filter(pc.equal(systems, system)))
                for groups, name in zip(splits.values(), (shard.pair, source, system), strict=True):
                    groups[name] += profile

    def profiles(self) -> Profiles:
        return {split: _largest(dict(groups)) for split, groups in self._splits.items()}


class LiveProfiler:
    """Keeps the profiles up with a build, in a thread, since a large dataset takes minutes to read."""

    def __init__(self) -> None:
        self._profiler, self._counted, self._lock = Profiler(), set[ShardFile](), threading.Lock()
        self._thread: threading.Thread | None = None
        self._fault: Exception | None = None
        self._asked = 0.0

    def profiles(self, files: Sequence[ShardFile]) -> tuple[Profiles, int]:
        """What is known after a second's reading at most, and of how many of these files."""
        with self._lock:
            self._asked = time.monotonic()
            if not (self._thread and self._thread.is_alive()):
                if self._counted - set(files):  # A shard was built anew.
                    self._profiler, self._counted = Profiler(), set()
                self._thread = threading.Thread(target=self._count, args=[files], daemon=True)
                self._thread.start()
            self._thread.join(1)
            if fault := self._fault:
                # It may have counted a part of the shard that failed.
                self._profiler, self._counted, self._fault = Profiler(), set(), None
                raise fault
            return self._profiler.profiles(), len(self._counted)

    def _count(self, files: Sequence[ShardFile]) -> None:
        try:
            for file in files:
                if file not in self._counted and time.monotonic() - self._asked < _UNWATCHED:
                    self._profiler.add(file)
                    self._counted.add(file)
        except Exception as error:
            self._fault = error


def dataset_profiles(dataset: DatasetReader) -> Profiles:
    """Of the finished shards. It holds one batch of rows at a time."""
    profiler = Profiler()
    for file in Folder(dataset.store).files(dataset.manifest, "data"):
        profiler.add(file)
    return profiler.profiles()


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
        return groups
    largest = sorted(groups, key=lambda name: (name == _OTHERS, -groups[name].sentences))[: MOST_GROUPS - 1]
    others = sum((one for name, one in groups.items() if name not in largest), Profile())
    return {name: one for name, one in groups.items() if name in largest} | {_OTHERS: others}
