"""Scores `ok_prob` against people's tags and written errors, on sources that it was not fitted on.

python -m benchmarks.ok_prob [PART...] [--write] [--cache DIR]

The parts are `people` (which fits three more times, each without a third of human-labelled/), `news` and `critical`.
--write first refits the shipped parameters.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from sacrebleu import sentence_chrf
from safetensors.torch import save_file

from wordqe.schemas.thresholds import OK_PROB_CUT
from wordqe.workers.evaluation.examples import checksum
from wordqe.workers.evaluation.scores import score, spearman
from wordqe.workers.labels.judge.networks import HARM, SHIPPED, load_parameters
from wordqe.workers.labels.spans import sentence_scores

from . import fit
from .sets import ENCODERS, Sets, folds, written_pairs

KINDS = ("number", "name", "negation", "antonym", "gender", "untranslated")


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def figures(gold, chances):
    found = score(gold, chances > OK_PROB_CUT, chances)
    return f"{found.best_mcc:.3f} / {found.auc:.3f} / {found.mcc:.3f} at {found.bad_rate:.1%}"


def first_reference(one, parameters, encoder, chosen):
    gold, chances, _, _ = one.examples.by_reference(parameters, one.views[encoder], chosen)
    return gold, np.array(chances.flatten())


def people(sets, shipped, encoders):
    names, harm = ("mlqe et-en", "ted en-de", "ted zh-en"), {k: v for k, v in shipped.items() if k.startswith(HARM)}
    fits = [fit.tags(sets, harm, held) for held in range(3)]

    def held_out(name, encoder, without="no such", further=False):
        one, parts = sets(name, encoders), []
        for held, fitted in enumerate(fits):
            kept = {key: tensor for key, tensor in fitted.items() if not key.startswith(without)}
            chosen = folds(name, one.sentences) == held
            if further:
                parts.append(one.examples.predict(kept, one.views[encoder], chosen))
            else:
                parts.append(first_reference(one, kept, encoder, chosen))
        return figures(*map(np.concatenate, zip(*parts, strict=True)))

    row("Best MCC / AUC / MCC and BAD rate at the cut", *names)
    for encoder in encoders:
        row(encoder, *(held_out(name, encoder) for name in names))
        row("with two references", held_out(names[0], encoder, further=True))
        row("not told the pair", held_out(names[0], encoder, "pair"))
        if encoder == "XLM-R":
            row("without its probe", *(held_out(name, encoder, "probe") for name in names))


def news(sets, shipped, encoders):
    row("2021 news", "Best MCC / AUC / MCC and BAD rate at the cut", "Spearman of score", "of chrF", "of length")
    for pair in "en-de", "zh-en":
        one = sets(f"news21 {pair}", encoders)
        rated = [one.sentences[at] for at in one.examples.sentence]
        given = [each.given_score for each in rated]
        chrf = [sentence_chrf(each.texts["mt"], [each.texts["ref"]]).score for each in rated]
        plain = [
            f"{spearman(np.array(each), np.array(given)):.3f}"
            for each in (chrf, -one.examples.lengths[one.examples.row])
        ]
        for encoder in encoders:
            ok, major = one.examples.verdicts(shipped, one.views[encoder], np.arange(len(rated)))
            words = figures(np.array(one.examples.gold.flatten()), np.array(ok.flatten()))
            row(f"{pair}, {encoder}", words, f"{spearman(sentence_scores(ok, major), np.array(given)):.3f}", *plain)


def critical(sets, shipped, encoders, halves=("test", "dev")):
    """The dev half of the documents served to choose the design and the cost of a miss."""
    row("Caught at the cut", "All", *KINDS, "Correct words marked")
    for encoder in encoders:
        for title, pairs in ("News", ["en-de", "zh-en"]), ("Ten other pairs", written_pairs()):
            found = {"dev": defaultdict(list), "test": defaultdict(list)}
            for one in (sets(f"critical {pair}", [encoder]) for pair in pairs):
                uses = np.arange(len(one.examples.row))
                chances = one.examples.verdicts(shipped, one.views[encoder], uses)[0].to_pylist()
                for at, each in zip(one.examples.sentence, chances, strict=True):
                    sentence, marked = one.sentences[at], np.array(each) <= OK_PROB_CUT
                    caught = [marked[~np.array(sentence.tags["mt"])].any()]
                    half = found["dev" if checksum(sentence.document) % 6 < 3 else "test"]
                    half[sentence.system] += [*marked] if sentence.system == "correct" else caught
            for half in halves:
                every = [hit for kind in KINDS for hit in found[half][kind]]
                shares = (f"{np.mean(each):.1%}" for each in (every, *(found[half][k] for k in (*KINDS, "correct"))))
                row(f"{title}, {half} half ({len(every)}), {encoder}", *shares)


def main():
    parts = {"people": people, "news": news, "critical": critical}
    parser = argparse.ArgumentParser("python -m benchmarks.ok_prob", description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*parts], metavar="PART")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--cache", type=Path, help="a folder of your own that keeps the encoded sets (3 GB)")
    parser.add_argument("--check", nargs="+", default=["XLM-R", "mBERT"], choices=ENCODERS, help="encoders to score")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sets = Sets(options.data, options.cache or Path(scratch))
        if options.write:
            save_file(dict(fit.tags(sets, fit.harm(sets))), SHIPPED)
        for part in options.parts:
            parts[part](sets, load_parameters(None, torch.device("cpu")), options.check)


if __name__ == "__main__":
    main()
