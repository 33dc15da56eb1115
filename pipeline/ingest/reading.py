"""What a reader is given: the files of one input, and the texts to take from each of its rows."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from ...schemas.inputs import Corpus, Format
from ...schemas.manifest import Split
from ...schemas.parsing.languages import Pair
from .files import File

# The texts of a row in a build, for `predict`, and for `label`, which also takes any `ref2`, `ref3`, ...
SRC_REF, SRC_MT, SRC_REF_MT = ("src", "ref"), ("src", "mt"), ("src", "ref", "mt")


@dataclass(frozen=True)
class Reading:
    """One table, one input of a dataset, or a line-aligned file for each text, in the order of `texts`."""

    corpus: Corpus = field(repr=False)  # Its URLs may hold credentials.
    pair: Pair
    texts: tuple[str, ...] = SRC_REF
    format: Format | Literal["dataset"] = "lines"
    files: tuple[File, ...] = ()
    name: str | None = None  # of a dataset's input
    split: Split = "train"

    def of(self, *files: File, format: Format = "lines") -> Self:
        return replace(self, files=files, format=format)

    @property
    def shown(self) -> tuple[File, ...]:
        """The files that name it. A zip stands for its many translation memories."""
        zipped = self.format != "lines" and len(self.files) > 1
        return (replace(self.files[0], member="", index=None),) if zipped else self.files

    def __str__(self) -> str:
        return " and ".join(map(str, self.shown))
