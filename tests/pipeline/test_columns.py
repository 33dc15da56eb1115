"""The columns of format 2, and what becomes of datasets in format 1."""

import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from tests import rig
from tests.rig import ROOT
from tests.trivial import TrivialStages, corpus
from wordqe.pipeline.build import build
from wordqe.pipeline.label import label
from wordqe.pipeline.output.commits import save_manifest
from wordqe.pipeline.status import status
from wordqe.pipeline.verify import verify
from wordqe.schemas.columns import DATA, with_columns
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.recipe import Recipe
from wordqe.workers.dataset import parts
from wordqe.workers.dataset.reader import DatasetReader
from wordqe.workers.dataset.store import Store

EARLIER = ROOT / "tests" / "earlier"
MODELS = {"translator": "toy/translator", "encoder": "toy/encoder", "similarity": False, "threshold": 0.5}


@pytest.fixture(scope="module")
def nodes():
    with rig.connected() as nodes:
        yield nodes


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EARLIER / "format-1", tmp_path / "copy"))


def add(folder, pair, inputs, quiet=True, **choices):
    recipe = Recipe(**MODELS | choices, pairs={pair: {"inputs": [inputs]}})
    return build(recipe, folder, check=False, quiet=quiet, append=True, stages=TrivialStages())


@pytest.mark.parametrize(
    ("folder", "system", "further"),
    [("built", ["toy/translator beam 5"] * 4, ["input_system", "doc"]), ("labelled", [*"ABABAAB"], ["doc"])],
)
def test_format_1_is_read_in_todays_columns(folder, system, further):
    dataset = DatasetReader(folder)
    [rows], [shard] = dataset.tables("en-de"), dataset.manifest.shards()
    assert (rows.column_names, rows["system"].to_pylist()) == ([*DATA.names, *further], system)
    assert rows["score"].null_count == rows["error_spans"].null_count == len(rows)
    assert dataset.table(shard, ["system", "id"]) == rows.select(["system", "id"])
    assert dataset.whole("en-de").schema == DATA
    assert verify(folder).problems == []
    assert status(folder).pairs["en-de"].labels["ok_prob"].model_dump() == {"bad_words": 0, "clean_sentences": None}


@pytest.mark.parametrize("folder", ["built", "labelled"])
def test_label_brings_it_up_to_date(nodes, folder, monkeypatch):
    def trivially(*arguments, **options):
        return build(*arguments, **options | {"stages": TrivialStages()})

    monkeypatch.setattr("wordqe.pipeline.label.build", trivially)
    [before] = DatasetReader(folder).tables("en-de")
    assert label([folder], "new", check=False, quiet=True).format_version == 2
    after, same = rig.contents("new")[0], ["id", "input", "line", *before.column_names[DATA.names.index("system") :]]
    assert after.select(same) == before.select(same)
    assert (after.schema, after["score"].null_count, verify("new").problems) == (before.schema, 0, [])


def test_a_folder_with_system_as_a_further_column_reruns_but_takes_no_pair():
    given = {"files": "a.tsv", "columns": ("src", "ref"), "keep": ["system", "doc"]}
    assert add("built", "en-de", given).complete
    with pytest.raises(WordqeError, match=r"can't take en-nl in its format; `wordqe label .*built --out NEW`"):
        add("built", "en-nl", given)
    assert verify("built").problems == []


@pytest.mark.slow
def test_a_pair_that_is_added_has_the_folders_columns_so_that_the_card_loads_it(nodes, monkeypatch, capfd):
    shutil.copytree(EARLIER / "0.2.0" / "complete", "old", ignore=shutil.ignore_patterns("README.md"))
    assert add("old", "de-nl", corpus(Path("b.tsv"), 5), quiet=False).format_version == 1
    assert "lack error_spans, score, system, mt_logprob, and so will the new ones" in " ".join(
        capfd.readouterr().err.split()
    )
    assert (len(rig.contents("old")[0]), verify("old").problems) == (39, [])
    monkeypatch.chdir("old")
    card = Path("README.md").read_text()
    assert "`score`" not in card
    blocks = re.findall(r"```python\n(.*?)```", card, re.DOTALL)
    assert len(blocks) == 4
    for block in blocks[:3]:
        exec(block, {})


@pytest.fixture(scope="module")
def sound(nodes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    add(folder / "out", "en-de", corpus(folder / "a.tsv", 2, edit={1: "ok_prob"}))
    return folder / "out"


@pytest.mark.parametrize(
    ("column", "values", "fault"),
    [
        ("error_spans", [[(0, 42, "minor")], []], None),
        ("error_spans", [[(1, 42, "minor")], []], "are not runs of whole words"),
        ("error_spans", [[(0, 43, "minor")], []], "are not runs of whole words"),
        ("error_spans", [[(0, 42, "critical")], []], "are not runs of whole words"),
        ("error_spans", [[(0, 42, "minor")] * 2, []], "are not runs of whole words"),
        ("error_spans", [[], None], "are not runs of whole words"),
        ("score", [0, 1.5], "is not always from 0 to 1"),
        ("score", [0, None], "is not always from 0 to 1"),
        ("system", ["a", None], "is missing in a row"),
    ],
)
def test_verify_checks_the_new_columns(sound, column, values, fault):
    store = Store(shutil.copytree(sound, "out"))
    manifest = DatasetReader("out").manifest
    [shard] = manifest.shards()
    rows = with_columns(rig.contents("out")[0], **{column: pa.array(values, DATA.field(column).type)})
    store.write(shard.path("data"), content := parts.encode(rows))
    manifest.commit(shard).data = parts.describe(content, 2)
    save_manifest(store, manifest)
    found = verify("out").problems
    assert [f"`{column}` {fault}" in one for one in found] == [True] * bool(fault)
