"""wordqe's stages, through the classes that a build uses."""

from contextlib import closing

import pyarrow as pa

from wordqe.schemas.columns import IDS
from wordqe.workers.labels.splitting import split_words
from wordqe.workers.nn.device import best_device
from wordqe.workers.shard import ShardWorker
from wordqe.workers.translation.prompts import prompt_for
from wordqe.workers.translation.translator import Translator

from .measure import Result, warmed
from .workload import Workload, stand_in


def decode(job: Workload, changes: dict) -> Result:
    settings = job.settings.model_copy(update=changes)
    prompt, translator = prompt_for(settings), Translator(settings, best_device())
    rows = pa.table({"source_ids": pa.array(prompt.encode(job.sources), IDS)})
    result = warmed(len(rows), lambda count: translator(rows[:count], settings)["output_ids"])
    result.outputs = [ids[:-1] if ids[-1] == prompt.eos else ids for ids in result.outputs.to_pylist()]
    return result


def similarity(job: Workload) -> Result:
    worker = ShardWorker()
    return warmed(len(job.sources), lambda n: worker.similarity(job.sources[:n], job.references[:n], job.settings))


def label(job: Workload) -> Result:
    rows = pa.table({"src": job.sources, "mt": [*map(stand_in, job.references)], "ref": job.references})
    with closing(ShardWorker()) as worker:

        def work(count):
            words = worker.pool.run(split_words, rows[:count], job.settings, rows.column_names)
            return worker.labeller(job.settings)(words, job.settings)["ot_ok"]

        result = warmed(len(rows), work)
    result.outputs = result.outputs.to_pylist()
    return result
