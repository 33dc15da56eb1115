"""Finds a threshold without tagged data, by labelling sampled references as their own translations.

Every word of such a translation is right. So the threshold goes just below nearly all of their soft labels, and a layer
at which the encoder can't tell that they are right is of no use.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...schemas.errors import WordqeError
from ...schemas.events import Emit, Note, Phase, PhaseBegan
from ...schemas.manifest import Fingerprint
from ...schemas.settings import Settings
from ...schemas.thresholds import SelfMatch
from ..executor.actor import HARMLESS, Fault, ShardActor
from ..executor.handle import ActorState
from ..ingest import Row
from .corpora import Corpora

if TYPE_CHECKING:
    from ..executor.scheduler import Scheduler

_MOST_ROWS = 256
_LEAST_MATCHED = 0.5
Match = Callable[[list[str], list[str], Settings], SelfMatch | Fault | None]  # as `ShardWorker.match_itself`
Tell = Callable[[str], object]


def with_threshold(
    pair: str, fingerprint: Fingerprint, corpora: Corpora, scheduler: "Scheduler", emit: Emit
) -> Fingerprint:
    """The fingerprint with a threshold, and a lower layer if the encoder fails at the default one."""
    emit(PhaseBegan(Phase.FINDING_THRESHOLD, pair))

    def match(sources: list[str], references: list[str], settings: Settings) -> SelfMatch | Fault | None:
        return scheduler.ask(ActorState.SAMPLING, ShardActor.match_itself, sources, references, settings)

    settings, is_open = fingerprint.settings(pair), corpora.pairs[pair].leaves_layer_open
    found = found_threshold(corpora.sample(pair), settings, is_open, match, lambda text: emit(Note(text)))
    return fingerprint.model_copy(update=found)


def found_threshold(
    rows: Sequence[Row], settings: Settings, any_layer: bool, match: Match, tell: Tell
) -> dict[str, Any]:
    """The `layer` and the `threshold` for these sampled rows."""
    rows = rows[:: max(1, -(-len(rows) // _MOST_ROWS))]
    tried: dict[int, SelfMatch] = {}
    for layer in range(settings.layer, 0, -2) if any_layer else [settings.layer]:
        tried[layer] = _match(rows, settings.model_copy(update={"layer": layer}), match, tell)
        if tried[layer].is_sound:
            break
    else:
        layer = max(tried, key=lambda layer: tried[layer].matched - tried[layer].doubted)
    found, where = tried[layer], f"{settings.encoder.name} at layer {layer}"
    if found.matched < _LEAST_MATCHED or not found.threshold:
        raise WordqeError(
            f"{where} can't match a reference in {settings.tgt_lang} with itself: {found.matched:.0%} of the words "
            f"find themselves, and the soft labels go down to {found.threshold:g}; choose another --encoder or --layer"
        )
    if not found.is_sound:
        tell(
            f"{where} matches references with themselves poorly: {found.matched:.1%} of the words find themselves, "
            f"and ok_prob marks {found.doubted:.1%}. Another --encoder or --layer would label better."
        )
    elif layer != settings.layer:
        tell(f"Using {where}: at layer {settings.layer}, it matches references with themselves poorly.")
    return {"layer": layer, "threshold": found.threshold}


def _match(rows: Sequence[Row], settings: Settings, match: Match, tell: Tell) -> SelfMatch:
    # A sampled row may crash workers, or none may fit the encoder. That is for the shards to deal with.
    half, cause = len(rows) // 2, "it gives no numbers"
    for some in filter(None, (rows, rows[:half], rows[half:], [Row(0, HARMLESS["src"], HARMLESS["ref"])])):
        found = match([row.src for row in some], [row.ref for row in some], settings)
        if isinstance(found, SelfMatch):
            if some is not rows:
                what = "half of the sample" if some[0].line else "one sentence of our own; consider --threshold"
                tell(f"The sample could not be labelled whole, so the threshold rests on {what}.")
            return found
        cause = found.message if isinstance(found, Fault) else cause
    raise WordqeError(f"{settings.encoder.name} can't match a reference with itself: {cause}; choose another --encoder")
