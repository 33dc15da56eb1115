"""`build --log`."""

import json
import shutil

import pytest

from tests.graded import inputs as inputs
from tests.graded import original as original
from tests.graded import rows
from tests.graded import run as run
from wordqe.pipeline.verify import verify
from wordqe.schemas.errors import WordqeError


def test_the_log_has_each_event_and_says_how_each_run_ended(run, original, tmp_path):
    log = shutil.copy(original.with_name("log.jsonl"), tmp_path)
    with pytest.raises(WordqeError, match="beam was 5") as caught:
        run(shutil.copytree(original, tmp_path / "out"), beam=2, log=log)
    with open(log) as file:
        lines = [*map(json.loads, file)]
    ends = [line for line in lines if line["event"] in ("started", "complete", "failed")]
    assert [line["event"] for line in ends] == ["started", "complete", "started", "failed"]
    assert (ends[1]["rows_kept"], ends[3]["message"]) == (len(rows(original)), str(caught.value))
    done = [line for line in lines if line["event"] == "shard_done"]
    assert sorted(line["shard"] for line in done) == sorted(shard.name for shard in verify(original).manifest.shards())
    assert sum(line["kept"] for line in done) == ends[1]["rows_kept"]
    assert {"phase", "worker", "building", "shard_began"} < {line["event"] for line in lines}
    with pytest.raises(WordqeError, match="put the log beside it"):
        run(tmp_path / "new", log=tmp_path / "new" / "log")
