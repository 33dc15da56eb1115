"""Alignment-aware tagging and Mean Teacher on planted links and tags."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests import browser, planted
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.settings import Model
from wordqe.training.config import DataSource
from wordqe.training.data.frames import FrameBatch, Framer
from wordqe.training.data.instances import Instance
from wordqe.training.data.links import Linker, aligned, through_pivot
from wordqe.training.engine import loop
from wordqe.training.engine.standings import Standing, read_test_set
from wordqe.training.grid import Answers
from wordqe.training.model.estimator import Estimator
from wordqe.training.predict import Predictor
from wordqe.training.train import train

SIDES = ["mt", "gap", "source"]
pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.slow]


def worst_mcc(toy, model):
    tested = Answers(model, read_test_set(DataSource(path=toy.test), SIDES))
    return min(Standing.of([tested.on(side)], 10).mcc for side in SIDES)


def linked(path):
    return {"path": path, "links": path.replace(".jsonl", ".links")}


def objectives(monkeypatch, config):
    """What training would step, before its first step."""
    found = []
    monkeypatch.setattr(loop.Loop, "fit", lambda self, *_: found.append(self) or self.result)
    train(config)
    return found[0], found[0].objective


@pytest.mark.parametrize("method", ["joint", "cascade"])
def test_a_tiny_model_learns_planted_links_and_tags(toy, tmp_path, method, command):
    keys = {"joint": {"epochs": 6}, "cascade": {"alignment_epochs": 6}}[method] | {"marks": 3, "checks_per_epoch": 0.5}
    train(toy.config(tmp_path, method=method, train=linked(toy.train), dev=linked(toy.dev), decay=True, **keys))
    assert worst_mcc(toy, tmp_path) > 0.9
    sentences = [*map(planted.sentence, range(5000, 5050))]
    texts = [(" ".join(one["src"]), " ".join(one["mt"])) for one in sentences]
    records = [*Predictor(tmp_path).predict([*texts, ("dog", "")], None)]
    empty = records.pop()
    found, wanted = (
        {(at, *link) for at, one in enumerate(rows) for link in one["alignment"]} for rows in (records, sentences)
    )
    assert 2 * len(found & wanted) / (len(found) + len(wanted)) > 0.9
    assert (empty["tags"], len(empty["gap_ok_prob"]), empty["alignment"]) == ([], 1, [])
    assert 0 <= empty["gap_ok_prob"][0] <= 1
    # A long row's links are counted through all of its windows.
    [long] = Predictor(tmp_path).predict([("my dog " * 33, "mein Hund " * 33)], None)
    assert len(long["tags"]) == len(long["source_tags"]) == 66
    assert all(0 <= source < 66 and 0 <= word < 66 for source, word in long["alignment"])
    assert "alignment" not in next(Predictor(tmp_path, alignment=False).predict(texts, None))
    if method == "joint":
        check_its_page(tmp_path, texts[:29], command)


def check_its_page(model, texts, command):
    """A colour is always mistranslated as `blaue`, and an omitted word is the source's last."""
    rows = [*texts, ("dog " * 100_000, "Hund")]
    (table := model / "mt.tsv").write_text("src\tmt\n" + "".join(f"{src}\t{mt}\n" for src, mt in rows))
    status, predicted, _ = command("predict", model, table, "--pair", "en-de")
    (tags := model / "tags.jsonl").write_text(predicted)
    out = model / "page.html"
    assert status == command("page", tags, "--out", out)[0] == 0
    with browser.chromium() as chromium, browser.tab(chromium, out.as_uri()) as page:
        page.goto(out.as_uri())
        edits = []
        for _ in range(3):
            assert page.locator(".ladder").count() >= 9
            edits += [row.locator(".edits li").all_text_contents() for row in page.locator("article").all()]
            page.get_by_role("button", name="Next page").first.click(force=True)
        assert "(399,999 characters in all)" in page.locator("#row-30 [lang=en]").text_content()
    found = {(at, edit) for at, some in enumerate(edits) for edit in some}
    words = [(at, word) for at, (src, _) in enumerate(texts) for word in src.split()]
    wanted = {
        (at, f"Replace blaue with a better translation of {word}") for at, word in words if word in planted.COLOURS
    }
    wanted |= {(at, f"Insert a translation of {word}") for at, word in words if word in planted.OMITTED}
    assert len(wanted & {(at, edit.partition(" after ")[0]) for at, edit in found}) > 0.8 * len(wanted) > 10


def test_a_marked_word_asks_for_its_own_tag_and_span(toy):
    estimator = Estimator(Model(name=toy.encoder))
    framer, links = Framer(estimator.tokenizer, 128, SIDES), np.array([[0, 1, 1], [0, 0, 0]], bool)
    row = Instance(["dog", "often"], ["unser", "Hund", "Baum"], np.arange(9, dtype=np.float32), None, links)
    examples = [framer.marked(row, word, np.random.default_rng(0)) for word in range(5)]
    assert estimator.tokenizer.decode(examples[1].ids).replace(" ", "") == "<s>unser¶Hund¶Baum</s>dogoften</s>"
    assert [one.targets.tolist() for one in examples] == [[0, 3], [1, 4], [2, 5, 6], [7], [8]]
    assert [one.span for one in examples] == [(0, 0), (1, 1), (1, 1), (2, 3), (0, 0)]
    words = [estimator.tokenizer.decode(examples[3].ids[a : b + 1]) for a, b in examples[3].words.T]
    assert words == ["dog", "<s>", "unser", "Hund", "Baum"]


def test_links_go_through_the_pivot():
    source, mt = (
        np.array([[0.7, 0.1], [0.8, 0.2], [0.1, 0.9], [0.1, 0.3]]),
        np.array([[0.5, 1], [0.6, 0.7], [0.3, 0.8]]),
    )
    to_pivot = aligned(source, ["train", "station", "today", "."], ["Bahnhof", "heute"])
    # The MT is "heute Haltestelle ja".
    assert np.argwhere(through_pivot(to_pivot, mt)).tolist() == [[0, 1], [1, 1], [2, 0]]


def test_a_cascade_tags_from_its_aligners_weights_and_refuses_early(toy, tagger, tmp_path):
    keys = {"method": "cascade", "train": linked(toy.train), "dev": linked(toy.dev), "dev_rows": 8}
    train(toy.config(tmp_path / "out", **keys, alignment_epochs=0.2, epochs=0.01))
    name = "encoder.layer.0.output.dense.weight"
    plain, aligner, final = (
        load_file(f"{at}/model.safetensors")[name] for at in (toy.encoder, tmp_path / "out/aligner", tmp_path / "out")
    )
    # One step of Adam moves a weight by the learning rate at most.
    assert (final - aligner).abs().max() < 3.01e-3 < (final - plain).abs().max() / 2
    for out, cause in (tagger, "another `method`"), ("s3://bucket/out", "local or mounted"):
        with pytest.raises(WordqeError, match=cause):
            train(toy.config(out, **keys))
    assert not (tagger / "aligner").exists()


def test_a_setting_that_stopped_a_run_before_its_first_step_can_be_put_right(toy, tmp_path):
    keys = {"method": "alignment", "link_encoder": toy.encoder, "epochs": 0.01, "dev_rows": 2}
    with pytest.raises(WordqeError, match="`link_layer` can't be 8"):
        train(toy.config(tmp_path, **keys))
    assert train(toy.config(tmp_path, **keys, link_layer=1)).steps == 1


def test_the_linker_finds_the_same_words_in_another_order(tiny_encoder):
    linker = Linker(Model(name=str(tiny_encoder)), 0, torch.device("cpu"), "fp32")
    words = ["Bruder", "sieht", "Stühle", "hinter"]
    row = Instance.unlabelled(words, words[::-1])._replace(ref=words[1:] + words[:1])
    found, empty, long = linker([row, row._replace(mt=[]), row._replace(ref=words * 200)])
    assert np.argwhere(found.links).tolist() == [[0, 3], [1, 2], [2, 1], [3, 0]]
    assert empty.links is long.links is None


def test_the_alignment_loss_has_its_weight(toy, tmp_path, monkeypatch):
    def losses(weight):
        keys = {"train": linked(toy.train), "dev": linked(toy.dev), "alignment_weight": weight}
        _, joint = objectives(monkeypatch, toy.config(tmp_path / str(weight), method="joint", **keys))
        return [one.item() for one in joint.losses(joint.network.eval(), joint.examples(np.random.default_rng(0)))]

    (tags, _, spans), weak = losses(1), losses(0.1)
    assert spans > 0
    assert weak == pytest.approx([tags, 0, spans / 10])


def test_student_and_teacher_learn_planted_tags(toy, tmp_path):
    keys = {"train": {"path": toy.train, "limit": 160}, "unlabelled": toy.dataset, "teacher_decay": 0.9, "epochs": 10}
    result = train(toy.config(tmp_path, method="mean-teacher", checks_per_epoch=0.5, **keys))
    assert result.best.keys() == {"", "student"}
    assert min(worst_mcc(toy, tmp_path), worst_mcc(toy, tmp_path / "student")) > 0.9


def test_the_teacher_is_the_moving_average_and_agreement_weighs_more_over_two_epochs(toy, tmp_path, monkeypatch):
    keys = {"method": "mean-teacher", "unlabelled": toy.test, "unlabelled_batch_size": 5}
    stepper, method = objectives(monkeypatch, toy.config(tmp_path, **keys))
    before = method.teacher.heads.tags.weight.clone()
    stepper._step()
    after = method.network.heads.tags.weight
    assert not torch.equal(before, after)
    torch.testing.assert_close(method.teacher.heads.tags.weight, 0.99 * before + 0.01 * after, atol=1e-7, rtol=0)
    examples = method.examples(np.random.default_rng(0))
    assert [bool(np.isnan(one.targets).all()) for one in examples] == [False] * 16 + [True] * 5
    batch = FrameBatch.of(examples, torch.device("cpu"))
    assert not torch.equal(method._teach(batch)[0], method._teach(batch)[0])

    def losses(epochs):
        method.epochs = epochs
        torch.manual_seed(0)
        return [one.item() for one in method.losses(method.network, examples[16:])]

    full = losses(2)[2]
    assert full > 0
    assert [losses(epochs) for epochs in (0, 0.5, 7)] == [[0, 0, 0], [0, 0, pytest.approx(full / 4)], [0, 0, full]]


def test_pseudo_labelling_learns_the_teachers_planted_tags_without_reading_any(toy, tagger, tmp_path, monkeypatch):
    """The student is made to forget its head, so only the teacher can tell it the rules."""
    wrong = (one | {"tags": [not ok for ok in one["tags"]]} for one in map(planted.sentence, range(400)))
    (path := tmp_path / "wrong.jsonl").write_text("\n".join(map(json.dumps, wrong)))
    keys = {"method": "pseudo-labelling", "train": [], "unlabelled": path, "epochs": 3, "checks_per_epoch": 0.1}
    fit = loop.Loop.fit

    def forgetful(self, *given):
        # Reversed, since a head that is drawn anew may happen to follow the rules.
        self.objective.network.heads.tags.weight.detach().mul_(-0.1)
        return fit(self, *given)

    monkeypatch.setattr(loop.Loop, "fit", forgetful)
    train(toy.config(tmp_path / "idle", encoder=tagger, **keys | {"epochs": 0.01}))
    train(toy.config(tmp_path / "out", encoder=tagger, teacher_decay=0.999, **keys))
    assert worst_mcc(toy, tmp_path / "idle" / "student") < 0.5 < 0.95 < worst_mcc(toy, tmp_path / "out" / "student")
    with pytest.raises(WordqeError, match="holds no trained model"):
        train(toy.config(tmp_path / "fresh", **keys))


def test_only_the_teachers_sure_tags_are_learnt(toy, tagger, tmp_path, monkeypatch):
    keys = {"method": "pseudo-labelling", "train": [], "unlabelled": toy.test, "encoder": tagger}
    _, method = objectives(monkeypatch, toy.config(tmp_path, **keys))
    batch = FrameBatch.of(method.examples(np.random.default_rng(0)), torch.device("cpu"))
    # Shrunk, the logits fall on both sides of the limit.
    shrink = np.log(0.8 / 0.2) / method.teacher.eval()(batch).tags.abs().mean()
    for parameter in method.teacher.heads.tags.parameters():
        parameter.mul_(shrink)
    chances, targets = method._teach(batch)
    sure = (chances > 0.8) | (chances < 0.2)
    assert 0 < sure.sum() < len(sure)
    assert torch.equal(~targets.isnan(), sure)
    assert torch.equal(targets[sure] == 1, chances[sure] > 0.5)
