"""A reader for each format. It takes a `Reading` and yields tables that have a row for each row of the input.

Each text is a column of raw bytes under its name, null where it can't be cut out of its row. A row that can't be cut
into its first two texts stands whole in `src`. A reader of lines adds FILE_LINE. Any other column is carried to the
staged shard as it is.
"""

from . import csv, dataset, jsonl, lines, parquet, tsv
from .xml.tmx import Tmx
from .xml.xliff import Xliff

READERS = {module.__name__.rpartition(".")[2]: module.read for module in (csv, dataset, jsonl, lines, parquet, tsv)}
READERS |= {"tmx": Tmx.read, "xliff": Xliff.read}
# For `--exclude`: every text of a table as a `src`, whose `ref` is empty, or null where the row can't be read.
FIELDS = {"csv": csv.fields, "jsonl": jsonl.fields, "parquet": parquet.fields, "tmx": Tmx.fields, "xliff": Xliff.fields}
