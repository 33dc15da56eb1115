"""`train` learns severities and scores, and `predict` writes error spans and a score with or without them."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest

from tests import planted, tiny
from wordqe.schemas.columns import DATA
from wordqe.training.data.instances import instances_of
from wordqe.training.data.splits import Splits
from wordqe.training.predict import Predictor
from wordqe.training.train import train

pytestmark = pytest.mark.usefixtures("one_thread")
ERRORS = {"blaue": "major", "Hund": "minor"}
SOUND = [german for slot in tiny.SLOTS[4:8] for _, german in slot]


def rated(number):
    """Two words are always errors. The score follows the source alone, so no rule on the tags gives it."""
    rng = random.Random(number)
    words = [word for error in rng.choices([*ERRORS, "oft"], k=2) for word in (error, rng.choice(SOUND))]
    places = [(start := len(" ".join([*words[:at], ""])), start + len(word)) for at, word in enumerate(words)]
    spans = [
        {"start": a, "stop": b, "severity": ERRORS[w]} for w, (a, b) in zip(words, places, strict=True) if w in ERRORS
    ]
    src, score = rng.choice([("my", 0.2), ("our", 0.8)])
    row = {"src": src, "mt": " ".join(words), "error_spans": spans, "score": score}
    return row | {"src_words": [src], "mt_words": words, "mt_spans": places}


def as_file(folder, numbers):
    rows = ({key: one[key] for key in ("src", "mt", "error_spans", "score")} for one in map(rated, numbers))
    (path := folder / f"{numbers[0]}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


def as_dataset(folder, numbers):
    rows = [one | {"ok_prob": [0.1 if w in ERRORS else 0.9 for w in one["mt_words"]]} for one in map(rated, numbers)]
    return planted.dataset(folder / str(numbers[0]), {"en-de": [pa.Table.from_pylist(rows, DATA)]})


@pytest.mark.slow
@pytest.mark.parametrize("saved", [as_file, as_dataset])
def test_severities_and_scores_are_learnt(toy, tmp_path, saved):
    keys = {"train": saved(tmp_path, range(400)), "dev": saved(tmp_path, range(400, 440)), "label": "ok_prob"}
    result = train(toy.config(tmp_path / "out", **keys, sides="mt", epochs=5, checks_per_epoch=0.2, decay=True))
    assert result.best[""]["score_spearman"] > 0.8
    rows = [*map(rated, range(500, 530))]
    found = [*Predictor(tmp_path / "out").predict([(one["src"], one["mt"]) for one in rows], None)]
    assert [one["error_spans"] for one in found] == [one["error_spans"] for one in rows]
    assert [one["score"] for one in found] == pytest.approx([one["score"] for one in rows], abs=0.1)


@pytest.mark.parametrize("saved", [as_file, as_dataset])
def test_a_weight_of_zero_leaves_that_label_unread(toy, tmp_path, saved):
    keys = {"train": (path := saved(tmp_path, range(9))), "dev": path, "label": "ok_prob", "sides": "mt"}
    for key, kept in ("severity_weight", "score"), ("score_weight", "majors"):
        data = Splits(toy.config(tmp_path, **keys, **{key: 0}))
        row = instances_of(data.train[0].chunks[0].read())[0]
        assert data.learnt == {kept} == {name for name in ("majors", "score") if getattr(row, name) is not None}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "count", "learnt"),
    [
        ("2022/en-de/en-de-dev-2022.zip", 1005, set()),
        ("2022/zh-en/test", 505, {"score"}),
        ("2023/2022_zh-en_test_processed.tsv", 505, {"majors", "score"}),
    ],
)
@pytest.mark.parametrize("method", ["tagging", "judge"])
def test_the_shared_tasks_files_are_read_as_they_come(toy, shared, tmp_path, path, count, learnt, method):
    data = Splits(toy.config(tmp_path, train=shared / "wmt-qe" / path, dev=[], sides="mt", method=method))
    rows = instances_of(data.train[0].chunks[0].read())
    assert data.learnt == learnt
    assert 0.8 * count < len(rows) < count  # A tenth of the sources are held out.
    assert all(row.mt[-1] != "<EOS>" and not np.isnan(row.targets[row.place("mt")]).any() for row in rows)


@pytest.mark.slow
def test_a_model_that_learnt_only_tags_gives_spans_and_a_score_from_them(tagger):
    rows = [("my red green dog", "😀 mein  blaue blaue Hund"), ("my dog", "mein Hund"), ("dog", "")]
    wrong, right, empty = Predictor(tagger).predict(rows, None)
    assert wrong["error_spans"] == [{"start": 8, "stop": 19, "severity": "major"}]
    assert wrong["score"] == pytest.approx(np.mean(wrong["ok_prob"]), abs=1e-5)
    assert (right["error_spans"], empty["error_spans"], empty["score"]) == ([], [], 0)
