"""Systems' tags, error spans and sentence scores against gold ones."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile, gettempdir

import numpy as np

from ..schemas.errors import WordqeError
from ..schemas.parsing.languages import is_pair_name
from ..workers.dataset.reader import LABELS, DatasetReader, check_threshold
from ..workers.dataset.records import is_dataset, upgrade_step
from ..workers.drafts import writing
from ..workers.evaluation.comparing import SentenceScores, Spans, Tagging
from ..workers.evaluation.formats import datasets
from ..workers.evaluation.matching import Shelf, fit, partners, same_texts
from ..workers.evaluation.scores import Difference, Numbers, Scores, SpanScores, bootstrap, difference, interval
from ..workers.evaluation.tag_files import SIDES, Sentence, stream_tagged
from .export import ENDINGS

_log = logging.getLogger(__name__)
Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Result:
    system: str
    side: str  # mt, gap or source
    scores: Scores
    baseline: str | None  # the first system that tags this side
    difference: Difference | None
    mcc_interval: tuple[float, float]  # 95%, under a bootstrap over sentences


@dataclass(frozen=True)
class SpanResult:
    system: str
    scores: SpanScores


@dataclass(frozen=True)
class SentenceResult:
    system: str
    spearman: float | None
    pearson: float | None


@dataclass(frozen=True)
class Evaluation:
    sentences: int  # A translation counts once, however many have rated it.
    left_out: int  # gold sentences that a dataset or an export lacks; no system is scored on them
    results: list[Result]
    spans: list[SpanResult] = field(default_factory=list)
    sentence_scores: list[SentenceResult] = field(default_factory=list)


def evaluate(
    gold: Location,
    systems: Sequence[Location],
    *,
    labels: Sequence[str] = LABELS,
    gold_label: str = "ter_ok",
    threshold: float | None = None,
    pair: str | None = None,
    split: str | None = None,
) -> Evaluation:
    """Scores each system, and compares each later one's tags with the first's.

    A dataset gives a system for each of its `labels`. `threshold` cuts every system's soft labels.
    With a `split`, only that split of a `gold` dataset is scored.
    """
    check_threshold(threshold)
    systems, labels = [*dict.fromkeys(os.fspath(path) for path in systems)], [*dict.fromkeys(labels)]
    pair = pair or next((DatasetReader(one).one_pair(None) for one in (gold, *systems) if is_dataset(one)), None)
    with ExitStack() as stack:

        def shelved(path: Location, rows: Iterator[list[Sentence]]) -> Shelf:
            with writing(Path(gettempdir())):
                return Shelf(os.fspath(path), rows, stack.enter_context(TemporaryFile()))

        truth = shelved(gold, _read(gold, [gold_label], None, pair, split=split))
        entries = []
        for path in systems:
            shelf = shelved(path, _read(path, labels, threshold, pair, len(truth)))
            names = [f"{path} {label}" for label in labels] if is_dataset(path) else [shelf.name]
            entries.append(_Entry(shelf, names, _matched(truth, shelf), threshold))
        items = np.flatnonzero(np.all([entry.partner >= 0 for entry in entries], axis=0)).tolist()
        for item in items:
            for turn, row in enumerate(truth.rows(item)):
                [wanted] = truth.load(row)
                for entry in entries:
                    entry.add(item, turn, wanted)
    if not items:
        raise WordqeError(f"{gold} has no sentence that all the systems have; score them one by one")
    found = Evaluation(
        len(items),
        len(truth) - len(items),
        _results([tagging for side in SIDES for entry in entries for tagging in entry.taggings(side)]),
        [SpanResult(one.shelf.name, scores) for one in entries if (scores := one.spans.scores())],
        [SentenceResult(one.shelf.name, *both) for one in entries if (both := one.sentences.correlations())],
    )
    for entry in entries:
        if is_dataset(entry.shelf.name) and entry.sentences.lacking:
            _log.warning(f"{entry.shelf.name} has no error spans or scores; {upgrade_step(entry.shelf.name)}")
    if not (found.results or found.spans or found.sentence_scores):
        raise WordqeError(f"{gold} and the systems have no tags in common; check that they tag the same text")
    return found


class _Entry:
    """One SYSTEM of the command line, with the sums of each measure so far."""

    def __init__(self, shelf: Shelf, names: list[str], partner: Numbers, threshold: float | None) -> None:
        self.shelf, self.partner, self.spans, self.sentences = shelf, partner, Spans(), SentenceScores(len(partner))
        self._taggings = []
        for name, soft in zip(names, shelf.soft, strict=False):
            if threshold is not None and "mt" not in soft:
                _log.warning(f"{name} keeps its own tags, since --threshold needs soft labels for every sentence")
            cuts = {"mt": threshold} if "mt" in soft else {}
            self._taggings.append({side: Tagging(name, side, side in soft, cuts.get(side)) for side in SIDES})

    def add(self, item: int, turn: int, gold: Sentence) -> None:
        """Adds the answer to one rating. Where the system is a file of ratings too, its raters answer in turn."""
        rows = self.shelf.rows(self.partner[item])
        sentences = self.shelf.load(rows[turn % len(rows)])
        for taggings, sentence in zip(self._taggings, sentences, strict=True):
            fit(sentence, gold)
            for tagging in taggings.values():
                tagging.add(item, gold, sentence)
        self.spans.add(gold, sentences[0])
        self.sentences.add(item, gold, sentences[0])

    def taggings(self, side: str) -> list[Tagging]:
        return [taggings[side] for taggings in self._taggings if taggings[side].finish()]


def _results(taggings: list[Tagging]) -> list[Result]:
    if not taggings:
        return []
    resampled = bootstrap(np.stack([one.by_item() for one in taggings], axis=1))
    results, firsts = [], dict[str, tuple[Result, Numbers]]()
    for one, samples in zip(taggings, resampled, strict=True):
        scores, (first, first_samples) = one.tally.scores(), firsts.get(one.side, (None, samples))
        gain = difference(scores.mcc - first.scores.mcc, samples - first_samples) if first else None
        results.append(Result(one.name, one.side, scores, first.system if first else None, gain, interval(samples)))
        firsts.setdefault(one.side, (results[-1], samples))
    return results


def _read(
    path: Location,
    labels: Sequence[str],
    cut: float | None,
    pair: str | None,
    expected: int = 0,
    split: str | None = None,
) -> Iterator[list[Sentence]]:
    if is_dataset(path):
        dataset = DatasetReader(path, split=split)
        return datasets.read(dataset, dataset.one_pair(pair), labels, cut)
    if split:
        raise WordqeError(f"{path}: is not a dataset, so it has no --split")
    return ([one] for one in stream_tagged(path, pair, expected=expected, split=["mt"]))


def _matched(gold: Shelf, system: Shelf) -> Numbers:
    """For each gold item, the system's, or -1. They meet by their ids, their numbers, their texts or their order."""
    # Only a dataset or its export may lack sentences, or a gold file that numbers those that it has.
    partial = {one: one.from_dataset or is_dataset(one.name) or _is_export(Path(one.name)) for one in (gold, system)}
    has_holes = gold.marks["number"].max(initial=0) > len(gold)

    def will_do(partner: Numbers, nested: bool = False) -> bool:
        count = np.count_nonzero(partner >= 0)
        all_gold, all_system = count == len(gold), count == len(system)
        allowed = (all_gold or partial[system]) and (all_system or partial[gold] or has_holes)
        return bool(count and allowed and (all_gold or all_system or not nested))

    def by(*names: str) -> Numbers | None:
        given = all(one.marks[name].any() for one in (gold, system) for name in names)
        return partner if given and will_do(partner := partners(gold, system, names), nested=True) else None

    in_order = len(gold) == len(system) and not (system.numbered or partial[gold])
    by_number = np.arange(len(gold)) if in_order else partners(gold, system, ["number"])
    # The rows of an export, or of several inputs, are not in the places that they had in the test set.
    has_lines = all(one.numbered or not partial[one] for one in (gold, system)) and will_do(by_number)
    if (partner := by("id", "mt")) is not None:
        return partner
    if has_lines and same_texts(gold, system, by_number):
        return by_number
    # The other side may have no reference or another one, and no source.
    for texts in ("mt", "src", "ref"), ("mt", "src"), ("mt",):
        if (partner := by(*texts)) is not None:
            return partner
    # What is wrong with these is told by the first line that has it.
    if has_lines:
        return by_number
    if any(is_dataset(one.name) and not one.numbered for one in (gold, system)):
        raise WordqeError(
            f"{system.name} and {gold.name} have different words, and a dataset of several inputs or systems can't be "
            "matched by line; label the same text, with --pretokenized"
        )
    if len(gold) != len(system):
        raise WordqeError(
            f"{system.name} has {len(system)} sentences and {gold.name} has {len(gold)}; they must be the same"
            + ", or have the same words, since an export's lines are not numbered" * any(partial.values())
        )
    if gold.numbered and system.numbered and not system.marks["mt"].any():
        raise WordqeError(f"{system.name} and {gold.name} number their sentences differently; count segments from 0")
    return np.arange(len(gold))


def _is_export(path: Path) -> bool:
    """Whether `path` is a folder of MLQE-PE's files that `export` wrote, or one of them."""
    files = path.glob("*.tags") if path.is_dir() else [path] if path.suffix[1:] in ENDINGS else []
    return any(is_pair_name(file.stem) and file.with_suffix(".mt").is_file() for file in files)
