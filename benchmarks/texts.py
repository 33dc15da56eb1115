"""Each stage's speed in tokens, on kinds of text that it was not tuned on: `python -m benchmarks.texts`."""

import numpy as np
import pyarrow as pa

from benchmarks.speed.__main__ import NTREX, REAL
from benchmarks.speed.measure import timed
from benchmarks.speed.workload import read_pairs, settings_for, stand_in
from wordqe.workers.filtering.sentences import tokenizer_of
from wordqe.workers.labels.splitting import split_words
from wordqe.workers.nn.batches import lengths_of
from wordqe.workers.nn.device import best_precision
from wordqe.workers.shard import ShardWorker
from wordqe.workers.translation.prompts import encode_sources


def ntrex(source, target, count):
    paths = (NTREX / f"newstest2019-{'src' if name == 'eng' else 'ref'}.{name}.txt" for name in (source, target))
    return read_pairs(*paths, count)


def kinds():
    news = ntrex("eng", "deu", 1997)
    longest = np.argsort([-len(source) for source in news[0]])[:32]
    yield "News, en-de", ("en", "de"), [side[:64] for side in news]
    yield "Three words", ("en", "de"), [[" ".join(line.split()[:3]) for line in side[:256]] for side in news]
    yield "The longest 32", ("en", "de"), [[side[index] for index in longest] for side in news]
    yield "Sinhala, si-en", ("si", "en"), ntrex("sin", "eng", 64)
    yield "Chinese, en-zh", ("en", "zh"), ntrex("eng", "zho-CN", 64)


def rate(work, tokens):
    work(2)
    result = timed(1, lambda: work(None))
    return f"{result.rate * lengths_of(tokens(result.outputs).combine_chunks()).sum():,.0f}"


def measure(worker, settings, sources, references):
    rows = pa.table({"src": sources, "mt": [*map(stand_in, references)], "ref": references})
    tokens = pa.chunked_array([tokenizer_of(settings.similarity)(pa.array(sources + references))])

    def label(count):
        return worker.labeller(settings)(split_words(rows[:count], settings), settings)

    def translate(count):
        return worker.translator(settings)(encode_sources(rows[:count], settings), settings)

    return (
        rate(lambda count: worker.similarity(sources[:count], references[:count], settings), lambda _: tokens),
        rate(translate, lambda made: made["output_ids"]) if settings.tgt_lang == "de" else "",
        rate(label, lambda made: made["joint_ids"]),
    )


def main():
    worker = ShardWorker()
    print("| Tokens a second | Filter | Decoding, t5-small | Words and labels |\n| --- | --- | --- | --- |")
    for name, pair, sides in kinds():
        rates = measure(worker, settings_for(pair, REAL, best_precision()), *sides)
        print(f"| {name} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    main()
