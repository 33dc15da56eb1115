"""The walk-through and the Python examples of the manual of 0.2.0 run, and every documented name exists."""

import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

from tests import rig, tiny
from tests.trivial import TrivialStages, corpus
from wordqe.pipeline.status import status
from wordqe.pipeline.verify import verify
from wordqe.schemas.settings import DEFAULT_SIMILARITY

PAGES = [rig.ROOT / "tests" / "earlier" / "0.2.0" / "examples.md", *sorted(rig.ROOT.glob("docs/*.md"))]
EXAMPLES = dict(re.findall(r"(?s)## (\w+)\s+```python\n(.*?)```", PAGES[0].read_text()))
RELEASED = """
    pipeline.build.build pipeline.plan.plan pipeline.status.status pipeline.verify.verify pipeline.translate.translate
    pipeline.label.label pipeline.calibrate.calibrate pipeline.evaluate.evaluate pipeline.export.export
    pipeline.dashboard.server.serve pipeline.dashboard.server.application schemas.recipe.Recipe
    schemas.recipe.Resources schemas.errors.WordqeError schemas.errors.BudgetError schemas.plan.Plan
    workers.pages.post_editing.write_page training.config.Config training.predict.Predictor training.train.train
    training.finetune_mt.finetune_mt
"""


def test_documented_names_exist():
    named = {name for page in PAGES for name in re.findall(r"`(wordqe\.[\w.]*\w)", page.read_text())}
    for name in {f"wordqe.{name}" for name in RELEASED.split()} | named:
        assert pkgutil.resolve_name(name)


@pytest.mark.ray
@pytest.mark.parametrize("page", ["build", "cost", "training"])
def test_an_example_runs(page, toy, tmp_path, monkeypatch, capsys):
    """Among files of the names that it uses, with stand-ins for the default models."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(rig.ROOT), prepend=":")
    for module in ("build", "plan"):
        monkeypatch.setattr(f"wordqe.pipeline.{module}.Stages", TrivialStages)
    pairs = [line.split("\t") for line in Path(corpus(tmp_path / "a.tsv", 14)).read_text().splitlines()]
    for name, side in zip(("train.en", "train.de"), zip(*pairs, strict=True), strict=True):
        Path(name).write_text("\n".join(side))
    Path("recipe.toml").write_text('[pairs.en-de]\ninputs = ["a.tsv"]')
    Path("examples/training").mkdir(parents=True)
    keys = {"out": "../../out/finetuned", "encoder": str(toy.encoder), "train": str(toy.dev), "dev": str(toy.dev)}
    Path("examples/training/finetune.toml").write_text(tomlkit.dumps(keys))

    exec(EXAMPLES[page], {})
    if page == "training":
        assert capsys.readouterr().out.startswith("['Der', 'Hund', 'schläft', '.'] ['")
    else:
        found = status("out" if page == "cost" else "data/en-de")
        assert (found.state, found.rows_kept) == ("complete", 12)


@pytest.mark.ray
def test_the_walkthrough_runs_as_it_is_written(tmp_path):
    """On a toy corpus, with tiny models in folders that have the names of the real ones."""
    folder, pairs = tmp_path / "out" / "walkthrough", tiny.pairs(60, seed=5)
    models = {"google-t5/t5-small": "t5", "FacebookAI/xlm-roberta-base": "encoder", DEFAULT_SIMILARITY: "labse"}
    for name, standin in models.items():
        shutil.copytree(tiny.checkpoint(standin), folder / name)
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/quickstart.tsv").write_text("".join(f"{en}\t{de}\n" for en, de in [("en", "de"), *pairs]))
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", (rig.ROOT / "docs" / "walkthrough.md").read_text()))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HF_HUB_OFFLINE": "1"}
    env["RAY_worker_niceness"] = "0"  # On a busy machine its workers would starve.
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=env, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr

    held_out = verify(folder / "dataset").manifest.rows_validation
    assert held_out == len((folder / "tags.jsonl").read_text().splitlines()) == 15
    assert "<svg" in (folder / "report.html").read_text()
    assert re.search(r"tags\.jsonl +mt +\d+ +-?[01]\.\d{3}", done.stdout)
    record = json.loads(done.stdout.splitlines()[-1])
    assert (record["mt_words"], len(record["tags"])) == (["Der", "Hund", "schläft", "."], 4)
