"""Wall time of whole commands on a small and a large input, start-up included, as a Markdown table.

python -m benchmarks.commands               # every part, in under four minutes on two cores
python -m benchmarks.commands start read    # or some of them

start  `translate`, `predict`, `doctor` and the demo, with real models, beside scripts that call transformers
build  `build` and `label` with each flag, through Ray, with stages that run no model
test   `label` with XLM-R, with and without the self-test that finds a threshold
read   the commands that read a dataset

The large corpus is the news of ../shared/data, repeated, with a number after each sentence so that none is a duplicate.
"""

import argparse
import lzma
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tests.trivial import TrivialStages, TrivialWorker
from wordqe.schemas.columns import FORMAT_VERSION, with_columns
from wordqe.workers.dataset.reader import DatasetReader
from wordqe.workers.labels.spans import with_spans

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"
NTREX = [DATA / "ntrex" / f"newstest2019-{name}.txt" for name in ("src.eng", "ref.deu")]
RATINGS = [DATA / "wmt-qe" / name for name in ("2023/2021_en-de_processed.tsv", "2022/en-de/en-de-train-2020.tar.gz")]
WORDQE = [Path(sys.executable).with_name("wordqe")]
NO_MODELS, IN_FORMAT_1 = (
    [sys.executable, "-c", f"from benchmarks import commands; commands.main_without_models({version})"]
    for version in (FORMAT_VERSION, 1)
)
TRANSLATOR, ENCODER, PAIR = "google-t5/t5-small", "FacebookAI/xlm-roberta-base", ["--pair", "en-de"]
SMALL = 60

PYTHON_CALL = f"""
import sys
from wordqe.workers.translation.translator import translate_lines
for translation in translate_lines(sys.stdin.read().splitlines(), "en", "de", "{TRANSLATOR}"):
    print(translation.text)
"""
GENERATE = f"""
import sys, transformers as hf
tokenizer, model = (auto.from_pretrained("{TRANSLATOR}") for auto in (hf.AutoTokenizer, hf.AutoModelForSeq2SeqLM))
batch = tokenizer("translate English to German: " + input(), return_tensors="pt")
print(tokenizer.batch_decode(model.generate(**batch, num_beams=5, early_stopping=True, max_new_tokens=129)))
"""
UNTRAINED = f"""
import pathlib
from wordqe.schemas.settings import Model
from wordqe.training.model.estimator import Estimator, Traits
traits = Traits(thresholds={{"mt": 0.5, "gap": 0.5}}, marks=False, regression=False)
Estimator(Model(name="{ENCODER}")).save(pathlib.Path("model"), traits)
"""
FORWARD = """
import torch, transformers as hf
tokenizer = hf.AutoTokenizer.from_pretrained("model")
model = hf.AutoModelForTokenClassification.from_pretrained("model", ignore_mismatched_sizes=True)
with torch.inference_mode():
    print(model(**tokenizer(*input().split("\\t")[::2], return_tensors="pt")).logits.argmax(2))
"""


class RandomLabels(TrivialStages):
    def worker(self, threads):
        return RandomLabeller(self)


class RandomLabeller(TrivialWorker):
    """Takes the reference as the MT, splits it at spaces and labels it at random, so that rows have a real size."""

    def process(self, rows, settings, progress):
        result = super().process(rows, settings, progress)
        rows = result.data
        words = {f"{side}_words": pc.split_pattern(rows[side].combine_chunks(), " ") for side in ("src", "mt", "ref")}
        offsets, sizes = np.array(words["mt_words"].offsets), np.array(pc.utf8_length(words["mt_words"].flatten()))
        starts = np.cumsum(sizes + 1) - sizes - 1
        starts -= starts[offsets[:-1]].repeat(np.diff(offsets))
        soft = np.random.default_rng(0).random(len(sizes), np.float32) ** 0.3
        flat = {
            "mt_spans": pa.StructArray.from_arrays([starts, starts + sizes], ["start", "stop"]),
            "ot_ref_index": np.zeros(len(sizes), np.int16),
            **{"ot_soft": soft, "ok_prob": soft, "ot_ok": soft > 0.7, "ter_ok": soft > 0.8},
        }
        lists = {name: pa.ListArray.from_arrays(offsets, values) for name, values in flat.items()}
        gaps = pa.ListArray.from_arrays(offsets + np.arange(len(offsets)), np.ones(len(sizes) + len(rows), bool))
        labelled = with_spans(with_columns(rows, **words, **lists, ter_gap_ok=gaps, score=pa.nulls(len(rows))))
        result.data = labelled.select(rows.column_names).cast(rows.schema)
        return result


def main_without_models(format_version):
    from wordqe.pipeline import build, cli
    from wordqe.pipeline.jobs import layout

    builder, layout.FORMAT_VERSION = build.Builder, format_version
    build.Builder = lambda recipe, store, resources, _, *rest: builder(recipe, store, resources, RandomLabels(), *rest)
    cli.main()


def run(*command, given=os.devnull):
    """The command's seconds."""
    with open(given, "rb") as stdin:
        began = time.perf_counter()
        done = subprocess.run([*map(str, command)], stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr.decode()[-2000:]}")
    return time.perf_counter() - began


def report(name, *timings):
    """Prints a row. Each timing is a count of rows, or None, and the seconds."""
    cells = [(f"{rows:,}" if rows else "", f"{seconds:.1f}") for rows, seconds in timings] + [("", "")]
    print(f"| {name} | {' | '.join([*cells[0], *cells[1]])} |", flush=True)


@cache
def corpus(rows):
    sides = (lzma.decompress((DATA / "news" / f"newstest2008-2018.{code}.xz").read_bytes()) for code in ("en", "de"))
    pairs = zip(*(side.decode().removesuffix("\n").split("\n") for side in sides), strict=True)
    with open(name := f"{rows}.tsv", "w", encoding="utf-8") as file:
        file.write("en\tde\tmt\turl\n")
        for at, pair in enumerate(islice(cycle(pairs), rows)):
            src, ref = (f"{' '.join(text.split())} {at}" for text in pair)
            file.write(f"{src}\t{ref}\t{ref.partition(' ')[2]}\thttps://example.org/{at // 30}\n")
    return name


@cache
def dataset(rows):
    """A dataset's folder, and the seconds that its build took."""
    return f"dataset-{rows}", run(*NO_MODELS, "build", corpus(rows), *PAIR, "--out", f"dataset-{rows}")


def fresh():
    return f"out-{time.monotonic_ns()}"


def side_by_side(*commands, given):
    """Each command's median of three, taken in turns."""
    return np.median([[run(*one, given=given) for one in commands] for _ in range(3)], axis=0)


def start(_):
    demo = ["--recipe", ROOT / "examples" / "quickstart.toml", "--out"]
    run(*WORDQE, "build", *demo, fresh(), "--limit", 2)  # The first run downloads models and compiles kernels.
    report("`wordqe --help`", (None, run(*WORDQE, "--help")))
    lines = NTREX[0].read_bytes().splitlines(keepends=True)
    Path("line").write_bytes(lines[0])
    Path("lines").write_bytes(b"".join(lines[:200]))
    translate = [*WORDQE, "translate", *PAIR, "--translator", TRANSLATOR]
    ours, theirs = side_by_side(translate, [sys.executable, "-c", GENERATE], given="line")
    report("`translate`", (1, ours), (200, run(*translate, given="lines")))
    report("`translate_lines` in Python", (1, run(sys.executable, "-c", PYTHON_CALL, given="line")))
    report("A script that calls `generate`", (1, theirs))

    run(sys.executable, "-c", UNTRAINED)
    Path("row").write_bytes(Path(corpus(SMALL)).read_bytes().split(b"\n")[1])
    predict = [*WORDQE, "predict", "model", corpus(SMALL), *PAIR, "--columns", "en,mt"]
    report("`predict`", (1, run(*predict, "--limit", 1)))
    report("A script that tags with transformers", (1, run(sys.executable, "-c", FORWARD, given="row")))

    report("`doctor`", (None, run(*WORDQE, "doctor", *demo, "demo")))
    report("`build`, the demo", (60, run(*WORDQE, "build", *demo, "demo")))
    report("The same, with nothing left to do", (60, run(*WORDQE, "build", *demo, "demo")))


def build(sizes):
    def timed(name, arguments):
        report(f"{name}, no models", *((rows, run(*NO_MODELS, *arguments(rows), "--out", fresh())) for rows in sizes))

    def flags(*more):
        return lambda rows: ["build", corpus(rows), *PAIR, *more]

    report("`build`, no models", *((rows, dataset(rows)[1]) for rows in sizes))
    timed("`--sample` of a tenth", lambda rows: flags("--sample", rows // 10)(rows))
    timed("`--keep`", flags("--keep", "url"))
    timed("`--both-directions`", flags("--both-directions"))
    timed("`--exclude` of NTREX", flags("--exclude", NTREX[0], "--exclude", NTREX[1]))
    for rows in sizes:
        run(*IN_FORMAT_1, *flags("--out", f"old-{rows}")(rows))
    timed("`label` of a dataset in format 1", lambda rows: ["label", f"old-{rows}"])
    rated = [*NO_MODELS, "label", *PAIR, "--out"]
    timings = [(run(*rated, out := fresh(), file), out) for file in RATINGS]
    report("`label` of MQM ratings, no models", *((DatasetReader(out).manifest.rows_in, took) for took, out in timings))


def test(_):
    def label(rows, *flags):
        given = corpus(rows), *PAIR, "--columns", "en,de", "--mt-column", "mt"
        return rows, run(*WORDQE, "label", *given, "--encoder", ENCODER, *flags, "--out", fresh())

    # The self-test takes at most 256 rows. No threshold is shipped for this order.
    report("`label` with XLM-R", label(SMALL), label(256))
    report("The same, with the self-test", *(label(rows, "--order", "src-mt-ref") for rows in (SMALL, 256)))


def read(sizes):
    def timed(name, arguments):
        report(name, *((rows, run(*WORDQE, *arguments(dataset(rows)[0]))) for rows in sizes))

    def export(kind, folder):
        return ["export", folder, "--format", kind, "--out", f"{folder}-{kind}"]

    timed("`verify`", lambda folder: ["verify", folder])
    timed("`report`", lambda folder: ["report", folder])
    for kind in "mlqe", "wmt22", "wmt23", "comet", "jsonl":
        timed(f"`export --format {kind}`", partial(export, kind))
    timed("`evaluate` of tags, spans and scores", lambda one: ["evaluate", f"{one}-jsonl/en-de.jsonl", one])


PARTS = {part.__name__: part for part in (start, build, test, read)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--rows", type=int, default=50_000, help="of the large corpus")
    arguments = parser.parse_args()
    if unknown := {*arguments.parts} - {*PARTS}:
        parser.error(f"no part is called {min(unknown)}")
    # Ray's workers import this module too.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    print("| Command | Rows | Seconds | Rows | Seconds |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in arguments.parts or PARTS:
            PARTS[name]((SMALL, arguments.rows))


if __name__ == "__main__":
    main()
