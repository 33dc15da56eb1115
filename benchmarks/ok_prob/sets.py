"""The tagged sets, the errors planted to fit on, and the errors written to test on."""

import csv
import pickle
import random
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch

from wordqe.schemas.settings import Model, Settings
from wordqe.workers.evaluation.examples import Examples, checksum, few_of_each_source
from wordqe.workers.evaluation.sentence import Sentence
from wordqe.workers.evaluation.tag_files import read_tagged
from wordqe.workers.labels.spans import MAJOR
from wordqe.workers.labels.vectors import WordEncoder
from wordqe.workers.nn.device import DTYPES, best_device, best_precision
from wordqe.workers.nn.linear import Arithmetic
from wordqe.workers.text.planting import Planter
from wordqe.workers.text.words import Splitter

# Each with its layer. Only XLM-R gets a probe, and nothing is fitted on mBERT.
ENCODERS = {
    "XLM-R": ("FacebookAI/xlm-roberta-base", 8),
    "MiniLM": ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 4),
    "weak": ("FacebookAI/xlm-roberta-base", 1),
    "mBERT": ("google-bert/bert-base-multilingual-cased", 8),
}
WRITTEN = Path(__file__).parents[1] / "data"
# The first segments of the second and third talks. The two TED sets share their first two talks.
_TALKS = {"en-de": (218, 249), "zh-en": (353, 513)}
_TRANSLATIONS = {(2020, "en-de"): 3, (2020, "zh-en"): 2, (2021, "en-de"): 4, (2021, "zh-en"): 4}
_PLANTED_ROWS = {"en-de": 2500, "zh-en": 2500, "et-en": 1500}
_SOUND = -1.7  # MQM points: a translation with a minor error or two at most


@dataclass
class Set:
    sentences: list[Sentence]
    examples: Examples
    views: dict

    def lesson(self, encoders):
        self.examples.views = [self.views[name] for name in encoders]
        return self.examples


def settings_for(encoder, pair):
    (source, target), (name, layer) = pair.split("-"), ENCODERS[encoder]
    models = {"translator": None, "encoder": Model(name=name), "similarity": None}
    return Settings(src_lang=source, tgt_lang=target, precision=best_precision(), layer=layer, **models)


@lru_cache(maxsize=1)
def loaded(encoder):
    return WordEncoder(settings_for(encoder, "en-de"), Arithmetic(best_device(), DTYPES[best_precision()]))


class Sets:
    """Reads and encodes a set by its name, such as `ted en-de`, and keeps it in a folder."""

    def __init__(self, data, folder):
        self.data, self.folder, self.read = data, folder, {}

    @torch.no_grad()
    def __call__(self, name, encoders):
        kind, pair = name.split()

        def read():
            sentences = getattr(self, kind)(pair)
            made_up = 150 * (kind in ("mlqe", "ted", "news20"))
            return sentences, Examples(sentences, settings_for("XLM-R", pair), made_up)

        def view(encoder):
            settings = settings_for(encoder, pair)
            deque(examples.encode(loaded(encoder), settings, [settings.layer], encoder == "XLM-R"), 0)
            return examples.add_view(settings)

        sentences, examples = self._kept(name, read)
        return Set(sentences, examples, {each: self._kept(f"{name} {each}", view, each) for each in encoders})

    def mlqe(self, pair):
        return read_tagged(self.data / "human-labelled" / f"mlqe-{pair}.jsonl")

    def ted(self, pair):
        return read_tagged(self.data / "human-labelled" / f"ted-{pair}.jsonl")

    def edited(self, pair):
        """MLQE-PE's training set. Its only reference is the post-edit, which gives the tags away, so it gets none."""
        return [replace(one, words=one.words | {"ref": ["."]}) for one in self._edited(pair)]

    def news20(self, pair, year=2020):
        machines = [one for one in self._ratings(year, pair) if not one.human]
        return [*map(_with_one_reference, few_of_each_source(machines, _TRANSLATIONS[year, pair]))]

    def news21(self, pair):
        return self.news20(pair, 2021)

    def planted(self, pair):
        """Sound translations, spoilt by rule: et-en's second references, or those that the raters of 2020 passed."""
        if pair == "et-en":
            sound = [[{"src": w["src"], "mt": w["ref2"], "ref": w["ref"]}] for w in (o.words for o in self.mlqe(pair))]
            corpus = [(one.words["src"], one.words["ref"]) for one in self._edited(pair)]
        else:
            by_source = defaultdict(lambda: defaultdict(list))
            for one in self._ratings(2020, pair):
                by_source[one.group][tuple(one.words["mt"])].append(one)
            firsts = [next(iter(texts.values()))[0].words for texts in by_source.values()]
            corpus, passed = [(words["src"], words["mt"]) for words in firsts], defaultdict(list)
            for texts in by_source.values():
                for mt, ratings in texts.items():
                    if np.mean([one.given_score for one in ratings]) >= _SOUND and 3 < len(mt) <= 40:
                        passed[tuple(ratings[0].words["src"])].append(ratings[0].words)
            sound = [*passed.values()]
        made, plant, draw = [], Planter(corpus, pair[3:]), random.Random(0)
        for number in range(_PLANTED_ROWS[pair]):
            words = draw.choice(sound[number % len(sound)])
            mt, ok, _ = plant(words["src"], words["mt"], draw.choice([1, 2, 2, 3]))
            ref = words["mt"] if draw.random() < 0.1 else draw.choice(_references(words))
            made.append(_known("planted", words["src"], mt, ref, ok))
        return made

    def numbers(self, pair):
        return self.critical(pair, "critical_numbers.tsv")

    def critical(self, pair, on_news="critical_news.tsv"):
        """Correct MT, as `system` "correct", and the same with one written error, whose kind is the `system`."""
        source, target = map(Splitter, pair.split("-"))
        edits = [*_rows(WRITTEN / "critical_written.tsv", pair)]
        for edit in _rows(WRITTEN / on_news, pair):
            key = edit["system"], edit["document"], edit["segment"]
            texts = next(one.texts for one in self._ratings(2021, pair) if self._key(one) == key)
            ref = min(_references(texts), key=lambda ref: checksum(texts["mt"] + ref))
            edits.append(edit | texts | {"ref": ref})
        made = {}
        for edit in edits:
            src, ref = _words(source, edit["src"]), _words(target, edit["ref"])
            start, stop = int(edit["start"]), int(edit["stop"])
            wrong = edit["mt"][:start] + edit["text"] + edit["mt"][stop:]
            for kind, mt, end in ("correct", edit["mt"], 0), (edit["kind"], wrong, start + len(edit["text"])):
                ok = [not (first < end and last > start) for first, last in target.spans(mt)]
                one = _known(kind, src, _words(target, mt), ref, ok)
                made[mt] = replace(one, document=edit.get("document", edit["src"]))
        return [*made.values()]

    def _edited(self, pair):
        return read_tagged(self.data / "mlqe-pe" / "train" / f"{pair}-train.tar.gz")

    @staticmethod
    def _key(one):
        return one.system, one.document, one.id.rpartition("/")[2]

    @cache  # noqa: B019
    def _ratings(self, year, pair):
        name = f"2022/{pair}/{pair}-train-2020.tar.gz" if year == 2020 else f"2023/2021_{pair}_processed.tsv"
        return [one for one in read_tagged(self.data / "wmt-qe" / name, pair=pair) if "ref" in one.words]

    def _kept(self, name, make, *arguments):
        path = self.folder / f"{name}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(make(*arguments)))
        if name not in self.read:
            self.read[name] = pickle.loads(path.read_bytes())
        return self.read[name]


def folds(name, sentences):
    """Each sentence's third: by its talk, its document or its source. It is -1 in a set that is never scored."""
    if name.startswith(("news21", "critical", "numbers")):
        return np.array([checksum(one.document) % 3 for one in sentences])
    if not name.startswith(("mlqe", "ted", "planted et-en")):
        return np.full(len(sentences), -1)
    if name.startswith("ted"):
        return np.searchsorted(_TALKS[name[-5:]], [int(one.group) for one in sentences], side="right")
    return np.array([checksum(" ".join(one.words["src"])) % 3 for one in sentences])


def written_pairs():
    return [*dict.fromkeys(row["pair"] for row in _rows(WRITTEN / "critical_written.tsv"))]


def _rows(path, pair=None):
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    return [row for row in rows if pair in (None, row["pair"])]


def _words(splitter, text):
    return [text[start:stop] for start, stop in splitter.spans(text)]


def _references(texts):
    return [text for name, text in texts.items() if name.startswith("ref")]


def _with_one_reference(one):
    mt = " ".join(one.words["mt"])
    name = min(
        (name for name in one.words if name.startswith("ref")), key=lambda n: checksum(mt + " ".join(one.words[n]))
    )
    words, texts = ({"src": each["src"], "mt": each["mt"], "ref": each[name]} for each in (one.words, one.texts))
    return replace(one, words=words, texts=texts)


def _known(kind, src, mt, ref, ok):
    words = {"src": src, "mt": mt, "ref": ref}
    return Sentence(kind, words, {"mt": ok}, severities=[MAJOR * (not each) for each in ok], system=kind)
