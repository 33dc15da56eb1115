"""The stages of a shard against the libraries that define them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import ot
import pyarrow as pa
import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

from tests import tiny
from tests.settings import tiny_settings
from wordqe.schemas.columns import DATA, REJECTS, STAGED
from wordqe.schemas.settings import Model
from wordqe.workers import pool
from wordqe.workers.joint import Joiner
from wordqe.workers.shard import ShardWorker


def staged(pairs):
    rows = [{"id": f"r{n}", "input": "x", "line": n, "src": s, "ref": r} for n, (s, r) in enumerate(pairs, 1)]
    return pa.Table.from_pylist(rows, STAGED)


@pytest.fixture(scope="module")
def worker():
    worker = ShardWorker()
    yield worker
    worker.close()


def test_every_row_comes_back_once_and_in_order(worker):
    pairs = tiny.pairs(40)
    pairs[3] = "today my old dog often sees two small books.", "Garten."
    pairs[9] = "dog " * 300, "Hund"
    pairs[12] = "my dog.", "Hund " * 300
    shares = []
    result = worker.process(staged(pairs), tiny_settings(), shares.append)
    assert (result.data.schema, result.rejects.schema) == (DATA, REJECTS)
    kept, rejected = result.data["line"].to_pylist(), result.rejects["line"].to_pylist()
    assert sorted(kept + rejected) == list(range(1, 41))
    assert (kept, rejected) == (sorted(kept), sorted(rejected))
    assert len(kept) >= 33
    reasons = dict(zip(rejected, result.rejects["reason"].to_pylist(), strict=True))
    assert (reasons[4], reasons[10], reasons[13]) == ("low_similarity", "too_long", "too_long")
    for row in result.data.to_pylist():
        assert (row["src"], row["ref"]) == pairs[row["line"] - 1]
        assert [row["mt"][span["start"] : span["stop"]] for span in row["mt_spans"]] == row["mt_words"]
        lengths = {len(row[name]) for name in ("mt_words", "ot_soft", "ot_ok", "ot_ref_index", "ter_ok")}
        assert lengths == {len(row["ter_gap_ok"]) - 1}
        assert row["ot_ok"] == [soft > 0.37 for soft in row["ot_soft"]]
    assert shares == sorted(shares)
    assert shares[-1] == 1


@pytest.mark.parametrize("pairs", [[], [("dog " * 300, "Hund")]])
def test_a_shard_may_keep_nothing(worker, pairs):
    result = worker.process(staged(pairs), tiny_settings())
    assert (len(result.data), len(result.rejects)) == (0, len(pairs))


def test_a_row_too_long_for_the_encoder_is_rejected_whole(worker):
    pairs = [("my dog.", "Hund " * 600), ("my dog.", "mein Hund.")]
    result = worker.process(staged(pairs), tiny_settings(similarity=None))
    assert result.rejects.select(["reason", "ref"]).to_pylist() == [{"reason": "too_long", "ref": pairs[0][1]}]
    assert result.data["similarity"].to_pylist() == [None]


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_similarity_is_that_of_sentence_transformers(worker, tiny_labse, tmp_path, pooling):
    model = SentenceTransformer(str(tiny_labse), device="cpu")
    model[1].pooling_mode = pooling
    model.save(str(tmp_path), create_model_card=False)
    sources, references = map(list, zip(*tiny.pairs(50), strict=True))
    references[::2] = references[::2][::-1]
    expected = (model.encode(sources) * model.encode(references)).sum(1)
    settings = tiny_settings(similarity=Model(name=str(tmp_path)))
    np.testing.assert_allclose(worker.similarity(sources, references, settings), expected, atol=1e-4)


@pytest.mark.parametrize(("layer", "mass"), [(0, 0.02), (8, 0.02), (3, 0.6)])
def test_soft_labels_follow_the_recipe(worker, tiny_encoder, layer, mass):
    tokenizer, model = AutoTokenizer.from_pretrained(tiny_encoder), AutoModel.from_pretrained(tiny_encoder)
    pairs = [(a, b) for (a, _), (_, b) in zip(tiny.pairs(12, seed=1), tiny.pairs(12, seed=2), strict=True)]
    rows = worker.process(staged(pairs), tiny_settings(similarity=None, layer=layer, mass=mass)).data.to_pylist()
    assert len(rows) >= 10

    def scaled(x):
        return (x - x.min() + 1e-10) / (x.max() - x.min() + 1e-10)

    for row in rows:
        ids, spans = [tokenizer.cls_token_id], {"mt": [], "src": [], "ref": []}
        for side, found in spans.items():
            for word in row[f"{side}_words"]:
                pieces = tokenizer.encode(word, add_special_tokens=False)
                found.append(slice(len(ids), len(ids) + len(pieces)))
                ids += pieces
            ids.append(tokenizer.sep_token_id)
        with torch.no_grad():
            hidden = model(torch.tensor([ids]), output_hidden_states=True).hidden_states[layer][0].double()
        mt, ref = (np.stack([hidden[span].mean(0) for span in spans[side]]) for side in ("mt", "ref"))
        cost = 1 - scaled(1 - ot.dist(mt, ref, "cosine"))
        plan = ot.partial.entropic_partial_wasserstein(
            ot.unif(len(mt)), ot.unif(len(ref)), cost, 0.1, mass, numItermax=20_000
        )
        np.testing.assert_allclose(row["ot_soft"], scaled(plan).max(1), atol=1e-3)
        np.testing.assert_allclose(plan[range(len(mt)), row["ot_ref_index"]], plan.max(1), rtol=1e-3)


def test_the_encoder_sees_text_as_text_and_every_word_gets_a_subword():
    join = Joiner(tiny_settings())
    joint = join(["</s>", "\u200b"], ["<pad>", "＜/s＞"], ["<s>"])
    assert [token for token in joint.ids if token in join.subwords.control] == [join.first, *[join.separator] * 3]
    assert min(joint.mt_pieces) == 1


def test_the_bare_space_is_dropped_only_where_words_have_no_spaces():
    assert Joiner(tiny_settings(tgt_lang="zh"))(["猫"], ["cat"], ["狗"]).mt_pieces == [1]
    assert Joiner(tiny_settings(tgt_lang="de"))(["猫"], ["cat"], ["狗"]).mt_pieces == [2]


def test_shards_in_flight_together_with_child_processes_give_the_same_rows(worker, monkeypatch):
    settings, shards = tiny_settings(), [staged(tiny.pairs(40, seed)) for seed in range(3)]
    expected = [worker.process(shard, settings).data for shard in shards]
    monkeypatch.setattr(pool, "_CHUNK_ROWS", 15)
    monkeypatch.setattr(worker.pool, "processes", worker.pool.processes or 1)
    with ThreadPoolExecutor(3) as lanes:
        assert [result.data for result in lanes.map(worker.process, shards, [settings] * 3)] == expected
    assert worker.pool._executor is not None
