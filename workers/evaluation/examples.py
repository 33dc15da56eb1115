"""Tagged sentences with the evidence on their words, to fit `ok_prob` on and to score it."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ...schemas.settings import Settings
from ..labels.judge.evidence import evidence, layers_probed, layers_read
from ..labels.judge.networks import Parameters, pool_references, verdicts
from ..labels.spans import MINOR
from ..labels.vectors import Vectors, WordEncoder, mask_of
from ..text.lists import Integers, lengths_of, lists_of, ranges, starts_of
from .grid_search import encoded, word_rows
from .mlqe import FURTHER_REFERENCE
from .scores import Numbers, Tags
from .sentence import Sentence


class View(NamedTuple):
    """What one encoder makes of all the examples' MT words, in half precision."""

    settings: Settings
    evidence: Tensor  # [words, features]
    vectors: Tensor  # [words, width]; of no width where the encoder is to have no probe


def few_of_each_source(sentences: Sequence[Sentence], count: int) -> list[Sentence]:
    """Keeps all ratings of up to `count` translations of each source. More of them would teach little more."""
    translations: dict[str, set[str]] = defaultdict(set)
    for one in sentences:
        translations[_text(one, "src")].add(_text(one, "mt"))
    kept = {source: sorted(texts, key=checksum)[:count] for source, texts in translations.items()}
    return [one for one in sentences if _text(one, "mt") in kept[_text(one, "src")]]


def checksum(text: str) -> int:
    return zlib.crc32(text.encode())


def _text(sentence: Sentence, side: str) -> str:
    return " ".join(sentence.words[side])


class Examples:
    """One pair's tagged sentences as rows for the encoder: one for each distinct source, MT and reference.

    Made-up rows fix the ends of the scale: a nearby sentence's translation is all BAD, and a reference is all OK.
    """

    def __init__(self, sentences: Sequence[Sentence], settings: Settings, made_up: int = 150) -> None:
        self.settings, self.views = settings, list[View]()
        self._kept: dict[tuple[str, int], Tensor] = {}
        # Each use: a sentence, the sentence that gave its MT, and the reference's number, which is -1 if made up.
        uses, made, random = [], [], np.random.default_rng(0)

        def add(at: int, giver: int, number: int, mt: list[str], ref: list[str], tags: list[bool]) -> None:
            uses.append((at, giver, number))
            made.append(Sentence(sentences[at].where, sentences[at].words | {"mt": mt, "ref": ref}, {"mt": tags}))

        for at, one in enumerate(sentences):
            for number, name in enumerate(["ref", *filter(FURTHER_REFERENCE.fullmatch, one.words)]):
                add(at, at, number, one.words["mt"], one.words[name], one.tags["mt"])
        for turn, at in enumerate(random.permutation(len(sentences))[:made_up].tolist()):
            giver, ref = (at + int(random.integers(1, 200))) % len(sentences), sentences[at].words["ref"]
            other = sentences[giver].words
            if turn % 5 == 0:
                add(at, at, -1, ref, ref, [True] * len(ref))
            elif other["src"] != sentences[at].words["src"] and other["ref"] != ref:
                add(at, giver, -1, other["mt"], ref, [False] * len(other["mt"]))

        rows = word_rows(made, settings)
        self.sentence, self.giver, self.reference = np.array(uses)[np.array(rows["place"])].T
        self.gold = rows["gold"].combine_chunks()
        seen: dict[object, int] = {}
        used = [made[place] for place in rows["place"].to_pylist()]
        texts = (tuple(_text(one, side) for side in ("src", "mt", "ref")) for one in used)
        firsts, self.row = np.unique([seen.setdefault(text, at) for at, text in enumerate(texts)], return_inverse=True)
        self.distinct, self.lengths = [used[at] for at in firsts], lengths_of(self.gold)[firsts]
        # The shares of each word's ratings that accept it, and that call it a minor error.
        self.ok = self._share(np.array(self.gold.flatten()))
        minor = [
            np.equal(sentences[at].severities, MINOR) if number >= 0 and sentences[at].severities else np.zeros(length)
            for at, number, length in zip(self.sentence, self.reference, self.lengths[self.row], strict=True)
        ]
        self.minor = self._share(np.concatenate(minor))

    def encode(
        self, encoder: WordEncoder, settings: Settings, layers: Sequence[int], probe: bool = True
    ) -> Iterator[tuple[Integers, Vectors]]:
        """Yields the vectors of batches of the distinct rows, and keeps what `add_view` needs of any of these layers.

        A row that is too long for this encoder has no evidence but zeros.
        """
        rows, read = word_rows(self.distinct, settings).combine_chunks(), {*chain(*map(layers_read, layers))}
        for batch, vectors in encoded(encoder, rows, settings.order, [*read]):
            chosen, taken = np.array(rows["place"])[batch], rows.take(batch)
            at, real = ranges(starts_of(self.lengths)[chosen], self.lengths[chosen]), mask_of(self.lengths[chosen])
            found = {("evidence", layer): evidence(vectors, layer, taken) for layer in layers}
            for layer in {*chain(*map(layers_probed, layers))}:
                found["vectors", layer] = vectors.layers[layer][:, : vectors.widths[0], : None if probe else 0]
            for key, part in found.items():
                if key not in self._kept:
                    self._kept[key] = torch.zeros(self.lengths.sum(), part.shape[2], dtype=torch.half)
                self._kept[key][at] = part.cpu()[torch.tensor(real)].half()
            yield chosen, vectors

    def add_view(self, settings: Settings) -> View:
        """Makes a view of the layer that the settings name, from the last encoding, and forgets the other layers."""
        kept, self._kept = self._kept, {}
        vectors = torch.cat([kept["vectors", layer] for layer in layers_probed(settings.layer)], 1)
        self.views.append(View(settings, kept["evidence", settings.layer], vectors))
        return self.views[-1]

    def places(self, rows: Integers) -> tuple[Tensor, Tensor]:
        """Where these rows' words are in a view, [rows, words], and the mask of the real ones."""
        real = torch.tensor(mask_of(self.lengths[rows]))
        return torch.tensor(starts_of(self.lengths)[rows])[:, None] + real.cumsum(1) - 1, real

    def predict(self, parameters: Parameters, view: View, chosen: Tags) -> tuple[Tags, Numbers]:
        """The gold tags and `ok_prob` of the chosen sentences' words, from all their references."""
        gold, first, more, rows = self.by_reference(parameters, view, chosen)
        return gold, np.array(pool_references(first, more, rows, float(parameters["gain"])).flatten())

    def by_reference(
        self, parameters: Parameters, view: View, chosen: Tags
    ) -> tuple[Tags, pa.ListArray, pa.ListArray, Integers]:
        first = np.flatnonzero(chosen[self.sentence] & (self.reference == 0))
        more = np.flatnonzero(np.isin(self.sentence, self.sentence[first]) & (self.reference > 0))
        rows = self.sentence[first].searchsorted(self.sentence[more])
        chances = (self.verdicts(parameters, view, uses)[0] for uses in (first, more))
        return np.array(self.gold.take(first).flatten()), next(chances), next(chances), rows

    def verdicts(self, parameters: Parameters, view: View, uses: Integers) -> list[pa.ListArray]:
        """`ok_prob` and `major_prob` in these uses."""
        (rows, back), found = np.unique(self.row[uses], return_inverse=True), [torch.empty(2, 0)]
        for start in range(0, len(rows), 128):
            places, real = self.places(rows[start : start + 128])
            given = view.evidence[places].float(), view.vectors[places].float()
            found.append(torch.stack(verdicts(parameters, view.settings, *given, real))[:, real])
        return [lists_of(each, self.lengths[rows]).take(back) for each in torch.cat(found, 1).numpy()]

    def _share(self, flags: Tags) -> Tensor:
        at = ranges(starts_of(self.lengths)[self.row], self.lengths[self.row])
        return torch.tensor(np.bincount(at, flags) / np.bincount(at)).float()
