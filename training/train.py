"""`wordqe train`: from a configuration to a trained estimator."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import pyarrow.compute as pc
import torch

from ..schemas.errors import WordqeError
from ..schemas.settings import Model
from ..workers import hub
from .config import Config
from .encoder import UsedEmbeddings
from .estimator import Estimator, check_trained
from .examples import Framer
from .links import Linker
from .loop import Loop, Say
from .methods import Marking, MeanTeacher, PseudoLabelling, Tagging
from .processes import Processes
from .run import Result, Run
from .sources import Data
from .stream import Part, Stream

ALIGNER = "aligner"
# Up to this many rows are read beforehand, to find the subwords that they use.
_FEW_ROWS = 200_000
_METHODS: dict[str, type[Tagging]] = {
    "tagging": Tagging,
    "mean-teacher": MeanTeacher,
    "pseudo-labelling": PseudoLabelling,
}


def train(config: Config, say: Say = lambda note: None) -> Result:
    """Trains into `config.out`, which then holds the best model. The same call resumes."""
    if config.method != "cascade":
        return _train(config, say)
    first = str(Path(config.out, ALIGNER))
    tagging = config.phase("tagging", encoder=first)
    # What would stop the second phase should not wait for the first.
    Data(tagging)
    Run.check_free(Path(config.out).expanduser(), ALIGNER)
    _train(config.phase("alignment", out=first, epochs=config.alignment_epochs), say)
    return _train(tagging, say, ALIGNER)


def _train(config: Config, say: Say, aligner: str | None = None) -> Result:
    if config.method == "pseudo-labelling":
        traits = check_trained(Path(config.start).expanduser())
        if traits.marks or not {*config.sides} <= {*traits.thresholds}:
            raise WordqeError(f"{config.start}: was not trained to tag {' and '.join(config.sides)} in one pass")
    data, processes, start = Data(config), Processes(config.precision), hub.pin(config.start)
    say = say if processes.first else lambda note: None
    pivoting = config.method in ("alignment", "joint") and not all(one.links for one in config.train + config.dev)
    link_encoder = hub.pin(config.link_encoder) if pivoting else None
    models = {"encoder": start.revision, "link_encoder": link_encoder and link_encoder.revision}
    run = Run(config, models | {key: [one.digest for one in rows] for key, rows in data.digests.items()}, processes)
    with run.held(aligner or ""):
        if not run.result:
            objective = _objective(config, data, start, link_encoder, processes)
            objective.aligner = aligner
            say(f"{config.method}: {objective.streams[0].rows:,} rows, and {len(objective.dev):,} to check on")
            run.finish(Loop(objective, config, run, say).fit(config.checks_per_epoch, config.patience))
    assert run.result
    if run.result.too_long:
        say(f"{run.result.too_long:,} times, a row was too long for the encoder and was passed over")
    return run.result


def _objective(config: Config, data: Data, start: Model, link_encoder: Model | None, processes: Processes) -> Tagging:
    torch.manual_seed(config.seed)
    estimator, marks = Estimator(start, config.dropout), config.method in ("alignment", "joint")
    framer = Framer(estimator.tokenizer, estimator.longest, () if config.method == "alignment" else config.sides)
    parts = [[part for one in rows for part in one.parts] for rows in (data.train, data.unlabelled) if rows]
    streams = [Stream(each, config.shuffle_rows, config.seed) for each in parts]
    if sum(stream.rows for stream in streams) <= _FEW_ROWS:
        used = chain(framer.first, framer.separator, framer.mark, *map(framer.pieces, _words([*chain(*parts)])))
        estimator.encoder.set_input_embeddings(UsedEmbeddings(estimator.encoder.get_input_embeddings(), used))
    if not (dev := [row for row in data.dev if framer.fits(row, marks)]):
        raise WordqeError(f"every row to check on has more than the encoder's {framer.longest} subwords")
    # A model goes on with the head that it has. A new one gets the head that suits the labels.
    known = estimator.traits if estimator.traits and estimator.traits.thresholds else None
    regression = known.regression if known else any(one.soft for one in data.train)
    regression = config.head == "regression" if config.head else regression
    given = config, estimator.to(processes.device), framer, streams, dev, processes, regression
    if not marks:
        return _METHODS[config.method](*given)
    linker = Linker(link_encoder, config.link_layer, processes.device, processes.precision) if link_encoder else None
    return Marking(*given, linker=linker)


def _words(parts: Sequence[Part]) -> Iterator[str]:
    for table in (part.read() for part in parts):
        for name in "src_words", "mt_words":
            yield from pc.unique(pc.list_flatten(table[name])).to_pylist()
