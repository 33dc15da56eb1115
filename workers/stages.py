"""The models' side of a build, behind one object, so that the driver imports torch only when it must."""

from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from ..schemas.settings import Model, Precision, Settings
from .nn import hub
from .text import words

if TYPE_CHECKING:
    from .shard import ShardWorker


def shipped_judge_digest() -> str:
    """A hash of the parameters of `ok_prob` that come with wordqe."""
    return xxhash.xxh3_64_hexdigest((Path(__file__).parent / "labels" / "judge" / "ok_prob.safetensors").read_bytes())


class Stages:
    """Pickled to each actor. A subclass puts other stages under the same scheduler."""

    def pin(self, name: str) -> Model:
        return hub.pin(name)

    def splitter(self, language: str) -> str:
        return words.splitter_version(language)

    def identifier(self) -> str:
        from .filtering.language import identifier_version

        return identifier_version()

    def check(self, settings: Settings) -> None:
        from .shard import check

        check(settings)

    def precision(self) -> Precision:
        from .nn.device import best_precision

        return best_precision()

    def worker(self, threads: int) -> "ShardWorker":
        from .shard import ShardWorker

        return ShardWorker(threads)
