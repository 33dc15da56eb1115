"""What wordqe 0.2.0 wrote opens, whole, in every command. The expected values are that version's own output."""

import json
import shutil
from pathlib import Path

import pytest

from tests import rig
from tests.rig import ROOT
from tests.trivial import TrivialStages, corpus
from wordqe.pipeline.build import build
from wordqe.pipeline.dashboard.server import application
from wordqe.pipeline.status import status
from wordqe.pipeline.verify import verify
from wordqe.schemas.columns import DATA
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.recipe import MODELS, Recipe
from wordqe.schemas.settings import Model
from wordqe.training.config import Config
from wordqe.training.train import train

FIXTURES = ROOT / "tests" / "earlier" / "0.2.0"
pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "copy"))


@pytest.fixture(scope="module")
def nodes():
    with rig.connected() as nodes:
        yield nodes


@pytest.fixture
def printed(command):
    def printed(*arguments):
        code, output, errors = command(*arguments)
        assert not code, errors
        return output

    return printed


def read(path):
    return json.loads(Path(path).read_text())


def assert_holds(found, expected, **tolerance):
    """All that was there then is there now. A later version may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, **tolerance)
    elif isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_holds(one, other, **tolerance)
    else:
        assert found == (pytest.approx(expected, **tolerance) if isinstance(expected, float) else expected)


def assert_predicts(printed, model, name):
    output = printed("predict", model, "mt.tsv", "--pair", "en-de", "--precision", "fp32")
    found, expected = ([*map(json.loads, text.splitlines())] for text in (output, Path("expected", name).read_text()))
    assert_holds(found, expected, abs=2e-4)
    return output


@pytest.mark.parametrize(("folder", "name"), [("complete", "status.json"), ("half", "status-half.json")])
def test_status(printed, folder, name):
    expected = read(f"expected/{name}")
    for key in ("folder", "seconds_since_progress", "message"):
        del expected[key]
    assert_holds(json.loads(printed("status", folder, "--json")), expected, rel=1e-12)


def test_verify(printed):
    printed("verify", "complete")
    assert verify("half").problems == ["the build is not complete: 1 of 3 shards are done"]
    shutil.rmtree("complete/_work")
    assert (
        verify("complete").manifest.pairs["en-de"].digest == read("complete/manifest.json")["pairs"]["en-de"]["digest"]
    )
    assert verify("complete").problems == []


def test_dashboard():
    client = application("complete").test_client()
    assert 'wordqe_rows_kept{pair="en-de"} 34.0' in client.get("/metrics").text
    assert "Up to 0.37 is BAD" in client.get("/").text
    pages = "".join(client.get(f"/rows?page={page}").text for page in (1, 2))
    assert [one for one in rig.contents("complete")[0]["id"].to_pylist() if one not in pages] == []
    assert application("half").test_client().get("/rows").status_code == 200


def test_export(printed):
    printed("export", "complete", "--out", "wmt", "--label", "ter_ok")
    for name in (f"en-de.{ending}" for ending in ("src", "mt", "pe", "tags", "hter")):
        assert Path("wmt", name).read_bytes() == Path("expected", name).read_bytes()


def test_evaluate(printed):
    output = printed("evaluate", "complete", "complete", "--label", "ot_ok", "--json")
    assert_holds(json.loads(output), read("expected/evaluate.json"))


def test_label(nodes, printed, tiny_encoder):
    printed("label", "complete", "--out", "again", "--encoder", tiny_encoder, "--threshold", 0.37, "--no-check")
    same = ["id", "input", "line", "src", "mt", "ref", "mt_words", "similarity", "ter_ok", "ter_gap_ok"]
    again = rig.contents("again")[0]
    assert again.select(same) == rig.contents("complete")[0].select(same)
    assert (again.schema, verify("again").problems) == (DATA, [])


def test_predict_and_page(printed):
    assert_predicts(printed, "model", "model.jsonl")
    printed("page", "expected/model.jsonl", "--out", "page.html")
    assert "vielleicht" in Path("page.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("out", ["anew", "training"])
def test_training_goes_on_from_its_data_its_model_and_its_checkpoint(printed, out, caplog):
    caplog.set_level("INFO", "wordqe")
    train(Config.read(None, read("training/training.json")["configuration"] | {"out": out}))
    assert ("Resuming after step 3" in caplog.messages) == (out == "training")
    assert_predicts(printed, out, "further.jsonl")


class AsItWas(TrivialStages):
    """The tiny models are made afresh on each machine, so these stand in for them, with the revisions that they had."""

    def pin(self, name):
        pinned = read(FIXTURES / "complete/manifest.json")["pairs"]["en-de"]["fingerprint"]
        known = [Model(**pinned[role]) for role in MODELS if pinned[role]]
        return next((model for model in known if model.name == name), None) or super().pin(name)


def rerun(folder, quiet=True, **more):
    recipe = read(FIXTURES / folder / "manifest.json")["recipe"]
    recipe["pairs"] = {"en-de": {"inputs": [["a.tsv"], ["b.tsv"]]}} | more
    return build(Recipe(**recipe), folder, check=False, quiet=quiet, stages=AsItWas())


def test_an_unfinished_build_is_refused_with_the_difference_named():
    before = rig.contents("half"), read("half/manifest.json")
    with pytest.raises(WordqeError, match="method_version was 1 and is now 3"):
        rerun("half")
    assert (rig.contents("half"), read("half/manifest.json")) == before


def test_a_format_without_system_takes_no_mixture():
    models = dict.fromkeys(["translator", "encoder", "similarity"], "toy/model")
    more = {"inputs": [corpus(Path("c.tsv").resolve(), 5)], "generate": ["beam", "sample"], **models}
    with pytest.raises(WordqeError, match=r"no `system` for a mixture.*wordqe label"):
        rerun("complete", **{"en-nl": more})


def test_a_dataset_stays_one_that_its_own_version_can_mend():
    rerun("complete")
    before = read("complete/manifest.json")
    assert "judge_digest" not in before["pairs"]["en-de"]["fingerprint"]
    next(Path("complete/data").rglob("*.parquet")).unlink()
    with pytest.raises(WordqeError, match="begun by another version"):
        rerun("complete")
    assert read("complete/manifest.json") == before


@pytest.mark.parametrize("copied_without_work", [False, True])
def test_a_complete_build_is_cleaned_by_its_command_and_takes_another_pair(nodes, capfd, copied_without_work):
    def published():
        return Path("complete/manifest.json").read_text() + Path("complete/README.md").read_text()

    if copied_without_work:
        shutil.rmtree("complete/_work")
    (rows, _), before = rig.contents("complete"), read("complete/manifest.json")["pairs"]["en-de"]
    assert "/tmp/models" in published()
    rerun("complete", quiet=False)
    assert "Nothing is left" in capfd.readouterr().err
    assert "/tmp/models" not in published()

    models = dict.fromkeys(["translator", "encoder", "similarity"], "toy/model")
    more = {"en-nl": {"inputs": [corpus(Path("c.tsv").resolve(), 5)], **models}}
    assert rerun("complete", **more).rows_kept == len(rows) + 5
    after = read("complete/manifest.json")["pairs"]["en-de"]
    assert (after["digest"], after["thresholds"]) == (before["digest"], before["thresholds"])
    assert rig.contents("complete")[0][: len(rows)] == rows
    assert str(Path.cwd()) not in published()
    assert (status("complete").state, verify("complete").problems) == ("complete", [])
