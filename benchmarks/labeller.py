"""The time that a loaded `Labeller` takes for one row, and what labelling in windows costs in agreement with people.

python -m benchmarks.labeller [speed|windows] [DATA] [--encoder MODEL] [--rows N]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from wordqe.pipeline.label import Labeller
from wordqe.schemas.thresholds import OK_PROB_CUT
from wordqe.workers.evaluation.tag_files import read_tagged

TEXTS = ("src", "mt", "ref")


def speed(sentences, options):
    labeller = Labeller("en-de", encoder=options.encoder)
    rows = [[one.text(name) for name in TEXTS] for one in sentences[:: len(sentences) // options.rows]]
    labeller(rows[:3])
    times = []
    for row in rows[3:]:
        began = time.perf_counter(), time.process_time()
        assert labeller([row])["reason"].null_count
        times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
    (wall, cpu), words = 1000 * np.array(times).T, np.mean([len(row[1].split()) for row in rows])
    print(f"{len(wall)} rows of {words:.0f} MT words: median {np.median(wall):.0f} ms ({np.median(cpu):.0f} of CPU),")
    print(f"95th percentile {np.percentile(wall, 95):.0f} ms, longest {wall.max():.0f} ms")


def windows(sentences, options):
    """Joins neighbouring sentences into ever longer rows. In the last of them, each MT lacks its first third."""
    labeller = Labeller("en-de", encoder=options.encoder, pretokenized=True)
    sentences = [*{one.group: one for one in sentences}.values()][: options.rows]
    print("sentences a row, left out of the MT, rows, MCC of ot_ok, MCC of ok_prob, AUC of ok_prob")
    for size, omitted in (1, 0), (3, 0), (24, 0), (24, 8):
        groups = [sentences[at : at + size] for at in range(0, len(sentences), size)]
        rows = [
            [" ".join(word for one in group[omitted * (name == "mt") :] for word in one.words[name]) for name in TEXTS]
            for group in groups
        ]
        labels = labeller(rows)
        assert labels["reason"].null_count == len(rows)
        gold = [tag for group in groups for one in group[omitted:] for tag in one.tags["mt"]]
        ot, chances = (np.array(labels[name].combine_chunks().flatten()) for name in ("ot_ok", "ok_prob"))
        figures = (
            matthews_corrcoef(gold, ot),
            matthews_corrcoef(gold, chances > OK_PROB_CUT),
            roc_auc_score(gold, chances),
        )
        print(size, omitted, len(rows), *(f"{figure:.3f}" for figure in figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="?", choices=["speed", "windows"], default="speed")
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--encoder", default="FacebookAI/xlm-roberta-base")
    parser.add_argument("--rows", type=int, default=240)
    options = parser.parse_args()
    sentences = read_tagged(options.data / "human-labelled" / "ted-en-de.jsonl")
    {"speed": speed, "windows": windows}[options.what](sentences, options)


if __name__ == "__main__":
    main()
