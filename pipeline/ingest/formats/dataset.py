"""One input of a built dataset. Its rows were cleaned when it was built, so they bring their `line` and no `fault`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ....schemas.columns import DATA, FURTHER_REFS
from ....workers.dataset.reader import DatasetReader
from ..reading import Reading
from .headers import kept_places


def read(reading: Reading) -> Iterator[pa.Table]:
    for rows in DatasetReader(reading.corpus.files[0]).tables("-".join(reading.pair), reading.name):
        kept_places(rows.column_names, reading)  # Every column is kept anyway, but one that is missing is refused.
        carried = [name for name in rows.column_names if name not in DATA.names]
        kept = rows.select(["line", *reading.texts, "id", "similarity", "system", "mt_logprob", *carried])
        kept = kept.append_column("fault", pa.array(np.zeros(len(rows), np.int8)))
        yield kept.append_column(FURTHER_REFS, pa.repeat(pa.scalar([], FURTHER_REFS.type), len(rows)))
