import pytest
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

from wordqe.schemas.errors import WordqeError
from wordqe.schemas.languages import language_name, parse_language, parse_pair


@pytest.mark.parametrize(
    ("text", "pair"),
    [
        ("EN-deu", "en de"),
        ("en_de", "en de"),
        ("en_US-de_DE", "en de"),
        ("en-US-de-DE", "en de"),
        ("en-zh-CN", "en zh"),
        ("zh-Hant-TW-en", "zh en"),
        ("fr-CA-de", "fr de"),
        ("npi_Deva-eng_Latn", "ne en"),
        ("nb-fil", "no tl"),
        ("iw-nso", "he ns"),
        ("cmn-ger", "zh de"),
    ],
)
def test_pairs_come_out_as_m2m_spells_them(text, pair):
    assert parse_pair(text) == tuple(pair.split())


def test_every_m2m_code_stays_itself_and_has_a_name():
    for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]:
        assert parse_language(code) == code
        assert "Unknown" not in language_name(code)


@pytest.mark.parametrize("text", ["", "en", "en-", "en-US", "en-xx", "en-de-fr", "english-german", "en_US-en_GB"])
def test_what_is_no_pair_is_refused(text):
    with pytest.raises(WordqeError, match="en-de"):
        parse_pair(text)
