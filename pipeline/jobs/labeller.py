"""Labels for texts in memory: `label`'s checks, threshold and worker, with no Ray and no folder."""

import json
import logging
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ...schemas.columns import DATA, with_columns
from ...schemas.errors import WordqeError
from ...schemas.inputs import Corpus
from ...schemas.parsing.languages import parse_pair
from ...schemas.recipe import PairRecipe, validated
from ...schemas.settings import Settings
from ...workers.evaluation.mlqe import FURTHER_REFERENCE
from ...workers.stages import Stages
from ..ingest.cleaning import REASONS, clean_rows
from ..ingest.formats.columns.kept import kept_name
from ..ingest.reading import SRC_REF_MT, Reading
from ..ingest.surveying import MAX_RUNS, Sample
from ..output.fingerprint import fingerprint
from .self_test import found_threshold

if TYPE_CHECKING:
    from ...workers.shard import ShardWorker

_log = logging.getLogger(__name__)
_CHOICES = ("encoder", "layer", "order", "mass", "threshold", "settings", "judge", "pretokenized", "precision")
_TEXTS = ("src", "mt", "ref")
_NO_LABELS = {"id", "input", "line", "src_lang", "tgt_lang", "similarity", "system", "mt_logprob", *_TEXTS}
_LABELS = [name for name in DATA.names if name not in _NO_LABELS]
_NO_FILES = Corpus(files=("memory",))


class Labeller:
    """Labels translations as `wordqe label` does. It loads its models when it is first called, and can be pickled.

    `choices` are a recipe's `encoder`, `layer`, `order`, `mass`, `threshold`, `settings`, `judge`, `pretokenized` and
    `precision`. A threshold that is neither given nor measured is found from the first rows, and then stays.
    """

    def __init__(self, pair: str, **choices: Any) -> None:
        if unknown := [key for key in choices if key not in _CHOICES]:
            raise WordqeError(f"a Labeller takes no `{unknown[0]}`, only {', '.join(_CHOICES)}")
        self.pair, stages = "-".join(parse_pair(pair)), Stages()
        given = {key: each if np.isscalar(each) else str(each) for key, each in choices.items() if each is not None}
        recipe = validated(PairRecipe, given | {"translator": False, "similarity": False, "inputs": [_NO_FILES]})
        self._recipe, _ = recipe.settled(self.pair)
        self.fingerprint = fingerprint(self.pair, self._recipe, None, None, stages, check=False)
        stages.check(self.fingerprint.settings(self.pair))
        self._worker: ShardWorker | None = None
        self._lock = threading.Lock()

    def __getstate__(self) -> tuple[Any, ...]:
        return self.pair, self._recipe, self.fingerprint

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        (self.pair, self._recipe, self.fingerprint), self._worker, self._lock = state, None, threading.Lock()

    def __call__(self, rows: Any) -> pa.Table:
        """Returns the rows, in order, with a dataset's words and labels, or else with nulls and a `reason`.

        `rows` are an Arrow table, a DataFrame, a dict of lists or a list of dicts, with `src`, `mt`, `ref` and any
        `ref2`, `ref3`, ...; or a list of tuples in that order.
        """
        table = _table_of(rows)
        staged = self._staged(table)
        with self._lock:
            labels = self._labelled(staged)
        # The spans count from the start of the trimmed text.
        for name in _TEXTS:
            table = table.set_column(table.column_names.index(name), name, staged[name])
        return _beside(table, labels)

    def _staged(self, table: pa.Table) -> pa.Table:
        """The texts, trimmed, each row with the `fault` that ingest would find."""
        names = [*SRC_REF_MT, *sorted(filter(FURTHER_REFERENCE.fullmatch, table.column_names))]
        raw = pa.table({"line": np.arange(len(table)) + 1} | {name: _text(table, name) for name in names})
        return clean_rows(raw, self._reading)

    @property
    def _reading(self) -> Reading:
        return Reading(_NO_FILES, parse_pair(self.pair), SRC_REF_MT)

    def _labelled(self, staged: pa.Table) -> pa.Table:
        if self._worker is None:
            self._worker = Stages().worker(0)
            weakref.finalize(self, self._worker.close)
        if self.fingerprint.threshold is None and len(staged):
            self._find_threshold(staged, self._worker)
        nothing = pa.nulls(len(staged), pa.string())
        rows = with_columns(
            staged.drop_columns("fault"), id=nothing, input=nothing, reason=REASONS.take(staged["fault"])
        )
        settings, size = self._settings(), self._recipe.shard_size
        found: list[pa.Table] = []
        for start in range(0, len(rows) or 1, size):
            result = self._worker.process(rows[start : start + size], settings)
            found += result.data.select(["line", *_LABELS]), result.rejects.select(["line", "reason"])
        return pa.concat_tables(found, promote_options="default").sort_by("line").drop_columns("line")

    def _settings(self) -> Settings:
        """The precision is left to each process, since a copy may run on other hardware."""
        precision = self.fingerprint.precision or Stages().precision()
        return self.fingerprint.model_copy(update={"precision": precision}).settings(self.pair)

    def _find_threshold(self, staged: pa.Table, worker: "ShardWorker") -> None:
        (sample := Sample(self._reading, MAX_RUNS)).update(staged)
        if not (rows := [row for run in sample.runs.values() for row in run]):
            return
        found = found_threshold(
            rows, self._settings(), self._recipe.leaves_layer_open, worker.match_itself, _log.warning
        )
        self.fingerprint = self.fingerprint.model_copy(update=found)
        _log.warning(
            f"No threshold is measured for this encoder and pair. From {len(staged):,} rows, this Labeller took "
            f"layer={found['layer']}, threshold={found['threshold']:g}; pass those for the same labels in any process."
        )


def _beside(table: pa.Table, labels: pa.Table) -> pa.Table:
    """Both tables' columns. One of the user's that has a label's name is renamed."""
    ours, metadata = labels.column_names, None
    names = [kept_name(name, table.column_names) if name in ours else name for name in table.column_names]
    # This holds a DataFrame's index, and its columns' types by name.
    if frame := table.schema.pandas_metadata:
        columns = [one for one in frame["columns"] if one["field_name"] not in ours]
        metadata = {"pandas": json.dumps(frame | {"columns": columns})}
    return pa.table([*table.columns, *labels.columns], [*names, *ours], metadata=metadata)


def _table_of(rows: Any) -> pa.Table:
    try:
        if isinstance(rows, Mapping):
            if isinstance(rows.get("mt"), str):
                raise WordqeError("a Labeller takes many rows at once; give it [row], or give `map` batched=True")
            table = pa.table({name: _column(rows[name]) for name in rows})
        elif isinstance(rows, Sequence):
            records = [*map(_record, rows)]
            names = [*dict.fromkeys(name for one in records for name in one)] or _TEXTS
            table = pa.table({name: _column([one.get(name) for one in records]) for name in names})
        else:
            table = pa.table(rows)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise WordqeError(f"these rows are no table of src, mt and ref: {error}") from None
    if lacking := [name for name in _TEXTS if table.column_names.count(name) != 1]:
        raise WordqeError(f"the rows need one column `{lacking[0]}`, and have {', '.join(table.column_names)}")
    return table


def _record(row: Any) -> Mapping[str, Any]:
    if isinstance(row, str):
        raise WordqeError("a Labeller takes many rows at once, as in [(src, mt, ref)]")
    if isinstance(row, Mapping):
        return row
    return {_TEXTS[at] if at < len(_TEXTS) else f"ref{at - 1}": text for at, text in enumerate(row)}


def _column(values: Any) -> Any:
    """As in pandas, NaN among texts is a missing one. Ray Data gives a column of vectors as one matrix."""
    values = [*values] if getattr(values, "ndim", 1) > 1 else values
    return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)


def _text(table: pa.Table, name: str) -> pa.ChunkedArray:
    try:
        return table[name].cast(pa.string()).cast(pa.binary()).fill_null(b"")
    except pa.ArrowException:
        raise WordqeError(f"column `{name}` holds {table[name].type}, not text") from None
