"""Test sets whose sentences must stay out of the training data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from ...schemas.columns import Reason
from ...schemas.errors import WordqeError
from ...schemas.inputs import Corpus
from ...schemas.languages import Pair
from .files import File, expand, public
from .lines import line_arrays
from .rows import FAULTS, clean_text, read_rows
from .sources import TABLE_EXTENSIONS, find_sources, refuse_unreadable


@dataclass(frozen=True)
class Exclusions:
    sentences: pa.Array
    digest: str

    def match(self, rows: pa.Table) -> NDArray[np.bool_]:
        """Where a row's source or reference is one of the sentences, spaces aside."""
        if not len(self.sentences):
            return np.zeros(len(rows), bool)
        return np.asarray(pc.or_(*(pc.is_in(_unspaced(rows[side]), self.sentences) for side in ("src", "ref"))))


def read_exclusions(files: Sequence[str], pair: Pair) -> Exclusions:
    """The lines of text files, every field of TSV files, and the pair's two sides in other tables and zips."""
    sentences: set[str] = set()
    for url in files:
        arrays = (texts for file in expand(url) for texts in _sentences(file, pair))
        found = {text for texts in arrays for text in _unspaced(texts).to_pylist() if text}
        if not found:
            raise WordqeError(f"{public(url)}: no sentences to exclude; check the file")
        sentences |= found
    ordered = sorted(sentences)
    return Exclusions(pa.array(ordered, pa.string()), xxhash.xxh3_128_hexdigest(b"\xff".join(map(str.encode, ordered))))


def _unspaced(texts: pa.Array) -> pa.Array:
    """QE test sets come tokenized, and corpora raw."""
    return pc.replace_substring(pc.replace_substring(texts, " ", ""), "\xa0", "")


def _sentences(file: File, pair: Pair) -> Iterator[pa.Array]:
    refuse_unreadable(file)
    if file.extension != "zip" and TABLE_EXTENSIONS.get(file.extension, "tsv") == "tsv":
        for lines in line_arrays(file, "utf-8"):
            texts, invalid = clean_text(pa.concat_arrays([lines, pc.split_pattern(lines, "\t").flatten()]))
            if invalid.any():
                raise _unreadable(file, texts.filter(invalid))
            yield texts
            if file.extension in TABLE_EXTENSIONS:  # A spreadsheet may have quoted its fields.
                yield pc.replace_substring(pc.replace_substring_regex(texts, '^"(.*)"$', r"\1"), '""', '"')
        return
    for source in find_sources(Corpus(files=(file.url,)), pair):
        for rows in read_rows(source):
            bad = np.isin(rows["fault"], [FAULTS.index(Reason.INVALID_BYTES), FAULTS.index(Reason.MALFORMED)])
            if bad.any():
                raise _unreadable(file, rows["src"].filter(bad))
            yield from (rows["src"], rows["ref"])


def _unreadable(file: File, texts: pa.Array) -> WordqeError:
    """A test sentence that can't be read would slip into the training data."""
    return WordqeError(
        f"{file}: the row {texts[0].as_py()[:60]!r} can't be read, so it can't be excluded; "
        "save the test set as UTF-8 text, a sentence on each line"
    )
