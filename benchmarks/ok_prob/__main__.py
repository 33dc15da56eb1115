"""Scores `ok_prob` against people's tags and written errors, on sources that it was not fitted on.

python -m benchmarks.ok_prob [PART...] [--write] [--cache DIR]

The parts are `people`, `news` and `critical`. Each third of a set is scored by parameters that were fitted without it.
--write also refits the shipped parameters.
"""

import argparse
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
from sacrebleu import sentence_chrf
from safetensors.torch import save_file

from wordqe.schemas.thresholds import OK_PROB_CUT
from wordqe.workers.evaluation.examples import checksum
from wordqe.workers.evaluation.scores import score, spearman
from wordqe.workers.labels.judge.networks import SHIPPED
from wordqe.workers.labels.spans import sentence_scores
from wordqe.workers.text.lists import lengths_of

from . import fit
from .sets import ENCODERS, Sets, folds, written_pairs

KINDS = ("number", "name", "negation", "antonym", "gender", "untranslated")


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def figures(gold, chances):
    found = score(gold, chances > OK_PROB_CUT, chances)
    return f"{found.best_mcc:.3f} / {found.auc:.3f} / {found.mcc:.3f} at {found.bad_rate:.1%}"


def thirds(sets, fits, name, encoder):
    """Yields each third of a set's sentences, as a mask, with the parameters that were fitted without it."""
    one = sets(name, [encoder])
    for held, fitted in enumerate(fits):
        yield one.examples, one.views[encoder], folds(name, one.sentences) == held, fitted


def verdicts(sets, fits, name, encoder):
    """A set's sentences, each with its words' tags, `ok_prob` and `major_prob` against its first reference."""
    parts = []
    for examples, view, chosen, fitted in thirds(sets, fits, name, encoder):
        uses = np.flatnonzero(chosen[examples.sentence] & (examples.reference == 0))
        parts.append(
            [pa.array(examples.sentence[uses]), examples.gold.take(uses), *examples.verdicts(fitted, view, uses)]
        )
    places, *lists = map(pa.concat_arrays, zip(*parts, strict=True))
    return [sets(name, []).sentences[at] for at in places.to_pylist()], *lists


def people(sets, fits, encoders):
    names = "mlqe et-en", "ted en-de", "ted zh-en"

    def held_out(name, encoder, without="no such"):
        kept = [{key: tensor for key, tensor in one.items() if not key.startswith(without)} for one in fits]
        return figures(*(np.array(each.flatten()) for each in verdicts(sets, kept, name, encoder)[1:3]))

    row("Best MCC / AUC / MCC and BAD rate at the cut", *names)
    for encoder in encoders:
        row(encoder, *(held_out(name, encoder) for name in names))
        both = (
            one.predict(fitted, view, chosen) for one, view, chosen, fitted in thirds(sets, fits, names[0], encoder)
        )
        row("with two references", figures(*map(np.concatenate, zip(*both, strict=True))))
        row("not told the pair", held_out(names[0], encoder, "pair"))
        if encoder == "XLM-R":
            row("without its probe", *(held_out(name, encoder, "probe") for name in names))


def news(sets, fits, encoders):
    row("2021 news", "Best MCC / AUC / MCC and BAD rate at the cut", "Spearman of score", "of chrF", "of length")
    for pair, encoder in product(["en-de", "zh-en"], encoders):
        rated, gold, ok, major = verdicts(sets, fits, f"news21 {pair}", encoder)
        chrf = np.array([sentence_chrf(one.texts["mt"], [one.texts["ref"]]).score for one in rated])
        given, scores = (
            np.array([one.given_score for one in rated]),
            (sentence_scores(ok, major), chrf, -lengths_of(ok)),
        )
        words = figures(np.array(gold.flatten()), np.array(ok.flatten()))
        row(f"{pair}, {encoder}", words, *(f"{spearman(each, given):.3f}" for each in scores))


def critical(sets, fits, encoders):
    """The dev half of the documents served to choose the design and the cost of a miss."""
    news, others = ["critical en-de", "critical zh-en"], [f"critical {pair}" for pair in written_pairs()]
    tests = {
        "News, dev half": (news, {0}),
        "News, test half": (news, {1}),
        "Ten other pairs, dev half": (others, {0}),
        "Ten other pairs, test half": (others, {1}),
        "Further numbers in news": (["numbers en-de", "numbers zh-en"], {0, 1}),
    }
    row("Caught at the cut", "All", *KINDS, "Correct words marked")
    for encoder, (title, (names, halves)) in product(encoders, tests.items()):
        found = defaultdict(list)
        for name in names:
            sentences, _, ok, _ = verdicts(sets, fits, name, encoder)
            for sentence, chances in zip(sentences, ok.to_pylist(), strict=True):
                if checksum(sentence.document) % 6 // 3 in halves:
                    marked = np.array(chances) <= OK_PROB_CUT
                    caught = [marked[~np.array(sentence.tags["mt"])].any()]
                    found[sentence.system] += [*marked] if sentence.system == "correct" else caught
        every = [hit for kind in KINDS for hit in found[kind]]
        shares = (f"{np.mean(each):.1%}" if each else "" for each in (every, *map(found.get, (*KINDS, "correct"))))
        row(f"{title} ({len(every)}), {encoder}", *shares)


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
            save_file(fit.parameters(sets), SHIPPED)
        fits = [fit.parameters(sets, held) for held in range(3)]
        for part in options.parts:
            parts[part](sets, fits, options.check)


if __name__ == "__main__":
    main()
