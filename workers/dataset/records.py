"""Reading a dataset's manifest and commit records."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import NamedTuple

from pydantic import ValidationError

from ...schemas.columns import FORMAT_VERSION
from ...schemas.errors import WordqeError
from ...schemas.manifest import CommitRecord, Manifest, Shard
from .store import Store, in_threads, one_line

MANIFEST = "manifest.json"
SPARE_MANIFEST = "_work/manifest.json"
COMMITS = "_work/commits"
RUNS = "_work/runs"


class Damage(NamedTuple):
    """Why a manifest's file can't be read."""

    path: str
    cause: str

    def __str__(self) -> str:
        return f"{self.path} is damaged ({self.cause})"


def is_dataset(path: str | os.PathLike[str]) -> bool:
    """Whether this is a build's output folder, finished or not. Why a path can't be listed is for its reader to say."""
    with suppress(WordqeError):
        served = os.fspath(path).startswith(("http://", "https://"))
        return not served and not {MANIFEST, "_work"}.isdisjoint(Store(path).names())
    return False


def read_manifest(store: Store, paths: Iterable[str] = (SPARE_MANIFEST, MANIFEST)) -> Manifest | None:
    """The manifest as last saved, with the shards that were committed since; or None if the folder has none."""
    manifest = first_sound(store, [saved_manifest(store, path) for path in paths])
    if manifest and not manifest.complete:
        catch_up(store, manifest)
    return manifest


def catch_up(store: Store, manifest: Manifest) -> None:
    """Adds the commit records that the manifest lacks."""
    present = store.stamps(COMMITS)
    later = [shard for shard in manifest.shards() if not manifest.commit(shard) and commit_path(shard) in present]
    for shard, content in zip(later, in_threads(store.read, map(commit_path, later)), strict=True):
        with suppress(ValidationError):
            manifest.pairs[shard.pair].add(shard.number, CommitRecord.model_validate_json(content or b""))


def upgrade_step(folder: str) -> str:
    return f"`wordqe label {folder} --out NEW` brings the dataset up to date"


def commit_path(shard: Shard) -> str:
    return f"{COMMITS}/{shard.name}.json"


def saved_manifest(store: Store, path: str) -> Manifest | Damage | None:
    """What the file holds, or None if there is none. One that a newer wordqe wrote is an error."""
    if (content := store.read(path)) is None:
        return None
    try:
        values = json.loads(content)
    except ValueError as error:
        return Damage(path, f"not JSON: {one_line(error)}" if content else "it is empty")
    if not isinstance(values, dict) or values.get("format") != "wordqe":
        return Damage(path, "its `format` is not wordqe")
    if isinstance(number := values.get("format_version"), int) and number > FORMAT_VERSION:
        cause = f"it is in format {number}, and this one reads format {FORMAT_VERSION}"
    else:
        try:
            # A field that was passed over would be lost with the next save.
            return Manifest.model_validate(values, extra="forbid")
        except ValidationError as error:
            faults = error.errors()
        broken = [one for one in faults if one["type"].endswith(("missing", "_type", "_parsing"))]
        first = (broken or faults)[0]
        what = "unknown field" if first["type"] == "extra_forbidden" else first["msg"].lower()
        cause = one_line(f"{'.'.join(map(str, first['loc']))}: {what}")
        if broken and _release(values.get("wordqe_version")) <= _release(version("wordqe")):
            return Damage(path, cause)
    raise WordqeError(f"{store.url}/{path}: a newer wordqe wrote it ({cause}); upgrade wordqe to use this dataset")


def first_sound(store: Store, saved: Sequence[Manifest | Damage | None]) -> Manifest | None:
    """The first of these that could be read. If there are only damaged ones, that is an error."""
    manifest = next((one for one in saved if isinstance(one, Manifest)), None)
    if manifest is None and (damaged := [str(one) for one in saved if one]):
        # Readers go by manifest.json alone, so the spare may still be sound.
        cure = "build into a new folder" if len(saved) > 1 else "run its build's command again"
        raise WordqeError(
            f"{store.url}: {' and '.join(damaged)}, or this is not a wordqe dataset; restore it from a copy, or {cure}"
        )
    return manifest


def _release(text: object) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(text))[:3]]
