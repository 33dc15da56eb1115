"""Hub models: how few requests they take, and what happens when the hub is gone or the cache is half full."""

import shutil
import socket
import time
from contextlib import nullcontext

import pytest
import torch
import transformers as hf
from huggingface_hub import constants, hf_api, utils

from tests import rig, standin, tiny
from wordqe.pipeline import doctor as doctoring
from wordqe.pipeline.verify import verify
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.recipe import Choices
from wordqe.schemas.settings import DEFAULT_ENCODER, DEFAULT_SIMILARITY, DEFAULT_TRANSLATOR, Model, Settings
from wordqe.workers.filtering.sentences import SentenceTokenizer, tokenizer_of
from wordqe.workers.filtering.similarity import Similarity
from wordqe.workers.labels import joint
from wordqe.workers.nn import hub, snapshots
from wordqe.workers.nn.linear import Arithmetic
from wordqe.workers.shard import ShardWorker, check
from wordqe.workers.translation import prompts

ROLES = {"translator": DEFAULT_TRANSLATOR, "encoder": DEFAULT_ENCODER, "similarity": DEFAULT_SIMILARITY}


@pytest.fixture(scope="module")
def repositories():
    return standin.default_repositories()


def forget():
    """As a new process would."""
    for remembered in snapshots.current_commit, snapshots._answered, prompts.prompt_for, joint.joiner_for, tokenizer_of:
        remembered.cache_clear()
    joint._tokenizer_of.cache_clear()


def point_at(url, monkeypatch):
    """The hub's client has read its variables by now."""
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(hf_api.api, "endpoint", url)
    forget()


@pytest.fixture
def server(repositories, tmp_path, monkeypatch):
    with standin.serving(repositories) as server:
        point_at(server.url, monkeypatch)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(utils._http.time, "sleep", lambda seconds: None)
        yield server
    forget()


def pinned(server):
    models = {role: Model(name=name, revision=server.main[name]) for role, name in ROLES.items()}
    return Settings(src_lang="en", tgt_lang="de", precision="fp32", **models)


def start_worker(server):
    """The requests that it makes."""
    forget()
    server.requests.clear()
    ShardWorker().load(pinned(server))
    return server.requests


def cached(tmp_path, name, pattern):
    [path] = (tmp_path / "hub" / f"models--{name.replace('/', '--')}").glob(pattern)
    return path


@pytest.mark.slow
def test_a_worker_downloads_what_it_needs_once_and_then_asks_nothing(server, repositories):
    requests = start_worker(server)
    needed = [
        (name, file) for name in repositories for file, held in repositories[name].items() if held != standin.UNUSED
    ]
    assert sorted(server.downloads) == sorted(needed)
    assert len(requests) == len(ROLES) + 2 * len(needed)  # a list of each one's files, and a HEAD and a GET for a file
    assert start_worker(server) == []


def test_the_driver_downloads_no_weights(server):
    check(pinned(server))
    assert server.downloads
    assert not [file for _, file in server.downloads if file.endswith((".bin", ".safetensors"))]


def test_a_commit_is_asked_for_once(server):
    assert {hub.pin(DEFAULT_ENCODER).revision for _ in range(3)} == {server.main[DEFAULT_ENCODER]}
    assert len(server.requests) == 1


@pytest.mark.parametrize("network", ["refusing", "silent", "offline"])
def test_on_a_closed_network_the_cached_commit_is_used(server, monkeypatch, network):
    check(pinned(server))
    monkeypatch.setattr(snapshots, "BRIEFLY", 0.2)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", network == "offline")
    with socket.socket() as wall:
        wall.bind(("127.0.0.1", 0))
        if network == "silent":
            wall.listen()
        point_at(f"http://127.0.0.1:{wall.getsockname()[1]}", monkeypatch)
        began = time.monotonic()
        assert {name: hub.pin(name).revision for name in ROLES.values()} == server.main
        assert time.monotonic() - began < 10
        check(pinned(server))


def test_a_newer_commit_without_weights_does_not_hide_a_whole_one(server, repositories):
    hub.weights("AutoModel", pinned(server).encoder, add_pooling_layer=False)
    whole = server.main[DEFAULT_ENCODER]
    newer = server.publish(DEFAULT_ENCODER, repositories[DEFAULT_ENCODER] | {"README.md": b"new"})
    assert hub.pin(DEFAULT_ENCODER).revision == newer
    hub.pretrained("AutoConfig", hub.pin(DEFAULT_ENCODER))
    server.stop()
    forget()
    assert hub.pin(DEFAULT_ENCODER).revision == whole


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("file", ["tokenizer_config.json", "sentence_bert_config.json", "2_Dense/model.safetensors"])
def test_a_half_filled_cache_is_completed_or_refused(server, tmp_path, file, listed):
    def load():
        Similarity(model := pinned(server).similarity, Arithmetic(torch.device("cpu"), torch.float32))
        SentenceTokenizer(model)

    load()
    path = cached(tmp_path, DEFAULT_SIMILARITY, f"snapshots/*/{file}")

    def damage():
        path.unlink()
        if not listed:
            shutil.rmtree(cached(tmp_path, DEFAULT_SIMILARITY, "trees"))
            snapshots.client._tree_cache._IN_MEMORY_TREE_CACHE.clear()

    damage()
    load()
    assert path.is_file()
    damage()
    server.stop()
    with pytest.raises(WordqeError, match=rf"^{DEFAULT_SIMILARITY}: [^\n]*$"):
        load()


def test_a_cache_that_transformers_filled_needs_no_network(server, monkeypatch):
    monkeypatch.setenv("DISABLE_SAFETENSORS_CONVERSION", "1")
    for auto in hf.AutoTokenizer, hf.AutoModelForSeq2SeqLM:
        auto.from_pretrained(DEFAULT_TRANSLATOR)
    server.requests.clear()
    ShardWorker().translator(settings := pinned(server))
    prompts.prompt_for(settings)
    assert server.requests == []


@pytest.mark.slow
@pytest.mark.parametrize("network", ["silent", "offline"])
def test_a_cache_copied_without_its_lists_is_read_at_once(server, tmp_path, monkeypatch, network):
    start_worker(server)
    for name in ROLES.values():
        shutil.rmtree(cached(tmp_path, name, "trees"))
    for path in [*tmp_path.rglob("special_tokens_map.json")]:
        path.unlink()
    snapshots.client._tree_cache._IN_MEMORY_TREE_CACHE.clear()
    monkeypatch.setattr(snapshots, "BRIEFLY", 0.2)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", network == "offline")
    with socket.create_server(("127.0.0.1", 0)) as wall:
        point_at(f"http://127.0.0.1:{wall.getsockname()[1]}", monkeypatch)
        began = time.monotonic()
        start_worker(server)
        check(pinned(server))
        assert time.monotonic() - began < snapshots.PATIENTLY


@pytest.mark.parametrize(
    ("kind", "part", "read"),
    [
        ("xlm-roberta", snapshots.TOKENIZER, True),
        ("bert", snapshots.TOKENIZER, False),
        ("m2m_100", snapshots.GENERATION, True),
        ("marian", snapshots.GENERATION, False),
    ],
)
def test_without_a_list_only_files_that_change_nothing_may_be_absent(tmp_path, monkeypatch, kind, part, read):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    (folder := tmp_path / "models--a--b" / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (folder / "config.json").write_text(f'{{"model_type": "{kind}"}}')
    (folder / "tokenizer.json").touch()
    with nullcontext() if read else pytest.raises(WordqeError, match="only part of it"):
        assert snapshots.load("a/b", folder.name, [part], str) == str(folder)


def test_doctor_wants_the_hub_or_the_weights_of_the_drivers_commit(server, repositories, monkeypatch):
    def states(address=None):
        choices = Choices(translator=DEFAULT_ENCODER, encoder=DEFAULT_ENCODER, similarity=False)
        return [each.state for each in doctoring.doctor(choices, address=address) if each.check == "model"]

    def on_a_closed_node(_, site):
        server.stop()
        forget()
        return doctoring._examine_node("n", {}, site)

    hub.pretrained("AutoConfig", model := pinned(server).encoder)
    assert states() == ["ok"]
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert states() == ["failed"]
    hub.weights("AutoModel", model, add_pooling_layer=False)
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert states() == ["ok"]
    server.publish(DEFAULT_ENCODER, repositories[DEFAULT_ENCODER] | {"README.md": b"new"})
    forget()
    monkeypatch.setattr(doctoring, "_examine_nodes", on_a_closed_node)
    assert states("auto") == ["ok", "failed"]


def test_a_model_that_is_nowhere_is_one_line(server):
    with pytest.raises(WordqeError, match=r"^nobody/nothing: [^\n]*$"):
        hub.pin("nobody/nothing")
    server.stop()
    with pytest.raises(WordqeError, match=rf"^{DEFAULT_ENCODER}: [^\n]*$"):
        hub.pin(DEFAULT_ENCODER)


def test_the_default_recipe_builds_from_the_hub_and_then_without_it(repositories, tmp_path, monkeypatch):
    pairs = tiny.pairs(80)
    (corpus := tmp_path / "toy.tsv").write_text("".join(f"{source}\t{reference}\n" for source, reference in pairs))

    def build(out):
        with rig.Driver(corpus, "--pair", "en-de", "--out", out) as driver:
            status, log = driver.end()
        assert status == 0, log
        assert not verify(str(out)).problems
        return rig.contents(out)

    with standin.serving(repositories) as server:
        for name, value in standin.environment(server.url, tmp_path / "home").items():
            monkeypatch.setenv(name, value)
        data, rejects = build(tmp_path / "first")
    assert sorted(path for _, path in server.requests if path.removeprefix("/api/models/") in server.main) == sorted(
        f"/api/models/{name}" for name in ROLES.values()
    )
    references = dict(pairs)
    assert sum(row["mt"] == references[row["src"]] for row in data.to_pylist()) > 60
    manifest = (tmp_path / "first" / "manifest.json").read_text()
    assert all(commit in manifest for commit in server.main.values())
    assert build(tmp_path / "second") == [data, rejects]
