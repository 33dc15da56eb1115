"""The main job: from a recipe to a dataset, or from a part of one to the whole."""

import os
from pathlib import Path

from ..schemas.errors import WordqeError
from ..schemas.events import to_all
from ..schemas.manifest import Manifest
from ..schemas.recipe import Recipe, Resources
from ..workers.dataset.store import Store
from ..workers.stages import Stages
from .jobs.builder import Builder
from .monitor.display import Display
from .monitor.event_log import EventLog
from .monitor.figures import summary_values


def build(
    recipe: Recipe | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    resources: Resources | None = None,
    *,
    check: bool = True,
    append: bool = False,
    quiet: bool = False,
    log: str | os.PathLike[str] | None = None,
    stages: Stages | None = None,
) -> Manifest:
    """Builds what `out` lacks of `recipe`, which may be a TOML file's path, and returns the complete manifest.

    With `check` off, swapped, shifted or wrong-language input is built as it is. A fault raises WordqeError.
    After that or an interrupt, the same call resumes. A recipe describes the whole dataset, unless `append` adds it to
    what `out` holds. The file `log` gets a line of JSON for each event.
    """
    recipe = recipe if isinstance(recipe, Recipe) else Recipe.read(recipe)
    if not (out := out or recipe.out):
        raise WordqeError("no output folder; give --out, or `out` in the recipe")
    store = Store(out)
    if log and store.local and Path(log).resolve().is_relative_to(Path(store.url).resolve()):
        raise WordqeError(f"{log}: lies in the dataset, which holds only its own files; put the log beside it")
    with EventLog(log) as events, Display(quiet) as display:
        listeners = to_all(display, events)
        manifest = Builder(
            recipe, store, resources or Resources(), stages or Stages(), listeners, check, append
        ).build()
        events.write("complete", **summary_values(manifest, os.fspath(out)))
    return manifest
