"""What can be checked of deploy/ without Docker, Kubernetes or Slurm. benchmarks/launchers.py runs the commands."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import typer.main
import yaml

from tests.rig import ROOT
from wordqe.pipeline.cli import app
from wordqe.schemas.recipe import Recipe

CONFIG_MAP, JOB = yaml.safe_load_all((ROOT / "deploy" / "rayjob.yaml").read_text())
CLUSTER = JOB["spec"]["rayClusterSpec"]
PINS = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().split())


def test_the_shell_scripts_pass_shellcheck():
    shellcheck = Path(sys.executable).with_name("shellcheck")
    subprocess.run([shellcheck, ROOT / "deploy" / "build.sbatch", *(ROOT / ".ci").iterdir()], check=True)


def test_the_pods_and_the_config_map_fit_the_schemas_of_kubernetes():
    def validate(resource):
        kubernetes_validate.validate(resource, "1.33", strict=True)

    validate(CONFIG_MAP)
    for group in (CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        validate(pod)
        with pytest.raises(kubernetes_validate.ValidationError):
            validate(pod | {"spec": pod["spec"] | {"volume": []}})


def test_the_jobs_command_and_recipe_are_valid():
    _, name, *arguments = shlex.split(JOB["spec"]["entrypoint"])
    flags = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    (mount,) = CLUSTER["headGroupSpec"]["template"]["spec"]["containers"][0]["volumeMounts"]
    text = CONFIG_MAP["data"][str(Path(flags["recipe"]).relative_to(mount["mountPath"]))]
    assert Recipe.model_validate(tomllib.loads(text)).out.startswith("s3://")
    assert CLUSTER["rayVersion"] == PINS["ray"]


def test_the_image_holds_every_package_at_the_pinned_torch():
    dockerfile = (ROOT / "deploy" / "Dockerfile").read_text()
    copied = {name for line in re.findall(r"^COPY (.*) \S+$", dockerfile, re.MULTILINE) for name in line.split()}
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
    assert copied == {"constraints.txt", "pyproject.toml", "README.md", *(folder.split("/")[0] for folder in folders)}
    assert f"torch=={PINS['torch']}" in dockerfile


def test_the_image_looks_for_the_driver_where_gke_mounts_it():
    lines = re.findall(r"^ENV (.*)$", (ROOT / "deploy" / "Dockerfile").read_text(), re.MULTILINE)
    variables = dict(word.split("=") for line in lines for word in line.split())
    assert "/usr/local/nvidia/lib64" in variables["LD_LIBRARY_PATH"].split(":")


@pytest.mark.parametrize(
    ("granted", "gibibytes"),
    [
        ({"SLURM_MEM_PER_NODE": "16384"}, [16]),
        ({"SLURM_MEM_PER_CPU": "1024"}, [24]),
        ({"SLURM_MEM_PER_GPU": "10240", "SLURM_GPUS_ON_NODE": "4"}, [40]),
        ({"SLURM_MEM_PER_NODE": "0"}, []),
    ],
)
def test_the_slurm_script_tells_every_node_of_the_jobs_memory(tmp_path, granted, gibibytes):
    # Stand-ins that write down their arguments. The build's waits until both nodes have been started.
    note = f'echo "$@" >> {tmp_path}/calls'
    wait = f'until [ "$(grep -c "^\\(ray \\)\\?start" {tmp_path}/calls)" = 2 ]; do sleep 0.05; done'
    for name, body in {"ray": note, "srun": f"shift 10; {note}", "wordqe": wait}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURMD_NODENAME": "127.0.0.1", "SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "2", "SLURM_CPUS_PER_TASK": "24"}
    env = job | granted | {"PATH": f"{tmp_path}:{os.defpath}"}
    subprocess.run([ROOT / "deploy" / "build.sbatch"], env=env, check=True, timeout=60)
    starts = [call for call in (tmp_path / "calls").read_text().splitlines() if "start " in call]
    assert [[int(size) / 2**30 for size in re.findall(r" --memory (\d+)", call)] for call in starts] == [gibibytes] * 2


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    files = [file for folder in listed["package-dir"].values() for file in (ROOT / folder).rglob("*.py")]
    assert set(listed["packages"]) == {".".join(["wordqe", *file.parent.relative_to(ROOT).parts]) for file in files}
