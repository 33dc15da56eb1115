"""Builds on a three-node cluster and on S3, with trivial stages, while things break."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest

from tests import rig
from tests.trivial import TrivialStages, corpus
from tests.workers.translation.test_decoder import sentences
from wordqe.pipeline.build import build
from wordqe.pipeline.status import status as build_status
from wordqe.pipeline.verify import verify
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.recipe import Recipe, Resources
from wordqe.workers.dataset.records import read_manifest
from wordqe.workers.dataset.store import Store

ROWS, SHARD_SIZE = 1200, 20


@pytest.fixture(scope="module")
def s3():
    with rig.s3_server() as server:
        yield server


@pytest.fixture(scope="module")
def nodes(s3):
    with rig.ray_cluster(3) as nodes:
        yield nodes


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return corpus(tmp_path_factory.mktemp("input") / "corpus.tsv", ROWS)


@pytest.fixture(scope="module")
def arguments(source):
    return [source, "--pair", "en-de", "--shard-size", SHARD_SIZE]


@pytest.fixture(scope="module")
def run(nodes, source):
    def run(out, stages=None, inputs=source, resources=None, **choices):
        recipe = Recipe(pairs={"en-de": {"inputs": [inputs]}}, **{"shard_size": SHARD_SIZE, **choices})
        # Ray lists a removed GPU node as alive for a moment, and a build that saw it would wait for it to come back.
        resources = Resources(address=nodes.address, device="cpu", **resources or {})
        return build(recipe, out, resources, stages=stages or TrivialStages())

    return run


@pytest.fixture(scope="module")
def undisturbed(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    run(out, resources={"workers": 1})
    data, rejects = rig.contents(out)
    assert (len(data), len(rejects)) == (ROWS - ROWS // 7, ROWS // 7)
    return [data, rejects]


def test_kills_of_every_kind_change_no_row(nodes, arguments, undisturbed, tmp_path):
    kills = ["actor", "node in a write", "driver in a commit", "actor in a write", "driver in a write"]
    rig.build_under_fire(nodes, arguments, tmp_path / "out", kills, 1, seconds=1.2)
    assert rig.contents(tmp_path / "out") == undisturbed
    assert verify(tmp_path / "out").problems == []
    assert not [*tmp_path.glob("out/_work/tmp/*"), *tmp_path.glob("out/_work/staged")]


def test_kills_change_no_row_of_a_mixture(nodes, tiny_m2m, tiny_encoder, tmp_path):
    """With small real models, and a recipe that names no pairs."""
    sources = sentences(1200)
    (source := tmp_path / "toy.tsv").write_text("".join(f"{text}\tmein Hund {at}\n" for at, text in enumerate(sources)))
    (recipe := tmp_path / "any.toml").write_text(
        f"translator = '{tiny_m2m}'\nencoder = '{tiny_encoder}'\nsimilarity = false\nprecision = 'fp32'\n"
        "threshold = 0.3\nshard_size = 25\ngenerate = { beam = 2, sample = 2 }"
    )
    arguments = [source, "--pair", "en-de", "--recipe", recipe, "--no-check", "--device", "cpu", "--workers", 1]
    rig.build_under_fire(nodes, arguments, tmp_path / "out", ["actor", "driver"], 1)
    whole = Recipe.read(recipe).applied_to([source], "en-de").override(generate=["sample", "beam"])
    resources = Resources(address=nodes.address, device="cpu", workers=1)
    build(whole, tmp_path / "calm", resources, check=False)
    data, rejects = rig.contents(tmp_path / "out")
    assert [data, rejects] == rig.contents(tmp_path / "calm")
    assert {*data["system"].to_pylist()} == {"./m2m100 beam 5", "./m2m100 sample"}
    assert not data["mt_logprob"].null_count
    assert verify(tmp_path / "out").problems == []
    with pytest.raises(WordqeError, match=r"generate was beam=0\.5 sample=0\.5 and is now beam\."):
        build(whole.override(generate="beam"), tmp_path / "out", resources, check=False)


def test_s3_holds_input_and_output_through_an_outage_and_no_credential(s3, nodes, source, undisturbed):
    storage, out = fsspec.filesystem("s3", use_listings_cache=False), "s3://builds/outage"
    storage.put_file(source, "builds/corpus.tsv")
    arguments = ["s3://builds/corpus.tsv", "--pair", "en-de", "--shard-size", 100, "--address", nodes.address]
    with rig.Driver(*arguments, "--out", out, seconds=1) as driver:
        driver.reach(out, 1)
        assert build_status(out).shards_done >= 1
        s3.down()
        time.sleep(4)
        assert driver.process.poll() is None
        s3.up()
        status, log = driver.end()
    assert status == 0, log
    assert rig.contents(out) == undisturbed
    assert verify(out).problems == []
    assert (build_status(out).state, build_status(out).rows_done) == ("complete", ROWS)
    logs = [path.read_bytes() for path in Path(os.environ["RAY_TMPDIR"]).rglob("logs/**/*") if path.is_file()]
    assert len(logs) > 10
    for content in (log.encode(), *storage.cat(storage.find(out)).values(), *logs):
        assert rig.SECRET.encode() not in content


def test_a_full_disk_stops_the_build_and_costs_no_row(run, undisturbed, tmp_path):
    with rig.small_disk(tmp_path / "disk", 600) as enlarge:
        if not enlarge:
            pytest.skip("mounting a small disk takes root")
        with pytest.raises(WordqeError, match="No space left on device"):
            run(tmp_path / "disk", resources={"workers": 1})
        assert 0 < rig.committed(tmp_path / "disk") < ROWS // SHARD_SIZE
        enlarge()
        run(tmp_path / "disk", resources={"workers": 1})
        assert rig.contents(tmp_path / "disk") == undisturbed


def test_a_second_driver_is_refused_and_sigterm_stops_the_first(run, nodes, arguments, undisturbed, tmp_path):
    with rig.Driver(*arguments, "--out", tmp_path, "--address", nodes.address, "--workers", 1, seconds=1) as driver:
        driver.reach(tmp_path, 1)
        with pytest.raises(WordqeError, match=f"another build is writing it .process {driver.process.pid} on"):
            run(tmp_path)
        driver.process.terminate()
        status, log = driver.end()
    assert (status, log.splitlines()[-1]) == (128 + signal.SIGTERM, "wordqe: stopped; the same command resumes a build")
    assert "Traceback" not in log
    rig.wait_until(lambda: not nodes.actors())
    finished = verify(tmp_path).manifest.pairs["en-de"].commits
    resumed = run(tmp_path, resources={"workers": 1}).pairs["en-de"].commits
    assert finished
    assert finished.items() <= resumed.items()
    assert rig.contents(tmp_path) == undisturbed


def test_rows_that_crash_a_worker_are_rejected_alone(run, tmp_path):
    inputs = corpus(tmp_path / "corpus.tsv", 40, edit={3: "CRASH", 26: "RAISE"})
    manifest = run(tmp_path / "out", TrivialStages(lanes=3), inputs, shard_size=10)
    _, rejects = rig.contents(tmp_path / "out")
    assert [row["line"] for row in rejects.to_pylist() if row["reason"] == "worker_crash"] == [3, 26]
    assert (manifest.rows_kept, manifest.rejects) == (33, {"duplicate": 5, "worker_crash": 2})


def test_a_frozen_worker_is_timed_out(run, nodes, undisturbed, tmp_path, capfd):
    rig.wait_until(lambda: not nodes.actors())
    with ThreadPoolExecutor() as threads:
        running = threads.submit(run, tmp_path, TrivialStages(0.05), resources={"workers": 1, "worker_timeout": 5})
        rig.wait_until(lambda: rig.committed(tmp_path) or running.done())
        nodes.actors()[0].suspend()
        running.result()
    assert "no progress for 5 s" in capfd.readouterr().err
    assert rig.contents(tmp_path) == undisturbed


@pytest.mark.parametrize(("fault", "message"), [("memory", "out of memory"), ("model", "can't load this model")])
def test_a_fault_of_the_machines_rejects_no_row(run, tmp_path, fault, message):
    with pytest.raises(WordqeError, match=message) as caught:
        run(tmp_path, TrivialStages(fault=fault))
    assert "\n" not in str(caught.value)
    assert rig.committed(tmp_path) == 0


def test_a_node_that_joins_gets_work_and_a_sick_one_is_left_out(nodes, arguments, undisturbed, tmp_path):
    def commits():
        return read_manifest(Store(tmp_path)).pairs["en-de"].commits.values()

    def raylets():
        return {int(commit.device.split()[-1]) for commit in commits()}

    stages = {"seconds": 2, "lanes": 3, "on_gpu": True, "fault": "model", "only_sick_nodes": True}
    before, where = nodes.others(), ["--out", tmp_path, "--address", nodes.address, "--device", "gpu"]
    with rig.Driver(*arguments, *where, **stages) as driver:
        try:
            # With no GPU anywhere, the actors that wait are what an autoscaler would see.
            driver.until(lambda: gpu_demand(nodes))
            sound = [nodes.add(num_gpus=1, num_cpus=2)]
            driver.reach(tmp_path, 1)
            driver.until(lambda: cores_reserved(nodes) == {sound[0].node_id: 2})
            nodes.add({"SICK": "1"}, num_gpus=1)
            sound.append(nodes.add(num_gpus=1))
            expected = {nodes.raylet(node).pid for node in sound}
            driver.until(lambda: raylets() == expected and "The build goes on without it" in driver.log())
            status, log = driver.end()
        finally:
            for node in set(nodes.others()) - set(before):
                nodes.remove(node)
    assert (status, log.count("can't load this model. The build goes on without it")) == (0, 1)
    assert max(commit.seconds["in flight"] for commit in commits()) == 3
    assert rig.contents(tmp_path) == undisturbed


def gpu_demand(nodes):
    from ray.autoscaler.v2.sdk import get_cluster_status

    demands = get_cluster_status(nodes.address).resource_demands.ray_task_actor_demand
    return any(bundle.bundle.get("GPU") == 1 for demand in demands for bundle in demand.bundles_by_count)


def cores_reserved(nodes):
    from ray.autoscaler.v2.sdk import get_cluster_status

    usages = {node.node_id: node.resource_usage.usage for node in get_cluster_status(nodes.address).active_nodes}
    return {
        node: one.used for node, usage in usages.items() for one in usage if one.resource_name == "CPU" and one.used
    }


def test_a_node_with_other_code_is_refused_at_the_start(run, nodes, tmp_path):
    for package in ("pipeline", "schemas", "workers"):
        shutil.copytree(rig.ROOT / package, tmp_path / "other" / "wordqe" / package)
    with (tmp_path / "other" / "wordqe" / "workers" / "words.py").open("a") as file:
        file.write("# changed\n")
    (tmp_path / "other" / "wordqe" / "__init__.py").touch()
    node = nodes.add({"PYTHONPATH": f"{tmp_path / 'other'}{os.pathsep}{os.environ['PYTHONPATH']}"})
    try:
        with pytest.raises(WordqeError, match=r"node .* is refused: it has wordqe \S+ and the driver \S+;"):
            run(tmp_path / "out")
    finally:
        nodes.remove(node)
    assert not (tmp_path / "out" / "manifest.json").exists()


def test_what_only_the_driver_can_see_is_caught_at_the_start(run, tmp_path):
    with pytest.raises(WordqeError, match="is refused: it can't see memory://private"):
        run("memory://private")
    # Each process finds another folder at this path.
    with (tmp_path / "config.json").open("w"):
        folder = os.open(tmp_path, os.O_RDONLY)
        os.dup2(folder, 900)
        try:
            with pytest.raises(WordqeError, match="is refused: it can't see the model folder /proc/self/fd/900"):
                run(tmp_path / "out", Unresolved(), translator="/proc/self/fd/900")
        finally:
            os.close(900)
            os.close(folder)


class Unresolved(TrivialStages):
    def pin(self, name):
        return super().pin(name).model_copy(update={"name": name})


@pytest.mark.parametrize("address", ["127.0.0.1:{port}", "ray://127.0.0.1:{port}", "head"])
def test_a_wrong_address_is_refused_at_once(source, tmp_path, address):
    recipe = Recipe(pairs={"en-de": {"inputs": [source]}})
    with pytest.raises(WordqeError, match="--address"):
        build(recipe, tmp_path, Resources(address=address.format(port=rig.free_port())), stages=TrivialStages())
