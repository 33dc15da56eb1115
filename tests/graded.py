"""Builds by trivial stages in which rows differ in similarity and label, and how to compare two datasets."""

import os
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests import rig
from tests.trivial import TrivialStages, TrivialWorker, corpus
from wordqe.pipeline.build import build
from wordqe.pipeline.verify import verify
from wordqe.schemas.columns import with_columns
from wordqe.schemas.recipe import Recipe, Resources


@dataclass
class Graded(TrivialStages):
    """A row's similarity and soft label come from its line. The ids that it translates are noted in a file."""

    noted: str = os.devnull

    def worker(self, threads):
        return GradedWorker(self, self.noted)


class GradedWorker(TrivialWorker):
    def __init__(self, stages, noted):
        super().__init__(stages)
        self.noted = noted

    def process(self, rows, settings, progress):
        if settings.translator:
            lines, is_open = rows["line"].to_numpy(), np.asarray(rows["reason"].is_null())
            cosines = (lines % 10 / 10 + 0.05).astype(np.float32)
            reason = pc.if_else(is_open & (cosines < settings.min_similarity), "low_similarity", rows["reason"])
            with open(self.noted, "a") as file:
                print(*rows["id"].filter(reason.is_null()).to_pylist(), file=file)
            looping = np.asarray(reason.is_null()) & (lines % 11 == 0)
            made = {name: pc.if_else(looping, "made", rows[name]) for name in ("mt", "system")}
            similarity = pc.if_else(is_open, cosines, rows["similarity"])
            rows = with_columns(rows, reason=pc.if_else(looping, "mt_loop", reason), similarity=similarity, **made)
        result = super().process(rows, settings, progress)
        kept, ends = rows.filter(rows["reason"].is_null()), np.arange(len(result.data) + 1, dtype=np.int32)
        soft = (kept["line"].to_numpy() % 4 / 4).astype(np.float32)
        labels = {"ot_soft": soft, "ot_ok": soft > settings.threshold}
        lists = {name: pa.ListArray.from_arrays(ends, values) for name, values in labels.items()}
        result.data = with_columns(result.data, similarity=kept["similarity"], **lists)
        return result


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The second has some of the first's sources, in capitals and with other references."""
    folder = tmp_path_factory.mktemp("inputs")
    first = corpus(folder / "a.tsv", 70)
    again = [line.split("\t") for line in (folder / "a.tsv").read_text().splitlines()[:30]]
    (folder / "b.tsv").write_text("".join(f"{src.upper()}\tAnders: {ref}\n" for src, ref in again) + "Same\tSame\n")
    return [{"files": first, "licence": "CC-BY-NC-4.0"}, {"files": str(folder / "b.tsv")}]


@pytest.fixture(scope="module")
def run(inputs):
    def run(out, stages=None, inputs=inputs, append=False, log=None, **choices):
        keys = {"shard_size": 20, "threshold": 0.3, "min_similarity": 0.3, "both_directions": True} | choices
        keys = {key: value for key, value in keys.items() if value is not None}
        recipe = Recipe(pairs={"en-de": {"inputs": inputs}}, licences={"translator": "MIT"}, **keys)
        return build(recipe, out, Resources(workers=1), check=False, append=append, log=log, stages=stages or Graded())

    with rig.connected():
        yield run


@pytest.fixture(scope="module")
def original(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("built") / "original"
    run(out, log=out.with_name("log.jsonl"))
    return out


def rows(out, folder="data", pair="*"):
    return [
        row for path in sorted(out.glob(f"{folder}/pair={pair}/*")) for row in pq.ParquetFile(path).read().to_pylist()
    ]


def ids(out, folder="data", pair="*"):
    return {row["id"] for row in rows(out, folder, pair)}


def assert_same(one, other):
    verdicts = [verify(out) for out in (one, other)]
    assert [verdict.problems for verdict in verdicts] == [[], []]
    for kind in ("data", "rejects"):
        assert rows(one, kind) == rows(other, kind)
    facts = {"pairs": {"__all__": {"fingerprint", "thresholds", "histograms", "rejects", "rows_kept", "licences"}}}
    assert verdicts[0].manifest.model_dump(include=facts) == verdicts[1].manifest.model_dump(include=facts)
