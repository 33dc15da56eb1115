"""A corpus as the command line or a recipe names it."""

import io
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

Format = Literal["lines", "tsv", "csv", "jsonl", "parquet", "tmx", "xliff"]
Paths = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]),
]
Column = Annotated[int, Field(ge=1, strict=True)] | Annotated[str, Field(min_length=1)]


class Corpus(BaseModel):
    """Files that are read the same way. A bare path, or a list of paths, stands for `files`."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    files: Paths = Field(
        min_length=1, description="Two line-aligned files, or tables and OPUS zips: paths, URLs or globs"
    )
    format: Format | None = Field(default=None, description="By default, from the file names")
    columns: tuple[Column, Column] | None = Field(
        default=None, description="A table's source and reference, by name or by number from 1, as in 'en,de' or '3,4'"
    )
    mt_column: tuple[Column, ...] = Field(
        default=("mt",),
        min_length=1,
        description="Where a table that is to be labelled has its MT, or several systems'",
    )
    keep: tuple[Column, ...] = Field(default=(), description="A table's other columns that its rows take with them")
    header: bool | None = Field(
        default=None, description="Whether a header precedes the rows; by default, if its names are recognised"
    )
    encoding: str = "utf-8"
    limit: int | None = Field(default=None, ge=1, description="Read only the first rows of these files, taken together")
    sample: int | None = Field(default=None, ge=1, description="Take only this many of their rows, at random")
    seed: int = Field(default=0, ge=0, lt=2**32, description="Of that sample")
    licence: str | None = Field(default=None, description="Its terms, for the dataset's card, as in 'CC-BY-4.0'")

    @model_validator(mode="before")
    @classmethod
    def _from_paths(cls, value: Any) -> Any:
        return {"files": value} if isinstance(value, str | list | tuple) else value

    @field_validator("columns", mode="before", json_schema_input_type=str | tuple[Column, Column])
    @classmethod
    def _from_flag(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        names = [name.strip() for name in value.split(",")]
        if len(names) != 2:
            raise ValueError("give two columns, the source and the reference, as in 'en,de' or '3,4'")
        return [int(name) if name.isdecimal() else name for name in names]

    @field_validator("mt_column", "keep", mode="before", json_schema_input_type=Column | list[Column])
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        """A flag's digits are a number. Its commas stay, since a column's name may hold one."""
        given = value if isinstance(value, list | tuple) else [value]
        return [int(one) if isinstance(one, str) and one.isdecimal() else one for one in given]

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), value)
        except LookupError:
            raise ValueError(f"{value!r} is no text encoding; try one such as cp1252, utf-16 or gb18030") from None
        return value
