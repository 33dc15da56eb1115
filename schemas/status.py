"""How a build is going. Times are seconds since 1970, on the driver's clock, which need not agree with the reader's."""

from typing import Literal

from pydantic import BaseModel, Field

from .manifest import Counts, Histograms, Rates
from .runs import WorkerStatus

State = Literal["running", "stalled", "interrupted", "failed", "complete"]
MOST_POINTS = 240


class Hours(BaseModel):
    """Time for which workers were held. A worker has either one GPU or some cores."""

    gpu_hours: float = 0.0
    cpu_worker_hours: float = 0.0


class Point(BaseModel):
    time: float
    rows_per_second: float = Field(description="Input rows, on average since the point before; 0 between runs")
    resumed: bool = Field(default=False, description="Whether nothing was measured since the point before")


class PairStatus(Counts):
    min_similarity: float | None = Field(description="None with the filter off")
    threshold: float | None = Field(description="`ot_soft` above it is OK; None until a worker has found it")
    histograms: Histograms | None = Field(description="None until a finished shard has recorded them")
    histogram_shards: int = Field(description="How many shards they cover")
    labels: dict[str, Rates] = Field(description="Of `ter_ok`, `ot_ok` and `ok_prob`, over those shards")


class Status(Counts, Hours):
    """The counts are those of finished shards, but for `rows_in` and `shards_total`, which are 0 until known."""

    folder: str
    state: State
    phase: str | None = Field(description="What a live driver is doing")
    message: str | None = Field(description="Why the last run failed, stopped or is stalled")
    notes: list[str] = Field(description="What these figures lack, in sentences")

    rows_done: int = Field(description="Kept, rejected, or within the finished share of a shard in flight")
    rows_per_second: float | None = Field(description="Over the last minutes; None unless it is running")
    eta_seconds: float | None = Field(description="0 once complete; otherwise None unless it is running")
    throughput: list[Point] = Field(max_length=MOST_POINTS)
    started: float | None
    last_progress: float | None
    seconds_since_progress: float | None = Field(description="Free of clock skew while the driver lives")

    projected_gpu_hours: float | None = Field(description="For the whole build; None until there is a pace to go by")
    projected_cpu_worker_hours: float | None
    max_gpu_hours: float | None = Field(description="The last run's budget")
    budget_reached: bool = Field(description="Whether that is what interrupted it")
    hours_by_pair: dict[str, Hours] = Field(description="With `shared`, for workers that had no pair yet")
    hours_by_stage: dict[str, Hours] = Field(description="With loading, checking, idle, in_flight and lost")
    hours_by_device: dict[str, Hours] = Field(description="Each of the three splits adds up to the totals")

    workers: list[WorkerStatus] = Field(description="Those that a live driver holds")
    pairs: dict[str, PairStatus]
