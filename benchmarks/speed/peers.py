"""The job as it is usually written: transformers, CTranslate2, sentence-transformers, sacremoses and POT.

Every peer gets input sorted by length and its best batch size.
"""

import multiprocessing
from functools import cache, partial
from pathlib import Path

import numpy as np
import ot
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from sacremoses import MosesTokenizer
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoTokenizer

from wordqe.schemas.settings import Precision, Settings
from wordqe.workers.labels.edits import ter_tags
from wordqe.workers.nn.device import DTYPES, best_device

from .measure import Result, best_batch, timed, warmed
from .workload import ON_GPU, Workload, stand_in

ENCODER_BATCHES = (128, 512, 2048) if ON_GPU else (8, 32, 128)
_PROCESSES = 8


def sorted_batches(lengths, size):
    order = np.argsort([-length for length in lengths], kind="stable").tolist()
    return [order[start : start + size] for start in range(0, len(order), size)]


class Prompted:
    """The translator's tokenizer, used as its documentation says."""

    def __init__(self, job: Workload):
        from transformers import AutoConfig

        self.job, settings = job, job.settings
        self.tokenizer, self.task, self.language = AutoTokenizer.from_pretrained(settings.translator.name), "", None
        if hasattr(self.tokenizer, "get_lang_id"):
            self.tokenizer.src_lang, self.language = settings.src_lang, self.tokenizer.get_lang_id(settings.tgt_lang)
        else:
            tasks = AutoConfig.from_pretrained(settings.translator.name).task_specific_params
            self.task = tasks[f"translation_{settings.src_lang}_to_{settings.tgt_lang}"]["prefix"]
        self.forced = int(self.language is not None)
        self.limit = self.forced + settings.max_tokens + 1

    def encode(self, texts):
        return self.tokenizer([self.task + text for text in texts]).input_ids

    def trimmed(self, ids):
        """Without the language token, and with nothing after the end."""
        ids, eos = ids[self.forced :], self.tokenizer.eos_token_id
        return ids[: ids.index(eos)] if eos in ids else ids


class Generate(Prompted):
    def __init__(self, job: Workload, precision: Precision):
        super().__init__(job)
        self.model = AutoModelForSeq2SeqLM.from_pretrained(job.settings.translator.name, dtype=DTYPES[precision])
        self.model.to(best_device())

    def __call__(self, sources, size):
        outputs = [None] * len(sources)
        for batch in sorted_batches(map(len, sources), size):
            padded = self.tokenizer.pad({"input_ids": [sources[i] for i in batch]}, return_tensors="pt")
            generated = self.model.generate(
                **padded.to(best_device()),
                num_beams=self.job.settings.beam,
                early_stopping=True,
                forced_bos_token_id=self.language,
                max_new_tokens=self.limit,
            )
            for index, ids in zip(batch, generated[:, 1:].tolist(), strict=True):
                outputs[index] = self.trimmed(ids)
        return outputs


def generate(job: Workload, precision: Precision, batches=None) -> Result:
    engine = Generate(job, precision)
    sources = engine.encode(job.sources)
    return best_batch(len(sources), lambda count, size: engine(sources[:count], size), batches or job.batches)[1]


def converted(job: Workload) -> str:
    """The translator in CTranslate2's format."""
    import ctranslate2

    folder = job.scratch / f"ct2-{Path(job.settings.translator.name).name}"
    if not (folder / "model.bin").exists():
        ctranslate2.converters.TransformersConverter(job.settings.translator.name).convert(str(folder), force=True)
    return str(folder)


class CTranslate2(Prompted):
    def __init__(self, job: Workload, compute_type: str, workers: int):
        import ctranslate2

        super().__init__(job)
        threads = {"inter_threads": workers, "intra_threads": max(1, torch.get_num_threads() // workers)}
        self.engine = ctranslate2.Translator(converted(job), best_device().type, compute_type=compute_type, **threads)

    def encode(self, texts):
        return [*map(self.tokenizer.convert_ids_to_tokens, super().encode(texts))]

    def __call__(self, sources, size):
        """Tokens to tokens, which begin with any language's. The engine sorts them into batches of about `size`."""
        language = [self.tokenizer.convert_ids_to_tokens([self.language])] * len(sources) if self.forced else None
        batches = {"batch_type": "tokens", "max_batch_size": round(size * np.mean([*map(len, sources)]))}
        found = self.engine.translate_batch(
            sources, language, **batches, beam_size=self.job.settings.beam, max_decoding_length=self.limit
        )
        return [each.hypotheses[0] for each in found]


def ctranslate2(job: Workload, compute_type: str) -> Result:
    """With one batch at a time, or several side by side, each on fewer threads: whichever is faster."""

    def attempt(workers, sizes):
        engine = CTranslate2(job, compute_type, workers)
        sources = engine.encode(job.sources)
        size, result = best_batch(len(sources), lambda count, size: engine(sources[:count], size), sizes)
        result.outputs = [engine.trimmed(engine.tokenizer.convert_tokens_to_ids(each)) for each in result.outputs]
        result.note += f"; {workers} at a time"
        result.peak_gib = np.subtract(*torch.cuda.mem_get_info()[::-1]) / 2**30 if ON_GPU else 0
        return size, result

    size, together = attempt(2 if ON_GPU else torch.get_num_threads(), job.batches)
    best, other = sorted([together, attempt(1, [size])[1]], key=lambda result: -result.rate)
    best.note += f"; otherwise {other.rate:.4g}"
    return best


class Filter:
    def __init__(self, settings: Settings, precision: Precision):
        from sentence_transformers import SentenceTransformer

        self.model = SentenceTransformer(settings.similarity.name, device=best_device().type).to(DTYPES[precision])

    def __call__(self, sources, references, size):
        vectors = self.model.encode(sources + references, batch_size=size, convert_to_tensor=True)  # sorts by itself
        return torch.cosine_similarity(*vectors.float().chunk(2)).cpu().numpy()


def similarity(job: Workload, precision: Precision) -> Result:
    engine = Filter(job.settings, precision)
    return best_batch(
        len(job.sources), lambda n, size: engine(job.sources[:n], job.references[:n], size), ENCODER_BATCHES
    )[1]


@cache
def _moses(language):
    return MosesTokenizer(language)


def _split(languages, texts):
    return [_moses(language).tokenize(text, escape=False) for language, text in zip(languages, texts, strict=True)]


def _label_row(settings, given):
    def scaled(x):
        return (x - x.min() + 1e-10) / (x.max() - x.min() + 1e-10)

    (mt, src, ref), cosines = given
    cost, masses = 1 - scaled(cosines.astype(np.float64)), (ot.unif(len(mt)), ot.unif(len(ref)))
    plan = scaled(ot.partial.entropic_partial_wasserstein(*masses, cost, 0.1, settings.mass, stopThr=1e-9))
    row = {"src_words": src, "mt_words": mt, "ref_words": ref}
    row |= {"ot_soft": plan.max(1), "ot_ok": plan.max(1) > settings.threshold, "ot_ref_index": plan.argmax(1)}
    # Our own aligner, so that the script isn't charged for a slow one.
    row["ter_ok"], row["ter_gap_ok"] = ter_tags(mt, ref)
    return row


class Label:
    """Beside a GPU, words are split and transport is solved in a pool of processes, while the encoder runs."""

    def __init__(self, settings: Settings, precision: Precision):
        self.map = map
        if ON_GPU:
            ter_tags(["a"], ["a"])  # compiled once, before the fork
            self.pool = multiprocessing.get_context("fork").Pool(_PROCESSES)
            self.map = partial(self.pool.imap, chunksize=32)
        self.settings, self.tokenizer = settings, AutoTokenizer.from_pretrained(settings.encoder.name)
        options = {"dtype": DTYPES[precision], "num_hidden_layers": settings.layer}
        self.model = AutoModel.from_pretrained(settings.encoder.name, **options).to(best_device())

    def __call__(self, translations, sources, references, size):
        settings, separator, jobs = self.settings, self.tokenizer.sep_token, []
        split = partial(_split, (settings.tgt_lang, settings.src_lang, settings.tgt_lang))
        triples = [*self.map(split, zip(translations, sources, references, strict=True))]
        joined = [[*mt, separator, *src, separator, *ref] for mt, src, ref in triples]
        for batch in sorted_batches(map(len, joined), size):
            cosines, given = self._cosines([joined[i] for i in batch]), []
            for index, square in zip(batch, cosines, strict=True):
                mt, _, ref = triples[index]
                given.append((triples[index], square[: len(mt), len(joined[index]) - len(ref) : len(joined[index])]))
            jobs.append((batch, self.map(partial(_label_row, settings), given)))
        rows = {index: row for batch, made in jobs for index, row in zip(batch, made, strict=True)}
        return [rows[index] for index in range(len(triples))]

    def _cosines(self, texts):
        """Of all words of each text, [texts, words, words]."""
        inputs = self.tokenizer(texts, is_split_into_words=True, padding=True, return_tensors="np")
        owner = torch.tensor(np.array([*map(inputs.word_ids, range(len(texts)))], np.float32), device=best_device())
        hidden = self.model(**{name: torch.tensor(x, device=owner.device) for name, x in inputs.items()})[0].float()
        # Sums rather than means: the cosine is the same.
        words = (owner[:, None] == torch.arange(len(texts[0]), device=owner.device)[:, None]).float() @ hidden
        words = torch.nn.functional.normalize(words, dim=2)
        return (words @ words.mT).cpu().numpy()


def label(job: Workload, precision: Precision) -> Result:
    engine, texts = Label(job.settings, precision), ([*map(stand_in, job.references)], job.sources, job.references)
    result = best_batch(len(job.sources), lambda n, size: engine(*(side[:n] for side in texts), size), ENCODER_BATCHES)[
        1
    ]
    result.outputs = [row["ot_ok"].tolist() for row in result.outputs]
    return result


def script(job: Workload, precision: Precision, compute_type: str, size: int, workers: int) -> Result:
    """The whole job from the best parts, stage after stage. It has no language filter and no `ok_prob`."""
    label, score = Label(job.settings, precision), Filter(job.settings, precision)
    translate, seconds, sample = CTranslate2(job, compute_type, workers), {}, min(len(job.sources), 1024)
    sizes = {
        "filter": best_batch(sample, lambda n, b: score(job.sources[:n], job.references[:n], b), ENCODER_BATCHES)[0],
        "translate": size,
        "label": best_batch(
            sample, lambda n, b: label(job.references[:n], job.sources[:n], job.references[:n], b), ENCODER_BATCHES
        )[0],
    }

    def stage(name, work, *texts):
        result = timed(1, lambda: work(*texts, sizes[name]))
        seconds[name] = 1 / result.rate
        return result.outputs

    def translated(sources, size):
        outputs = translate(translate.encode(sources), size)
        return [translate.tokenizer.convert_tokens_to_string(each[translate.forced :]) or "." for each in outputs]

    def run(count):
        sources, references = job.sources[:count], job.references[:count]
        cosines, texts = stage("filter", score, sources, references), stage("translate", translated, sources)
        table = pa.Table.from_pylist(stage("label", label, texts, sources, references))
        for name, column in {"src": sources, "mt": texts, "ref": references, "similarity": cosines}.items():
            table = table.append_column(name, pa.array(column))
        pq.write_table(table, job.scratch / "script.parquet", compression="zstd")

    result = warmed(len(job.sources), run)
    result.note = ", ".join(f"{name} {took:.1f} s in batches of {sizes[name]}" for name, took in seconds.items())
    return result
