"""How similarities and labels are distributed. They are counted once, as a shard is made, and add up."""

from typing import Self

from pydantic import BaseModel, Field

BINS = 50


class Histograms(BaseModel):
    """A list has BINS equal bins from 0 to 1. A negative cosine falls in the first, and 1 in the last."""

    similarity_kept: list[int] = Field(description="Rows in `data/`; all 0 with the filter off")
    similarity_rejected: list[int] = Field(description="Rows rejected as `low_similarity`")
    ot_soft: list[int] = Field(description="MT words, as are all below")
    ok_prob: list[int]
    ot_ok: int
    ot_bad: int
    ter_ok: int
    ter_bad: int

    def __add__(self, other: Self) -> Self:
        sums = {}
        for key, ours in self:
            theirs = getattr(other, key)
            sums[key] = list(map(int.__add__, ours, theirs)) if isinstance(ours, list) else ours + theirs
        return self.model_copy(update=sums)
