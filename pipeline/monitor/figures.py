"""Formats a build's counts, its status and its plan for a terminal."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from ...schemas.errors import plain
from ...schemas.manifest import Counts, Manifest, PairRecord
from ...schemas.plan import PairPlan, Plan
from ...schemas.runs import SHARED, WorkerStatus
from ...schemas.status import Hours, PairStatus, Status
from ...workers.text.terminal import named_lines
from .hours import recorded

_STYLES = {"running": "cyan", "stalled": "yellow", "interrupted": "yellow", "failed": "red", "complete": "green"}
_UNITS = {"gpu_hours": "GPU-hours", "cpu_worker_hours": "CPU worker-hours"}
_MOST_WORKERS = 4
# With more, a column for each doesn't fit a terminal.
_MOST_PAIRS = 3


def summary(whole: Counts, each: Mapping[str, Counts]) -> Table:
    """A table of the rows kept and rejected for each pair. Of many pairs, only the sum is split by reason."""
    pairs = {**each, "all": whole} if len(each) > 1 else each
    reasons = sorted(whole.rejects, key=lambda reason: -whole.rejects[reason])
    if len(each) > _MOST_PAIRS:
        rows = [
            [name, *(f"{count:,}" for count in (pair.rows_in, pair.rows_kept, sum(pair.rejects.values())))]
            for name, pair in pairs.items()
        ]
        rows += [["  for validation", "", f"{whole.rows_validation:,}", ""]] if whole.rows_validation else []
        rows += [[f"  {reason}", "", "", f"{whole.rejects[reason]:,}"] for reason in reasons]
        return _table(["rows", "read", "kept", "rejected"], rows)
    table = _table(["rows", *pairs], [])
    table.columns[0].no_wrap, table.columns[0].overflow = True, "ellipsis"
    table.add_row("read", *(f"{pair.rows_in:,}" for pair in pairs.values()))
    table.add_row("kept", *(f"{pair.rows_kept:,}" for pair in pairs.values()), style="bold")
    if whole.rows_validation:
        table.add_row("  for validation", *(f"{pair.rows_validation:,}" for pair in pairs.values()))
    for reason in reasons:
        table.add_row(f"rejected: {reason}", *(f"{pair.rejects.get(reason, 0):,}" for pair in pairs.values()))
    return table


def summary_values(manifest: Manifest, folder: str) -> dict[str, Any]:
    """A finished dataset's counts, hours, thresholds and label rates, as JSON."""

    def counts(record: Counts) -> dict[str, Any]:
        return {key: getattr(record, key) for key in Counts.model_fields}

    pairs = {
        name: counts(pair)
        | pair.model_dump(include={"digest", "thresholds"})
        | {"labels": {label: rates.model_dump() for label, rates in pair.labels.items()}}
        for name, pair in manifest.pairs.items()
    }
    return {"folder": folder, **counts(manifest), **recorded(manifest).model_dump(), "pairs": pairs}


def label_rates(pairs: Mapping[str, PairRecord | PairStatus | PairPlan]) -> list[Table]:
    """A table of each label's BAD words and clean sentences, by pair; none while nothing is counted."""
    rows, labels = [], {}
    for name, pair in pairs.items():
        if rates := pair.labels:
            labels = rates
            rows.append([name, "BAD words", *(f"{one.bad_words:.1%}" for one in rates.values())])
            if clean := [f"{one.clean_sentences:.1%}" for one in rates.values() if one.clean_sentences is not None]:
                rows.append(["", "clean sentences", *clean])
    return [_table(["labels", "", *labels], rows, texts=2)] if rows else []


def show_status(status: Status) -> RenderableType:
    head = Text.assemble((status.state, f"bold {_STYLES[status.state]}"), "  ", status.folder)
    facts = {"why": status.message or None, "progress": _progress(status), "spent": amount(status)}
    if status.state != "complete":
        if status.projected_gpu_hours is not None and status.projected_cpu_worker_hours is not None:
            whole = Hours(gpu_hours=status.projected_gpu_hours, cpu_worker_hours=status.projected_cpu_worker_hours)
            facts["projected"] = f"{amount(whole)} in all"
        if status.max_gpu_hours:
            facts["budget"] = f"{status.max_gpu_hours:g} GPU-hours"
        if status.seconds_since_progress is not None and status.state != "running":
            facts["last progress"] = f"{duration(status.seconds_since_progress)} ago"
    splits = {"stage": status.hours_by_stage, "pair": status.hours_by_pair, "device": status.hours_by_device}
    tables = [summary(status, status.pairs), *label_rates(status.pairs)] if status.pairs else []
    tables += [_hours(name, split, status) for name, split in splits.items() if len(split.keys() - {SHARED}) > 1]
    # What changes by the second comes first, since --watch shows only as much as fits the screen.
    blocks: list[RenderableType] = [Group(head, named_lines(facts))]
    blocks += [_workers(status.workers)] if status.workers else []
    blocks += [Columns(tables, padding=(1, 4))] if tables else []
    return _spaced([*blocks, *(Text(note, "dim") for note in status.notes)])


def status_line(status: Status) -> str:
    return plain(f"{status.state}: {status.message or _progress(status)}; {amount(status)}")


def show_plan(plan: Plan) -> RenderableType:
    kind, hour = ("GPU", "GPU-hour") if plan.on_gpu else ("CPU worker", "CPU worker-hour")
    precision = " and ".join(sorted(set(plan.precisions.values())))
    facts = {
        "measured on": f"{plan.device}, in {precision}, with {plan.rows_sampled:,} of {plan.rows_in:,} rows",
        "rows kept": f"{plan.rows_kept:,}, give or take {plan.rows_kept_margin:,}",
        "worker time": amount(plan),
        "wall time": f"{duration(plan.wall_seconds)} on {plan.workers:,} {kind}{'s' * (plan.workers > 1)}",
        "cost": None if plan.cost is None else f"{_money(plan.cost)}, at {plan.price:g} a {hour}",
        "output": f"{decimal(plan.output_bytes)} in {plan.shards_total:,} shard{'s' * (plan.shards_total > 1)}",
        "scratch": f"up to {decimal(plan.scratch_bytes)}, in the output folder",
    }
    blocks: list[RenderableType] = [named_lines(facts), summary(plan, plan.pairs), *label_rates(plan.pairs)]
    blocks.append(_hours("stage", plan.hours_by_stage, plan))
    if len(plan.pairs) > 1:
        blocks.append(_hours("pair", plan.hours_by_pair, plan))
    if len(plan.alternatives) > 1:
        rows = [
            [f"{one.workers:,}", duration(one.wall_seconds), number(one.gpu_hours)]
            + ([] if one.cost is None else [_money(one.cost)])
            for one in plan.alternatives
        ]
        blocks.append(_table(["GPUs", "wall time", "GPU-hours", "cost"][: len(rows[0])], rows))
    return _spaced([*blocks, *map(Text, plan.notes)])


def amount(hours: Hours) -> str:
    return " and ".join(f"{number(getattr(hours, key))} {_UNITS[key]}" for key in _used(hours)) or "no worker time"


def number(value: float) -> str:
    return f"{value:,.{_decimals(value)}f}"


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60:02d} min"


def _progress(status: Status) -> str:
    if not status.rows_in:
        return status.phase.lower() if status.phase else "no shard was begun"
    # Rounded down, so that 100% means done.
    share = 1000 * status.rows_done // status.rows_in / 1000
    parts = [f"{share:.1%}", f"{status.shards_done:,}/{status.shards_total:,} shards"]
    if status.rows_per_second and status.eta_seconds is not None:
        parts += [f"{number(status.rows_per_second)} rows/s", f"{duration(status.eta_seconds)} left"]
    elif status.phase:
        parts.append(status.phase.lower())
    return ", ".join(parts)


def _hours(name: str, split: Mapping[str, Hours], total: Hours) -> Table:
    keys = _used(total)
    whole = sum(getattr(total, key) for key in keys)
    rows = [
        [
            part.replace("_", " ") if name == "stage" else part,
            *(f"{getattr(hours, key):,.{_decimals(getattr(total, key))}f}" for key in keys),
            f"{sum(getattr(hours, key) for key in keys) / whole:.1%}",
        ]
        for part, hours in split.items()
    ]
    return _table([name, *(_UNITS[key] for key in keys), "share"], rows)


def _money(value: float) -> str:
    return f"{value:,.2f}" if value >= 1 else number(value)


def _used(hours: Hours) -> list[str]:
    return [key for key in _UNITS if getattr(hours, key)]


def _decimals(value: float) -> int:
    """The number of decimals that shows three significant digits."""
    return max(0, 2 - math.floor(math.log10(value))) if value else 0


def _workers(workers: list[WorkerStatus]) -> Table:
    rows = []
    for one in workers[:_MOST_WORKERS]:
        # As in "en-de 00012 (40%), 00015 (5%)".
        shards = ", ".join(f"{name.rpartition('-')[2]} ({share:.0%})" for name, share in one.shards.items())
        pair = next(iter(one.shards), "").removeprefix("pair=").partition("/")[0]
        rows.append([one.node, one.device, f"{pair} {shards}" if shards else one.activity])
    if more := len(workers) - len(rows):
        rows.append([f"and {more:,} more"])
    return _table(["worker", "device", "doing"], rows, texts=3)


def _table(heads: list[str], rows: Iterable[list[str]], texts: int = 1) -> Table:
    """The first `texts` columns hold text, and the others numbers."""
    table = Table(box=None, pad_edge=False)
    for place, head in enumerate(heads):
        table.add_column(head, justify="right" if place >= texts else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    return table


def _spaced(blocks: list[RenderableType]) -> Group:
    return Group(*[part for block in blocks for part in ("", block)][1:])
