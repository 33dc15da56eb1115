"""Standard input and other pipes, saved to temporary files, since ingest reads every input twice."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from ....schemas.errors import WordqeError
from ....workers.drafts import writing

STANDARD_INPUT = "-"
# A pipe has no name to tell its format by. A table that begins otherwise is taken as TSV.
_ENDINGS = {b"PAR1": ".parquet", b'{"': ".jsonl"}


@contextmanager
def saved_pipes(urls: Sequence[str]) -> Iterator[tuple[list[str], Callable[[str], str]]]:
    """Yields the inputs with a file in place of each pipe, and what makes a message name the pipes, as errors do."""
    if urls.count(STANDARD_INPUT) > 1:
        raise WordqeError("standard input can be only one of the inputs")
    with TemporaryDirectory() as scratch:
        pipes = (url for url in urls if url == STANDARD_INPUT or (os.path.exists(url) and Path(url).is_fifo()))
        copies = {url: _saved(url, Path(scratch, f"pipe-{at}-"), len(urls) == 1) for at, url in enumerate(pipes)}

        def as_given(message: str) -> str:
            for url, copy in copies.items():
                message = message.replace(copy, "standard input" if url == STANDARD_INPUT else url)
            return message

        try:
            yield [copies.get(url, url) for url in urls], as_given
        except WordqeError as error:
            raise WordqeError(as_given(str(error))) from None


def _saved(url: str, copy: Path, is_table: bool) -> str:
    with nullcontext(sys.stdin.buffer) if url == STANDARD_INPUT else open(url, "rb") as pipe, writing(copy.parent):
        head = pipe.read(64)
        start = b"".join(head.removeprefix(b"\xef\xbb\xbf").split())
        copy = copy.with_suffix(
            next((end for mark, end in _ENDINGS.items() if is_table and start.startswith(mark)), "")
        )
        with copy.open("wb") as file:
            file.write(head)
            shutil.copyfileobj(pipe, file)
    return str(copy)
