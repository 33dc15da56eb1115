"""What starting or joining Ray does to the caller's process, and what a private Ray promises."""

import ipaddress
import json
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import rig
from wordqe.pipeline.executor import cluster, private_ray
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.recipe import Resources

URLS = ["https://me:hunter2@127.0.0.1/a.tsv", "--input=https://127.0.0.1/a.tsv?token=hunter2", "s3://open/a.tsv"]

# In a process of its own: it has its own command line, and the session is the first to import Ray.
CALLER = """
import glob, json, os, sys, time
import psutil, requests
from wordqe.schemas.recipe import Resources

# This machine seems to have a TPU. Requests are noted, and never sent.
asked, find = [], glob.glob
glob.glob = lambda pattern, **more: ["/dev/accel0"] if pattern == "/dev/accel*" else find(pattern, **more)
requests.Session.request = lambda _, method, url, **more: asked.append(url) or sys.exit(f"asked {url}")

before, stdout = dict(os.environ), sys.stdout
from wordqe.pipeline.executor import cluster
import ray

@ray.remote(num_cpus=0)
class Doomed:
    def die(self, really):
        return really and os._exit(1)

with cluster.session(Resources(address=sys.argv[1] or None, device="cpu"), 1):
    os.environ.update(CHANGED="meanwhile", ADDED="meanwhile")
    del os.environ["REMOVED"]
    actor = Doomed.remote()
    ray.get(actor.die.remote(False))
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    found = {
        "listening": [one.laddr.ip for each in family for one in each.net_connections() if one.status == "LISTEN"],
        "commands": [" ".join(each.cmdline()) for each in family[1:]],
        "jobs": [job["Entrypoint"] for job in ray._private.state.jobs()],
    }
    # Waits until Ray has printed its page about the lost worker.
    pages, show = [], ray._private.worker.print_to_stdstream
    ray._private.worker.print_to_stdstream = lambda page, **more: (show(page, **more), pages.append(page))
    cluster.outcome(actor.die.remote(True))
    while not pages:
        time.sleep(0.05)
    print("The caller's own line.")
names = before.keys() | os.environ.keys()
changed = {name: os.environ.get(name) for name in names if os.environ.get(name) != before.get(name)}
print(json.dumps(found | {"changed": changed, "argv": sys.argv[2:], "asked": asked, "same": sys.stdout is stdout}))
"""


def call(address, env):
    env = env | {"CHANGED": "before", "REMOVED": "before", "RAY_USAGE_STATS_ENABLED": "0"}
    command = [sys.executable, "-c", CALLER, address, *URLS]
    *lines, found = subprocess.check_output(command, cwd=rig.ROOT, env=env, text=True, timeout=300).splitlines()
    logs = [path.read_bytes() for path in Path(env["RAY_TMPDIR"]).rglob("logs/**/*") if path.is_file()]
    return json.loads(found) | {"lines": lines, "logs": logs}


@pytest.fixture(scope="module")
def private():
    env = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "PYTHONBREAKPOINT"))}
    with rig.short_folder() as folder:
        return call("", env | {"RAY_TMPDIR": folder})


@pytest.fixture(scope="module")
def joined():
    with rig.ray_cluster(1) as nodes:
        return call(nodes.address, dict(os.environ))


@pytest.fixture(params=["private", "joined"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.ray
def test_the_environment_keeps_the_callers_changes_and_gets_none_of_ours_or_rays(either):
    assert either["changed"] == {"CHANGED": "meanwhile", "ADDED": "meanwhile", "REMOVED": None}


@pytest.mark.ray
def test_standard_output_has_the_callers_lines_and_no_page_of_rays(either):
    assert (either["lines"], either["same"]) == (["The caller's own line."], True)


@pytest.mark.ray
def test_a_password_in_the_command_line_reaches_no_log_and_no_job_table(either):
    (entrypoint,) = either["jobs"]
    assert entrypoint == "wordqe" or entrypoint.endswith("**** s3://open/a.tsv")
    assert len(either["logs"]) > 5
    assert not any(b"hunter2" in content for content in (entrypoint.encode(), *either["logs"]))
    assert either["argv"] == URLS


@pytest.mark.ray
def test_a_private_ray_listens_on_loopback_and_asks_nobody(private):
    # The control store, the node's two servers, the driver and the actor.
    assert len(private["listening"]) >= 5
    for address in map(ipaddress.ip_address, private["listening"]):
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback
    assert any("gcs_server" in line for line in private["commands"])
    assert not any("dashboard/dashboard.py" in line for line in private["commands"])
    assert private["asked"] == []


@pytest.mark.ray
def test_a_private_ray_prints_nothing_and_leaves_no_file_and_no_token(tmp_path):
    script = """if True:
        import ray
        from wordqe.pipeline.executor import cluster
        with cluster.session(cluster.Resources(device="cpu"), 1):
            assert ray.get(ray.remote(num_cpus=0)(lambda: 7).remote()) == 7
        loader = getattr(ray._raylet, "AuthenticationTokenLoader", None)
        assert ray.__version__ < "2.61" or not loader.instance().has_token(ignore_auth_mode=True)
    """
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with rig.short_folder() as folder:
        env |= {"HOME": str(tmp_path), "TMPDIR": folder}
        done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
        assert os.listdir(folder) == os.listdir(tmp_path) == []


def test_a_private_rays_logs_stay_if_the_error_sends_the_user_to_them(monkeypatch):
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    for message, stays in ("stopped at the budget", False), ("check the workers' logs", True):
        with pytest.raises(WordqeError) as caught, private_ray.traceless() as options:
            raise WordqeError(message)
        folder = options["_temp_dir"]
        assert os.path.isdir(folder) == (folder in str(caught.value)) == stays
    os.rmdir(folder)


@pytest.fixture
def refusal(monkeypatch):
    """What a session says, where it must not get as far as starting Ray."""

    def refusal(**resources):
        with pytest.raises(WordqeError) as caught, cluster.session(Resources(**resources), 1):
            pass
        return str(caught.value)

    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.setattr("ray.shutdown", lambda: None)
    return refusal


@pytest.mark.parametrize(("path", "name"), private_ray._REPLACEMENTS)
def test_a_release_that_lacks_a_private_name_is_refused_and_left_as_it_was(monkeypatch, refusal, path, name):
    def present():
        return [getattr(pkgutil.resolve_name(path), name, None) for path, name in private_ray._REPLACEMENTS]

    monkeypatch.delattr(pkgutil.resolve_name(path), name)
    before = present()
    assert f"can't be kept private, since it lacks {path}.{name};" in refusal()
    assert present() == before


def test_a_release_that_would_leave_loopback_is_refused(monkeypatch, refusal):
    monkeypatch.setattr("ray.util.get_node_ip_address", lambda: "192.0.2.1")
    assert "since it would listen at 192.0.2.1;" in refusal()


def test_a_cluster_is_not_joined_with_a_password_that_cant_be_blanked(monkeypatch, refusal):
    monkeypatch.setattr("psutil.Process.cmdline", lambda _: ["wordqe", *URLS])
    assert refusal(address="auto").endswith("use --recipe")


def test_only_the_adapter_names_what_is_private_to_ray():
    sources = [
        path for top in ("pipeline", "schemas", "training", "workers") for path in (rig.ROOT / top).rglob("*.py")
    ]
    assert [path.name for path in sources if re.search(r"\bray\._[a-z]", path.read_text())] == ["private_ray.py"]
    assert not [path.name for path in sources if "unittest" in path.read_text()]
