"""Reads a whole dataset, and holds it against its manifest."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from ..schemas.columns import part_schemas
from ..schemas.errors import WordqeError
from ..schemas.manifest import Commit, Manifest, Shard
from ..workers.dataset import parts
from ..workers.dataset.records import MANIFEST, SPARE_MANIFEST, Damage, read_manifest, saved_manifest
from ..workers.dataset.store import Store, in_threads
from ..workers.labels.spans import MAJOR, OK, error_spans, word_severities
from .output import commits
from .output.publishing import published

# The lists that have an item for each MT word, and how many more.
_PER_WORD = {"mt_spans": 0, "ot_soft": 0, "ot_ok": 0, "ot_ref_index": 0, "ter_ok": 0, "ter_gap_ok": 1, "ok_prob": 0}
_SYSTEM_BITS = 28
_Places = NDArray[np.int64]


@dataclass(frozen=True)
class Verdict:
    manifest: Manifest
    problems: list[str]


def verify(folder: str | os.PathLike[str]) -> Verdict:
    """Checks checksums, schemas, labels and the row accounting. Damaged shards are noted for the next build."""
    store = Store(folder)
    manifest = read_manifest(store)
    if manifest is None:
        raise WordqeError(f"{store.url}: has no manifest.json; name a build's output folder")
    store.be_patient()
    problems = _check_manifest(store, manifest)
    problems += [f"{path}: not this build's" for path in commits.strays(manifest, commits.part_stamps(store))]

    done = {shard: commit for shard in manifest.shards() if (commit := manifest.commit(shard))}
    # Each thread holds a shard in memory.
    threads = min(os.cpu_count() or 1, 16)
    found = in_threads(lambda shard: _check_shard(store, shard, done[shard], manifest), done, threads)
    damaged = {shard: fault for shard, fault in zip(done, found, strict=True) if isinstance(fault, str)}
    places = {shard: rows for shard, rows in zip(done, found, strict=True) if not isinstance(rows, str)}
    for one, other in _overlaps(places):
        damaged[one] = damaged[other] = f"{one.name} and {other.name}: hold the same lines"
    if damaged and not manifest.is_derived:
        # A dataset may be read-only to whoever checks it.
        with suppress(WordqeError):
            store.write(commits.SUSPECTS, json.dumps([shard.name for shard in damaged]).encode())
    return Verdict(manifest, problems + list(dict.fromkeys(damaged.values())))


def _check_manifest(store: Store, manifest: Manifest) -> list[str]:
    manifest.recount()
    public, spare = (saved_manifest(store, path) for path in (MANIFEST, SPARE_MANIFEST))
    problems = [str(one) for one in (public, spare) if isinstance(one, Damage)]
    if not manifest.complete:
        problems += [
            f"the build is not complete: {manifest.shards_done:,} of {manifest.shards_total:,} shards are done"
        ]
    # An earlier wordqe's manifest.json still has full paths.
    elif public is None or (isinstance(public, Manifest) and published(public) != published(manifest)):
        problems += [f"{MANIFEST}: missing or changed, or its counts are not those of the shards"]
    return problems


def _overlaps(places: dict[Shard, _Places]) -> Iterator[tuple[Shard, Shard]]:
    """The shards that share a row of their input."""
    by_input = defaultdict(list)
    for shard in places:
        by_input[shard.pair, shard.origin].append(shard)
    for shards in by_input.values():
        every = np.concatenate([places[shard] for shard in shards])
        every.sort()
        if len(doubled := every[1:][every[1:] == every[:-1]]):
            yield from pairwise(shard for shard in shards if np.isin(places[shard], doubled).any())


def _check_shard(store: Store, shard: Shard, commit: Commit, manifest: Manifest) -> str | _Places:
    """What is wrong with the shard, or else a number for each row, made of its line and its system."""
    tables, record = [], manifest.pairs[shard.pair]
    for kind, schema in zip(commits.KINDS, part_schemas(manifest.format_version), strict=True):
        path, part = shard.path(kind), getattr(commit, kind)
        if (content := store.read(path)) is None:
            return f"{path}: missing"
        if parts.describe(content, part.rows).sha256 != part.sha256:
            return f"{path}: its checksum is wrong"
        try:
            tables.append(parts.decode(content))
        except (pa.ArrowInvalid, OSError):
            return f"{path}: not readable as Parquet"
        found = tables[-1].schema
        if [*found][: len(schema)] != [*schema] or found.names[len(schema) :] != [*record.carried]:
            return f"{path}: its columns are not those of the format"
        if len(tables[-1]) != part.rows:
            return f"{path}: has {len(tables[-1]):,} rows, not {part.rows:,}"
    data, rejects = tables
    if fault := _check_labels(data, translated=bool(record.fingerprint.translator)):
        return f"{shard.path('data')}: {fault}"
    rows = pa.concat_tables(table.select(["id", "input", "line"]) for table in tables)
    # Where a line has several rows, each id ends in the name of its MT column.
    systems = pc.replace_substring_regex(rows["id"], "^([^/]*/){2}[^/]*", "").combine_chunks().dictionary_encode()
    hashes = [xxhash.xxh3_64_intdigest(name.encode()) % (1 << _SYSTEM_BITS) for name in systems.dictionary.to_pylist()]
    places: _Places = (rows["line"].to_numpy() << _SYSTEM_BITS) + np.array(hashes)[systems.indices.to_numpy()]
    counts = {len(rows), pc.count_distinct(rows["id"]).as_py(), len(np.unique(places))}
    if counts != {shard.rows} or pc.unique(rows["input"]).to_pylist() != [shard.origin]:
        return f"{shard.name}: its data and rejects are not {shard.rows:,} rows of {shard.input}, each once"
    if Counter(rejects["reason"].to_pylist()) != Counter(commit.reasons):
        return f"{shard.path('rejects')}: its reasons are not those recorded"
    return places


def _check_labels(data: pa.Table, translated: bool) -> str | None:
    words = pc.list_value_length(data["mt_words"])
    for column, extra in _PER_WORD.items():
        matches = pc.equal(pc.list_value_length(data[column]), pc.add(words, extra))
        if not pc.all(matches, skip_nulls=False, min_count=0).as_py():
            return f"`{column}` doesn't match `mt_words` in length"
    if "error_spans" not in data.column_names:
        return None
    if pc.any(pc.not_equal(pc.list_value_length(data["mt_logprob"]), words)).as_py():
        return "`mt_logprob` doesn't match `mt_words` in length"
    severities = word_severities(data["error_spans"], data["mt_spans"])
    if error_spans(severities > OK, severities == MAJOR, data["mt_spans"]) != data["error_spans"].combine_chunks():
        return "`error_spans` are not runs of whole words, in order, each minor or major"
    scores = data["score"].to_numpy()
    if not np.all((scores >= 0) & (scores <= 1)):
        return "`score` is not always from 0 to 1"
    return "`system` is missing in a row" if translated and data["system"].null_count else None
