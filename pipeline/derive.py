"""A new dataset from a finished one, with no model run: other thresholds, a stricter filter, a subset, a split."""

import logging
import os
import posixpath
from importlib.metadata import version
from typing import Any

import xxhash

from ..schemas.errors import WordqeError
from ..schemas.manifest import VALIDATION_FOLDER, Derivation, Manifest, PairRecord, Shard
from ..schemas.parsing.languages import parse_pair
from ..schemas.parsing.urls import published_file
from ..schemas.recipe import validated
from ..schemas.selection import EVERY_PAIR, Selection
from ..schemas.thresholds import Thresholds
from ..workers.dataset.reader import DatasetReader
from ..workers.dataset.records import MANIFEST, saved_manifest
from ..workers.dataset.store import Store, in_threads
from . import ingest
from .executor import limits
from .jobs.choosing import Fates, choose
from .jobs.rewriting import Rewriter
from .output import commits
from .output.lease import Lease

_log = logging.getLogger(__name__)
_MOST_THREADS = 16  # Each holds a shard in memory.


def derive(folder: str | os.PathLike[str], out: str | os.PathLike[str], **choices: Any) -> Manifest:
    """Writes what `choices` leave of the dataset in `folder` to `out`, and returns the new manifest.

    They are the command's flags: `threshold`, `min_similarity`, `pair`, `input`, `system`, `exclude`, `sample`, `dev`
    and `seed`. A `threshold` is a number, or a mapping by pair.
    """
    selection = validated(Selection, {key: value for key, value in choices.items() if value is not None}, choices)
    dataset, store, threads = DatasetReader(folder), Store(out), min(limits.cores(), _MOST_THREADS)
    shards = _shards(dataset, selection)
    names = dict.fromkeys(shard.pair for shard in shards)
    excluded = {
        name: ingest.read_exclusions(selection.exclude, parse_pair(name)) for name in names if selection.exclude
    }
    pairs = {name: _record(dataset, name, selection, excluded.get(name), [*names]) for name in names}
    if done := _finished(store, dataset.store, pairs):
        _log.info("%s holds this dataset already", store.url)
        return done

    dataset.store.be_patient()
    found = choose(dataset, shards, selection, excluded, threads)
    if not any(one.kept.any() for one in found):
        raise WordqeError(f"{dataset.store.url}: no row would be kept; leave out less")
    for name, test_sets in excluded.items():
        for line in test_sets.report():
            _log.info("%s: %s", name, line)
    manifest = Manifest(
        format="wordqe",
        format_version=dataset.manifest.format_version,
        wordqe_version=version("wordqe"),
        recipe=dataset.manifest.recipe,
        pairs=pairs,
    )
    _write(dataset, found, store, manifest, threads)
    return manifest


def _shards(dataset: DatasetReader, selection: Selection) -> list[Shard]:
    """Those of the chosen pairs and inputs. Refuses a choice that the dataset can't meet."""
    url, shards = dataset.store.url, dataset.manifest.shards()

    def check(kind: str, wanted: set[str], held: list[str]) -> None:
        if lacking := wanted - {*held}:
            raise WordqeError(f"{url}: no {kind} {min(lacking)} among {', '.join([*dict.fromkeys(held)][:20])}")

    check("pair", {*selection.pair}, [one.pair for one in shards])
    shards = [one for one in shards if one.pair in selection.pair or not selection.pair]
    check("input", {*selection.input}, [one.origin for one in shards])
    shards = [one for one in shards if one.origin in selection.input or not selection.input]
    check("pair", {*selection.threshold} - {EVERY_PAIR}, [one.pair for one in shards])
    if selection.dev and any(one.split == "validation" for one in shards):
        raise WordqeError(f"{url}: has a validation split already; leave out --dev, or derive from its own source")
    return shards


def _record(
    dataset: DatasetReader, name: str, selection: Selection, excluded: ingest.Exclusions | None, pairs: list[str]
) -> PairRecord:
    """The pair as it will be, but for its inputs and shards."""
    dataset.check_similarity(name, selection.min_similarity, "--min-similarity")
    old = dataset.manifest.pairs[name]
    choices = selection.model_dump(mode="json", exclude_defaults=True, exclude={"threshold", "pair"})
    changes: dict[str, Any] = {"threshold": selection.threshold_of(name), "min_similarity": selection.min_similarity}
    changes = {key: value for key, value in changes.items() if value is not None}
    choices |= changes
    if selection.dev and len(pairs) > 1:
        choices["pair"] = pairs  # What one holds out, all do.
    if excluded:
        earlier = old.fingerprint.exclude
        changes["exclude"] = (
            xxhash.xxh3_128_hexdigest((earlier + excluded.digest).encode()) if earlier else excluded.digest
        )
        choices["exclude"] = [*map(published_file, selection.exclude)]
    now = old.fingerprint.model_copy(update=changes)
    is_given = now.threshold != old.fingerprint.threshold
    step = Derivation(parent=posixpath.basename(dataset.store.url), digest=old.digest, choices=choices)
    return PairRecord(
        fingerprint=now,
        thresholds=Thresholds.of(now.mass, now.threshold, "given") if is_given else old.thresholds,
        inputs=[],
        carried=old.carried,
        licences=old.licences,
        derived=[*old.derived, step],
    )


def _finished(store: Store, source: Store, pairs: dict[str, PairRecord]) -> Manifest | None:
    """What the same command has written here before, if it is sound. Refuses a folder with any other's files."""
    if f"{store.url}/".startswith(f"{source.url}/"):
        raise WordqeError(f"{store.url}: is the dataset itself, or inside it; choose a new folder beside it")
    if not (names := commits.own_names(store)) or store.read(commits.DERIVING) is not None:
        return None
    there = saved_manifest(store, MANIFEST)
    if isinstance(there, Manifest) and [*there.pairs] == [*pairs]:
        steps = [[(one.fingerprint.exclude, one.derived) for one in each.values()] for each in (there.pairs, pairs)]
        if steps[0] == steps[1]:
            stamps = commits.part_stamps(store)
            made = [(shard, there.pairs[shard.pair].last(shard.number)) for shard in there.shards()]
            return there if all(in_threads(lambda one: commits.is_intact(store, *one, stamps), made)) else None
    raise WordqeError(f"{store.url}: holds {names[0]!r}, and not this dataset; choose a new or empty folder")


def _write(dataset: DatasetReader, found: list[Fates], store: Store, manifest: Manifest, threads: int) -> None:
    """Until manifest.json appears, which is last, no command takes the folder for a dataset."""
    rewrite = Rewriter(dataset, found, store, manifest)
    manifest.pairs = {name: pair for name, pair in manifest.pairs.items() if pair.inputs}
    store.write(commits.DERIVING, b"")
    store.be_patient()
    with Lease(store, _log.info) as lease:
        store.remove(MANIFEST)
        for folder in (*commits.KINDS, VALIDATION_FOLDER):
            store.clear(folder)
        in_threads(rewrite, found, threads)
        lease.confirm()
        commits.save_manifest(store, manifest)
    store.clear("_work")
