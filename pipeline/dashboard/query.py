"""Which rows the dashboard is asked for, as its address says it, and as a filter for Arrow's query engine."""

from typing import Any, Literal, Self
from urllib.parse import urlencode

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

KEPT, REJECTED = "kept", "rejected"
_OF_KEPT_ROWS = ("min_score", "max_score", "major")


class Query(BaseModel):
    """`q` is an id, or a text to look for. `show` is KEPT, REJECTED or a reason. A `sort` puts the lowest first."""

    model_config = ConfigDict(frozen=True)

    q: str = Field(default="", max_length=1_000)
    pair: str = ""
    show: str = KEPT
    input: str = ""
    system: str = ""
    min_similarity: FiniteFloat | None = None
    max_similarity: FiniteFloat | None = None
    min_score: FiniteFloat | None = None
    max_score: FiniteFloat | None = None
    major: bool = False
    sort: Literal["", "score", "similarity"] = ""

    @model_validator(mode="before")
    @classmethod
    def _from_form(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too, and those that rejects have no column for."""
        values = {name: value for name, value in (given | {"q": given.get("q", "").strip()}).items() if value != ""}
        if values.get("show", KEPT) == KEPT:
            return values
        values = {name: value for name, value in values.items() if name not in _OF_KEPT_ROWS}
        return values | ({"sort": "similarity"} if values.get("sort") == "score" else {})

    @property
    def kind(self) -> str:
        return "data" if self.show == KEPT else "rejects"

    @property
    def is_plain(self) -> bool:
        """Whether the commits' counts alone say which shards hold its rows."""
        return self.model_dump(exclude_defaults=True).keys() <= {"pair", "show", "input"}

    def bounds(self, column: str) -> list[float | None]:
        return [getattr(self, f"{end}_{column}") for end in ("min", "max")]

    def conditions(self) -> list[tuple[str, pc.Expression]]:
        """All but `q`, each with its column. Values enter as literals, so nothing that a user types is parsed."""
        found = [] if self.show in (KEPT, REJECTED) else [("reason", pc.field("reason") == self.show)]
        if self.system:
            found.append(("system", pc.field("system") == self.system))
        if self.major:
            found.append(("major", pc.field("major")))
        for column in "similarity", "score":
            # In 64 bits, as a build compares with its --min-similarity.
            (least, most), values = self.bounds(column), pc.field(column).cast(pa.float64())
            found += [] if least is None else [(column, values >= least)]
            found += [] if most is None else [(column, values <= most)]
        return found

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def address(self, page: int = 1) -> str:
        values = self.model_dump(exclude_defaults=True) | ({"page": page} if page > 1 else {})
        return f"rows?{urlencode(values, errors='replace')}".rstrip("?")
