"""The time that `ok_prob` adds to a pair, beside the rest of labelling, on this machine's device.

python -m benchmarks.ok_prob.cost [DATA] [--encoder MODEL] [--rows N]
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import torch

from wordqe.schemas.settings import Settings
from wordqe.workers.evaluation.grid_search import word_rows
from wordqe.workers.evaluation.tag_files import read_tagged
from wordqe.workers.labels.judge.evidence import evidence, layers_read, own_vectors
from wordqe.workers.labels.judge.networks import load_parameters, verdicts
from wordqe.workers.labels.judge.surface import surface
from wordqe.workers.labels.judge.traits import traits
from wordqe.workers.labels.transport import soft_labels
from wordqe.workers.labels.vectors import WordEncoder
from wordqe.workers.nn import hub
from wordqe.workers.nn.batches import TokenBudget, lengths_of
from wordqe.workers.nn.device import DTYPES, best_device, best_precision
from wordqe.workers.nn.linear import Arithmetic


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"), help="holds human-labelled/")
    parser.add_argument("--encoder", default="FacebookAI/xlm-roberta-base")
    parser.add_argument("--rows", type=int, default=300)
    options = parser.parse_args()
    device, precision = best_device(), best_precision()
    models = {"translator": None, "encoder": hub.pin(options.encoder), "similarity": None}
    settings = Settings(src_lang="en", tgt_lang="de", precision=precision, **models)
    sentences = read_tagged(options.data / "human-labelled" / "ted-en-de.jsonl")
    rows = word_rows(sentences[:: max(len(sentences) // options.rows, 1)], settings)
    encoder, parameters = WordEncoder(settings, Arithmetic(device, DTYPES[precision])), load_parameters(None, device)
    seconds = Counter()

    def now():
        """A CPU's time is summed over its threads."""
        if device.type == "cpu":
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    def work(batch):
        taken, start = rows.take(batch), now()
        vectors = encoder(taken, settings.order, layers_read(settings.layer))
        soft_labels(vectors.cosines(settings.layer), *vectors.lengths(), settings.mass)
        middle = now()
        given = evidence(vectors, settings.layer, taken), own_vectors(vectors, settings.layer)
        verdicts(parameters, settings, *given, vectors.real[:, : vectors.widths[0]])
        seconds.update({"encoder and transport": middle - start, "ok_prob on the device": now() - middle})

    batches = TokenBudget(device).map(work, lengths_of(rows["joint_ids"].combine_chunks()))
    work(next(batches)[0])
    seconds.clear()
    list(TokenBudget(device).map(work, lengths_of(rows["joint_ids"].combine_chunks())))
    start = time.process_time()
    surface(rows)
    for side, lang in ("src", "en"), ("mt", "de"), ("ref", "de"):
        traits(rows[f"{side}_words"].combine_chunks(), lang)
    seconds["ok_prob in the text stage"] = time.process_time() - start
    for name, spent in seconds.items():
        print(f"{name}: {spent / len(rows) * 1e6:,.0f} µs a row")


if __name__ == "__main__":
    main()
