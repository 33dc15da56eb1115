"""People's MQM ratings, raw or in WMT23's layout: a row for each translation, however many have rated it."""

from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from ....schemas.errors import WordqeError
from ....workers.drafts import writing
from ....workers.evaluation.formats import ratings
from ....workers.evaluation.sentence import Sentence
from ..files import File
from ..reading import Reading

_HEAD_BYTES, _BATCH_ROWS = 1 << 14, 4096


def holds_ratings(file: File) -> bool:
    """Whether a file in a folder or an archive is a table of ratings."""
    if file.extension not in ("tsv", "txt"):
        return False
    with file.open() as stream:
        return bool(ratings.layout_of(stream.read(_HEAD_BYTES).decode(errors="replace").split("\n")))


def layout_of(reading: Reading, head: list[list[str]]) -> ratings.Layout | None:
    """The columns of a TSV with these first rows, if they are ratings to tag, and the user has named no columns."""
    corpus = reading.corpus
    is_wanted = "mt" in reading.texts and corpus.columns is None and corpus.mt_column == ("mt",)
    return ratings.layout_of([*map("\t".join, head)]) if is_wanted else None


def read(reading: Reading, layout: ratings.Layout) -> Iterator[pa.Table]:
    """The human translations are the references. A translation's line is its `number` for `evaluate`."""
    if reading.corpus.keep:
        raise WordqeError(f"{reading}: ratings bring their system, document and id, and have no others to --keep")
    translations, has_reference = (
        (next(rows) for _, rows in groupby(_ratings(reading, layout), lambda one: one.number)),
        False,
    )
    while batch := [*islice(translations, _BATCH_ROWS)]:
        further = sorted({name for one in batch for name in one.texts} - {"src", "mt", "ref"})
        names = [*reading.texts, *(further if "ref" in reading.texts else ())]
        columns = {name: [one.texts.get(name, "") for one in batch] for name in names}
        columns |= {"system": [one.system or "" for one in batch], "document": [one.document or "" for one in batch]}
        columns["input_id"] = [one.id or "" for one in batch]
        has_reference = has_reference or any("ref" in one.texts for one in batch)
        yield pa.table({name: pa.array(cells, pa.binary()) for name, cells in columns.items()})
    if "ref" in reading.texts and not has_reference:
        raise WordqeError(
            f"{reading}: no translation has a reference, which is another system named as in Human-A or ref.A; "
            "give a table of src, mt and ref"
        )


def _ratings(reading: Reading, layout: ratings.Layout) -> Iterator[Sentence]:
    [file] = reading.files
    with TemporaryDirectory() as scratch:
        # The reader goes through it twice, and it may be packed or far away.
        with writing(Path(scratch)), (copy := Path(scratch, "ratings")).open("wb") as stream:
            stream.writelines(file.blocks(reading.corpus.encoding))
        try:
            yield from ratings.read(copy, layout)
        except WordqeError as error:
            raise WordqeError(str(error).replace(str(copy), str(file))) from None
