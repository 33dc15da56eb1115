"""The time and the memory that `wordqe derive` takes on many rows.

python -m benchmarks.derive FOLDER [--rows 4000000]

The dataset is made in FOLDER if it isn't there. Its shard holds 10,000 rows of MLQE-PE en-de, with their words and
TER's tags, and random soft labels and similarities. The shard is repeated, with other lines and sources each time.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wordqe.pipeline.output.commits import save_manifest
from wordqe.schemas.columns import DATA, REJECTS, with_columns
from wordqe.schemas.manifest import CommitRecord, InputRecord, Manifest
from wordqe.workers.dataset import parts
from wordqe.workers.dataset.histograms import histograms
from wordqe.workers.dataset.store import Store, in_threads
from wordqe.workers.evaluation.tag_files import read_tagged
from wordqe.workers.labels.edits import ter_columns
from wordqe.workers.labels.spans import with_spans
from wordqe.workers.text.lists import lengths_of, lists_of
from wordqe.workers.text.words import at_spaces

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"
TEST_SET = SHARED / "ntrex" / "newstest2019-src.eng.txt"
CASES = {
    "threshold": ["--threshold", "0.5"],
    "filter": ["--min-similarity", "0.75"],
    "dev": ["--dev", "1000"],
    "sample": ["--sample", "400000"],
    "all": ["--threshold", "0.5", "--min-similarity", "0.75", "--dev", "1000", "--exclude", TEST_SET],
}
# The process tells its own peak, since the one that its parent is told starts from the parent's.
_RUN = """
import atexit; from wordqe.pipeline.cli import main
atexit.register(lambda: print(open('/proc/self/status').read())); main()
"""


def shard_rows() -> pa.Table:
    sets = sorted(SHARED.glob("mlqe-pe/*/en-de-*"))
    sentences = [one for path in sets for one in read_tagged(path, pair="en-de") if "ref" in one.words]
    sentences += sentences[: 10_000 - len(sentences)]
    words = {side: pa.array([one.words[side] for one in sentences]) for side in ("src", "mt", "ref")}
    texts = {side: pc.binary_join(column, " ") for side, column in words.items()}
    counts, random = lengths_of(words["mt"]), np.random.default_rng(0)
    soft, chance, likelihood = random.beta(4, 1, (3, counts.sum())).astype(np.float32)
    index = (random.random(counts.sum()) * lengths_of(words["ref"]).repeat(counts)).astype(np.int16)
    flat = {"ot_soft": soft, "ot_ok": soft > 0.3, "ot_ref_index": index, "ok_prob": chance}
    flat["mt_logprob"] = np.log(likelihood)
    same = {"input": "a.tsv", "src_lang": "en", "tgt_lang": "de", "system": "people"}
    columns = texts | {f"{side}_words": column for side, column in words.items()}
    columns |= ter_columns(words["mt"], words["ref"]) | {name: lists_of(one, counts) for name, one in flat.items()}
    columns |= {name: pa.repeat(value, len(counts)) for name, value in same.items()}
    columns |= {"mt_spans": at_spaces(texts["mt"].to_pylist()), "similarity": random.uniform(0.7, 1, len(counts))}
    return with_spans(pa.table(columns))


def make(folder: Path, count: int) -> None:
    store, rows = Store(folder), shard_rows()
    manifest = Manifest.model_validate_json((ROOT / "tests/earlier/format-1/built/manifest.json").read_text())
    manifest.format_version, manifest.runs, pair = 2, {}, manifest.pairs["en-de"]
    pair.fingerprint = pair.fingerprint.model_copy(update={"shard_size": len(rows), "min_similarity": 0.7})
    pair.inputs = [InputRecord(name="a.tsv", digest="", rows=count - count % len(rows))]
    pair.commits, pair.histograms, pair.counted = {}, None, set()

    def write(shard):
        lines = pa.array(np.arange(len(rows)) + 1 + shard.number * len(rows))
        ids = pc.binary_join_element_wise("en-de/1/", lines.cast(pa.string()), "")
        sources = pc.binary_join_element_wise(rows["src"], str(shard.number), " ")
        data = with_columns(rows, id=ids, line=lines, src=sources).select(DATA.names).cast(DATA)
        files = {}
        for kind, table in ("data", data), ("rejects", REJECTS.empty_table()):
            store.write(shard.path(kind), content := parts.encode(table))
            files[kind] = parts.describe(content, len(table))
        counted = histograms(data, REJECTS.empty_table())
        return CommitRecord(**files, reasons={}, seconds={}, device="", on_gpu=False, finished=0, histograms=counted)

    for number, record in enumerate(in_threads(write, manifest.shards(), 2)):
        pair.add(number, record)
    save_manifest(store, manifest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=[*CASES])
    given = parser.parse_args()
    source, out = given.folder / "built", given.folder / "derived"
    if not source.exists():
        make(source, given.rows)
    rows = Manifest.model_validate_json((source / "manifest.json").read_text()).rows_kept
    for name in given.cases:
        shutil.rmtree(out, ignore_errors=True)
        began, before = time.perf_counter(), os.times()
        command = [sys.executable, "-c", _RUN, "derive", source, "--out", out, *CASES[name]]
        said = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        cpu, took = sum(os.times()[2:4]) - sum(before[2:4]), time.perf_counter() - began
        peak = int(said.partition("VmHWM:")[2].split()[0]) / 1024
        size = sum(file.stat().st_size for file in out.rglob("*.parquet")) / 1e6
        print(f"{name}: {rows / took:,.0f} rows/s; {took:.1f} s, {cpu:.1f} s of CPU, {peak:.0f} MiB; {size:,.0f} MB")
    shutil.rmtree(out, ignore_errors=True)


if __name__ == "__main__":
    main()
