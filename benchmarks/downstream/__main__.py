"""Builds by each recipe, trains the same small estimator on each, and prints how well it agrees with people.

The same command resumes. Choose with --dev, which reads no test set. docs/recipes.md has the method and the figures.
"""

import argparse
import logging
import sys
from pathlib import Path

import numpy as np

from .trials import ROOT, SETS_OF, TUNING, Bench, Trial

RIVALS = "paper", "best"
PARTS = {
    "synthetic": [*map(Trial, (*RIVALS, "TER")), Trial("sample", 2000)],
    "tuned": [Trial(recipe, 30_000, tagged) for tagged in TUNING for recipe in (None, *RIVALS)],
    "rows": [Trial(recipe, rows) for rows in (2000, 8000, 30_000) for recipe in RIVALS],
    "pair": [Trial(recipe, 1800, pair="en-ro") for recipe in RIVALS],
}
# Past this many rows, a training on a build has one seed.
_MOST_ROWS_FOR_SEEDS = 8000


def cell(values):
    """The mean over seeds, and their standard deviation."""
    return f"{np.mean(values):.3f}" + (f" ± {np.std(values, ddof=1):.3f}" if len(values) > 1 else "")


def row(bench, trial, seeds, test):
    seeds = seeds if trial.tagged or trial.rows <= _MOST_ROWS_FOR_SEEDS else seeds[:1]
    found, names = [bench.figures(trial._replace(seed=seed), test) for seed in seeds], SETS_OF[trial.pair]
    rows, seconds = bench.built(trial) if trial.recipe else (0, 0)
    cells = {"Recipe": trial.recipe or "none", "Rows": f"{rows:,}"}
    cells |= {"Tagged rows": f"{trial.tagged:,}", "Seeds": str(len(seeds))}
    cells["Mean MCC"] = cell([np.mean([one[name]["MCC"] for name in names]) for one in found])
    cells |= {f"{name} {key}": cell([one[name][key] for one in found]) for name in names for key in found[0][name]}
    return cells | {"Seconds to build 1,000 rows": f"{seconds:.0f}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=[*PARTS], metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, default=ROOT / "out" / "downstream")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--layers", type=int, default=6, help="of MiniLM's 12")
    parser.add_argument("--dev", action="store_true", help="score on the dev sets")
    given = parser.parse_args()
    if unknown := {*given.parts} - {*PARTS}:
        parser.error(f"{min(unknown)} is not one of {', '.join(PARTS)}")
    logging.basicConfig(format="%(message)s", stream=sys.stderr)
    logging.getLogger("wordqe").setLevel(logging.INFO)
    bench, trials = Bench(given.out, given.layers), dict.fromkeys(one for part in given.parts for one in PARTS[part])
    rows = [(trial.pair, row(bench, trial, given.seeds, not given.dev)) for trial in trials]
    print("`own` is at the threshold that `train` delivered; the other figures are at each dev set's best.")
    for pair in dict(rows):
        table = [cells for built, cells in rows if built == pair]
        print(f"\nBuilt from {pair}:\n")
        for line in [table[0], ["---"] * len(table[0]), *(cells.values() for cells in table)]:
            print("|", " | ".join(line), "|")


if __name__ == "__main__":
    main()
