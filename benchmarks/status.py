"""How long `wordqe status --json` takes, as a new process, on a build of many shards: running, killed and complete.

python -m benchmarks.status [--shards 4000] [--out DIR]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests import rig
from tests.trivial import corpus
from wordqe.pipeline.status import status

ROWS, REPEATS = 20, 3


def measure(out, state):
    command, seconds = [Path(sys.executable).with_name("wordqe"), "status", out, "--json"], []
    for _ in range(REPEATS):
        began = time.perf_counter()
        found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        seconds.append(time.perf_counter() - began)
        assert found["state"] == state, found["state"]
    status(out)
    began = time.perf_counter()
    status(out)
    again = 1000 * (time.perf_counter() - began)
    print(f"{state}, {found['shards_done']:,} shards done: {max(seconds):.2f} s at worst; a later call {again:.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=4000)
    parser.add_argument("--out", type=Path, help="keep the dataset here")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source, out = corpus(Path(folder, "corpus.tsv"), given.shards * ROWS), given.out or Path(folder, "out")
        arguments = [source, "--pair", "en-de", "--out", out, "--shard-size", ROWS, "--workers", 2]
        with rig.Driver(*arguments, seconds=1, lanes=3) as driver:
            # Shards take no time until nearly all are done, and then a second each.
            (driver.traps / "hurry").touch()
            last = out / f"_work/commits/pair=en-de/part-{given.shards - 150:05d}.json"
            driver.until(last.exists)
            (driver.traps / "hurry").unlink()
            measure(out, "running")
        measure(out, "interrupted")
        with rig.Driver(*arguments, lanes=3) as driver:
            assert driver.end()[0] == 0
        measure(out, "complete")
        print(f"manifest.json has {(out / 'manifest.json').stat().st_size / given.shards:,.0f} bytes for each shard")


if __name__ == "__main__":
    main()
