"""Our beam search against transformers' `generate`, on a GPU where there is one."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from tests import tiny
from tests.settings import tiny_settings
from wordqe.workers.nn.device import best_device, best_precision
from wordqe.workers.nn.layers import Stack
from wordqe.workers.translation import decoder as decoding
from wordqe.workers.translation.prompts import prompt_for
from wordqe.workers.translation.steps import Steps
from wordqe.workers.translation.translator import Translator

CODES = {"m2m100": "en __de__", "nllb": "eng_Latn deu_Latn", "mbart": "en_XX de_DE", "mbart50": "en_XX de_DE"}


def sentences(count):
    """Half are out of order, which leaves the models unsure and makes the search matter."""
    texts = [english for english, _ in tiny.pairs(count, seed=1)]
    return [" ".join(text.split()[::-1]) if index % 2 else text for index, text in enumerate(texts)]


def generate(architecture, texts, beam=5, max_tokens=40):
    """What transformers makes of the texts, prompted as its own documentation says."""
    folder = tiny.checkpoint(architecture)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
    options, forced = {}, int(architecture in ("m2m100", "nllb", "mbart50", "bart"))
    if architecture in CODES:
        tokenizer.src_lang, target = CODES[architecture].split()
        options = {
            "forced_bos_token_id" if forced else "decoder_start_token_id": tokenizer.convert_tokens_to_ids(target)
        }
    prefix = tiny.T5_PREFIX if architecture.startswith("t5") else ""
    batch = tokenizer([prefix + text for text in texts], padding=True, return_tensors="pt").to(best_device())
    model.generation_config.forced_eos_token_id = None  # We report a cut sentence rather than end it.
    outputs = model.to(best_device()).generate(
        **batch, **options, num_beams=beam, early_stopping=True, max_new_tokens=forced + max_tokens + 1
    )
    eos, rows = tokenizer.eos_token_id, outputs[:, 1 + forced :].tolist()
    return [row[: row.index(eos) + 1] if eos in row else row for row in rows]


def search(texts, settings, translator=None):
    rows = pa.table({"source_ids": pa.array(prompt_for(settings).encode(texts), pa.list_(pa.int32()))})
    return (translator or Translator(settings, best_device()))(rows, settings)["output_ids"].to_pylist()


def agreement(ours, theirs):
    return np.mean([a == b for a, b in zip(ours, theirs, strict=True)])


@pytest.fixture(scope="module")
def reference():
    return generate("m2m100", sentences(500))


def test_m2m100_matches_generate(reference):
    eos = prompt_for(tiny_settings()).eos
    assert all(output[-1] == eos for output in reference)
    assert len({len(output) for output in reference}) > 10
    assert agreement(search(sentences(500), tiny_settings(max_tokens=40)), reference) >= 0.995


@pytest.mark.parametrize("precision", sorted({best_precision(), "bf16", "fp16"} - {"fp32"}))
@pytest.mark.slow
def test_half_precision_mostly_matches_generate_in_fp32(reference, precision):
    assert agreement(search(sentences(500), tiny_settings(max_tokens=40, precision=precision)), reference) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES[1:])
def test_other_architectures_match_generate(architecture):
    texts = sentences(60)
    ours = search(texts, tiny_settings(architecture, max_tokens=40))
    assert ours == generate(architecture, texts)
    assert len({tuple(output) for output in ours}) > 20


@pytest.mark.slow
@pytest.mark.parametrize(("beam", "max_tokens"), [(1, 40), (2, 40), (15, 40), (5, 9)])
def test_other_beams_and_limits_match_generate(beam, max_tokens):
    texts = [text for text in sentences(60) if len(text.split()) < 1.4 * max_tokens]
    assert search(texts, tiny_settings(beam=beam, max_tokens=max_tokens)) == generate("m2m100", texts, beam, max_tokens)


def test_slots_are_reused_and_outlive_a_call(reference):
    settings = tiny_settings(max_tokens=40)
    translator = Translator(settings, best_device())
    translator.decoder.most_slots, translator.decoder.budget.tokens = 7, 20
    assert search([], settings, translator) == []
    for part in slice(0, 1), slice(1, 60), slice(60, 63):
        assert search(sentences(500)[part], settings, translator) == reference[part]


@pytest.mark.parametrize("method", ["encode", "decode"])
def test_running_out_of_memory_shrinks_the_batch_and_goes_on(reference, monkeypatch, method):
    original, calls = getattr(Stack, method), []

    def scarce(self, *arguments):
        calls.append(1)
        if len(calls) in (2, 12) and not (best_device().type == "cuda" and torch.cuda.is_current_stream_capturing()):
            raise torch.OutOfMemoryError
        return original(self, *arguments)

    monkeypatch.setattr(Stack, method, scarce)
    monkeypatch.setitem(decoding._MOST_SLOTS, best_device().type, 32)
    settings = tiny_settings(max_tokens=40)
    translator = Translator(settings, best_device())
    budget = translator.decoder.budget.tokens
    assert search(sentences(500)[:100], settings, translator) == reference[:100]
    assert translator.decoder.budget.tokens < budget if method == "encode" else translator.decoder.most_slots < 32


def test_scores_that_are_not_numbers_end_only_their_own_sentence(reference, monkeypatch):
    monkeypatch.setitem(decoding._MOST_SLOTS, best_device().type, 4)
    settings, texts = tiny_settings(max_tokens=40), sentences(500)[:40]
    translator, sources = Translator(settings, best_device()), prompt_for(settings).encode(texts)
    encoder, token = translator.decoder.network.encoder, prompt_for(settings).subwords(["dog"])[0][-1]
    with torch.inference_mode():
        object.__setattr__(encoder, "embeddings", encoder.embeddings.clone())
        encoder.embeddings[token] = torch.inf
    expected = [None if token in source else one for source, one in zip(sources, reference, strict=False)]
    assert 0 < expected.count(None) < 30
    assert search(texts, settings, translator) == expected


def test_approximate_mode_sends_fewer_rows_and_translates_alike(monkeypatch):
    texts, live = [english for english, _ in tiny.pairs(100, seed=2)], []
    original = Steps.start
    monkeypatch.setattr(Steps, "start", lambda self, count, look: live.append(count) or original(self, count, look))
    exact, exact_rows = search(texts, tiny_settings()), sum(live)
    assert agreement(search(texts, tiny_settings(approximate=True)), exact) >= 0.9
    assert sum(live) - exact_rows < exact_rows / 2


def encoded(texts, settings):
    return pa.array(prompt_for(settings).encode(texts), pa.list_(pa.int32()))


@pytest.fixture
def admitted(monkeypatch):
    """The slots that sentences have been given."""
    given, admit = [], Steps.admit
    monkeypatch.setattr(Steps, "admit", lambda self, slots, *rest: given.extend(slots) or admit(self, slots, *rest))
    return given


@pytest.mark.parametrize("first_fails", [False, True])
def test_a_later_call_joins_the_search_of_an_earlier_one(reference, admitted, first_fails):
    settings, texts, later, seen = tiny_settings(max_tokens=40), sentences(500), [], []
    decoder, prefix = Translator(settings, best_device()).decoder, prompt_for(settings).prefix
    decoder.most_slots = 8

    def call(part, progress=None):
        limits = np.full(len(texts[part]), 41)
        return decoder.search(encoded(texts[part], settings), prefix, limits, progress)[0].to_pylist()

    def watch(_):
        if not later:
            later.append(threads.submit(call, slice(20, 50)))
            while len(decoder._jobs) < 2:
                time.sleep(0.001)
        seen.append(len(admitted))
        if first_fails and seen[-1] > 20:
            raise InterruptedError

    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(call, slice(0, 20), watch)
        assert isinstance(first.exception(), InterruptedError) if first_fails else first.result() == reference[:20]
        assert later[0].result() == reference[20:50]
    assert seen[-1] > 20


def test_a_source_that_repeats_is_searched_once(reference, admitted):
    picks = [3, 0, 3, 1, 0, 3]
    texts = [sentences(500)[index] for index in picks]
    assert search(texts, tiny_settings(max_tokens=40)) == [reference[index] for index in picks]
    assert len(admitted) == 3


def test_a_search_stops_early_only_where_every_outcome_is_hopeless(reference, monkeypatch):
    monkeypatch.setattr(decoding, "_OVERDUE", 0)
    monkeypatch.setattr(decoding, "_LOOK_EVERY", 1)
    settings = tiny_settings(max_tokens=40)
    decoder, prompt = Translator(settings, best_device()).decoder, prompt_for(settings)
    spoilers = {ids[-1] for ids in prompt.subwords(["Hund", "oft", "rote", "Haus"])}

    def spoiled(output, source=None):
        return not spoilers.isdisjoint(output)

    sources = encoded(sentences(500)[:100], settings)
    found = decoder.search(sources, prompt.prefix, np.full(100, 41), None, spoiled)[0].to_pylist()
    assert [*map(spoiled, found)] == [*map(spoiled, reference[:100])]
    assert all(ours == whole for ours, whole in zip(found, reference, strict=False) if not spoiled(whole))
    assert sum(output[-1] != prompt.eos for output in found) > 3


def test_a_loop_is_cut_short_and_still_read_as_one():
    settings = tiny_settings(max_tokens=100)
    translator, prompt = Translator(settings, best_device()), prompt_for(settings)
    network, [source] = translator.decoder.network, prompt.encode(["my dog."])
    best_tokens, [[*_, word]] = network.best_tokens, prompt.subwords(["Hund"])

    def stuck(hidden, count):
        log_probs, tokens = best_tokens(hidden, count)
        return log_probs, tokens.fill_(word)

    object.__setattr__(network, "best_tokens", stuck)
    [output] = search(["my dog."], settings, translator)
    assert len(output) < 20
    assert prompt.read(output, source).fault == "mt_loop"
