"""Columns that a row takes with it, and several MT columns."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.corpora import EN_DE, csv_text, parquet, save, tsv
from wordqe.pipeline.ingest.cleaning import FAULTS, _first_lines, read_rows
from wordqe.pipeline.ingest.grouping import find_readings
from wordqe.pipeline.ingest.reading import SRC_REF, SRC_REF_MT, Reading
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.inputs import Corpus


@pytest.fixture
def read(tmp_path):
    def read(files, texts=SRC_REF, lines=None, pair=EN_DE, **options):
        [reading] = find_readings(Reading(Corpus(files=save(tmp_path, files), **options), pair, texts), True)
        return pa.concat_tables(read_rows(reading, lines))

    return read


def files_of(rows):
    records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    return [
        {"a.tsv": tsv(rows).replace("\n", "\r\n")},
        {"a.csv": csv_text(rows)},
        {"a.jsonl": "\n".join(map(json.dumps, records))},
        {"a.parquet": parquet(records)},
    ]


@pytest.mark.parametrize(
    "files", files_of([("ID", "en", "de", "system", "doc"), ("007", "a", "b", "x", "d, 1"), ("8", "c", "d", "", "NA")])
)
def test_columns_are_kept_by_name_or_number(read, files):
    rows = read(files, keep=["doc", "id", "4", 5])
    assert rows.drop_columns(["line", "fault", "src", "ref"]).to_pydict() == {
        "doc": ["d, 1", "NA"],
        "input_ID": ["007", "8"],
        "input_system": ["x", ""],
    }
    with pytest.raises(WordqeError, match="no column is 'url' among 'ID', 'en', 'de', 'system', 'doc'"):
        read(files, keep="url")


def test_a_kept_value_is_never_a_fault(read):
    rows = read({"a.tsv": b"a\tb\tcaf\xe9\nshort\nc\td\t\n"}, columns=(1, 2), keep=3)
    assert rows["column_3"].to_pylist() == ["caf\ufffd", None, ""]
    assert [FAULTS[fault] for fault in rows["fault"].to_pylist()] == [None, "malformed", None]


def test_parquet_keeps_its_types_and_the_outer_id(read):
    columns = {"id": [7], "blob": [b"\xff "], "site": pa.array(["x"]).dictionary_encode()}
    pq.write_table(pa.table(columns | {"translation": [{"en": "Yes", "id": "Ya"}]}), content := io.BytesIO())
    rows = read({"a.parquet": content.getvalue()}, pair=("en", "id"), keep=[*columns])
    assert rows.select(["ref", "input_id", "blob", "site"]) == pa.table(
        {"ref": ["Ya"], "input_id": [7], "blob": [b"\xff "], "site": ["x"]}
    )


def test_json_values_are_kept_as_text(read):
    values = ["1.50", '"x"', "null", "true", '{"a": [1, "ä"]}']
    text = "".join(f'{{"id": {value}, "translation": {{"en": "Yes", "id": "Ya"}}}}\n' for value in values) + "{\n"
    rows = read({"a.jsonl": text}, pair=("en", "id"), keep="id")
    assert rows["input_id"].to_pylist() == ["1.50", "x", None, "true", '{"a": [1, "ä"]}', None]


def test_line_aligned_files_have_nothing_to_keep(read):
    with pytest.raises(WordqeError, match="line-aligned files have no columns to --keep"):
        read({"a.en": "a\n", "a.de": "b\n"}, keep="doc")


@pytest.mark.parametrize(
    "files", files_of([("src", "ref", "A", "B", "ref2", "system"), *[(n, "r", "a" + n, "", "q", "s") for n in "123"]])
)
def test_several_mt_columns_give_a_row_each(read, files):
    rows = read(files, SRC_REF_MT, lines=2, mt_column=["A", 4], keep="system")
    assert rows.drop_columns("ref").to_pydict() == {
        "line": [1, 1, 2, 2],
        "fault": [0, FAULTS.index("mt_empty")] * 2,
        "src": [*"1122"],
        "mt": ["a1", "", "a2", ""],
        "system": [*"ABAB"],
        "input_system": ["s"] * 4,
        "further_refs": [["q"]] * 4,
    }
    with pytest.raises(WordqeError, match="each --mt-column once"):
        read(files, SRC_REF_MT, mt_column=["A", "ref"])


def test_a_limit_takes_a_datasets_lines_whole():
    shards = [pa.table({"line": lines}) for lines in ([2, 2, 5], [5, 6], [6, 9])]
    assert [rows["line"].to_pylist() for rows in _first_lines(iter(shards), 2)] == [[2, 2, 5], [5]]


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ("x", pa.string_view()),
        (b"x", pa.binary_view()),
        ({"a": ["x"]}, pa.struct({"a": pa.list_(pa.string_view())})),
    ],
)
def test_rows_can_be_taken_from_a_kept_view(read, value, kind):
    stream = io.BytesIO()
    pq.write_table(pa.table({"en": ["a"], "de": ["b"], "doc": pa.array([value], kind)}), stream)
    assert read({"a.parquet": stream.getvalue()}, keep="doc").take([0])["doc"].to_pylist() == [value]
