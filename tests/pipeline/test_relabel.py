"""What `label` inherits from a dataset."""

import json
import shutil
from pathlib import Path

import pytest

from tests.rig import ROOT
from wordqe.pipeline.label import label
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.settings import Model
from wordqe.workers.nn import hub

HUB = Model(name="someone/encoder", revision="a" * 40)
KEYS = {"encoder", "layer", "order", "mass", "threshold", "judge"}


def folder(path, file="config.json"):
    path.mkdir()
    (path / file).write_text(path.name)
    return hub.pin(str(path))


@pytest.fixture
def relabel(tmp_path, monkeypatch):
    """Gives a dataset these models, and returns the choices that its relabelling sets, and its pinned encoder."""
    monkeypatch.setattr("wordqe.pipeline.label.build", lambda recipe, *_, stages, **__: (recipe, stages))
    dataset = shutil.copytree(ROOT / "tests" / "earlier" / "complete", tmp_path / "dataset")

    def relabel(models, origin="calibrated", was=5, **choices):
        for path in dataset / "manifest.json", dataset / "_work" / "manifest.json":
            manifest = json.loads(path.read_text())
            pair = manifest["pairs"]["en-de"]
            pair["thresholds"] = {"mass": 0.3, "threshold": 0.2, "origin": origin, "measured": False}
            pair["fingerprint"] |= {"layer": was, "order": "src-mt-ref", "mass": 0.3, "threshold": 0.2}
            for role, model in models.items():
                name = model.name if path.parent.name == "_work" else Path(model.name).name
                pair["fingerprint"][role] = {"name": name, "revision": model.revision}
            path.write_text(json.dumps(manifest))
        recipe, relabel.stages = label([dataset], "unused", **choices)
        return recipe.resolved()["en-de"].model_dump(include=KEYS, exclude_unset=True)

    return relabel


def test_a_dataset_hands_on_its_encoder_and_what_was_found_with_it(relabel, tmp_path):
    models = {"encoder": HUB, "judge": folder(tmp_path / "judge", "ok_prob.safetensors")}
    encoding = {"encoder": HUB.name, "layer": 5, "order": "src-mt-ref"}
    judge = {"judge": models["judge"].name}
    everything = encoding | judge | {"mass": 0.3, "threshold": 0.2}
    assert relabel(models, encoder=None) == relabel(models, "given") == everything
    assert relabel.stages.pin(HUB.name) == HUB
    assert relabel(models, "default") == encoding | judge
    assert relabel(models, "found") == encoding | judge | {"mass": 0.3}
    assert relabel(models, mass=0.5) == encoding | judge | {"mass": 0.5}
    for choice in {"encoder": HUB.name}, {"layer": 5}, {"threshold": 0.9}, {"judge": "other"}, {"judge": ""}:
        assert relabel(models, **choice) == everything | choice
    assert relabel(models, encoder="someone/else") == {"encoder": "someone/else", "order": "src-mt-ref"}
    assert "layer" not in relabel(models, "default", was=8)
    assert relabel(models, "found", was=8)["layer"] == 8
    for choice in {"layer": 0}, {"order": "mt-src-ref"}:
        assert relabel(models, **choice) == encoding | choice
    assert relabel(models, settings="calibration") == {}
    # A trained judge, unlike that refitted one, has its own encoder.
    trained = folder(tmp_path / "trained")
    assert relabel(models | {"judge": trained}, encoder="someone/else")["judge"] == trained.name


@pytest.mark.parametrize("role", ["encoder", "judge"])
def test_a_folder_is_known_by_its_hash(relabel, tmp_path, role):
    models = {"encoder": HUB, role: folder(tmp_path / "model")}
    assert relabel(models)[role] == str(tmp_path / "model")
    moved = str((tmp_path / "model").rename(tmp_path / "moved"))
    with pytest.raises(WordqeError, match=f"model, which is not there; pass --{role}"):
        relabel(models)
    assert relabel(models, **{role: moved})["threshold"] == 0.2
    shutil.copytree(moved, tmp_path / "model")
    (tmp_path / "model" / "config.json").write_text("changed")
    with pytest.raises(WordqeError, match=f"has changed since; pass --{role}"):
        relabel(models)
    assert ("threshold" in relabel(models, **{role: str(tmp_path / "model")})) == (role == "judge")
