"""Finding rows in the dashboard: every answer is compared with a plain filter over all the rows."""

import html
import json
import random
import re
import shutil
import unicodedata
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from playwright.sync_api import expect

from tests import browser
from tests.browser import SCRIPT
from tests.pipeline.dashboard.test_dashboard import labelled
from tests.rig import ROOT, s3_server
from wordqe.pipeline.dashboard import browse, phrases
from wordqe.pipeline.dashboard.server import application
from wordqe.pipeline.derive import derive
from wordqe.schemas.columns import DATA, REJECTS, with_columns
from wordqe.schemas.manifest import Commit, Fingerprint, InputRecord, Manifest, PairRecord
from wordqe.workers.dataset import parts
from wordqe.workers.dataset.reader import DatasetReader
from wordqe.workers.dataset.store import Store
from wordqe.workers.labels.spans import with_spans

SIZE = 10
WORDS = ["cat", "Übel", "u\u0308bel", "100%", "a_b", "it's", "';--", ".*", "\\", "猫", "КОШКА", "حر", SCRIPT]


def made_rows():
    chance = random.Random(0)
    for pair, number, name in ("en-de", 1, "a.tsv"), ("en-de", 2, "b's [1].tsv"), ("en-ar", 1, "a.tsv"):
        for line in range(1, 6 * SIZE + 1):
            row = labelled(*(" ".join(chance.sample(WORDS, 2)) for _ in range(3)))
            severity, reason = chance.choice(["minor", "major", None]), chance.choice([None] * 5 + ["copy", "mt_loop"])
            yield row | {
                **{"id": f"{pair}/{number}/{line}", "pair": pair, "input": name, "line": line, "reason": reason},
                "error_spans": [{"start": 0, "stop": 1, "severity": severity}] if severity else [],
                "similarity": None if reason == "copy" else chance.randrange(8, 17) / 16,
                "score": chance.randrange(9) / 8,
                "system": chance.choice(["A", "A2", "' OR ''='", None]),
            }


ROWS = [*made_rows()]


def write(folder, finished=lambda shard: True):
    store, unset = Store(folder), dict.fromkeys(("translator", "similarity", "precision", "exclude", "threshold"))
    fingerprint = Fingerprint(**unset, encoder={"name": "none"}, shard_size=SIZE, method_version=1, splitters={})
    pairs = {row["pair"]: PairRecord(fingerprint=fingerprint, inputs=[]) for row in ROWS}
    for row in ROWS[:: 6 * SIZE]:
        pairs[row["pair"]].inputs.append(InputRecord(name=row["input"], digest="", rows=6 * SIZE))
    manifest = Manifest(format="wordqe", wordqe_version="0", recipe={}, pairs=pairs)
    for at, shard in enumerate(manifest.shards()):
        rows, files = ROWS[at * SIZE : (at + 1) * SIZE], {}
        for kind, schema in ("data", DATA), ("rejects", REJECTS):
            table = pa.Table.from_pylist([row for row in rows if bool(row["reason"]) == (kind == "rejects")], schema)
            files[kind] = parts.describe(content := parts.encode(table), len(table))
            if store.read(shard.path(kind)) is None:
                store.write(shard.path(kind), content)
        reasons = {one: [row["reason"] for row in rows].count(one) for one in {row["reason"] for row in rows} - {None}}
        if finished(shard):
            commit = Commit(**files, reasons=reasons, seconds={}, device="", on_gpu=False, finished=0)
            pairs[shard.pair].commits[shard.number] = commit
    manifest.recount()
    store.write("manifest.json", manifest.model_dump_json().encode())
    return store.url


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return application(write(tmp_path_factory.mktemp("search") / "run[1]*")).test_client()


def found(client, **query):
    """The ids on all its pages, by the link to the next."""
    page, ids = client.get("/rows", query_string=query), []
    while True:
        assert page.status_code == 200
        ids += re.findall(r'<h2><a href="[^"]*">(.*?)</a>', page.text)
        if not (link := re.search(r'href="([^"]*)">Next', page.text)):
            assert re.search(r'id="count">(\d+) row', page.text)[1] == str(len(ids))
            return ids
        page = client.get(html.unescape(link[1]))


def folded(text):
    return unicodedata.normalize("NFC", text).lower()


def expected(test=lambda row: True, show=None, sort=None, rows=ROWS):
    rows = [row for row in rows if (row["reason"] if show == "rejected" else row["reason"] == show) and test(row)]
    if sort:
        rows.sort(key=lambda row: 2 if row[sort] is None else row[sort])
    return [row["id"] for row in rows]


@pytest.mark.parametrize("text", [*WORDS, "ÜBEL", "кошка", "%", "_", "t 猫", "dog", "\0", "x" * 1000])
def test_a_text_is_found_as_it_is_typed(client, text):
    def holds(row):
        return any(folded(text) in folded(row[side]) for side in ("src", "mt", "ref"))

    assert found(client, q=f" {text} ") == expected(holds)


@pytest.mark.parametrize(
    ("query", "test"),
    [
        ({}, lambda row: True),
        ({"pair": "en-ar"}, lambda row: row["pair"] == "en-ar"),
        ({"input": "b's [1].tsv", "q": "", "min_score": ""}, lambda row: row["input"] != "a.tsv"),
        ({"system": "A"}, lambda row: row["system"] == "A"),
        ({"system": "' OR ''='"}, lambda row: row["system"] == "' OR ''='"),
        ({"min_similarity": 0.75, "max_similarity": 0.875}, lambda row: 0.75 <= row["similarity"] <= 0.875),
        ({"max_score": 0}, lambda row: row["score"] == 0),
        ({"major": "on", "min_score": 0.5}, lambda row: "major" in str(row["error_spans"]) and row["score"] >= 0.5),
    ],
)
@pytest.mark.parametrize("sort", ["", "score"])
def test_filters_and_order(client, query, test, sort):
    assert found(client, **query, sort=sort) == expected(test, sort=sort) != []


def test_rejects_are_found_in_all_pairs_and_have_no_score(client):
    link = re.search(r'href="([^"]*)">mt_loop', client.get("/").text)[1]
    assert link == "rows?show=mt_loop"
    assert found(client, show="mt_loop") == expected(show="mt_loop")
    assert found(client, show="rejected", sort="score", major="on") == expected(show="rejected", sort="similarity")
    assert found(client, show="copy", q="猫") == expected(
        lambda row: "猫" in row["src"] + row["mt"] + row["ref"], "copy"
    )


def test_an_id_is_found_whatever_the_filters(client):
    for row in [*ROWS[::17], next(row for row in ROWS if row["reason"])]:
        assert found(client, q=row["id"], pair="en-de", max_score=0) == [row["id"]]
    assert found(client, q="en-de/3/1") == found(client, q="en-de/1/" + "9" * 30) == []


def test_only_the_first_hits_are_paged(tmp_path, monkeypatch):
    monkeypatch.setattr(browse, "MOST_HITS", 30)
    page = application(write(tmp_path)).test_client().get("/rows?sort=score&page=9").text
    assert re.findall(r'<h2><a href="[^"]*">(.*?)</a>', page) == expected(sort="score")[20:30]


def test_a_search_follows_shards_that_come_and_go_in_any_order(tmp_path):
    client = application(tmp_path).test_client()
    for finished in lambda number: number % 2, lambda number: True, lambda number: number > 1:
        write(tmp_path, lambda shard, finished=finished: finished(shard.number))
        rows = [row for at, row in enumerate(ROWS) if finished(at // SIZE % 12)]
        for sort in "", "score":
            assert found(client, min_score=0, sort=sort) == expected(sort=sort, rows=rows)


@pytest.mark.slow
def test_an_object_store_is_searched_where_it_lies():
    with s3_server():
        client = application(write("s3://builds/search")).test_client()
        assert found(client, q="cat", sort="score") == expected(lambda row: "cat" in json.dumps(row), sort="score")
        assert found(client, q="en-ar/1/33") == ["en-ar/1/33"]
        Store("s3://builds/search").remove("data/pair=en-ar/part-00001.parquet")
        assert "part-00001.parquet is missing" in client.get("/rows?q=dog").text


def test_format_1_is_searched_by_what_its_ok_prob_gives(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "earlier" / "0.2.0" / "complete", tmp_path / "old")
    # Its own rows have no major error.
    part = pq.ParquetFile(path := folder / "data" / "pair=en-de" / "part-00001.parquet").read()
    chances = [[0.1 * (at % 5)] * len(words) for at, words in enumerate(part["mt_words"].to_pylist())]
    pq.write_table(with_columns(part, ok_prob=pa.array(chances, part["ok_prob"].type)), path)
    rows = with_spans(pq.read_table(folder / "data")).to_pylist()
    rows, client = [row | {"reason": None} for row in rows], application(folder).test_client()
    assert found(client, sort="score", system="./m2m100 beam 5") == expected(sort="score", rows=rows)
    assert found(client, major="on") == expected(lambda row: "major" in str(row["error_spans"]), rows=rows) != []


def test_a_derived_dataset_is_searched_in_both_its_splits(tmp_path):
    derive(ROOT / "tests" / "earlier" / "0.2.0" / "complete", tmp_path / "out", dev=5)
    rows, client = (
        DatasetReader(tmp_path / "out").whole("en-de").to_pylist(),
        application(tmp_path / "out").test_client(),
    )
    assert found(client, min_score=0) == [row["id"] for row in rows]
    held_out = found(client, input="a.tsv (validation)")
    assert [found(client, q=one) for one in held_out] == [[one] for one in held_out] != []


def test_a_damaged_file_is_named(tmp_path):
    folder = Path(write(tmp_path)) / "data" / "pair=en-de"
    content = bytearray((folder / "part-00001.parquet").read_bytes())
    sources = pq.read_metadata(folder / "part-00001.parquet").row_group(0).column(DATA.names.index("src"))
    content[(sources.dictionary_page_offset or sources.data_page_offset) + sources.total_compressed_size - 1] ^= 1
    (folder / "part-00001.parquet").write_bytes(content)
    response = application(tmp_path).test_client().get("/rows?q=dog")
    assert (response.status_code, "part-00001.parquet is missing or damaged" in response.text) == (503, True)


LETTERS = st.text("aAsSßkKéÉσςΣяЯрР猫 .", max_size=12)


@given(st.lists(st.none() | LETTERS, min_size=1), LETTERS.filter(bool), st.integers(0, 2))
@example(["as", "s", None, "kA", "Ss", "ass"], "ASS", 1)  # It must not run on into the next text.
@example(["Рa", "Ѡa", "Ѐa"], "рA", 0)  # All three have the bits that р and Р share.
def test_a_phrase_is_found_where_arrow_alone_finds_it(texts, phrase, skipped):
    texts = pa.array(texts, pa.string())[skipped:]
    alone = pa.compute.match_substring(texts, phrase, ignore_case=True).fill_null(False)
    with mock.patch.object(phrases, "_BLOCK", 16):
        assert np.array_equal(phrases.Phrase(phrase).within(texts), alone)


@pytest.mark.slow
def test_searching_a_growing_dataset_in_a_browser(tmp_path):
    expect.set_options(timeout=60_000)
    write(tmp_path, lambda shard: shard.number == 1 and shard.pair == "en-de")
    with browser.chromium() as chromium, browser.dashboard(tmp_path) as home, browser.tab(chromium, home) as page:
        overview = page.context.new_page()
        overview.goto(home)
        overview.locator("#funnel a").last.focus()
        focused = overview.evaluate_handle("document.activeElement")
        page.goto(home + "rows")
        word = page.locator("article [tabindex]").first.element_handle()
        page.get_by_label("Find").fill("half typed")
        word.focus()

        write(tmp_path)
        expect(page.locator("#count")).to_have_text(f"{len(expected())} rows")
        expect(page.locator("#show option").first).to_have_text(f"kept ({len(expected())})")
        expect(page.locator("article h2 a")).to_have_text(expected()[:20])
        expect(page.get_by_label("Find")).to_have_value("half typed")
        expect(overview.locator("#state")).to_contain_text("complete")
        for element in word, focused:
            assert element.evaluate("one => one === document.activeElement")

        page.get_by_label("Find").fill(SCRIPT)
        page.get_by_label("With a major error").check()
        page.get_by_label("Sort").select_option("score")
        page.get_by_role("button", name="Search").click()
        page.wait_for_url(re.compile(r"/rows\?q=%3Cscript[^&]*&sort=score&show=kept&major=on$"))
        ids = expected(lambda row: SCRIPT in str(row) and "major" in str(row["error_spans"]), sort="score")[:20]
        expect(page.locator("article h2 a")).to_have_text(ids)
        browser.assert_inert(page)
        page.go_back()
        expect(page.locator("article h2 a")).to_have_text(expected()[:20])
        expect(page.get_by_label("Find")).to_have_value("")
        expect(page.get_by_label("Sort")).to_have_value("")
        expect(page.get_by_label("With a major error")).not_to_be_checked()

        for path in "rows?q=en-ar/1/2", "rows?show=mt_loop&pair=en-ar", "report", "no/such/page":
            page.goto(home + path)
            browser.assert_accessible(page)
        page.get_by_role("link", name="the overview").click()
        expect(page.locator("#funnel")).to_be_visible()
