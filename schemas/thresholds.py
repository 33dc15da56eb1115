"""The mass and the threshold that suit an encoder, a layer and a pair, and how far they can be trusted."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from .settings import DEFAULT_ENCODER, DEFAULT_ORDER, Options

Origin = Literal["measured", "calibrated", "other pairs", "paper", "default", "given"]

_XLM_R = ("FacebookAI/xlm-roberta-base", "xlm-roberta-base")
# By layer and pair, from `python -m benchmarks.thresholds`.
_MEASURED: dict[int, dict[str, tuple[float, float]]] = {
    6: {
        "en-de": (0.02, 0.28),
        "en-zh": (0.02, 0.28),
        "ro-en": (0.02, 0.23),
        "et-en": (0.3, 0.27),
        "ne-en": (0.02, 0.26),
        "si-en": (0.02, 0.31),
    },
    8: {
        "en-de": (0.26, 0.32),
        "en-zh": (0.02, 0.32),
        "ro-en": (0.02, 0.2),
        "et-en": (0.2, 0.24),
        "ne-en": (0.02, 0.26),
        "si-en": (0.02, 0.26),
    },
}
# By layer: the median of those pairs' best thresholds at the default mass.
_OTHER_PAIRS: dict[int, float] = {6: 0.275, 8: 0.26}
# The paper doesn't name its layer.
_PAPER = {
    "en-de": (0.02, 0.37),
    "en-zh": (0.24, 0.51),
    "ro-en": (0.14, 0.33),
    "et-en": (0.02, 0.35),
    "ne-en": (0.14, 0.37),
    "si-en": (0.02, 0.36),
}
_MEANINGS: dict[Origin, str] = {
    "measured": "measured on MLQE-PE dev for this encoder, layer and pair",
    "calibrated": "measured by `wordqe calibrate`",
    "other pairs": "not measured for this pair: the median of other pairs with this encoder and layer",
    "paper": "not measured: the paper's for InfoXLM, whose layer it doesn't name",
    "default": "not measured: the default",
    "given": "not measured: as given",
}


class Thresholds(BaseModel):
    model_config = ConfigDict(frozen=True)

    mass: float
    threshold: float
    origin: Origin
    measured: bool

    @classmethod
    def of(cls, mass: float, threshold: float, origin: Origin) -> "Thresholds":
        return cls(mass=mass, threshold=threshold, origin=origin, measured=origin in ("measured", "calibrated"))

    def __str__(self) -> str:
        return f"mass {self.mass:g}, threshold {self.threshold:g} ({_MEANINGS[self.origin]})"


def shipped_thresholds(encoder: str, layer: int, pair: str, order: str = DEFAULT_ORDER) -> Thresholds:
    """Encoders are known by their hub names, so a folder gets the default."""
    default = Options()
    if order == DEFAULT_ORDER and encoder in _XLM_R and layer in _MEASURED:
        if pair in _MEASURED[layer]:
            return Thresholds.of(*_MEASURED[layer][pair], "measured")
        return Thresholds.of(default.mass, _OTHER_PAIRS[layer], "other pairs")
    if order == DEFAULT_ORDER and encoder == DEFAULT_ENCODER and pair in _PAPER:
        return Thresholds.of(*_PAPER[pair], "paper")
    return Thresholds.of(default.mass, default.threshold, "default")
