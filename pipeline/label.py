"""Labels for MT that already exists, on a build's own shards, resume and output. `Labeller` does it in memory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..schemas.errors import WordqeError
from ..schemas.manifest import Manifest, PairRecord
from ..schemas.recipe import Recipe, Resources
from ..schemas.settings import Model, Options, is_trained_judge
from ..workers.dataset.reader import DatasetReader
from ..workers.dataset.records import is_dataset, read_manifest
from ..workers.stages import Stages
from .build import build
from .jobs.labeller import Labeller as Labeller

_FOLDER_HASH_DIGITS = 32  # A hub's commit has 40.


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
    A dataset is labelled as it was before, in whatever they don't change.
    """
    files, stages = [os.fspath(one) for one in inputs], _Inheriting()
    pairs: dict[str, dict[str, Any]]
    if len(files) == 1 and is_dataset(files[0]):
        dataset = DatasetReader(files[0])
        # Only the manifest in `_work` has the whole path of a model's folder.
        records = (read_manifest(dataset.store) or dataset.manifest).pairs
        given = {key: value for key, value in choices.items() if value is not None}
        pairs = {
            name: {"inputs": files} | stages.inherit(records[name], given, f"{dataset.store.url}, {name}")
            for name in ([dataset.one_pair(pair)] if pair else dataset.manifest.pairs)
        }
    elif pair:
        pairs = {pair: {"inputs": files}}
    else:
        raise WordqeError("give --pair, as in --pair en-de")
    recipe = Recipe.model_validate({"translator": False, "similarity": False, "pairs": pairs})
    return build(recipe.override(**choices), out, resources, check=check, quiet=quiet, stages=stages)


@dataclass
class _Inheriting(Stages):
    """Stages that load an inherited encoder at the hub revision that the dataset had."""

    revisions: dict[str, Model] = field(default_factory=dict)

    def pin(self, name: str) -> Model:
        return self.revisions.get(name) or super().pin(name)

    def inherit(self, record: PairRecord, given: dict[str, Any], where: str) -> dict[str, Any]:
        """The choices that a dataset's pair hands on. Those that the user has `given` are laid over them later."""
        before = record.fingerprint
        kept: dict[str, Any] = {"pretokenized": before.pretokenized, "min_similarity": before.min_similarity}
        if "settings" in given:
            return kept
        # A trained judge has its own encoder, so it holds whatever else changes.
        if before.judge and "judge" not in given and is_trained_judge(before.judge):
            kept["judge"] = self._found(before.judge, "judge", where)
        kept["order"], origin = before.order, record.thresholds and record.thresholds.origin
        if "encoder" not in given:
            kept["encoder"] = self._found(before.encoder, "encoder", where)
        elif not self._is(str(given["encoder"]), before.encoder):
            return kept
        # Method 1 took the default layer untested, so that one is left to the search for a threshold.
        if before.layer != Options().layer or origin not in ("default", "paper", "other pairs"):
            kept["layer"] = before.layer
        # Thresholds and a refitted judge hold only for the encoder, layer and order that they were found with.
        if (given.get("layer", before.layer), given.get("order", before.order)) != (before.layer, before.order):
            return kept
        if origin in ("given", "calibrated") and given.get("mass", before.mass) == before.mass:
            kept["threshold"] = before.threshold
        if origin in ("given", "calibrated", "found"):
            kept["mass"] = before.mass
        if before.judge and "judge" not in given:
            kept["judge"] = self._found(before.judge, "judge", where)
        return kept

    def _is(self, name: str, model: Model) -> bool:
        """A folder is known by its hash, wherever it lies, and a hub model by its name."""
        if not _is_folder(model):
            return name == model.name
        return os.path.isdir(os.path.expanduser(name)) and self.pin(name).revision == model.revision

    def _found(self, model: Model, role: str, where: str) -> str:
        if not self._is(model.name, model):
            fault = "has changed since" if os.path.isdir(model.name) else "is not there"
            raise WordqeError(f"{where}: its {role} was the folder {model.name}, which {fault}; pass --{role}")
        if not _is_folder(model) and self.revisions.setdefault(model.name, model) != model:
            raise WordqeError(f"{where}: has another revision of {model.name} than an earlier pair; pass --pair")
        return model.name


def _is_folder(model: Model) -> bool:
    return len(model.revision or "") == _FOLDER_HASH_DIGITS
