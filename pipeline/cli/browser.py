"""The commands that show results in a browser: `dashboard`, `report` and `page`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from ...schemas.errors import plain
from .flags import flag

app = typer.Typer()


@app.command()
def dashboard(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A build's output, finished or not.")],
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8350,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Whoever can reach it can read the corpus: there is no login.")
    ] = "127.0.0.1",
) -> None:
    """Show a build's progress, cost and rows in a browser, and its metrics at /metrics."""
    from ..dashboard.server import serve

    # Being stopped is how a server ends, and leaves nothing to resume.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    serve(folder, port, host, lambda address: print(address, flush=True))


@app.command()
def report(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A build's output, finished or not.")],
    out: Annotated[Path | None, flag("The page to write. Default: DIR's name, with -report.html.", "FILE.html")] = None,
    tagged: Annotated[str | None, flag("People's tags to plot beside it, as `evaluate` reads them.", "PATH")] = None,
    pair: Annotated[str | None, flag("The tagged set's pair. Default: the dataset's only one.", "SRC-TGT")] = None,
) -> None:
    """Write a page with plots of what a dataset's rows are like."""
    from ..report import report

    print(plain(str(report(folder, out, tagged, pair))))


@app.command()
def page(
    predictions: Annotated[Path, typer.Argument(metavar="PREDICTIONS", help="The output of `wordqe predict`.")],
    out: Annotated[Path, flag("The page to write.", "FILE.html")],
    pair: Annotated[str | None, flag("The languages of rows that name none, as in en-ar.", "SRC-TGT")] = None,
) -> None:
    """Write a page for post-editors: tags, alignments and the edits that follow."""
    from ...workers.drafts import check_not_input
    from ...workers.pages.post_editing import write_page
    from ...workers.pages.predictions import read_predictions
    from ...workers.pages.rendering import check_page_name

    check_page_name(out)
    check_not_input(out, predictions)
    write_page(read_predictions(predictions), out, pair)
