"""Whether a command continues the build that a folder holds, or would mix other rows into it."""

import os
from collections.abc import Iterator
from typing import Any

from ...schemas.errors import WordqeError
from ...schemas.manifest import Fingerprint, PairRecord
from ...schemas.parsing.languages import parse_pair
from ...schemas.recipe import PairRecipe
from ...schemas.settings import METHOD_VERSION, Model, Options, as_flags
from ...workers.stages import Stages, shipped_judge_digest

_VERSIONS = {"method_version", "judge_digest", "splitters"}


def fingerprint(
    pair: str, recipe: PairRecipe, exclude: str | None, record: PairRecord | None, stages: Stages, check: bool
) -> Fingerprint:
    """Makes a pair's fingerprint. Choices that the recipe leaves open come from its earlier `record`.

    That is its hub revisions, precision, found threshold, language filter and versions: see `check_versions`.
    """
    earlier = record.fingerprint if record else None

    def pin(name: str, role: str) -> Model:
        before: Model | None = getattr(earlier, role, None)
        return before if before and before.name == name and not os.path.isdir(name) else stages.pin(name)

    values = recipe.model_dump(include={*Options.model_fields, "threshold", "shard_size", "pretokenized"})
    if earlier and record and recipe.threshold is None and _was_left_open(record):
        values |= earlier.model_dump(include={"threshold", "layer"} if recipe.leaves_layer_open else {"threshold"})
    values |= earlier.model_dump(include=_VERSIONS) if earlier else _versions(pair, recipe, stages)
    filtered, kept = recipe.language_filter, earlier.language_filter if earlier else None
    if filtered is None:
        filtered = bool(kept) if earlier else check and bool(recipe.translator)
    values["language_filter"] = (kept or stages.identifier()) if filtered else None
    return Fingerprint(
        **values,
        translator=pin(recipe.translator, "translator") if recipe.translator is not False else None,
        encoder=pin(recipe.encoder, "encoder"),
        similarity=pin(recipe.similarity, "similarity") if recipe.similarity is not False else None,
        judge=pin(recipe.judge, "judge") if recipe.judge else None,
        precision=recipe.precision or (earlier.precision if earlier else None),
        exclude=exclude,
    )


def check_versions(folder: str, pair: str, recipe: PairRecipe, earlier: Fingerprint, stages: Stages) -> None:
    """Refuses to add rows to a pair that other code began. A pair that needs no more rows stays as it is."""
    now = _versions(pair, recipe, stages) | {"language_filter": earlier.language_filter and stages.identifier()}
    if found := [*_settings(earlier, earlier.model_copy(update=now))]:
        raise WordqeError(
            f"{folder}: {pair} was begun by another version, whose rows would differ: {'; '.join(found)}. "
            "Finish it with that version, or choose another --out"
        )


def _versions(pair: str, recipe: PairRecipe, stages: Stages) -> dict[str, Any]:
    return {
        "method_version": METHOD_VERSION,
        "judge_digest": shipped_judge_digest(),
        "splitters": {language: stages.splitter(language) for language in parse_pair(pair) if not recipe.pretokenized},
    }


def _was_left_open(record: PairRecord) -> bool:
    """Whether the pair's threshold was the build's own choice. Method 1 took a default for a mass that was given."""
    chosen = record.thresholds and record.thresholds.origin in ("given", "calibrated")
    return not chosen or record.fingerprint.method_version == 1


def is_looser(recipe: PairRecipe, earlier: Fingerprint) -> bool:
    """Whether the recipe names a lower `min_similarity`. The default is not taken for a wish to translate more."""
    named = "min_similarity" in recipe.model_fields_set
    return bool(named and earlier.similarity and earlier.translator and recipe.min_similarity < earlier.min_similarity)


def check_settings(folder: str, pair: str, recipe: PairRecipe, earlier: Fingerprint, now: Fingerprint) -> None:
    if is_looser(recipe, earlier):
        earlier = earlier.model_copy(update={"min_similarity": now.min_similarity})
    if found := [*_settings(earlier, now)]:
        derived = {"threshold": now.threshold, "min_similarity": max(now.min_similarity, earlier.min_similarity)}
        if now.threshold is not None and not any(_settings(earlier.model_copy(update=derived), now)):
            found.append("`wordqe derive` makes that change with no model run")
        raise refusal(folder, pair, "; ".join(found))


def refusal(folder: str, pair: str, difference: object) -> WordqeError:
    return WordqeError(
        f"{folder}: {pair} was built differently: {difference}. "
        "Restore that (pairs and inputs may be added, a limit or sample raised, and --min-similarity lowered), "
        "or choose another --out"
    )


def _settings(earlier: Fingerprint, now: Fingerprint) -> Iterator[str]:
    for key in Fingerprint.model_fields:
        before, after = getattr(earlier, key), getattr(now, key)
        same_model = isinstance(before, Model) and isinstance(after, Model) and before.revision == after.revision
        unused = key == "min_similarity" and not (earlier.similarity or now.similarity)
        if before != after and not (same_model or unused):
            yield f"{key} was {_show(before)} and is now {_show(after)}"


def _show(value: object) -> str:
    if isinstance(value, Model):
        return f"{value.name} at {(value.revision or '')[:20]}"
    return "none" if value is None else as_flags(value)
