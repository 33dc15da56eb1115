"""What the commands share: their flags, and how they report."""

import sys
from collections.abc import Callable, Iterable
from functools import wraps
from importlib.util import find_spec
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...schemas.errors import WordqeError, plain

if TYPE_CHECKING:
    from ...schemas.manifest import Manifest


def flag(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


# A flag that isn't given is None, and leaves the choice to the recipe or to the default in `schemas`.
Translator = Annotated[str | None, flag("A hub name or a folder. Default: facebook/m2m100_418M.", "MODEL")]
Beam = Annotated[int | None, flag("Beam width. Default: 5.", "N")]
MaxTokens = Annotated[int | None, flag("Most subwords in a translation; twice that in a source. Default: 128.", "N")]
Approximate = Annotated[bool | None, flag("Decode faster, with slightly different translations.")]
Precision = Annotated[str | None, flag("Default: the fastest that the hardware has.", "fp32|bf16|fp16")]
Encoder = Annotated[str | None, flag("A hub name or a folder. Default: microsoft/infoxlm-base.", "MODEL")]
Format = Annotated[str | None, flag("lines, tsv, csv, jsonl, parquet, tmx or xliff. Default: by name.", "KIND")]
Columns = Annotated[str | None, flag("A table's two columns, as in en,de or 3,4.", "SRC,REF")]
Header = Annotated[bool | None, flag("Whether a TSV or CSV has a header row.")]
Encoding = Annotated[str | None, flag("The inputs' encoding. Default: utf-8.", "NAME")]
Limit = Annotated[int | None, flag("Read only the first rows of each corpus.", "N")]
Sample = Annotated[int | None, flag("Take this many rows of each corpus, at random. May be raised later.", "N")]
Json = Annotated[bool, flag("Print JSON.", None, "--json")]
Order = Annotated[str | None, flag("Of the texts in the encoder's input. Default: mt-src-ref.", "A-B-C")]


def _build_flags(
    encoder: Encoder = None,
    layer: Annotated[int | None, flag("The encoder's layer. Default: 8.", "N")] = None,
    mass: Annotated[
        float | None, flag("The share of words that transport moves. Default: as shipped, or 0.02.", "X")
    ] = None,
    threshold: Annotated[
        float | None, flag("A soft label above it is OK. Default: as measured, or found from a sample.", "X")
    ] = None,
    order: Order = None,
    settings: Annotated[str | None, flag("The encoder, layer and thresholds that `calibrate` wrote.", "FILE")] = None,
    judge: Annotated[
        str | None,
        flag("A judge from `train`, or refitted parameters of ok_prob. Default: by --settings, or as shipped.", "DIR"),
    ] = None,
    precision: Precision = None,
    format: Format = None,
    columns: Columns = None,
    header: Header = None,
    encoding: Encoding = None,
    limit: Limit = None,
    keep: Annotated[
        list[str] | None, flag("Carry this column of a table into the dataset. Repeatable.", "COLUMN")
    ] = None,
    seed: Annotated[int | None, flag("Of the sample of each corpus. Default: 0.", "N")] = None,
    shard_size: Annotated[int | None, flag("Input rows in a shard. Default: 10000.", "N")] = None,
    no_check: Annotated[bool, flag("Build swapped, shifted or wrong-language input too.", None, "--no-check")] = False,
    address: Annotated[str | None, flag("A Ray cluster, or auto. Default: a private Ray.", "HOST:PORT")] = None,
    workers: Annotated[int | None, flag("Default: one per GPU, or sized to the cores and memory.", "N")] = None,
    device: Annotated[str | None, flag("Default: GPUs if there are any.", "gpu|cpu")] = None,
    worker_timeout: Annotated[float | None, flag("End a worker stuck for this long. Default: 600.", "SECONDS")] = None,
    max_gpu_hours: Annotated[
        float | None, flag("Stop, ready to resume, once all its runs have spent this.", "HOURS")
    ] = None,
    show: Annotated[int, flag("Print this many labelled rows at the end.", "N")] = 0,
) -> None:
    """Its parameters are the flags that `build`, `plan` and `label` share."""


def check_whole_install(ray: bool = True) -> None:
    """Refuses a command that runs models where only the light install is there."""
    if lacking := [name for name in ("torch", "transformers", *["ray"] * ray) if not find_spec(name)]:
        raise WordqeError(
            f"this command runs models, and this install lacks {', '.join(lacking)}; "
            "install the whole of wordqe, as with `pip install .` in its repository"
        )


def with_build_flags(command: Callable[..., None], own: Iterable[Parameter] = ()) -> Callable[..., None]:
    """Adds the flags that `build`, `plan` and `label` share to a command, which finds them in its context."""
    own, shared = own or signature(command).parameters.values(), signature(_build_flags).parameters

    @wraps(command)
    def run(**given: Any) -> None:
        check_whole_install()
        command(**{name: value for name, value in given.items() if name not in shared})

    run.__signature__ = Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    return run


def print_summary(manifest: "Manifest", folder: str, show: int, as_json: bool = False) -> None:
    import json

    from rich.console import Console

    from ..monitor.figures import amount, label_rates, summary, summary_values
    from ..monitor.hours import recorded
    from ..output.commits import first_rows

    if as_json:
        examples = {"examples": [*first_rows(folder, manifest, show)]} if show else {}
        print(json.dumps(summary_values(manifest, folder) | examples, default=str))
        return
    console = Console(highlight=False)
    console.print(summary(manifest, manifest.pairs))
    for table in label_rates(manifest.pairs):
        console.print("", table, "")
    for name, pair in manifest.pairs.items():
        console.print(f"{name}: {pair.thresholds}", markup=False, soft_wrap=True)
    if not manifest.is_derived:
        console.print(f"It took {amount(recorded(manifest))}", soft_wrap=True)
    console.print(f"The dataset is in {plain(folder)}", markup=False, emoji=False, soft_wrap=True)
    print_rows(first_rows(folder, manifest, show))
    if not manifest.rows_kept:
        tell("no row was kept; the reasons are above")


def print_rows(rows: Iterable[dict[str, Any]]) -> None:
    from rich.console import Console

    from ...workers.text import terminal

    for row in rows:
        print()
        Console(highlight=False).print(terminal.show(row))


def print_table(heads: list[str], rows: Iterable[Iterable[object]]) -> None:
    """Plain columns that are never folded or cut, so that a script can read them."""

    def cell(value: object) -> str:
        return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else plain(str(value))

    lines = [heads, *([*map(cell, row)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def settle(model: Any, flags: dict[str, Any]) -> Any:
    from ...schemas.recipe import validated

    return validated(model, {key: flags[key] for key in model.model_fields if flags.get(key) is not None}, flags)


def tell(message: str) -> None:

    print(f"wordqe: {plain(message)}", file=sys.stderr)
