"""Fits the shipped `ok_prob`: its networks for harm, on planted errors and severities, then those for people's tags."""

import numpy as np
import torch

from wordqe.workers.evaluation.fitting import Lesson, blurred, descend, fit, summed_loss, untrained
from wordqe.workers.labels.judge.contrast import LISTED, OF_A_TOPIC
from wordqe.workers.labels.judge.networks import DEPTH, HARM, log_odds

from .sets import folds

ENCODERS = ("XLM-R", "XLM-R", "MiniLM")  # in the shares in which they are drawn
# How often each set is drawn.
TAGGED = {"mlqe et-en": 1.5, "ted en-de": 1, "ted zh-en": 1, "news20 en-de": 3, "news20 zh-en": 2}
PLANTED = {"planted en-de": 3, "planted zh-en": 3}
RATED = {"news20 en-de": 1.5, "news20 zh-en": 1.5}
EDITED = ["edited et-en"]
# To miss a changed meaning costs this many times as much as to doubt a sound word.
_MISS = 12
_STEEPNESS = 3
# The shares of rows that teach the networks to do without the list of opposites, and without any list.
_NO_OPPOSITES, _NO_LISTS = 0.5, 0.15


def lessons(sets, weights, held=None):
    """`held` is the third to leave out."""
    for name, weight in weights.items():
        one = sets(name, ENCODERS)
        chosen = folds(name, one.sentences) != held
        # TED's two or three talks are too few to show a pair's level, and 2020's raters marked more than later ones.
        yield Lesson(one.lesson(ENCODERS), chosen, weight, not name.startswith("ted"))


def harm(sets):
    planted, rated = [*lessons(sets, PLANTED)], [*lessons(sets, RATED)]
    generator = torch.Generator().manual_seed(1)

    def loss(parameters, lesson, batch):
        (view, places, real), chance = batch, torch.rand(len(batch.real), 1, 1, generator=generator)
        evidence, ok = view.evidence[places], lesson.examples.ok[places]
        evidence[..., -OF_A_TOPIC:] *= chance > _NO_OPPOSITES
        evidence[..., -LISTED:] *= chance > _NO_LISTS
        harmless, minor = log_odds(parameters, blurred(evidence, parameters, generator), real).unbind(3)
        if any(lesson is each for each in planted):
            return summed_loss(harmless, ok, real * (ok + _MISS * (1 - ok)))
        # A word that every rater accepts shows a harmless difference.
        severity = summed_loss(minor, lesson.examples.minor[places] / (1 - ok).clamp(min=1e-6), real * (1 - ok))
        return severity + summed_loss(harmless, ok, real * (ok == 1))

    fitted = descend(untrained(planted, 2, generator), planted + rated, loss, 1200, 5e-3)
    # Faint doubts, on words that are nearly all sound, would only blur what the other networks say.
    steeper = torch.tensor([_STEEPNESS, 1])
    fitted |= {name: fitted[name] * steeper for name in (f"weight{DEPTH + 1}", f"bias{DEPTH + 1}")}
    return {HARM + name: tensor for name, tensor in fitted.items()}


def probe(sets):
    """Learns what XLM-R's vectors tell of a word with no reference at all, from far more tags than have one."""
    edited = [
        Lesson(sets(name, ["XLM-R"]).lesson(["XLM-R"]), np.ones(len(sets(name, []).sentences), bool)) for name in EDITED
    ]
    return {name: tensor for name, tensor in fit(edited, {}).items() if name.startswith("probe")}


def tags(sets, start, held=None):
    fitted = fit([*lessons(sets, TAGGED, held)], start)
    return {name: tensor for name, tensor in fitted.items() if name not in ("pair en-de", "pair zh-en")}
