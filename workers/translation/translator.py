"""A translation model on its device, and the translation of a stream of lines."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ...schemas.columns import Reason, with_columns
from ...schemas.errors import WordqeError
from ...schemas.settings import DEFAULT_ENCODER, DEFAULT_TRANSLATOR, Model, Options, Precision, Settings
from ..nn import architectures, hub
from ..nn.batches import Progress
from ..nn.device import DTYPES, best_device, best_precision
from ..nn.linear import Arithmetic
from ..nn.overflow import reason_unless, with_fallback
from ..text.children import GPU_LANES, TextPool
from .decoder import Decoder
from .prompts import Translation, encode_sources, prompt_for, read_translations, source_limit
from .sampling import kinds_and_seeds

# In approximate mode, a beam this far behind the best, in log-probability, is dropped.
PRUNING_MARGIN = 0.7
_CHUNK_LINES = {"cpu": 2000, "cuda": 20_000}


class Translator:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        assert settings.translator
        arithmetic = Arithmetic(device, DTYPES[settings.precision], settings.approximate)
        with torch.inference_mode():
            network = architectures.seq2seq(hub.weights("AutoModelForSeq2SeqLM", settings.translator), arithmetic)
        margin = PRUNING_MARGIN if settings.approximate else None
        beam = settings.beam if "beam" in dict(settings.generate) else 1
        self.decoder = Decoder(network, beam, source_limit(settings), settings.max_tokens + 1, margin, settings.samples)

    def __call__(self, rows: pa.Table, settings: Settings, progress: Progress | None = None) -> pa.Table:
        """Translates the rows' `source_ids` to `output_ids`, `output_log_probs` and `system`. Threads may share it."""
        prompt, sources = prompt_for(settings), rows["source_ids"].combine_chunks()

        def loops(output: list[int], source: list[int]) -> bool:
            # A repeat only grows, so one that is a loop even if it ended now is a loop however it goes on.
            return prompt.read([*output, prompt.eos], source).fault is Reason.MT_LOOP

        # A source that occurs twice is translated once.
        spelt = pc.binary_join(sources.cast(pa.list_(pa.string())), " ").dictionary_encode()
        numbers, (kinds, seeds) = np.array(spelt.indices), kinds_and_seeds(spelt.dictionary, settings.generate)
        distinct = sources.take(np.unique(numbers, return_index=True)[1])
        limits = np.full(len(distinct), settings.max_tokens + 1)  # and EOS
        found = self.decoder.search(distinct, prompt.prefix, limits, progress, loops, seeds)
        ids, log_probs, systems = (each.take(numbers) for each in (*found, pa.array(settings.systems).take(kinds)))
        reason = reason_unless(np.array(ids.is_valid(), bool))
        return with_columns(rows, output_ids=ids, output_log_probs=log_probs, system=systems, reason=reason)


def translate_lines(
    lines: Iterable[str],
    src_lang: str,
    tgt_lang: str,
    translator: str = DEFAULT_TRANSLATOR,
    options: Options | None = None,
    precision: Precision | None = None,
) -> Iterator[Translation]:
    """Yields a translation for each line, in order. Lines are read ahead by the thousand, to batch them."""
    settings = Settings(
        **(options or Options()).model_dump(include=set(Options.model_fields)),
        src_lang=src_lang,
        tgt_lang=tgt_lang,
        translator=hub.pin(translator),
        encoder=Model(name=DEFAULT_ENCODER),
        similarity=None,
        precision=precision or best_precision(),
    )
    prompt_for(settings)
    return _stream(iter(lines), settings)


def _stream(lines: Iterator[str], settings: Settings) -> Iterator[Translation]:
    device, loading, stopping = best_device(), threading.Lock(), threading.Event()
    translator, pool = cache(partial(Translator, device=device)), TextPool(device.type == "cuda")

    def stop_if_asked(_: float) -> None:
        if stopping.is_set():
            raise CancelledError

    def search(rows: pa.Table, settings: Settings) -> pa.Table:
        with loading:
            loaded = translator(settings)
        return loaded(rows, settings, stop_if_asked)

    def translate(chunk: list[str]) -> list[Translation]:
        rows = pa.table({"src": chunk, "line": np.arange(len(chunk))})
        rows = rows.filter(pc.not_equal(pc.utf8_trim_whitespace(rows["src"]), ""))
        rows = pool.run(encode_sources, rows, settings, ["src"])
        usable, refused = rows.filter(rows["reason"].is_null()), rows.filter(rows["reason"].is_valid())
        rows = with_fallback(search, usable, settings, settings.translator)
        usable, broken = rows.filter(rows["reason"].is_null()), rows.filter(rows["reason"].is_valid())
        usable = pool.run(read_translations, usable, settings, ["src", "source_ids", "output_ids"])
        results = [Translation("")] * len(chunk)
        for table, columns in (usable, ["mt"]), (refused, []), (broken, []):
            for row in table.select(["line", "reason", *columns]).to_pylist():
                results[row["line"]] = Translation(row.get("mt", ""), row["reason"] and Reason(row["reason"]))
        return results

    # On a GPU, the next chunk is tokenized and the last one read while this one is searched.
    lanes = GPU_LANES if pool.processes else 1
    jobs: deque[Future[list[Translation]]] = deque()
    with closing(pool), ThreadPoolExecutor(lanes) as threads:
        try:
            translator(settings)
            while chunk := list(islice(lines, _CHUNK_LINES[device.type])):
                jobs.append(threads.submit(translate, chunk))
                if len(jobs) == lanes:
                    yield from jobs.popleft().result()
            for job in jobs:
                yield from job.result()
        except torch.OutOfMemoryError:
            raise WordqeError("the GPU has too little free memory for this model; see what else is using it") from None
        finally:
            stopping.set()
