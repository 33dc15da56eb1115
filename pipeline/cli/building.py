"""The commands around a build: `build`, `plan` before it, and `status` during it."""

import inspect
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from ...schemas.errors import WordqeError
from . import flags
from .flags import flag, print_rows, print_summary, settle

if TYPE_CHECKING:
    from ...schemas.recipe import Recipe, Resources

app = typer.Typer()

_WATCH_SECONDS = 2


class _Job(NamedTuple):
    recipe: "Recipe"
    out: str | None
    resources: "Resources"
    check: bool
    show: int
    append: bool


def _job(
    context: typer.Context,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(help="Two line-aligned files (source, reference), or tables.", metavar="[INPUT]..."),
    ] = None,
    pair: Annotated[str | None, flag("The inputs' languages, as in en-de.", "SRC-TGT")] = None,
    out: Annotated[str | None, flag("The dataset's folder: a path, s3:// or gs://.", "DIR")] = None,
    recipe: Annotated[str | None, flag("A TOML recipe, with or without inputs. Flags override it.", "FILE")] = None,
    translator: flags.Translator = None,
    generate: Annotated[
        list[str] | None,
        flag("beam or sample. Repeat it to mix them, as in beam=3 and sample=1. Default: beam.", "KIND"),
    ] = None,
    beam: flags.Beam = None,
    max_tokens: flags.MaxTokens = None,
    approximate: flags.Approximate = None,
    similarity: Annotated[str | None, flag("The filter. Default: sentence-transformers/LaBSE.", "MODEL")] = None,
    no_similarity: Annotated[bool, flag("Turn the filter off.", None, "--no-similarity")] = False,
    min_similarity: Annotated[float | None, flag("Reject pairs below this cosine. Default: 0.7.", "X")] = None,
    exclude: Annotated[list[str] | None, flag("Reject pairs with a side in this test set. Repeatable.", "FILE")] = None,
    language_filter: Annotated[
        bool | None, flag("Reject rows in other languages. Default: yes, but for --no-check.")
    ] = None,
    both_directions: Annotated[bool | None, flag("Also build the opposite pair, from the same rows.")] = None,
) -> _Job:
    from ...schemas.recipe import Recipe, Resources

    base = Recipe.read(recipe) if recipe else Recipe()
    if not base.pairs and not (inputs and pair):
        advice = f"since {recipe} names no pairs" if recipe else "or --recipe"
        raise WordqeError(f"give INPUT and --pair, {advice}; see `wordqe {context.info_name} --help`")
    if inputs or pair:
        base = base.applied_to(inputs or [], pair or "")
    if similarity and no_similarity:
        raise WordqeError("give --similarity or --no-similarity, not both")
    given = context.params | {"exclude": exclude or None, "similarity": False if no_similarity else similarity}
    # `plan` has a --sample of its own.
    given |= {"sample": given.get("build_sample", given["sample"]), "keep": given["keep"] or None}
    given["generate"] = generate or None
    whole = base.override(**{key: given[key] for key in Recipe.overridable()})
    return _Job(
        whole, out or whole.out, settle(Resources, given), not given["no_check"], context.params["show"], bool(inputs)
    )


def _job_command(command: Callable[..., None]) -> None:
    """Adds a command that takes the flags of `_job` in place of its first parameter."""
    shared, own = inspect.signature(_job).parameters, list(inspect.signature(command).parameters.values())[1:]

    def run(**given: Any) -> None:
        command(_job(**{name: given.pop(name) for name in shared}), **given)

    app.command(command.__name__, help=command.__doc__)(flags.with_build_flags(run, [*shared.values(), *own]))


@_job_command
def build(
    job: _Job,
    sample: flags.Sample = None,
    log: Annotated[str | None, flag("Append a line of JSON to this file for each event.", "FILE")] = None,
    json: Annotated[bool, flag("Print the summary as JSON.", None, "--json")] = False,
) -> None:
    """Build a labelled dataset. The same command resumes it, and one with other inputs adds to it."""
    from ..build import build

    manifest = build(job.recipe, job.out, job.resources, check=job.check, append=job.append, log=log)
    print_summary(manifest, job.out or "", job.show, json)


@_job_command
def plan(
    job: _Job,
    gpus: Annotated[int | None, flag("Plan for this many GPUs. Default: --workers, or those there are.", "N")] = None,
    price: Annotated[float | None, flag("Of one worker for an hour, in any currency.", "X")] = None,
    sample: Annotated[
        int | None, flag("Rows to run of each pair. Default: a tenth, up to 10000, or 1000 on a CPU.", "N")
    ] = None,
    build_sample: Annotated[int | None, flag("Plan a build that has this --sample.", "N")] = None,
    json: flags.Json = False,
) -> None:
    """Run a sample, and say what the build would cost. Writes nothing."""
    from rich.console import Console

    from ..monitor.figures import show_plan
    from ..plan import plan

    found = plan(job.recipe, job.resources, gpus=gpus, price=price, sample=sample, show=job.show, check=job.check)
    if json:
        print(found.model_dump_json())
    else:
        Console(highlight=False).print(show_plan(found))
        print_rows(found.examples)


@app.command()
def schema() -> None:
    """Print the recipe's JSON Schema, for editors."""
    from json import dumps

    from ...schemas.recipe import Recipe

    print(dumps(Recipe.model_json_schema(), indent=1))


@app.command()
def status(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A build's output.")],
    json: flags.Json = False,
    watch: Annotated[bool, flag("Follow it until it is no longer running or stalled.", None, "--watch")] = False,
) -> None:
    """Say how a build is going, and what it has cost."""
    from rich.console import Console
    from rich.live import Live

    from ..monitor.figures import show_status, status_line
    from ..status import status

    console, now = Console(highlight=False), status(folder)
    redraw = watch and not json and console.is_terminal
    with Live(console=console if redraw else Console(quiet=True), auto_refresh=False, transient=True) as live:
        while watch and now.state in ("running", "stalled"):
            if redraw:
                live.update(show_status(now), refresh=True)
            else:
                print(now.model_dump_json() if json else status_line(now), flush=True)
            time.sleep(_WATCH_SECONDS)
            now = status(folder)
    if json:
        print(now.model_dump_json())
    else:
        console.print(show_status(now))
