"""Beam search over a fixed set of slots, each holding one sentence at its own stage.

The rules are those of transformers' `generate` with length penalty 1 and `early_stopping=True`.
`rows` and `advance` have fixed shapes and never read a value on the host, so a CUDA graph can hold them.
"""

from collections.abc import Sequence
from math import inf

import torch
from torch import Tensor

from ..nn.batches import BeamRows

# Columns of `Beams.report`. The best hypothesis follows them: its tokens, and then the bits of their log-probabilities.
WIDTH, POSITION, BROKEN, BEST_LENGTH, BEST = range(5)


class Beams:
    """The state of the search. Live beams come first in a slot, and a dead one scores minus infinity."""

    def __init__(self, slots: int, beam: int, length: int, eos: int, margin: float | None, device: torch.device):
        """Allocates the slots. `length` bounds a hypothesis with its prefix; beams `margin` behind the best are cut."""
        self.beam, self.eos, self.margin, self.spare = beam, eos, margin, slots
        slots += 1
        self.score = torch.full((slots, beam), -inf, device=device)
        self.best_score = torch.full((slots,), -inf, device=device)
        self.position, self.last_position, self.finished = torch.zeros(3, slots, dtype=torch.int64, device=device)
        self.seed = torch.zeros_like(self.position)  # of a sentence that is sampled, and so has one beam; or else 0
        self.tokens = torch.zeros(slots, beam, length, dtype=torch.int32, device=device)
        self.log_probs = torch.zeros(slots, beam, length, device=device)
        # Which beam's cache entry a hypothesis reads at each position: reordering moves these, never the cache.
        self.ancestors = torch.zeros(slots, beam, length, dtype=torch.uint8, device=device)
        self.report = torch.zeros(slots, BEST + 2 * length, dtype=torch.int32, device=device)
        self._beams = torch.arange(beam, device=device)
        # The order in which slots get rows, when there are too few for all. The spare one stays last.
        self.order = torch.arange(slots, device=device)

    def admit(self, slots: Tensor, prefix: Sequence[int], limits: Tensor, seeds: Tensor) -> None:
        """Start sentences in idle slots, each to generate at most its limit of tokens after the prefix."""
        self.score[:, 0].index_fill_(0, slots, 0)
        self.best_score.index_fill_(0, slots, -inf)
        self.position.index_fill_(0, slots, len(prefix) - 1)
        self.last_position[slots] = limits + len(prefix) - 2
        self.seed[slots] = seeds
        for state in self.finished, self.ancestors, self.report:
            state.index_fill_(0, slots, 0)
        for position, token in enumerate(prefix):
            self.tokens[:, 0, position].index_fill_(0, slots, token)

    def forced_rows(self, slots: Tensor, position: int) -> BeamRows:
        """Returns one decoder row for each of these sentences, at a position of its forced prefix."""
        start, width = torch.zeros_like(self.position), torch.zeros_like(self.position).index_fill_(0, slots, 1)
        start[slots] = torch.arange(len(slots), device=slots.device)
        beam = torch.zeros_like(slots)
        return BeamRows(slots, beam, beam + position, self.tokens[slots, 0, position], start, width)

    def rows(self, count: int) -> BeamRows:
        """Picks exactly `count` decoder rows: the live beams of as many whole sentences as fit. The others wait."""
        width = (self.score > -inf).sum(1)
        stops = width[self.order].cumsum(0)
        stop = torch.empty_like(stops).scatter_(0, self.order, stops)
        start, width = stop - width, width * (stop <= count)
        row = torch.arange(count, device=stop.device)
        slot = self.order[torch.searchsorted(stops, row, right=True).clamp(max=self.spare)]
        used = width[slot] > 0
        slot, beam = slot.where(used, self.spare), (row - start[slot]) * used
        position = self.position[slot]
        return BeamRows(slot, beam, position, self.tokens[slot, beam, position], start, width)

    def advance(self, rows: BeamRows, log_probs: Tensor, tokens: Tensor) -> None:
        """Extend the beams, given each row's best `beam + 1` tokens or more: only one of those can end the sentence."""
        beam, runs = self.beam, rows.width > 0
        row = (rows.start[:, None] + self._beams).clamp(max=len(tokens) - 1)  # [slots, beam]
        live = (self._beams < rows.width[:, None])[:, :, None]
        candidates = (self.score[:, :, None] + log_probs[row]).where(live, -inf).flatten(1)
        score, choice = candidates.topk(2 * beam)  # [slots, 2 * beam]; NaN sorts first
        broken = score[:, :1].isnan()
        self.report[:, BROKEN] |= broken[:, 0]
        score = score.masked_fill(broken, -inf)  # which ends that sentence
        parent, token = choice // tokens.shape[1], tokens[row].flatten(1).gather(1, choice)
        log_prob = log_probs[row].flatten(1).gather(1, choice)
        length = (self.position + 1)[:, None]  # the start token doesn't count
        if self.margin is not None:
            score = score.where(score >= score[:, :1] - self.margin, -inf)

        ends = (token == self.eos) | (self.position == self.last_position)[:, None]
        ended = (score / length).where(ends, -inf)[:, :beam]
        self._keep_best(ended, parent, token, log_prob)
        self.finished += (ended > -inf).sum(1)

        closed = ends | (self.finished >= beam)[:, None]
        if self.margin is not None:
            closed |= score / length < self.best_score[:, None]
        score, choice = score.masked_fill(closed, -inf).topk(beam)
        parent = parent.gather(1, choice).where(runs[:, None], self._beams)
        self.score.copy_(score.where(runs[:, None], self.score))
        at = self.position[:, None, None].expand(-1, beam, 1)
        self._inherit(self.ancestors, parent, at, parent)
        self._inherit(self.tokens, parent, at + 1, token.gather(1, choice))
        self._inherit(self.log_probs, parent, at + 1, log_prob.gather(1, choice))
        self.report[:, WIDTH] = (self.score > -inf).sum(1)
        self.position += runs & (self.report[:, WIDTH] > 0)
        self.report[:, POSITION] = self.position

    def _keep_best(self, ended: Tensor, parent: Tensor, token: Tensor, log_prob: Tensor) -> None:
        score, choice = ended.max(1, keepdim=True)
        better = score > self.best_score[:, None]
        self.best_score.copy_(torch.maximum(self.best_score, score[:, 0]))
        at = self.position[:, None] + 1
        histories = (
            _follow(history, parent.gather(1, choice))[:, 0].scatter_(1, at, last.gather(1, choice)).view(torch.int32)
            for history, last in ((self.tokens, token), (self.log_probs, log_prob))
        )
        best = self.report[:, BEST_LENGTH:]
        best.copy_(torch.cat([at.int() + 1, *histories], 1).where(better, best))

    @staticmethod
    def _inherit(history: Tensor, parent: Tensor, at: Tensor, newest: Tensor) -> None:
        history.copy_(_follow(history, parent).scatter_(2, at, newest[:, :, None].to(history.dtype)))


def _follow(history: Tensor, parent: Tensor) -> Tensor:
    """Gathers the parents' histories [slots, n, length], from [slots, beam, length] by `parent` [slots, n]."""
    return history.gather(1, parent[:, :, None].expand(-1, -1, history.shape[2]))
