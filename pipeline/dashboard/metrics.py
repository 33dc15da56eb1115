"""A build's status in Prometheus's text format. All are gauges, since a repair can take finished shards back."""

import math
from collections.abc import Iterable
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from ...schemas.columns import Reason
from ...schemas.runs import WorkerStatus
from ...schemas.status import Hours, State, Status


def exposition(status: Status) -> bytes:
    registry, pairs = CollectorRegistry(), status.pairs.items()

    def gauge(name: str, meaning: str, labels: str, samples: Iterable[tuple[object, ...]]) -> None:
        """Registers a gauge. A sample is its labels' values and then its number; one with no number is left out."""
        if known := [(values, number) for *values, number in samples if isinstance(number, int | float)]:
            metric = Gauge(f"wordqe_{name}", meaning, labels.split(), registry=registry)
            for values, number in known:
                (metric.labels(*values) if values else metric).set(number)

    def one(name: str, meaning: str, number: float | None) -> None:
        gauge(name, meaning, "", [(number,)])

    states = [(state, state == status.state) for state in get_args(State)]
    gauge("state", "1 for the build's state, 0 for the others.", "state", states)
    for name, key, meaning in (
        ("rows_in", "rows_in", "Input rows."),
        ("rows_kept", "rows_kept", "Rows in data/."),
        ("rows_finished", "rows_finished", "Rows kept or rejected."),
        ("shards_done", "shards_done", "Finished shards."),
        ("shards_planned", "shards_total", "All shards."),
    ):
        gauge(name, meaning, "pair", [(pair, getattr(counts, key)) for pair, counts in pairs])
    rejects = [(pair, *one) for pair, counts in pairs for one in (dict.fromkeys(Reason, 0) | counts.rejects).items()]
    gauge("rows_rejected", "Rows in rejects/.", "pair reason", rejects)
    words, sentences = [], []
    for pair, counts in pairs:
        if counted := counts.histograms:
            words += _by_tag(pair, {label: counted.words - bad for label, bad in counted.bad.items()}, counted.words)
            sentences += _by_tag(pair, counted.clean, counted.sentences)
    gauge("words", "MT words by their label.", "pair method tag", words)
    gauge("sentences", "Kept rows; OK where the label finds no BAD word.", "pair method tag", sentences)

    one("rows_done", "Finished rows, and the finished share of shards in flight.", status.rows_done)
    one("rows_per_second", "Input rows a second over the last minutes.", status.rows_per_second or 0)
    one("eta_seconds", "Time left.", status.eta_seconds)
    one("since_progress_seconds", "Time since the build last got any further.", status.seconds_since_progress)
    activities = get_args(WorkerStatus.model_fields["activity"].annotation)
    workers = [(each, sum(worker.activity == each for worker in status.workers)) for each in activities]
    gauge("workers", "Workers that the driver holds.", "activity", workers)

    gauge("held_seconds", "Time for which workers were held, lost attempts included.", "kind", _seconds(status))
    for label in ("pair", "stage", "device"):
        split = getattr(status, f"hours_by_{label}").items()
        samples = [(key, *sample) for key, hours in split for sample in _seconds(hours)]
        gauge(f"{label}_held_seconds", f"wordqe_held_seconds by {label}.", f"{label} kind", samples)
    projected = {"gpu": status.projected_gpu_hours, "cpu": status.projected_cpu_worker_hours}
    ends = [(kind, hours and hours * 3600) for kind, hours in projected.items()]
    gauge("projected_held_seconds", "wordqe_held_seconds at the build's end.", "kind", ends)
    budget = math.inf if status.max_gpu_hours is None else status.max_gpu_hours * 3600
    gauge("budget_seconds", "The limit on wordqe_held_seconds; +Inf without one.", "kind", [("gpu", budget)])
    return generate_latest(registry)


def _by_tag(pair: str, good: dict[str, int], whole: int) -> list[tuple[str, str, str, int]]:
    return [
        (pair, label.removesuffix("_ok"), tag, count)
        for label, ok in good.items()
        for tag, count in (("OK", ok), ("BAD", whole - ok))
    ]


def _seconds(hours: Hours) -> list[tuple[str, float]]:
    return [("gpu", hours.gpu_hours * 3600), ("cpu", hours.cpu_worker_hours * 3600)]
