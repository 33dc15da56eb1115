"""Features that say what kind of difference an MT word makes: another number, a lost name, an added negation."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from ...text.meanings import Topic
from .traits import CAPITAL, FIGURES, HEAD, SCRIPT, SIZE, STEM, TOPIC, VALUE, WORD

# The last features rest on word lists, which a language may lack: those of negation and gender, then of opposites.
OF_A_TOPIC = 8
LISTED = 3 + 3 * OF_A_TOPIC
IS_NUMBER = -LISTED - OF_A_TOPIC  # the feature that says so


class Contrast:
    """Compares all the words of each row with each other, by their traits."""

    def __init__(self, traits: Tensor, pieces: Tensor, real: Tensor, widths: list[int]) -> None:
        """`traits` are [rows, words, TRAITS] and `pieces` [rows, words], for MT, source and reference side by side."""
        self.traits, self.pieces, self.real, self.widths = traits, pieces, real, widths
        self.both = real[:, :, None] & real[:, None]
        self.topic = self._equal(TOPIC) & (traits[:, None, :, TOPIC] != Topic.NONE)
        self.agrees, self.head = self.topic & self._equal(VALUE), self._equal(HEAD)
        # How often each word, its beginning and its meaning occur in the MT, the source and the reference.
        self.words, self.heads, self.meanings = map(self._counts, (self._equal(WORD), self.head, self.agrees))
        # The reference's words that the MT lacks, among which is the one that a wrong word stands for.
        self.lost = (self.words[0] < self.words[2])[:, -widths[2] :]

    def features(self, partners: Tensor) -> Tensor:
        """Computes [rows, MT words, features].

        `partners` [rows, MT words, 3] are each word's nearest in the reference, among the lost, and in the source.
        """
        n, s, _ = self.widths
        traits, (in_mt, in_source, in_ref) = self.traits, self.words
        capital, letter = traits[..., CAPITAL] > 0, traits[..., SCRIPT] != 0
        negation = traits[..., TOPIC] == Topic.NEGATION
        after_negation = self._moved(negation, 1)
        kinds = [capital, letter, traits[..., SIZE].clamp(min=1).log(), self.pieces.clamp(min=1).log()]
        kinds += [in_mt > 0, in_source > 0, in_ref > 0, self.heads[0] > 0, traits[..., TOPIC] == Topic.NUMBER]
        of_partners = torch.stack(kinds, 2).gather(1, partners.flatten(1)[..., None].expand(-1, -1, len(kinds)))

        # One stem under another prefix, as in "import" and "export".
        stems = self._equal(STEM, HEAD, n) | self._equal(HEAD, STEM, n) | self._equal(STEM, STEM, n)
        flipped = stems & ~self.head[:, :n] & letter[:, None]
        neighbours = (self._moved(traits[..., WORD], step) for step in (1, -1))
        relations = [self.head[:, :n], flipped, *(word[:, :n, None] == word[:, None] for word in neighbours)]
        letters = (letter & self.real)[:, n + s :].sum(1, keepdim=True).clamp(min=1)
        own = [
            kinds[3][:, :n],
            (self.heads[2] / self.heads[0].clamp(min=1)).clamp(max=1)[:, :n],
            (self._equal(SCRIPT, SCRIPT, n)[:, :, n + s :].sum(2) / letters).where(letter[:, :n], 1),
            (traits[..., STEM] != traits[..., HEAD])[:, :n],
            (flipped & (self.heads[0] < self.heads[2])[:, None])[:, :, n + s :].any(2),
            self.lost.any(1, keepdim=True),
            (capital & (in_source > 0) & (in_mt == 0))[:, n + s :].any(1, keepdim=True),  # a name is lost
            (capital & (self.heads[0] == 0))[:, n + s + 1 :].sum(1, keepdim=True).log1p(),
            (self._equal(FIGURES, FIGURES, n) & self.topic[:, :n])[:, :, n:].any(2) & kinds[-1][:, :n],
        ]
        negations = [side.sum(1, keepdim=True) for side in negation.split(self.widths, 1)]
        dropped = [negations[1] > negations[0], negations[2] > negations[0]]
        dropped.append(after_negation.gather(1, partners[..., 0]) & ~after_negation[:, :n])
        numbers, *listed = self._by_topic(partners).unbind(2)
        return torch.cat(
            [
                of_partners.view(len(traits), n, -1),
                *(relation.gather(2, partners) for relation in relations),
                columns(own),
                numbers,
                columns(dropped),
                *listed,
            ],
            2,
        )

    def _by_topic(self, partners: Tensor) -> Tensor:
        """Whether the other texts back a word's meaning or contradict it, [rows, MT words, 4 topics, OF_A_TOPIC]."""
        n, s, _ = self.widths
        in_mt, in_source, in_ref = self.meanings
        rival = (self.topic & ~self.agrees)[:, :n]
        found = [
            torch.ones_like(rival[:, :, 0]),
            *((count / in_mt.clamp(min=1)).clamp(max=1)[:, :n] for count in (in_source, in_ref)),
            (in_mt > in_source.maximum(in_ref))[:, :n],
            (rival & (in_mt < in_source)[:, None])[:, :, n : n + s].any(2),
            (rival & (in_mt < in_ref)[:, None])[:, :, n + s :].any(2),
            *rival.gather(2, partners[..., 1:]).unbind(2),
        ]
        topic = self.traits[:, :n, TOPIC].long().clamp(max=Topic.SCALE)
        # Weekdays count as numbers.
        chosen = one_hot(topic + (topic == Topic.NUMBER), Topic.SCALE + 1)[..., Topic.WEEKDAY :]
        return chosen[..., None] * columns(found)[:, :, None]

    def _equal(self, one: int, other: int | None = None, words: int | None = None) -> Tensor:
        """Whether one trait of each of the first words equals another, or the same, of each word."""
        others = self.traits[:, None, :, one if other is None else other]
        return (self.traits[:, :words, None, one] == others) & self.both[:, :words]

    def _moved(self, values: Tensor, step: int) -> Tensor:
        """Gives each word the value of the word before it, or after it, in its own text; 0 at the ends."""
        return torch.cat([pad(text, (step, -step)) for text in values.split(self.widths, 1)], 1)

    def _counts(self, equal: Tensor) -> list[Tensor]:
        return [text.sum(2) for text in equal.split(self.widths, 2)]


def columns(features: list[Tensor]) -> Tensor:
    """Stacks features of words [rows, words] and of rows [rows, 1]."""
    return torch.stack(torch.broadcast_tensors(*features), 2)
