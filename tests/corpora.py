"""Writes pairs in each input format, and reads them back through ingest."""

import csv
import io
import json
import zipfile
from collections import namedtuple
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq

from wordqe.pipeline.ingest import SRC_REF_MT, open_rows, portions, staging, survey
from wordqe.pipeline.ingest.sentences import translated
from wordqe.schemas.columns import REJECTS
from wordqe.schemas.inputs import Corpus

EN_DE = ("en", "de")
PAIRS = [
    ("The cat sleeps, as ever.", "Die Katze schläft, wie immer."),
    ('"Stop," she said.', "„Halt“, sagte sie."),
    ("It costs 3.50 euros; no more.", "Es kostet 3,50 Euro; nicht mehr."),
    ("NA", "null"),
    ("Greetings from Zurich & <Bern>", "Grüße aus Zürich & <Bern>"),
]


def lines(pairs, side):
    return "".join(f"{pair[side]}\n" for pair in pairs)


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def csv_text(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().replace("\r\n", "\n")


def jsonl(pairs, nested=False):
    records = [{"de": ref, "en": src} for src, ref in pairs]
    records = [{"id": n, "translation": record} for n, record in enumerate(records)] if nested else records
    return "".join(json.dumps(record, ensure_ascii=nested) + "\n" for record in records)


def tmx(pairs, tags=("en-US", "DE"), prolog=""):
    def variant(tag, text):
        return f'<tuv xml:lang="{tag}"><seg>{escape(text, {chr(13): "&#13;"})}</seg></tuv>'

    units = "".join(f"<tu>{variant(tags[1], ref)}{variant(tags[0], src)}</tu>\n" for src, ref in pairs)
    return f'{prolog}<tmx version="1.4"><header/><body>\n{units}</body></tmx>\n'


def parquet(rows):
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), content, row_group_size=3)
    return content.getvalue()


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def files_of(kind, pairs):
    """File names with their contents."""
    return {
        "lines": lambda: {"a.txt": lines(pairs, 0), "b.txt": lines(pairs, 1)},
        "tsv": lambda: {"a.tsv": tsv(pairs)},
        "csv": lambda: {"a.csv": csv_text([EN_DE, *pairs])},
        "jsonl": lambda: {"a.jsonl": jsonl(pairs)},
        "nested jsonl": lambda: {"a.jsonl": jsonl(pairs, nested=True)},
        "tmx": lambda: {"a.tmx": tmx(pairs)},
        "parquet": lambda: {"a.parquet": parquet([{"target": ref, "source": src} for src, ref in pairs])},
        "nested parquet": lambda: {"a.parquet": parquet([{"translation": {"de": r, "en": s}} for s, r in pairs])},
        "zip": lambda: {
            "de-en.txt.zip": zipped(
                {"README": "OPUS", "A.de-en.de": lines(pairs, 1), "A.de-en.en": lines(pairs, 0), "A.de-en.ids": "1"}
            )
        },
    }[kind]()


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [str(folder / name) for name in files]


Parted = namedtuple("Parted", "index rows rejects")


def shards(inputs, *arguments, **options):
    """Ingest's shards, each parted into the rows that a worker takes and the rejects."""
    for index, rows in staging.shards(portions(inputs), *arguments, **options):
        yield Parted(index, open_rows(rows), rows.filter(rows["reason"].is_valid()).select(REJECTS.names))


def rows_to_tag(corpus, pair, referenced=False):
    """The texts and the fault of each row that `predict` would read."""
    parts = translated(corpus, pair, referenced)
    return [(*texts, fault) for part in parts for texts, fault in zip(part.texts, part.faults, strict=True)]


def survey_translated(corpora, pair):
    return survey(corpora, pair, SRC_REF_MT)


def ingest(paths, pair=EN_DE, shard_size=1000, excluded=None, **options):
    """The kept rows and the rejects, as dicts."""
    found = list(shards(survey([Corpus(files=paths, **options)], pair), shard_size, excluded))
    return [row for s in found for row in s.rows.to_pylist()], [row for s in found for row in s.rejects.to_pylist()]


def texts(rows):
    return [(row["src"], row["ref"]) for row in rows]


def reasons(rejects):
    return [(row["line"], row["reason"]) for row in rejects]
