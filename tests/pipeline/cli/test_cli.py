"""The commands as a user runs them: tiny real models, on a private Ray."""

import ipaddress
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

from tests import rig, tiny
from tests.trivial import corpus
from wordqe.schemas.recipe import Choices, Recipe, Resources
from wordqe.schemas.settings import as_flags

WORDQE = Path(sys.executable).with_name("wordqe")


def family(driver):
    """The processes that a driver has started, and the addresses on which they and it listen."""
    processes, addresses = set(), set()
    with suppress(psutil.Error):
        root = psutil.Process(driver.process.pid)
        for process in (root, *root.children(recursive=True)):
            processes.add(process)
            with suppress(psutil.Error):
                addresses |= {one.laddr.ip for one in process.net_connections() if one.status == psutil.CONN_LISTEN}
    return processes, addresses


def alive(processes):
    with suppress(psutil.NoSuchProcess):
        return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]
    return alive(processes)


def test_a_build_labels_two_files_as_one_worker_would(tiny_m2m, tiny_encoder, tiny_labse, tmp_path, command):
    from tests.corpora import shards
    from wordqe.pipeline.ingest import survey
    from wordqe.pipeline.verify import verify
    from wordqe.schemas.inputs import Corpus
    from wordqe.workers.shard import ShardWorker

    pairs = tiny.pairs(60, seed=5)
    pairs += [
        pairs[0],
        ("alone.", ""),
        ("my dog sees two red books.", "vielleicht hinter diesem dunklen Garten wieder."),
    ]
    files = [tmp_path / "toy.en", tmp_path / "toy.de"]
    for file, side in zip(files, zip(*pairs, strict=True), strict=True):
        file.write_text("\n".join(side), encoding="utf-8")
    models = ["--translator", tiny_m2m, "--encoder", tiny_encoder, "--similarity", tiny_labse, "--precision", "fp32"]
    arguments = [*files, "--pair", "EN-deu", "--out", tmp_path / "out", "--shard-size", 25, "--beam", 3, *models]
    with rig.Driver(*arguments, "--show", 1) as driver:
        status, log = driver.end()
    assert status == 0, log

    data, rejects = rig.contents(tmp_path / "out")
    settings = verify(tmp_path / "out").manifest.pairs["en-de"].fingerprint.settings("en-de")
    worker, inputs = ShardWorker(), survey([Corpus(files=list(map(str, files)))], ("en", "de"))
    expected = pa.concat_tables(worker.process(shard.rows, settings).data for shard in shards(inputs, 25))
    exact = ["id", "src", "mt", "ref", "mt_words", "ter_ok"]
    assert settings.beam == 3
    assert len(data) > 50
    assert data.select(exact) == expected.select(exact)
    assert rejects["reason"].to_pylist()[-3:] == ["duplicate", "empty", "low_similarity"]
    assert re.search(rf"read +63\nkept +{len(data)}\n", log)
    assert re.search(r"rejected: duplicate +1\n", log)
    assert data["src"][0].as_py()[:30] in log

    assert command("verify", tmp_path / "out")[:2] == (
        0,
        f"Sound: 3 shards; 63 rows = {len(data)} kept + {len(rejects)} rejected\n",
    )
    (tmp_path / "out/rejects/pair=en-de/part-00002.parquet").unlink()
    assert command("verify", tmp_path / "out")[:2] == (1, "rejects/pair=en-de/part-00002.parquet: missing\n")


def test_a_private_ray_stays_on_loopback_and_ends_with_its_driver(tmp_path, monkeypatch):
    # Only --address joins a cluster.
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{rig.free_port()}")
    arguments = [corpus(tmp_path / "a.tsv", 200), "--pair", "en-de", "--out", tmp_path / "out", "--shard-size", 10]
    for stop in (signal.SIGINT, signal.SIGKILL, None):
        with rig.Driver(*arguments, seconds=0.5) as driver:
            driver.reach(tmp_path / "out", rig.committed(tmp_path / "out") + 1)
            processes, addresses = family(driver)
            commands = {" ".join(process.cmdline()): process for process in alive(processes)}
            titles = r"ray::\w+Agent|\S+ -u \S+/agent(/main)?\.py"  # Older releases don't rename them.
            agents = [process for line, process in commands.items() if re.match(titles, line)]
            if stop == signal.SIGINT:
                # As Ctrl-C does.
                os.killpg(driver.process.pid, stop)
            elif stop:
                driver.process.kill()
            status, log = driver.end()
        assert status == {signal.SIGINT: 130, signal.SIGKILL: -9, None: 0}[stop], log
        assert "Traceback" not in log
        assert addresses
        for address in map(ipaddress.ip_address, addresses):
            assert (getattr(address, "ipv4_mapped", None) or address).is_loopback
        assert any("raylet" in line for line in commands)
        # The process that reports usage, and asks the clouds' metadata addresses.
        assert not any("dashboard/dashboard.py" in line for line in commands)
        if stop == signal.SIGKILL:
            # Ray's two agents idle for a minute before they give up on a Ray that was killed.
            for agent in agents:
                with suppress(psutil.NoSuchProcess):
                    agent.kill()
        rig.wait_until(lambda processes=processes: not alive(processes), seconds=20)
    assert "Resuming" in log
    assert sum(map(len, rig.contents(tmp_path / "out"))) == 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.en a.de --pair en-de --out out", r"a\.(en|de).* line"),
        ("a.tsv --pair en-de", "no output folder"),
        ("a.tsv --out out", "give INPUT and --pair, or --recipe"),
        ("a.tsv --recipe whole.toml", "leave out INPUT"),
        ("a.tsv --recipe any.toml", "give INPUT and --pair, since any.toml names no pairs"),
        ("a.tsv --pair en-de --out out --generate nbest", "--generate: 'nbest' is no way to make MT; choose beam or"),
        ("a.tsv --pair en-de --out out --generate sample=half", "--generate: the share of sample is 'half'"),
        ("--recipe r.toml", "r.toml: can't read the recipe"),
        ("none.tsv --pair en-de --out out", "none.tsv: no such file"),
        ("a.tsv --pair english --out out", "not a language pair"),
        ("a.tsv --pair en-de --out out --beam 0", "--beam: should be greater"),
        ("a.tsv --pair en-de --out out --workers 0", "--workers: should be greater"),
        ("a.tsv --pair en-de --out out --precision int4", "--precision: should be 'fp32'"),
        ("a.tsv --pair en-de --out out --encoding klingon", "--encoding: 'klingon' is no text encoding"),
        ("a.tsv --pair en-de --out out --columns 1", "--columns: give two columns"),
        ("a.tsv --pair en-de --out out --exclude none.txt", "none.txt: no such file"),
        ("a.tsv --pair en-de --out nowhere://out", "Protocol not known"),
    ],
)
def test_bad_arguments_get_one_line_before_any_model(command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("wordqe.workers.nn.hub.pin", None)
    corpus(tmp_path / "a.tsv", 5)
    Path("whole.toml").write_text("pairs.en-de.inputs = 'a.tsv'")
    Path("any.toml").write_text("beam = 2")
    Path("a.en").write_text("one\ntwo\nthree\n")
    Path("a.de").write_text("eins\nzwei\n")
    status, output, errors = command("build", *arguments.split())
    assert (status, output) == (1, "")
    assert re.fullmatch(f"wordqe: .*{message}.*\n", errors.removeprefix("Reading the inputs…\n"))
    assert not Path("out").exists()


def test_an_unsupported_model_is_refused_before_any_shard(command, tiny_encoder, tmp_path):
    models = ["--translator", tiny_encoder, "--encoder", tiny_encoder, "--no-similarity"]
    status, _, errors = command(
        "build", corpus(tmp_path / "a.tsv", 5), "--pair", "en-de", "--out", tmp_path / "out", *models
    )
    assert status == 1
    assert errors.splitlines()[-1].startswith(f"wordqe: {tiny_encoder.resolve()}")
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.slow
def test_translate_gives_a_line_for_a_line(tiny_m2m):
    (one, eins), (two, zwei) = tiny.pairs(2, seed=3)
    lines = [
        b"\xef\xbb\xbf" + one.encode() + b"\r",
        b"",
        b"\xff",
        "my\u2028dog\rsees\x85.".encode(),
        b"dog " * 600,
        two.encode(),
    ]
    arguments = [WORDQE, "translate", "--pair", "en-de", "--translator", tiny_m2m, "--precision", "fp32"]
    done = subprocess.run(arguments, input=b"\n".join(lines), capture_output=True, check=True)
    output = done.stdout.decode().split("\n")
    assert [output[place] for place in (0, 1, 2, 4, 5, 6)] == [eins, "", "", "", zwei, ""]
    assert len(output) == 7
    faults = [line for line in done.stderr.decode().splitlines() if "line 4" not in line]
    assert faults == ["wordqe: line 3: invalid_bytes", "wordqe: line 5: too_long"]


def test_the_version_is_printed_and_a_shell_gets_its_completions(command):
    assert command("--version")[:2] == (0, f"wordqe {version('wordqe')}\n")
    for words, wanted in ("wordqe der", "derive"), ("wordqe derive DIR --min", "--min-similarity"):
        asked = {"_WORDQE_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        assert subprocess.check_output([WORDQE], env=os.environ | asked, text=True).split() == [wanted]


def test_help_imports_nothing_heavy_and_tells_the_true_defaults():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", WORDQE, "build", "--help"], capture_output=True, text=True, check=True
    )
    assert not re.search(r"\| +(torch|ray|pyarrow|numpy)\n", done.stderr)
    flags = {entry.split()[0]: entry for entry in re.sub(r"-\n +", "-", done.stdout).split("\n  --")}
    for key in (*Recipe.overridable(), *Resources.model_fields):
        default = (Choices.model_fields | Resources.model_fields).get(key)
        entry = " ".join(flags[key.replace("_", "-")].split())
        if default and default.default:
            shipped = "as shipped, or " if key == "mass" else ""
            assert f"Default: {shipped}{as_flags(default.default)}." in entry
