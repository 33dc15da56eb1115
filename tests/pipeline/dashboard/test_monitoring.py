"""A live build, watched by a real Prometheus server and in a browser."""

import json
import math
import re
import shutil
import subprocess
from contextlib import contextmanager
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml
from playwright.sync_api import expect

from tests import browser, rig
from tests.browser import IMAGE, SCRIPT
from tests.trivial import corpus
from wordqe.pipeline.status import status

DEPLOY = rig.ROOT / "deploy"
ROWS = 7_000
needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="prometheus or promtool is not on PATH"
)


@contextmanager
def live_build(folder):
    """It goes on for minutes, or until `driver.end()`. Lines 6 and 7 are hostile; the second repeats the first."""
    source, out = corpus(folder / "a.tsv", ROWS, edit=dict.fromkeys((6, 7), f"{SCRIPT} {IMAGE}")), folder / "out"
    arguments = source, "--pair", "en-de", "--out", out, "--shard-size", 70, "--workers", 1, "--max-gpu-hours", 5
    with rig.Driver(*arguments, seconds=2, on_gpu=True) as driver:
        try:
            driver.reach(out, 1)
            with browser.dashboard(out) as home:
                yield driver, out, home
        finally:
            # Unlike a kill, this lets it take its Ray down.
            driver.process.terminate()
            driver.process.wait()


def fetch(url):
    with build_opener(ProxyHandler({})).open(url) as response:
        return response.read()


@contextmanager
def prometheus(folder, target):
    """Runs the shipped configuration, but for its target and pace. Yields a function that asks its API."""
    config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
    config["global"] = dict.fromkeys(config["global"], "1s")
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [target]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(DEPLOY / "alerts.yml", folder)
    address = f"127.0.0.1:{rig.free_port()}"

    def ask(path, **query):
        try:
            return json.loads(fetch(f"http://{address}/api/v1/{path}?{urlencode(query)}"))["data"]
        except URLError:
            return {"result": []}

    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"
    with subprocess.Popen(["prometheus", *flags, "--log.level=error"], cwd=folder) as process:
        try:
            yield ask
        finally:
            process.kill()


@needs_prometheus
def test_promtool_accepts_the_files_and_every_alert_fires():
    subprocess.run(["promtool", "check", "config", DEPLOY / "prometheus.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", cases := rig.ROOT / "tests" / "alerts.yml"], check=True)
    alerts = [set(re.findall(r"Wordqe\w+", file.read_text())) for file in (cases, DEPLOY / "alerts.yml")]
    assert alerts[0] == alerts[1]


@needs_prometheus
def test_prometheus_scrapes_a_live_build_and_answers_every_query(tmp_path):
    grafana = json.loads((DEPLOY / "grafana.json").read_text())
    queries = [target["expr"] for panel in grafana["panels"] for target in panel["targets"]]
    queries += set(re.findall(r"wordqe_\w+", (DEPLOY / "alerts.yml").read_text()))
    with live_build(tmp_path) as (driver, out, home), prometheus(tmp_path, target := home.split("/")[2]) as ask:

        def values(query):
            return [float(one["value"][1]) for one in ask("query", query=query.replace("$build", target))["result"]]

        rig.wait_until(lambda: values('wordqe_eta_seconds and on () wordqe_state{state="running"} == 1'), 120)
        assert [query for query in queries if not any(map(math.isfinite, values(query)))] == []
        assert ask("label/instance/values", **{"match[]": "wordqe_state"}) == [target]
        assert values("wordqe_budget_seconds") == [5 * 3600]
        assert 0 < values("wordqe_rows_kept")[0] < 6_000
        subprocess.run(["promtool", "check", "metrics"], input=fetch(home + "metrics"), check=True)

        assert driver.end()[0] == 0
        rig.wait_until(lambda: values('wordqe_state{state="complete"} == 1 and on () sum(wordqe_workers) == 0'), 60)
        assert values("wordqe_rows_kept") + values("sum(wordqe_rows_rejected)") == [6_000, 1_000]
        assert values('wordqe_held_seconds{kind="gpu"}') == pytest.approx([status(out).gpu_hours * 3600], rel=0.01)
        assert {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}


def test_the_page_follows_a_build_to_its_end(tmp_path):
    expect.set_options(timeout=60_000)
    with browser.chromium() as chromium, browser.tab(chromium, "http://127.0.0.1:") as page:
        with live_build(tmp_path) as (driver, _, home):
            for show in ("kept", "duplicate"):
                page.goto(f"{home}rows?show={show}")
                expect(page.get_by_text(f"{SCRIPT} {IMAGE} 6", exact=True)).to_be_visible()
                browser.assert_inert(page)

            page.goto(home)
            expect(page.locator("#state")).to_contain_text("running")
            expect(page.locator("#tiles")).to_contain_text(re.compile(r"rows a second.*projected.*Budget 5", re.S))
            expect(page.locator("#workers")).to_contain_text("en-de/part-000")
            expect(page.locator("#throughput .area")).to_be_visible()
            expect(page.locator("#pairs figure svg")).to_have_count(3)
            page.set_viewport_size({"width": 340, "height": 700})
            browser.assert_fits(page)

            page.locator("#funnel a").focus()
            assert driver.end()[0] == 0
            expect(page.locator("#state")).to_contain_text("complete")
            expect(page.locator("#funnel")).to_contain_text(
                re.compile(r"7,000\s*duplicate−1,00014.3%.*Kept6,000", re.S)
            )
            expect(page.locator("#funnel a")).to_be_focused()
            expect(page.locator("#workers")).to_be_empty()
            expect(page.locator("#stale")).to_be_hidden()
        expect(page.locator("#stale")).to_be_visible()
