"""How soon the post-editor's page is usable in Chromium, and how long its keys take.

    python -m benchmarks.post_editing FOLDER [--rows 2000 20000] [--runs 3]

It writes the pages into FOLDER. The rows are real pairs of news, with random tags and an alignment for every word.
"""

import argparse
import statistics
import time
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.search import news_pairs
from tests import browser
from wordqe.workers.pages.post_editing import write_page
from wordqe.workers.text.words import spans_of

PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
# A name, what has the focus first, and the keys.
KEYS = [
    ("Tab", None, ["Tab"] * 15),
    ("next and previous error, over a page's end", "#rows article:last-child a", [*"n" * 15, *"p" * 15]),
    ("next page", "[data-turn='1']", ["Enter"] * 5),
    ("sorting", "[name=sort]", ["ArrowDown"] * 2),
    ("filtering", "[name=show]", ["ArrowDown", "ArrowDown", "ArrowUp", "ArrowUp"]),
    ("typing in Find", "[name=q]", [*"Regierung", *["Backspace"] * 9]),
    ("alignment lines", "#lines", ["Space"] * 2),
]


def predictions():
    random = np.random.default_rng(0)
    for line, texts in enumerate(news_pairs(), 1):
        row = {"line": line, "pair": "en-de", "score": random.random()}
        for side, prefix, text in zip(("src", "mt"), ("source_", ""), texts, strict=True):
            words, chances = text.split(), random.random(len(text.split()))
            row |= {side: text, f"{side}_words": words, f"{side}_spans": spans_of(text, words)}
            row |= {
                f"{prefix}ok_prob": chances.tolist(),
                f"{prefix}tags": np.where(chances < 0.15, "BAD", "OK").tolist(),
            }
        sources, words = len(row["src_words"]), len(row["mt_words"])
        errors = [span for span, chance in zip(row["mt_spans"], row["ok_prob"], strict=True) if chance < 0.03]
        yield row | {
            "gap_tags": np.where(random.random(words + 1) < 0.03, "BAD", "OK").tolist(),
            "alignment": [(word * sources // words, word) for word in range(words)],
            "error_spans": [{"start": start, "stop": stop, "severity": "major"} for start, stop in errors],
        }


def timed(page, session, action):
    """The seconds until the next frame is painted, and those of CPU in the page's own thread."""

    def cpu():
        return next(
            one["value"] for one in session.send("Performance.getMetrics")["metrics"] if one["name"] == "ThreadTime"
        )

    used, began = cpu(), time.perf_counter()
    action()
    page.evaluate(PAINTED)
    return time.perf_counter() - began, cpu() - used


def measure(chromium, path, runs):
    found = {}
    for _ in range(runs):
        with browser.tab(chromium, path.as_uri()) as page:
            (session := page.context.new_cdp_session(page)).send("Performance.enable")
            found.setdefault("opening", []).append(timed(page, session, partial(page.goto, path.as_uri())))
            assert page.locator("article").count()
            for name, focused, keys in KEYS:
                if focused:
                    page.locator(focused).first.focus()
                for key in keys:
                    found.setdefault(name, []).append(timed(page, session, partial(page.keyboard.press, key)))
    for name, times in found.items():
        wall, cpu = 1000 * np.array(times).T
        print(
            f"  {name:44}median {statistics.median(wall):4.0f} ms, at most {max(wall):4.0f}; CPU at most {max(cpu):.0f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000, 20_000])
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    with browser.chromium() as chromium:
        for count in given.rows:
            path, began = given.folder.resolve() / f"{count}.html", time.process_time()
            write_page(islice(predictions(), count), path)
            print(f"{count:,} rows: {path.stat().st_size / 1e6:.1f} MB, made in {time.process_time() - began:.1f} s")
            measure(chromium, path, given.runs)


if __name__ == "__main__":
    main()
