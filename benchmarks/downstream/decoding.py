"""The tokens that each kind of `--generate` writes in a second, with t5-small on news."""

import argparse
import time

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.speed.workload import read_pairs, settings_for
from wordqe.schemas.settings import Options
from wordqe.workers.nn.device import best_device, best_precision
from wordqe.workers.translation.prompts import encode_sources
from wordqe.workers.translation.translator import Translator

from .trials import CORPORA, SMALL


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=600)
    sources, _ = read_pairs(*CORPORA["en-de"], parser.parse_args().sentences)
    usual = settings_for(("en", "de"), SMALL | {"similarity": SMALL["encoder"]}, best_precision())
    rows = encode_sources(pa.table({"src": sources}), usual)
    rows = rows.filter(rows["reason"].is_null())
    for kinds in "beam", "sample", "beam sample":
        settings = usual.model_copy(update={"generate": Options(generate=kinds).generate})
        translator = Translator(settings, best_device())
        translator(rows[:16], settings)
        began = time.perf_counter()
        tokens = len(pc.list_flatten(translator(rows, settings)["output_ids"]))
        print(f"{kinds}: {tokens / (time.perf_counter() - began):,.0f} tokens a second", flush=True)


if __name__ == "__main__":
    main()
