"""How close `wordqe plan` comes to a finished build of the same arguments, on the same machine.

python -m benchmarks.plan DIR INPUT... --pair en-de [the build's other flags]
"""

import subprocess
import sys
import time
from pathlib import Path

from wordqe.pipeline.status import status
from wordqe.schemas.plan import Plan


def figures(found):
    seconds = {"worker": found} | found.hours_by_stage
    return {"rows kept": found.rows_kept} | {
        f"{name} seconds": 3600 * (one.gpu_hours + one.cpu_worker_hours) for name, one in seconds.items()
    }


def main(folder, *arguments):
    built = status(folder)
    assert built.state == "complete"
    began = time.perf_counter()
    command = [Path(sys.executable).with_name("wordqe"), "plan", *arguments, "--json"]
    plan = Plan.model_validate_json(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert (plan.rows_in, plan.shards_total) == (built.rows_in, built.shards_total), "the arguments differ"
    print(f"{plan.rows_sampled:,} of {plan.rows_in:,} rows on {plan.device}, in {time.perf_counter() - began:.0f} s")
    planned = figures(plan) | {"wall seconds": plan.wall_seconds, "output bytes": plan.output_bytes}
    size = sum(path.stat().st_size for path in Path(folder).glob("*/pair=*/*.parquet"))
    actual = figures(built) | {"wall seconds": built.last_progress - built.started, "output bytes": size}
    print(f"{'':20}{'plan':>12}{'build':>12}")
    for name, value in actual.items():
        print(f"{name:20}{planned.get(name, 0):12,.1f}{value:12,.1f}{planned.get(name, 0) / value - 1:+8.1%}")
    print(*built.notes)


if __name__ == "__main__":
    main(*sys.argv[1:])
