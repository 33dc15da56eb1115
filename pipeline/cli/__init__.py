"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import logging
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from ...schemas.errors import BudgetError, WordqeError, plain
from ..executor.collector import collect_sparingly
from . import browser, building, estimators, flags, labelling
from .flags import flag, settle, tell
from .repeats import NoRepeats

_AT_BUDGET = 3
_STOPPING = (signal.SIGINT, signal.SIGTERM)

app = typer.Typer(
    help="Turn parallel corpora into training data for word-level translation quality estimation.",
    cls=NoRepeats,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"wordqe {version('wordqe')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


# Commands are listed in the order of their groups.
_own = typer.Typer()
app.add_typer(building.app)
app.add_typer(_own)


@_own.command()
def translate(
    context: typer.Context,
    pair: Annotated[str, flag("The languages, as in en-de.", "SRC-TGT")],
    translator: flags.Translator = None,
    beam: flags.Beam = None,
    max_tokens: flags.MaxTokens = None,
    approximate: flags.Approximate = None,
    precision: flags.Precision = None,
) -> None:
    """Translate standard input, a line for a line."""
    from ...schemas.recipe import Choices
    from ..translate import translate

    def warn(line: int, reason: str) -> None:
        tell(f"line {line}: {reason}")

    translate(sys.stdin.buffer, sys.stdout.buffer, pair, settle(Choices, context.params), warn)


@_own.command()
def verify(folder: Annotated[str, typer.Argument(metavar="DIR", help="A build's output.")]) -> None:
    """Check a dataset's files and row counts."""
    from ..verify import verify

    verdict = verify(folder)
    for problem in verdict.problems:
        print(plain(problem))
    if verdict.problems:
        cure = "run its build again, which redoes only what is damaged or missing"
        raise WordqeError(f"{folder} is not sound; {'derive it anew' if verdict.manifest.is_derived else cure}")
    done, rows, kept = verdict.manifest.shards_done, verdict.manifest.rows_in, verdict.manifest.rows_kept
    print(f"Sound: {done:,} shards; {rows:,} rows = {kept:,} kept + {rows - kept:,} rejected")


@_own.command()
def derive(
    context: typer.Context,
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A finished dataset.")],
    out: Annotated[str, flag("The new dataset's folder: a path, s3:// or gs://.", "DIR")],
    threshold: Annotated[
        list[str] | None, flag("Cut ot_ok here, as in 0.3, or en-de=0.3 for one pair. Repeatable.", "[PAIR=]X")
    ] = None,
    min_similarity: Annotated[float | None, flag("Reject pairs below this cosine.", "X")] = None,
    exclude: Annotated[list[str] | None, flag("Reject pairs with a side in this test set. Repeatable.", "FILE")] = None,
    pair: Annotated[list[str] | None, flag("Take only this pair. Repeatable.", "SRC-TGT")] = None,
    input: Annotated[list[str] | None, flag("Take only this input's rows. Repeatable.", "NAME")] = None,
    system: Annotated[list[str] | None, flag("Take only this system's rows. Repeatable.", "NAME")] = None,
    dev: Annotated[int | None, flag("Hold out this many rows of each pair, by source, for validation.", "N")] = None,
    sample: Annotated[int | None, flag("Keep this many training rows of each pair, at random.", "N")] = None,
    seed: Annotated[int | None, flag("Of --dev and --sample. Default: 0.", "N")] = None,
    json: flags.Json = False,
) -> None:
    """Make a dataset from another with no model run: stricter, smaller, or split."""
    # Arrow's allocator reads this as it is imported. It would hand back each shard's memory and ask for it again.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "10000")
    from ...schemas.selection import Selection
    from ..derive import derive

    choices = {key: context.params[key] for key in Selection.model_fields if context.params[key] not in ((), [])}
    flags.print_summary(derive(folder, out, **choices), out, 0, json)


@_own.command()
def doctor(
    address: Annotated[str | None, flag("Check each node of this Ray cluster, or auto.", "HOST:PORT")] = None,
    out: Annotated[str | None, flag("Try this output folder: a path, s3:// or gs://.", "DIR")] = None,
    recipe: Annotated[str | None, flag("Check this recipe's models and output. Flags override it.", "FILE")] = None,
    translator: flags.Translator = None,
    encoder: flags.Encoder = None,
    similarity: Annotated[str | None, flag("The filter. Default: sentence-transformers/LaBSE.", "MODEL")] = None,
    no_similarity: Annotated[bool, flag("Check no filter.", None, "--no-similarity")] = False,
    json: flags.Json = False,
) -> None:
    """Check that this machine or a cluster can build, and say what to do if not."""
    from json import dumps

    from ...schemas.recipe import Choices, Recipe
    from ..doctor import doctor

    models = {"translator": translator, "encoder": encoder, "similarity": False if no_similarity else similarity}
    findings = doctor(Recipe.read(recipe).override(**models) if recipe else settle(Choices, models), out, address)
    if json:
        print(dumps([finding._asdict() for finding in findings]))
    else:
        flags.print_table(["Machine", "Check", "State", "Finding"], findings)
    if failed := sum(finding.state == "failed" for finding in findings):
        raise WordqeError(f"{failed} of {len(findings)} checks failed")


app.add_typer(labelling.app)
app.add_typer(estimators.app)
app.add_typer(browser.app)


class _Tell(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


def main() -> None:
    collect_sparingly()
    logging.getLogger("wordqe").handlers = [_Tell()]
    logging.getLogger("wordqe").setLevel(logging.INFO)
    received: list[int] = []

    def stop(number: int, _: object) -> NoReturn:
        received.append(number)
        # A second signal ends the process at once, which loses no finished work either.
        for each in _STOPPING:
            signal.signal(each, signal.SIG_DFL)
        raise KeyboardInterrupt

    for each in _STOPPING:
        signal.signal(each, stop)
    try:
        try:
            app()
        except ModuleNotFoundError:
            flags.check_whole_install()
            raise
    except BaseException as error:
        # On its way up, an interrupt may have been turned into any other exception.
        if received:
            tell("stopped; the same command resumes a build" if sys.argv[1] in ("build", "label") else "stopped")
            sys.exit(128 + received[0])
        if isinstance(error, WordqeError | MemoryError | OSError):
            tell("out of memory" if isinstance(error, MemoryError) else str(error))
            sys.exit(_AT_BUDGET if isinstance(error, BudgetError) else 1)
        raise
