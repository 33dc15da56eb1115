"""What every engine is given: the sentences and the settings."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import fsspec
import torch

from wordqe.schemas.settings import Model, Precision, Settings

ON_GPU = torch.cuda.is_available()
# By Heaps' law with an exponent of 0.7, text that is 7 times as long as a sample meets new words at about this share
# of the rate at which the sample's words occur only once.
_NEW_WORDS = 0.65


@dataclass(frozen=True)
class Workload:
    sources: list[str]
    references: list[str]
    settings: Settings
    batches: tuple[int, ...]  # the peers' candidate batch sizes for decoding
    scratch: Path

    def first(self, count: int) -> "Workload":
        return replace(self, sources=self.sources[:count], references=self.references[:count])


def read_pairs(source: Path, reference: Path, count: int | None = None) -> tuple[list[str], list[str]]:
    """A seeded sample of two line-aligned files: all their pairs, or `count`, going round again if they are short."""

    def lines(path: Path) -> list[str]:
        with fsspec.open(str(path), compression="infer") as file:
            return file.read().decode("utf-8-sig").rstrip().split("\n")

    sides = zip(lines(source), lines(reference), strict=True)
    pairs = [(src.strip(), ref.strip()) for src, ref in sides if src.strip() and ref.strip()]
    random.Random(0).shuffle(pairs)
    sample = [pairs[index % len(pairs)] for index in range(count or len(pairs))]
    return [src for src, _ in sample], [ref for _, ref in sample]


def spliced(sources: list[str], references: list[str], count: int) -> tuple[list[str], list[str]]:
    """Any number of pairs in which no sentence repeats, with the lengths and the variety of words of real ones.

    Each begins as one real pair, and ends as another of like length. Rare words are spliced too, into new ones.
    """
    rng, sides = random.Random(0), [[text.split() for text in side] for side in (sources, references)]
    counts = [Counter(word for words in side for word in words) for side in sides]
    rare = [[word for word, seen in each.items() if seen == 1 and word.isalpha()] for each in counts]
    order = sorted(range(len(sources)), key=lambda index: len(sides[0][index]))
    made: tuple[dict[str, None], ...] = {}, {}

    def renewed(word: str, side: int) -> str:
        if rng.random() > _NEW_WORDS:
            return word
        other = rng.choice(rare[side])
        return other[: len(other) // 2] + word[len(word) // 2 :]

    def splice(first: int, second: int, cut: float, side: int) -> str:
        head, tail = sides[side][order[first]], sides[side][order[second]]
        words = head[: round(cut * len(head))] + tail[round(cut * len(tail)) :]
        return " ".join([word if counts[side][word] > 1 else renewed(word, side) for word in words])

    while len(made[0]) < count:
        first = rng.randrange(len(order))
        place = first, min(max(first + rng.randint(-500, 500), 0), len(order) - 1), rng.uniform(0.25, 0.75)
        src, ref = splice(*place, 0), splice(*place, 1)
        if src and ref and src not in made[0] and ref not in made[1]:
            made[0][src] = made[1][ref] = None
    return [*made[0]], [*made[1]]


def stand_in(reference: str) -> str:
    """Text to label where no translator runs: the reference with every fourth word moved."""
    words = reference.split()
    words[::4] = words[::4][::-1]
    return " ".join(words)


def settings_for(pair: tuple[str, str], models: dict[str, str], precision: Precision) -> Settings:
    named = {role: Model(name=name) for role, name in models.items()}
    return Settings(src_lang=pair[0], tgt_lang=pair[1], precision=precision, min_similarity=-1, **named)
