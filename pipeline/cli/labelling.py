"""The commands that work on tags: `label`, `calibrate`, `evaluate` and `export`."""

from typing import Annotated, Any

import typer

from ...schemas.errors import WordqeError, plain
from . import flags
from .flags import flag, print_summary, print_table, settle, tell

app = typer.Typer()

_TAGGED = "A file, folder or archive of MLQE-PE, WMT or MQM ratings, or JSON Lines"
Cut = Annotated[float | None, flag("Cut soft labels here. Default: ot_ok as built, ok_prob at 0.5.", "X")]


@app.command()
@flags.with_build_flags
def label(
    context: typer.Context,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help="Tables of src, mt, ref; three such files; MLQE-PE; MQM ratings; a dataset."
        ),
    ],
    out: Annotated[str, flag("The new dataset's folder: a path, s3:// or gs://.", "DIR")],
    pair: Annotated[str | None, flag("The languages, as in en-de. Default: all of a dataset's.", "SRC-TGT")] = None,
    pretokenized: Annotated[
        bool | None, flag("Split words at spaces only. Default: no, or as the dataset did.")
    ] = None,
    mt_column: Annotated[list[str] | None, flag("A table's MT column. Repeatable. Default: mt.", "MT")] = None,
    sample: flags.Sample = None,
) -> None:
    """Label MT that already exists. The same command resumes.

    A dataset keeps its encoder unless you name another, and with it its layer, judge and chosen thresholds.
    """
    from ...schemas.recipe import Recipe, Resources
    from ..label import label

    given, keys = context.params, (*Recipe.overridable(), "pretokenized", "mt_column")
    choices = {key: given[key] for key in keys if given.get(key) not in (None, (), [])}
    print_summary(
        label(inputs, out, pair, settle(Resources, given), check=not given["no_check"], **choices), out, given["show"]
    )


@app.command()
def calibrate(
    context: typer.Context,
    tagged: Annotated[str, typer.Argument(metavar="TAGGED", help=f"{_TAGGED}, with src, mt, ref and people's tags.")],
    pair: Annotated[str, flag("Its languages, as in en-de.", "SRC-TGT")],
    out: Annotated[str, flag("A folder for settings.toml and the heat map. Pairs add up in it.", "DIR")],
    encoder: flags.Encoder = None,
    layers: Annotated[str | None, flag("As in 8, 6,8 or 0-12. Default: 8.", "LIST", "--layers", "--layer")] = None,
    order: flags.Order = None,
    precision: flags.Precision = None,
    fit_ok_prob: Annotated[
        bool, flag("Refit ok_prob too. Needs independent references.", None, "--fit-ok-prob")
    ] = False,
) -> None:
    """Find the mass and threshold that agree best with people's tags."""
    from ...schemas.recipe import Choices

    choices, numbers = settle(Choices, context.params), _numbers(layers) if layers else []

    from ..calibrate import calibrate

    result = calibrate(tagged, pair, out, choices, layers=numbers, fit_ok_prob=fit_ok_prob)
    best = ([layer, f"{one.mass:g}", f"{one.threshold:g}", one.mcc] for layer, one in result.layers.items())
    print_table(["layer", "mass", "threshold", "MCC"], best)
    if result.ok_prob:
        print()
        scores = ([name, one.best_mcc, one.auc, one.brier] for name, one in result.ok_prob.items())
        print_table(["ok_prob, held out", "best MCC", "AUC", "Brier"], scores)
    if result.left_out:
        tell(f"{result.left_out:,} sentences were left out, as empty, without a reference, or too long for the encoder")
    print(
        f"\nLayer {result.chosen.layer} is in {plain(str(result.settings))}; pass that to build or label as --settings"
    )
    print(f"The heat map is {plain(str(result.heat_map))}")


@app.command()
def evaluate(
    gold: Annotated[str, typer.Argument(metavar="GOLD", help=f"{_TAGGED}, or a dataset.")],
    systems: Annotated[
        list[str], typer.Argument(metavar="SYSTEM...", help="Likewise. Each is compared with the first.")
    ],
    label: Annotated[
        list[str] | None, flag("A dataset's labels to score. Repeatable. Default: all.", "ter_ok|ot_ok|ok_prob")
    ] = None,
    gold_label: Annotated[str, flag("The label of a dataset that is GOLD. Default: ter_ok.", "LABEL")] = "ter_ok",
    threshold: Cut = None,
    pair: Annotated[
        str | None, flag("The pair to take where there are several, and to split words by.", "SRC-TGT")
    ] = None,
    split: Annotated[str | None, flag("Of a dataset that is GOLD. Default: both.", "train|validation")] = None,
    as_json: Annotated[bool, flag("Print JSON.", None, "--json")] = False,
) -> None:
    """Score systems' tags, error spans and sentence scores against gold ones."""
    import json
    from dataclasses import asdict, astuple

    from ...workers.dataset.reader import LABELS
    from ..evaluate import evaluate

    found = evaluate(
        gold, systems, labels=label or LABELS, gold_label=gold_label, threshold=threshold, pair=pair, split=split
    )
    if found.left_out:
        tell(f"{found.left_out:,} sentences are left out for every system, since a dataset or an export lacks them")
    if as_json:
        print(json.dumps(asdict(found), indent=1))
        return
    heads = ["system", "side", "tags", "MCC", "F1-OK", "F1-BAD", "AUC", "r", "Brier", "BAD", "gold BAD", "best MCC"]
    tables = {
        (*heads, "MCC 95% from", "to"): [
            (one.system, one.side, *astuple(one.scores), *one.mcc_interval) for one in found.results
        ],
        ("system", "side", "against", "MCC gain", "95% from", "to", "p"): [
            (one.system, one.side, one.baseline, *astuple(one.difference)) for one in found.results if one.difference
        ],
        ("system", "span F1", "precision", "recall"): [(one.system, *astuple(one.scores)) for one in found.spans],
        ("system", "Spearman", "Pearson"): [*map(astuple, found.sentence_scores)],
    }
    for turn, titles in enumerate(filter(tables.get, tables)):
        print(end="\n" if turn else "")
        print_table([*titles], tables[titles])


@app.command()
def export(
    folder: Annotated[
        str, typer.Argument(metavar="INPUT", help="A dataset, the output of `predict`, or any tagged file.")
    ],
    out: Annotated[str, flag("A folder for the files, which are named for their pair.", "DIR")],
    format: Annotated[str, flag("Default: mlqe.", "mlqe|wmt22|wmt23|comet|jsonl")] = "mlqe",
    label: Annotated[str | None, flag("Default: ot_ok for mlqe, else ok_prob.", "ter_ok|ot_ok|ok_prob")] = None,
    threshold: Cut = None,
    min_similarity: Annotated[float | None, flag("Leave out pairs below this cosine.", "X")] = None,
    gaps: Annotated[bool, flag("Whether gap tags go with the word tags. Default: they do.")] = True,
    pair: Annotated[
        str | None, flag("Default: the pair that a file names, or every pair of a dataset.", "SRC-TGT")
    ] = None,
    split: Annotated[str | None, flag("Of a dataset. Default: train.", "train|validation")] = None,
) -> None:
    """Write a dataset or predictions for MLQE-PE's tools, a WMT task or COMET."""
    from ..export import export

    choices: dict[str, Any] = {"label": label, "threshold": threshold, "min_similarity": min_similarity}
    counts = export(folder, out, format=format, gaps=gaps, pair=pair, split=split, **choices)
    print_table(["pair", "rows"], counts.items())


def _numbers(text: str) -> list[int]:
    spans = [[end.strip() for end in part.split("-")] for part in text.split(",")]
    if not all(len(span) <= 2 and all(end.isdecimal() and len(end) < 4 for end in span) for span in spans):
        raise WordqeError(f"--layers: {text!r} is not a list of layers; write it as in 8, 6,8 or 0-12")
    return [layer for span in spans for layer in range(min(map(int, span)), max(map(int, span)) + 1)]
