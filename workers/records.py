"""Reading a dataset's manifest and commit records."""

import json
from collections.abc import Iterable
from contextlib import suppress

from pydantic import ValidationError

from ..schemas.columns import FORMAT_VERSION
from ..schemas.errors import WordqeError
from ..schemas.manifest import CommitRecord, Manifest, Shard
from .store import Store, in_threads

MANIFEST = "manifest.json"
SPARE_MANIFEST = "_work/manifest.json"
COMMITS = "_work/commits"


def read_manifest(store: Store, paths: Iterable[str] = (SPARE_MANIFEST, MANIFEST)) -> Manifest | None:
    """The manifest as last saved, with the shards that were committed since."""
    manifest = next(filter(None, (saved_manifest(store, path) for path in paths)), None)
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


def commit_path(shard: Shard) -> str:
    return f"{COMMITS}/{shard.name}.json"


def saved_manifest(store: Store, path: str) -> Manifest | None:
    try:
        values = json.loads(store.read(path) or b"")
        if isinstance(values, dict) and values.get("format") == "wordqe":
            if values.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
                raise WordqeError(f"{store.url}: is in another dataset format; use the wordqe version that built it")
            return Manifest.model_validate(values)
    except ValueError:
        pass
    return None
