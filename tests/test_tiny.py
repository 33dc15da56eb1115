"""The tiny checkpoints behave as the other tests assume."""

import numpy as np
import pytest
import torch
import transformers as hf

from tests import tiny

LANGUAGES = {"m2m100": ("en", "__de__"), "nllb": ("eng_Latn", "deu_Latn"), "mbart50": ("en_XX", "de_DE")}


def translate(folder, architecture, sources):
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    forced = {}
    if architecture in LANGUAGES:
        tokenizer.src_lang, target = LANGUAGES[architecture]
        forced = {"forced_bos_token_id": tokenizer.convert_tokens_to_ids(target)}
    prefix = tiny.T5_PREFIX if architecture.startswith("t5") else ""
    batch = tokenizer([prefix + source for source in sources], padding=True, return_tensors="pt")
    ids = hf.AutoModelForSeq2SeqLM.from_pretrained(folder).generate(**batch, **forced, num_beams=2, max_length=40)
    assert ids.shape[1] < 40, "a translation did not end by itself"
    return tokenizer.batch_decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_translators_end_by_themselves_and_follow_their_source(tiny_translator, architecture):
    sources, references = zip(*tiny.pairs(40, seed=1), strict=True)
    outputs = translate(tiny_translator(architecture), architecture, sources)
    assert len(set(outputs)) >= 30
    assert len({len(output.split()) for output in outputs}) >= 6
    if architecture == "m2m100":
        assert np.mean(np.array(outputs) == np.array(references)) >= 0.8


def test_gated_t5_keeps_its_own_output_matrix(tiny_translator):
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(tiny_translator("t5-gated"))
    assert not torch.equal(model.lm_head.weight, model.shared.weight)
    assert not model.config.scale_decoder_outputs


def test_encoder_drops_zero_width_words_as_xlmr_does(tiny_encoder):
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny_encoder)
    assert tokenizer.tokenize("\u200b") == []
    assert tokenizer.tokenize("猫") == ["▁", "猫"]


def test_labse_tells_translations_from_misaligned_pairs(tiny_labse):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(tiny_labse), device="cpu")
    english, german = (model.encode(list(side)) for side in zip(*tiny.pairs(200, seed=1), strict=True))
    assert (english * german).sum(1).min() > 0.8
    assert np.mean((english * np.roll(german, 1, axis=0)).sum(1) < 0.7) > 0.9
