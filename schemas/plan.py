"""What a build is expected to make and to cost."""

from typing import Any

from pydantic import Field

from .manifest import Counts, Rates
from .settings import Precision
from .status import Hours


class Launch(Hours):
    """The build on so many workers like the one that ran the sample."""

    workers: int
    wall_seconds: float
    cost: float | None


class PairPlan(Counts):
    labels: dict[str, Rates] = Field(default={}, description="Of `ter_ok`, `ot_ok` and `ok_prob`, in the sample")


class Plan(Counts, Launch):
    """`rows_in` and the rows that ingest rejects are counted. The rest is estimated."""

    device: str
    on_gpu: bool
    precisions: dict[str, Precision] = Field(description="By pair")
    rows_sampled: int
    rows_kept_margin: int = Field(description="Half of a 95% interval")
    price: float | None
    output_bytes: int
    scratch_bytes: int = Field(description="If all shards are staged before the first is done")
    hours_by_stage: dict[str, Hours]
    hours_by_pair: dict[str, Hours]
    alternatives: list[Launch] = Field(description="This and other numbers of GPUs")
    pairs: dict[str, PairPlan]
    notes: list[str]
    examples: list[dict[str, Any]] = Field(description="Labelled rows of the sample, if any were asked for")
