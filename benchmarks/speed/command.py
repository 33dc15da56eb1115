"""`wordqe build` as a user runs it, from the command line and through Ray, watched from outside."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import torch

from wordqe.schemas.manifest import Manifest

from .workload import ON_GPU, Workload

_POLL_SECONDS = 0.1


@dataclass
class Watched:
    """One run of the command. Times are seconds since 1970."""

    began: float
    ended: float = 0
    busy: list[tuple[float, int]] = field(default_factory=list)  # NVML's percentage, by time
    core_seconds: dict[psutil.Process, float] = field(default_factory=dict)
    workers: dict[psutil.Process, float] = field(default_factory=dict)  # the seconds for which each has lived

    def busy_between(self, start: float, stop: float) -> float:
        return float(np.mean([share for moment, share in self.busy if start <= moment <= stop] or 0)) / 100


class Build:
    def __init__(self, job: Workload) -> None:
        self.pairs, self.out, settings = len(job.sources), job.scratch / "dataset", job.settings
        shard_size = 10_000 if self.pairs >= 40_000 else self.pairs // 6
        inputs = [job.scratch / f"corpus.{language}" for language in (settings.src_lang, settings.tgt_lang)]
        for path, lines in zip(inputs, (job.sources, job.references), strict=True):
            path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
        self.command = ["wordqe", "build", *inputs, "--pair", f"{settings.src_lang}-{settings.tgt_lang}"]
        self.command += ["--out", self.out, "--shard-size", str(shard_size), "--layer", str(settings.layer)]
        for role in "translator", "encoder", "similarity":
            self.command += [f"--{role}", getattr(settings, role).name]

    def timed(self, cores: int) -> float:
        """Prints a row of figures for a whole build on this many cores, and returns its steady pairs a second."""
        shutil.rmtree(self.out, ignore_errors=True)
        run = self._watched(cores)
        [record] = Manifest.model_validate_json((self.out / "manifest.json").read_bytes()).pairs.values()
        commits = sorted(record.commits.values(), key=lambda commit: commit.finished)
        # Between these two, as many shards are in flight at the start as at the end.
        edge = min(3, (len(commits) - 2) // 4)
        first, *steady = commits[edge : len(commits) - edge]
        window, seconds = (first.finished, steady[-1].finished), run.ended - run.began
        rate = sum(commit.rows for commit in steady) / (window[1] - window[0])
        reasons = sum((Counter(commit.reasons) for commit in commits), Counter())
        stages = {name: np.mean([commit.seconds.get(name, 0) for commit in steady]) for name in steady[0].seconds}
        notes = [
            f"{seconds:.1f} s, with the first shard after {commits[0].finished - run.began:.1f}",
            f"{sum(run.core_seconds.values()) / self.pairs * 1000:.2f} core-ms a pair in all",
            "rejected: " + ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common()),
            "seconds a shard: " + ", ".join(f"{name} {took:.2f}" for name, took in stages.items()),
        ]
        whole = f"{self.pairs / seconds:,.0f} | {run.busy_between(run.began, run.ended):.0%}"
        figures = f"{self.pairs:,} | {rate:,.0f} | {run.busy_between(*window):.0%} | {whole}"
        print(f"| {cores} | {figures} | {'; '.join(notes)} |", flush=True)
        return rate

    def resumed(self, cores: int) -> None:
        """Kills a build after its second shard, runs it again, and sets its own count of hours beside ours."""
        shutil.rmtree(self.out, ignore_errors=True)
        runs = [self._watched(cores, lambda: len([*self.out.glob("data/*/*.parquet")]) >= 2)]
        killed = self._status()
        runs.append(self._watched(cores))
        subprocess.run(["wordqe", "verify", self.out], check=True)
        status, lived = self._status(), sum(sum(run.workers.values()) for run in runs)
        hours = "gpu_hours" if ON_GPU else "cpu_worker_hours"
        print(f"Killed with {killed['shards_done']} of {status['shards_total']} shards done, it is {killed['state']}.")
        print(f"Run again, it is {status['state']}, with {hours} {status[hours]:.5f}, or {status[hours] * 3600:.1f} s.")
        print(f"Seen from outside, its workers lived for {lived:.1f} s.", flush=True)

    def _status(self) -> dict:
        return json.loads(subprocess.check_output(["wordqe", "status", self.out, "--json"]))

    def _watched(self, cores: int, kill_when: Callable[[], bool] = lambda: False) -> Watched:
        allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
        with (self.out.parent / "build.log").open("a") as log:
            run = Watched(time.time())
            driver = psutil.Popen(["taskset", "-c", allowed, *self.command], stdout=log, stderr=log)
        while driver.poll() is None:
            if ON_GPU:
                run.busy.append((time.time(), torch.cuda.utilization()))
            with suppress(psutil.Error):
                for process in driver, *driver.children(recursive=True):
                    run.core_seconds[process] = sum(process.cpu_times()[:2])
                    if process.name().startswith("ray::Shard"):
                        run.workers[process] = time.time() - process.create_time()
            if kill_when():
                driver.kill()
                driver.wait()
            time.sleep(_POLL_SECONDS)
        run.ended = time.time()
        if driver.returncode not in (0, -signal.SIGKILL):
            raise RuntimeError(f"the build failed:\n{Path(log.name).read_text()[-3000:]}")
        # A killed driver's worker ends by itself, and must have freed the GPU before the next run.
        psutil.wait_procs([*run.workers], timeout=15)
        for process in psutil.wait_procs([*run.core_seconds], timeout=0)[1]:
            with suppress(psutil.Error):
                process.kill()
        return run
