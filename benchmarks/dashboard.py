"""How long the dashboard takes to start, and its views to load in Chromium: `python -m benchmarks.dashboard DIR`."""

import statistics
import sys
import time
from collections import defaultdict

from tests import browser

RUNS = 5
VIEWS = {"first view": "", "the same again": "", "first page of rows": "rows", "last page": "rows?page=999999999"}


def main(folder):
    seconds = defaultdict(list)
    with browser.chromium() as chromium:
        for _ in range(RUNS):
            with browser.tab(chromium, "http://127.0.0.1:") as page:
                began = time.perf_counter()
                with browser.dashboard(folder) as home:
                    seconds["start"].append(time.perf_counter() - began)
                    for name, path in VIEWS.items():
                        began = time.perf_counter()
                        assert page.goto(home + path).ok
                        seconds[name].append(time.perf_counter() - began)
    seconds["start and first view"] = [*map(sum, zip(seconds["start"], seconds["first view"], strict=True))]
    for name, times in seconds.items():
        print(f"{name:22}median {statistics.median(times):.2f} s, at most {max(times):.2f} s")


if __name__ == "__main__":
    main(sys.argv[1])
