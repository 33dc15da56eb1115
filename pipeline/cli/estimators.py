"""The commands of the training job: `train`, `predict`, `finetune-mt` and `grid`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from ...schemas.errors import WordqeError, plain
from . import flags
from .flags import flag, print_table, settle, tell

app = typer.Typer()

Changes = Annotated[list[str] | None, flag("Override a key, as in epochs=3. Repeatable.", "KEY=VALUE", "--set")]


@app.command()
def train(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A TOML file; see examples/training.")],
    out: Annotated[str | None, flag("The model's folder. Default: the file's `out`.", "DIR")] = None,
    changes: Changes = None,
) -> None:
    """Train a quality estimator. The same command resumes."""
    from ...training.config import Config

    chosen = Config.read(config, _changes(changes, out=out))
    with _training():
        from ...training.train import train

        result = train(chosen)
    if os.environ.get("RANK", "0") == "0":
        for folder, figures in result.best.items():
            shown = ", ".join(f"{name} {value:.3g}" for name, value in figures.items() if name != "score")
            print(f"{plain(os.path.join(chosen.out, folder).rstrip('/'))}: {shown}")


@app.command()
def predict(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A folder that `train` wrote.")],
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT...",
            help="Two line-aligned files (source, MT), tables, or tagged files. For a judge, those of `label`. "
            "Default, or -: standard input.",
            show_default=False,
        ),
    ] = None,
    out: Annotated[
        str | None, flag("A .jsonl or .parquet file. Default: JSON Lines to standard output.", "FILE")
    ] = None,
    threshold: Annotated[float | None, flag("An MT word above it is OK. Default: the best in training.", "X")] = None,
    keep: Annotated[list[str] | None, flag("Carry this column of a table through. Repeatable.", "COLUMN")] = None,
    pair: Annotated[str | None, flag("The languages, as in en-de, by which words are split.", "SRC-TGT")] = None,
    pretokenized: Annotated[bool, flag("Split words at spaces only, as in MLQE-PE.", None, "--pretokenized")] = False,
    alignment: Annotated[bool, flag("Whether to give links, if the model has them. Default: yes.")] = True,
    precision: flags.Precision = None,
    approximate: Annotated[
        bool, flag("Multiply in 8 bits: faster, and a few tags change.", None, "--approximate")
    ] = False,
    format: flags.Format = None,
    columns: Annotated[str | None, flag("A table's source and MT, as in en,de or 3,4.", "SRC,MT")] = None,
    header: flags.Header = None,
    encoding: flags.Encoding = None,
    limit: flags.Limit = None,
) -> None:
    """Tag the words of translations, mark their error spans, and score them."""
    from itertools import islice, tee
    from pathlib import Path

    from ...schemas.inputs import Corpus
    from ...schemas.recipe import Choices
    from ...workers.drafts import check_not_input
    from ..ingest.files.pipes import STANDARD_INPUT, saved_pipes
    from ..ingest.sentences import Translations, has_raw_sources, is_mlqe, translated
    from ..output.predictions import write_predictions

    if not files and sys.stdin.isatty():
        raise WordqeError("give the files to tag, or pipe a table in")
    choices, target = settle(Choices, context.params), None if out is None else Path(out).expanduser()
    if target and ("://" in str(out) or (target.exists() and not target.is_file())):
        raise WordqeError("--out takes a file on a local disk, as in tags.jsonl or tags.parquet")
    for file in files or ():
        if target and os.path.exists(file):
            check_not_input(target, file)

    def completed(rows: Translations) -> Iterator[dict[str, Any]]:
        for at, (fault, record) in enumerate(zip(rows.faults, islice(records, len(rows.faults)), strict=True)):
            if fault:
                record = {key: record[key] for key in ("line", "pair", "src", "mt") if key in record} | {"error": fault}
            if "error" in record:
                tell(f"{as_given(rows.where(at))}: {record['error']}")
            yield record

    with saved_pipes(files or [STANDARD_INPUT]) as (saved, as_given):
        corpus = settle(Corpus, context.params | {"files": saved})
        is_set = not pretokenized and is_mlqe(corpus)
        pretokenized, raw_source = pretokenized or is_set, is_set and has_raw_sources(corpus)
        if not (pretokenized or pair):
            raise WordqeError("give --pair, by which the words are split, or --pretokenized")
        with _training(extra=False):
            from ...training.predict import Predictor

            predictor = Predictor(model, choices.precision, alignment, approximate, choices.threshold)
            parts, ahead = tee(translated(corpus, pair, predictor.traits.judge, predictor.schema.names))
            records = predictor.predict((row for rows in ahead for row in rows.texts), pair, pretokenized, raw_source)
            write_predictions(((completed(rows), rows.kept) for rows in parts), predictor.schema, target)


@app.command()
def finetune_mt(
    context: typer.Context,
    files: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Two line-aligned files (source, reference), or tables.")
    ],
    pair: Annotated[str, flag("The inputs' languages, as in en-de.", "SRC-TGT")],
    out: Annotated[str | None, flag("The new translator's folder.", "DIR")] = None,
    translator: flags.Translator = None,
    sample: Annotated[int | None, flag("Pairs to train on. Default: 200000.", "N")] = None,
    config: Annotated[str | None, flag("A TOML file with more settings. Flags override it.", "FILE")] = None,
    changes: Changes = None,
    exclude: Annotated[list[str] | None, flag("Leave out pairs with a side in this test set.", "FILE")] = None,
    format: flags.Format = None,
    columns: flags.Columns = None,
    header: flags.Header = None,
    encoding: flags.Encoding = None,
    limit: flags.Limit = None,
    no_check: Annotated[bool, flag("Take swapped or wrong-language input too.", None, "--no-check")] = False,
) -> None:
    """Fine-tune the translator on a sample of a corpus. The same command resumes."""
    from ...schemas.inputs import Corpus
    from ...training.config import TranslatorConfig
    from ..ingest.sentences import parallel

    chosen = TranslatorConfig.read(config, _changes(changes, out=out, translator=translator, sample=sample))
    pairs = parallel(settle(Corpus, context.params), pair, exclude or (), check=not no_check)
    with _training():
        from ...training.finetune_mt import finetune_mt

        scores = finetune_mt(pairs, pair, chosen)
    if scores:
        print(f"dev chrF: {scores.before:.2f} before, {scores.after:.2f} after")
        print(f"The translator is in {plain(chosen.out)}; pass that to build as --translator")


@app.command()
def grid(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A TOML file; see examples/training/grid.toml.")],
    out: Annotated[str | None, flag("A folder for all the models. Default: the file's `out`.", "DIR")] = None,
    changes: Changes = None,
) -> None:
    """Train and compare the paper's models. The same command resumes."""
    with _training():
        from ...training.grid import SIGNIFICANCE, Cell, Grid, grid

        tables = grid(Grid.read(config, _changes(changes, out=out)))

    def shown(cell: Cell) -> str:
        marks = [f">{name}" for name in cell.above] + [f"<{name}" for name in cell.below]
        pearson = [] if cell.pearson is None else [f"r={cell.pearson:.3f}"]
        return " ".join(["{:.3f} ({:.3f}-{:.3f})".format(cell.mcc, *cell.interval), *marks, *pearson])

    for title, models in tables.items():
        columns = next(iter(models.values()))
        print_table([title, *columns], ([f"#{name}", *map(shown, cells.values())] for name, cells in models.items()))
        print()
    if tables:
        print(f"Mean MCC on MT words (95% interval). >N, <N: above or below model N at p < {SIGNIFICANCE}.")


def _changes(changes: list[str] | None, **given: Any) -> dict[str, Any]:
    """Parses `--set KEY=VALUE`, each value as TOML or else as text."""
    import tomllib

    values = {}
    for key, equals, value in (change.partition("=") for change in changes or ()):
        if not equals:
            raise WordqeError(f"--set {key}: write it as KEY=VALUE")
        try:
            values[key.strip()] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            values[key.strip()] = value
    return values | {key: value for key, value in given.items() if value is not None}


@contextmanager
def _training(extra: bool = True) -> Iterator[None]:
    flags.check_whole_install(ray=False)
    if extra and not all(map(find_spec, ("accelerate", "sacrebleu", "tensorboard"))):
        raise WordqeError("training needs the `train` extra: pip install 'wordqe[train]', or '.[train]' in a clone")
    import torch

    try:
        yield
    except torch.OutOfMemoryError:
        advice = "lower `pass_tokens`, and run it again" if extra else "see what else is using it"
        raise WordqeError(f"the GPU is out of memory; {advice}") from None
