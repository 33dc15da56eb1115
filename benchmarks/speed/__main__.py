"""Times wordqe and its peers on the same input, and prints ratios, share of the floor, peak memory and agreement."""

import argparse
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers import AutoConfig, AutoTokenizer

from wordqe.schemas.parsing.languages import parse_pair
from wordqe.schemas.settings import DEFAULT_SIMILARITY
from wordqe.workers.nn.device import best_precision

from . import emulation, ours, peers
from .checkpoints import random_models
from .command import Build
from .measure import Result, decoding_operations, encoder_operations, isolated
from .workload import ON_GPU, Workload, read_pairs, settings_for, spliced, stand_in

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
NTREX = DATA / "ntrex"
REAL = {"translator": "google-t5/t5-small", "encoder": "FacebookAI/xlm-roberta-base", "similarity": DEFAULT_SIMILARITY}
# Sentences for each part on a CPU and on a GPU.
PARTS = {
    "m2m": (128, 10_000),
    "t5": (512, 1997),
    "filter": (256, 8192),
    "label": (256, 8192),
    "build": (600, 200_000),
    "script": (128, 5000),
    "training": None,
    "resume": (600, 50_000),
}
HALF = best_precision()
CT2_TYPES = [{"bf16": "bfloat16", "fp16": "float16"}[HALF]] if ON_GPU else ["float32", "int8"]


class Table:
    """Prints each engine as it finishes. The first is the one that the others' outputs are compared with."""

    def __init__(self, title: str, operations, agreement, skip):
        self.operations, self.agreement, self.skip, self.results = operations, agreement, skip, {}
        columns = "Engine", "A second", "Device GFLOP/s", "Share of floor", "Peak GiB", "Agreement", "Notes"
        print(f"\n## {title}\n\n| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")

    def add(self, name: str, engine, *arguments) -> Result | None:
        if any(word in name for word in self.skip):
            return None
        result = self.results[name] = isolated(engine, *arguments)
        first = next(iter(self.results.values())).outputs
        share = result.rate * self.operations(first) / result.matrix_rate
        figures = f"{result.rate:.4g} | {result.matrix_rate / 1e9:,.0f} | {share:.0%} | {result.peak_gib:.1f}"
        print(f"| {name} | {figures} | {self.agreement(result.outputs, first)} | {result.note} |", flush=True)
        return result

    def ratios(self):
        print()
        for name, result in self.results.items():
            others = [(peer, each) for peer, each in self.results.items() if not peer.startswith("wordqe")]
            if name.startswith("wordqe") and others:
                print(f"{name}: " + ", ".join(f"{result.rate / each.rate:.2f}× {peer}" for peer, each in others))


def same_tags(tags, others):
    pairs = [(a, b) for a, b in zip(tags, others, strict=True) if len(a) == len(b)]
    same = np.mean([x == y for a, b in pairs for x, y in zip(a, b, strict=True)])
    return f"{same:.1%} of tags, in the {len(pairs) / len(tags):.1%} of rows with as many words"


class Run:
    def __init__(self, options):
        self.options, self.pair, self.built = options, parse_pair(options.pair), None
        self.ct2 = (1024, 2) if ON_GPU else (32, 1)  # its batch size, and its batches at a time
        device = torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} CPU threads"
        print(f"{device}. A floor is the exact job's matrix products at the rate of a large one in {HALF}.")

    @cached_property
    def text(self):
        return read_pairs(self.options.source, self.options.reference)

    @cached_property
    def shapes(self):
        return random_models(self.options.scratch / self.options.pair, *self.text, self.options.toy)

    def job(self, part):
        options, count = self.options, self.options.sentences or PARTS[part][ON_GPU]
        if part == "t5":
            models, sentences = (
                REAL,
                read_pairs(NTREX / "newstest2019-src.eng.txt", NTREX / "newstest2019-ref.deu.txt", count),
            )
        else:
            models = self.shapes if options.no_downloads else REAL | {"translator": self.shapes["translator"]}
            sentences = spliced(*self.text, count)
        batches = (1024, 512) if ON_GPU else (16, 32, 64) if part == "t5" else (32, 64, 128)
        return Workload(*sentences, settings_for(self.pair, models, HALF), batches, options.scratch)

    def table(self, title, operations, agreement):
        return Table(title, operations, agreement, self.options.skip)

    def m2m(self):
        self.decode("Decoding at M2M-100's shape", self.job("m2m"), real=False)

    def t5(self):
        self.decode("Decoding with t5-small", self.job("t5"), real=True)

    def decode(self, title, job, real):
        from sacrebleu import corpus_chrf

        prompted, config = peers.Prompted(job), AutoConfig.from_pretrained(job.settings.translator.name)
        source = np.mean([*map(len, prompted.encode(job.sources))])

        def operations(outputs):
            return decoding_operations(config, source, np.mean([*map(len, outputs)]) + 1, job.settings.beam)

        def agreement(outputs, first):
            same = np.mean([a == b for a, b in zip(outputs, first[: len(outputs)], strict=True)])
            texts = prompted.tokenizer.batch_decode(outputs if real else [], skip_special_tokens=True)
            quality = f", chrF {corpus_chrf(texts, [job.references]).score:.2f}" if real else ""
            return f"{same:.1%} identical, {np.mean([*map(len, outputs)]):.1f} tokens{quality}"

        table = self.table(f"{title}: {len(job.sources)} sentences of {source:.1f} tokens", operations, agreement)
        if real and HALF != "fp32":
            table.add("generate fp32", peers.generate, job, "fp32", job.batches[:1])
            table.add("wordqe fp32", ours.decode, job, {"precision": "fp32"})
        table.add(f"wordqe {HALF}", ours.decode, job, {})
        table.add("wordqe approximate", ours.decode, job, {"approximate": True})
        if real and not ON_GPU:
            table.add("wordqe, a GPU's approximate mode emulated", emulation.decode, job)
        for compute_type in CT2_TYPES if importlib.util.find_spec("ctranslate2") else []:
            result = table.add(f"CTranslate2 {compute_type}", peers.ctranslate2, job, compute_type)
            if result and not real:
                self.ct2 = [*map(int, re.match(r"batch (\d+).*; (\d+) at a time", result.note).groups())]
        # A batch goes on until its last sentence ends, so a large one outgrows a GPU.
        table.add(f"generate {HALF}", peers.generate, job.first(2048), HALF, (128, 256) if ON_GPU else None)
        table.ratios()

    def encoder_cost(self, model, sides, layers=None):
        config, tokenizer = AutoConfig.from_pretrained(model.name), AutoTokenizer.from_pretrained(model.name)
        tokens = sum(np.mean([*map(len, tokenizer(side).input_ids)]) for side in sides)
        return encoder_operations(config, tokens, layers or config.num_hidden_layers)

    def filter_cost(self, job):
        return self.encoder_cost(job.settings.similarity, [job.sources, job.references])

    def label_cost(self, job):
        sides = [[*map(stand_in, job.references)], job.sources, job.references]
        return self.encoder_cost(job.settings.encoder, sides, job.settings.layer)

    def stage(self, part, title, cost, agreement, peer_name, peer, engine):
        job = self.job(part)
        operations = cost(job)
        table = self.table(f"{title}: {len(job.sources)} pairs", lambda _: operations, agreement)
        for precision in dict.fromkeys(["fp32", HALF]):
            table.add(f"{peer_name} {precision}", peer, job, precision)
        table.add(f"wordqe {HALF}", engine, job)
        table.ratios()

    def filter(self):
        def agreement(cosines, first):
            return f"cosines within {np.abs(cosines - first).max():.4f}"

        self.stage(
            "filter",
            "The filter",
            self.filter_cost,
            agreement,
            "sentence-transformers",
            peers.similarity,
            ours.similarity,
        )

    def label(self):
        self.stage("label", "Labelling", self.label_cost, same_tags, "plain script", peers.label, ours.label)

    def build(self):
        job, (cores, *fewer) = self.job("build"), self.options.cores
        columns = "Cores", "Pairs", "A second, steady", "GPU busy", "Over the whole command", "GPU busy", "Notes"
        print(f"\n## wordqe build\n\n| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
        self.built = Build(job).timed(cores)
        for cores in fewer:
            Build(job.first(len(job.sources) // 2)).timed(cores)

    def resume(self):
        build = Build(self.job("resume"))
        print(f"\n## wordqe build, killed and resumed: {build.pairs:,} pairs\n")
        build.resumed(self.options.cores[0])

    def script(self):
        job = self.job("script")
        result = isolated(peers.script, job, HALF, CT2_TYPES[0], *self.ct2)
        print(
            f"\n## A script of the best parts: {len(job.sources):,} pairs\n\n{result.rate:.4g} a second; {result.note}"
        )
        if self.built:
            print(f"wordqe build, in its steady state, is {self.built / result.rate:.2f}× as fast.")

    def training(self):
        print("\n## Training and prediction\n", flush=True)
        files = "--source", self.options.source, "--reference", self.options.reference
        tokenizer = "--tokenizer", self.shapes["encoder"]
        subprocess.run(
            [sys.executable, "-m", "benchmarks.training", "train", "predict", *files, *tokenizer], check=True
        )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--source", type=Path, default=DATA / "news" / "newstest2008-2018.en.xz")
    parser.add_argument("--reference", type=Path, default=DATA / "news" / "newstest2008-2018.de.xz")
    parser.add_argument("--pair", default="en-de")
    parser.add_argument("--no-downloads", action="store_true", help="random weights for every model, and no t5 part")
    parser.add_argument("--sentences", type=int, help="in place of each part's own number")
    cores = [8, 4] if ON_GPU else [os.cpu_count()]
    parser.add_argument(
        "--cores", type=int, nargs="+", default=cores, help="of each build; later ones are half as long"
    )
    parser.add_argument("--toy", action="store_true", help="small random models, to try the benchmark itself")
    parser.add_argument(
        "--skip", action="append", default=[], metavar="WORD", help="leave out engines with this in their name"
    )
    parser.add_argument("--scratch", type=Path, help="keeps the random checkpoints (7 GB) between runs")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {unknown.pop()}")
    if not (options.source.is_file() and options.reference.is_file()):
        parser.error("give two line-aligned files with --source and --reference")
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = options.scratch or Path(scratch)
        options.scratch.mkdir(parents=True, exist_ok=True)
        run, failed = Run(options), []
        for part in options.parts or [part for part in PARTS if not (part == "t5" and options.no_downloads)]:
            began = time.perf_counter()
            try:
                getattr(run, part)()
            except Exception:  # The other parts may still be had.
                traceback.print_exc()
                failed.append(part)
            print(f"\n({part} took {time.perf_counter() - began:.0f} s)", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
