"""manifest.json and the commit records: what a dataset was built from, and how much of it is done."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, takewhile
from operator import not_
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, field_serializer

from .columns import FORMAT_VERSION
from .parsing.languages import parse_pair
from .runs import RunTotals
from .settings import DEFAULT_MIXTURE, Mixture, Model, Options, Precision, Settings
from .thresholds import OK_PROB_CUT, Thresholds

BINS = 50
Split = Literal["train", "validation"]
# A validation shard has its data in this folder, and its input's record has this after the name.
VALIDATION_FOLDER, VALIDATION_MARK = "validation", " (validation)"


def origin_of(name: str, split: Split) -> str:
    """An input's name as the `input` column has it."""
    return name.removesuffix(VALIDATION_MARK) if split == "validation" else name


class Fingerprint(Options):
    """Everything but the inputs that decides a pair's rows."""

    generate: Mixture = Field(default=DEFAULT_MIXTURE, exclude_if=lambda mixture: mixture == DEFAULT_MIXTURE)
    translator: Model | None
    encoder: Model
    similarity: Model | None
    judge: Model | None = None
    # Of the shipped `ok_prob` parameters. Without it, a pair of 0.2.0 keeps its digest, and that version can read it.
    judge_digest: str | None = Field(default=None, exclude_if=not_)
    threshold: float | None = Field(description="None until a worker has found it")
    pretokenized: bool = False
    language_filter: str | None = Field(default=None, exclude_if=not_, description="Its version, where it is on")
    precision: Precision | None = Field(description="None until a worker has said what its device runs best")
    shard_size: int
    exclude: str | None = Field(description="A digest of the test sets")
    method_version: int
    splitters: dict[str, str]

    def settings(self, pair: str) -> Settings:
        source, target = parse_pair(pair)
        values = self.model_dump(include=set(Settings.model_fields))
        # Until these two are known, no row is labelled.
        values.update(precision=self.precision or "fp32", threshold=self.threshold or 0.0)
        values["language_filter"] = bool(self.language_filter)
        return Settings(**values, src_lang=source, tgt_lang=target)


def place_in_file(starts: list[tuple[int, int]], line: int) -> str:
    """Where a user finds the row with this `line`: the file's own line, if an input's `starts` tell it."""
    first, there = max((start for start in starts if start[0] <= line), default=(0, 0))
    return f"line {there + line - first}" if there else f"row {line} of its data"


class InputRecord(BaseModel):
    """Rows of one input. An input has a further record each time its `limit` or `sample` is raised."""

    name: str
    digest: str
    rows: int
    ranks: tuple[int, int] | None = Field(default=None, exclude_if=not_, description="Of a sample, in its random order")
    place: str | None = Field(default=None, exclude_if=not_, description="A hash of where its files lay")
    starts: list[tuple[int, int]] = Field(
        default=[], exclude_if=not_, description="Where rows go on in consecutive lines: a `line`, and the file's own"
    )
    split: Split = Field(default="train", exclude_if=lambda split: split == "train")
    cuts: list[int] = Field(default=[], exclude_if=not_, description="Its shards' rows, where `derive` has cut them")

    @property
    def origin(self) -> str:
        return origin_of(self.name, self.split)

    @property
    def licence_key(self) -> str:
        return f"input {self.origin}"

    def shard_count(self, shard_size: int) -> int:
        return len(self.cuts) or -(-self.rows // shard_size)

    def shard_rows(self, shard_size: int) -> list[int]:
        return self.cuts or [min(shard_size, self.rows - start) for start in range(0, self.rows, shard_size)]


class Derivation(BaseModel):
    """One use of `derive` on a pair."""

    parent: str = Field(description="The last component of the earlier dataset's folder")
    digest: str = Field(description="The pair's, there")
    choices: dict[str, Any]


class Part(BaseModel):
    """One Parquet file."""

    rows: int
    size: int
    sha256: str
    stamp: str = Field(default="", description="The store's time or tag for it: while that holds, it isn't reread")


class Rates(BaseModel):
    """What one label makes of a pair's rows. Both are shares, from 0 to 1."""

    bad_words: float
    clean_sentences: float | None = Field(description="Those with no BAD word; None where they weren't counted")


class Histograms(BaseModel):
    """A shard's similarities and labels, in BINS equal bins from 0 to 1. A negative cosine falls in the first."""

    similarity_kept: list[int] = Field(description="Rows in `data/`; all 0 with the filter off")
    similarity_rejected: list[int] = Field(description="Rows rejected as `low_similarity`")
    ot_soft: list[int] = Field(description="MT words, as are all below")
    ok_prob: list[int]
    ot_ok: int
    ot_bad: int
    ter_ok: int
    ter_bad: int
    # Earlier versions didn't count these, and refuse a manifest that has them.
    ok_prob_bad: int = Field(default=0, exclude_if=not_)
    sentences: int = Field(default=0, exclude_if=not_)
    clean: dict[str, int] = Field(default={}, exclude_if=not_, description="Sentences with no BAD word, by label")

    def __add__(self, other: Self) -> Self:
        sums: dict[str, Any] = {}
        for key, ours in self:
            theirs = getattr(other, key)
            if isinstance(ours, dict):
                sums[key] = {label: ours.get(label, 0) + theirs.get(label, 0) for label in ours | theirs}
            else:
                sums[key] = list(map(int.__add__, ours, theirs)) if isinstance(ours, list) else ours + theirs
        return self.model_copy(update=sums)

    @property
    def words(self) -> int:
        return self.ot_ok + self.ot_bad

    @property
    def bad(self) -> dict[str, int]:
        """The BAD words of each label. Where an earlier version didn't count those of `ok_prob`, its bins tell."""
        chance = self.ok_prob_bad if self.clean else sum(self.ok_prob[: round(OK_PROB_CUT * BINS)])
        return {"ter_ok": self.ter_bad, "ot_ok": self.ot_bad, "ok_prob": chance}

    def rates(self) -> dict[str, Rates]:
        """Each label's rates; none if there is no word."""
        clean = {label: count / self.sentences for label, count in self.clean.items() if self.sentences}
        shares = {label: count / self.words for label, count in self.bad.items() if self.words}
        return {label: Rates(bad_words=share, clean_sentences=clean.get(label)) for label, share in shares.items()}


class Commit(BaseModel):
    """A finished shard's files, counts and seconds."""

    data: Part
    rejects: Part
    reasons: dict[str, int]
    seconds: dict[str, float]
    device: str
    on_gpu: bool
    finished: float
    held: float | None = Field(default=None, description="Its share of its worker's seconds, where that was recorded")

    @property
    def rows(self) -> int:
        return self.data.rows + self.rejects.rows


class CommitRecord(Commit):
    """A commit as its own file has it. The manifest keeps only the sum of a pair's histograms."""

    histograms: Histograms | None = None


class Shard(NamedTuple):
    """Rows of one input, in their order."""

    pair: str
    number: int
    input: str
    rows: int
    split: Split = "train"

    @property
    def origin(self) -> str:
        return origin_of(self.input, self.split)

    @property
    def name(self) -> str:
        return f"pair={self.pair}/part-{self.number:05d}"

    def path(self, folder: str) -> str:
        folder = VALIDATION_FOLDER if (folder, self.split) == ("data", "validation") else folder
        return f"{folder}/{self.name}.parquet"


class Counts(BaseModel):
    rows_in: int = 0
    rows_kept: int = 0
    rows_validation: int = Field(default=0, exclude_if=not_, description="Of those kept")
    rejects: dict[str, int] = {}
    shards_done: int = 0
    shards_total: int = 0

    @property
    def rows_finished(self) -> int:
        return self.rows_kept + sum(self.rejects.values())

    def count(self, pairs: Iterable[tuple[str, "PairRecord"]]) -> None:
        self.rows_in = self.rows_kept = self.rows_validation = self.shards_done = self.shards_total = 0
        reasons: Counter[str] = Counter()
        for name, pair in pairs:
            self.rows_in += sum(one.rows for one in pair.inputs)
            self.shards_total += len(shards := pair.shards(name))
            self.shards_done += len(pair.commits)
            held_out = {shard.number for shard in shards if shard.split == "validation"}
            for number, commit in pair.commits.items():
                self.rows_kept += commit.data.rows
                self.rows_validation += commit.data.rows * (number in held_out)
                reasons.update(commit.reasons)
        self.rejects = dict(sorted(reasons.items()))


class PairRecord(Counts):
    digest: str = Field(default="", description="Of the fingerprint and the inputs: equal digests mean equal rows")
    fingerprint: Fingerprint
    thresholds: Thresholds | None = Field(default=None, description="Where the mass and the threshold came from")
    inputs: list[InputRecord]
    carried: dict[str, str] = Field(default={}, exclude_if=not_, description="Further columns, and their types")
    licences: dict[str, str] = Field(default={}, exclude_if=not_, description="By a model's role, or `input NAME`")
    derived: list[Derivation] = Field(default=[], exclude_if=not_, description="The steps since its build, in order")
    commits: dict[int, Commit] = {}
    superseded: dict[int, list[Commit]] = Field(default={}, exclude_if=not_, description="Under stricter filters")
    histograms: Histograms | None = None
    counted: set[int] = Field(default=set(), description="The shards in `histograms`: one that is redone counts once")

    @field_serializer("counted")
    def _in_order(self, counted: set[int]) -> list[int]:
        return sorted(counted)

    def add(self, number: int, record: CommitRecord) -> None:
        self.commits[number] = Commit(**dict(record))
        if record.histograms and number not in self.counted:
            self.histograms = self.histograms + record.histograms if self.histograms else record.histograms
            self.counted.add(number)

    def supersede(self) -> None:
        """Sets every commit aside, for a looser filter. Its shard is unfinished again, but keeps its files."""
        earlier = {number: [*self.superseded.get(number, ()), commit] for number, commit in self.commits.items()}
        self.superseded, self.commits, self.histograms, self.counted = self.superseded | earlier, {}, None, set()

    def last(self, number: int) -> Commit:
        """A shard's commit, or else its last superseded one."""
        return self.commits.get(number) or self.superseded[number][-1]

    @property
    def made(self) -> set[int]:
        """The shards that have been finished, under this filter or a stricter one."""
        return self.commits.keys() | self.superseded.keys()

    @property
    def labels(self) -> dict[str, Rates]:
        return self.histograms.rates() if self.histograms else {}

    def started(self) -> list[InputRecord]:
        """The records up to the last that has a finished shard. Later ones have cost nothing, and may still change."""
        firsts = accumulate((one.shard_count(self.fingerprint.shard_size) for one in self.inputs), initial=0)
        last = max(self.made, default=-1)
        found = [one for one, first in zip(self.inputs, firsts, strict=False) if first <= last]
        # A sample may have taken no row of its last files.
        return [*found, *takewhile(lambda one: not one.rows, self.inputs[len(found) :])] if found else []

    def shards(self, pair: str) -> list[Shard]:
        size = self.fingerprint.shard_size
        cuts = [(one.name, rows, one.split) for one in self.inputs for rows in one.shard_rows(size)]
        return [Shard(pair, number, *cut) for number, cut in enumerate(cuts)]


class Manifest(Counts):
    model_config = ConfigDict(hide_input_in_errors=True)

    format: Literal["wordqe"]
    format_version: int = FORMAT_VERSION
    wordqe_version: str
    complete: bool = False
    recipe: dict[str, Any]
    pairs: dict[str, PairRecord]
    runs: dict[str, RunTotals] = Field(default={}, description="Those that held workers, by their lease's token")

    @property
    def is_derived(self) -> bool:
        return any(pair.derived for pair in self.pairs.values())

    def shards(self) -> list[Shard]:
        return [shard for name, pair in self.pairs.items() for shard in pair.shards(name)]

    def commit(self, shard: Shard) -> Commit | None:
        return self.pairs[shard.pair].commits.get(shard.number)

    def settings(self, pair: str) -> Settings:
        return self.pairs[pair].fingerprint.settings(pair).model_copy(update={"format_version": self.format_version})

    def note(self, token: str, run: RunTotals) -> None:
        """Keeps a run's totals, if it has held workers for longer than is known."""
        if run.seconds != (self.runs[token].seconds if token in self.runs else []):
            self.runs[token] = RunTotals(**dict(run))

    def count_commits(self) -> None:
        """Brings its own counts and each pair's up to date."""
        self.count(self.pairs.items())
        for name, pair in self.pairs.items():
            pair.count([(name, pair)])

    def recount(self) -> None:
        """Brings every derived field up to date with the commits."""
        self.count_commits()
        self.complete = self.shards_done == self.shards_total
        for name, pair in self.pairs.items():
            pair.commits = dict(sorted(pair.commits.items()))
            unhashed = {"inputs": {"__all__": {"place", "starts"}}, "derived": {"__all__": {"parent"}}}
            identity = pair.model_dump(include={"fingerprint", "inputs", "derived"}, exclude=unhashed)
            for value in identity["fingerprint"].values():
                # A model is known by its revision, wherever its folder lies.
                if isinstance(value, dict) and "revision" in value:
                    del value["name"]
            pair.digest = hashlib.sha256(json.dumps([name, identity], sort_keys=True).encode()).hexdigest()[:32]
