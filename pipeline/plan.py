"""What a build would make and cost, from a sample that one real worker runs."""

import math
import os
import tempfile
import time
from collections import Counter
from contextlib import closing

from ..schemas.errors import WordqeError
from ..schemas.events import Note, Phase, PhaseBegan, to_all
from ..schemas.plan import PairPlan, Plan
from ..schemas.recipe import Recipe, Resources
from ..schemas.runs import Device
from ..schemas.settings import Settings
from ..workers.dataset.store import Store
from ..workers.stages import Stages
from . import ingest
from .executor import cluster
from .executor.actor import Fault, ShardActor
from .executor.handle import ActorState
from .executor.pool import Pool
from .executor.scheduler import Scheduler, T
from .jobs.census import Census, miniature, size_of_text
from .jobs.corpora import Corpora, refuse_wrong_languages
from .jobs.forecast import Estimate, Forecast
from .jobs.self_test import with_threshold
from .monitor import hours
from .monitor.budget import Budget
from .monitor.display import Display
from .monitor.meter import Meter

# A default shard on a GPU; on a CPU, a few minutes' worth.
_MOST_ROWS = {True: 10_000, False: 1_000}
_MINIATURE_STEP = 8
_OTHER_GPUS = (1, 8, 32, 128)


def plan(
    recipe: Recipe | str | os.PathLike[str],
    resources: Resources | None = None,
    *,
    gpus: int | None = None,
    price: float | None = None,
    sample: int | None = None,
    show: int = 0,
    check: bool = True,
    quiet: bool = False,
    stages: Stages | None = None,
) -> Plan:
    """Reads all the inputs, and runs `sample` rows of each pair on one of the workers that `build` would use.

    `price` is that of one worker for an hour. The plan is for the whole recipe, whatever is built already.
    """
    for name, value in (("gpus", gpus), ("price", price), ("sample", sample)):
        if value is not None and not 0 < value < math.inf:
            raise WordqeError(f"--{name} is {value}; give a number above 0")
    corpora = Corpora(recipe if isinstance(recipe, Recipe) else Recipe.read(recipe), check)
    resources, stages = resources or Resources(), stages or Stages()
    with Display(quiet) as display, tempfile.TemporaryDirectory() as unused:
        display(PhaseBegan(Phase.READING))
        prints = {}
        if corpora.is_long:
            prints = {name: corpora.fingerprint(name, None, stages) for name in corpora.pairs}
            for name, one in prints.items():
                stages.check(one.settings(name))
        began = time.perf_counter()
        corpora.read()
        if check:
            refuse_wrong_languages(corpora.inputs)
        lead = time.perf_counter() - began
        prints = prints or {name: corpora.fingerprint(name, None, stages) for name in corpora.pairs}

        display(PhaseBegan(Phase.COUNTING))
        censuses = {}
        for name, inputs in corpora.inputs.items():
            portions = ingest.portions(inputs)
            most = sample or min(max(1, sum(one.record.rows for one in portions) // 10), _MOST_ROWS[True])
            censuses[name] = Census(portions, corpora.pairs[name].shard_size, corpora.excluded.get(name), most)
        censuses |= {name: censuses[forward].mirrored() for name, forward in corpora.mirrors.items()}
        for line in (line for excluded in corpora.excluded.values() for line in excluded.report()):
            display(Note(line))

        display(PhaseBegan(Phase.STARTING_WORKERS))
        began, meter, estimates = time.perf_counter(), Meter(), {}
        emit = to_all(meter, display)
        with cluster.session(resources, sum(census.shards for census in censuses.values())) as sizing:
            lead += time.perf_counter() - began
            with closing(Pool(sizing, Store(unused), stages, resources.worker_timeout, emit)) as pool:
                scheduler = Scheduler(pool, emit, Budget(None, None, meter))
                device = scheduler.device()
                precisions = {name: one.precision or device.precision for name, one in prints.items()}
                starting = sum(took for _, took in meter.seconds())
                for name, census in censuses.items():
                    known, began = prints[name].model_copy(update={"precision": precisions[name]}), time.perf_counter()
                    _sound(scheduler.ask(ActorState.LOADING, ShardActor.load, known.settings(name)))
                    loaded = time.perf_counter()
                    if known.threshold is None and census.open_rows:
                        known = with_threshold(name, known, corpora, scheduler, emit)
                    finding = time.perf_counter() - loaded if census.open_rows else 0.0
                    display(PhaseBegan(Phase.REHEARSING, name))
                    checked = 2 * sum(len(one.sample) for one in corpora.inputs.get(name, ())) * check
                    most = sample or _MOST_ROWS[device.on_gpu]
                    estimates[name] = _estimate(census, most, checked, show, known.settings(name), scheduler, device)
                    estimates[name].loading += loaded - began
                    estimates[name].checking += finding
                    if name in corpora.mirrors:
                        estimates[name].stages.pop("filter", None)
            workers = (device.on_gpu and (gpus or resources.workers)) or sizing.most or cluster.room(sizing)

    forecast = Forecast(estimates, device, starting, lead, price)
    chosen, seconds = forecast.launch(workers)
    others = {min(count, forecast.shards) for count in _OTHER_GPUS if device.on_gpu} | {chosen.workers}
    rejects = sum((Counter(one.counts.rejects) for one in estimates.values()), Counter[str]())
    notes = []
    if not device.on_gpu:
        notes.append("This says nothing of GPUs. For GPU-hours, run it on a machine that has one, or with --address.")
    elif resources.max_gpu_hours and chosen.gpu_hours > resources.max_gpu_hours:
        notes.append(f"The build would stop at its --max-gpu-hours of {resources.max_gpu_hours:g}.")
    return Plan(
        **dict(chosen),
        rows_in=sum(one.counts.rows_in for one in estimates.values()),
        rows_kept=sum(one.counts.rows_kept for one in estimates.values()),
        rejects=rejects,
        shards_total=forecast.shards,
        device=device.name,
        on_gpu=device.on_gpu,
        precisions=precisions,
        rows_sampled=sum(one.sampled for one in estimates.values()),
        rows_kept_margin=round(1.96 * math.sqrt(sum(one.variance for one in estimates.values()))),
        price=price,
        output_bytes=round(sum(one.size for one in estimates.values())),
        scratch_bytes=sum(census.staged_bytes for census in censuses.values()),
        hours_by_stage=hours.split(seconds, "stage"),
        hours_by_pair=hours.split(seconds, "pair"),
        alternatives=[forecast.launch(count)[0] for count in sorted(others)],
        pairs={name: one.counts for name, one in estimates.items()},
        notes=notes,
        examples=[row for one in estimates.values() for row in one.examples][: max(show, 0)],
    )


def _sound(reply: T | Fault) -> T:
    if isinstance(reply, Fault):
        raise WordqeError(f"workers keep failing on the sample ({reply.message}); see their logs")
    return reply


def _estimate(
    census: Census, most: int, checked: int, show: int, settings: Settings, scheduler: Scheduler, device: Device
) -> Estimate:
    """`checked` is the number of pairs that a build would score in its sample check."""
    counts = PairPlan(rows_in=census.rows, rejects=census.rejects, shards_total=census.shards)
    found = Estimate(census, counts, size=census.reject_bytes)
    if not len(rows := census.sample(most)):
        return found

    # A GPU compiles and captures for each size of batch, and is quick enough to run the whole sample twice.
    few = miniature(rows, _MINIATURE_STEP)
    cold, whole, small = (
        _sound(scheduler.ask(ActorState.SAMPLING, ShardActor.rehearse, one, settings, max(show, 0)))
        for one in (rows if device.on_gpu else few, rows, few)
    )
    found.loading += max(0.0, sum(cold.seconds.values()) - sum((whole if device.on_gpu else small).seconds.values()))
    sizes = size_of_text(rows), size_of_text(few)
    lines = {stage: _line(took, small.seconds[stage], *sizes) for stage, took in whole.seconds.items()}
    seconds = {stage: fixed * census.open_shards + rate * census.open_bytes for stage, (fixed, rate) in lines.items()}
    # Beside a GPU, text work is hidden unless it is the slower of the two.
    held = hours.least_held(seconds, device.on_gpu)
    found.stages = hours.by_stage(max(held, sum(seconds.values()) - held), seconds)
    found.checking = checked * whole.seconds.get("filter", 0.0) / len(rows)

    scale, lost = census.open_rows / len(rows), whole.reasons.total()
    reasons = Counter({reason: int(count * scale) for reason, count in whole.reasons.items()})
    counts.rejects, counts.rows_kept = dict(census.rejects + reasons), census.open_rows - reasons.total()
    counts.labels = whole.histograms.rates()
    # Agresti and Coull's interval, which doesn't shrink to nothing when the sample has no reject.
    share = (lost + 2) / (len(rows) + 4)
    found.variance = census.open_rows**2 * share * (1 - share) / (len(rows) + 4) * (1 - 1 / scale)
    each, rate = _line(whole.size, small.size, *sizes)
    found.size += each * census.shards + rate * census.open_bytes
    found.sampled, found.examples = len(rows), whole.first_rows
    return found


def _line(whole: float, small: float, whole_bytes: int, small_bytes: int) -> tuple[float, float]:
    """A cost for each shard and one for each byte, from two batches: a small one leaves the device partly empty."""
    fixed = (
        (small * whole_bytes - whole * small_bytes) / (whole_bytes - small_bytes) if whole_bytes > small_bytes else 0
    )
    fixed = min(max(fixed, 0), whole)
    return fixed, (whole - fixed) / whole_bytes
