import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sacremoses import MosesTokenizer
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

from benchmarks.labels import word_agreement
from wordqe.workers.text.words import Splitter, at_spaces, between_spaces, splitter_version, unspaced, words_at

splitter = cache(Splitter)
INVISIBLE_SPACES = "\u200b\ufeff\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def words(lang, text):
    return [text[start:stop] for start, stop in splitter(lang).spans(text)]


def assert_lossless(lang, text):
    spans = splitter(lang).spans(text)
    assert all(start < stop for start, stop in spans)
    covered = [index for start, stop in spans for index in range(start, stop)]
    assert covered == [i for i, c in enumerate(text) if not c.isspace() and c not in INVISIBLE_SPACES]


@pytest.mark.parametrize(
    ("lang", "text", "expected"),
    [
        (
            "en",
            'Mr. Lee doesn\'t pay $1,000.50 (A&B) "now"...',
            'Mr. Lee doesn \'t pay $ 1,000.50 ( A & B ) " now " ...',
        ),
        ("en", "Pens, ink, etc. cost less in the U.S.", "Pens , ink , etc. cost less in the U.S ."),
        ("en", "DOTMULTI DOTDOTMULTI a\x00b </s>", "DOTMULTI DOTDOTMULTI a\x00b < / s >"),
        ("en", "\ufeffa\u00a0b\u2028c\u200bd\u200e.", "a b c d ."),
        ("en", "I❤️you👩🏽‍💻🇩🇪🇪🇪!", "I ❤️ you 👩🏽‍💻 🇩🇪 🇪🇪 !"),
        ("en", "He wrote 我喜欢音乐.", "He wrote 我 喜欢 音乐 ."),
        (
            "de",
            "Am 3. Mai sah Dr. Mu\u0308ller z.B. Ge\u00adbäude.",
            "Am 3. Mai sah Dr. Mu\u0308ller z.B. Ge\u00adbäude .",
        ),
        ("fr", "L'homme qu'il voit.", "L' homme qu' il voit ."),
        ("yo", "Ọ̀rọ̀ náà.", "Ọ̀rọ̀ náà ."),
        ("fa", "من می\u200cروم، تو؟", "من می\u200cروم ، تو ؟"),
        ("ko", "나는 학교에 간다.", "나는 학교에 간다 ."),
        ("ne", "म विद्यालय जान्छु।", "म विद्यालय जान्छु ।"),
        ("ne", "वि.सं. २०८० मा नेपाल-भारत १.५...", "वि . सं . २०८० मा नेपाल - भारत १.५ ..."),
        ("si", "ශ්\u200dරී ලංකාව ලස්සනයි.", "ශ්\u200dරී ලංකාව ලස්සනයි ."),
        ("ta", "நான் பள்ளிக்குச் செல்கிறேன்.", "நான் பள்ளிக்குச் செல்கிறேன் ."),
        ("zh", "我们在2020年阅读了《红楼梦》。", "我们 在 2020 年 阅读 了 《 红楼梦 》 。"),
        ("zh-Hans", "我喜欢Python和音乐", "我 喜欢 Python 和 音乐"),
        ("ja", "私はコーヒーを飲みました。", "私 は コーヒー を 飲み まし た 。"),
        ("km", "ខ្ញុំចូលចិត្តអានសៀវភៅ។", "ខ្ញុំ ចូលចិត្ត អាន សៀវភៅ ។"),
        ("km", "ខ្ញុំ\u200bអាន\u200bសៀវភៅ", "ខ្ញុំ អាន សៀវភៅ"),
        ("th", "ฉันชอบอ่านหนังสือ", "ฉัน ชอบ อ่าน หนังสือ"),
        ("lo", "ຂ້ອຍມັກອ່ານປຶ້ມ", "ຂ້ອຍ ມັກ ອ່ານ ປຶ້ມ"),
        ("my", "ကျွန်တော်ကျောင်းကိုသွားတယ်။", "ကျွန်တော် ကျောင်း ကို သွား တယ် ။"),
    ],
)
def test_words(lang, text, expected):
    assert words(lang, text) == expected.split(" ")


@pytest.mark.parametrize("text", ["", " ", "\t\r\n", "\u200b \ufeff", "\u3000"])
def test_text_without_words(text):
    assert splitter("en").spans(text) == splitter("zh").spans(text) == []


def test_a_lone_joiner_is_a_word():
    assert words("si", "අ \u200d ආ") == ["අ", "\u200d", "ආ"]


AWKWARD = [*".,'` -1aA\x00\x1c\u200b\u200c\u200d\u0301\ufe0f\ud800❤🇩猫𠮷ｶﾞーのゟ々ក្ាៗกั้ລက", "क", "DOT", "MULTI", "No."]


@pytest.mark.parametrize("lang", ["en", "fr", "zh", "ja", "km"])
@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(AWKWARD) | st.characters(), max_size=30).map("".join))
def test_every_character_but_the_spaces_is_in_one_word(lang, text):
    assert_lossless(lang, text)


@cache
def library(lang):
    moses = MosesTokenizer(lang)
    moses.islower, moses.isanyalpha = str.islower, lambda text: any(map(str.isalpha, text))  # as its own, but quick
    return moses


@pytest.mark.parametrize("lang", ["en", "fr", "de"])
def test_words_are_those_of_sacremoses(lang):
    rng, parts = random.Random(0), [*"...,,,''''   `-1sAaé$(½\t", "No", "Mr", "Art", "z.B"]
    texts = ["".join(rng.choices(parts, k=rng.randrange(14))) for _ in range(3000)]
    for text, found in zip(texts, words_at(texts, splitter(lang)(texts)).to_pylist(), strict=True):
        expected = library(lang).tokenize(text, escape=False)
        if expected and expected[-1].endswith(".") and expected[-1].strip("."):
            expected[-1:] = expected[-1][:-1], "."
        assert found == expected, text


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_a_text_has_the_same_words_whatever_stands_beside_it(lang):
    rng, parts = random.Random(0), [part for part in AWKWARD if part != "\ud800"]
    texts = ["".join(rng.choices(parts, k=rng.randrange(6))) for _ in range(500)]
    assert words_at(texts, splitter(lang)(texts)).to_pylist() == [words(lang, text) for text in texts]
    assert words_at([], splitter(lang)([])).to_pylist() == []


@pytest.mark.parametrize(("lang", "unit"), [("ja", "ア"), ("ja", "\u0301"), ("zh", "猫"), ("th", "ก"), ("en", ".")])
def test_very_long_runs(lang, unit):
    assert_lossless(lang, "猫" + unit * 30_000)


def test_every_language_of_m2m100_has_words():
    for lang in FAIRSEQ_LANGUAGE_CODES["m2m100"]:
        assert words(lang, "ab, cd!") == ["ab", ",", "cd", "!"], lang
    assert {lang for lang in FAIRSEQ_LANGUAGE_CODES["m2m100"] if unspaced(lang)} == {"ja", "km", "lo", "my", "th", "zh"}


def test_threads_can_share_a_splitter():
    text = "私はコーヒーを飲みました" * 20
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(splitter("ja").spans, [text] * 100)) == [splitter("ja").spans(text)] * 100


def test_version_names_only_the_languages_own_libraries():
    assert "rjieba" in splitter_version("zh")
    assert "rjieba" not in splitter_version("de")


def test_german_loads_no_segmenter_and_no_torch():
    code = (
        "import sys, wordqe.workers.labels.edits; from wordqe.workers.text.words import Splitter;"
        "Splitter('de').spans('Grüße!');"
        "print(*{'torch', 'icu4py', 'rjieba', 'sudachipy', 'khmercut'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


@pytest.mark.parametrize("lang", ["en", "de", "ro", "et", "ne", "si", "zh"])
def test_words_equal_mlqe_pes(shared, lang):
    assert word_agreement(shared, lang)[0] >= 0.95


@pytest.mark.parametrize("lang", ["ja", "km"])
def test_boundaries_agree_with_mlqe_pes(shared, lang):
    assert word_agreement(shared, lang)[1] >= 0.97


def test_many_texts_are_cut_at_spaces_as_each_is_alone():
    texts = ["", "", " a\0b  c\u00a0d\x1c😀 ", "\0 x", " ", "é"]
    found = [[(span["start"], span["stop"]) for span in spans] for spans in at_spaces(texts).to_pylist()]
    assert found == [*map(between_spaces, texts)]
    assert len(at_spaces([])) == 0
