"""A looser filter, against a build that had it from the start. Stages are trivial."""

import shutil
from unittest.mock import patch

import pytest

from tests.graded import Graded, assert_same, rows
from tests.graded import inputs as inputs
from tests.graded import original as original
from tests.graded import run as run
from wordqe.pipeline.monitor.hours import spent
from wordqe.pipeline.output import commits
from wordqe.pipeline.status import status
from wordqe.schemas.errors import WordqeError


@pytest.fixture(scope="module")
def loose(run, tmp_path_factory):
    run(out := tmp_path_factory.mktemp("loose"), min_similarity=0.1)
    return out


def test_a_looser_filter_translates_only_the_rows_that_it_admits(run, original, loose, inputs, tmp_path):
    out, stages = shutil.copytree(original, tmp_path / "out"), Graded(noted=str(tmp_path / "noted"))
    # The second input is not needed.
    manifest = run(out, stages, inputs[:1], append=True, min_similarity=0.1)
    assert_same(out, loose)
    admitted = [
        row["id"] for row in rows(original, "rejects") if row["reason"] == "low_similarity" and row["line"] % 10
    ]
    assert sorted((tmp_path / "noted").read_text().split()) == sorted(admitted) != []
    lost = [took for account, took in spent(manifest, manifest.runs.values()).items() if account.stage == "lost"]
    assert sum(lost) < 0.001 * manifest.shards_total


@pytest.mark.parametrize("published", [0, 1])
def test_a_loosening_resumes_and_may_go_further_with_a_file_half_replaced_or_lost(
    run, original, loose, tmp_path, published
):
    out, real = shutil.copytree(original, tmp_path / "out"), commits.commit_shard

    def dying(store, shard, commit, drafts):
        if shard.number != 1:
            return real(store, shard, commit, drafts)
        for draft in drafts[:published]:
            store.publish(draft, shard.path("data"))
        raise WordqeError("the driver dies")

    (out / "rejects/pair=de-en/part-00004.parquet").unlink()
    with patch.object(commits, "commit_shard", dying), pytest.raises(WordqeError, match="dies"):
        run(out, min_similarity=0.2)
    assert status(out).shards_done < status(out).shards_total
    run(out, min_similarity=0.1)
    assert_same(out, loose)


def test_the_default_loosens_nothing_and_a_stricter_filter_is_sent_to_derive(run, original, tmp_path):
    run(tmp_path, min_similarity=0.9, both_directions=False)
    with pytest.raises(WordqeError, match=r"min_similarity was 0\.9 and is now 0\.7\."):
        run(tmp_path, min_similarity=None, both_directions=False)
    with pytest.raises(WordqeError, match="`wordqe derive` makes that change"):
        run(tmp_path, min_similarity=0.95, both_directions=False)
