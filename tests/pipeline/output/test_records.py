"""What the records say after an addition that ended early, with a manifest that can't be read, and once published."""

import json
import shutil

import fsspec
import pytest

from tests import rig
from tests.rig import ROOT
from wordqe.pipeline import ingest
from wordqe.pipeline.dashboard.server import application
from wordqe.pipeline.monitor.journal import Journal
from wordqe.pipeline.output import commits
from wordqe.pipeline.output.lease import Lease
from wordqe.pipeline.status import status
from wordqe.pipeline.verify import verify
from wordqe.schemas.errors import BudgetError, WordqeError
from wordqe.schemas.inputs import Corpus
from wordqe.schemas.manifest import InputRecord
from wordqe.schemas.parsing.urls import public
from wordqe.schemas.recipe import Resources
from wordqe.schemas.runs import Account
from wordqe.schemas.settings import Model
from wordqe.workers.dataset.reader import DatasetReader
from wordqe.workers.dataset.records import MANIFEST, SPARE_MANIFEST, read_manifest
from wordqe.workers.dataset.store import StorageError, Store

BOTH = MANIFEST, SPARE_MANIFEST
KILL = object()


@pytest.fixture
def out(tmp_path):
    """A complete dataset of 40 rows."""
    return shutil.copytree(ROOT / "tests" / "earlier" / "complete", tmp_path / "out")


def append(out, moment, ending):
    """A driver's records of an addition that gets as far as `moment`. The kill is a journal that is never left."""
    store, earlier = Store(out), (out / MANIFEST).read_bytes()
    with Lease(store, print) as lease:
        journal = Journal(store, lease, Resources())
        journal._write()
        manifest = read_manifest(store)
        if moment != "before any save":
            held = [(Account("en-de", "loading", "cpu", False), 1.0)]
            manifest.note(lease.token, journal.record().model_copy(update={"seconds": held}))
            if moment != "after the last save":
                manifest.pairs["en-de"].inputs.append(InputRecord(name="more.tsv", digest="0", rows=5))
            commits.save_manifest(store, manifest)
        if moment == "between the manifests":
            (out / MANIFEST).write_bytes(earlier)
        if ending is not KILL:
            journal.__enter__().__exit__(None, ending, None)


@pytest.mark.parametrize("moment", ["before any save", "between the manifests", "after the first save"])
@pytest.mark.parametrize(
    ("ending", "state", "why"),
    [
        (KILL, "interrupted", "the driver is gone"),
        (KeyboardInterrupt(), "interrupted", "the driver was stopped"),
        (BudgetError("stopped at the budget"), "interrupted", "stopped at the budget"),
        (StorageError("the disk is full"), "failed", "the disk is full"),
        (MemoryError(), "failed", "MemoryError"),
    ],
)
def test_an_addition_that_ends_early_is_not_complete(out, moment, ending, state, why):
    append(out, moment, ending)
    found, client = status(out), application(out).test_client()
    assert (found.state, found.rows_in) == (state, 40 if moment == "before any save" else 45)
    assert why in found.message
    assert "The 40 rows that were finished before are whole" in found.message
    assert f'wordqe_state{{state="{state}"}} 1.0' in client.get("/metrics").text
    assert why in client.get("/").text


def test_an_addition_that_was_refused_or_saved_whole_leaves_it_complete(out):
    append(out, "before any save", WordqeError("more.tsv: no rows"))
    assert (status(out).state, status(out).message) == ("complete", "more.tsv: no rows")
    append(out, "after the last save", KILL)
    assert (status(out).state, status(out).message) == ("complete", None)


def test_a_refusal_does_not_hide_an_addition_that_was_half_saved(out):
    append(out, "between the manifests", KILL)
    append(out, "before any save", WordqeError("more.tsv: no rows"))
    assert (status(out).state, status(out).rows_in) == ("failed", 45)


def test_a_threshold_that_is_not_yet_found_is_shown(monkeypatch):
    found = status(out := ROOT / "tests" / "earlier" / "0.2.0" / "complete")
    found.pairs["en-de"].threshold = None
    monkeypatch.setattr("wordqe.pipeline.dashboard.server.status", lambda _: found)
    assert "soft label</p>" in application(out).test_client().get("/").text


def swap(out, path, old, new):
    text = (out / path).read_text()
    assert old in text
    (out / path).write_text(text.replace(old, new, 1))


DAMAGE = [
    ('"pairs"', '"pairs', "not JSON"),
    ('"wordqe",', '"other",', "its `format` is not wordqe"),
    ('"sha256"', '"sha25"', "commits.0.data.sha256: field required"),
    ('"rows_in": 40', '"rows_in": []', "rows_in: input should be a valid integer"),
]
NEWER = [
    ('"format_version": 1', '"format_version": 3', "in format 3"),
    ('"complete"', '"signed": true, "complete"', "signed: unknown field"),
    ('"sha256"', '"codec": "x", "sha256"', "commits.0.data.codec: unknown field"),
    ('"origin": "default"', '"origin": "dreamt"', "thresholds.origin: input should be"),
    ('"wordqe_version": "0.1.0"', '"wordqe_version": "10.0.0", "rows_in": []', "rows_in: input should be"),
]
READERS = [status, verify, DatasetReader, lambda out: commits.check_ours(Store(out))]


@pytest.mark.parametrize(("old", "new", "cause"), DAMAGE)
def test_only_damaged_manifests_are_refused_by_name(out, old, new, cause):
    for path in BOTH:
        swap(out, path, old, new)
    for _ in ("with _work/", "without"):
        for read in READERS:
            with pytest.raises(WordqeError, match=rf"manifest\.json is damaged \([^)]*{cause}"):
                read(out)
        assert "manifest.json is damaged" in application(out).test_client().get("/").text
        shutil.rmtree(out / "_work", ignore_errors=True)


@pytest.mark.parametrize(("path", "state"), [(MANIFEST, "failed"), (SPARE_MANIFEST, "complete")])
def test_one_damaged_manifest_is_named_and_the_other_is_used(out, path, state):
    (out / path).write_text("")
    said, store, found = f"{path} is damaged (it is empty)", Store(out), status(out)
    assert (found.state, found.shards_done) == (state, 4)
    assert said in found.notes[-1]
    assert verify(out).problems == [said]
    assert said in commits.check_ours(store)[0]
    commits.save_manifest(store, read_manifest(store))
    assert (status(out).state, verify(out).problems, commits.check_ours(store)) == ("complete", [], [])


@pytest.mark.parametrize("path", BOTH)
@pytest.mark.parametrize(("old", "new", "cause"), NEWER)
def test_a_newer_manifest_is_refused_even_beside_a_readable_one(out, path, old, new, cause):
    swap(out, path, old, new)
    for read in READERS:
        if read is not DatasetReader or path == MANIFEST:
            with pytest.raises(WordqeError, match=f"out/{path}: a newer wordqe wrote it .*{cause}"):
                read(out)


def test_nothing_published_names_a_folder_or_a_host(out):
    store, manifest = Store(out), read_manifest(Store(out))
    pair = manifest.pairs["en-de"]
    names = {"encoder": "/home/ann/models/enc", "translator": "/home/ann/models/mt", "similarity": "org/labse"}
    models = {role: Model(name=name, revision=getattr(pair.fingerprint, role).revision) for role, name in names.items()}
    pair.fingerprint = pair.fingerprint.model_copy(update=models)
    commits.save_manifest(store, manifest)
    digest = pair.digest
    files = {
        "/home/ann/a.tsv": "a.tsv",
        "../../ann/built/": "built",
        "file:///home/ann/*.tsv": "*.tsv",
        "zip://b.tsv::/home/ann/b.zip": "b.tsv::b.zip",
        "https://ann.example/c.tsv#access_token=ann": "c.tsv",
        "http://[::1]:80/ann/d.tsv": "d.tsv",
        "s3://bucket/run@2/x.tsv": "s3://bucket/run@2/x.tsv",
    }

    def recipe(encoder, translator, judge, settings, exclude, files):
        own = {"translator": translator, "exclude": [exclude], "inputs": [{"files": files, "columns": ["/a/b", 2]}]}
        shared = {"encoder": encoder, "similarity": "org/labse", "judge": judge, "settings": settings}
        return shared | {"pairs": {"en-de": own}}

    manifest.recipe = recipe("ann/enc", "~ann/models/mt/", "/home/ann/judge", "/home/ann/s.toml", "~ann/t.de", [*files])
    commits.save_manifest(store, manifest)
    shown = json.loads((out / MANIFEST).read_text())
    assert shown["recipe"] == recipe("./enc", "./mt", "./judge", "s.toml", "t.de", [*files.values()])
    assert [shown["pairs"]["en-de"]["fingerprint"][role]["name"] for role in names] == ["./enc", "./mt", "org/labse"]
    assert "./enc at" in (card := (out / "README.md").read_text())
    assert "/ann" not in card + json.dumps(shown)
    assert read_manifest(store) == manifest
    assert verify(out).problems == []

    shutil.rmtree(out / "_work")
    assert verify(out).problems == []
    commits.save_manifest(store, read_manifest(store))
    assert json.loads((out / MANIFEST).read_text()) == shown
    assert shown["pairs"]["en-de"]["digest"] == digest


@pytest.mark.parametrize(
    "url",
    [
        "s3://bucket/run@2/x.tsv",
        "s3://bucket/12:30/run@2/x.tsv",
        "hf://datasets/a/b@main/x",
        "gs://bucket/take#2/pair=en-de/why?.tsv",
        "https://host:8443/run@2/x.tsv",
        "https://host.example:8443/me@corp.example/x.tsv",
        "http://[::1]:80/run@2/x.tsv",
        "http://minio:9000/data/me@example.com/x.tsv",
        "file:///data/run@2/#1.tsv",
        "zip://a.tsv::s3://bucket/run@2/x.zip",
        "zip://a.tsv::/data/run@2/x.zip",
    ],
)
def test_a_url_without_credentials_stays_as_it_is(url):
    assert public(url) == url


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://host/a.tsv#access_token=SECRET", "https://host/a.tsv"),
        ("https://host/a.tsv?next=https://b/c&sig=SECRET", "https://host/a.tsv"),
        ("s3://bucket/a.tsv#access_token=SECRET", "s3://bucket/a.tsv"),
        ("s3://bucket/a#1.tsv?X-Amz-Signature=SECRET", "s3://bucket/a#1.tsv"),
        ("https://me:SECRET@host.example/run@2/x.tsv", "https://host.example/run@2/x.tsv"),
        ("https://me:SE#CRET@host/a.tsv", "https://host/a.tsv"),
        ("https://me:12#CRET@host/a.tsv", "https://host/a.tsv"),
        ("https://me:SE::CRET@host/a.tsv", "https://host/a.tsv"),
        ("https://me:S@EC/RET@host/a.tsv", "https://host/a.tsv"),
        ("https://me:12/SECRET@host.example/a.tsv", "https://host.example/a.tsv"),
        ("s3://key:12/SECRET@bucket/a.tsv", "s3://bucket/a.tsv"),
        ("s3://key:SECRET@bucket/a.tsv", "s3://bucket/a.tsv"),
        ("https://u:p@files/x.tsv#access_token=a@b&x=SECRET", "https://files/x.tsv"),
        ("http://files:8080/x.tsv?mail=a@b.org/&token=SECRET", "http://files:8080/x.tsv"),
        ("https://ann.lee:123/SE/CRET@host.example/a.tsv", "https://host.example/a.tsv"),
        ("https://me:1234/SECRET@host.example/a.tsv", "https://host.example/a.tsv"),
        ("https://me:SE/CRET@host/a.tsv#token=a@SECRET", "https://"),
        ("https://me:S@EC?RET@host/a.tsv", "https://"),
        ("url='http://me:SECRET@host/a'", "url='http://host/a'"),
        ("s3://key:se/cr+et@bucket/a.tsv", "s3://bucket/a.tsv"),
        ("https://token@host/a.tsv?sig=a:b@c", "https://host/a.tsv"),
        ("ftp://me@corp.com:pa/ss@host/a.tsv", "ftp://host/a.tsv"),
        ("ftp://me@corp.com:pa/s?s@host/a.tsv", "ftp://host/a.tsv"),
        ("ftp://me:pa/s?s@host/a.tsv", "ftp://host/a.tsv"),
        ("https://host:8443/a.tsv?by=me@corp&sig=x", "https://host:8443/a.tsv"),
        ("s3://bucket/a@1/b.tsv", "s3://bucket/a@1/b.tsv"),
        ("zip://a.tsv::https://me:p@ss@host/a.zip", "zip://a.tsv::https://host/a.zip"),
        ("data/a@b?.tsv", "data/a@b?.tsv"),
    ],
)
def test_credentials_are_left_out(url, shown):
    assert public(url) == shown


def test_a_buckets_key_may_hold_any_sign():
    with rig.s3_server():
        store = Store(url := "s3://builds/12:30/run@2/take#3/why?")
        store.publish(store.draft(b"a house\tein Haus\n"), "a#1.tsv")
        assert fsspec.filesystem("s3").find("builds") == ["builds/12:30/run@2/take#3/why?/a#1.tsv"]
        assert (store.url, store.names(), store.read("a#1.tsv")) == (url, ["a#1.tsv"], b"a house\tein Haus\n")
        (one,) = ingest.survey([Corpus(files=f"{url}/a#1.tsv")], ("en", "de"))
        assert (one.name, one.rows) == ("a#1.tsv", 1)
