"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import signal
import sys
from typing import Annotated, Any, NoReturn

import typer

from ..schemas.errors import WordqeError

_STOPPING = (signal.SIGINT, signal.SIGTERM)

app = typer.Typer(
    help="Turn parallel corpora into training data for word-level translation quality estimation.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _flag(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


# A flag that isn't given is None, and leaves the choice to the recipe or to the default in `schemas`.
Translator = Annotated[str | None, _flag("A hub name or a folder. Default: facebook/m2m100_418M.", "MODEL")]
Beam = Annotated[int | None, _flag("Beam width. Default: 5.", "N")]
MaxTokens = Annotated[int | None, _flag("Most subwords in a translation; twice that in a source. Default: 128.", "N")]
Approximate = Annotated[bool | None, _flag("Decode faster, with slightly different translations.")]
Precision = Annotated[str | None, _flag("Default: the fastest that the hardware has.", "fp32|bf16|fp16")]


@app.command()
def build(
    context: typer.Context,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(help="Two line-aligned files (source, reference), or tables.", metavar="[INPUT]..."),
    ] = None,
    pair: Annotated[str | None, _flag("The inputs' languages, as in en-de.", "SRC-TGT")] = None,
    out: Annotated[str | None, _flag("The dataset's folder: a path, s3:// or gs://.", "DIR")] = None,
    recipe: Annotated[str | None, _flag("A TOML recipe in place of INPUT. Flags override it.", "FILE")] = None,
    translator: Translator = None,
    beam: Beam = None,
    max_tokens: MaxTokens = None,
    approximate: Approximate = None,
    encoder: Annotated[str | None, _flag("A hub name or a folder. Default: microsoft/infoxlm-base.", "MODEL")] = None,
    layer: Annotated[int | None, _flag("The encoder's layer. Default: 8.", "N")] = None,
    mass: Annotated[float | None, _flag("The share of words that transport moves. Default: 0.02.", "X")] = None,
    threshold: Annotated[float | None, _flag("A soft label above it is OK. Default: 0.37.", "X")] = None,
    similarity: Annotated[str | None, _flag("The filter. Default: sentence-transformers/LaBSE.", "MODEL")] = None,
    no_similarity: Annotated[bool, _flag("Turn the filter off.", None, "--no-similarity")] = False,
    min_similarity: Annotated[float | None, _flag("Reject pairs below this cosine. Default: 0.7.", "X")] = None,
    precision: Precision = None,
    exclude: Annotated[
        list[str] | None, _flag("Reject pairs with a side in this test set. Repeatable.", "FILE")
    ] = None,
    format: Annotated[str | None, _flag("lines, tsv, csv, jsonl, parquet or tmx. Default: by name.", "KIND")] = None,
    columns: Annotated[str | None, _flag("A table's two columns, as in en,de or 3,4.", "SRC,REF")] = None,
    header: Annotated[bool | None, _flag("Whether a TSV or CSV has a header row.")] = None,
    encoding: Annotated[str | None, _flag("The inputs' encoding. Default: utf-8.", "NAME")] = None,
    limit: Annotated[int | None, _flag("Read only the first rows of each corpus.", "N")] = None,
    shard_size: Annotated[int | None, _flag("Input rows in a shard. Default: 10000.", "N")] = None,
    no_check: Annotated[bool, _flag("Build swapped, shifted or wrong-language input too.", None, "--no-check")] = False,
    address: Annotated[str | None, _flag("A Ray cluster, or auto. Default: a private Ray.", "HOST:PORT")] = None,
    workers: Annotated[int | None, _flag("Default: one per GPU, or sized to the cores and memory.", "N")] = None,
    device: Annotated[str | None, _flag("Default: GPUs if there are any.", "gpu|cpu")] = None,
    worker_timeout: Annotated[float | None, _flag("End a worker stuck for this long. Default: 600.", "SECONDS")] = None,
    show: Annotated[int, _flag("Print this many labelled rows at the end.", "N")] = 0,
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
    flags = context.params | {"exclude": exclude or None, "similarity": False if no_similarity else similarity}
    plan, resources = plan.override(**{key: flags[key] for key in Recipe.overridable()}), _settle(Resources, flags)

    from rich.console import Console

    from ..workers import display
    from .build import build
    from .dataset import first_rows
    from .progress import summary

    manifest = build(plan, out, resources, check=not no_check)
    console, folder = Console(highlight=False), out or plan.out or ""
    console.print(summary(manifest))
    console.print(f"The dataset is in {display.plain(folder)}", markup=False, emoji=False, soft_wrap=True)
    for row in first_rows(folder, manifest, show):
        console.print()
        console.print(display.show(row))
    if not manifest.rows_kept:
        _tell("no row was kept; the reasons are above")


@app.command()
def translate(
    context: typer.Context,
    pair: Annotated[str, _flag("The languages, as in en-de.", "SRC-TGT")],
    translator: Translator = None,
    beam: Beam = None,
    max_tokens: MaxTokens = None,
    approximate: Approximate = None,
    precision: Precision = None,
) -> None:
    """Translate standard input, a line for a line."""
    from ..schemas.recipe import Choices
    from .translate import translate

    def warn(line: int, reason: str) -> None:
        _tell(f"line {line}: {reason}")

    translate(sys.stdin.buffer, sys.stdout.buffer, pair, _settle(Choices, context.params), warn)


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
            _tell("stopped; the same command resumes a build")
            sys.exit(128 + received[0])
        if isinstance(error, WordqeError | MemoryError | OSError):
            _tell("out of memory" if isinstance(error, MemoryError) else str(error))
            sys.exit(1)
        raise


def _settle(model: Any, flags: dict[str, Any]) -> Any:
    from ..schemas.recipe import validated

    return validated(model, {key: flags[key] for key in model.model_fields if flags.get(key) is not None}, flags)


def _tell(message: str) -> None:
    from ..workers.display import plain

    print(f"wordqe: {plain(message)}", file=sys.stderr)
