"""People's ratings as rows to learn from: their severities and scores, and for a judge its rows and planted errors."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import numpy as np

from ...workers.evaluation.tag_files import FURTHER_REFERENCE, Sentence
from ...workers.labels.edits import ter_tags
from ...workers.labels.spans import MAJOR
from ...workers.text.planting import Planter

_log = logging.getLogger(__name__)
_MAJOR_COST = 5 / 25  # of a score, as in MQM
_DERIVED_SHARE = 0.98

Words = tuple[str, ...]
Row = dict[str, Any]  # in the columns of INSTANCES


def majors_of(sentence: Sentence) -> list[float] | None:
    return None if sentence.severities is None else [float(each == MAJOR) for each in sentence.severities]


def judged_rows(sentences: Sequence[Sentence], name: str) -> list[Row]:
    """A row for each translation and each of its references, or for none, with the mean of its raters' labels."""
    post_edited = _is_post_edited(sentences)
    if post_edited:
        _log.info(f"{name}: its tags are edits towards its references, so the judge learns them without those")
    ratings: dict[tuple[Words, Words, Words], list[Sentence]] = defaultdict(list)
    for one in sentences:
        references = [words for text, words in one.words.items() if text == "ref" or FURTHER_REFERENCE.fullmatch(text)]
        for ref in [*filter(None, references[post_edited:])] or [[]]:
            ratings[tuple(one.words["src"]), tuple(one.words["mt"]), tuple(ref)].append(one)
    return [
        {"src_words": src, "mt_words": mt, "ref_words": ref} | _mean(each) for (src, mt, ref), each in ratings.items()
    ]


def _is_post_edited(sentences: Sequence[Sentence]) -> bool:
    """Whether the tags were made from `ref`, as MLQE-PE's are. From those, a judge would only learn to compare."""
    faulty = [one for one in sentences if "ref" in one.words and not all(one.tags.get("mt", ()))][:200]
    same = sum(ter_tags(one.words["mt"], one.words["ref"])[0] == one.tags["mt"] for one in faulty)
    return same > _DERIVED_SHARE * len(faulty)


def _mean(ratings: list[Sentence]) -> Row:
    """Where a rating has chances, as a larger model's has, those stand for its tags."""
    row: Row = {}
    if tags := [one.scores.get("mt", one.tags["mt"]) for one in ratings if "mt" in one.tags]:
        row["mt"] = np.mean(tags, 0)
    if graded := [one.severities for one in ratings if one.severities is not None]:
        row["majors"] = np.equal(graded, MAJOR).sum(0) / np.count_nonzero(graded, 0).clip(1)
    if scores := [one.score for one in ratings if one.score is not None]:
        row["score"] = np.mean(scores)
    return row


def planted_rows(rows: Sequence[Row], share: float, tgt_lang: str, seed: int) -> Iterator[Row]:
    """Spoils sound translations, each to be judged against another reference of its source.

    The references are sound, and so is an MT in which nobody marked a word.
    """
    references, sound = defaultdict(dict[Words, None]), defaultdict(dict[Words, None])  # type: ignore[var-annotated]
    for row in (row for row in rows if row["ref_words"]):
        references[row["src_words"]][row["ref_words"]] = sound[row["src_words"]][row["ref_words"]] = None
        if row["mt_words"] and np.all(row.get("mt", 0) == 1):
            sound[row["src_words"]][row["mt_words"]] = None
    choices = [(src, mt, ref) for src in sound for mt in sound[src] for ref in references[src] if mt != ref]
    if not (choices and (count := round(share * len(rows)))):
        return
    random, plant = Random(seed), Planter([(src, mt) for src in sound for mt in sound[src]], tgt_lang, seed)
    for src, mt, ref in random.choices(choices, k=count):
        words, ok, kinds = plant(src, mt, random.randint(1, 2))
        labels = {"mt": np.array(ok, float), "majors": np.ones(len(ok)), "score": 1 - _MAJOR_COST * len(kinds)}
        yield {"src_words": src, "mt_words": words, "ref_words": ref} | labels
