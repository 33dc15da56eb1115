"""`wordqe doctor`, on this machine with stand-in GPUs, on S3, and on a cluster."""

import json
import os
import shutil

import fsspec
import pytest

from tests import gpus, rig
from wordqe.pipeline import doctor as doctoring
from wordqe.pipeline.doctor import doctor
from wordqe.pipeline.executor import limits
from wordqe.schemas.recipe import Choices
from wordqe.workers.dataset.store import Store


@pytest.fixture
def models(tiny_m2m, tiny_encoder):
    return Choices(translator=str(tiny_m2m), encoder=str(tiny_encoder), similarity=False)


def of(findings, check):
    return [(each.state, each.message) for each in findings if each.check == check]


def test_a_sound_machine_passes_and_nothing_is_left(command, models, tmp_path):
    flags = "--translator", models.translator, "--encoder", models.encoder, "--no-similarity"
    status, output, _ = command("doctor", *flags, "--out", tmp_path / "new" / "out", "--json")
    assert status == 0
    assert {each["check"] for each in json.loads(output)} == {"model", "store", "gpu", "cores", "memory"}
    assert not os.listdir(tmp_path)


def test_a_recipe_without_pairs_has_its_models_checked(command, models, tmp_path):
    (recipe := tmp_path / "any.toml").write_text(f'similarity = false\nencoder = "{models.encoder}"')
    status, output, _ = command("doctor", "--recipe", recipe, "--translator", models.translator, "--json")
    assert (status, [each["check"] for each in json.loads(output)].count("model")) == (0, 2)


def test_every_failure_is_listed_with_its_cure(command, models, monkeypatch, tmp_path):
    gpus.pretend(monkeypatch, tmp_path, driver=12040)
    (recipe := tmp_path / "recipe.toml").write_text(
        f'out = "."\nsimilarity = false\nencoder = "{models.encoder}"\n[pairs.en-de]\ninputs = "a.tsv"\n'
    )
    status, output, errors = command("doctor", "--recipe", recipe, "--translator", tmp_path / "absent")
    failed = [line for line in output.splitlines() if " failed " in line]
    assert (status, errors) == (1, "wordqe: 3 of 6 checks failed\n")
    for line, cure in zip(failed, ["a model's folder", "a new or empty folder", "update the driver"], strict=True):
        assert cure in line


def test_each_card_is_checked(models, monkeypatch, tmp_path):
    gpus.pretend(monkeypatch, tmp_path, cards=[(7, 5), (7, 0)])
    (slow, why_slow), (unusable, why_unusable) = of(doctor(models), "gpu")
    assert (slow, unusable) == ("warning", "failed")
    assert "plain PyTorch" in why_slow
    assert "no code for" in why_unusable


@pytest.mark.parametrize(("cores", "gigabytes", "state"), [(16, 64, "ok"), (6, 16, "warning")])
def test_cores_and_memory_are_shared_among_the_gpus(models, monkeypatch, tmp_path, cores, gigabytes, state):
    gpus.pretend(monkeypatch, tmp_path, cards=[(7, 5)] * 2)
    monkeypatch.setattr(limits, "cores", lambda: cores)
    monkeypatch.setattr(limits, "memory", lambda: gigabytes << 30)
    findings = doctor(models)
    for check, amount in ("cores", cores // 2), ("memory", f"{gigabytes / 2} GiB"):
        [(found, message)] = of(findings, check)
        assert found == state
        assert message.startswith(f"{amount} for each GPU")


def test_a_dataset_is_left_as_it_was(models, tmp_path):
    shutil.copytree(rig.ROOT / "tests" / "earlier" / "half", tmp_path, dirs_exist_ok=True)
    before = sorted(tmp_path.rglob("*"))
    assert [state for state, _ in of(doctor(models, tmp_path), "store")] == ["ok"]
    assert sorted(tmp_path.rglob("*")) == before


def test_an_object_store_must_honour_conditional_writes(models, monkeypatch):
    with rig.s3_server():
        assert [state for state, _ in of(doctor(models, "s3://builds/doctor"), "store")] == ["ok"]
        assert [state for state, _ in of(doctor(models, "s3://absent/doctor"), "store")] == ["failed"]
        put = Store._put
        monkeypatch.setattr(Store, "_put", lambda self, path, content, _: put(self, path, content, "overwrite"))
        [(state, message)] = of(doctor(models, "s3://builds/doctor"), "store")
        assert state == "failed"
        assert "ignores conditional writes" in message
        assert not fsspec.filesystem("s3", use_listings_cache=False).find("builds/doctor")


def test_a_wrong_address_is_a_failure(models):
    [(state, message)] = of(doctor(models, address=f"127.0.0.1:{rig.free_port()}"), "cluster")
    assert state == "failed"
    assert "check --address" in message


def test_a_node_needs_the_drivers_code_and_the_gpus_that_ray_counts(models, monkeypatch, tmp_path):
    gpus.pretend(monkeypatch, tmp_path, driver=None, files=False)
    monkeypatch.setattr(doctoring, "code_version", lambda: "0.1.0+0")
    monkeypatch.setattr(doctoring, "_examine_nodes", lambda _, site: doctoring._examine_node("n", {"GPU": 2}, site))
    failed = {each.check: each.message for each in doctor(models, address="auto") if each.state == "failed"}
    assert "give all nodes one wheel" in failed["node"]
    assert "Ray counts 2 GPUs here and torch 0" in failed["gpu"]


def test_each_node_is_checked_though_its_gpu_is_taken(models, monkeypatch, tmp_path):
    import ray

    # On the second node, a GPU has no driver library, and Ray hides GPUs from a task that reserves none.
    (tmp_path / "nvidia0").touch()
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes\n"
        "from wordqe.workers.nn import nvidia\n"
        f"nvidia._DEVICE_FILES = {str(tmp_path / 'nvidia0')!r}\n"
        "nvidia.ctypes = type('', (), {'CDLL': lambda _: ctypes.CDLL('absent.so')})\n"
    )
    with rig.connected() as nodes:
        path = f"{os.environ['PYTHONPATH']}{os.pathsep}{tmp_path}"
        second = nodes.add({"PYTHONPATH": path, "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"}, num_gpus=1).node_id[:8]
        ray.get(ray.util.placement_group([{"CPU": 1, "GPU": 1}]).ready())
        findings = doctor(models, tmp_path / "out")
        assert [state for state, _ in of(findings, "node")] == ["ok", "ok"]
        [failed] = [each for each in findings if each.state == "failed"]
        assert second in failed.machine
        assert "libcuda.so.1 is not found" in failed.message
        assert not (tmp_path / "out").exists()

        monkeypatch.setattr(doctoring, "_PATIENCE", 0)
        assert of(doctor(models), "node") == [("failed", "no answer in 0 s; run `wordqe doctor` on that node")] * 2
