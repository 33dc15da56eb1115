"""Planted errors are tagged exactly."""

from wordqe.workers.text.planting import Planter

# Model-written.
CORPUS = [
    (source.split(), target.split())
    for source, target in [
        ("he sold 40 apples in Paris", "er verkaufte 40 Äpfel in Paris"),
        ("she sold 12 pears in Berlin", "sie verkaufte 12 Birnen in Berlin"),
        ("prices are not high in Madrid", "Preise sind nicht hoch in Madrid"),
        ("prices are low on Monday", "Preise sind niedrig am Montag"),
    ]
] * 3 + [(["x"], ["y"])] * 400


def planted(seed):
    planter = Planter(CORPUS, "de", seed)
    return [(words, planter(source, words)) for source, words in CORPUS[:4] * 40]


def test_one_word_is_bad_and_the_rest_is_as_it_was():
    for words, made in planted(0):
        assert made.ok.count(False) == len(made.kinds) == 1
        at = made.ok.index(False)
        assert made.words != words
        assert made.words[:at] == words[:at]
        assert made.words[at + 1 :] in (words[at + 1 :], words[at:], words[at + 2 :])


def test_each_kind_gives_its_own_errors():
    wrong = {(made.kinds[0], made.words[made.ok.index(False)]) for _, made in planted(0)}
    assert wrong >= {("gender", "sie"), ("negation", "nicht"), ("antonym", "niedrig"), ("untranslated", "prices")}
    assert {word for kind, word in wrong if kind == "name"} == {"Paris", "Berlin", "Madrid"}
    assert all(word.isdecimal() for kind, word in wrong if kind == "number")
    assert ("number", "12") in wrong


def test_the_seed_decides():
    assert planted(1) == planted(1) != planted(2)
