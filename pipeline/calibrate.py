"""From people's tags to the settings of a build. It runs in this process, on its GPU if it has one."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import save

from ..schemas.calibration import FILE_NAME, Calibration, read_calibrations, write_calibrations
from ..schemas.errors import WordqeError
from ..schemas.parsing.languages import parse_pair
from ..schemas.recipe import Choices
from ..schemas.settings import Settings
from ..schemas.thresholds import OK_PROB_CUT
from ..workers.drafts import check_not_input, drafted, writing
from ..workers.evaluation.examples import Examples, View, checksum, few_of_each_source
from ..workers.evaluation.fitting import Lesson, fit
from ..workers.evaluation.grid_search import Best, Cosines, best_of, check_complete, encoded, word_rows
from ..workers.evaluation.heatmap import heat_map
from ..workers.evaluation.scores import Scores, score
from ..workers.evaluation.tag_files import Sentence, read_tagged
from ..workers.labels.judge import networks
from ..workers.labels.vectors import WordEncoder
from ..workers.nn import hub
from ..workers.nn.device import DTYPES, best_device, best_precision
from ..workers.nn.linear import Arithmetic

_log = logging.getLogger(__name__)
_FEWEST_TO_FIT = 100
_ENOUGH_TRANSLATIONS = 5000
# TER tags that agree with people's as well as this were made from the reference, which is then a post-edit.
_POST_EDITED_MCC = 0.9


@dataclass(frozen=True)
class Calibrated:
    chosen: Calibration
    layers: dict[int, Best]
    left_out: int  # sentences that are empty, too long for the encoder, or rated with no human translation beside them
    settings: Path
    heat_map: Path
    ok_prob: dict[str, Scores]  # as shipped and as refitted, on a fifth of the sources that the refit had not seen


def calibrate(
    tagged: str | os.PathLike[str],
    pair: str,
    out: str | os.PathLike[str],
    choices: Choices | None = None,
    *,
    layers: Sequence[int] = (),
    fit_ok_prob: bool = False,
) -> Calibrated:
    """Searches the grid at each layer, and adds the pair's best to `out`/settings.toml, with a heat map beside it.

    Of `choices` it takes the encoder, the order, the precision, and the layer where no `layers` are given.
    """
    if "://" in os.fspath(out):
        raise WordqeError("calibrate writes to a local folder; give --out a path")
    (source, target), choices, file = parse_pair(pair), choices or Choices(), Path(out, FILE_NAME)
    pair, layers = f"{source}-{target}", sorted(set(layers or [choices.layer]))
    if layers[0] < 0:
        raise WordqeError("--layers count from 0")
    sentences, unreferenced = _read(tagged, pair)
    check_not_input(picture := Path(out, f"{pair}.svg"), tagged)
    earlier = read_calibrations(file).get(pair) if file.exists() else None
    settings = Settings(
        src_lang=source,
        tgt_lang=target,
        translator=None,
        encoder=hub.pin(choices.encoder),
        similarity=None,
        precision=choices.precision or best_precision(),
        layer=layers[-1],
        order=choices.order,
    )
    rows = word_rows(sentences, settings)
    _check_tags(rows, str(tagged), fit_ok_prob)
    with writing(file.parent):
        file.parent.mkdir(parents=True, exist_ok=True)

    _log.info(f"Encoding {len(rows):,} sentences…")
    examples = Examples(sentences, settings) if fit_ok_prob else None
    cosines = _encode(rows, examples, settings, layers)
    grids = {}
    for layer in layers:
        _log.info(f"Searching the grid at layer {layer}…")
        grids[layer] = cosines.pop(layer).grid()
    found = {layer: best_of(grid) for layer, grid in grids.items()}
    layer = max(found, key=lambda layer: found[layer].mcc)

    held_out: dict[str, Scores] = {}
    folder = None
    if examples:
        _log.info("Fitting ok_prob…")
        held_out, parameters = _refit(
            examples, sentences, examples.add_view(settings.model_copy(update={"layer": layer}))
        )
        # Named by its content, since an unfinished build may still need an earlier fit.
        folder = f"{pair}-{hashlib.sha256(parameters).hexdigest()[:12]}"
        with drafted(Path(out, folder)) as drafts:
            (drafts / networks.FILE_NAME).write_bytes(parameters)
    elif earlier and earlier.judge:
        if (earlier.encoder, earlier.layer, earlier.order) == (settings.encoder.name, layer, settings.order):
            folder = earlier.judge
        else:
            _log.warning(
                f"{earlier.judge} was fitted for another encoder, layer or order, so the shipped ok_prob now applies"
            )
    chosen = Calibration(
        encoder=settings.encoder.name,
        layer=layer,
        order=settings.order,
        mass=found[layer].mass,
        threshold=found[layer].threshold,
        judge=folder,
        mcc=round(found[layer].mcc, 4),
        sentences=len(rows),
    )
    with drafted(file.parent) as drafts:
        (drafts / picture.name).write_text(heat_map(f"{pair}, {settings.encoder.name}", grids), encoding="utf-8")
        write_calibrations(drafts / file.name, (read_calibrations(file) if file.exists() else {}) | {pair: chosen})
    return Calibrated(chosen, found, unreferenced + len(sentences) - len(rows), file, picture, held_out)


def _read(tagged: str | os.PathLike[str], pair: str) -> tuple[list[Sentence], int]:
    """The sentences to calibrate on, and the number of those that had no reference."""
    every = read_tagged(tagged, pair=pair)
    # In MQM ratings the references are the human translations, which some sources lack.
    sentences = [one for one in every if "ref" in one.words or one.rater is None] or every
    check_complete(sentences)
    count = max(_ENOUGH_TRANSLATIONS // max(len({tuple(one.words["src"]) for one in sentences}), 1), 1)
    if len(kept := few_of_each_source(sentences, count)) < len(sentences):
        _log.info(f"Taking up to {count} translations of each source: {len(kept):,} of {len(sentences):,} sentences")
    return kept, len(every) - len(sentences)


def _check_tags(rows: pa.Table, name: str, fit_ok_prob: bool) -> None:
    gold, ter = (np.array(rows[column].combine_chunks().flatten(), bool) for column in ("gold", "ter_ok"))
    if gold.all() or not gold.any():
        raise WordqeError(f"{name}: its usable sentences need both OK and BAD words; give more of them")
    if fit_ok_prob and score(gold, ter).mcc > _POST_EDITED_MCC:
        raise WordqeError(
            f"{name}: its references are post-edits, from which ok_prob would learn that every difference is an error; "
            "give independent references, or leave out --fit-ok-prob"
        )
    if fit_ok_prob and len(set(map(tuple, rows["src_words"].to_pylist()))) < _FEWEST_TO_FIT:
        raise WordqeError(f"{name}: --fit-ok-prob needs {_FEWEST_TO_FIT} different sources; give more, or leave it out")


@torch.no_grad()
def _encode(rows: pa.Table, examples: Examples | None, settings: Settings, layers: list[int]) -> dict[int, Cosines]:
    """One pass serves every layer, and `ok_prob` too, whose rows include all of these."""
    encoder = WordEncoder(settings, Arithmetic(best_device(), DTYPES[settings.precision]))
    cosines = {layer: Cosines() for layer in layers}
    # The encoded row behind each of `rows`.
    behind = examples.row[examples.reference == 0] if examples else np.arange(len(rows))
    batches = examples.encode(encoder, settings, layers) if examples else encoded(encoder, rows, settings.order, layers)
    for batch, vectors in batches:
        places, users = np.nonzero(batch[:, None] == behind)
        for layer in layers:
            matrices = vectors.cosines(layer)
            if not matrices.isfinite().all():
                raise WordqeError(f"{settings.encoder.name} gave vectors that are not numbers; try --precision fp32")
            cosines[layer].add(matrices[places], rows.take(users))
    return cosines


def _refit(examples: Examples, sentences: list[Sentence], view: View) -> tuple[dict[str, Scores], bytes]:
    """Goes on from the shipped parameters: first without a fifth of the sources, to be scored on them, then on all."""
    shipped = networks.load_parameters(None, torch.device("cpu"))
    held = np.array([checksum(" ".join(one.words["src"])) % 5 == 0 for one in sentences])
    scores = {}
    for name, parameters in {"shipped": shipped, "refitted": fit([Lesson(examples, ~held)], shipped)}.items():
        gold, chances = examples.predict(parameters, view, held)
        scores[name] = score(gold, chances > OK_PROB_CUT, chances)
    refitted = fit([Lesson(examples, np.ones_like(held))], shipped)
    return scores, save({name: each for name, each in refitted.items() if not name.startswith(networks.HARM)})
