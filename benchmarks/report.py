"""The time and the memory that `wordqe report` takes on many rows.

python -m benchmarks.report DIR [--rows 400000 40000000]

One shard is made of DIR's first 10,000 rows, and linked as often as it takes.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from wordqe.schemas.columns import FORMAT_VERSION
from wordqe.schemas.manifest import InputRecord
from wordqe.workers.dataset import parts
from wordqe.workers.dataset.reader import DatasetReader
from wordqe.workers.labels.spans import with_spans

# The process tells its own peak, since the one that its parent is told starts from the parent's.
_RUN = "from wordqe.pipeline.report import report; report('.', 'a.html'); print(open('/proc/self/status').read())"


def repeated(source: str, folder: Path, count: int) -> int:
    """Writes a dataset of about `count` rows, and returns how many."""
    dataset = DatasetReader(source)
    manifest, (name, pair) = dataset.manifest, next(iter(dataset.manifest.pairs.items()))
    rows = with_spans(dataset.whole(name)[:10_000])
    (one := folder / "shard").write_bytes(content := parts.encode(rows))
    commit = pair.commits[0].model_copy(update={"data": parts.describe(content, len(rows))})
    pair.fingerprint = pair.fingerprint.model_copy(update={"shard_size": len(rows)})
    pair.inputs = [InputRecord(name="repeated", digest="", rows=count - count % len(rows))]
    pair.commits = {shard.number: commit for shard in pair.shards(name)}
    manifest.pairs, manifest.format_version = {name: pair}, FORMAT_VERSION
    manifest.recount()
    for shard in manifest.shards():
        (path := folder / shard.path("data")).parent.mkdir(parents=True, exist_ok=True)
        os.link(one, path)
    (folder / "manifest.json").write_text(manifest.model_dump_json())
    return manifest.rows_kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--rows", type=int, nargs="+", default=[400_000, 40_000_000])
    given = parser.parse_args()
    for count in given.rows:
        with TemporaryDirectory() as folder:
            rows, began = repeated(given.folder, Path(folder), count), time.perf_counter()
            before = os.times()
            said = subprocess.run([sys.executable, "-c", _RUN], cwd=folder, capture_output=True, text=True, check=True)
            cpu, took = sum(os.times()[2:4]) - sum(before[2:4]), time.perf_counter() - began
        peak = int(said.stdout.partition("VmHWM:")[2].split()[0]) / 1024
        print(f"{rows:,} rows: {took:.1f} s, {cpu:.1f} s of CPU, {peak:.0f} MiB at the peak")


if __name__ == "__main__":
    main()
