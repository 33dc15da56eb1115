"""A dataset's folder: whose it is, which shards are done, and the steps that change that."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any

import pyarrow as pa

from ...schemas.columns import with_columns
from ...schemas.errors import WordqeError
from ...schemas.manifest import VALIDATION_FOLDER, Commit, Manifest, Shard
from ...workers.dataset import parts
from ...workers.dataset.records import (
    COMMITS,
    MANIFEST,
    RUNS,
    SPARE_MANIFEST,
    Damage,
    commit_path,
    first_sound,
    saved_manifest,
)
from ...workers.dataset.store import SCRATCH, Store, in_threads
from . import lease
from .card import card
from .publishing import published

CARD = "README.md"
STAGED_FOLDER = "_work/staged"
# `verify` lists here what it found wrong, since rot changes a file without changing its stamp.
SUSPECTS = "_work/suspects.json"
# Marks a folder that `derive` has begun.
DERIVING = "_work/deriving"
KINDS = ("data", "rejects")
_SEAL = b"\n<!-- wordqe updates this card until you edit it: "
_CUTTING = ("shard_size", "exclude", "method_version")


def own_names(store: Store) -> list[str]:
    """What stands in the folder, less what the system has put there."""
    return [name for name in store.names() if name not in ("lost+found", ".DS_Store")]


def check_ours(store: Store) -> list[str]:
    """Refuses a folder that holds anything but a build that this version can go on with. Returns notes for the user."""
    names = own_names(store)
    saved = [saved_manifest(store, path) for path in (MANIFEST, SPARE_MANIFEST) if names]
    manifest = first_sound(store, saved)
    if manifest and manifest.is_derived:
        raise WordqeError(f"{store.url}: was made by `derive`, so nothing can be built into it; choose another --out")
    if not names or manifest:
        return [f"{store.url}/{one}; going on from its copy." for one in saved if isinstance(one, Damage)]
    # A build that died before its first manifest has written only these.
    if names == ["_work"] and all(path.startswith((lease.FOLDER, RUNS, SCRATCH)) for path in store.stamps("_work")):
        return []
    raise WordqeError(f"{store.url}: holds {names[0]!r} and is not a wordqe dataset; choose a new or empty folder")


def save_manifest(store: Store, manifest: Manifest) -> None:
    """Writes the spare, which alone has this machine's paths, and then the card and manifest.json."""
    manifest.recount()
    shown = published(manifest)
    spare, text = (one.model_dump_json(indent=1).encode() for one in (manifest, shown))
    for path, content in ((SPARE_MANIFEST, spare), (CARD, _sealed(card(shown).encode())), (MANIFEST, text)):
        old = store.read(path)
        edited = path == CARD and old and old != _sealed(old.rpartition(_SEAL)[0])
        if old != content and not edited:
            store.write(path, content)


def checkpoint(store: Store, manifest: Manifest) -> None:
    """Saves the commits so far, so that readers needn't open each one's record."""
    store.write(SPARE_MANIFEST, manifest.model_dump_json().encode())


def _sealed(text: bytes) -> bytes:
    """Appends the card's hash, which tells our card from an edited one."""
    return b"%s%s%s -->\n" % (text, _SEAL, hashlib.sha256(text).hexdigest()[:16].encode())


def commit_shard(store: Store, shard: Shard, commit: Commit, drafts: Iterable[str]) -> None:
    """Publishes a shard's drafts and records it. Only the driver does, so a lost worker can't change a shard."""
    for kind, draft in zip(KINDS, drafts, strict=True):
        store.publish(draft, shard.path(kind))
        getattr(commit, kind).stamp = store.stamp(shard.path(kind))
    store.write(commit_path(shard), commit.model_dump_json().encode())
    store.remove(shard.path(STAGED_FOLDER))


def is_intact(store: Store, shard: Shard, commit: Commit, stamps: dict[str, str]) -> bool:
    """Whether a shard's files are those of a commit. Only one with a new stamp is read, and the commit takes that."""
    for kind in KINDS:
        path, part = shard.path(kind), getattr(commit, kind)
        if stamps.get(path) != part.stamp:
            if path not in stamps or hashlib.sha256(store.read(path) or b"").hexdigest() != part.sha256:
                return False
            part.stamp = stamps[path]
    return True


def suspects(store: Store) -> list[str]:
    """The names of the shards that `verify` has found damaged."""
    with suppress(ValueError):
        return list(json.loads(store.read(SUSPECTS) or b"[]"))
    return []


def withdraw_damaged(store: Store, manifest: Manifest, stamps: dict[str, str]) -> list[Shard]:
    """Takes back the commits of shards whose files have gone or changed. Only files with a new stamp are read."""
    done, named = {shard: commit for shard in manifest.shards() if (commit := manifest.commit(shard))}, suspects(store)
    sound = in_threads(lambda shard: is_intact(store, shard, done[shard], stamps), done)
    damaged = [shard for shard, intact in zip(done, sound, strict=True) if not intact or shard.name in named]
    for shard in damaged:
        store.remove(commit_path(shard))
        del manifest.pairs[shard.pair].commits[shard.number]
    return damaged


def drop_replaced(store: Store, earlier: Manifest, now: Manifest) -> None:
    """Removes what unfinished shards left behind, where the recipe now gives them other rows or none."""
    replaced: list[Shard] = []
    for name, before in earlier.pairs.items():
        after, kept = now.pairs.get(name), 0
        if after and all(getattr(before.fingerprint, key) == getattr(after.fingerprint, key) for key in _CUTTING):
            pairs = zip(before.inputs, after.inputs, strict=False)
            same = takewhile(lambda pair: pair[0] == pair[1], pairs)
            kept = sum(one.shard_count(before.fingerprint.shard_size) for one, _ in same)
        replaced += before.shards(name)[kept:]
    if replaced:
        present = part_stamps(store) | store.stamps(STAGED_FOLDER) | store.stamps(COMMITS)
        paths = [path for shard in replaced for path in (*map(shard.path, (*KINDS, STAGED_FOLDER)), commit_path(shard))]
        in_threads(store.remove, [path for path in paths if path in present])


def part_stamps(store: Store) -> dict[str, str]:
    return {path: stamp for kind in (*KINDS, VALIDATION_FOLDER) for path, stamp in store.stamps(kind).items()}


def strays(manifest: Manifest, paths: Iterable[str]) -> list[str]:
    """Files that are no shard's, and that a reader would load as rows."""
    known = {shard.path(kind) for shard in manifest.shards() for kind in KINDS}
    return sorted(path for path in paths if path not in known and not path.rpartition("/")[2].startswith((".", "_")))


def committed_rows(store: Store, shard: Shard, commit: Commit) -> pa.Table:
    """All of a finished shard's rows in their order, in the columns of a staged shard."""
    tables = []
    for kind in KINDS:
        content = store.read(shard.path(kind)) or b""
        if hashlib.sha256(content).hexdigest() != getattr(commit, kind).sha256:
            raise WordqeError(f"{store.url}/{shard.path(kind)}: missing or damaged; see `wordqe verify`")
        tables.append(parts.decode(content))
    data, rejects = tables
    data = with_columns(data, reason=pa.nulls(len(data), pa.string())).select(rejects.column_names)
    return pa.concat_tables([data, rejects]).sort_by("line")


def first_rows(folder: str, manifest: Manifest, count: int) -> Iterator[dict[str, Any]]:
    store = Store(folder)
    tables = (parts.decode(store.read(shard.path("data")) or b"")[:count] for shard in manifest.shards())
    return islice((row for table in tables for row in table.to_pylist()), max(count, 0))
