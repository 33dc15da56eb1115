"""Whether a command continues the build that a folder holds, or would mix other rows into it."""

import os
from collections.abc import Iterator, Sequence

from ..schemas.errors import WordqeError
from ..schemas.languages import parse_pair
from ..schemas.manifest import Fingerprint, InputRecord, PairRecord
from ..schemas.recipe import PairRecipe
from ..schemas.settings import METHOD_VERSION, Model, Options
from .stages import Stages


def fingerprint(
    pair: str, recipe: PairRecipe, exclude: str | None, earlier: Fingerprint | None, stages: Stages
) -> Fingerprint:
    """A build keeps the hub revisions and the precision that it began with, unless the recipe names others."""

    def pin(name: str, role: str) -> Model:
        before: Model | None = getattr(earlier, role, None)
        return before if before and before.name == name and not os.path.isdir(name) else stages.pin(name)

    return Fingerprint(
        **recipe.model_dump(include={*Options.model_fields, "shard_size", "pretokenized"}),
        translator=pin(recipe.translator, "translator") if recipe.translator is not False else None,
        encoder=pin(recipe.encoder, "encoder"),
        similarity=pin(recipe.similarity, "similarity") if recipe.similarity is not False else None,
        judge=pin(recipe.judge, "judge") if recipe.judge else None,
        precision=recipe.precision or (earlier.precision if earlier else None),
        exclude=exclude,
        method_version=METHOD_VERSION,
        splitters={language: stages.splitter(language) for language in parse_pair(pair) if not recipe.pretokenized},
    )


def started_inputs(pair: str, record: PairRecord) -> list[InputRecord]:
    """The inputs up to the last that has a finished shard. Later ones have cost nothing, and may still change."""
    if not record.commits:
        return []
    last = record.shards(pair)[max(record.commits)].input
    return record.inputs[: [one.name for one in record.inputs].index(last) + 1]


def check_continues(folder: str, pair: str, earlier: PairRecord, now: PairRecord | None) -> None:
    if not earlier.commits:
        return
    if now is None:
        found = ["the pair is missing from this command"]
    else:
        found = [*_settings(earlier.fingerprint, now.fingerprint), *_inputs(started_inputs(pair, earlier), now.inputs)]
    if found:
        raise WordqeError(
            f"{folder}: {pair} was built differently: {'; '.join(found)}. "
            "Restore that (pairs and inputs may be appended), or choose another --out"
        )


def _settings(earlier: Fingerprint, now: Fingerprint) -> Iterator[str]:
    for key in Fingerprint.model_fields:
        before, after = getattr(earlier, key), getattr(now, key)
        same_model = isinstance(before, Model) and isinstance(after, Model) and before.revision == after.revision
        if before != after and not same_model:
            yield f"{key} was {_show(before)} and is now {_show(after)}"


def _inputs(earlier: Sequence[InputRecord], now: Sequence[InputRecord]) -> Iterator[str]:
    for place, before in enumerate(earlier):
        if place >= len(now):
            yield f"input {before.name} is missing"
        elif now[place].name != before.name:
            yield f"input {place + 1} was {before.name} and is now {now[place].name}"
        elif now[place] != before:
            yield f"the rows of {before.name} have changed ({before.rows:,} then, {now[place].rows:,} now)"
        else:
            continue
        return


def _show(value: object) -> str:
    if isinstance(value, Model):
        return f"{value.name} at {(value.revision or '')[:20]}"
    return "none" if value is None else str(value)
