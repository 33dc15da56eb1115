"""The speed of the loader, of training and of prediction, beside plain transformers loops.

    python -m benchmarks.training train predict
    python -m benchmarks.training loader --corpus DATASET

The rows are sentence pairs in which some words of the reference are moved, and tagged BAD. The encoder is XLM-R base
on a CPU, and on a GPU has random weights in InfoXLM-large's shape. `loader` repeats the rows of --corpus.
"""

import argparse
import gc
import json
import re
import tempfile
import time
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers

from tests import planted
from wordqe.training import train
from wordqe.training.config import Config
from wordqe.training.data.instances import instances_of
from wordqe.training.data.loader import Loader
from wordqe.training.data.splits import Splits
from wordqe.training.engine.loop import Loop
from wordqe.training.predict import Predictor
from wordqe.workers.dataset.reader import DatasetReader
from wordqe.workers.nn.device import DTYPES, best_device, best_precision

from .speed.checkpoints import random_encoder
from .speed.measure import Result, best_batch, isolated, timed
from .speed.workload import ON_GPU, read_pairs, stand_in

NEWS = Path(__file__).resolve().parents[2] / "shared" / "data" / "news"
DEVICE, HALF = best_device(), best_precision()
# For each batch size, the steps that warm up and those that are timed. The paper fine-tunes at 64, pre-trains at 2,048.
STEPS = {64: (10, 40), 2048: (2, 4)} if ON_GPU else {16: (2, 10)}
PEER_PASS = 32_768  # subwords with padding, which take about 45 GB at InfoXLM-large's shape
# An epoch's first steps have met few subwords. Later, about this many rows of the table have momentum at any time.
MOVING_ROWS = 30_000


def load(dataset):
    config = Config(out="unused", train=dataset, min_similarity=0.7, batch_size=2048)
    began, count = time.perf_counter(), 0
    stream = Loader([part for one in Splits(config).train for part in one.chunks], config.shuffle_rows, config.seed)
    while stream.epochs < 1:
        count += len(instances_of(stream.take(config.batch_size)))
    return Result(count / (time.perf_counter() - began), None)


def tagged(source, reference):
    src, ref = (re.findall(r"\w+|\S", text) for text in (source, reference))
    mt = stand_in(" ".join(ref)).split()
    return {"src": src, "mt": mt, "tags": [own == right for own, right in zip(mt, ref, strict=True)]}


def large_encoder(folder, tokenizer):
    shape = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
    config = transformers.XLMRobertaConfig(vocab_size=250_002, max_position_embeddings=514, type_vocab_size=1, **shape)
    torch.manual_seed(0)
    with DEVICE:
        transformers.XLMRobertaModel(config).bfloat16().save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    return str(folder)


def our_training(encoder, rows, size, warm, out):
    """Times `train` on the path that a dataset of any size takes, with its loader and its tokenizing."""
    step, steps, times, losses = Loop._step, len(rows) // size, [], []

    def watched(self):
        losses.append(step(self))
        if self.result.steps == warm and not ON_GPU:
            [table] = (state for state in self.optimizer.state.values() if "until" in state)
            table["until"][:MOVING_ROWS] = steps
        if self.result.steps in (warm, steps):
            losses[-1].item()
            times.append(time.perf_counter())
        if self.result.steps == steps and size != min(STEPS):
            raise StopIteration  # one saved model is enough
        return losses[-1]

    lines = (json.dumps(row | {text: " ".join(row[text]) for text in ("src", "mt")}) for row in rows)
    (path := out.with_suffix(".jsonl")).write_text("\n".join(lines))
    keys = {"encoder": encoder, "batch_size": size, "dev": {"path": path, "limit": 8}, "checks_per_epoch": 1}
    with patch.object(Loop, "_step", watched), patch.object(train, "_FEW_ROWS", 0), suppress(StopIteration):
        train.train(Config(out=out, train=path, **keys))
    return Result((steps - warm) * size / (times[1] - times[0]), None, f"loss {losses[0]:.2f} to {losses[-1]:.2f}")


class Plain:
    """`AutoModelForTokenClassification` on batches of like length. With `ahead`, tokenizing is left out of the time."""

    def __init__(self, encoder, dtype):
        self.model = transformers.AutoModelForTokenClassification.from_pretrained(encoder, dtype=dtype).to(DEVICE)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)

    @cached_property
    def optimizer(self):
        return torch.optim.AdamW(self.model.parameters(), 1e-5, fused=True)

    def batches(self, rows, size):
        """For each batch its passes, each with its rows, its inputs and the first token of each MT word."""
        texts = ([" ".join(row[text]) for row in rows] for text in ("mt", "src"))
        lengths = [*map(len, self.tokenizer.backend_tokenizer.encode_batch_fast([*zip(*texts, strict=True)]))]
        order = np.argsort(lengths)[::-1].tolist()
        for waiting in (order[at : at + size] for at in range(0, len(order), size)):
            passes = []
            while waiting:
                count = PEER_PASS // lengths[waiting[0]] if self.model.training else size
                passes.append(self.inputs([rows[index] for index in waiting[:count]]))
                waiting = waiting[count:]
            yield passes

    def inputs(self, rows):
        mt, src = ([row[text] for row in rows] for text in ("mt", "src"))
        inputs = self.tokenizer(mt, src, is_split_into_words=True, padding=True)
        firsts = [[*map(inputs.word_ids(at).index, range(len(words)))] for at, words in enumerate(mt)]
        tensors = {name: torch.from_numpy(np.array(values)) for name, values in inputs.items()}
        labels = np.full(tensors["input_ids"].shape, -100)
        for at, row in enumerate(rows if self.model.training else []):
            labels[at, firsts[at]] = row["tags"]
        return tensors, torch.from_numpy(labels), firsts

    def logits(self, inputs):
        return self.model(**{name: each.to(DEVICE, non_blocking=True) for name, each in inputs.items()}).logits.float()

    def steps(self, batches):
        weight = torch.tensor([3.0, 1], device=DEVICE)
        for passes in batches:
            words = sum(len(each) for *_, firsts in passes for each in firsts)
            for inputs, labels, _ in passes:
                labels = labels.to(DEVICE, non_blocking=True).flatten()
                with torch.autocast(DEVICE.type, DTYPES[HALF], enabled=HALF != "fp32"):
                    logits = self.logits(inputs).flatten(0, 1)
                (torch.nn.functional.cross_entropy(logits, labels, weight, reduction="sum") / words).backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1)
            self.optimizer.step()
            self.optimizer.zero_grad()

    @torch.inference_mode()
    def chances(self, batches):
        found = [(self.logits(inputs).softmax(2)[..., 1], firsts) for [(inputs, _, firsts)] in batches]
        return [row[at].tolist() for each, firsts in found for row, at in zip(each.cpu().numpy(), firsts, strict=True)]


def show(name, result, ours=None):
    ratio = f"{ours.rate / result.rate:6.2f}×" if ours else ""
    print(f"{name:<46}{result.rate:>10,.1f} rows a second {ratio:7} {result.note}", flush=True)
    gc.collect()
    return result


def training(given, rows, scratch):
    """Prediction needs the model of the first run, even where training is not asked for."""
    plain = None
    for size, (warm, steps) in STEPS.items():
        taken, cut = rows[: (warm + steps) * size], warm * size
        ours = show(
            f"training at {size:,}, wordqe", our_training(given.encoder, taken, size, warm, scratch / str(size))
        )
        if "train" not in given.parts:
            return
        plain = plain or Plain(given.encoder, torch.float32)
        plain.model.train()
        # A GPU's libraries choose a kernel for each new shape, so there the peer meets the very batches beforehand.
        ready = [*plain.batches(taken[cut:], size)]
        plain.steps(ready if ON_GPU else plain.batches(taken[:cut], size))
        show("  plain loop", timed(steps * size, partial(plain.steps, plain.batches(taken[cut:], size))), ours)
        if ON_GPU:
            show("  plain loop, tokenized beforehand", timed(steps * size, partial(plain.steps, ready)), ours)


def prediction(given, rows, model):
    count = given.rows
    rows, others = rows[:count], rows[count : count + (2048 if ON_GPU else 8)]

    def ours(**options):
        """It warms up on other rows, since it remembers the subwords of each word."""
        predictor = Predictor(model, **options)
        first, texts = ([(" ".join(row["src"]), " ".join(row["mt"])) for row in each] for each in (others, rows))
        all(predictor.predict(first, None))
        return timed(count, lambda: all(predictor.predict(texts, None)))

    exact = show("prediction, wordqe", ours())
    rough = None if ON_GPU else show("prediction, wordqe --approximate", ours(approximate=True))
    plain = Plain(given.encoder, DTYPES[HALF])

    def peer(count, size):
        return plain.chances(plain.batches(rows if ON_GPU else rows[:count], size))

    sizes = (128, 256, 512, 1024) if ON_GPU else (8, 16, 32)
    size, best = best_batch(count, peer, sizes)
    show("  plain loop", best, exact)
    if rough:
        print(f"  --approximate is {rough.rate / best.rate:.2f}× as fast")
    if ON_GPU:
        ready = [*plain.batches(rows, size)]
        show("  plain loop, tokenized beforehand", timed(count, partial(plain.chances, ready)), exact)


def loading(given, scratch):
    dataset = DatasetReader(given.corpus)
    rows = dataset.whole(dataset.one_pair(None))
    shard = rows.take(np.arange(10_000) % len(rows))
    for count in 40, 400:
        folder = planted.dataset(f"{scratch}/{count}", dict.fromkeys(["en-de", "en-fr"], [shard] * (count // 2)))
        result = isolated(load, folder)
        result.note = f"peak {result.peak_gib:.2f} GiB"
        show(f"loader, {count} shards of 10,000 rows", result)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["loader", "train", "predict"])
    parser.add_argument("--source", type=Path, default=NEWS / "newstest2008-2018.en.xz")
    parser.add_argument("--reference", type=Path, default=NEWS / "newstest2008-2018.de.xz")
    parser.add_argument("--corpus")
    parser.add_argument("--encoder", default=None if ON_GPU else "FacebookAI/xlm-roberta-base")
    parser.add_argument("--tokenizer", help="for the random weights; by default, one is trained on the text")
    parser.add_argument("--rows", type=int, default=8192 if ON_GPU else 384, help="to predict")
    given = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{torch.cuda.get_device_name() if ON_GPU else f'{torch.get_num_threads()} CPU threads'}, {HALF}")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if "loader" in given.parts:
            loading(given, scratch)
        if {"train", "predict"} & {*given.parts}:
            texts = read_pairs(given.source, given.reference)
            rows = [*map(tagged, *texts)]
            given.encoder = given.encoder or large_encoder(
                scratch / "large", given.tokenizer or random_encoder(scratch, *texts)
            )
            gc.freeze()  # or each engine's garbage collection would walk these rows
            training(given, rows, scratch)
        if "predict" in given.parts:
            prediction(given, rows, scratch / str(min(STEPS)))


if __name__ == "__main__":
    main()
