"""The main job: from a recipe to a dataset, or from a part of one to the whole."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..schemas.errors import WordqeError
from ..schemas.languages import parse_pair
from ..schemas.manifest import Fingerprint, InputRecord, Manifest, PairRecord, Shard
from ..schemas.recipe import MODELS, Recipe, Resources
from ..schemas.urls import public
from ..workers import parts
from ..workers.records import read_manifest
from ..workers.store import SCRATCH, Store
from . import dataset, ingest
from .actor import Drafted, Fault
from .alignment import check_alignment
from .fingerprint import check_continues, fingerprint, started_inputs
from .ingest.files import expand
from .lease import Lease
from .node import Site, code_version
from .progress import Report
from .stages import Stages
from .translated import files_at, survey_translated

if TYPE_CHECKING:
    from .scheduler import Scheduler

_GO_ON = "; to build it as it is, pass --no-check"
# Past this many bytes of input, a wrong model or setting is refused before they are read.
_LONG_READ = 50 << 20


def build(
    recipe: Recipe | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    resources: Resources | None = None,
    *,
    check: bool = True,
    quiet: bool = False,
    stages: Stages | None = None,
) -> Manifest:
    """Builds what `out` lacks of `recipe`, which may be a TOML file's path, and returns the complete manifest.

    With `check` off, swapped, shifted or wrong-language input is built as it is. A fault raises WordqeError.
    After that or an interrupt, the same call resumes.
    """
    recipe = recipe if isinstance(recipe, Recipe) else Recipe.read(recipe)
    if not (out := out or recipe.out):
        raise WordqeError("no output folder; give --out, or `out` in the recipe")
    store = Store(out)
    dataset.check_ours(store)
    with Report(quiet) as report, ExitStack() as stack:
        job = _Build(recipe, store, resources or Resources(), stages or Stages(), report, check)
        # A second driver is refused before it reads 40M rows, but bad input leaves no new folder behind.
        if store.names():
            stack.enter_context(job.lease)
        job.read_inputs()
        if not job.lease.path:
            stack.enter_context(job.lease)
        return job.run()


@dataclass
class _Build:
    recipe: Recipe
    store: Store
    resources: Resources
    stages: Stages
    report: Report
    check: bool

    def __post_init__(self) -> None:
        settled = {name: pair.settled(name) for name, pair in self.recipe.resolved().items()}
        self.pairs = {name: pair for name, (pair, _) in settled.items()}
        self.thresholds = {name: thresholds for name, (_, thresholds) in settled.items()}
        self.lease = Lease(self.store, self.report.say)

    def read_inputs(self) -> None:
        self.report.phase("Reading the inputs")
        self.excluded = {
            name: ingest.read_exclusions(pair.exclude, parse_pair(name))
            for name, pair in self.pairs.items()
            if pair.exclude
        }
        urls = [(url, pair) for pair in self.pairs.values() for corpus in pair.inputs for url in corpus.files]
        files = (file for url, pair in urls for file in (expand if pair.translator else files_at)(url))
        sizes = (file.size() for file in files)
        if any(total > _LONG_READ for total in accumulate(sizes)):
            self._check_settings(read_manifest(self.store))
        self.inputs = {
            name: (ingest.survey if pair.translator else survey_translated)(pair.inputs, parse_pair(name))
            for name, pair in self.pairs.items()
        }

    def run(self) -> Manifest:
        self.store.be_patient()
        self.manifest = self._plan(read_manifest(self.store))
        if todo := [shard for shard in self.manifest.shards() if not self.manifest.commit(shard)]:
            if done := len(self.manifest.shards()) - len(todo):
                self.report.say(f"Resuming: {done:,} shards are done, and {len(todo):,} are left.")
            self._work(todo)
        else:
            self.report.say("Nothing is left to build.")
        self._save()
        self.store.clear(dataset.STAGED)
        self.store.clear(SCRATCH)
        return self.manifest

    def _fingerprint(self, name: str, earlier: Manifest | None) -> tuple[Fingerprint, PairRecord | None]:
        """The pair's fingerprint now, and its earlier record if that has finished shards."""
        old = earlier.pairs.get(name) if earlier else None
        old = old if old and old.commits else None
        exclude = self.excluded[name].digest if name in self.excluded else None
        return fingerprint(name, self.pairs[name], exclude, old.fingerprint if old else None, self.stages), old

    def _check_settings(self, earlier: Manifest | None) -> None:
        for name in self.pairs:
            now, old = self._fingerprint(name, earlier)
            if old:
                check_continues(self.store.url, name, old, old.model_copy(update={"fingerprint": now}))
            else:
                self.stages.check(now.settings(name))

    def _plan(self, earlier: Manifest | None) -> Manifest:
        """This recipe's manifest, holding those commits of the earlier one that still stand."""
        before = earlier.pairs if earlier else {}
        pairs = {}
        for name in self.pairs:
            now, old = self._fingerprint(name, earlier)
            pairs[name] = PairRecord(
                fingerprint=now,
                thresholds=self.thresholds[name],
                inputs=[InputRecord(name=one.name, digest=one.digest, rows=one.rows) for one in self.inputs[name]],
                commits=old.commits if old else {},
            )
        for name, record in before.items():
            check_continues(self.store.url, name, record, pairs.get(name))
        manifest = Manifest(format="wordqe", wordqe_version=version("wordqe"), recipe=_public(self.recipe), pairs=pairs)

        self.lease.confirm()
        if earlier:
            dataset.drop_replaced(self.store, earlier, manifest)
        stamps = dataset.part_stamps(self.store)
        if strays := dataset.strays(manifest, stamps):
            raise WordqeError(
                f"{self.store.url}/{strays[0]}: not this build's, yet readers would load it; move it away"
            )
        if damaged := dataset.withdraw_damaged(self.store, manifest, stamps):
            self.report.say(f"Damaged or missing shards to redo: {len(damaged):,}, from {damaged[0].name}.")
        if earlier:
            # Readers must learn at once that a dataset is no longer complete.
            self.manifest = manifest
            if damaged:
                self._save()
            self.store.remove(dataset.SUSPECTS)
        return manifest

    def _work(self, todo: list[Shard]) -> None:
        # Ray takes a second to import, which a finished build needn't wait for.
        from . import cluster
        from .pool import Pool
        from .scheduler import Scheduler

        records = {shard.pair: self.manifest.pairs[shard.pair] for shard in todo}
        fresh = {name: self.inputs[name][len(started_inputs(name, record)) :] for name, record in records.items()}
        for one in (one for inputs in fresh.values() for one in inputs):
            if self.check and (wrong := ingest.check_languages(one)):
                raise WordqeError(wrong + _GO_ON)

        self.report.phase("Starting the workers")
        private = cluster.is_private(self.resources)
        with cluster.session(self.resources, len(todo)) as sizing, ExitStack() as stack:
            pool = Pool(sizing, self.store, self.stages, self.resources.worker_timeout, self.report.say)
            stack.callback(pool.close)
            scheduler = Scheduler(pool, self.report)
            if private:
                pool.grow(len(todo))
            else:
                pool.site = self._site()
                cluster.check_nodes(sizing, pool.site, patience=60)
            # An actor here saves us the import of torch. On a cluster it would start a GPU, which costs money.
            check = partial(scheduler.ask, "check") if private else self.stages.check
            for name, record in records.items():
                check(record.fingerprint.settings(name))

            for name, record in records.items():
                if record.fingerprint.precision is None:
                    precision = scheduler.device().precision
                    record.fingerprint = record.fingerprint.model_copy(update={"precision": precision})
                if self.check and record.fingerprint.translator:
                    self._check_alignment(name, fresh[name], scheduler)
            self._save()
            self.store.clear(SCRATCH)
            self.report.expect(self.manifest, todo)
            settings = {name: record.fingerprint.settings(name) for name, record in records.items()}
            try:
                scheduler.run(len(todo), self._staged(todo), settings, self._commit, self.store.give_up)
            except BaseException:
                # The commit records hold the truth. This only brings the manifest's counts up to it.
                with suppress(WordqeError):
                    self._save()
                raise
        if changed := dataset.withdraw_damaged(self.store, self.manifest, dataset.part_stamps(self.store)):
            self._save()
            raise WordqeError(f"{self.store.url}: {changed[0].name} was changed during the build; run again to redo it")

    def _check_alignment(self, pair: str, inputs: list[ingest.Input], scheduler: "Scheduler") -> None:
        settings = self.manifest.pairs[pair].fingerprint.settings(pair)

        def score(sources: list[str], references: list[str]) -> list[float]:
            cosines: list[float] | Fault = scheduler.ask("similarity", sources, references, settings)
            if isinstance(cosines, Fault):
                # The shards' own handling will find out whether a row or the machine is at fault.
                self.report.say(f"A sample of {pair} could not be checked for a shift: {cosines.message}")
                return [1.0] * len(sources)
            return cosines

        if inputs and settings.similarity is None:
            self.report.say(f"{pair} has no similarity model, so its sides are not checked for a shift.")
        elif inputs:
            self.report.phase(f"Checking a sample of {pair}")
            for one in inputs:
                if wrong := check_alignment(one, score):
                    raise WordqeError(wrong + _GO_ON)

    def _staged(self, todo: list[Shard]) -> Iterator[Shard]:
        """Each shard once its rows are in the store: one file, with a reason on those that ingest rejects."""
        present = self.store.stamps(dataset.STAGED)
        yield from (shard for shard in todo if shard.path(dataset.STAGED) in present)
        for name, pair in self.pairs.items():
            wanted = {one.number: one for one in todo if one.pair == name and one.path(dataset.STAGED) not in present}
            for cut in ingest.shards(self.inputs[name], pair.shard_size, self.excluded.get(name), wanted):
                table = pa.concat_tables([cut.rejects, cut.rows], promote_options="default")
                content = parts.encode(table.sort_by("line"), staged=True)
                self.lease.confirm()
                self.store.write(wanted[cut.index].path(dataset.STAGED), content)
                yield wanted[cut.index]

    def _commit(self, shard: Shard, drafted: Drafted) -> None:
        self.lease.confirm()
        dataset.commit_shard(self.store, shard, drafted.commit, drafted.drafts)
        self.manifest.pairs[shard.pair].commits[shard.number] = drafted.commit

    def _save(self) -> None:
        self.lease.confirm()
        dataset.save_manifest(self.store, self.manifest)

    def _site(self) -> Site:
        prints = [pair.fingerprint for pair in self.manifest.pairs.values()]
        models = frozenset(model for one in prints for role in MODELS if (model := getattr(one, role)))
        splitters = {language: named for one in prints for language, named in one.splitters.items()}
        return Site(code_version(), self.store, self.lease.path, self.lease.token, models, splitters, self.stages)


def _public(recipe: Recipe) -> dict[str, Any]:
    def scrub(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: scrub(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [scrub(item) for item in value]
        # A file's name need not be UTF-8, but JSON must.
        return public(value).encode(errors="replace").decode() if isinstance(value, str) else value

    return dict(scrub(recipe.model_dump(exclude_unset=True, exclude={"out"})))
