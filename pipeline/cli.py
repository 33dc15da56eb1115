"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import signal
import sys
from typing import Annotated, NoReturn

import typer

from ..schemas.errors import WordqeError
from . import cli_dashboard, cli_labels, flags
from .flags import flag, print_summary, settle, tell

_STOPPING = (signal.SIGINT, signal.SIGTERM)

app = typer.Typer(
    help="Turn parallel corpora into training data for word-level translation quality estimation.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def build(
    context: typer.Context,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(help="Two line-aligned files (source, reference), or tables.", metavar="[INPUT]..."),
    ] = None,
    pair: Annotated[str | None, flag("The inputs' languages, as in en-de.", "SRC-TGT")] = None,
    out: Annotated[str | None, flag("The dataset's folder: a path, s3:// or gs://.", "DIR")] = None,
    recipe: Annotated[str | None, flag("A TOML recipe in place of INPUT. Flags override it.", "FILE")] = None,
    translator: flags.Translator = None,
    beam: flags.Beam = None,
    max_tokens: flags.MaxTokens = None,
    approximate: flags.Approximate = None,
    encoder: flags.Encoder = None,
    layer: flags.Layer = None,
    mass: flags.Mass = None,
    threshold: flags.Threshold = None,
    order: flags.Order = None,
    settings: flags.Settings = None,
    judge: flags.Judge = None,
    similarity: Annotated[str | None, flag("The filter. Default: sentence-transformers/LaBSE.", "MODEL")] = None,
    no_similarity: Annotated[bool, flag("Turn the filter off.", None, "--no-similarity")] = False,
    min_similarity: Annotated[float | None, flag("Reject pairs below this cosine. Default: 0.7.", "X")] = None,
    precision: flags.Precision = None,
    exclude: Annotated[list[str] | None, flag("Reject pairs with a side in this test set. Repeatable.", "FILE")] = None,
    format: flags.Format = None,
    columns: flags.Columns = None,
    header: flags.Header = None,
    encoding: flags.Encoding = None,
    limit: flags.Limit = None,
    shard_size: flags.ShardSize = None,
    no_check: flags.NoCheck = False,
    address: flags.Address = None,
    workers: flags.Workers = None,
    device: flags.Device = None,
    worker_timeout: flags.WorkerTimeout = None,
    show: flags.Show = 0,
) -> None:
    """Build a labelled dataset. The same command resumes it."""
    from ..schemas.recipe import Recipe, Resources

    if recipe and (inputs or pair):
        raise WordqeError("--recipe names the inputs and pairs itself; leave out INPUT and --pair")
    if not recipe and not (inputs and pair):
        raise WordqeError("give INPUT and --pair, or --recipe; see `wordqe build --help`")
    if similarity and no_similarity:
        raise WordqeError("give --similarity or --no-similarity, not both")
    plan = Recipe.read(recipe) if recipe else Recipe.model_validate({"pairs": {pair: {"inputs": inputs}}})
    given = context.params | {"exclude": exclude or None, "similarity": False if no_similarity else similarity}
    plan, resources = plan.override(**{key: given[key] for key in Recipe.overridable()}), settle(Resources, given)

    from .build import build

    print_summary(build(plan, out, resources, check=not no_check), out or plan.out or "", show)


@app.command()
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
    from ..schemas.recipe import Choices
    from .translate import translate

    def warn(line: int, reason: str) -> None:
        tell(f"line {line}: {reason}")

    translate(sys.stdin.buffer, sys.stdout.buffer, pair, settle(Choices, context.params), warn)


@app.command()
def verify(folder: Annotated[str, typer.Argument(metavar="DIR", help="A build's output.")]) -> None:
    """Check a dataset's files and row counts."""
    from ..workers.display import plain
    from .verify import verify

    verdict = verify(folder)
    for problem in verdict.problems:
        print(plain(problem))
    if verdict.problems:
        raise WordqeError(f"{folder} is not sound; run its build again, which redoes only what is damaged or missing")
    done, rows, kept = verdict.manifest.shards_done, verdict.manifest.rows_in, verdict.manifest.rows_kept
    print(f"Sound: {done:,} shards; {rows:,} rows = {kept:,} kept + {rows - kept:,} rejected")


app.add_typer(cli_labels.app)
app.add_typer(cli_dashboard.app)


def main() -> None:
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
        app()
    except BaseException as error:
        # On its way up, an interrupt may have been turned into any other exception.
        if received:
            tell("stopped; the same command resumes a build")
            sys.exit(128 + received[0])
        if isinstance(error, WordqeError | MemoryError | OSError):
            tell("out of memory" if isinstance(error, MemoryError) else str(error))
            sys.exit(1)
        raise
