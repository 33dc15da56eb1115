"""The time and the peak memory of `evaluate`, on generated JSON Lines with tags, spans and scores.

python -m benchmarks.evaluate --rows 500000
"""

import argparse
import json
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from wordqe.pipeline.evaluate import evaluate

WORDS, WIDTH = 25, 6  # of a sentence, and of a word with its space


def generate(path: Path, rows: int, seed: int) -> Path:
    random = np.random.default_rng(seed)
    with path.open("w") as file:
        for row in range(rows):
            soft = random.random(WORDS) ** 0.3
            bad = np.flatnonzero(soft <= 0.5).tolist()
            record = {
                "mt": " ".join(f"{(row + at) % 99_991:05}" for at in range(WORDS)),
                "tags": (soft > 0.5).tolist(),
                "ok_prob": soft.round(7).tolist(),
                "error_spans": [{"start": WIDTH * at, "stop": WIDTH * (at + 1) - 1, "severity": "minor"} for at in bad],
                "score": soft.mean(),
            }
            file.write(f"{json.dumps(record)}\n")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    rows = parser.parse_args().rows
    with TemporaryDirectory() as folder:
        gold, system = (generate(Path(folder, f"{seed}.jsonl"), rows, seed) for seed in range(2))
        before, start = peak(), time.process_time()
        evaluate(gold, [system])
    print(f"{rows:,} rows: {time.process_time() - start:.1f} CPU-seconds, peak {peak()} MiB, {before} of them before")


def peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


if __name__ == "__main__":
    main()
