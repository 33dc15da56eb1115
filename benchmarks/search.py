"""How long the dashboard takes to find rows in a large dataset, and in how much memory.

    python -m benchmarks.search FOLDER [--rows 4000000] [--times 1 10] [--only 'worst first']

It first writes the dataset, unless FOLDER has it. Each shard is another draw from 30,244 real pairs of news. The MT is
the reference in another order, and the labels are random. With `--times 10`, each file is linked ten times.
"""

import argparse
import lzma
import os
import re
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
import pyarrow as pa

from tests import browser
from wordqe.schemas.columns import DATA, REJECTS, with_columns
from wordqe.schemas.manifest import Commit, Fingerprint, InputRecord, Manifest, PairRecord
from wordqe.schemas.settings import Model
from wordqe.workers.dataset import parts
from wordqe.workers.dataset.store import Store
from wordqe.workers.labels.spans import with_spans
from wordqe.workers.text.words import spans_of

NEWS = Path(__file__).resolve().parents[2] / "shared" / "data" / "news"
KEPT, REJECTED = 10_000, 400
# Three of each, since the dashboard remembers a query's answer.
QUERIES = {
    "a row by id": [{"q": f"en-de/1/{line}"} for line in (77, 2_000_001, 3_999_999)],
    "an id that no row has": [{"q": f"en-de/9/{line}"} for line in (77, 2_000_001, 3_999_999)],
    "a rare word": [{"q": word} for word in ("giraffe", "Überschwemmung", "antarctica")],
    "a word in another script": [{"q": word} for word in ("Москва", "Αθήνα", "北京")],
    "a common word": [{"q": word} for word in ("the", "und", "für")],
    "a phrase that no row has": [{"q": text} for text in ("the same old zebra", "ein Känguru", "no such thing as tea")],
    "worst first": [{"sort": "score", "max_score": most} for most in ("", 2, 3)],
    "worst first, with a major error": [{"sort": "score", "major": "on", "max_score": most} for most in ("", 2, 3)],
    "a word, worst first": [{"q": word, "sort": "score"} for word in ("police", "Regierung", "price")],
}


def news_pairs():
    files = (NEWS / f"newstest2008-2018.{side}.xz" for side in ("en", "de"))
    return zip(*(lzma.decompress(file.read_bytes()).decode().split("\n")[:-1] for file in files), strict=True)


def news():
    """Each pair as a row of a dataset."""
    random, rows = np.random.default_rng(0), []
    for src, ref in news_pairs():
        count = len(words := ref.split())
        mt = " ".join(words := words[count // 2 :] + words[: count // 2])
        soft, ok = random.random(count), random.random(2 * count + 1) < 0.8
        rows.append(
            {"input": "news.tsv", "src_lang": "en", "tgt_lang": "de", "system": "a translator beam 5"}
            | {"src": src, "mt": mt, "ref": ref, "src_words": src.split(), "mt_words": words, "ref_words": ref.split()}
            | {"mt_spans": spans_of(mt, words), "similarity": random.uniform(0.7, 1), "ot_soft": soft}
            | {"ot_ok": soft > 0.3, "ot_ref_index": random.permutation(count), "ok_prob": random.beta(3, 1, count)}
            | {"ter_ok": ok[:count], "ter_gap_ok": ok[count:]}
        )
    return with_spans(pa.Table.from_pylist(rows, DATA))


def write(folder, count):
    store, pool, random, size = Store(folder), news(), np.random.default_rng(0), KEPT + REJECTED
    unset = dict.fromkeys(("translator", "similarity", "precision", "exclude", "threshold"))
    fingerprint = Fingerprint(**unset, encoder=Model(name="none"), shard_size=size, method_version=1, splitters={})
    inputs = [InputRecord(name="news.tsv", digest="", rows=count // KEPT * size)]
    pair = PairRecord(fingerprint=fingerprint, inputs=inputs)
    for shard in pair.shards("en-de"):
        lines, rows = np.arange(size) + shard.number * size + 1, pool.take(random.permutation(len(pool))[:size])
        ids, kept = pa.array([f"en-de/1/{line}" for line in lines]), random.permutation(size) < KEPT
        rows = with_columns(rows, id=ids, line=pa.array(lines), reason=pa.repeat("mt_loop", size))
        # Without this, a few sentences would be the worst in every shard, and lie in the first few.
        rows = with_columns(rows, score=pa.array(random.beta(4, 2, size), pa.float32()))
        files = {}
        for kind, schema, chosen in ("data", DATA, kept), ("rejects", REJECTS, ~kept):
            store.write(shard.path(kind), content := parts.encode(rows.select(schema.names).filter(chosen)))
            files[kind] = parts.describe(content, chosen.sum())
        reasons = {"mt_loop": REJECTED}
        pair.commits[shard.number] = Commit(**files, reasons=reasons, seconds={}, device="", on_gpu=False, finished=0)
    save(Manifest(format="wordqe", wordqe_version="0", recipe={}, pairs={"en-de": pair}), folder)


def link(source, folder, times):
    manifest = Manifest.model_validate_json((source / "manifest.json").read_bytes())
    pair, originals = manifest.pairs["en-de"], manifest.shards()
    pair.inputs[0].rows *= times
    for shard in manifest.shards():
        original = originals[shard.number % len(originals)]
        pair.commits[shard.number] = pair.commits[original.number]
        for kind in "data", "rejects":
            (folder / shard.path(kind)).parent.mkdir(parents=True, exist_ok=True)
            os.link(source / original.path(kind), folder / shard.path(kind))
    save(manifest, folder)
    return manifest.rows_kept


def save(manifest, folder):
    manifest.recount()
    (folder / "manifest.json").write_text(manifest.model_dump_json())


def measure(folder, runs, only):
    with browser.dashboard(folder) as home:
        [server] = psutil.Process().children()
        for name in only:
            seconds, found, cpu = [], [], sum(server.cpu_times()[:2])
            for query in QUERIES[name][-runs:]:
                began = time.perf_counter()
                page = build_opener(ProxyHandler({})).open(f"{home}rows?{urlencode(query)}").read().decode()
                seconds.append(time.perf_counter() - began)
                found.append(re.search(r'id="count"[^>]*>\s*(\S+)', page)[1])
            cpu = (sum(server.cpu_times()[:2]) - cpu) / runs
            times = f"median {statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s, {cpu:.2f} s of CPU"
            print(f"  {name:32}{times}; rows found: {' / '.join(found)}", flush=True)
        peak = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    print(f"  {int(peak) / 1024:.0f} MiB at the peak")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--times", type=int, nargs="*", default=[1])
    parser.add_argument("--only", nargs="+", choices=QUERIES, default=[*QUERIES], metavar="QUERY")
    given = parser.parse_args()
    if not (given.folder / "manifest.json").exists():
        write(given.folder, given.rows)
    for times in given.times:
        with TemporaryDirectory(dir=given.folder.parent) as folder:
            print(f"{link(given.folder, Path(folder), times):,} rows")
            measure(folder, runs=3 if times == 1 else 1, only=given.only)


if __name__ == "__main__":
    main()
