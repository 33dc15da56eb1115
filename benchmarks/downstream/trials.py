"""One trial: a build, a training on it, perhaps another on people's tags, and the scores. Each is made only once."""

import json
import math
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from benchmarks.speed.workload import read_pairs
from wordqe.pipeline.build import build
from wordqe.pipeline.evaluate import evaluate
from wordqe.pipeline.monitor.hours import recorded
from wordqe.schemas.recipe import Recipe, Resources
from wordqe.training.config import Config
from wordqe.training.predict import Predictor
from wordqe.training.train import train
from wordqe.workers.dataset.reader import DatasetReader
from wordqe.workers.dataset.records import is_dataset
from wordqe.workers.evaluation.scores import THRESHOLDS, mcc_by_threshold, score
from wordqe.workers.evaluation.tag_files import read_tagged

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT.parent / "shared" / "data"
MLQE, WMT = DATA / "mlqe-pe", DATA / "wmt-qe"
CORPORA = {
    "en-de": [DATA / "news" / f"newstest2008-2018.{language}.xz" for language in ("en", "de")],
    "en-ro": [DATA / "ntrex" / f"newstest2019-{name}.txt" for name in ("src.eng", "ref.ron")],
}
# Each set's dev and test files.
SETS = {pair: (MLQE / f"dev/{pair}-dev", MLQE / f"test20/{pair}-test20") for pair in ("en-de", "ro-en", "et-en")}
SETS["WMT22"] = WMT / "2022/en-de/en-de-dev-2022.zip", WMT / "2022/en-de/test"
SETS_OF = {"en-de": ["en-de", "WMT22"], "en-ro": ["ro-en", "et-en"]}
TAGGED = MLQE / "train/en-de-train.tar.gz"
SPANS = WMT / "2023/2022_en-de_test_processed.tsv"

# Models that two cores manage. The corpora are test sets of translation, so they need no filter.
SMALL = {"translator": "google-t5/t5-small", "encoder": "FacebookAI/xlm-roberta-base", "similarity": False}
ESTIMATOR = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SCHEDULE = {"learning_rate": 3e-4, "batch_size": 16, "warmup": 0.1, "decay": True, "checks_per_epoch": 1}
# Epochs, by the number of rows with people's tags.
TUNING = {500: 4, 7000: 2}
# Enough input for as many kept rows.
_SPARE = 1.07


def _label_keys(example):
    keys = tomllib.loads((ROOT / "examples" / "training" / example).read_text())
    return {key: keys[key] for key in ("label", "head", "bad_weight", "severity_weight", "score_weight") if key in keys}


_BEST = Recipe.read(ROOT / "examples" / "best.toml")
RECIPES = {
    "paper": (Recipe(), _label_keys("pretrain.toml")),
    "TER": (Recipe(), _label_keys("pretrain.toml") | {"label": "ter_ok"}),
    "best": (_BEST, _label_keys("best.toml")),
    "sample": (_BEST.override(generate="sample"), _label_keys("best.toml")),
}


class Trial(NamedTuple):
    recipe: str | None  # None trains on people's tags alone
    rows: int = 8000
    tagged: int = 0
    pair: str = "en-de"
    seed: int = 1

    @property
    def start(self):
        """The trial that this one goes on from. Every seed of a tuning starts from the same model."""
        return self._replace(tagged=0, seed=1)


class Bench:
    def __init__(self, folder, layers):
        self.folder, self.layers = folder.resolve(), layers

    def dataset(self, trial):
        """Its rows are in a random order, so the first so many are a sample. Recipes that build alike share one."""
        recipe, corpus = _recipe(trial), self.folder / f"{trial.pair}.jsonl"
        out = self.folder / "data" / trial.pair / _digest(recipe.model_dump(exclude={"out"}))
        if not corpus.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            pairs = zip(*read_pairs(*CORPORA[trial.pair]), strict=True)
            _write(corpus, ({"src": src, "ref": ref} for src, ref in pairs))
        wanted = min(math.ceil(trial.rows * _SPARE), corpus.read_bytes().count(b"\n"))
        held = DatasetReader(out, allow_incomplete=True).manifest if is_dataset(out) else None
        if not (held and held.complete and held.rows_in >= wanted):
            limit = max(wanted, held.rows_in if held else 0)
            build(recipe.applied_to([corpus], trial.pair).override(limit=limit), out, Resources(workers=1))
        return out

    def built(self, trial):
        """The rows that the trial gets, and a worker's seconds for a thousand of them."""
        manifest = DatasetReader(self.dataset(trial)).manifest
        hours = recorded(manifest)
        seconds = (hours.cpu_worker_hours + hours.gpu_hours) * 3600
        return min(trial.rows, manifest.rows_kept), 1000 * seconds / manifest.rows_kept

    def model(self, trial):
        keys = self._keys(trial) | {"out": (out := self._place("models", trial))}
        if trial.tagged:
            keys |= {"encoder": self.model(trial.start)} if trial.recipe else {}
            keys |= {"train": {"path": TAGGED, "limit": trial.tagged}, "dev": SETS["en-de"][0]}
        else:
            keys |= {"train": {"path": self.dataset(trial), "limit": trial.rows}}
        train(Config.model_validate(keys))
        return out

    def figures(self, trial, test):
        """For each set, the scores on its dev or its test file."""
        folder = self._place("scores", trial)
        if not (file := folder / ("test.json" if test else "dev.json")).exists():
            folder.mkdir(parents=True, exist_ok=True)
            dev = self.figures(trial, False) if test else None
            predictor, names = Predictor(self.model(trial)), SETS_OF[trial.pair]
            if test:
                found = {name: _tested(predictor, name, dev[name]["threshold"], folder) for name in names}
            else:
                found = {name: _chosen(predictor, name) for name in names}
            _write(file, [found])
        return json.loads(file.read_text())

    def _keys(self, trial):
        keys = SCHEDULE | {"encoder": ESTIMATOR, "layers": self.layers, "seed": trial.seed}
        if trial.tagged:
            return keys | {"epochs": TUNING[trial.tagged], "head": "classification", "learning_rate": 1e-4}
        return keys | RECIPES[trial.recipe][1] | {"dev_rows": 200}

    def _place(self, kind, trial):
        """A folder that is another once a setting has changed."""
        start, settings = "none", [self._keys(trial)]
        if trial.recipe:
            start = f"{trial.recipe}-{trial.rows}"
            settings += _recipe(trial).model_dump(exclude={"out"}), self._keys(trial.start if trial.tagged else trial)
        return self.folder / kind / trial.pair / f"{start}-{trial.tagged}-seed-{trial.seed}-{_digest(settings)}"


def _recipe(trial):
    return RECIPES[trial.recipe][0].override(**SMALL, shard_size=1000)


def _digest(settings):
    return xxhash.xxh32_hexdigest(json.dumps(settings, sort_keys=True).encode())


def _chosen(predictor, name):
    """Scores a dev set at its best threshold, of those that mark at least half as many words as people do.

    On WMT22's, a lower one wins by marking just two sentences that were left in English.
    """
    sentences = read_tagged(SETS[name][0])
    gold = np.concatenate([one.tags["mt"] for one in sentences])
    chances = np.concatenate([record["ok_prob"] for record in _predicted(predictor, sentences)])
    choices = THRESHOLDS[np.quantile(chances, (1 - gold.mean()) / 2) <= THRESHOLDS]
    threshold = choices[mcc_by_threshold(gold, chances, choices).argmax()]
    tuned, delivered = (score(gold, chances > cut, chances) for cut in (threshold, predictor.traits.thresholds["mt"]))
    return _figures(tuned, delivered) | {"threshold": threshold}


def _tested(predictor, name, threshold, folder):
    gold = SETS[name][1]
    tags = _write(folder / f"{name}.jsonl", _predicted(predictor, read_tagged(gold)))
    tuned, delivered = evaluate(gold, [tags], threshold=threshold), evaluate(gold, [tags])
    found = _figures(tuned.results[0].scores, delivered.results[0].scores)
    if name == "WMT22":
        raw = ((one.text("src"), one.text()) for one in read_tagged(SPANS))
        own, predictor.traits.thresholds["mt"] = predictor.traits.thresholds["mt"], threshold
        spans = _write(folder / "spans.jsonl", predictor.predict(raw, "en-de"))
        predictor.traits.thresholds["mt"] = own
        found |= {"span F1": evaluate(SPANS, [spans]).spans[0].scores.f1, "Spearman": tuned.sentence_scores[0].spearman}
    return found


def _figures(tuned, delivered):
    return {"MCC": tuned.mcc, "AUC": tuned.auc, "own MCC": delivered.mcc, "own BAD": delivered.bad_rate}


def _predicted(predictor, sentences):
    return predictor.predict(([" ".join(one.words[side]) for side in ("src", "mt")] for one in sentences), None)


def _write(file, records):
    (draft := file.with_suffix(".draft")).write_text("".join(json.dumps(one) + "\n" for one in records))
    return draft.replace(file)
