"""The names under which an input's other columns reach a dataset."""

import re
from collections.abc import Collection

from .....schemas.columns import DATA, FURTHER_REFS, REJECTS

# A reader yields each of several MT columns under this prefix, followed by its system's name.
SYSTEM = "mt:"
_OURS = {*DATA.names, *REJECTS.names, FURTHER_REFS.name, "pair"}
# What ingest and the workers add to a row on its way.
_SCRATCH = re.compile(
    r"fault|place|owner|surface|windows|readings|major_prob|output_log_probs|ref\d+|(source|output|joint|src|ref)_ids"
    rf"|(src|mt|ref)_(pieces|traits)|{SYSTEM}.*",
    re.DOTALL,
)


def kept_name(name: str, taken: Collection[str]) -> str:
    """The name, with `input_` before it if it is ours or taken. Case is ignored, as Spark and DuckDB ignore it."""
    used = _OURS | {other.casefold() for other in taken}
    while name.casefold() in used or _SCRATCH.fullmatch(name.casefold()):
        name = f"input_{name}"
    return name


def is_text(name: str) -> bool:
    """Whether a reader's column holds one of the row's texts, and is not a kept one."""
    return bool(re.fullmatch(rf"src|mt|ref\d*|{SYSTEM}.*", name, re.DOTALL))
