"""How well each way of training does on MLQE-PE en-de Test20, at a size that two cores manage.

    python -m benchmarks.estimators direct alignment teacher --mlqe DIR --out DIR

The same command resumes.
"""

import argparse
import logging
from functools import partial
from pathlib import Path

from wordqe.training.config import Config, DataSource
from wordqe.training.engine.standings import Standing, read_test_set
from wordqe.training.grid import Answers
from wordqe.training.train import train
from wordqe.workers.evaluation.scores import THRESHOLDS, mcc_by_threshold, score

SMALL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SIDES = ["mt", "gap", "source"]


def direct(run, data):
    encoder = "FacebookAI/xlm-roberta-base"
    return {"direct": run("direct", **data, encoder=encoder, epochs=3, batch_size=16, learning_rate=3e-5)}, [["mt"]]


def alignment(run, data):
    tagging = partial(run, **data, sides=["source", "mt"])
    models = {
        "without alignment": tagging("plain", epochs=2),
        "cascade": tagging("cascade", method="cascade", epochs=2, alignment_epochs=0.5, marks=3, batch_size=16),
        "joint": tagging("joint", method="joint", marks=4, batch_size=8, dev_rows=300, checks_per_epoch=1),
    }
    return models, [["source"], ["mt", "gap"], ["mt"]]


def teacher(run, data):
    labelled, others = {"path": data["train"], "limit": 250}, {"path": data["train"], "skip": 250, "limit": 1750}
    few = partial(run, dev=data["dev"], dev_rows=500, sides=SIDES, batch_size=8, warmup=0, decay=False, dropout=0.3)
    few = partial(few, learning_rate=5e-5, epochs=12, checks_per_epoch=1)
    supervised = few("supervised", train=labelled)
    taught = few("mean-teacher", method="mean-teacher", train=labelled, unlabelled=others, unlabelled_batch_size=16)
    pseudo = few(
        "pseudo", method="pseudo-labelling", encoder=supervised, unlabelled=others, epochs=2, checks_per_epoch=2
    )
    models = {"supervised": supervised, "student": taught / "student", "teacher": taught}
    return models | {"pseudo-labelling student": pseudo / "student", "pseudo-labelling teacher": pseudo}, [
        SIDES,
        ["mt"],
    ]


def common_threshold(model, dev):
    """For all tags pooled. The gaps' own threshold, chosen on their few BAD tags, would swamp any difference."""
    trial = Answers(model, dev).on(*SIDES)
    return THRESHOLDS[mcc_by_threshold(trial.gold, trial.chances, THRESHOLDS).argmax()]


def main():
    experiments = {each.__name__: each for each in (direct, alignment, teacher)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=experiments)
    parser.add_argument("--mlqe", type=Path, required=True, help="holds train/, dev/ and test20/")
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    logging.getLogger("wordqe").setLevel(logging.INFO)
    data = {"train": given.mlqe / "train/en-de-train.tar.gz", "dev": given.mlqe / "dev/en-de-dev"}
    rows = read_test_set(DataSource(path=str(given.mlqe / "test20/en-de-test20")), SIDES)
    dev = read_test_set(DataSource(path=str(data["dev"]), limit=500), SIDES)

    def run(name, **keys):
        usual = {"encoder": SMALL, "learning_rate": 1e-4, "batch_size": 16, "warmup": 0.1, "decay": True}
        config = Config.model_validate(usual | {"out": given.out / name, "checkpoint_steps": 200} | keys)
        logging.basicConfig(format=f"{name}: %(message)s", force=True)
        train(config)
        return given.out / name

    for experiment in given.experiments:
        models, poolings = experiments[experiment](run, data)
        tested = {name: Answers(folder, rows) for name, folder in models.items()}
        for sides in poolings:
            print(f"\n{experiment}, {' + '.join(sides)} tags: MCC (95%), AUC, best MCC; gain over the first (95%), p")
            first = None
            for name, one in tested.items():
                trial = one.on(*sides, threshold=common_threshold(models[name], dev) if sides == SIDES else None)
                standing, scores = Standing.of([trial]), score(trial.gold, trial.tags, trial.chances)
                line = "{:<26}{:.3f} ({:.3f} to {:.3f})".format(name, standing.mcc, *standing.interval)
                line += f", {scores.auc:.3f}, {scores.best_mcc:.3f}"
                if first:
                    gain = standing.against(first)
                    line += f"; {gain.mcc:+.3f} ({gain.low:+.3f} to {gain.high:+.3f}), {gain.p_value:.4f}"
                print(line, flush=True)
                first = first or standing


if __name__ == "__main__":
    main()
