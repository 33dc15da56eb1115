"""The dashboard on a dataset of 4,000 shards that is written here, with most of its files left out."""

import html
import re
import socket
import subprocess
import sys
import tomllib
from unittest.mock import patch
from urllib.parse import urljoin

import numpy as np
import pyarrow as pa
import pytest

from tests import browser, rig
from tests.browser import SCRIPT
from wordqe.pipeline.dashboard import formats
from wordqe.pipeline.dashboard.server import application, serve
from wordqe.pipeline.output.lease import Lease
from wordqe.pipeline.status import _throughput, status
from wordqe.schemas.columns import DATA, REJECTS, Reason
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.manifest import BINS, Commit, Fingerprint, Histograms, InputRecord, Manifest, PairRecord, Part
from wordqe.schemas.runs import RunTotals
from wordqe.schemas.settings import Model
from wordqe.schemas.status import MOST_POINTS, Point
from wordqe.workers.dataset import parts
from wordqe.workers.dataset.store import Store
from wordqe.workers.text.words import spans_of

SIZE, KEPT, SHARDS = 10_000, 2_050, 4_000
REASONS = {"duplicate": 7_947, "mt_loop": 3}


def labelled(src, mt, ref, joint=" "):
    """The second MT word is BAD by OT, the third by TER, and each matches the reference word that mirrors it."""
    words, count = {"src": src.split(), "mt": mt.split(), "ref": ref.split()}, len(mt.split())
    row = {"src": src, "mt": joint.join(words["mt"]), "ref": joint.join(words["ref"])}
    return row | {
        **{f"{side}_words": one for side, one in words.items()},
        "mt_spans": spans_of(row["mt"], words["mt"]),
        "ot_soft": [0.1 if word == 1 else 0.9 for word in range(count)],
        "ok_prob": [0.7] * count,
        "ot_ok": [word != 1 for word in range(count)],
        "ot_ref_index": [*reversed(range(count))],
        "ter_ok": [word != 2 for word in range(count)],
        "ter_gap_ok": [gap != count for gap in range(count + 1)],
    }


SAMPLES = [
    labelled("The cat sleeps", "Die Hund schläft", "ruht Katze Eine"),
    labelled("Linux is free", "هذا نظام مجاني", "حر نظام لينكس"),
    labelled("I like cats", "我 喜欢 狗", "猫 爱 我", joint=""),
    labelled(f"A {SCRIPT}", f"Ein {SCRIPT} {browser.IMAGE}", f"{browser.IMAGE} {SCRIPT} Ein"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("dataset"))
    fingerprint = Fingerprint(
        **dict.fromkeys(("translator", "similarity", "precision", "exclude", "threshold")),
        **{"encoder": Model(name="encoder"), "shard_size": SIZE, "method_version": 1, "splitters": {}},
    )
    data, rejects = (Part(rows=rows, size=1, sha256="") for rows in (KEPT, SIZE - KEPT))
    common = {"data": data, "rejects": rejects, "reasons": REASONS, "seconds": {"label": 9}, "device": "a GPU"}
    commits = {number: Commit(**common, on_gpu=True, finished=1e9 + number) for number in range(SHARDS)}
    pair = PairRecord(
        fingerprint=fingerprint, inputs=[InputRecord(name="a", digest="", rows=SIZE * SHARDS, starts=[(1, 2)])]
    )
    manifest = Manifest(format="wordqe", wordqe_version="0", recipe={}, pairs={"en-de": pair})
    pair.commits = commits
    manifest.recount()
    store.write("manifest.json", manifest.model_dump_json().encode())
    for shard in (manifest.shards()[number] for number in (0, 1, -2, -1)):
        lines = range(shard.number * SIZE + 1, (shard.number + 1) * SIZE + 1)
        rows = [{"id": f"en-de/1/{line}", "input": "a", "line": line} | SAMPLES[(line - 1) % 4] for line in lines]
        for row in rows[KEPT:]:
            row |= {"reason": "mt_loop" if row["line"] % SIZE in (3_000, 6_000, 0) else "duplicate"}
        rows[KEPT]["src"] = "x" * 1_000_000
        store.write(shard.path("data"), parts.encode(pa.Table.from_pylist(rows[:KEPT], DATA)))
        store.write(shard.path("rejects"), parts.encode(pa.Table.from_pylist(rows[KEPT:], REJECTS)))
    return store.url


def get(folder, path, **options):
    """The response, and the Parquet files that were read for it."""
    with patch.object(Store, "open", autospec=True, side_effect=Store.open) as read:
        response = application(folder).test_client().get(path, **options)
    return response, sorted({call.args[1] for call in read.mock_calls})


def test_the_first_view_and_the_metrics_read_no_rows(folder):
    (page, read), (metrics, also_read) = get(folder, "/"), get(folder, "/metrics")
    assert read == also_read == []
    for text in ("4,000 of 4,000 shards", "8,200,000", "−12,000", "GPU-hours spent</h2><b>10.0<", "No histograms"):
        assert text in page.text
    assert 'wordqe_rows_rejected{pair="en-de",reason="mt_loop"} 12000.0' in metrics.text
    assert 'wordqe_held_seconds{kind="gpu"} 36000.0' in metrics.text


@pytest.mark.parametrize(
    ("query", "lines", "shards"),
    [
        ("", range(1, 21), [0]),
        ("page=52", range(1_021, 1_041), [0]),
        ("page=103", [*range(2_041, 2_051), *range(10_001, 10_011)], [0, 1]),
        ("page=99999999", range(39_992_031, 39_992_051), [3_999]),
        ("page=-1&show=rejected", range(2_051, 2_071), [0]),
        ("page=48&show=duplicate", [*range(2_991, 3_000), *range(3_001, 3_012)], [0]),
        ("show=copy", [], []),
    ],
)
def test_a_page_of_rows_reads_only_its_own_shards(folder, query, lines, shards):
    response, read = get(folder, f"/rows?{query}")
    assert [*map(int, re.findall(r">en-de/1/(\d+)", response.text))] == list(lines)
    assert [int(path[-13:-8]) for path in read] == shards
    assert len(response.data) < 100_000


def test_faults_are_named(folder, tmp_path):
    for path, code, text in (
        ("/rows?page=2000", 503, "data/pair=en-de/part-00019.parquet is missing or damaged"),
        (f"/rows?pair={SCRIPT}", 404, f"no pair {html.escape(SCRIPT)}"),
        ("/rows?min_score=nan", 400, "wrong at min_score"),
        ("/rows?sort=score;--", 400, "wrong at sort"),
        ("/no/such/page", 404, "not found"),
    ):
        response, _ = get(folder, path)
        assert (response.status_code, text in response.text) == (code, True)
        assert urljoin(path, re.search('href="([^"]*)">the overview', response.text)[1]) == "/"
    with pytest.raises(WordqeError, match="no build has written here"):
        serve(tmp_path, 0, "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(WordqeError, match=r"in use; give .* --port"):
        serve(folder, busy.getsockname()[1], "127.0.0.1")


def test_only_loopback_names_are_answered(folder):
    hosts = {"localhost:9": 404, "[::1]": 404, "[::1]:9": 404, "localhost.example": 400, "example:9": 400, "": 400}
    assert {host: get(folder, "/none", headers={"Host": host})[0].status_code for host in hosts} == hosts


def test_a_build_that_is_just_starting_and_one_that_failed(folder, tmp_path):
    with Lease(Store(tmp_path), print):
        overview, rows, metrics = (get(tmp_path, path)[0].text for path in ("/", "/rows", "/metrics"))
    assert ("No input counted yet" in overview, "no rows yet" in rows) == (True, True)
    assert 'wordqe_state{state="running"} 1.0' in metrics
    assert "wordqe_eta_seconds" not in metrics

    changes = {"state": "failed", "message": SCRIPT, "max_gpu_hours": 12, "projected_gpu_hours": 20.0}
    with patch("wordqe.pipeline.dashboard.server.status", return_value=status(folder).model_copy(update=changes)):
        overview = get(folder, "/")[0].text
    assert f"<b>Failed:</b> {html.escape(SCRIPT)}" in overview
    assert "Budget 12: <b>too little to finish" in overview


def test_every_reason_is_explained(folder):
    assert formats.REASONS.keys() == set(Reason)
    for path in "/", "/rows?show=duplicate":
        assert "It repeats an earlier row" in get(folder, path)[0].text


def test_an_id_is_first_looked_for_where_a_build_puts_it(folder):
    response, read = get(folder, "/rows?q=en-de/1/39999000")
    assert re.findall(r">(en-de/1/\d+)", response.text) == ["en-de/1/39999000"]
    assert [path[-13:-8] for path in read] == ["03998", "03999"] * 2


def test_a_negative_limit_on_similarity_is_drawn_inside_its_chart(folder):
    now, bins = status(folder), [1] * BINS
    needed = [key for key, field in Histograms.model_fields.items() if field.is_required()]
    counted = Histograms(**{key: 1 if key.endswith(("_ok", "_bad")) else bins for key in needed})
    now.pairs["en-de"] = now.pairs["en-de"].model_copy(update={"histograms": counted, "min_similarity": -1.0})
    with patch("wordqe.pipeline.dashboard.server.status", return_value=now):
        assert re.search(r'class="cut" d="M(\S+)', get(folder, "/")[0].text)[1] == "0"


def test_numbers_never_round_to_all_or_nothing():
    assert [formats.percent(part, 10**6) for part in (0, 1, 999_999, 10**6)] == ["0%", "<0.1%", "99.9%", "100%"]


def test_bursts_of_throughput_are_averaged():
    bursts = [Point(time=second, rows_per_second=0 if second % 5 else 50) for second in range(81)]
    assert formats.stretches(bursts)[0][1:] == [Point(time=at, rows_per_second=10) for at in range(10, 81, 10)]


def test_the_throughput_breaks_at_each_outage(folder):
    """One is between two runs, and one within a run that couldn't write its record."""
    times = [range(0, 600, 2), [*range(1000, 1100, 2), *range(1500, 1600, 2)]]
    runs = [
        RunTotals(
            started=0, updated=0, progressed=0, seconds=[(("", "", "", True), 1)], rows=[(at, 5 * at) for at in one]
        )
        for one in times
    ]
    now = status(folder).model_copy(update={"throughput": _throughput(runs)})
    stretches = formats.stretches(now.throughput)
    assert len(now.throughput) <= MOST_POINTS
    assert [(one[0].time // 10, one[-1].time) for one in stretches] == [(0, 598), (100, 1098), (150, 1598)]
    assert {point.rows_per_second for one in stretches for point in one[1:]} == {5}
    with patch("wordqe.pipeline.dashboard.server.status", return_value=now):
        assert get(folder, "/")[0].text.count('class="pace"') == 3


def test_a_number_stays_on_its_side_of_the_cut():
    values = 0.6996, 0.7, 0.70004, 0.81234, float(np.float32(0.7))
    assert [formats.beside(value, 0.7, None) for value in values] == ["0.6996", "0.70", "0.70004", "0.81", "0.69999999"]


@pytest.mark.slow
def test_rows_in_a_browser(folder):
    before = Store(folder).stamps("")
    with browser.chromium() as chromium, browser.dashboard(folder) as home, browser.tab(chromium, home) as page:
        assert home.startswith("http://127.0.0.1:")
        assert "frame-ancestors 'none'" in page.goto(home).headers["content-security-policy"]
        assert page.request.get(home + "rows", headers={"Host": "other.example"}).status == 400
        assert page.request.post(home).status == 405
        page.get_by_role("link", name="8,200,000 kept").click()
        page.wait_for_url("**/rows?pair=en-de")
        german, arabic, chinese, hostile = page.locator("article").all()[:4]
        assert german.locator(".bad").all_text_contents() == ["Hund", "schläft"]
        assert german.locator(".shade4").all_text_contents() == ["Hund"]
        assert german.locator(".gap").count() == 1
        assert german.locator(".share").all_text_contents() == ["33% BAD", "33% BAD", "0% BAD"]
        assert chinese.locator(".sentence").all_text_contents()[1:4] == ["猫爱我", "我喜欢狗", "我喜欢狗"]
        lefts = [word.bounding_box()["x"] for word in arabic.locator("[tabindex]").all()]
        assert lefts[0] > lefts[1] > lefts[2]

        german.get_by_text("Die").first.hover()
        assert page.locator(".match").text_content() == "Eine"
        page.get_by_role("link", name="Next").first.focus()
        for _ in range(3):
            page.keyboard.press("Tab")
        assert page.locator(".match").text_content() == "Katze"
        assert (
            page.locator("#tip").inner_text() == "Reference: \u2068Katze\u2069 · OT BAD, 0.10 · TER OK · ok_prob 0.70"
        )
        hostile.locator("[tabindex]").first.hover()
        hostile.locator("[tabindex]").last.focus()
        assert browser.IMAGE in page.locator("#tip").inner_text()
        browser.assert_inert(page)

        page.get_by_role("link", name="Next").first.click()
        assert page.locator("article h2").first.text_content().split("\n") == ["en-de/1/21", "a, line 22"]
        page.get_by_role("combobox", name="Rows").select_option("duplicate")
        page.get_by_role("button", name="Search").click()
        page.wait_for_url("**/rows?pair=en-de&show=duplicate")
        assert "(1,000,000 characters in all)" in page.locator("article").first.text_content()
        page.set_viewport_size({"width": 340, "height": 700})
        for path in ("rows", "rows?show=rejected", ""):
            page.goto(home + path)
            browser.assert_fits(page)
        # No figure and no reason's name is broken over two lines.
        lines = "all => all.map(one => one.getClientRects().length)"
        assert {*page.locator(".tile > b, #funnel a").evaluate_all(lines)} == {1}
        browser.assert_accessible(page)
    assert Store(folder).stamps("") == before


def test_it_needs_neither_ray_nor_torch(folder):
    code = (
        "import sys, wordqe.pipeline.cli; from wordqe.pipeline.dashboard.server import application\n"
        "client = application(sys.argv[1]).test_client()\n"
        "print(*(client.get(path).status_code for path in ('/', '/rows', '/metrics')))\n"
        "assert not {'ray', 'torch'} & set(sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True) == "200 200 200\n"


def test_every_template_is_package_data():
    data = tomllib.loads((rig.ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-data"]
    shipped = {
        file
        for name, globs in data.items()
        for one in globs
        for file in rig.ROOT.joinpath(*name.split(".")[1:]).glob(one)
    }
    assert shipped > {file for top in ("pipeline", "workers") for file in (rig.ROOT / top).glob("**/templates/*")}
