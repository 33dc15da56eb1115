"""What `derive` takes of a dataset, and what it changes."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from .inputs import Paths
from .parsing.languages import parse_pair

EVERY_PAIR = ""


class Selection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    threshold: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default={}, description="By pair, or EVERY_PAIR")
    min_similarity: float | None = Field(default=None, ge=-1, le=1)
    pair: Paths = ()
    input: Paths = ()
    system: Paths = ()
    exclude: Paths = ()
    sample: int | None = Field(default=None, ge=1, description="Training rows of each pair")
    dev: int | None = Field(default=None, ge=1, description="Validation rows of each pair")
    seed: int = Field(default=0, ge=0, lt=2**32)

    @field_validator("threshold", mode="before")
    @classmethod
    def _by_pair(cls, value: Any) -> Any:
        """Takes a number, a mapping by pair, or the flag's values, such as `0.3` and `en-de=0.25`."""
        flags = value if isinstance(value, list | tuple) else [value]
        given = value.items() if isinstance(value, dict) else [str(one).rpartition("=")[::2] for one in flags]
        named = {pair and "-".join(parse_pair(pair)): number for pair, number in given}
        if len(named) < len(given):
            raise ValueError("give one for all pairs, and one at most for each, as in en-de=0.3")
        return named

    @field_validator("pair")
    @classmethod
    def _spell_pairs(cls, pairs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple("-".join(parse_pair(pair)) for pair in pairs)

    def threshold_of(self, pair: str) -> float | None:
        return self.threshold.get(pair, self.threshold.get(EVERY_PAIR))
