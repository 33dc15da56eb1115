"""Lays a command's pairs and inputs over what the output holds already, and refuses what can't continue it."""

from collections.abc import Container, Sequence
from typing import Any

from ...schemas.columns import FORMAT_VERSION, later_columns
from ...schemas.errors import WordqeError
from ...schemas.manifest import InputRecord, Manifest, PairRecord, Shard
from ...schemas.parsing.urls import public, rewritten
from ...schemas.recipe import Recipe
from ...workers.dataset.reader import DatasetReader
from ...workers.dataset.records import upgrade_step
from ...workers.stages import Stages
from .. import ingest
from ..output.fingerprint import check_settings, check_versions, is_looser, refusal
from .corpora import Corpora


class Layout:
    """With `append`, finished pairs and inputs that the command doesn't name stay as they are."""

    def __init__(self, folder: str, corpora: Corpora, earlier: Manifest | None, stages: Stages, append: bool) -> None:
        self._folder, self._corpora, self._stages, self._append = folder, corpora, stages, append
        self._earlier = earlier.pairs if earlier else {}
        # A pair, or a last input, without a finished shard has cost nothing, and may change in any way.
        begun = ((name, pair) for name, pair in self._earlier.items() if pair.made)
        self._begun = {name: pair.model_copy(update={"inputs": pair.started()}) for name, pair in begun}
        self.portions: dict[str, list[ingest.Portion]] = {}
        # Readers load a dataset as one table, so what is added to it gets the columns that it has.
        self.format_version = earlier.format_version if earlier and self._begun else FORMAT_VERSION

    def check_settings(self) -> None:
        """Refuses whatever it can without reading the inputs."""
        for name, recipe in self._corpora.pairs.items():
            now = self._corpora.fingerprint(name, old := self._begun.get(name), self._stages)
            if old is None:
                self._stages.check(now.settings(name))
                continue
            check_settings(self._folder, name, recipe, old.fingerprint, now)
            if not _is_finished(name, old) or is_looser(recipe, old.fingerprint):
                check_versions(self._folder, name, recipe, now, self._stages)

    def pairs(self) -> dict[str, PairRecord]:
        """Every pair of the dataset to be, with its earlier commits."""
        for name, old in self._begun.items():
            if name not in self._corpora.pairs and not (self._append and _is_finished(name, old)):
                raise refusal(self._folder, name, "the pair is missing from this command" + self._unfinished)
        pairs = dict(self._begun) if self._append else {}
        for name in self._corpora.pairs:
            pairs[name] = self._record(name, pairs.get(self._corpora.mirrors.get(name, "")))
        _check_alike({name: pair.carried for name, pair in pairs.items()})
        return pairs

    def dropped(self, pairs: dict[str, PairRecord]) -> list[str]:
        """The inputs that an earlier command had yet to begin, and that these pairs no longer have."""
        kept = {(name, one.name) for name, pair in pairs.items() for one in pair.inputs}
        before = dict.fromkeys((name, one.name) for name, pair in self._earlier.items() for one in pair.inputs)
        return [f"{one} ({name})" for name, one in before if (name, one) not in kept]

    def fresh_inputs(self, name: str) -> list[ingest.Input]:
        """The inputs that bring rows which no earlier run has checked."""
        started = len(self._begun[name].inputs) if name in self._begun else 0
        return [*{one.record.name: one.input for one in self.portions.get(name, [])[started:] if one.input}.values()]

    def check_buildable(self, manifest: Manifest, shards: Sequence[Shard], reopened: Container[Shard] = ()) -> None:
        """Refuses shards that need an input that is not named, and those of a pair that another version began."""
        named = {
            (name, one.record.name)
            for name in self._corpora.pairs
            for one in self.portions[self._corpora.mirrors.get(name, name)]
            if one.input or name in self._corpora.mirrors
        }
        if lacking := next((one for one in shards if (one.pair, one.input) not in named and one not in reopened), None):
            raise WordqeError(
                f"{self._folder}: {lacking.name} must be built again, from {lacking.input}; run its command first"
            )
        for name in {shard.pair for shard in shards}:
            check_versions(
                self._folder, name, self._corpora.pairs[name], manifest.pairs[name].fingerprint, self._stages
            )

    def _record(self, name: str, forward: PairRecord | None) -> PairRecord:
        old, thresholds = self._begun.get(name), self._corpora.thresholds[name]
        now, started = self._corpora.fingerprint(name, old, self._stages), old.inputs if old else []
        columns = {
            one.name: {each.name: str(each.type) for each in one.carried} for one in self._corpora.inputs.get(name, ())
        }
        carried = forward.carried if forward else _check_alike(columns)
        # Format 1 had `system` among the further columns, where no new row can have it.
        if any("system" in pair.carried for pair in self._begun.values()):
            if not old:
                raise WordqeError(f"{self._folder}: can't take {name} in its format; {upgrade_step(self._folder)}")
            carried = old.carried
        if not old and len(now.generate) > 1 and "system" in later_columns(self.format_version):
            raise WordqeError(f"{self._folder}: has no `system` for a mixture; {upgrade_step(self._folder)}")
        if old:
            check_settings(self._folder, name, self._corpora.pairs[name], old.fingerprint, now)
            if [*old.carried.items()] != [*carried.items()]:
                raise refusal(self._folder, name, f"it kept {_listed(old.carried)}, and now {_listed(carried)}")
        if forward and forward.inputs[: len(started)] != started:
            raise refusal(self._folder, name, "it has other inputs than the opposite pair")
        inputs = forward.inputs if forward else self._inputs(name, old, started)
        record = PairRecord(
            fingerprint=now,
            thresholds=old.thresholds if old and thresholds.threshold is None else thresholds,
            inputs=inputs,
            licences=(old.licences if old else {}) | self._licences(name),
            carried=carried,
            **({key: getattr(old, key) for key in ("commits", "histograms", "counted", "superseded")} if old else {}),
        )
        if old and is_looser(self._corpora.pairs[name], old.fingerprint):
            record.supersede()
        return record

    def _licences(self, name: str) -> dict[str, str]:
        found: dict[str, str] = {}
        forward = self._corpora.mirrors.get(name, name)
        for portion in self.portions[forward]:
            if portion.input and (terms := portion.input.reading.corpus.licence):
                found[portion.record.licence_key] = terms
        # The texts and the similarities of a dataset that is labelled again keep their terms.
        if (reading := self._corpora.inputs[forward][0].reading).format == "dataset":
            before = DatasetReader(reading.corpus.files[0]).manifest.pairs[name].licences
            found |= {key: terms for key, terms in before.items() if key not in ("encoder", "judge")}
        return found | self._corpora.pairs[name].licences.model_dump(exclude_none=True)

    def _inputs(self, name: str, old: PairRecord | None, started: list[InputRecord]) -> list[InputRecord]:
        try:
            self.portions[name] = found = ingest.portions(self._corpora.inputs[name], started, self._append)
        except ingest.Changed as difference:
            raise refusal(self._folder, name, difference) from None
        if old and (absent := {one.record.name for one in found if not one.input}):
            named = {one.record.name for one in found} - absent
            made = old.made
            unfinished = (one.input for one in old.shards(name) if one.number not in made)
            if lacking := next((one for one in unfinished if one not in named), None):
                raise refusal(self._folder, name, f"input {lacking} is missing{self._unfinished}")
        return [one.record for one in found]

    @property
    def _unfinished(self) -> str:
        return ", and must be finished before anything is added" if self._append else ""


def recorded_recipe(recipe: Recipe, earlier: Manifest | None, pairs: dict[str, PairRecord]) -> dict[str, Any]:
    """The recipe for the manifest, without credentials. One that is added to `earlier`'s is merged with that."""

    def by_pair(values: dict[str, Any]) -> dict[str, Any]:
        shared = {key: value for key, value in values.items() if key != "pairs"}
        return {name: shared | pair for name, pair in values.get("pairs", {}).items() if name in pairs}

    # The pairs' records have the licences.
    given = recipe.model_dump(
        exclude_unset=True, exclude={"out": True, "licences": True, "pairs": {"__all__": {"licences"}}}
    )
    # A file's name need not be UTF-8, but JSON must.
    now: dict[str, Any] = rewritten(given, lambda text, _: public(text).encode(errors="replace").decode())
    before = earlier.pairs if earlier else {}
    old = {name: pair for name, pair in by_pair(earlier.recipe if earlier else {}).items() if before[name].made}
    merged = old | by_pair(now)
    for name in old.keys() & now["pairs"]:
        # One relative path may stand for two corpora, so a corpus is replaced only if it brought no new input.
        grown = {one.name for one in pairs[name].inputs} - {one.name for one in before[name].inputs}
        again = [] if grown else [one["files"] for one in merged[name]["inputs"]]
        stay = [one for one in old[name]["inputs"] if one["files"] not in again]
        merged[name] = merged[name] | {"inputs": stay + merged[name]["inputs"]}
    return now if merged == by_pair(now) else {"pairs": merged}


def _is_finished(name: str, record: PairRecord) -> bool:
    return len(record.commits) == len(record.shards(name))


def _check_alike(carried: dict[str, dict[str, str]]) -> dict[str, str]:
    """The further columns of these inputs or pairs. Readers load a dataset as one table, so all must have the same."""
    (first, columns), *others = carried.items()
    for name, other in others:
        if [*other.items()] != [*columns.items()]:
            raise WordqeError(
                f"{first} keeps {_listed(columns)}, but {name} {_listed(other)}; a dataset has one set of columns, "
                "so give each the same --keep and --mt-column, with the same types"
            )
    return columns


def _listed(columns: dict[str, str]) -> str:
    return ", ".join(f"{name} ({kind})" for name, kind in columns.items()) or "no further column"
