"""`wordqe predict`: tags, error spans and a score for raw translations."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ..schemas.columns import DATA, with_columns
from ..schemas.errors import WordqeError
from ..schemas.parsing.languages import parse_pair
from ..schemas.settings import Model, Precision
from ..workers.evaluation.tag_files import KEY_PREFIXES
from ..workers.labels.tagger.verdicts import graded, pooled
from ..workers.nn import architectures
from ..workers.nn.device import DTYPES, best_device, best_precision
from ..workers.nn.linear import Arithmetic
from ..workers.nn.trained import check_trained
from ..workers.text.lists import Integers, bounds_of, lengths_of, lists_of
from ..workers.text.words import Splitter, at_spaces, words_at
from .data.frames import FrameBatch, Framer
from .data.instances import Instance
from .model.estimator import Estimator, Logits
from .model.inference import Inference, start_estimate, stitched

MAX_CHARACTERS = 5000
_CHUNK_ROWS = 1024
_HUGE_WORD = "a word is too long for the model; put spaces in it, or take it out"
Record = dict[str, Any]
Split = Callable[[Sequence[str]], pa.ListArray]


class Predictor:
    """Tags translations with a model that `train` wrote. Without `alignment`, it gives no links between words.

    `approximate` multiplies in 8 bits where the device can, as in a build. An MT word is OK above `threshold`, which
    is by default the one that was best in training.
    """

    @torch.inference_mode()
    def __init__(
        self,
        folder: str | os.PathLike[str],
        precision: Precision | None = None,
        alignment: bool = True,
        approximate: bool = False,
        threshold: float | None = None,
    ) -> None:
        folder = Path(folder).expanduser()
        self.traits, self.device = check_trained(folder), best_device()
        if threshold is not None:
            if "mt" not in self.traits.thresholds:
                raise WordqeError(f"{folder}: tags no MT words, so it takes no threshold")
            if not 0 <= threshold <= 1:
                raise WordqeError(f"the threshold must be from 0 to 1, not {threshold}")
            self.traits.thresholds["mt"] = threshold
        estimator = Estimator(Model(name=str(folder)))
        arithmetic = Arithmetic(self.device, DTYPES[precision or best_precision()], approximate)
        self._stack, self._heads = (
            architectures.encoder(estimator.encoder, arithmetic),
            estimator.heads.to(self.device).eval(),
        )
        self._framer = Framer(estimator.tokenizer, estimator.longest, self.traits.thresholds, self.traits.judge)
        self._aligner = (
            Predictor(folder / self.traits.aligner, precision, True, approximate)
            if alignment and self.traits.aligner
            else None
        )
        self._alignment = alignment

    @property
    def schema(self) -> pa.Schema:
        """The keys that this model's records may have, with their types."""
        words, places = pa.list_(pa.string()), pa.list_(pa.list_(pa.int32()))
        fields = {"line": pa.int64(), "pair": pa.string(), "src": pa.string(), "mt": pa.string()}
        fields |= {"src_words": words, "mt_words": words, "src_spans": places, "mt_spans": places}
        for prefix in map(KEY_PREFIXES.get, self.traits.thresholds):
            fields |= {f"{prefix}tags": words, f"{prefix}ok_prob": pa.list_(pa.float64())}
        if "mt" in self.traits.thresholds:
            fields |= {"error_spans": DATA.field("error_spans").type, "score": pa.float64()}
        if self._alignment and (self.traits.marks or self._aligner):
            fields["alignment"] = places
        return pa.schema(fields | {"error": pa.string()})

    def predict(
        self, rows: Iterable[Sequence[str]], pair: str | None, pretokenized: bool = False, raw_source: bool = False
    ) -> Iterator[Record]:
        """Yields a record for each source and MT, in order. It has a tag for every word, or else an `error`.

        Words are split at spaces if they are `pretokenized`, or have no `pair`; those of a `raw_source` never are.
        For a judge, references follow the MT.
        """
        splitters: list[Split] = [*map(Splitter, parse_pair(pair))] if pair and not pretokenized else [at_spaces] * 2
        if raw_source:
            splitters[0] = Splitter(parse_pair(pair)[0] if pair else "und")
        named = {"pair": "-".join(parse_pair(pair))} if pair else {}
        numbered = enumerate(rows, 1)
        started: deque[Iterator[Record]] = deque()
        while chunk := [*islice(numbered, _CHUNK_ROWS)]:
            started.append(self._start(chunk, splitters, named))
            # A GPU works on the next chunk while this one's records are made.
            if len(started) > (self.device.type == "cuda"):
                yield from started.popleft()
        for records in started:
            yield from records

    def _start(self, chunk: list[tuple[int, Sequence[str]]], splitters: list[Split], named: Record) -> Iterator[Record]:
        """Gives the model a chunk's rows. Their records wait for it, and are completed one at a time."""
        records: list[Record] = [{"line": line, **named, "src": texts[0], "mt": texts[1]} for line, texts in chunk]
        references = [[text for text in texts[2:] if self.traits.judge and text and text.strip()] for _, texts in chunk]
        for record, given in zip(records, references, strict=True):
            if max(map(len, [record["src"], record["mt"], *given[:1]])) > MAX_CHARACTERS:
                record["error"] = f"a text has over {MAX_CHARACTERS:,} characters; split it into sentences"
        (src_spans, src), (mt_spans, mt) = (
            _split(["" if "error" in record else record[name] for record in records], split)
            for name, split in zip(("src", "mt"), splitters, strict=True)
        )
        rows, further = [*map(Instance.unlabelled, src, mt)], []
        # As in `label`, a further reference that is too long is passed over.
        owned = [(at, text) for at, given in enumerate(references) for text in given if len(text) <= MAX_CHARACTERS]
        for (at, _), words in zip(owned, _split([text for _, text in owned], splitters[1])[1], strict=True):
            if rows[at].ref is None:
                rows[at] = rows[at]._replace(ref=words)
            elif self._framer.takes(row := rows[at]._replace(ref=words), False):
                further.append((at, row))
        lengths = self._framer.lengths(rows, marked := self.traits.marks or bool(self._aligner))
        for record, row, length in zip(records, rows, lengths.tolist(), strict=True):
            if not row.src:
                record.setdefault("error", "the source is empty")
            elif length > self._framer.longest and not self._framer.windows(row, marked):
                record["error"] = _HUGE_WORD
        sound = np.flatnonzero(["error" not in record for record in records])
        rows, spans = [rows[at] for at in sound.tolist()], (src_spans.take(sound), mt_spans.take(sound))
        further = [(int(sound.searchsorted(at)), row) for at, row in further if "error" not in records[at]]
        lengths = self._framer.lengths(rows, False) if self._aligner else lengths[sound]
        completions = self._completions(rows, spans, further, self._start_estimate(rows, lengths))
        return (record if "error" in record else record | next(completions) for record in records)

    def _completions(
        self,
        rows: list[Instance],
        spans: tuple[pa.ListArray, pa.ListArray],
        further: list[tuple[int, Instance]],
        finish: Callable[[], list[Inference]],
    ) -> Iterator[Record]:
        """The rest of each sound row's record. `further` has the rows again with their other references."""
        estimates = finish()
        links = self._aligner.estimate(rows) if self._aligner else estimates
        grades = (
            self._graded(rows, spans[1], further, estimates) if "mt" in self.traits.thresholds else [{}] * len(rows)
        )
        for row, src, mt, found, linked, grade in zip(rows, *map(_pairs, spans), estimates, links, grades, strict=True):
            record = {"src_spans": src, "src_words": row.src, "mt_spans": mt, "mt_words": row.mt} | grade
            for side, threshold in self.traits.thresholds.items():
                chances = grade["ok_prob"] if side == "mt" else _rounded(found.chances[row.place(side)]).tolist()
                record[f"{KEY_PREFIXES[side]}tags"] = ["OK" if one > threshold else "BAD" for one in chances]
                record[f"{KEY_PREFIXES[side]}ok_prob"] = chances
            if self._alignment and linked.links is not None:
                record["alignment"] = np.argwhere(linked.links).tolist()
            yield record

    def _graded(
        self, rows: list[Instance], spans: pa.ListArray, further: list[tuple[int, Instance]], estimates: list[Inference]
    ) -> list[Record]:
        """Each row's `ok_prob`, `error_spans` and `score`, over all of its references."""
        table = _chances(rows, estimates)
        if others := [row for _, row in further]:
            table = pooled(table, _chances(others, self.estimate(others)), np.array([at for at, _ in further]))
        chances = table["ok_prob"].combine_chunks()
        rounded = pa.ListArray.from_arrays(chances.offsets, _rounded(chances.flatten()))
        table = graded(with_columns(table, mt_spans=spans, ok_prob=rounded), self.traits)
        columns = _listed(rounded), _listed(table["error_spans"].combine_chunks()), _rounded(table["score"]).tolist()
        return [
            {"ok_prob": ok, "error_spans": errors, "score": score} for ok, errors, score in zip(*columns, strict=True)
        ]

    def estimate(self, rows: list[Instance]) -> list[Inference]:
        """The model's chances and links for rows that are already split into words."""
        return self._start_estimate(rows, self._framer.lengths(rows, self.traits.marks))()

    @torch.inference_mode()
    def _start_estimate(self, rows: list[Instance], lengths: Integers) -> Callable[[], list[Inference]]:
        """Rows that are too long for the encoder go through it in windows, after the others."""
        fits, framer, marks = lengths <= self._framer.longest, self._framer, self.traits.marks
        cut = {at: framer.windows(rows[at], marks) for at in np.flatnonzero(~fits).tolist()}
        if not all(cut.values()):
            raise WordqeError(_HUGE_WORD)
        parts = [part for each in cut.values() for part, _ in each]
        given, lengths = [*compress(rows, fits), *parts], np.append(lengths[fits], framer.lengths(parts, marks))
        finish = start_estimate(self._logits, framer, given, lengths, marks, self.device)

        def joined() -> list[Inference]:
            found = iter(finish())
            estimates = [*islice(found, int(fits.sum()))]
            for at, each in cut.items():
                estimates.insert(at, stitched(rows[at], each, [*islice(found, len(each))]))
            return estimates

        return joined

    def _logits(self, batch: FrameBatch) -> Logits:
        logits: Logits = self._heads(self._stack.encode(batch.packed), batch)
        return logits


def _split(texts: list[str], split: Split) -> tuple[pa.ListArray, list[list[str]]]:
    """Each text's spans and words."""
    spans = split(texts)
    return spans, _listed(words_at(texts, spans))


def _listed(lists: pa.ListArray) -> list[list[Any]]:
    """As `to_pylist`, which in older releases of Arrow makes a scalar of each item on the way."""
    values = lists.flatten().to_numpy(zero_copy_only=False).tolist()
    return [values[start:stop] for start, stop in pairwise(bounds_of(lengths_of(lists)).tolist())]


def _pairs(spans: pa.ListArray) -> Iterator[list[list[int]]]:
    """Each row's spans as lists. Made all at once, they would keep the garbage collector busy."""
    flat = np.stack(spans.flatten().flatten(), 1)
    return (flat[start:stop].tolist() for start, stop in pairwise(bounds_of(lengths_of(spans)).tolist()))


def _chances(rows: list[Instance], estimates: list[Inference]) -> pa.Table:
    """The MT words' chances and the rows' scores, in the columns that a build's judge gives."""
    lengths = np.array([len(row.mt) for row in rows], np.int64)
    columns = {"score": pa.array([one.score for one in estimates], pa.float32())}
    for name, field in ("ok_prob", "chances"), ("major_prob", "majors"):
        values = [getattr(one, field)[:count] for one, count in zip(estimates, lengths, strict=True)]
        columns[name] = lists_of(np.concatenate([np.zeros(0, np.float32), *values]), lengths)
    return pa.table(columns)


def _rounded(chances: Any) -> np.ndarray:
    return np.array(chances, np.float64).round(5)
