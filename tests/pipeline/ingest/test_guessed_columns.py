"""The texts are found among codes, ids, URLs, scores and MT, or else the candidates are named."""

import json

import pytest

from tests.corpora import csv_text, ingest, parquet, rows_to_tag, save, texts, tsv
from tests.rig import ROOT
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.inputs import Corpus

CASES = ROOT / "tests" / "cases"
CLEAN = [tuple(line.split("\t")) for line in (CASES / "clean.tsv").read_text("utf-8").splitlines()]


def table(shape):
    """A row for each clean pair, whose cells are filled in from the words of `shape`."""
    return [
        [
            cell.format(n=n, S=src, R=ref, X=f"Anders: {ref}", url=f"https://example.org/{'abcdefghijkl'[n]}")
            for cell in shape.split(" ")
        ]
        for n, (src, ref) in enumerate(CLEAN)
    ]


def headed(names, shape):
    rows, names = table(shape), names.split(",")
    records = [dict(zip(names, row, strict=True)) for row in rows]
    yield {"a.tsv": tsv([names, *rows])}
    yield {"a.csv": csv_text([names, *rows])}
    yield {"a.jsonl": "\n".join(map(json.dumps, records))}
    yield {"a.parquet": parquet(records)}


def assert_clean(paths, **options):
    rows, rejects = ingest(paths, **options)
    assert (texts(rows), rows[0]["line"], rejects) == (CLEAN, 1, [])


@pytest.mark.parametrize("name", ["code-columns.tsv", "mt-beside-reference.tsv", "original-target.jsonl"])
def test_cases(name):
    assert_clean([str(CASES / name)])


def test_indonesian_is_inside_translation():
    rows, rejects = ingest([str(CASES / "id-and-indonesian.parquet")], pair=("en", "id"))
    assert (len(rows), rejects, all(" " in row["ref"] for row in rows)) == (3, [], True)


@pytest.mark.parametrize(
    "shape",
    [
        "eng deu {S} {R}",
        "de en {R} {S}",
        "eng_Latn {S} deu_Latn {R}",
        "1.0{n} {S} {R}",
        "{n} {S} 7{n} {R}",
        "{url} {url} {S} {R} 0.9{n}",
        "news doc-{n}a en-de {S} {R}",
    ],
)
def test_without_a_header_the_two_columns_of_text_are_read(tmp_path, shape):
    by_number = [shape.split().index(text) + 1 for text in ("{S}", "{R}")]
    for files in ({"a.tsv": tsv(table(shape))}, {"a.csv": csv_text(table(shape))}):
        assert_clean(save(tmp_path, files))
        assert_clean(save(tmp_path, files), columns=by_number)
    assert texts(ingest(save(tmp_path, {"a.tsv": tsv(table(shape)[:1])}), columns=by_number)[0]) == CLEAN[:1]


@pytest.mark.parametrize("first", ["Nr", ""])
def test_unknown_names_above_numbers_are_a_header(tmp_path, first):
    paths = save(tmp_path, {"a.tsv": tsv([(first, "Vorlage", "Übersetzung"), *table("{n} {S} {R}")])})
    assert_clean(paths, columns="2,3")
    with pytest.raises(WordqeError, match="'Vorlage', 'Übersetzung'"):
        ingest(paths)


@pytest.mark.parametrize(
    ("names", "shape"),
    [
        ("src,tgt,src_text,tgt_text", "en de {S} {R}"),
        ("source,original,translation", "wikipedia {S} {R}"),
        ("source,src,target,reference", "{url} {S} {R} {url}"),
        ("en_id,en,de_id,de", "s{n} {S} t{n} {R}"),
        ("English,German (MT),German", "{S} {X} {R}"),
        ("en,de_mt,de_pe", "{S} {X} {R}"),
        ("source,target_mt,target_pe", "{S} {X} {R}"),
        ("source,target,edited,final", "{S} {R} True yes"),
        ("source,machine_translation,German (DeepL),target", "{S} {X} {X} {R}"),
        ("English,German (comment),German", "{S} {X} {R}"),
        ("original_source,source,target,target2", "{X} {S} {R} {X}"),
        ("en,de,reference", "{S} {R} {url}"),
        ("en,de,source", "{S} {R} {X}"),
    ],
)
def test_a_header_is_read_with_the_cells_below_it(tmp_path, names, shape):
    for files in headed(names, shape):
        assert_clean(save(tmp_path, files))


@pytest.mark.parametrize(
    ("names", "shape", "message"),
    [
        ("English,German,Reference", "{S} {X} {R}", "more than one.*: 'German', 'Reference';"),
        ("English,German (system A),Target", "{S} {X} {R}", r": 'German \(system A\)', 'Target';"),
        ("source,translation,human_translation", "{S} {X} {R}", ": 'translation', 'human_translation';"),
        ("source,translation,reference_translation", "{S} {X} {R}", ": 'translation', 'reference_translation';"),
        ("source,translation,correction", "{S} {X} {R}", ": 'translation', 'correction';"),
        *(
            (f"source,target,{name}", "{S} {X} {R}", f": 'target', '{name}';")
            for name in ("MTPE", "mt_pe", "Post-edited MT", "edited", "Edited target", "refA", "Final")
        ),
        ("English,German (MT)", "{S} {X}", r"no column is named for the reference.*'German \(MT\)'"),
        ("source,text,target", "{url} {S} {R}", "no column is named for the source.* holds text.*'text'"),
    ],
)
def test_candidates_are_named(tmp_path, names, shape, message):
    for files in headed(names, shape):
        with pytest.raises(WordqeError, match=message):
            ingest(save(tmp_path, files))


@pytest.mark.parametrize(
    ("shape", "message"), [("{n} {S} {X} {R}", "column 2, column 3, column 4;"), ("{n} {S}", "text is in column 2;")]
)
def test_candidates_are_numbered_without_a_header(tmp_path, shape, message):
    with pytest.raises(WordqeError, match=message):
        ingest(save(tmp_path, {"a.tsv": tsv(table(shape))}))


def test_mt_is_maltese_in_a_maltese_pair_and_the_mt_for_predict(tmp_path):
    for files in headed("id,text_en,text_mt", "{n} {S} {R}"):
        assert_clean(save(tmp_path, files), pair=("en", "mt"))
    rows = rows_to_tag(Corpus(files=str(CASES / "mt-beside-reference.tsv")), "en-de")
    assert [mt for _, mt, _ in rows] == [f"Maschinell: {ref}" for _, ref in CLEAN]
