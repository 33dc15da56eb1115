"""The commands that show results in a browser: `dashboard` and `page`."""

from pathlib import Path
from typing import Annotated

import typer

from ..schemas.errors import WordqeError
from .flags import flag

app = typer.Typer()


@app.command()
def page(
    predictions: Annotated[Path, typer.Argument(metavar="PREDICTIONS.jsonl", help="The output of `wordqe predict`.")],
    out: Annotated[Path, flag("The page to write.", "FILE.html")],
) -> None:
    """Write a page for post-editors: tags, alignments and the edits that follow."""
    from ..workers.pages.post_editing import read_predictions, write_page

    rows = read_predictions(predictions)
    if out.suffix.lower() not in (".html", ".htm"):
        raise WordqeError(f"{out}: a browser opens a page by its ending; give --out a name that ends in .html")
    write_page(rows, out)
