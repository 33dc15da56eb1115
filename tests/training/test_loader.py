"""The rows that training gets, their order, and the sources that it refuses."""

import json
import tarfile
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import planted
from tests.rig import ROOT
from wordqe.pipeline.derive import derive
from wordqe.schemas.columns import DATA
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.recipe import Recipe
from wordqe.training.config import Config, TranslatorConfig
from wordqe.training.data.instances import instances_of
from wordqe.training.data.labels import targets
from wordqe.training.data.loader import Chunk, Loader
from wordqe.training.data.splits import Splits
from wordqe.training.grid import Grid

EXAMPLES = ROOT / "examples" / "training"


def numbered(parts=10, size=20, keep=lambda number: True, read=None):
    def table(part):
        if read is not None:
            read.append(part)
        return pa.table({"n": pa.array(filter(keep, range(part * size, (part + 1) * size)), pa.int64())})

    return [Chunk(size, lambda part=part: table(part)) for part in range(parts)]


def epoch(stream, count, share=slice(None)):
    batches, first = [], stream.position.epoch
    while stream.position.epoch == first:
        batches.append(stream.take(count, share)["n"].to_pylist())
    return batches


def numbers(found):
    return [int(row.src[-1]) for one in found for part in one.chunks for row in instances_of(part.read())]


def data(**keys):
    return Splits(Config.read(None, {"out": "unused"} | keys))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Two pairs with the same 600 sources."""
    shards = [planted.table(range(start, start + 100), named=True) for start in range(0, 600, 100)]
    return planted.dataset(tmp_path_factory.mktemp("built"), {"en-de": shards, "en-fr": shards})


def test_each_epoch_has_every_row_once_in_a_new_order_that_mixes_shards():
    stream = Loader(numbered(), 60, seed=1)
    first, second = epoch(stream, 16), epoch(stream, 16)
    assert [*map(len, first)] == [16] * 12 + [8]
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == [*range(200)]
    assert first != second
    assert len({number // 20 for number in first[0]}) > 1
    assert stream.epochs == 2
    assert epoch(Loader(numbered(), 60, seed=1), 16) == first != epoch(Loader(numbered(), 60, seed=2), 16)


def test_only_one_window_is_read_at_a_time_and_a_position_resumes_without_the_earlier_ones():
    read = []
    stream = Loader(numbered(100, read=read), 60, seed=1)
    assert len(read) == 3
    for _ in range(50):
        stream.take(21)
    assert stream.epochs == pytest.approx(0.525)
    resumed = Loader(numbered(100, read=read), 60, seed=1)
    read.clear()
    resumed.seek(stream.position)
    # One row further on, both would start to read ahead.
    assert resumed.epochs == stream.epochs
    assert 0 < len(read) <= 3
    assert resumed.take(1) == stream.take(1)
    assert epoch(resumed, 21) == epoch(stream, 21)


def test_the_next_window_is_read_once_and_before_it_is_needed():
    stream = Loader(numbered(read=(read := [])), 60, seed=1)
    stream.take(10)
    first = len(read)
    stream.take(first * 20 - 11)
    [ahead] = stream._ahead.values()
    assert len(ahead.result()) == (len(read) - first) * 20 > 0
    stream.take(200)
    assert sorted(read) == [*range(10)]


def test_processes_share_out_each_batch():
    whole, *shares = (
        epoch(Loader(numbered(), 60, 1), 7, s) for s in [slice(None), slice(0, None, 2), slice(1, None, 2)]
    )
    assert [sorted(a + b) for a, b in zip(*shares, strict=True)] == [*map(sorted, whole)]


def test_windows_that_a_filter_empties_are_passed_over():
    stream = Loader(numbered(keep=lambda number: 100 <= number < 110), 20, seed=1)
    assert sorted(np.concatenate(epoch(stream, 4))) == [*range(100, 110)]
    with pytest.raises(WordqeError, match="no row is left"):
        Loader(numbered(keep=lambda number: False), 20, seed=1)


def test_a_source_is_held_out_in_every_pair_or_in_none(built):
    found = data(train=built, label="ter_ok")
    dev, train = Counter(int(row.src[-1]) for row in found.dev), Counter(numbers(found.train))
    assert 30 < len(dev) < 90
    assert not dev.keys() & train.keys()
    assert dev + train == Counter([*range(600)] * 2)


def ratings(path, sources):
    """Twenty systems' translations of each source, which follow each other."""
    rows = ({"src": f"dog {n}", "mt": f"Hund {m}", "tags": "OK BAD"} for n in sources for m in range(20))
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.parametrize("first", [0, 3, 6])
def test_one_of_a_few_sources_is_held_out(tmp_path, first):
    found = data(train=ratings(tmp_path / "a.jsonl", range(first, first + 3)))
    [held] = {int(row.src[-1]) for row in found.dev}
    assert Counter(numbers(found.train)) == {n: 20 for n in range(first, first + 3) if n != held}


def test_the_rows_to_check_on_are_of_many_sources(tmp_path):
    file = ratings(tmp_path / "a.jsonl", range(50))
    found = data(train=file, dev=file, dev_rows=40)
    assert len(found.dev) == 40
    assert len({row.src[-1] for row in found.dev}) > 20


def test_rows_are_chosen_by_pair_place_and_similarity(built):
    source = {"path": built, "pairs": "en-fr", "skip": 150, "limit": 200}
    found = data(train=source, dev=built, min_similarity=0.65, dev_rows=5)
    assert numbers(found.train) == [number for number in range(150, 350) if number % 10 >= 7]
    assert len(found.dev) == 10


@pytest.mark.parametrize(("label", "ok"), [("ter_ok", 1), ("ot_ok", 1), ("ot_soft", 0.9), ("ok_prob", 0.9)])
def test_a_dataset_gives_the_label_that_is_named_and_ter_gaps(built, label, ok):
    found = data(train=built, dev=built, label=label, sides=["mt", "gap"])
    for number, row in enumerate(instances_of(found.train[0].chunks[0].read())):
        one = planted.sentence(number)
        labels = np.where(one["tags"], ok, 1 - ok) ** (4 if label == "ok_prob" else 1)
        assert row.targets[row.place("mt")] == pytest.approx(labels)
        assert row.targets[row.place("gap")].tolist() == one["gap_tags"]
        assert np.isnan(row.targets[row.place("source")]).all()
    assert found.train[0].soft == (ok < 1)


def test_an_incomplete_or_damaged_build_is_refused(tmp_path):
    folder = planted.dataset(tmp_path, {"en-de": [planted.table(range(100), named=True)]}, missing=1)
    with pytest.raises(WordqeError, match=r"not complete.*allow_incomplete"):
        data(train=folder)
    assert len(numbers(data(train=folder, dev=folder, allow_incomplete=True).train)) == 100
    (tmp_path / "data/pair=en-de/part-00000.parquet").write_bytes(b"PAR1")
    with pytest.raises(WordqeError, match=r"part-00000.parquet: missing or damaged"):
        data(train=folder, allow_incomplete=True)


def test_an_archive_gives_the_rows_of_its_folder_and_is_named_in_errors(toy, tmp_path):
    (folder := tmp_path / "set").mkdir()
    for end, text in {"src": "a b", "mt": "c", "tags": "OK BAD OK", "source_tags": "BAD OK"}.items():
        (folder / f"train.{end}").write_text(f"{text}\n")

    def packed():
        with tarfile.open(tmp_path / "set.tar.gz", "w:gz") as archive:
            archive.add(folder, "set")
        return data(train=tmp_path / "set.tar.gz", dev=toy.dev, sides=["mt", "gap", "source"])

    assert instances_of(packed().train[0].chunks[0].read())[0].targets.tolist() == [0, 1, 1, 0, 1]
    (folder / "train.tags").write_text("OK 1 OK\n")
    with pytest.raises(WordqeError, match=r"set\.tar\.gz/set/train\.tags, line 1"):
        packed()


@pytest.mark.parametrize(
    ("links", "cause"), [("0-0\n0-99\n", "line 2: '0-99'"), ("0-0\n1:1\n", "line 2: '1:1'"), ("0-0\n", "has 1 lines")]
)
def test_links_that_do_not_fit_are_refused(tmp_path, links, cause):
    path = planted.tagged(tmp_path / "a.jsonl", range(2))
    (tmp_path / "a.links").write_text(links)
    with pytest.raises(WordqeError, match=cause):
        data(method="joint", train={"path": path, "links": tmp_path / "a.links"})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"epoch": 2}, "epoch: unknown key"),
        ({"confidence": 0.9}, "only for the method pseudo-labelling"),
        ({"method": "mean-teacher"}, "needs `unlabelled`"),
        ({"train": []}, "names no data"),
        ({"learning_rate": float("inf")}, "learning_rate: should be a finite"),
        ({"dev_rows": 1, "sides": "gap"}, "gap tags of the 2 rows to check on are all alike"),
        ({"sides": ["source"]}, "nothing in `train` has source tags"),
    ],
)
def test_a_wrong_configuration_is_named(built, keys, cause):
    with pytest.raises(WordqeError, match=cause):
        data(**{"train": built} | keys)


def test_a_blend_weighs_in_the_translators_doubt_where_it_is_known_and_ter():
    rows = {"ok_prob": [[1, 0.5], [1, 1], [0.9]], "ter_ok": [[True, False], [False, True], [True]]}
    rows["mt_logprob"] = [[np.log(1 / 16), 0], None, [0]]
    found = targets(pa.table(rows, pa.schema(map(DATA.field, rows))), "blend").flatten().to_pylist()
    assert found == pytest.approx([0.8 / 2 + 0.2, 0.8 / 16, 0.8, 1, 0.8 * 0.9**4 + 0.2])


def test_the_examples_are_valid_and_their_paths_start_at_their_folder():
    configs = {path.stem: path for path in EXAMPLES.glob("*.toml")}
    grid = Grid.read(configs.pop("grid"))
    assert TranslatorConfig.read(configs.pop("translator"), {"out": "x"}).sample == 1_000_000
    configs = {name: Config.read(path) for name, path in configs.items()}
    assert configs["best"].train[0].path == Recipe.read(ROOT / "examples" / "best.toml").out
    assert configs["finetune"].encoder == configs["pretrain"].out == str(EXAMPLES.parents[1] / "out" / "pretrained")
    assert configs["pretrain"].start == "microsoft/infoxlm-large"
    assert grid.tests["Test20"]["en-de"].path == str(EXAMPLES / "mlqe-pe/data/post-editing/test/en-de-test.tar.gz")
    assert [grid.configs(name, 1)[-1].label for name in ("5", "8", "8ot")] == ["ter_ok", "ter_ok", "ot_soft"]
    first, second = grid.configs("8b", seed=2)
    assert (first.min_similarity, first.label, first.batch_size, first.seed) == (0.7, "ot_soft", 2048, 2)
    assert (second.encoder, second.head, second.train) == (first.out, "regression", configs["finetune"].train)


def test_a_validation_split_is_checked_on_and_never_trained_on(tmp_path):
    derive(ROOT / "tests/earlier/0.2.0/complete", tmp_path, dev=12, threshold=0.45)
    train, held = (pq.read_table(tmp_path / name)["src_words"].to_pylist() for name in ("data", "validation"))
    for keys, count in ({}, None), ({"dev": str(tmp_path)}, None), ({"train": {"path": str(tmp_path), "limit": 3}}, 3):
        splits = data(**{"train": str(tmp_path)} | keys)
        assert sorted([*row.src] for row in splits.dev) == sorted(held)
        assert [[*row.src] for part in splits.train[0].chunks for row in instances_of(part.read())] == train[:count]
