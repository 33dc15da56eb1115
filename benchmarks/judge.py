"""Trains the judge of examples/training/judge.toml, and scores it on documents and talks that it has not seen.

    python -m benchmarks.judge split train dev test --out DIR [--data DIR] [--model NAME] [--set KEY=VALUE ...]

`split` writes the parts as JSON Lines. `train` is `wordqe train`, and resumes. `dev` and `test` score the model's
predictions against every rating, with each set's threshold from its dev part.
"""

import argparse
import json
import logging
import tomllib
import zlib
from collections import defaultdict
from itertools import accumulate
from pathlib import Path
from random import Random

import numpy as np
from sacrebleu import sentence_chrf

from wordqe.training.config import Config
from wordqe.training.predict import Predictor
from wordqe.training.train import train
from wordqe.workers.evaluation.scores import THRESHOLDS, interval, mcc_by_threshold, resampled_mcc, score, spearman
from wordqe.workers.evaluation.tag_files import stream_tagged

RECIPE = Path(__file__).parents[1] / "examples/training/judge.toml"
# Each set's file, and how many of a source's translations are trained on. Those that are tested come first.
SETS = {
    "human.et-en": ("human-labelled/mlqe-et-en.jsonl", 1),
    "ted.en-de": ("human-labelled/ted-en-de.jsonl", 13),
    "ted.zh-en": ("human-labelled/ted-zh-en.jsonl", 13),
    "2021.en-de": ("wmt-qe/2023/2021_en-de_processed.tsv", 10),
    "2021.zh-en": ("wmt-qe/2023/2021_zh-en_processed.tsv", 6),
    "2020.en-de": ("wmt-qe/2022/en-de/en-de-train-2020.tar.gz", 2),
    "2020.zh-en": ("wmt-qe/2022/zh-en/zh-en-train-2020.tar.gz", 1),
    "mlqe.et-en": ("mlqe-pe/train/et-en-train.tar.gz", 1),
}
TESTED = [*SETS][:5]
# The first segment of each TED set's third talk, which is the test. The first two talks are the same in both sets.
TALKS = {"ted.en-de": (1, 249), "ted.zh-en": (84, 513)}
SYSTEMS_SCORED = {"dev": 4, "test": 5}  # of a news source
MOST_WORDS = 45  # in a news translation to train on, since short rows teach more for their cost


def part_of(name, one, documents):
    """The part for a rating. News `documents` are dealt out in the order in which they are met."""
    if name not in TESTED:
        return "train"
    if name in TALKS:
        (first, third), segment = TALKS[name], int(one.group)
        # Runs of ten segments, counted so that both sets part the first talk alike.
        return (
            "test"
            if segment >= third
            else "dev"
            if segment - first < 140 and (segment - first) // 10 % 4 == 1
            else "train"
        )
    if name == "human.et-en":
        return ("test", "test", "train", "train", "dev")[zlib.crc32(" ".join(one.words["src"]).encode()) % 5]
    turn = documents.setdefault(one.document, len(documents))
    return ("train", "test", "train", "dev", "train", "test", "train")[turn % 7]


def record(one, references):
    """A rating as tokenized text, with a span for each wrong word."""
    words = one.words["mt"]
    made = {"src": " ".join(one.words["src"]), "mt": " ".join(words), "tags": one.tags["mt"]}
    made |= {f"ref{at + 1 if at else ''}": " ".join(ref) for at, ref in enumerate(references)}
    if one.severities is not None:
        graded = zip(words, accumulate(len(word) + 1 for word in words), one.severities, strict=True)
        made["error_spans"] = [
            {"start": end - 1 - len(word), "stop": end - 1, "severity": ("minor", "major")[severity - 1]}
            for word, end, severity in graded
            if severity
        ]
        made |= {"score": one.score, "mqm": one.given_score, "raw": [one.texts["mt"], one.texts["ref"]]}
    return made


def split(data, out):
    parts, random = defaultdict(lambda: defaultdict(lambda: defaultdict(list))), Random(1)
    for name, (path, _) in SETS.items():
        documents = {}
        for one in stream_tagged(data / path, name[-5:]):
            part = part_of(name, one, documents)
            if "ref" in one.words and (part == "train" or not one.human):
                translation = one.system or " ".join(one.words["mt"])
                parts[name, part]["".join(one.words["src"]).lower()][translation].append(one)
    held_out = {part: {src for name in TESTED for src in parts[name, part]} for part in ("dev", "test")}
    barred = {"train": held_out["dev"] | held_out["test"], "dev": held_out["test"], "test": set()}
    for (name, part), sources in parts.items():
        records, news = [], name.startswith("20")
        for translations in (each for src, each in sources.items() if src not in barred[part]):
            chosen = random.sample([*translations.values()], len(translations))
            if part == "train":
                chosen = [each for each in chosen if not news or len(each[0].words["mt"]) <= MOST_WORDS][
                    : SETS[name][1]
                ]
            for ratings in chosen[: SYSTEMS_SCORED.get(part) if news else None]:
                references = [words for text, words in ratings[0].words.items() if text.startswith("ref")]
                if news:
                    references = [random.choice(references) if part == "train" else references[0]]
                records += [record(one, references) for one in ratings]
        (out / f"{name}.{part}.jsonl").write_text("".join(f"{json.dumps(one)}\n" for one in records))
        shared = len(barred[part] & sources.keys())
        print(f"{name} {part}: {len(records):,} ratings of {len(sources):,} sources, less {shared} that are held out")


def answers(out, model, predictor, name, part, references):
    """The ratings, and the model's record for each, which is kept beside the model."""
    rows = [*map(json.loads, (out / f"{name}.{part}.jsonl").read_text().splitlines())]
    texts = [tuple(row[key] for key in ("src", "mt", "ref", "ref2")[: 2 + references]) for row in rows]
    distinct, kept = [*dict.fromkeys(texts)], out / f"{model}.answers" / f"{name}.{part}.{references}.json"
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps([*predictor.predict(distinct, None)]))
    found = dict(zip(distinct, json.loads(kept.read_text()), strict=True))
    pairs = [(row, found[each]) for row, each in zip(rows, texts, strict=True) if "error" not in found[each]]
    pairs.sort(key=lambda pair: pair[0]["src"])
    gold, chances = np.concatenate([row["tags"] for row, _ in pairs]), np.concatenate([r["ok_prob"] for _, r in pairs])
    return pairs, gold, chances


def report(out, model, part):
    predictor = Predictor(out / model)
    print(f"| {part} | Sources | MCC at dev's threshold (95% over sources) | Best MCC | AUC | Spearman | chrF's |")
    for name, references in [(TESTED[0], 2), *((name, 1) for name in TESTED)]:
        _, gold, chances = answers(out, model, predictor, name, "dev", references)
        threshold = THRESHOLDS[mcc_by_threshold(gold, chances, THRESHOLDS).argmax()]
        pairs, gold, chances = answers(out, model, predictor, name, part, references)
        words = defaultdict(int)
        for row, _ in pairs:
            words[row["src"]] += len(row["tags"])
        found = score(gold, chances > threshold, chances)
        low, high = interval(resampled_mcc(gold, chances > threshold, np.array([*words.values()])))
        cells = [name + ", two references" * (references > 1), len(words)]
        cells += (
            f"{found.mcc:.3f} ({low:.3f} to {high:.3f}) at {threshold}",
            f"{found.best_mcc:.3f}",
            f"{found.auc:.3f}",
        )
        if "mqm" in pairs[0][0]:
            ours, chrf = (
                [one["score"] for _, one in pairs],
                [sentence_chrf(r["raw"][0], r["raw"][1:]).score for r, _ in pairs],
            )
            people = np.array([row["mqm"] for row, _ in pairs])
            cells += (f"{spearman(people, np.array(each)):.3f}" for each in (ours, chrf))
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", nargs="+", choices=["split", "train", "dev", "test"])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="judge", help="the model's folder in --out")
    parser.add_argument("--only", nargs="+", default=SETS, choices=SETS, help="the sets to train on")
    parser.add_argument("--set", action="append", default=[], help="a line of TOML that changes the recipe")
    given = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("wordqe").setLevel(logging.INFO)
    given.out.mkdir(parents=True, exist_ok=True)
    for step in given.steps:
        if step == "split":
            split(given.data, given.out)
        elif step == "train":
            sources = {
                part: [{"path": given.out / f"{name}.{part}.jsonl", "pairs": name[-5:]} for name in names]
                for part, names in (("train", given.only), ("dev", TESTED))
            }
            train(Config.read(RECIPE, sources | {"out": given.out / given.model} | tomllib.loads("\n".join(given.set))))
        else:
            report(given.out, given.model, step)


if __name__ == "__main__":
    main()
