"""How busy a whole build keeps a device of a given speed, on so many cores: `python -m benchmarks.text.feeding`.

Reading, Ray, text work and Parquet are real. The device is a clock, fed as finely as a GPU is.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed.workload import read_pairs, spliced
from wordqe.pipeline.build import build
from wordqe.schemas.recipe import Recipe, Resources

from .timed import MODELS, NEWS, TimedStages, m2m100_tokenizer, write_outputs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=2, help="for everything, the driver and Ray included")
    parser.add_argument("--rate", type=float, default=3000, help="the device's pairs a second")
    parser.add_argument("--pairs", type=int, default=200_000)
    given = parser.parse_args()
    os.sched_setaffinity(0, cores := sorted(os.sched_getaffinity(0))[: given.cores])
    with tempfile.TemporaryDirectory() as name:
        folder, sides = Path(name), spliced(*read_pairs(*NEWS), given.pairs)
        inputs = [folder / f"corpus.{language}" for language in ("en", "de")]
        for path, lines in zip(inputs, sides, strict=True):
            path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
        translator = m2m100_tokenizer(folder / "translator")
        stages = TimedStages(write_outputs(folder / "outputs", translator, sides[1]), given.rate, folder / "log")
        choices = MODELS | {"translator": str(translator), "threshold": 0.37, "language_filter": True}
        recipe = Recipe(pairs={"en-de": {"inputs": [*map(str, inputs)]}}, **choices)
        manifest = build(recipe, folder / "out", Resources(workers=1), check=False, quiet=True, stages=stages)
        starts, stops, busy = np.loadtxt(stages.log).T
    seconds = stops.max() - starts.min()
    print(f"{given.pairs:,} pairs in {manifest.shards_done} shards; cores: {len(cores)}")
    print(f"From the device's first work to its last: {seconds:.1f} s, {given.pairs / seconds:,.0f} pairs a second")
    print(f"It was busy for {busy.sum() / seconds:.1%} of that time")


if __name__ == "__main__":
    main()
