"""`label`, `predict`, `evaluate` and `calibrate` find the same texts in MLQE-PE's files, and lose no input."""

import shutil
import tarfile
from pathlib import Path

import pytest

from tests.corpora import EN_DE, rows_to_tag, save, shards, survey_translated
from wordqe.pipeline.evaluate import evaluate
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.inputs import Corpus
from wordqe.workers.evaluation.tag_files import read_tagged


def one_set(stem, word, endings=("src", "mt", "pe")):
    notes = {f"{stem}.tags": "OK OK\n", f"{stem}.hter": "0\n", f"{stem}.src-mt.alignments": "0-0\n"}
    return {f"{stem}.{ending}": f"{word} {ending}\n" for ending in endings} | notes


def packed(folder, name):
    with tarfile.open(folder.with_name(name), "w:gz" if name.endswith("gz") else "w") as archive:
        archive.add(folder, f"./{folder.name}")
    return folder.with_name(name)


def for_label(*paths):
    found = shards(survey_translated([Corpus(files=[*map(str, paths)])], EN_DE), 10)
    rows = [row for shard in found for row in shard.rows.to_pylist()]
    return [(row["src"], row["mt"], row["ref"], *row["further_refs"]) for row in rows]


def for_predict(*paths):
    return [row[:2] for row in rows_to_tag(Corpus(files=[*map(str, paths)]), "en-de")]


def for_evaluate(path):
    found = (one.words for one in read_tagged(path, pair="EN-deu"))
    return [tuple(" ".join(words[name]) for name in ("src", "mt", "ref", "ref2") if name in words) for words in found]


def rows(*words, more=()):
    return [tuple(f"{word} {ending}" for ending in ("src", "mt", "pe", *more)) for word in words]


LAYOUTS = {
    "plain": (one_set("dev", "a") | {"._dev.mt": "\0", "README": "Read me"}, rows("a")),
    "further references": (one_set("dev", "a", ("src", "mt", "pe", "ref2")), rows("a", more=["ref2"])),
    "a name like a pair's": (one_set("wmt-dev", "a"), rows("a")),
    "export": (one_set("en-zh", "b") | one_set("en-de", "a"), rows("a")),
    "test21": (
        {"t.src": "raw\n", "t.mt": "raw\n", "t.tok.src": "a src\n", "t.tok.mt": "a mt\n", "t.pe": "a pe\n"}
        | {"goldlabels/mt.tags": "en-de\tX\tmt\t0\t0\ta\tOK\nen-de\tX\tmt\t0\t1\tmt\tOK\n"},
        rows("a"),
    ),
}


@pytest.mark.parametrize("archive", [None, "set.tar.gz", "set.tgz", "set.tar"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_command_finds_the_same_texts(tmp_path, layout, archive):
    files, expected = LAYOUTS[layout]
    save(tmp_path / "set", files)
    path = packed(tmp_path / "set", archive) if archive else tmp_path / "set"
    assert for_label(path) == for_evaluate(path) == expected
    assert for_predict(path) == [row[:2] for row in expected]


@pytest.mark.parametrize("archive", [None, "set.tar.gz"])
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": "none\n"}, "has no .src and .mt files"),
        (one_set("dev", "a") | {"test.src": "b\n"}, r"test\.src has no \.mt file beside it"),
        (one_set("en-zh", "a") | one_set("ro-en", "b"), "holds en-zh, ro-en; choose one with --pair"),
        (one_set("en-nl", "a"), "holds en-nl and not en-de"),
    ],
)
def test_every_command_refuses_the_same(tmp_path, files, message, archive):
    save(tmp_path / "set", files)
    path = packed(tmp_path / "set", archive) if archive else tmp_path / "set"
    for read in for_label, for_predict, for_evaluate:
        with pytest.raises(WordqeError, match=message) as error:
            read(path)
        assert str(path) in str(error.value)


def test_several_sets_are_labelled_together_but_never_joined_as_gold(tmp_path):
    save(tmp_path, one_set("train", "b") | one_set("dev", "a"))
    assert for_label(tmp_path) == rows("a", "b")
    with pytest.raises(WordqeError, match=r"holds several sets \(dev, train\)"):
        read_tagged(tmp_path)


def test_a_lone_export_needs_no_pair(tmp_path):
    save(tmp_path, one_set("en-nl", "a"))
    assert len(read_tagged(tmp_path)) == len(rows_to_tag(Corpus(files=[str(tmp_path)]), None)) == 1


def test_a_dataset_of_two_inputs_meets_gold_by_its_words(tmp_path):
    earlier = Path(__file__).parents[2] / "earlier" / "0.2.0"
    for file in (earlier / "expected").glob("en-de.*"):
        shutil.copy(file, tmp_path / f"dev{file.suffix}")
    found = evaluate(tmp_path, [earlier / "complete"], labels=["ter_ok"])
    assert (found.sentences, found.left_out) == (len(read_tagged(tmp_path)), 0)
    assert found == evaluate(earlier / "expected", [earlier / "complete"], labels=["ter_ok"])
    save(tmp_path / "other", one_set("dev", "a"))
    with pytest.raises(WordqeError, match="a dataset of several inputs"):
        evaluate(tmp_path / "other", [earlier / "complete"], labels=["ter_ok"])


def test_inputs_of_every_kind_are_read_in_the_order_given(tmp_path):
    table = "src\tmt\tref\n{0} src\t{0} mt\t{0} pe\n".format
    first, last = save(tmp_path, {"a.tsv": table("a"), "e.tsv": table("e")})
    save(tmp_path, one_set("b/dev", "b") | one_set("c/dev", "c"))
    paths = [first, tmp_path / "b", packed(tmp_path / "c", "c.tgz"), *sorted(save(tmp_path, one_set("d", "d"))), last]
    assert for_label(*paths) == rows(*"abcde")
    assert for_predict(*paths) == [row[:2] for row in rows(*"abcde")]
    texts = save(tmp_path, {f"{ending}.txt": f"f {ending}\n" for ending in ("src", "mt", "pe")})
    assert for_label(*texts, tmp_path / "b", first) == rows(*"fba")
    assert for_predict(*texts[:2], tmp_path / "b") == [row[:2] for row in rows(*"fb")]


def test_no_named_file_is_passed_over(tmp_path):
    *named, tags, _, _, other = save(tmp_path, one_set("dev", "a") | {"other.txt": "a other\n"})
    assert for_label(*named, other) == for_label(*named, tags, other) == rows("a", more=["other"])
    [ref] = save(tmp_path, {"dev.ref": "a ref\n"})
    assert for_label(*named[:2], ref, named[2]) == [("a src", "a mt", "a ref", "a pe")]
    for read, paths in (for_label, [other, *named]), (for_label, [tmp_path / "*"]), (for_predict, [*named, other]):
        with pytest.raises(WordqeError, match=r"other\.txt"):
            read(*paths)
    (tmp_path / "empty").mkdir()
    with pytest.raises(WordqeError, match="empty"):
        for_label(*named, tmp_path / "empty")


def test_an_archive_of_several_folders_or_a_damaged_one_is_refused(tmp_path):
    save(tmp_path / "set", one_set("de/dev", "a") | one_set("zh/dev", "b"))
    path = packed(tmp_path / "set", "set.tar.gz")
    for message in "in 2 folders", r"set\.tar\.gz:? can't":
        for read in for_label, for_predict, for_evaluate:
            with pytest.raises(WordqeError, match=message):
                read(path)
        path.write_bytes(path.read_bytes()[:60])


@pytest.mark.slow
def test_the_public_archives(shared):
    train, test21 = (shared / "mlqe-pe" / name / f"en-de-{name}.tar.gz" for name in ("train", "test21"))
    assert [[text.split() for text in row] for row in for_label(train)] == [
        [*one.words.values()] for one in read_tagged(train)
    ]
    assert [mt.split() for _, mt in for_predict(test21)] == [one.words["mt"] for one in read_tagged(test21)]
    with pytest.raises(WordqeError, match=r"test21\.tok\.src has no \.ref or \.pe file"):
        for_label(test21)
