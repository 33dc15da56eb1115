"""`Labeller` against `label`, on every kind of rows, and in the examples of docs/python.md."""

import pickle
import re

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import rig, tiny
from wordqe.pipeline.label import Labeller, label
from wordqe.schemas.errors import WordqeError

pytestmark = pytest.mark.usefixtures("one_thread")
ROWS = [
    {"src": "my dog", "mt": " dein Hund", "ref": "mein Hund", "ref2": "dein Hund"},
    {"src": "a tree", "mt": None, "ref": "ein Baum", "ref2": None},
    {"src": "a tree", "mt": "ein Haus", "ref": "ein Baum", "ref2": None},
]


@pytest.fixture(scope="module")
def labeller(tiny_encoder):
    return Labeller("en-de", encoder=tiny_encoder, threshold=0.3, precision="fp32")


def example(number, encoder, names):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (rig.ROOT / "docs" / "python.md").read_text())
    exec(blocks[number].replace("FacebookAI/xlm-roberta-base", str(encoder)), names)
    return names


def test_it_gives_the_rows_of_label_and_runs_in_ray_data(tiny_encoder, tmp_path):
    rows = [{"src": src, "mt": ref.replace("Hund", "Baum"), "ref": ref} for src, ref in tiny.pairs(40)]
    rows += [{side: " ".join(row[side] for row in rows) for side in rows[0]}, rows[0] | {"ref": "x" * 5001}]
    pq.write_table(table := pa.Table.from_pylist(ROWS + rows), tmp_path / "a.parquet")
    names = example(1, tiny_encoder, example(0, tiny_encoder, {}))
    with rig.connected():
        manifest = label([tmp_path / "a.parquet"], tmp_path / "out", "en-de", check=False, encoder=str(tiny_encoder))
        assert example(2, tiny_encoder, names)["labelled"].take_all() == names["labels"].to_pylist()
    labeller, (data, rejects) = Labeller("en-de", encoder=tiny_encoder), rig.contents(tmp_path / "out")
    found = labeller(table)
    assert labeller.fingerprint.threshold == manifest.pairs["en-de"].fingerprint.threshold
    assert found["reason"].drop_null().to_pylist() == rejects["reason"].to_pylist() == ["mt_empty", "too_long"]
    found = found.take([line - 1 for line in data["line"].to_pylist()]).drop_columns(["reason", "ref2"])
    assert found.to_pylist() == data.select(found.column_names).to_pylist()


def test_the_example_runs_in_datasets(tiny_encoder):
    names = example(1, tiny_encoder, example(0, tiny_encoder, {}))
    assert names["labelled"].to_list() == names["labels"].to_pylist()
    assert names["labelled"][0]["mt_words"] == ["Der", "Hund", "schläft", "."]


@pytest.mark.parametrize(
    "kind",
    [
        lambda rows: [tuple(row.values()) for row in rows],
        lambda rows: pa.Table.from_pylist(rows).to_pydict(),
        lambda rows: {name: column.to_numpy() for name, column in pd.DataFrame(rows).items()},
        pa.RecordBatch.from_pylist,
        pd.DataFrame,
        pl.DataFrame,
    ],
)
def test_every_kind_of_rows_gets_the_same_labels(labeller, kind):
    found = labeller(kind(ROWS)).to_pylist()
    assert found == labeller(ROWS).to_pylist()
    assert [(row["mt"], row["ter_ok"], row["reason"]) for row in found] == [
        ("dein Hund", [False, True], None),
        ("", None, "mt_empty"),
        ("ein Haus", [True, False], None),
    ]


def test_a_frame_keeps_its_index_and_columns(labeller):
    found = labeller(pd.DataFrame(ROWS, index=[7, 3, 5]).assign(score=["a", "b", "c"])).to_pandas()
    assert found["input_score"].to_dict() == {7: "a", 3: "b", 5: "c"}
    assert 0 <= found["score"][7] <= 1


def test_no_rows_and_only_rejects_have_the_same_columns(labeller):
    schema = labeller([("dog", "Hund", "Hund")]).schema
    assert labeller([]).schema == labeller([("", "Hund", "Hund")]).schema == schema


def test_a_copy_holds_no_weights_and_keeps_a_found_threshold(tiny_encoder, caplog):
    labeller = Labeller("en-de", encoder=tiny_encoder)
    found = labeller([(src, ref, ref) for src, ref in tiny.pairs(20)])
    assert f"threshold={labeller.fingerprint.threshold:g}" in caplog.text
    caplog.clear()
    assert len(pickled := pickle.dumps(labeller)) < 5000
    assert (pickle.loads(pickled)(found.select(["src", "mt", "ref"])), caplog.text) == (found, "")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (ROWS[0], "batched=True"),
        (("dog", "Hund", "Hund"), "many rows at once"),
        ([("dog", "Hund")], "one column `ref`"),
        ({"src": ["dog"], "mt": [["Hund"]], "ref": ["Hund"]}, "`mt` holds list"),
        ({"src": ["dog"], "mt": [], "ref": ["Hund"]}, "no table"),
    ],
)
def test_wrong_rows_are_named(labeller, rows, cause):
    with pytest.raises(WordqeError, match=cause):
        labeller(rows)


@pytest.mark.parametrize(
    ("keys", "cause"), [({"beam": 3}, "no `beam`"), ({"layer": 40}, "9 layers"), ({"mass": 2}, "mass")]
)
def test_wrong_choices_are_refused_at_once(tiny_encoder, keys, cause):
    with pytest.raises(WordqeError, match=cause):
        Labeller("en-de", encoder=tiny_encoder, **keys)
