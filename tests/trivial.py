"""Stages that take no time and need no models, for testing and timing everything around them.

A source that starts with CRASH ends its worker, and one that starts with RAISE raises. The one word of an MT is BAD by
each label whose name its source holds.
"""

import os
import time
from collections.abc import Container
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wordqe.schemas.columns import REJECTS, carried_columns, part_schemas
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.settings import Model
from wordqe.schemas.thresholds import SelfMatch
from wordqe.workers.labels.spans import error_spans
from wordqe.workers.stages import Stages


@dataclass
class TrivialStages(Stages):
    seconds: float = 0.0
    lanes: int = 1
    on_gpu: bool = False
    # "memory", "model", or "death": on every node, or only where the variable SICK is set.
    fault: str | None = None
    only_sick_nodes: bool = False
    # Once this file exists, shards take no time: a test keeps a build going for as long as it needs.
    hurry: str = ""
    # The seconds that translation is said to take: for a call, for each row, and more for a worker's first call.
    claims: tuple[float, float, float] | None = None
    # The encoder's layers at which a reference matches itself.
    good_layers: Container[int] = range(99)

    def pin(self, name):
        return super().pin(name) if os.path.isdir(name) else Model(name=name, revision=f"revision of {name}")

    def check(self, settings):
        pass

    def precision(self):
        return "bf16"

    def worker(self, threads):
        return TrivialWorker(self)


class TrivialWorker:
    warning = None

    def __init__(self, stages):
        self.lanes, self.on_gpu, self._seconds = stages.lanes, stages.on_gpu, stages.seconds
        self._fault = stages.fault if "SICK" in os.environ or not stages.only_sick_nodes else None
        self.device_name = f"process {os.getpid()} under {os.getppid()}"
        self._in_flight, self._hurry = [], stages.hurry
        self._claims, self._cold, self._good_layers = stages.claims, True, stages.good_layers

    def load(self, settings):
        if self._fault == "model":
            raise WordqeError(f"{settings.translator.name}: can't load this model")

    def similarity(self, sources, references, settings):
        """1 where the sides end in the same word."""
        return np.array([src.split()[-1] == ref.split()[-1] for src, ref in zip(sources, references, strict=True)], "f")

    def match_itself(self, sources, references, settings):
        """The threshold tells how many rows it was found from."""
        return SelfMatch(len(references) / 1000, float(settings.layer in self._good_layers), 0.0)

    def process(self, rows, settings, progress):
        rejects = pa.schema([*REJECTS, *carried_columns(rows.schema)]).empty_table()
        if "reason" in rows.column_names:
            rows, rejects = rows.filter(rows["reason"].is_null()), rows.filter(rows["reason"].is_valid())
        if self._fault == "memory":
            raise MemoryError
        if self._fault == "death" or pc.any(pc.starts_with(rows["src"], "CRASH")).as_py():
            os._exit(1)
        if pc.any(pc.starts_with(rows["src"], "RAISE")).as_py():
            raise IndexError("index out of range")
        self._in_flight.append(None)
        for step in range(10 if self._seconds and not os.path.exists(self._hurry) else 0):
            progress(step / 10)
            time.sleep(self._seconds / 10)
        seconds = {"in flight": len(self._in_flight)}
        self._in_flight.pop()
        if self._claims:
            call, row, first = self._claims
            seconds, self._cold = {"translate": call + row * len(rows) + first * self._cold}, False
        kept, rejected = part_schemas(settings.format_version, carried_columns(rows.schema))
        return SimpleNamespace(
            data=_labelled(rows, settings).select(kept.names).cast(kept),
            rejects=rejects.select(rejected.names),
            seconds=seconds,
        )


def _labelled(rows, settings):
    """The reference as its own translation, in one word."""
    count = len(rows)

    def lists(values, each=1):
        return pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * each, values)

    src, ref = rows["src"].combine_chunks(), rows["ref"].combine_chunks()
    ot, ter, chance = (~np.asarray(pc.match_substring(src, label)) for label in ("ot_ok", "ter_ok", "ok_prob"))
    spans = pa.StructArray.from_arrays([np.zeros(count, np.int32), pc.utf8_length(ref)], ["start", "stop"])
    columns = {name: rows[name] for name in rows.column_names} | {
        "src_lang": pa.repeat(settings.src_lang, count),
        "tgt_lang": pa.repeat(settings.tgt_lang, count),
        "mt": ref,
        "src_words": lists(src),
        "mt_words": lists(ref),
        "ref_words": lists(ref),
        "mt_spans": lists(spans),
        "similarity": np.ones(count, np.float32),
        "ot_soft": lists(ot.astype(np.float32)),
        "ot_ok": lists(ot),
        "ok_prob": lists(chance.astype(np.float32)),
        "ot_ref_index": lists(np.zeros(count, np.int16)),
        "ter_ok": lists(ter),
        "ter_gap_ok": lists(np.ones(2 * count, bool), 2),
        "error_spans": error_spans(~chance, ~chance, lists(spans)),
        "score": chance.astype(np.float32),
    }
    if settings.translator or "system" not in columns:
        columns["system"] = pa.repeat(pa.scalar(next(iter(settings.systems), None), pa.string()), count)
    if settings.translator or "mt_logprob" not in columns:
        columns["mt_logprob"] = lists(np.zeros(count, np.float32)) if settings.translator else pa.nulls(count)
    return pa.table(columns)


def corpus(path, count, first=0, edit=None):
    """Writes a TSV of numbered pairs in which every seventh repeats the one before. `edit` maps lines to sources."""
    numbers = [first + line - (line % 7 == 0) for line in range(1, count + 1)]
    rows = [
        f"{(edit or {}).get(line, 'This is the English sentence with the number')} {number}\t"
        f"Das ist der deutsche Satz mit der Nummer {number}\n"
        for line, number in enumerate(numbers, start=1)
    ]
    path.write_text("".join(rows), encoding="utf-8")
    return str(path)
