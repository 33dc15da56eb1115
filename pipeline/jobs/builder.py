"""One run of a build: finds the shards that the output lacks, checks the inputs, and has the workers make them."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa

from ...schemas.columns import later_columns
from ...schemas.errors import WordqeError
from ...schemas.events import BuildingBegan, Emit, Note, Phase, PhaseBegan, to_all
from ...schemas.manifest import Fingerprint, Manifest, Shard
from ...schemas.recipe import MODELS, Recipe, Resources
from ...schemas.thresholds import Thresholds
from ...workers.dataset import parts
from ...workers.dataset.records import read_manifest, upgrade_step
from ...workers.dataset.store import SCRATCH, Store
from ...workers.stages import Stages
from .. import ingest
from ..executor.actor import Drafted, Fault, ShardActor
from ..executor.handle import ActorState
from ..executor.site import Site, code_version
from ..monitor.budget import Budget
from ..monitor.journal import Journal
from ..monitor.watcher import Watcher, all_runs
from ..output import commits, reopening
from ..output.lease import Lease
from .corpora import GO_ON, Corpora, refuse_wrong_languages
from .layout import Layout, recorded_recipe
from .self_test import with_threshold
from .shift import check_shift

if TYPE_CHECKING:
    from ..executor.scheduler import Scheduler

_CHECKPOINT_SHARDS = 200


@dataclass
class Builder:
    recipe: Recipe
    store: Store
    resources: Resources
    stages: Stages
    display: Emit
    check: bool
    append: bool = False

    def __post_init__(self) -> None:
        self.corpora = Corpora(self.recipe, self.check)
        self.lease = Lease(self.store, self.display)
        self.journal = Journal(self.store, self.lease, self.resources)
        self.emit = to_all(self.journal, self.display)
        self._committing, self._stopped = threading.Condition(), False
        self._commits = 0
        self._reopened: set[Shard] = set()

    def build(self) -> Manifest:
        for note in commits.check_ours(self.store):
            self.emit(Note(note))
        # During a long read, `status` sees the build and a second driver is refused. A short one that finds bad
        # input leaves no new folder behind.
        if not self.store.names() and not self.corpora.is_long:
            self.read_inputs()
        with self.lease, self.journal:
            if not self.corpora.inputs:
                self.read_inputs()
            return self._run()

    def read_inputs(self) -> None:
        self.emit(PhaseBegan(Phase.READING))
        if self.corpora.is_long:
            Layout(self.store.url, self.corpora, read_manifest(self.store), self.stages, self.append).check_settings()
        self.corpora.read()

    def _run(self) -> Manifest:
        self.store.be_patient()
        self.manifest = self._plan(read_manifest(self.store))
        if todo := [shard for shard in self.manifest.shards() if not self.manifest.commit(shard)]:
            if done := len(self.manifest.shards()) - len(todo):
                self.emit(Note(f"Resuming: {done:,} shards are done, and {len(todo):,} are left."))
            self._work(todo)
        else:
            self.emit(Note("Nothing is left to build."))
        self._save()
        self.store.clear(commits.STAGED_FOLDER)
        self.store.clear(SCRATCH)
        return self.manifest

    def _plan(self, earlier: Manifest | None) -> Manifest:
        """This recipe's manifest, holding those commits of the earlier one that still stand."""
        self.layout = Layout(self.store.url, self.corpora, earlier, self.stages, self.append)
        pairs = self.layout.pairs()
        if self.append and (dropped := self.layout.dropped(pairs)):
            self.emit(Note(f"Dropping what an earlier command had not begun: {', '.join(dropped[:10])}."))
        recipe = recorded_recipe(self.recipe, earlier if self.append else None, pairs)
        manifest = Manifest(format="wordqe", wordqe_version=version("wordqe"), recipe=recipe, pairs=pairs)
        manifest.format_version = self.layout.format_version
        manifest.runs = dict(earlier.runs) if earlier else {}
        for token, run in all_runs(earlier, Watcher(self.store).runs()).items():
            manifest.note(token, run)

        self.lease.confirm()
        if earlier:
            commits.drop_replaced(self.store, earlier, manifest)
        stamps = commits.part_stamps(self.store)
        if strays := commits.strays(manifest, stamps):
            raise WordqeError(
                f"{self.store.url}/{strays[0]}: not this build's, yet readers would load it; move it away"
            )
        if damaged := commits.withdraw_damaged(self.store, manifest, stamps):
            self.layout.check_buildable(manifest, damaged)
            self.emit(Note(f"Damaged or missing shards to redo: {len(damaged):,}, from {damaged[0].name}."))
        if earlier:
            self._reopened = {*reopening.reopen(self.store, earlier, manifest)}
            if self._reopened:
                count = len(self._reopened)
                self.emit(
                    Note(f"The filter is looser: {count:,} shards keep their rows, and gain those it now admits.")
                )
            # Readers must learn at once that a dataset is no longer complete.
            self.manifest = manifest
            if damaged:
                self._save()
            self.store.remove(commits.SUSPECTS)
        return manifest

    def _work(self, todo: list[Shard]) -> None:
        # Ray takes a second to import, which a finished build needn't wait for.
        from ..executor import cluster
        from ..executor.pool import Pool
        from ..executor.scheduler import Scheduler

        records = {shard.pair: self.manifest.pairs[shard.pair] for shard in todo}
        self.layout.check_buildable(self.manifest, todo, self._reopened)
        if lacking := later_columns(self.manifest.format_version):
            cure = upgrade_step(self.store.url)
            self.emit(Note(f"The rows that are there lack {', '.join(lacking)}, and so will the new ones; {cure}."))
        limit = None if self.resources.device == "cpu" else self.resources.max_gpu_hours
        budget = Budget(limit, self.manifest, self.journal.meter)
        if not budget.affordable(todo[0]):
            raise budget.error()
        fresh = {name: self.layout.fresh_inputs(name) for name in records}
        if self.check:
            refuse_wrong_languages(fresh)
        staged = self._staged(todo)

        self.emit(PhaseBegan(Phase.STARTING_WORKERS))
        private = cluster.is_private(self.resources)
        with cluster.session(self.resources, len(todo)) as sizing, ExitStack() as stack:
            pool = Pool(sizing, self.store, self.stages, self.resources.worker_timeout, self.emit)
            stack.callback(pool.close)
            scheduler = Scheduler(pool, self.emit, budget)
            if private:
                pool.grow(int(min(len(todo), budget.affordable(todo[0]))))
            else:
                pool.site = self._site([record.fingerprint for record in records.values()])
                cluster.check_nodes(sizing, pool.site, patience=60)
            # An actor here saves us the import of torch. On a cluster it would start a GPU, which costs money.
            for name, record in records.items():
                if private:
                    scheduler.ask(ActorState.VETTING, ShardActor.check, record.fingerprint.settings(name))
                else:
                    self.stages.check(record.fingerprint.settings(name))

            for name, record in records.items():
                if record.fingerprint.precision is None:
                    precision = scheduler.device().precision
                    record.fingerprint = record.fingerprint.model_copy(update={"precision": precision})
                if self.check and record.fingerprint.translator:
                    self._check_shift(name, fresh[name], scheduler)
                if record.fingerprint.threshold is None:
                    record.fingerprint = with_threshold(name, record.fingerprint, self.corpora, scheduler, self.emit)
                    record.thresholds = Thresholds.of(record.fingerprint.mass, record.fingerprint.threshold, "found")
            if self.resources.max_gpu_hours and not scheduler.device().on_gpu:
                self.emit(Note("These workers have no GPUs, so --max-gpu-hours doesn't limit them."))
            self.emit(BuildingBegan(self.manifest.shards(), todo))
            self._save()
            self.store.clear(SCRATCH)
            settings = {name: self.manifest.settings(name) for name in records}
            try:
                scheduler.run(todo, staged, settings, self._commit, self._stop)
            except BaseException:
                # The commit records hold the truth. This only brings the manifest's counts up to it.
                with suppress(WordqeError):
                    self._save()
                raise
        if changed := commits.withdraw_damaged(self.store, self.manifest, commits.part_stamps(self.store)):
            self._save()
            raise WordqeError(f"{self.store.url}: {changed[0].name} was changed during the build; run again to redo it")

    def _check_shift(self, pair: str, inputs: list[ingest.Input], scheduler: "Scheduler") -> None:
        settings = self.manifest.pairs[pair].fingerprint.settings(pair)

        def score(sources: list[str], references: list[str]) -> list[float]:
            cosines = scheduler.ask(ActorState.SAMPLING, ShardActor.similarity, sources, references, settings)
            if isinstance(cosines, Fault):
                # The shards' own handling will find out whether a row or the machine is at fault.
                self.emit(Note(f"A sample of {pair} could not be checked for a shift: {cosines.message}"))
                return [1.0] * len(sources)
            return cosines

        if inputs and settings.similarity is None:
            self.emit(Note(f"{pair} has no similarity model, so its sides are not checked for a shift."))
        elif inputs:
            self.emit(PhaseBegan(Phase.CHECKING, pair))
            for one in inputs:
                if wrong := check_shift(one, score):
                    raise WordqeError(wrong + GO_ON)

    def _staged(self, todo: list[Shard]) -> Iterator[Shard]:
        """Each shard once its rows are in the store: one file, with a reason on those that ingest rejects."""
        present = self.store.stamps(commits.STAGED_FOLDER)
        ready = [shard for shard in todo if shard.path(commits.STAGED_FOLDER) in present]
        streams = []
        for name, pair in self.corpora.pairs.items():
            own = {
                one.number: one for one in todo if one.pair == name and one.path(commits.STAGED_FOLDER) not in present
            }
            wanted = {number: shard for number, shard in own.items() if shard not in self._reopened}
            source, excluded = self.corpora.mirrors.get(name, name), self.corpora.excluded.get(name)
            shards = self.manifest.pairs[source].shards(source)
            if name in self.corpora.mirrors:
                cuts = self._mirrored(name, [shards[number] for number in wanted])
            else:
                built = partial(self._built, shards)
                cuts = ingest.shards(self.layout.portions[name], pair.shard_size, excluded, wanted, built)
                if excluded and len(shards) - 1 in wanted:
                    cuts = chain(cuts, self._reporting(excluded, self.layout.portions[name]))
                if wanted and (min(wanted) or self.layout.portions[name][0].draw):
                    # Deduplication needs the earlier rows, and for a sample all rows. No worker is held meanwhile.
                    self.emit(PhaseBegan(Phase.REREADING, name))
                    cuts = chain([next(cuts)], cuts)
            # These come last, since deduplication may read their files.
            again = map(self._restaged, [shard for number, shard in own.items() if number not in wanted])
            streams.append(map(partial(self._stage, own), chain(cuts, again)))
        return chain(ready, *streams)

    def _reporting(self, excluded: ingest.Exclusions, portions: list[ingest.Portion]) -> Iterator[tuple[int, pa.Table]]:
        """Yields no shard. Chained after a pair's last, it says how much of each test set was met."""
        whole = all(one.input and not one.draw for one in portions)
        for line in excluded.report():
            self.emit(Note(line if whole else line.replace("the corpus", "the rows that this command takes")))
        yield from ()

    def _mirrored(self, pair: str, forward: list[Shard]) -> Iterator[tuple[int, pa.Table]]:
        """The opposite direction's rows of each of these shards, as soon as it is finished."""
        for place, shard in enumerate(forward):
            with self._committing:
                while not (self._stopped or self.manifest.commit(shard)):
                    self._committing.wait()
            if self._stopped:
                return
            yield shard.number, ingest.mirrored(self._built(forward, place), pair)

    def _built(self, shards: list[Shard], place: int) -> pa.Table:
        shard = shards[place]
        return commits.committed_rows(self.store, shard, self.manifest.pairs[shard.pair].last(shard.number))

    def _restaged(self, shard: Shard) -> tuple[int, pa.Table]:
        return shard.number, reopening.restaged(self._built([shard], 0))

    def _stage(self, wanted: dict[int, Shard], cut: tuple[int, pa.Table]) -> Shard:
        shard, content = wanted[cut[0]], parts.encode(cut[1], staged=True)
        self.lease.confirm()
        self.store.write(shard.path(commits.STAGED_FOLDER), content)
        return shard

    def _stop(self) -> None:
        """Ends all waiting, for the store and for shards."""
        self.store.give_up()
        with self._committing:
            self._stopped = True
            self._committing.notify_all()

    def _commit(self, shard: Shard, drafted: Drafted) -> None:
        self.lease.confirm()
        commits.commit_shard(self.store, shard, drafted.commit, drafted.drafts)
        with self._committing:
            self.manifest.pairs[shard.pair].add(shard.number, drafted.commit)
            self._commits += 1
            self._committing.notify_all()
            if self._commits % _CHECKPOINT_SHARDS == 0:
                commits.checkpoint(self.store, self.manifest)

    def _save(self) -> None:
        self.lease.confirm()
        self.manifest.note(self.lease.token, self.journal.record())
        commits.save_manifest(self.store, self.manifest)

    def _site(self, prints: list[Fingerprint]) -> Site:
        models = frozenset(model for one in prints for role in MODELS if (model := getattr(one, role)))
        splitters = {language: named for one in prints for language, named in one.splitters.items()}
        return Site(code_version(), self.store, self.lease.path, self.lease.token, models, splitters, self.stages)
