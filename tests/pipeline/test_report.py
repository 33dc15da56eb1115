"""The report's figures, against rows that are few enough to count by hand."""

import json
import re
import subprocess
import sys
import tracemalloc

import pyarrow as pa
import pytest

from tests import browser, planted
from tests.browser import IMAGE, SCRIPT
from tests.rig import ROOT, wait_until
from wordqe.pipeline.dashboard.profiles import MOST_GROUPS, dataset_profiles, tagged_profile
from wordqe.pipeline.dashboard.server import application
from wordqe.pipeline.report import report
from wordqe.pipeline.status import status
from wordqe.schemas.columns import DATA
from wordqe.schemas.errors import WordqeError
from wordqe.workers.dataset.reader import DatasetReader
from wordqe.workers.evaluation.tag_files import stream_tagged

OLD = ROOT / "tests" / "earlier" / "0.2.0"


def row(system, marks, score=0.5, similarity=0.81):
    """A word for each mark: `.` is right, `m` a minor error and `M` a major one. TER finds every word wrong."""
    ok, words = [mark == "." for mark in marks], [*marks]
    runs = re.finditer("[mM]+", marks)
    return {
        **dict.fromkeys(["src", "mt", "ref"], " ".join(marks)),
        **dict.fromkeys(["mt_words", "ref_words"], words),
        **{name: [0.9 if one else 0.1 for one in ok] for name in ("ot_soft", "ok_prob")},
        "mt_spans": [(2 * at, 2 * at + 1) for at in range(len(marks))],
        "error_spans": [(2 * run.start(), 2 * run.end() - 1, "major" if "M" in run[0] else "minor") for run in runs],
        "ot_ok": [True] * len(ok),
        "ot_ref_index": [0] * len(ok),
        "ter_ok": [False] * len(ok),
        "line": 1,
        "score": score,
        "similarity": similarity,
        "system": system,
    }


def table(*rows):
    return pa.Table.from_pylist([*rows], DATA)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    german = [table(row("A", "m..mM", 0.25), row(SCRIPT + IMAGE, "...", 1)), table(row("A", "m" * 11), row(None, "."))]
    return planted.dataset(tmp_path / "qe", {"en-de": german, "en-nl": [table(row("A", "....", 0.75, None))]})


@pytest.fixture
def tagged(tmp_path):
    lines = [{"mt": "a b c d", "tags": "BAD BAD OK BAD", "score": 0.3}, {"mt": "a b c d", "tags": "OK OK OK OK"}]
    (path := tmp_path / "people.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return path


def shares(page, section, group):
    """The BAD words and then the clean sentences, by each label."""
    text = page.partition(f'id="{section}"')[2].partition("</section>")[0]
    found = re.findall(rf"<tr[^>]*><th>(?:<bdi>)?{re.escape(group)}<.*?</tr>", text, re.DOTALL)
    return " ".join(re.findall(r"<td>([\d.]+)%", "".join(found)))


def counts(bins):
    return {place: count for place, count in enumerate(bins.tolist()) if count}


def test_each_group_has_its_own_rows(folder):
    splits = dataset_profiles(DatasetReader(folder))
    assert {split: {name: one.sentences for name, one in groups.items()} for split, groups in splits.items()} == {
        "pair": {"en-de": 4, "en-nl": 1},
        "input": {"toy (en-de)": 4, "toy (en-nl)": 1},
        "system": {"A": 3, SCRIPT + IMAGE: 1, "not named": 1},
    }
    one = splits["system"]["A"]
    assert (counts(one.spans), counts(one.major)) == ({0: 1, 1: 1, 9: 1}, {1: 1})
    assert (counts(one.score), one.mean_score, counts(one.similarity)) == ({12: 1, 25: 1, 37: 1}, 0.5, {40: 2})


def test_the_command_plots_them_beside_a_tagged_set(folder, tagged, command, tmp_path):
    assert command("report", folder, "--tagged", tagged)[:2] == (0, "qe-report.html\n")
    page = (tmp_path / "qe-report.html").read_text()
    assert shares(page, "all", "All rows") == "100 0 58.3 0 100 60.0"
    assert shares(page, "system", "A") == "100 0 70.0 0 100 33.3"
    assert shares(page, "pair", "en-de") == "100 0 70.0 0 100 50.0"
    assert shares(page, "input", "Tagged set") == "37.5 37.5 37.5 50.0 50.0 50.0"
    people = tagged_profile(stream_tagged(tagged))
    assert (counts(people.spans), counts(people.score)) == ({0: 1, 1: 1}, {15: 1})
    assert 'class="beside"' in page
    assert 'class="beside"' not in report(folder).read_text()
    assert [text for text in (SCRIPT, IMAGE, str(tmp_path)) if text in page] == []


def test_the_dashboard_shows_a_rows_score_system_and_severities(folder):
    page = application(folder).test_client().get("/rows").text
    assert "score 0.25 · <bdi>A</bdi>" in page
    assert (page.count("· major error"), page.count("· minor error"), SCRIPT in page) == (3 * 2, 3 * 12, False)
    assert re.findall(r'"badge m\w+">(\w+)</span> <bdi[^>]*>(.*?)<', page)[:2] == [("minor", "m"), ("major", "m M")]


def test_the_dashboard_has_the_report(folder):
    client = application(folder).test_client()
    wait_until(lambda: "Still reading" not in client.get("/report").text, 60)
    assert shares(client.get("/report").text, "system", "A") == "100 0 70.0 0 100 33.3"


@pytest.mark.parametrize(("name", "notice"), [("complete", "derived from"), ("half", "not complete")])
def test_an_old_or_unfinished_dataset_has_the_rates_of_its_status(tmp_path, name, notice):
    page = report(OLD / name, tmp_path / "a.html").read_text()
    expected = [100 * one.bad_words for one in status(OLD / name).pairs["en-de"].labels.values()]
    assert [*map(float, shares(page, "all", "All rows").split()[:3])] == pytest.approx(expected, abs=0.05)
    assert notice in page


def test_neither_memory_nor_the_page_grows_with_the_rows_or_the_systems(tmp_path):
    def measured(shards):
        tables = [table(*(row(f"{shard} {n % 50}", "m.." * 20) for n in range(200))) for shard in range(shards)]
        dataset = DatasetReader(planted.dataset(tmp_path / str(shards), {"en-de": tables}))
        tracemalloc.start()
        groups = dataset_profiles(dataset)["system"]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (len(groups), sum(one.sentences for one in groups.values())) == (MOST_GROUPS, 200 * shards)
        return peak

    few = measured(5)
    assert measured(20) < 1.2 * few


def test_what_cannot_be_reported_is_refused_in_a_line(folder, tmp_path):
    (tmp_path / "gaps.jsonl").write_text('{"src": "a", "source_tags": ["OK"]}')
    empty = planted.dataset(tmp_path / "empty", {"en-de": [table(row("A", "."))]}, missing=1)
    manifest = json.loads((tmp_path / "empty/manifest.json").read_text())
    manifest["pairs"]["en-de"]["commits"] = {}
    (tmp_path / "empty/manifest.json").write_text(json.dumps(manifest))
    for arguments, message in [
        ((tmp_path,), "not a wordqe dataset"),
        ((empty,), "has no labelled row"),
        ((folder, "qe/manifest.json"), "ends in .html"),
        ((folder, "memory://bucket/a.html"), "on this machine"),
        ((folder, None, "gaps.jsonl"), "has no tags for MT words"),
        ((folder, None, "absent.tags"), "absent.tags"),
        ((folder, None, None, "en-de"), "give --tagged too"),
    ]:
        with pytest.raises(WordqeError, match=message):
            report(*arguments)
    assert not [*tmp_path.rglob("*.html")]


@pytest.mark.slow
def test_it_imports_nothing_heavy(folder, tagged):
    code = f"from wordqe.pipeline.report import report; report({folder!r}, tagged={str(tagged)!r})"
    done = subprocess.run([sys.executable, "-X", "importtime", "-c", code], capture_output=True, text=True, check=True)
    assert not {"torch", "ray"} & {line.split()[-1] for line in done.stderr.splitlines()}


@pytest.mark.slow
def test_in_a_browser_it_is_inert_needs_nothing_and_fits_a_phone(folder, tagged):
    address = report(folder, tagged=tagged).resolve().as_uri()
    with browser.chromium() as chromium, browser.tab(chromium, address) as page:
        page.goto(address)
        browser.assert_inert(page)
        assert SCRIPT + IMAGE in page.inner_text("#system")
        for width in 1200, 340:
            page.set_viewport_size({"width": width, "height": 800})
            browser.assert_fits(page)
