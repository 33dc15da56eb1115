import json
import shutil

import pyarrow as pa
import pytest

from tests.settings import tiny_settings
from wordqe.schemas.settings import Model
from wordqe.workers.filtering.sentences import encode_pairs
from wordqe.workers.labels.edits import ter_tags
from wordqe.workers.labels.splitting import split_words
from wordqe.workers.text import subwords
from wordqe.workers.text.subwords import Lexicon

TEXTS = ["My dog sees  two Books.", "", " a\u0301 \u0301b\u00a0c ", "猫 dog", "dog " * 600]


def test_a_word_is_encoded_once_until_the_lexicon_is_full(monkeypatch):
    monkeypatch.setattr(subwords, "REMEMBERED_WORDS", 2)
    asked = []
    lexicon = Lexicon(lambda words: [asked.append(word) or [*word.encode()] for word in words])
    assert lexicon(pa.array([["a", "bc", "a"], [], ["d"]])).to_pylist() == [[[97], [98, 99], [97]], [], [[100]]]
    assert lexicon(pa.array([["e", "d", "bc", "d"]])).to_pylist() == [[[101], [100], [98, 99], [100]]]
    assert asked == ["a", "bc", "d", "e", "d"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"do_lower_case": True, "max_seq_length": 9}])
def test_the_filter_tokenizes_as_its_library_does(tiny_labse, tmp_path, options):
    from sentence_transformers import SentenceTransformer

    file = shutil.copytree(tiny_labse, tmp_path / "model") / "sentence_bert_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | options))
    library = SentenceTransformer(str(file.parent), device="cpu")
    texts = [*map(subwords.composed, TEXTS)]
    expected = [library.preprocess([text])["input_ids"][0].tolist() for text in texts]
    made = encode_pairs(
        pa.table({"src": TEXTS, "ref": TEXTS[::-1]}), tiny_settings(similarity=Model(name=str(file.parent)))
    )
    assert made["src_ids"].to_pylist() == made["ref_ids"].to_pylist()[::-1]
    for ids, wanted in zip(made["src_ids"].to_pylist(), expected, strict=True):
        # Where the library cuts a text short, it still ends it with the separator.
        assert ids == wanted or (len(ids) == library.max_seq_length and ids[:-1] == wanted[:-1])
    assert made["reason"][0].as_py() == "too_long"


def test_a_row_is_split_as_it_would_be_alone():
    rows, settings = pa.table({"src": TEXTS[::-1], "mt": TEXTS, "ref": TEXTS[2:] + TEXTS[:2]}), tiny_settings()
    rows = pa.concat_tables([rows, pa.table({side: ["a Dog .", "b dog"] for side in ("src", "mt", "ref")})])
    made = split_words(rows, settings)
    assert made == pa.concat_tables(split_words(rows[at : at + 1], settings) for at in range(len(rows)))
    assert made[:0] == split_words(rows[:0], settings)
    for row in made.to_pylist():
        assert (row["ter_ok"], row["ter_gap_ok"]) == ter_tags(row["mt_words"], row["ref_words"])
