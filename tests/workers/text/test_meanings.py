"""Words agree or contradict across spellings and languages."""

import pytest

from wordqe.workers.text.meanings import NO_MEANING, lexicon


def meaning(text):
    lang, word = text.split(":", 1)
    return lexicon(lang)(word)


@pytest.mark.parametrize(
    "same",
    [
        "en:1,000 de:1.000 en:1000 en:thousand zh:一千 en:thousands de:Tausende",
        "en:200 de:zweihundert es:doscientos zh:二百",
        "en:1.50 de:1,5",
        "en:09:00 de:9 hi:९ en:nine de:neun en:9th en:September zh:9月 ru:сентября",
        "en:21 en:twenty-one de:einundzwanzig",
        "en:22-year-old en:twenty-two-year-old de:zweiundzwanzigjährige",
        "en:four-time de:viermal en:fourfold de:4-mal",
        "en:Tuesday de:Dienstag ja:火曜日",
        "en:not de:Keine zh_CN:不 ru:не",
        "en:She de:Tochter fr:elle",
        "en:smaller de:kleinere zh:小",
        "en:30 zh:三十天 de:dreißigste",
    ],
)
def test_words_that_agree(same):
    [found] = set(map(meaning, same.split()))
    assert found != NO_MEANING


@pytest.mark.parametrize(
    "two", ["en:2 de:20", "en:1.5 en:15", "de:drei de:dreißig", "en:he de:Frau", "en:rose de:sank"]
)
def test_words_that_contradict(two):
    one, other = map(meaning, two.split())
    assert one.topic == other.topic
    assert one.value != other.value


@pytest.mark.parametrize(
    "word", ["en:table", "en:not-for-profit", "ru:стоит", "en:one", "en:may", "en:²", "xx:nicht", "en:*"]
)
def test_other_words_have_no_meaning(word):
    assert meaning(word) == NO_MEANING
