"""`wordqe train`: from a configuration to a trained estimator."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import pyarrow.compute as pc
import torch

from ..schemas.errors import WordqeError
from ..schemas.settings import Model
from ..workers.nn.device import DTYPES
from ..workers.nn.trained import check_trained
from .config import Config
from .data.frames import Framer
from .data.links import Linker
from .data.loader import Chunk, Loader
from .data.splits import Splits
from .engine.loop import Loop
from .engine.methods import Marking, MeanTeacher, PseudoLabelling, Tagging
from .engine.processes import Processes, first_logger
from .engine.workspace import RECORD, Outcome, Workspace, folder_of
from .model.backbone import UsedEmbeddings, freeze
from .model.estimator import Estimator

_log = first_logger(__name__)
ALIGNER = "aligner"
# Up to this many rows are read beforehand, to find the subwords that they use.
_FEW_ROWS = 200_000
_ALIGNER_DEV_ROWS = 100
_TAUGHT: dict[str, type[Tagging]] = {"mean-teacher": MeanTeacher, "pseudo-labelling": PseudoLabelling}


def train(config: Config) -> Outcome:
    """Trains an estimator into `config.out`, which then holds the best model. The same call resumes."""
    if config.method != "cascade":
        return _train(config)
    out = folder_of(config, ALIGNER)
    tagging = config.phase("tagging", encoder=out / ALIGNER)
    # What would stop the second phase should not wait for the first.
    if (out / RECORD).exists() and not (out / ALIGNER).exists():
        raise WordqeError(f"{out}: holds a training by another `method`; choose a new folder")
    Splits(tagging)
    # Each word of a row to check on takes a pass, and their links are many.
    keys = {"epochs": config.alignment_epochs, "dev_rows": min(config.dev_rows, _ALIGNER_DEV_ROWS)}
    _train(config.phase("alignment", out=out / ALIGNER, **keys))
    return _train(tagging, ALIGNER)


def _train(config: Config, aligner: str | None = None) -> Outcome:
    if config.method == "pseudo-labelling":
        traits = check_trained(Path(config.start).expanduser())
        if traits.marks or traits.judge or not {*config.sides} <= {*traits.thresholds}:
            raise WordqeError(f"{config.start}: was not trained to tag {' and '.join(config.sides)} in one pass")
    folder = folder_of(config, aligner or "")
    data, processes = Splits(config), Processes(config.precision)
    workspace = Workspace(config, folder, data.digests, processes)
    pivoting = config.marking and not all(one.links for one in config.train + config.dev)
    start = workspace.pin("encoder", config.start)
    link_encoder = workspace.pin("link_encoder", config.link_encoder) if pivoting else None
    with workspace.held():
        if not workspace.result:
            objective = _objective(config, data, start, link_encoder, processes)
            objective.aligner = aligner
            _log.info(f"{config.method}: up to {objective.loaders[0].rows:,} rows, checked on {len(objective.dev):,}")
            workspace.finish(Loop(objective, config, workspace).fit(config.checks_per_epoch, config.patience))
            del objective
    assert workspace.result
    if workspace.result.too_long:
        _log.warning(f"{workspace.result.too_long:,} times, a row was too long for the encoder and was passed over")
    return workspace.result


def _objective(config: Config, data: Splits, start: Model, link_encoder: Model | None, processes: Processes) -> Tagging:
    torch.manual_seed(config.seed)
    estimator = Estimator(start, config.dropout, config.method == "judge", config.layers).to(processes.device)
    framer = Framer(estimator.tokenizer, estimator.longest, config.tagged, estimator.judge)
    chunks = [[chunk for one in rows for chunk in one.chunks] for rows in (data.train, data.unlabelled) if rows]
    loaders = [Loader(each, config.shuffle_rows, config.seed) for each in chunks]
    if config.frozen_layers is not None:
        freeze(estimator.encoder, config.frozen_layers, DTYPES[processes.precision])
    elif sum(loader.rows for loader in loaders) <= _FEW_ROWS:
        used = chain(framer.first, framer.separator, framer.mark, *map(framer.pieces, _words([*chain(*chunks)])))
        estimator.encoder.set_input_embeddings(UsedEmbeddings(estimator.encoder.get_input_embeddings(), used))
    if not (dev := [row for row in data.dev if framer.fits(row, config.marking)]):
        raise WordqeError(f"every row to check on has more than the encoder's {framer.longest} subwords")
    # A model goes on with the head that it has. A new one gets the head that suits the labels.
    known = estimator.traits if estimator.traits and estimator.traits.thresholds else None
    regression = known.regression if known else any(one.soft for one in data.train)
    regression = config.head == "regression" if config.head else regression
    references = [row for row in data.references if framer.fits(row, config.marking)]
    given = config, estimator, framer, loaders, dev, references, processes, regression, data.learnt
    if not config.marking:
        return _TAUGHT.get(config.method, Tagging)(*given)
    linker = Linker(link_encoder, config.link_layer, processes.device, processes.precision) if link_encoder else None
    return Marking(*given, linker=linker)


def _words(chunks: Sequence[Chunk]) -> Iterator[str]:
    for table in (chunk.read() for chunk in chunks):
        for name in "src_words", "mt_words", "ref_words":
            yield from pc.unique(pc.list_flatten(table[name])).to_pylist()
