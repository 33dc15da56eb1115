"""How many shards a second one driver stages, schedules and commits, when the models take no time.

python -m benchmarks.scheduling [--shards 4000] [--rows 20] [--workers 2]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.rig import ROOT
from tests.trivial import TrivialStages, corpus
from wordqe.pipeline.build import build
from wordqe.pipeline.verify import verify
from wordqe.schemas.recipe import Recipe, Resources


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=4000)
    parser.add_argument("--rows", type=int, default=20, help="in a shard; with few, the driver is what is timed")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--gpu-rate", type=float, default=1800, help="pairs a second that a GPU is taken to do")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source, out = corpus(Path(folder, "corpus.tsv"), given.shards * given.rows), Path(folder, "out")
        recipe = Recipe(pairs={"en-de": {"inputs": [source]}}, shard_size=given.rows)
        began, cpu = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF)
        manifest = build(recipe, out, Resources(workers=given.workers), quiet=True, stages=TrivialStages(lanes=3))
        whole, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF)
        assert manifest.shards_done == given.shards
        rate, cpu = given.shards / whole, used.ru_utime + used.ru_stime - cpu.ru_utime - cpu.ru_stime
        print(f"{given.shards:,} shards of {given.rows:,} rows in {whole:.1f} s, with Ray's start and stop")
        print(f"{rate:.1f} shards/s; {1000 * cpu / given.shards:.1f} ms of the driver's CPU for each")
        print(
            f"that feeds {rate * 10_000 / given.gpu_rate:,.0f} GPUs at {given.gpu_rate:,.0f} pairs/s and 10,000 a shard"
        )

        command = ["wordqe", "build", source, "--pair", "en-de", "--out", out, "--shard-size", str(given.rows)]
        command[0] = Path(sys.executable).with_name("wordqe")
        began = time.perf_counter()
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
        assert "Nothing is left to build" in done.stderr
        print(
            f"`wordqe build` again, with its imports and the reading of its input: {time.perf_counter() - began:.1f} s"
        )
        assert verify(out).problems == []


if __name__ == "__main__":
    main()
