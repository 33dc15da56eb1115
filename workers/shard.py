"""One shard through every stage: filter, translate, split words, encode, label."""

import platform
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ..schemas.columns import DATA, FURTHER_REFS, REJECTS, Reason, carried_columns, part_schemas, with_columns
from ..schemas.settings import Model, Settings, is_trained_judge
from ..schemas.thresholds import SelfMatch
from .filtering.language import check_rows, check_scripts
from .filtering.sentences import encode_pairs
from .filtering.similarity import Similarity, check_similarity
from .labels.joint import joiner_for
from .labels.judge.networks import load_parameters, pool_references
from .labels.labeller import WordLabeller
from .labels.self_match import self_match
from .labels.spans import with_spans
from .labels.splitting import split_words
from .labels.tagger.reading import read_for_judge
from .labels.tagger.running import Tagger, check_judge
from .nn.batches import Progress
from .nn.device import DTYPES, best_device
from .nn.kernels import slow_path
from .nn.linear import Arithmetic
from .nn.overflow import reason_unless, with_fallback
from .text.children import GPU_LANES, TextPool
from .translation.confidence import with_log_probs
from .translation.prompts import encode_sources, prompt_for, read_translations
from .translation.translator import Translator

T = TypeVar("T")

# The part of a shard's progress that each stage on the device stands for.
_SHARES = {"filter": (0.0, 0.12), "translate": (0.12, 0.88), "label": (0.88, 1.0)}
_LABELLING_SHARES = {"label": (0.0, 1.0)}
_ROLES = {"filter": "similarity", "translate": "translator", "label": "encoder", "judge": "judge"}
_Stage = Callable[[pa.Table, Settings, Progress], pa.Table]


@dataclass(frozen=True)
class ShardResult:
    data: pa.Table
    rejects: pa.Table
    seconds: dict[str, float]  # per stage, without the time spent waiting for the device


def check(settings: Settings) -> None:
    """Refuse models that can't do the job, without loading their weights."""
    if settings.translator:
        prompt_for(settings)
    joiner_for(settings)
    load_parameters(settings.judge, torch.device("cpu"))
    if settings.judge and is_trained_judge(settings.judge):
        check_judge(settings.judge)
    if settings.similarity:
        check_similarity(settings.similarity)


class ShardWorker:
    """Holds the models on one device. Up to `lanes` threads may call it at once."""

    def __init__(self, threads: int | None = None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.device = best_device()
        self.on_gpu = self.device.type == "cuda"
        self.device_name = torch.cuda.get_device_name() if self.on_gpu else f"{platform.machine()} CPU"
        self.warning = slow_path(self.device) if self.on_gpu else None
        self.lanes = GPU_LANES if self.on_gpu else 1
        self.pool, self._turn = TextPool(self.on_gpu, threads), threading.RLock()
        self._models: dict[str, tuple[Hashable, Any]] = {}
        self._loaded: Settings | None = None
        self._charged = 0.0  # the moment up to which the device's time is charged to stages

    def process(self, rows: pa.Table, settings: Settings, progress: Progress | None = None) -> ShardResult:
        """Every staged row comes back once, as data or as a reject. One that has a `reason` meets no stage."""
        self.load(settings)
        shard, pool = _Sieve(rows, progress, _SHARES if settings.translator else _LABELLING_SHARES), self.pool
        if settings.language_filter:
            with shard.stage("identify"):
                shard.keep(pool.run(check_rows, shard.rows, settings, ["src", "ref"]))
        if settings.translator:
            with shard.stage("tokenize"):
                shard.keep(pool.run(encode_sources, shard.rows, settings, ["src"]))
        if settings.similarity:
            self._filter(shard, settings)
        if settings.translator:
            shard.keep(self._on_device(shard, "translate", self.translator, shard.rows, settings))
            with shard.stage("words"):
                shard.keep(pool.run(read_translations, shard.rows, settings, ["src", "source_ids", "output_ids"]))
                if settings.language_filter:
                    shard.keep(pool.run(check_scripts, shard.rows, settings, ["src", "mt", "ref"]))
        shard.keep(self._label(shard, shard.rows, settings))
        with shard.stage("words"):
            shard.rows = with_log_probs(shard.rows, settings)
        if is_trained_judge(settings.judge):
            self._judge(shard, settings)
        elif FURTHER_REFS.name in rows.column_names:
            self._consult_further_references(shard, settings)
        shard.rows = with_spans(shard.rows)
        return shard.result(settings)

    def load(self, settings: Settings) -> None:
        """Load now what `process` would load when it is first called."""
        if settings == self._loaded:
            return
        wanted = {check_rows: settings.language_filter, encode_sources: settings.translator}
        wanted |= {encode_pairs: settings.similarity, split_words: True}
        with self._turn, self.pool.preparing([stage for stage, needed in wanted.items() if needed], settings):
            check(settings)
            # All before the first search, whose cache takes most of the memory that is left.
            if settings.similarity:
                self.scorer(settings)
            self.labeller(settings)
            if is_trained_judge(settings.judge):
                self.tagger(settings)
            if settings.translator:
                self.translator(settings)
        self._loaded = settings

    def similarity(self, sources: list[str], references: list[str], settings: Settings) -> npt.NDArray[np.float32]:
        rows = self.pool.run(encode_pairs, pa.table({"src": sources, "ref": references}), settings, ["src", "ref"])
        with self._turn:
            return self.scorer(settings)(rows["src_ids"].combine_chunks(), rows["ref_ids"].combine_chunks())

    def match_itself(self, sources: list[str], references: list[str], settings: Settings) -> SelfMatch | None:
        """How the references are labelled as their own translations; None if none of them can be."""
        rows = pa.table({"src": sources, "mt": references, "ref": references})
        rows = self._label(_Sieve(rows, None, {}), rows, settings)
        return self_match(rows) if len(rows := rows.filter(rows["reason"].is_null())) else None

    def close(self) -> None:
        self.pool.close()

    def scorer(self, settings: Settings) -> Similarity:
        model = settings.similarity
        if model is None:
            raise ValueError("these settings have no similarity model")
        return self._model("filter", settings, model, lambda: Similarity(model, self._arithmetic(settings)))

    def translator(self, settings: Settings) -> Translator:
        key = settings.translator, settings.approximate, settings.beam, settings.max_tokens, *dict(settings.generate)
        return self._model("translate", settings, key, lambda: Translator(settings, self.device))

    def labeller(self, settings: Settings) -> WordLabeller:
        key = settings.encoder, settings.layer
        return self._model("label", settings, key, lambda: WordLabeller(settings, self._arithmetic(settings)))

    def tagger(self, settings: Settings) -> Tagger:
        folder = cast(Model, settings.judge)
        return self._model("judge", settings, folder, lambda: Tagger(folder, self._arithmetic(settings)))

    def _filter(self, shard: "_Sieve", settings: Settings) -> None:
        # The opposite direction of a pair brings the similarities that it has found.
        known = np.array(shard.rows["similarity"].is_valid(), bool) & bool(settings.translator)
        scored = shard.rows.filter(known)
        with shard.stage("tokenize"):
            shard.keep(self.pool.run(encode_pairs, shard.rows.filter(~known), settings, ["src", "ref"]))

        def score(rows: pa.Table, settings: Settings, report: Progress) -> pa.Table:
            cosines = self.scorer(settings)(rows["src_ids"].combine_chunks(), rows["ref_ids"].combine_chunks(), report)
            finite = np.isfinite(cosines)
            scored = with_columns(rows, similarity=pa.array(cosines, mask=~finite), reason=reason_unless(finite))
            return scored.drop_columns(["src_ids", "ref_ids"])

        shard.keep(self._on_device(shard, "filter", lambda _: score, shard.rows, settings))
        if len(scored):
            shard.rows = pa.concat_tables([scored, shard.rows], promote_options="default").sort_by("place")
        cosines = np.array(shard.rows["similarity"], np.float64)
        shard.keep_where(cosines >= settings.min_similarity, Reason.LOW_SIMILARITY)

    def _label(self, shard: "_Sieve", rows: pa.Table, settings: Settings) -> pa.Table:
        """The rows with their words and labels. Those that can't be labelled come last, with a reason."""
        with shard.stage("words"):
            rows = self.pool.run(split_words, rows, settings, ["src", "mt", "ref"])
        labelled = self._on_device(shard, "label", self.labeller, rows.filter(rows["reason"].is_null()), settings)
        return pa.concat_tables([labelled, rows.filter(rows["reason"].is_valid())], promote_options="default")

    def _on_device(
        self, shard: "_Sieve", name: str, model: Callable[[Settings], _Stage], rows: pa.Table, settings: Settings
    ) -> pa.Table:
        """Runs a model's stage. Searches join each other, and run beside the other stages, which take turns."""
        searches, before = name == "translate", shard.seconds[name]
        with nullcontext() if searches else self._turn, shard.stage(name) as report:
            made = with_fallback(
                lambda rows, settings: model(settings)(rows, settings, report),
                rows,
                settings,
                getattr(settings, _ROLES[name]),
            )
        # A second of the device's is charged once: a search gets those that no other stage has had.
        if searches:
            now = time.perf_counter()
            shard.seconds[name], self._charged = min(shard.seconds[name], max(0.0, now - self._charged)), now
        else:
            self._charged += shard.seconds[name] - before
        return made

    def _judge(self, shard: "_Sieve", settings: Settings) -> None:
        """A trained judge gives `ok_prob`, `error_spans` and `score`, from all of a row's references."""
        reads = [
            name
            for name in ("mt_words", "src_words", "ref_words", FURTHER_REFS.name)
            if name in shard.rows.column_names
        ]
        with shard.stage("words"):
            shard.keep(self.pool.run(read_for_judge, shard.rows, settings, reads))
        shard.keep(self._on_device(shard, "judge", self.tagger, shard.rows, settings))

    def _consult_further_references(self, shard: "_Sieve", settings: Settings) -> None:
        """They leave the paper's labels alone. One that is blank, or too long for the encoder, is passed over."""
        references = shard.rows[FURTHER_REFS.name].combine_chunks()
        if not len(owners := references.value_parent_indices()):
            return
        rows = with_columns(shard.rows.select(["src", "mt"]).take(owners), ref=references.flatten(), owner=owners)
        rows = self._label(shard, rows, settings)
        rows = rows.filter(rows["reason"].is_null())
        gain = float(self.labeller(settings).parameters(settings)["gain"])
        first, further = (each["ok_prob"].combine_chunks() for each in (shard.rows, rows))
        pooled = pool_references(first, further, np.array(rows["owner"]), gain)
        shard.rows = with_columns(shard.rows, ok_prob=pooled)

    def _arithmetic(self, settings: Settings) -> Arithmetic:
        return Arithmetic(self.device, DTYPES[settings.precision])

    def _model(self, stage: str, settings: Settings, key: Hashable, load: Callable[[], T]) -> T:
        """A stage holds one model at a time in each precision: the last is freed before the next is loaded."""
        stage = f"{stage} in {settings.precision}"
        if (held := self._models.get(stage)) and held[0] == key:
            return cast(T, held[1])
        del held
        with self._turn:
            if stage not in self._models or self._models[stage][0] != key:
                self._models.pop(stage, None)
                self._models[stage] = key, load()
            return cast(T, self._models[stage][1])


class _Sieve:
    """The rows that are still in play, those rejected so far, and the time that each stage took."""

    def __init__(self, rows: pa.Table, progress: Progress | None, shares: dict[str, tuple[float, float]]) -> None:
        self.carried = carried_columns(rows.schema)
        lacking = [name for name in ("mt", "similarity", "system") if name not in rows.column_names]
        nothing = {name: pa.nulls(len(rows), DATA.field(name).type) for name in lacking}
        self.rows = with_columns(rows, place=pa.array(np.arange(len(rows))), **nothing)
        self.progress, self.shares, self.done = progress or (lambda share: None), shares, 0.0
        self.rejects: list[pa.Table] = []
        self.seconds: dict[str, float] = defaultdict(float)
        if "reason" in rows.column_names:
            self.keep(self.rows)

    @contextmanager
    def stage(self, name: str) -> Iterator[Progress]:
        began, (start, stop) = time.perf_counter(), self.shares.get(name, (0, 0))

        def report(share: float) -> None:
            # A stage may run again, on some of the rows.
            self.done = max(self.done, start + share * (stop - start))
            self.progress(self.done)

        yield report
        self.seconds[name] += time.perf_counter() - began

    def keep(self, rows: pa.Table) -> None:
        """Go on with those of these rows that have no `reason`."""
        self.rejects.append(
            rows.select([*REJECTS.names, *self.carried.names, "place"]).filter(rows["reason"].is_valid())
        )
        self.rows = rows.filter(rows["reason"].is_null())

    def keep_where(self, good: npt.NDArray[np.bool_], reason: Reason) -> None:
        self.keep(with_columns(self.rows, reason=pc.if_else(good, pa.scalar(None, pa.string()), reason.value)))

    def result(self, settings: Settings) -> ShardResult:
        languages = {name: pa.repeat(getattr(settings, name), len(self.rows)) for name in ("src_lang", "tgt_lang")}
        tables = with_columns(self.rows, **languages), pa.concat_tables(self.rejects).sort_by("place")
        schemas = part_schemas(settings.format_version, self.carried)
        data, rejects = (table.select(one.names).cast(one) for table, one in zip(tables, schemas, strict=True))
        self.progress(1.0)
        return ShardResult(data, rejects, dict(self.seconds))
