"""Arrow's readers give what the csv and json modules give."""

from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.corpora import EN_DE, PAIRS, files_of, save
from wordqe.pipeline.ingest import files, portions, survey
from wordqe.pipeline.ingest.cleaning import read_rows
from wordqe.pipeline.ingest.formats import csv, jsonl
from wordqe.pipeline.ingest.grouping import find_readings
from wordqe.pipeline.ingest.reading import Reading
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.inputs import Corpus
from wordqe.schemas.manifest import place_in_file

CELLS = [
    "a",
    "",
    " ä ",
    '"b,c"',
    '"d""e"',
    '"f\ng,h,i\nj"',
    ' "k"',
    'l"m',
    '""',
    "\xa0",
    "\udcff",
    "n\ro",
    "\0",
    '\ufeff"p"',
]
VALUES = ['"a"', '"ä\\n"', '""', "null", "1", "-0", "1.50", "true", "[1]", '"\\ud83d"', '"\\udc00"', '"\udcff"', '"\t"']
VALUES += ['"\\u0000"', '"2020-01-01"', "NaN", "9" * 30, '"b"} {"en": "c"', '{"en": "x", "de": "y"}', '{"de": null}']
CSV_LINE = st.lists(st.sampled_from(CELLS), min_size=2, max_size=4).map(",".join) | st.sampled_from(["a,b,c", '"'])
FIELD = st.tuples(st.sampled_from(["en", "de", "n", "translation", "x"]), st.sampled_from(VALUES))
JSON_LINE = st.builds(
    lambda start, fields, end: "{" + ", ".join(start + [f'"{key}": {value}' for key, value in fields]) + end,
    st.sampled_from(
        [[], ['"n": 1, "en": "e"'], ['"n": 1, "en": "e", "de": "d"'], ['"translation": {"en": "e", "de": "d"}']]
    ),
    st.lists(FIELD, max_size=2),
    st.sampled_from(["}", "}", "}\r", "", "}\n"]),
)
KINDS = {
    "csv": (csv, "en,de,n", CSV_LINE),
    "flat.jsonl": (jsonl, '{"n": 1, "en": "a", "de": "b"}', JSON_LINE),
    "nested.jsonl": (jsonl, '{"n": "1", "translation": {"en": "a", "de": "b"}}', JSON_LINE),
}


def rows_of(paths, **options):
    [reading] = find_readings(Reading(Corpus(files=paths, **options), EN_DE), True)
    try:
        return pa.concat_tables(read_rows(reading)).to_pylist()
    except WordqeError as error:
        return str(error)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@seed(14)
@settings(max_examples=100, deadline=None, database=None)
@given(data=st.data(), block=st.sampled_from([150, 10_000]), keep=st.sampled_from([[], ["n"]]))
def test_the_same_rows_or_the_same_refusal(tmp_path_factory, kind, data, block, keep):
    module, first, line = KINDS[kind]
    text = "\n".join([*[first] * 101, *data.draw(st.lists(line, max_size=12))])
    paths = save(tmp_path_factory.getbasetemp() / "quick", {f"a.{kind}": text.encode(errors="surrogateescape")})
    with mock.patch.object(module, "matching", lambda lines, _: np.zeros(len(lines), bool)):
        careful = rows_of(paths, keep=keep, columns="en,de")
    with mock.patch.object(files, "BLOCK_BYTES", block):
        assert rows_of(paths, keep=keep, columns="en,de") == careful


@pytest.mark.parametrize("kind", ["csv", "jsonl", "nested jsonl"])
def test_plain_rows_are_not_parsed_one_by_one(tmp_path, kind):
    with mock.patch.object(csv.Layout, "pick") as pick, mock.patch.object(jsonl, "_pick", pick):
        assert len(rows_of(save(tmp_path, files_of(kind, PAIRS)))) == len(PAIRS)
    pick.assert_not_called()


def test_a_quote_left_open_after_plain_rows_is_refused_with_its_line(tmp_path):
    with mock.patch.object(files, "BLOCK_BYTES", 1000):
        assert "line 1202: broken CSV" in rows_of(save(tmp_path, {"a.csv": "en,de\n" + "a,b\n" * 1200 + '"c,d\ne,f\n'}))


ROW = {"tsv": "Row {0}\tZeile {0}\n", "csv": 'Row {0},"Zeile{1}{0}"\n', "jsonl": '{{"en": "Row {0}", "de": "Zeile"}}\n'}


def lines_by_record(paths, count, **options):
    [portion] = portions(survey([Corpus(files=paths, **options)], EN_DE))
    return [place_in_file(portion.record.starts, line) for line in range(1, count + 1)]


@pytest.mark.parametrize(("kind", "top"), [("tsv", "A title\n\nen\tde\n"), ("csv", "\ufeffen,de\r\n"), ("jsonl", "\n")])
@pytest.mark.parametrize("block", [64, 1 << 20])
def test_a_record_knows_each_rows_line_in_the_file(tmp_path, kind, top, block):
    rows = (ROW[kind].format(row, "\n" if row % 50 == 7 else " ") + " \r\n" * (row % 40 < 2) for row in range(300))
    text = top + "".join(rows)
    with mock.patch.object(files, "BLOCK_BYTES", block):
        found = lines_by_record(save(tmp_path, {f"a.{kind}": text}), 300)
    assert found == [f"line {number}" for number, line in enumerate(text.split("\n"), 1) if "Row " in line]


def test_lines_after_a_header_and_past_too_many_blank_ones(tmp_path):
    aligned = save(tmp_path, {"a.en": "source\nOne\nTwo\n", "a.de": "target\nEins\nZwei\n"})
    assert lines_by_record(aligned, 2, header=True) == ["line 2", "line 3"]
    spaced = save(tmp_path, {"a.tsv": "\n".join(map(ROW["tsv"].format, range(102)))})
    assert lines_by_record(spaced, 102)[99:] == ["line 199", "row 101 of its data", "row 102 of its data"]
