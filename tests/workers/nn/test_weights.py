"""Checkpoints that transformers or sentence-transformers would complete in silence."""

import gc
import json
import shutil
import weakref

import pyarrow as pa
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests import tiny
from tests.settings import tiny_settings
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.settings import Model
from wordqe.training.model.estimator import Estimator
from wordqe.workers.nn import architectures, hub
from wordqe.workers.nn.batches import Packed
from wordqe.workers.nn.linear import Arithmetic
from wordqe.workers.shard import ShardWorker


def changed(original, tmp_path, change, file="model.safetensors"):
    folder = shutil.copytree(original, tmp_path / "model")
    change(weights := load_file(original / file))
    with safe_open(original / file, "pt") as opened:
        save_file(weights, folder / file, opened.metadata())
    return Model(name=str(folder))


def translator(model):
    return hub.weights("AutoModelForSeq2SeqLM", model)


@pytest.mark.parametrize(
    ("architecture", "lacking"),
    [("t5-gated", "lm_head.weight"), ("t5-gated", "shared.weight"), ("marian", "final_logits_bias")],
)
def test_a_missing_output_layer_is_refused(architecture, lacking, tmp_path):
    model = changed(tiny.checkpoint(architecture), tmp_path, lambda weights: weights.pop(lacking))
    with pytest.raises(WordqeError, match=f"lacks 1 weights, such as {lacking}"):
        translator(model)


@pytest.mark.parametrize("architecture", ["t5", "m2m100", "marian", "mbart"])
def test_an_untied_model_must_have_its_output_layer(architecture, tmp_path):
    folder = shutil.copytree(tiny.checkpoint(architecture), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    with pytest.raises(WordqeError, match="lacks"):
        translator(Model(name=str(folder)))


@pytest.mark.parametrize("architecture", ["t5", "m2m100", "marian", "bart"])
def test_a_tied_output_layer_must_equal_the_embeddings(architecture, tmp_path):
    def with_layer(factor):
        def add(weights):
            weights["lm_head.weight"] = (
                factor * weights["shared.weight" if architecture == "t5" else "model.shared.weight"]
            )

        return changed(tiny.checkpoint(architecture), tmp_path / str(factor), add)

    translator(with_layer(1))
    with pytest.raises(WordqeError, match="output layer differs"):
        translator(with_layer(2))


def test_a_tied_model_in_the_old_format_is_read_once(tmp_path, monkeypatch):
    folder = shutil.copytree(tiny.checkpoint("m2m100"), tmp_path / "model")
    weights, read, load = load_file(folder / "model.safetensors"), [], torch.load
    (folder / "model.safetensors").unlink()
    torch.save(weights, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    monkeypatch.setattr(torch, "load", lambda file, **options: read.append(file) or load(file, **options))
    assert translator(Model(name=str(folder))).lm_head.weight.equal(weights["model.shared.weight"])
    assert len(read) == 1


def test_an_untied_t5_that_was_saved_again_keeps_its_output_layer(tmp_path):
    (network := translator(Model(name=str(tiny.checkpoint("t5-gated"))))).save_pretrained(tmp_path)
    again = translator(Model(name=str(tmp_path)))
    assert again.lm_head.weight.equal(network.lm_head.weight)
    assert not again.config.scale_decoder_outputs


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_embeddings_that_stay_in_their_file_give_the_same_states_as_a_copy(dtype):
    network = hub.weights("AutoModel", Model(name=str(tiny.checkpoint("encoder"))), add_pooling_layer=False)
    table, arithmetic = network.get_input_embeddings(), Arithmetic(torch.device("cpu"), dtype)
    batch = Packed.of(pa.array([[0, 7, 9, 2], [0, 30, 2]]), arithmetic.device)
    with torch.inference_mode():
        mapped = architectures.encoder(network, arithmetic)
        table.is_mapped = False
        copied = architectures.encoder(network, arithmetic)
        assert mapped.encode(batch).equal(copied.encode(batch))
    assert mapped.embeddings.data_ptr() == table.weight.data_ptr() != copied.embeddings.data_ptr()


@pytest.mark.parametrize("stage", ["scorer", "translator", "labeller"])
def test_the_librarys_copy_of_the_weights_is_freed_without_the_collector(stage, monkeypatch, request):
    settings, loaded, weights = tiny_settings(), weakref.WeakSet(), hub.weights
    # The first load imports modules, whose short-lived cycles hold the callers' frames.
    getattr(ShardWorker(), stage)(settings)

    def watched(*arguments, **options):
        loaded.update((network := weights(*arguments, **options)).modules())
        calls.append(len(loaded))
        return network

    calls = []
    monkeypatch.setattr(hub, "weights", watched)
    request.addfinalizer(gc.enable)
    gc.disable()
    held = getattr(ShardWorker(), stage)(settings)
    assert (bool(held), len(calls), len(loaded)) == (True, 1, 0)


def test_a_sentence_model_must_have_its_modules_whole(tiny_labse, tmp_path):
    models = [changed(tiny_labse, tmp_path, lambda weights: weights.pop("linear.bias"), "2_Dense/model.safetensors")]
    for number, file in enumerate(["2_Dense/model.safetensors", "2_Dense/config.json", "1_Pooling/config.json"]):
        (shutil.copytree(tiny_labse, folder := tmp_path / str(number)) / file).unlink()
        models.append(Model(name=str(folder)))
    for model in models:
        with pytest.raises(WordqeError, match="can't load this model"):
            ShardWorker().scorer(tiny_settings(similarity=model))


@pytest.mark.parametrize("head", ["tags", "majors", "scores"])
def test_a_trained_model_must_have_the_heads_that_it_has_learnt(tagger, tmp_path, head):
    estimator = Estimator(Model(name=str(tagger)))
    estimator.save(whole := tmp_path / "whole", estimator.traits.model_copy(update={"majors": True, "scores": True}))
    with pytest.raises(WordqeError, match=f'Missing key.*"{head}.bias"'):
        Estimator(changed(whole, tmp_path, lambda weights: weights.pop(f"wordqe.{head}.bias")))
