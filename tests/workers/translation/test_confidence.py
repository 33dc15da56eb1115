"""`mt_logprob` against what transformers gives the same tokens."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

from tests import tiny
from tests.settings import tiny_settings
from tests.workers.test_shard import staged
from tests.workers.translation.test_decoder import sentences
from wordqe.workers.shard import ShardWorker
from wordqe.workers.translation.confidence import with_log_probs
from wordqe.workers.translation.prompts import prompt_for


@pytest.mark.parametrize("architecture", ["m2m100", "t5", "bart"])
def test_a_word_has_the_sum_of_its_subwords(architecture):
    settings = tiny_settings(architecture, similarity=None)
    prompt, model = prompt_for(settings), AutoModelForSeq2SeqLM.from_pretrained(tiny.checkpoint(architecture))
    rows = ShardWorker().process(staged([(text, "ein Hund") for text in sentences(30)]), settings).data.to_pylist()
    close = []
    for row in rows:
        [ids] = prompt.targets([row["mt"]])
        with torch.no_grad():
            given = torch.tensor(prompt.encode([row["src"]])), torch.tensor([prompt.prefix + ids[:-1]])
            logits = model(given[0], decoder_input_ids=given[1]).logits[0, len(prompt.prefix) - 1 :]
        chances = logits.log_softmax(1)[range(len(ids)), ids]
        ends = [len(prompt.targets([row["mt"][: span["stop"]]])[0]) for span in row["mt_spans"]]
        expected = [part.sum() for part in chances.tensor_split(ends[:-1])]
        close.append(np.allclose(row["mt_logprob"], expected, atol=1e-3))
    # A translator may spell a word in other subwords than its tokenizer would.
    assert np.mean(close) >= 0.9
    assert min(min(row["mt_logprob"]) for row in rows) < -0.1


def shared_out(text, words, architecture="t5"):
    """Each subword, and the end, has a log-probability of -1. The row stands between two others."""
    settings = tiny_settings(architecture)
    prompt = prompt_for(settings)
    ids = [[*each, prompt.eos] for each in prompt.targets(["Hund", text, "Hund"])]
    columns = {"output_ids": ids, "output_log_probs": [[-1.0] * len(each) for each in ids]}
    found = with_log_probs(pa.table(columns | {"mt_words": [["Hund"], words, ["Hund"]]}), settings)["mt_logprob"]
    assert found[0].as_py() == found[2].as_py() == pytest.approx([1 - len(ids[0])])
    return found[1].as_py(), lambda part: -len(prompt.targets([part])[0])


@pytest.mark.parametrize("architecture", ["t5", "bart"])
def test_characters_that_were_unknown_or_split_into_bytes_count_for_their_word(architecture):
    found, count = shared_out("mein Nečas 🐕 Hund", ["mein", "Nečas", "🐕", "Hund"], architecture)
    assert np.cumsum(found) == pytest.approx(
        [*map(count, ["mein", "mein Nečas", "mein Nečas 🐕", "mein Nečas 🐕 Hund"])]
    )


def test_a_subword_across_two_words_is_shared():
    found, count = shared_out("Hund", ["H", "und"])
    assert sum(found) == pytest.approx(count("Hund"))
    assert max(found) < 0


def test_relabelled_rows_keep_theirs_unless_the_words_differ():
    kept = pa.array([[-1.0, -2.0], [-1.0, -2.0], None], pa.list_(pa.float32()))
    rows, settings = pa.table({"mt_logprob": kept, "mt_words": [["a", "."], ["a."], ["a"]]}), tiny_settings()
    assert with_log_probs(rows, settings)["mt_logprob"].to_pylist() == [[-1, -2], None, None]
    assert with_log_probs(rows.drop_columns("mt_logprob"), settings)["mt_logprob"].null_count == 3
