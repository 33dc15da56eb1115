"""`ok_prob` is on an absolute scale, whatever the encoder, and a row's doesn't depend on its batch."""

import csv

import numpy as np
import pyarrow as pa
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from transformers import AutoModel

from tests import rig, tiny
from tests.settings import tiny_settings
from wordqe.schemas.settings import Model
from wordqe.workers.labels.joint import joiner_for
from wordqe.workers.labels.judge.networks import pool_references
from wordqe.workers.labels.judge.surface import SURFACE_WIDTH
from wordqe.workers.labels.splitting import split_words
from wordqe.workers.shard import ShardWorker

# Model-written. Each has a source, a sound translation, and another as the reference.
SENTENCES = [
    (
        "The train to the coast leaves at seven, so we should get up early.",
        "Der Zug zur Küste fährt um sieben, also sollten wir früh aufstehen.",
        "Da der Zug an die Küste um sieben Uhr abfährt, sollten wir zeitig aufstehen.",
    ),
    (
        "Heavy rain destroyed most of the wheat in the north of the country.",
        "Starker Regen zerstörte den größten Teil des Weizens im Norden des Landes.",
        "Heftige Regenfälle haben im Norden des Landes den meisten Weizen vernichtet.",
    ),
    (
        "My sister has played the violin since she was a child.",
        "Meine Schwester spielt Geige, seit sie ein Kind war.",
        "Meine Schwester spielt schon seit ihrer Kindheit Violine.",
    ),
]
WRONG = [(src, SENTENCES[at - 1][1], ref) for at, (src, _, ref) in enumerate(SENTENCES)]
MBERT, XLMR = "google-bert/bert-base-multilingual-cased", "FacebookAI/xlm-roberta-base"


def needs(model):
    return pytest.mark.skipif(
        not try_to_load_from_cache(model, "model.safetensors"), reason=f"{model} is not downloaded"
    )


def labelled(worker, triples, settings, **more):
    src, mt, ref = zip(*triples, strict=True)
    origin = {"id": [*map(str, range(len(src)))], "input": ["x"] * len(src), "line": range(len(src))}
    return worker.process(pa.table({**origin, "src": src, "mt": mt, "ref": ref, **more}), settings).data.to_pylist()


@pytest.fixture(scope="module")
def worker():
    return ShardWorker()


@pytest.fixture(scope="module")
def settings():
    return tiny_settings(translator=None, similarity=None)


@needs(MBERT)
@pytest.mark.parametrize("source", ["en", "fr"], ids=["a fitted pair", "another pair"])
@pytest.mark.slow
def test_a_wholly_wrong_translation_is_low_throughout_under_an_encoder_not_fitted_on(worker, settings, source):
    settings = settings.model_copy(update={"encoder": Model(name=MBERT), "src_lang": source})
    for row in labelled(worker, WRONG, settings):
        assert max(row["ok_prob"]) < 0.3
        assert max(row["ot_soft"]) == 1
    assert min(np.mean(row["ok_prob"]) for row in labelled(worker, SENTENCES, settings)) > 0.7


@pytest.mark.slow
def test_the_ends_of_the_scale_stay_apart_even_under_random_vectors(worker, settings):
    same = [(src, ref, ref) for src, _, ref in SENTENCES]
    assert max(np.mean(row["ok_prob"]) for row in labelled(worker, WRONG, settings)) < 0.5
    assert min(min(row["ok_prob"]) for row in labelled(worker, same, settings)) > 0.5


@pytest.mark.parametrize("encoder", [pytest.param(name, marks=needs(name)) for name in (MBERT, XLMR)])
@pytest.mark.slow
def test_a_changed_meaning_is_a_major_error_in_that_word_alone(worker, settings, encoder):
    with (rig.ROOT / "tests/cases/labels/critical-errors.tsv").open(encoding="utf-8") as file:
        _, *cases = csv.reader(file, delimiter="\t")
    rows = labelled(worker, [case[:3] for case in cases], settings.model_copy(update={"encoder": Model(name=encoder)}))
    for (_, mt, _, wrong), row in zip(cases, rows, strict=True):
        assert [word for word, ok in zip(row["mt_words"], row["ok_prob"], strict=True) if ok <= 0.5] == [wrong]
        assert [(mt[one["start"] : one["stop"]], one["severity"]) for one in row["error_spans"]] == [(wrong, "major")]


@pytest.mark.parametrize(("wrong", "right"), [("20", "2"), ("2,5", "٢"), ("zwölf", "zwei")])
def test_another_number_is_caught_and_another_spelling_passes_under_any_encoder(worker, settings, wrong, right):
    text = "Nehmen Sie jeden Morgen {} mg mit Wasser ein."
    triples = [("Take 2 mg with water every morning.", text.format(each), text.format(2)) for each in (wrong, right)]
    changed, same = labelled(worker, triples, settings)
    assert changed["ok_prob"][4] < 0.5 < same["ok_prob"][4]
    assert changed["score"] < same["score"]


def test_a_fit_of_an_earlier_release_applies_and_catches_numbers_too(worker, settings):
    earlier = settings.model_copy(update={"judge": Model(name=str(rig.ROOT / "tests/earlier/0.2.0/judge"))})
    triples = [("Take 2 mg with water.", "Nehmen Sie 20 mg mit Wasser.", "Nehmen Sie 2 mg mit Wasser."), *WRONG]
    own, shipped = (labelled(worker, triples, each) for each in (earlier, settings))
    assert [chance > 0.5 for chance in own[0]["ok_prob"]] == [True, True, False, True, True, True, True]
    assert max(np.mean(row["ok_prob"]) for row in own[1:]) < 0.5
    assert own[1]["ok_prob"] != pytest.approx(shipped[1]["ok_prob"], abs=0.01)


def test_padding_and_neighbouring_rows_change_nothing(worker, settings):
    pairs = tiny.pairs(12)
    triples = [(src, pairs[at - at % 2][1], ref) for at, (src, ref) in enumerate(pairs)] + [("dog", "Hund", "Katze")]
    together = labelled(worker, triples, settings)
    for triple, row in zip(triples, together, strict=True):
        assert labelled(worker, [triple], settings)[0]["ok_prob"] == pytest.approx(row["ok_prob"], abs=1e-4)


def test_a_further_reference_that_agrees_raises_only_ok_prob_and_the_score(worker, settings):
    further = [[SENTENCES[0][1]], [], ["", "x" * 600]]
    before, after = labelled(worker, SENTENCES, settings), labelled(worker, SENTENCES, settings, further_refs=further)
    assert np.mean(after[0].pop("ok_prob")) > np.mean(before[0].pop("ok_prob")) + 0.1
    assert after[0].pop("score") > before[0].pop("score")
    del after[0]["error_spans"], before[0]["error_spans"]
    assert after == before


def test_references_are_pooled_in_log_odds():
    first, further = (pa.array(each, pa.list_(pa.float32())) for each in ([[0.5], [0.1, 0.9]], [[0.9, 0.9]]))
    pooled = [pool_references(first, further, np.array([1]), gain).flatten().to_pylist() for gain in (0, 0.5, 1)]
    np.testing.assert_allclose(pooled, [[0.5, 0.5, 0.9], [0.5, 0.75, 0.9], [0.5, 0.9, 0.9]], atol=1e-6)


def test_surface_features(settings):
    rows = pa.table(
        {"src": ["x", "Anna sees 2 dogs"], "mt": ["y", "Anna sieht sieht Hunde ,"], "ref": ["z", "anna sieht Hund"]}
    )
    found = split_words(rows, settings.model_copy(update={"pretokenized": True}))["surface"][1].as_py()
    exact, share, left, right, like_ref, _, copied, _, repeated, punctuation = np.reshape(found, (5, SURFACE_WIDTH)).T[
        :10
    ]
    assert (exact.tolist(), share.tolist()) == ([0, 1, 1, 0, 0], [1, 0.5, 0.5, 0, 0])
    assert (left.tolist(), right.tolist()) == ([1, 1, 0, 0, 0], [1, 0, 0, 0, 0])
    # ^hu hun und, of those and nde de$ nd$.
    assert like_ref[3] == 0.5
    assert [each.nonzero()[0].tolist() for each in (copied, repeated, punctuation)] == [[0], [2], [4]]


@pytest.mark.parametrize("order", ["src-ref-mt", "ref-mt-src"])
def test_one_pass_gives_each_layer_in_any_order(worker, settings, tiny_encoder, order):
    settings = settings.model_copy(update={"order": order})
    rows = split_words(pa.table([*zip(*SENTENCES, strict=True)], ["src", "mt", "ref"]), settings)
    vectors, row = worker.labeller(settings).encoder(rows, order, [0, 3, 8]), rows.to_pylist()[2]
    join, ids, spans = joiner_for(settings), [0], {}
    for side in order.split("-"):
        for word in row[f"{side}_words"]:
            spans.setdefault(side, []).append(slice(len(ids), len(ids := ids + join.subwords.of_word(word, True))))
        ids.append(join.separator)
    with torch.no_grad():
        states = AutoModel.from_pretrained(tiny_encoder)(torch.tensor([ids]), output_hidden_states=True).hidden_states
    for layer in (0, 3, 8):
        expected = [states[layer][0, span].mean(0) for side in ("mt", "src", "ref") for span in spans[side]]
        torch.testing.assert_close(
            vectors.layers[layer][2][vectors.real[2]].cpu(), torch.stack(expected), atol=1e-3, rtol=0
        )
