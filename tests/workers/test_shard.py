"""The stages of a shard against the libraries that define them."""

import unicodedata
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
from wordqe.pipeline.output.commits import KINDS, committed_rows
from wordqe.pipeline.output.reopening import rejoined, restaged
from wordqe.schemas.columns import DATA, REJECTS, STAGED
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.manifest import Commit, Shard
from wordqe.schemas.settings import Model
from wordqe.workers.dataset import parts
from wordqe.workers.dataset.store import Store
from wordqe.workers.filtering.sentences import tokenizer_of
from wordqe.workers.labels.joint import Joiner
from wordqe.workers.shard import ShardWorker
from wordqe.workers.text import children
from wordqe.workers.translation.prompts import prompt_for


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
        assert bool(row["error_spans"]) == (min(row["ok_prob"]) <= 0.5)
        assert 0 <= row["score"] <= 1
        assert row["system"] == "./m2m100 beam 5"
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


@pytest.mark.slow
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


def joint_of(join, **words):
    made = join({side: pa.array([each]) for side, each in words.items()})
    return {name: column[0].as_py() for name, column in made.items()}


def test_the_encoder_sees_text_as_text_and_every_word_gets_a_subword():
    join = Joiner(tiny_settings())
    joint = joint_of(join, mt=["</s>", "\u200b"], src=["<pad>", "＜/s＞"], ref=["<s>"])
    controls = [token for token in joint["joint_ids"] if token in join.subwords.control]
    assert controls == [join.first, *[join.separator] * 3]
    assert min(joint["mt_pieces"]) == 1


@pytest.mark.parametrize(("language", "pieces"), [("zh", 1), ("de", 2)])
def test_the_bare_space_is_dropped_only_where_words_have_no_spaces(language, pieces):
    join = Joiner(tiny_settings(tgt_lang=language))
    assert joint_of(join, mt=["猫"], src=["cat"], ref=["狗"])["mt_pieces"] == [pieces]


@pytest.mark.slow
def test_shards_in_flight_together_with_child_processes_give_the_same_rows(worker, monkeypatch):
    settings, shards = tiny_settings(), [staged(tiny.pairs(40, seed)) for seed in range(3)]
    expected = [worker.process(shard, settings).data for shard in shards]
    monkeypatch.setattr(children, "_FEWEST_ROWS", 15)
    monkeypatch.setattr(worker.pool, "processes", worker.pool.processes or 1)
    with ThreadPoolExecutor(3) as lanes:
        assert [result.data for result in lanes.map(worker.process, shards, [settings] * 3)] == expected
    assert worker.pool._executor is not None


def poisoned(stage, word, precisions):
    """Makes one stage's model give NaN for rows that hold `word`, in these precisions."""
    worker, method = ShardWorker(), {"filter": "scorer", "translate": "translator", "label": "labeller"}[stage]
    for precision in precisions:
        settings = tiny_settings(precision=precision)
        model = getattr(worker, method)(settings)
        readers = {"filter": lambda one: tokenizer_of(one.similarity), "translate": prompt_for, "label": Joiner}
        subwords = readers[stage](settings).subwords
        stack = model.decoder.network.encoder if stage == "translate" else getattr(model, "encoder", model).stack
        with torch.inference_mode():
            object.__setattr__(stack, "embeddings", stack.embeddings.clone())
            stack.embeddings[subwords([word])[0][-1]] = torch.inf
    return worker


@pytest.mark.parametrize("stage", ["filter", "translate", "label"])
@pytest.mark.slow
def test_a_row_that_overflows_is_redone_in_fp32_and_rejected_only_if_that_fails(worker, stage):
    pairs, half = tiny.pairs(12), tiny_settings(precision="bf16", min_similarity=-1)
    pairs[4] = "my dog sees two books Z", "mein Hund sieht zwei Bücher Z"
    expected = worker.process(staged(pairs), half).data.to_pylist()
    [expected[4]] = worker.process(staged(pairs), tiny_settings(min_similarity=-1)).data[4:5].to_pylist()

    rows = poisoned(stage, "Z", ["bf16"]).process(staged(pairs), half).data.to_pylist()
    assert [(row["line"], row["mt"]) for row in rows] == [(row["line"], row["mt"]) for row in expected]
    assert len(rows) == 12
    for name in ("similarity", "ot_soft", "ok_prob"):
        np.testing.assert_allclose(rows[4][name], expected[4][name], atol=0.05)

    broken = poisoned(stage, "Z", ["bf16", "fp32"])
    result = broken.process(staged(pairs), half)
    assert result.rejects.select(["line", "reason"]).to_pylist() == [{"line": 5, "reason": "not_a_number"}]
    with pytest.raises(WordqeError, match="12 of 12 rows, even in fp32; its weights are damaged"):
        broken.process(staged([pairs[4]] * 12), half)


def test_canonically_equal_text_gets_equal_labels_and_stays_as_it_came(worker):
    texts = {
        "src": "a tired café, 한국어",
        "mt": "müder Äpfel ≠ große Stühle がぎ.",
        "ref": "müder Bücher ≠ Stühle がぎ.",
    }
    spellings = [texts, *(texts | {name: unicodedata.normalize("NFD", texts[name])} for name in texts)]
    rows = pa.Table.from_pylist([{"id": "", "input": "", "line": 1, **one} for one in spellings])
    first, *others = worker.process(rows, tiny_settings(translator=None, min_similarity=-1)).data.to_pylist()
    assert first["ter_ok"][:3] == [True, False, True]
    for row, spelling in zip(others, spellings[1:], strict=True):
        assert {name: row[name] for name in texts} == spelling != texts
        assert [row["mt"][span["start"] : span["stop"]] for span in row["mt_spans"]] == row["mt_words"]
        assert [unicodedata.normalize("NFC", word) for word in row["mt_words"]] == first["mt_words"]
        for name in ("similarity", "ot_soft", "ot_ok", "ot_ref_index", "ter_ok", "ter_gap_ok", "ok_prob"):
            np.testing.assert_allclose(row[name], first[name], atol=1e-5)


def test_a_found_threshold_passes_references_that_it_was_not_found_from(worker):
    settings = tiny_settings(translator=None, similarity=None, layer=2)
    found = worker.match_itself(*map(list, zip(*tiny.pairs(200), strict=True)), settings)
    rows = staged(tiny.pairs(200, seed=5))
    rows = rows.append_column("mt", rows["ref"])

    def bad_share(threshold):
        data = worker.process(rows, settings.model_copy(update={"threshold": threshold})).data
        return 1 - np.mean(data["ot_ok"].combine_chunks().flatten())

    assert found.matched > 0.5
    assert bad_share(found.threshold) <= 0.01 < bad_share(4 * found.threshold)
    assert worker.match_itself(["x" * 600], ["Hund"], settings) is None


def test_an_encoder_that_gives_every_word_one_vector_matches_nothing():
    worker, settings = ShardWorker(), tiny_settings(translator=None, similarity=None)
    with torch.inference_mode():
        worker.labeller(settings).encoder.stack.layers[-1].norm.weight.zero_()
    assert worker.match_itself(*map(list, zip(*tiny.pairs(50), strict=True)), settings).matched < 0.2


def test_a_row_that_brings_its_similarity_is_not_scored_again_and_further_columns_stay(worker):
    rows = staged(tiny.pairs(4)).append_column("similarity", pa.array([0.75, None, 0.25, 0.875], pa.float32()))
    result = worker.process(rows.append_column("doc", [[1, 2, 3, None]]), tiny_settings())
    first, scored, last = result.data["similarity"].to_pylist()
    assert (first, last, scored > 0.7, result.data["doc"].to_pylist()) == (0.75, 0.875, True, [1, 2, None])
    assert result.rejects.select(["reason", "doc"]).to_pylist() == [{"reason": "low_similarity", "doc": 3}]


def test_a_swapped_row_is_rejected_only_under_the_language_filter(worker):
    pair = (
        "today my old brother often buys three heavy books again.",
        "heute kauft mein alter Bruder wieder drei Bücher.",
    )
    for on, reasons in (True, ["wrong_language"]), (False, []):
        rows = staged([pair, pair[::-1]]).append_column("mt", [["mein Hund."] * 2])
        settings = tiny_settings(translator=None, similarity=None, language_filter=on)
        assert worker.process(rows, settings).rejects["reason"].to_pylist() == reasons


def test_a_looser_filter_scores_nothing_again_and_gives_the_rows_of_a_first_build(worker, tmp_path, monkeypatch):
    rows = staged(tiny.pairs(12))
    whole = worker.process(rows, loose := tiny_settings(min_similarity=-1))
    strict = worker.process(rows, tiny_settings(min_similarity=float(np.median(whole.data["similarity"]))))
    store, shard, files = Store(tmp_path), Shard("en-de", 0, "x", 12), {}
    for kind in KINDS:
        store.write(shard.path(kind), content := parts.encode(getattr(strict, kind)))
        files[kind] = parts.describe(content, 0)
    again, scored = restaged(committed_rows(store, shard, Commit.model_construct(**files))), []
    scorer = worker.scorer(loose)
    monkeypatch.setattr(worker, "scorer", lambda _: lambda *given: scored.extend(given[0]) or scorer(*given))
    added = worker.process(again, loose)
    assert (len(added.data), scored) == (len(whole.data) - len(strict.data), [])
    assert len(added.data) >= 5
    data, rejects = rejoined(store, shard, added.data, added.rejects)
    exact = ["id", "mt", "similarity", "ter_ok", "system"]
    assert (data.select(exact), rejects) == (whole.data.select(exact), whole.rejects)
