"""Builds with tiny real models, in fp32, on three Ray nodes, through kills, a full disk and an S3 outage.

Each finished dataset must equal the undisturbed one in every column, to the last bit.

python -m benchmarks.faults FOLDER [ROUND...]

A round is 0 to 5 (five seeded kills each), `disk` (needs root) or `s3`. FOLDER keeps the undisturbed build.
"""

import argparse
import random
import shutil
import time
from itertools import cycle, islice
from pathlib import Path

from tests import rig, tiny
from wordqe.pipeline.verify import verify

ROWS, SHARD_SIZE, ROUNDS, KILLS_IN_A_ROUND = 3000, 20, 6, 5


def arguments(folder):
    pairs = tiny.pairs(ROWS, seed=1)
    for line in range(50, ROWS, 50):
        pairs[line] = pairs[line // 2] if line % 100 else (pairs[line][0], pairs[line - 1][1])
    (folder / "toy.tsv").write_text("".join(f"{src}\t{ref}\n" for src, ref in pairs), encoding="utf-8")
    models = {"--translator": "m2m100", "--encoder": "encoder", "--similarity": "labse"}
    flags = [part for flag, name in models.items() for part in (flag, tiny.checkpoint(name))]
    return [folder / "toy.tsv", "--pair", "en-de", "--precision", "fp32", "--shard-size", SHARD_SIZE, *flags]


def finish(driver):
    with driver:
        status, log = driver.end()
    assert status == 0, log


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rounds", nargs="*", default=[*map(str, range(ROUNDS)), "disk", "s3"])
    given = parser.parse_args()
    folder = given.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    common, kills = arguments(folder), list(islice(cycle(rig.KILLS), ROUNDS * KILLS_IN_A_ROUND))
    random.Random(0).shuffle(kills)
    finish(rig.Driver(*common, "--out", folder / "undisturbed"))
    expected = rig.contents(folder / "undisturbed")

    def compare(name, out, faults):
        assert rig.contents(out) == expected, f"round {name}: the rows differ"
        assert verify(out).problems == []
        print(
            f"round {name}: equal, {len(expected[0]):,} rows and {len(expected[1])} rejects, after {faults}", flush=True
        )

    with rig.s3_server() as s3, rig.ray_cluster(3) as nodes:
        for name in given.rounds:
            out = "s3://builds/out" if name == "s3" else folder / name
            shutil.rmtree(folder / name, ignore_errors=True)
            command = [*common, "--out", out, "--address", nodes.address]
            if name == "disk":
                with rig.small_disk(out, 1600) as enlarge:
                    assert enlarge, "mounting a small disk takes root"
                    with rig.Driver(*command) as driver:
                        status, log = driver.end()
                    assert status == 1
                    assert "No space left on device" in log.splitlines()[-1], log
                    stopped = rig.committed(out)
                    enlarge()
                    finish(rig.Driver(*command))
                    compare(name, out, f"a full disk at {stopped} shards, and a rerun")
            elif name == "s3":
                driver = rig.Driver(*command)
                driver.reach(out, 20)
                s3.down()
                time.sleep(40)
                s3.up()
                finish(driver)
                compare(name, out, "an outage of 40 s, with no rerun")
            else:
                these = kills[int(name) * KILLS_IN_A_ROUND :][:KILLS_IN_A_ROUND]
                rig.build_under_fire(nodes, common, out, these, seed=int(name))
                compare(name, out, f"kills of: {', '.join(these)}")


if __name__ == "__main__":
    main()
