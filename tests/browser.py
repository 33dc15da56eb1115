"""Headless Chromium, kept off the network, and the dashboard as a process."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

SCRIPT = "<script>window.hacked=1</script>"
IMAGE = '"><img/src=x/onerror=window.hacked=1>'
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser:
        yield browser


@contextmanager
def tab(browser, home):
    """A page that fails its test on a script error, a refusal by its policy, or a request outside `home`."""
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda note: "Content Security Policy" in note.text and faults.append(note.text))
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
        yield page
    assert faults == []


@contextmanager
def dashboard(folder):
    """Yields its address. It must end quietly when told to."""
    command = [Path(sys.executable).with_name("wordqe"), "dashboard", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http"), address
            yield address
        finally:
            process.terminate()
        assert (process.stdout.read(), process.wait()) == ("", 0)


def assert_inert(page):
    assert page.evaluate("[window.hacked ?? 0, document.scripts.length, document.images.length]") == [0, 1, 0]


def assert_accessible(page):
    """axe-core finds nothing at all, in light or in dark."""
    for scheme in "dark", "light":
        page.emulate_media(color_scheme=scheme)
        found = Axe().run(page).response["violations"]
        assert not found, [
            (one["id"], one["impact"], [node["html"][:200] for node in one["nodes"][:3]]) for one in found
        ]


def assert_fits(page):
    sticking_out = """() => {
        const {scrollWidth, clientWidth: room} = document.documentElement;
        const out = [...document.querySelectorAll("body *")].filter(one => one.getBoundingClientRect().right > room);
        return scrollWidth > room ? [scrollWidth, ...out.slice(0, 5).map(one => one.outerHTML.slice(0, 150))] : [];
    }"""
    assert not (found := page.evaluate(sticking_out)), found
