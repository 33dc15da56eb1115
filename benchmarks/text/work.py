"""The processor time of all of a worker's text work for a pair, from cold caches: `python -m benchmarks.text.work`.

It counts the worker and its child processes, while shards go through every stage with a device that takes no time.
"""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from benchmarks.speed.workload import read_pairs, settings_for
from wordqe.schemas.columns import STAGED
from wordqe.workers.dataset import parts

from .timed import DATA, MODELS, NEWS, TimedStages, m2m100_tokenizer, write_outputs

_ENGLISH = DATA / "ntrex" / "newstest2019-src.eng.txt"
CORPORA = {
    "de": ("News", NEWS),
    "zh": ("NTREX", [_ENGLISH, DATA / "ntrex" / "newstest2019-ref.zho-CN.txt"]),
    "ja": ("NTREX", [_ENGLISH, DATA / "ntrex" / "newstest2019-ref.jpn.txt"]),
}
_SHARD = 10_000


def core_seconds():
    children = psutil.Process().children(recursive=True)
    return np.array([time.process_time(), sum(sum(child.cpu_times()[:2]) for child in children)])


def measure(language, translator, cores):
    name, files = CORPORA[language]
    sources, references = read_pairs(*files)
    lines = np.arange(len(sources)) + 1
    rows = pa.table([lines.astype(str), [name] * len(lines), lines, sources, references], schema=STAGED)
    settings = settings_for(("en", language), MODELS | {"translator": str(translator)}, "bf16")
    settings = settings.model_copy(update={"language_filter": True})
    stages = TimedStages(write_outputs(translator.parent / "outputs", translator, references))
    with closing(stages.worker(cores)) as worker:
        # A segmenter's dictionary is loaded once, by the first sentence that needs it.
        worker.process(rows[: worker.pool.processes], settings)
        began = core_seconds()
        results = [worker.process(rows[first : first + _SHARD], settings) for first in range(0, len(rows), _SHARD)]
        worked = core_seconds()
        for result in results:
            parts.encode(result.data), parts.encode(result.rejects)
        (own, children), written = (1000 * took / len(rows) for took in (worked - began, core_seconds() - worked))
    kept = sum(len(result.data) for result in results)
    figures = f"{own + children:.3f} | {own:.3f} | {written.sum():.3f}"
    print(f"| {name}, en-{language} | {len(rows):,} | {kept:,} | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("languages", nargs="*", default=CORPORA, help=f"of {', '.join(CORPORA)}")
    parser.add_argument("--cores", type=int, default=1, help="each has a child process, with caches of its own")
    given = parser.parse_args()
    print("| Core-milliseconds a pair | Pairs | Kept | Text work | Of it, in the worker itself | Parquet, besides |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        translator = m2m100_tokenizer(Path(folder, "translator"))
        for language in given.languages:
            measure(language, translator, given.cores)


if __name__ == "__main__":
    main()
