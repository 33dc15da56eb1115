"""`--generate sample`, alone and beside beam search, on a GPU where there is one."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.stats import chisquare

from tests.settings import tiny_settings
from tests.workers.translation.test_decoder import agreement, search, sentences
from wordqe.workers.nn.device import best_device
from wordqe.workers.translation.prompts import prompt_for
from wordqe.workers.translation.sampling import drawn, kinds_and_seeds
from wordqe.workers.translation.translator import Translator

CHANCES = np.array([0.5, 0.25, 0.15, 0.07, 0.03])


def draws(seeds, positions, order=slice(None)):
    log_probs = torch.tensor(np.log(CHANCES[order]), dtype=torch.float32).expand(len(seeds), -1)
    tokens = torch.tensor(np.arange(5)[order].copy(), dtype=torch.int32).expand_as(log_probs)
    kept = drawn(*(each.to(best_device()) for each in (log_probs, tokens, seeds, positions))).cpu() > -torch.inf
    assert (kept.sum(1) == 1).all()
    return tokens[kept].numpy()


def test_tokens_are_drawn_by_their_probability_and_anew_at_each_position():
    seeds = torch.tensor(kinds_and_seeds(pa.array(map(str, range(20_000))), [("sample", 1)])[1])
    first, second = (draws(seeds, torch.full_like(seeds, position)) for position in (0, 1))
    assert chisquare(np.bincount(5 * first + second), len(seeds) * np.outer(CHANCES, CHANCES).ravel()).pvalue > 0.001
    assert (draws(seeds, 0 * seeds, [3, 1, 4, 0, 2]) == first).all()


def test_a_row_without_a_seed_or_without_numbers_stays_as_it_is():
    log_probs = torch.tensor([[-1, -2], [torch.nan, torch.nan]])
    found = drawn(log_probs, torch.tensor([[0, 1]] * 2), torch.tensor([0, 7]), torch.tensor([0, 0]))
    torch.testing.assert_close(found, log_probs, equal_nan=True)


@pytest.fixture(scope="module")
def sampled():
    return search(sentences(300), tiny_settings(generate="sample"))


def test_a_sample_differs_from_the_search_and_depends_on_no_batch(sampled):
    settings = tiny_settings(generate="sample")
    assert 0.3 < agreement(sampled, search(sentences(300), tiny_settings(beam=1))) < 0.97
    translator = Translator(settings, best_device())
    translator.decoder.most_slots = 7
    assert agreement(search(sentences(300)[:100:-1], settings, translator), sampled[:100:-1]) >= 0.99


def test_a_mixture_gives_each_source_what_its_kind_alone_would(sampled):
    settings = tiny_settings(generate={"beam": 3, "sample": 1})
    rows = pa.table({"source_ids": pa.array(prompt_for(settings).encode(sentences(300)), pa.list_(pa.int32()))})
    mixed = Translator(settings, best_device())(rows, settings).to_pylist()
    alone = {"./m2m100 beam 5": search(sentences(300), tiny_settings()), "./m2m100 sample": sampled}
    assert 50 < Counter(row["system"] for row in mixed)["./m2m100 sample"] < 100
    expected = [alone[row["system"]][at] for at, row in enumerate(mixed)]
    assert agreement([row["output_ids"] for row in mixed], expected) >= 0.99
