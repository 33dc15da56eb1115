"""Agreement of words and TER tags with MLQE-PE, and their speed on one core.

python -m benchmarks.labels [DATA]
"""

import argparse
import tarfile
import time
import timeit
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
from sacremoses import MosesDetokenizer

from wordqe.workers.labels.edits import ter_columns, ter_tags
from wordqe.workers.text.words import Splitter

PAIRS = ("en-de", "en-zh", "ro-en", "et-en", "ne-en", "si-en", "ru-en")
# Test21 has its sentences both raw and split. The dev sets have them only split.
RAW = {"en": ("en-de", "src"), "de": ("en-de", "mt"), "ja": ("en-ja", "mt"), "km": ("km-en", "src")}
SPLIT = {lang: (f"{lang}-en", "src") for lang in ("ro", "et", "ne", "si")} | {"zh": ("en-zh", "mt")}


def lines(content):
    return content.decode().removesuffix("\n").split("\n")


def dev(data, pair, kind):
    return lines((data / "mlqe-pe" / "dev" / f"{pair}-dev" / f"dev.{kind}").read_bytes())


def sentences(data, lang):
    """Raw sentences, and MLQE-PE's words for them."""
    if lang in RAW:
        pair, side = RAW[lang]
        with tarfile.open(data / "mlqe-pe" / "test21" / f"{pair}-test21.tar.gz") as archive:
            raw, split = (lines(archive.extractfile(f"{pair}-test21/test21.{k}").read()) for k in (side, f"tok.{side}"))
    elif lang == "zh":
        # A space in the raw text became a word of its own, so it is now three.
        split = dev(data, *SPLIT[lang])
        raw = [" ".join(part.replace(" ", "") for part in line.split("   ")) for line in split]
    else:
        split = dev(data, *SPLIT[lang])
        join = MosesDetokenizer(lang).detokenize
        raw = [join(line.split(), unescape=False) for line in split]
    return raw, [line.replace("\u200b", " ").split() for line in split]


def word_agreement(data, lang):
    """The share of sentences with the same words, and F1 over the boundaries inside sentences."""
    splitter = Splitter(lang)
    same, common, total = [], 0, 0
    for text, theirs in zip(*sentences(data, lang), strict=True):
        ours = [text[start:stop] for start, stop in splitter.spans(text)]
        same.append(ours == theirs)
        found, wanted = (set(accumulate(map(len, words[:-1]))) for words in (ours, theirs))
        common += len(found & wanted)
        total += len(found) + len(wanted)
    return np.mean(same), 2 * common / total


def ter_agreement(data, pair):
    """MCC of the word tags and of the gap tags with MLQE-PE's, and the count of sentences in which any tag differs."""
    ours, theirs, differing = ([], []), ([], []), 0
    for mt, pe, tags in zip(*(dev(data, pair, kind) for kind in ("mt", "pe", "tags")), strict=True):
        ok = [tag == "OK" for tag in tags.split()]
        found, wanted = ter_tags(mt.split(), pe.split()), (ok[1::2], ok[::2])
        differing += found != wanted
        for pool, more in zip(ours + theirs, found + wanted, strict=True):
            pool += more
    # For two binary variables, MCC is Pearson's r.
    return *(np.corrcoef(a, b)[0, 1] for a, b in zip(ours, theirs, strict=True)), differing


def rate(function, *columns):
    """Rows a second, at the best of three passes."""
    return len(columns[0]) / min(timeit.repeat(lambda: function(*columns), timer=time.process_time, repeat=3, number=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"), help="holds mlqe-pe/")
    data = parser.parse_args().data

    print("| Language | Same words | Boundary F1 | Sentences a second |")
    for lang in (*RAW, *SPLIT):
        same, f1 = word_agreement(data, lang)
        speed = rate(Splitter(lang), sentences(data, lang)[0])
        print(f"| {lang} | {same:.1%} | {f1:.3f} | {speed:,.0f} |")

    print("\n| Pair | Word MCC | Gap MCC | Sentences that differ | Sentences a second |")
    for pair in PAIRS:
        words, gaps, differing = ter_agreement(data, pair)
        sides = (pa.array([line.split() for line in dev(data, pair, side)]) for side in ("mt", "pe"))
        print(f"| {pair} | {words:.4f} | {gaps:.4f} | {differing} | {rate(ter_columns, *sides):,.0f} |")


if __name__ == "__main__":
    main()
