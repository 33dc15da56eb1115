"""Fits the shipped `ok_prob`: its networks for harm, on planted errors and severities, and those for people's tags."""

from copy import copy
from dataclasses import replace

import torch

from wordqe.workers.evaluation.fitting import Lesson, blurred, descend, fit, summed_loss, untrained
from wordqe.workers.labels.judge.contrast import IS_NUMBER, LISTED, OF_A_TOPIC
from wordqe.workers.labels.judge.networks import DEPTH, HARM, log_odds

from .sets import folds

ENCODERS = ("XLM-R", "XLM-R", "MiniLM")  # in the shares in which they are drawn
# How often each set is drawn.
TAGGED = {"mlqe et-en": 1.2, "ted en-de": 1.5, "ted zh-en": 1.5}
TAGGED |= {"news20 en-de": 4, "news20 zh-en": 2.5, "news21 en-de": 0.7, "news21 zh-en": 0.7}
_EDITED, _WEAK = 5, {"mlqe et-en": 0.3, "ted en-de": 0.5}
PLANTED = {"planted en-de": 3, "planted zh-en": 3, "planted et-en": 1.5}
GRADED = {"news20 en-de": 1, "news20 zh-en": 1, "news21 en-de": 0.5, "news21 zh-en": 0.5}
UNGRADED = {"mlqe et-en": 1, "ted en-de": 0.5, "ted zh-en": 0.5}
# To miss a changed meaning costs this many times as much as to doubt a sound word.
_MISS, _MISSED_NUMBER = 12, 60
_STEEPNESS = 3
# The shares of rows that teach the networks to do without the list of opposites, and without any list.
_NO_OPPOSITES, _NO_LISTS = 0.5, 0.15


def parameters(sets, held=None):
    """`held` is the third of each scored set to leave out."""
    return tags(sets, held, harm(sets, held))


def lessons(sets, weights, held):
    for name, weight in weights.items():
        one = sets(name, ENCODERS)
        # TED's two or three talks are too few to show a pair's level.
        yield Lesson(one.lesson(ENCODERS), folds(name, one.sentences) != held, weight, not name.startswith("ted"))


def tags(sets, held, start):
    fitted = fit([*lessons(sets, TAGGED, held), *weakly_seen(sets, held), unreferenced(sets)], start)
    # Each year's raters had another strictness, so no level is these pairs' own.
    return {name: tensor for name, tensor in fitted.items() if name not in ("pair en-de", "pair zh-en")}


def weakly_seen(sets, held):
    """Under a first layer, whose vectors tell little but a word's place, the networks learn to trust the spelling."""
    for lesson, name in zip(lessons(sets, _WEAK, held), _WEAK, strict=True):
        examples = copy(lesson.examples)
        examples.views = [sets(name, ["weak"]).views["weak"]]
        yield replace(lesson, examples=examples)


def unreferenced(sets):
    """Tags that have no independent reference teach only the probe: all their evidence is at its mean."""
    one, usual = sets("edited et-en", ["XLM-R"]), sets("mlqe et-en", ["XLM-R"]).views["XLM-R"].evidence
    view = one.views["XLM-R"]
    one.examples.views = [view._replace(evidence=usual.float().mean(0).half().expand_as(view.evidence))]
    return Lesson(one.examples, folds("edited", one.sentences) < 0, _EDITED)


def harm(sets, held):
    planted, graded, ungraded = ([*lessons(sets, each, held)] for each in (PLANTED, GRADED, UNGRADED))
    generator = torch.Generator().manual_seed(1)

    def loss(parameters, lesson, batch):
        (view, places, real), chance = batch, torch.rand(len(batch.real), 1, 1, generator=generator)
        evidence, ok = view.evidence[places], lesson.examples.ok[places]
        evidence[..., -OF_A_TOPIC:] *= chance > _NO_OPPOSITES
        evidence[..., -LISTED:] *= chance > _NO_LISTS
        harmless, minor = log_odds(parameters, blurred(evidence, parameters, generator), real).unbind(3)
        if any(lesson is each for each in planted):
            miss = torch.where(evidence[..., IS_NUMBER] > 0, _MISSED_NUMBER, _MISS)
            return summed_loss(harmless, ok, real * (ok + miss * (1 - ok)))
        # A word that every rater accepts shows a harmless difference.
        accepted = summed_loss(harmless, ok, real * (ok == 1))
        severity = summed_loss(minor, lesson.examples.minor[places] / (1 - ok).clamp(min=1e-6), real * (1 - ok))
        return accepted + severity * any(lesson is each for each in graded)

    fitted = descend(untrained(planted, 2, generator), planted + graded + ungraded, loss, 1500, 5e-3)
    # Faint doubts, on words that are nearly all sound, would only blur what the other networks say.
    steeper = torch.tensor([_STEEPNESS, 1])
    fitted |= {name: fitted[name] * steeper for name in (f"weight{DEPTH + 1}", f"bias{DEPTH + 1}")}
    return {HARM + name: tensor for name, tensor in fitted.items()}
