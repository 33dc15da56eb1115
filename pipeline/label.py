"""Labels for MT that already exists, on a build's own shards, resume and output."""

import os
from collections.abc import Sequence
from typing import Any

from ..schemas.errors import WordqeError
from ..schemas.manifest import Manifest
from ..schemas.recipe import Recipe, Resources
from ..workers.labelled import Labelled
from .build import build
from .dataset import is_dataset


def label(
    inputs: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    pair: str | None = None,
    resources: Resources | None = None,
    *,
    check: bool = True,
    quiet: bool = False,
    **choices: Any,
) -> Manifest:
    """Labels tables, line-aligned files or a dataset, which needs no `pair`. Nothing is deduplicated or filtered.

    `choices` are a recipe's keys, such as `encoder`, `settings`, `pretokenized` and `columns`.
    Of a dataset's own settings only `pretokenized` is inherited, so that its words stay the same.
    """
    files = [os.fspath(one) for one in inputs]
    pairs: dict[str, dict[str, Any]]
    if len(files) == 1 and is_dataset(files[0]):
        dataset = Labelled(files[0])
        pairs = {
            name: {"inputs": files, "pretokenized": dataset.manifest.pairs[name].fingerprint.pretokenized}
            for name in ([dataset.one_pair(pair)] if pair else dataset.manifest.pairs)
        }
    elif pair:
        pairs = {pair: {"inputs": files}}
    else:
        raise WordqeError("give --pair, as in --pair en-de")
    recipe = {"translator": False, "similarity": False, "pairs": pairs}
    return build(Recipe.model_validate(recipe).override(**choices), out, resources, check=check, quiet=quiet)
