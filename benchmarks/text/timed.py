"""A worker whose text work is real, and whose device is a clock: each model's stage only takes its time."""

import base64
import ctypes
import json
import threading
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import transformers as hf
from numba import njit
from pyarrow import feather
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

from wordqe.schemas.columns import IDS, with_columns
from wordqe.schemas.settings import DEFAULT_SIMILARITY, Model
from wordqe.workers.nn.hub import pretrained
from wordqe.workers.shard import ShardWorker
from wordqe.workers.stages import Stages
from wordqe.workers.text.children import GPU_LANES, TextPool
from wordqe.workers.text.lists import lengths_of, lists_of
from wordqe.workers.text.subwords import Subwords

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
NEWS = [DATA / "news" / f"newstest2008-2018.{language}.xz" for language in ("en", "de")]
# InfoXLM has XLM-R's tokenizer.
MODELS = {"encoder": "FacebookAI/xlm-roberta-base", "similarity": DEFAULT_SIMILARITY}
_PIECES = 128_000
_SHARES = {"filter": 0.12, "translate": 0.76, "label": 0.12}
# The device's seconds for a piece of work, which is a decoding step or an encoder's batch, and the host's calls for it.
_PIECE, _LAUNCHES = 0.010, {"filter": 150, "translate": 20, "label": 1000}
_STEPS_TO_ADMIT, _ADMITTING_LAUNCHES = 8, 300
_LAUNCH = 15e-6  # seconds of Python


def m2m100_tokenizer(folder: Path) -> Path:
    """M2M-100's tokenizer class on a SentencePiece BPE model of its size, made of XLM-R's commonest pieces."""
    given = json.loads(pretrained("AutoTokenizer", Model(name=MODELS["encoder"])).backend_tokenizer.to_str())
    common = [piece for piece, _ in sorted(given["model"]["vocab"][4:-1], key=lambda entry: -entry[1])]
    # Merging reaches a piece through its beginnings.
    beginnings = (piece[:stop] for piece in common[:_PIECES] for stop in range(2, len(piece) + 1))
    pieces = [*dict.fromkeys([*(piece for piece in common if len(piece) == 1), *beginnings])][:_PIECES]
    model = ModelProto(trainer_spec={"model_type": "BPE"}, pieces=[{"piece": "<unk>", "type": "UNKNOWN"}])
    model.normalizer_spec.precompiled_charsmap = base64.b64decode(given["normalizer"]["precompiled_charsmap"])
    for rank, piece in enumerate(pieces):
        model.pieces.add(piece=piece, score=-rank)
    folder.mkdir()
    files = folder / "vocab.json", folder / "sentencepiece.bpe.model"
    files[0].write_text(json.dumps({one: at for at, one in enumerate(["<s>", "<pad>", "</s>", "<unk>", *pieces])}))
    files[1].write_bytes(model.SerializeToString())
    languages = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
    hf.M2M100Tokenizer(*map(str, files), additional_special_tokens=languages).save_pretrained(folder)
    hf.M2M100Config().save_pretrained(folder)
    return folder


def write_outputs(path: Path, translator: Path, references: list[str]) -> Path:
    """Each line's translation, as ids: half its reference and half the next, which meet in a new word."""
    subwords = Subwords(pretrained("AutoTokenizer", Model(name=str(translator))))
    neighbours = zip(references, [*references[1:], references[0]], strict=True)
    encoded = subwords([one[: len(one) // 2] + other[len(other) // 2 :] for one, other in neighbours])
    outputs = [
        [*(token for token in ids if token != subwords.unknown), subwords.tokenizer.eos_token_id] for ids in encoded
    ]
    feather.write_feather(pa.table({"output_ids": pa.array(outputs, IDS)}), path)
    return path


@dataclass
class TimedStages(Stages):
    outputs: Path
    rate: float | None = None  # the device's pairs a second; None takes no time
    log: Path | None = None  # gets a line for each stage on the device: its start, its end and its busy seconds

    def precision(self):
        return "bf16"

    def worker(self, threads):
        return TimedWorker(self, threads)


class TimedWorker(ShardWorker):
    def __init__(self, stages: TimedStages, threads: int):
        super().__init__(threads)
        self.on_gpu, self.lanes, self.pool = True, GPU_LANES, TextPool(True, threads)
        self._stages, self._outputs = stages, feather.read_table(stages.outputs)["output_ids"].combine_chunks()
        self._free_at, self._scalar, self._rng = 0.0, torch.zeros(()), np.random.default_rng(0)
        self._searching, self._queueing = threading.Lock(), threading.Lock()
        if stages.rate:
            _spin(0.0)

    def scorer(self, settings):
        def score(sources, references, progress):
            self._take_time("filter", len(sources), progress)
            return self._rng.uniform(0.8, 1, len(sources)).astype(np.float32)

        return score

    def translator(self, settings):
        def translate(rows, settings, progress):
            with self._searching:
                self._take_time("translate", len(rows), progress)
            ids = self._outputs.take(rows["line"].to_numpy() - 1)
            log_probs, systems = ids.cast(pa.list_(pa.float32())), pa.repeat(settings.systems[0], len(rows))
            return with_columns(rows, output_ids=ids, output_log_probs=log_probs, system=systems)

        return translate

    def labeller(self, settings):
        def label(rows, settings, progress):
            self._take_time("label", len(rows), progress)
            words = lengths_of(rows["mt_pieces"].combine_chunks())
            soft, chances = self._rng.random((2, words.sum()), np.float32)
            flat = {
                "ot_soft": soft,
                "ot_ok": soft > 0.37,
                "ot_ref_index": (30 * soft).astype(np.int16),
                "ok_prob": chances**0.3,
            }
            return with_columns(rows, **{name: lists_of(values, words) for name, values in flat.items()})

        return label

    def _take_time(self, stage, rows, progress):
        """Feeds the device as the real stage does. A search sleeps two steps ahead; an encoder spins a batch ahead."""
        if not self._stages.rate:
            return
        began, busy = time.monotonic(), rows / self._stages.rate * _SHARES[stage]
        count, searches, ends = max(1, round(busy / _PIECE)), stage == "translate", deque()
        wait = (lambda until: time.sleep(max(0, until - time.monotonic()))) if searches else _spin
        for piece in range(count):
            launches = _ADMITTING_LAUNCHES if searches and not piece % _STEPS_TO_ADMIT else _LAUNCHES[stage]
            for _ in range(launches):
                end = self._launch(busy / count / launches)
            ends.append(end)
            if len(ends) > 1 + searches:
                wait(ends.popleft())
            progress(piece / count)
        wait(end)
        with self._stages.log.open("a") as log:
            print(began, end, busy, file=log)

    def _launch(self, seconds):
        """Runs Python for a while, lets go of the GIL as a call of torch does, and then queues work on the device."""
        until = time.monotonic() + _LAUNCH
        while time.monotonic() < until:
            pass
        self._scalar.zero_()
        with self._queueing:
            self._free_at = max(self._free_at, time.monotonic()) + seconds
            return self._free_at


_clock = ctypes.CDLL(None).clock_gettime
_clock.argtypes = ctypes.c_int, ctypes.c_void_p
_MONOTONIC = time.CLOCK_MONOTONIC


@njit(nogil=True)
def _spin(until):
    """Waits as CUDA does, without the GIL but with a core."""
    now = np.zeros(2, np.int64)
    while now[0] + now[1] * 1e-9 < until:
        _clock(_MONOTONIC, now.ctypes.data)
