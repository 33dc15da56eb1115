"""`wordqe predict`: tags, error spans and a score for raw translations."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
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
from ..workers.nn.batches import lists_of
from ..workers.nn.device import DTYPES, best_device, best_precision
from ..workers.nn.linear import Arithmetic
from ..workers.nn.trained import check_trained
from ..workers.text.words import Splitter, between_spaces
from .data.frames import FrameBatch, Framer
from .data.instances import Instance
from .model.estimator import Estimator, Logits
from .model.inference import Inference, estimate

MAX_CHARACTERS = 5000
_CHUNK_ROWS = 1024


class Predictor:
    """Tags translations with a model that `train` wrote. Without `alignment`, it gives no links between words."""

    @torch.inference_mode()
    def __init__(
        self, folder: str | os.PathLike[str], precision: Precision | None = None, alignment: bool = True
    ) -> None:
        folder = Path(folder).expanduser()
        self.traits, self.device = check_trained(folder), best_device()
        estimator = Estimator(Model(name=str(folder)))
        arithmetic = Arithmetic(self.device, DTYPES[precision or best_precision()])
        self._stack, self._heads = (
            architectures.encoder(estimator.encoder, arithmetic),
            estimator.heads.to(self.device).eval(),
        )
        self._framer = Framer(estimator.tokenizer, estimator.longest, self.traits.thresholds, self.traits.judge)
        self._aligner = (
            Predictor(folder / self.traits.aligner, precision) if alignment and self.traits.aligner else None
        )
        self._alignment = alignment

    def predict(self, rows: Iterable[Sequence[str]], pair: str | None) -> Iterator[dict[str, Any]]:
        """Yields a record of tags for each source and MT, in order. Without a `pair`, words are split at spaces.

        A record has a tag for every word, or else an `error`. For a judge, any references follow the MT.
        """
        splitters = [Splitter(language).spans for language in parse_pair(pair)] if pair else [between_spaces] * 2
        numbered = enumerate(rows, 1)
        while chunk := [*islice(numbered, _CHUNK_ROWS)]:
            records, views = zip(*(self._split(line, texts, splitters) for line, texts in chunk), strict=True)
            sound, views = [record for record in records if "error" not in record], tuple(filter(None, views))
            words = [each[0] for each in views]
            estimates = self.estimate(words)
            links = self._aligner.estimate(words) if self._aligner else estimates
            grades = self._graded(sound, views, estimates) if "mt" in self.traits.thresholds else [{}] * len(sound)
            for record, row, found, linked, grade in zip(sound, words, estimates, links, grades, strict=True):
                record |= grade
                for side, threshold in self.traits.thresholds.items():
                    chances = grade["ok_prob"] if side == "mt" else _rounded(found.chances[row.place(side)]).tolist()
                    record[f"{KEY_PREFIXES[side]}tags"] = ["OK" if one > threshold else "BAD" for one in chances]
                    record[f"{KEY_PREFIXES[side]}ok_prob"] = chances
                if self._alignment and linked.links is not None:
                    record["alignment"] = np.argwhere(linked.links).tolist()
            yield from records

    def _graded(
        self, records: list[dict[str, Any]], views: Sequence[list[Instance]], estimates: list[Inference]
    ) -> list[dict[str, Any]]:
        """Each record's `ok_prob`, `error_spans` and `score`, over all of its references."""
        table = _chances([each[0] for each in views], estimates)
        if further := [row for each in views for row in each[1:]]:
            owners = np.arange(len(views)).repeat([len(each) - 1 for each in views])
            table = pooled(table, _chances(further, self.estimate(further)), owners)
        spans = pa.array([[*map(tuple, one["mt_spans"])] for one in records], DATA.field("mt_spans").type)
        chances = table["ok_prob"].combine_chunks()
        rounded = pa.ListArray.from_arrays(chances.offsets, _rounded(chances.flatten()))
        table = graded(with_columns(table, mt_spans=spans, ok_prob=rounded), self.traits)
        table = with_columns(table, score=pa.array(_rounded(table["score"])))
        grades: list[dict[str, Any]] = table.select(["ok_prob", "error_spans", "score"]).to_pylist()
        return grades

    def _split(self, line: int, texts: Sequence[str], splitters: list[Any]) -> tuple[dict[str, Any], list[Instance]]:
        """A record with its words or its error, and the row as the model reads it, once for each reference."""
        given: dict[str, Any] = {"line": line, "src": texts[0], "mt": texts[1]}
        references = [text for text in texts[2:] if self.traits.judge and text and text.strip()]
        if max(map(len, [*texts[:2], *references[:1]])) > MAX_CHARACTERS:
            return given | {"error": f"a text has over {MAX_CHARACTERS:,} characters; split it into sentences"}, []
        record = dict(given)
        for name, text, split in zip(("src", "mt"), texts[:2], splitters, strict=True):
            spans = record[f"{name}_spans"] = [[*span] for span in split(text)]
            record[f"{name}_words"] = [text[start:stop] for start, stop in spans]
        if not record["src_words"]:
            return given | {"error": "the source is empty"}, []
        row = Instance.unlabelled(record["src_words"], record["mt_words"])
        ref_words = ([text[a:b] for a, b in splitters[1](text)] for text in references if len(text) <= MAX_CHARACTERS)
        row, *further = [row._replace(ref=words) for words in ref_words] or [row]
        length, most = self._framer.length(row, self.traits.marks or bool(self._aligner)), self._framer.longest
        if length > most:
            error = f"it has {length:,} subwords, and the model takes {most}; split it into sentences"
            return given | {"error": error}, []
        # As in a build, a further reference that is too long is passed over.
        return record, [row, *(one for one in further if self._framer.fits(one, False))]

    @torch.inference_mode()
    def estimate(self, rows: list[Instance]) -> list[Inference]:
        """The model's chances and links for rows that are already split into words."""
        if not all(self._framer.fits(row, self.traits.marks) for row in rows):
            raise WordqeError(f"a sentence and its MT have more than the model's {self._framer.longest} subwords")
        return estimate(self._logits, self._framer, rows, self.traits.marks, self.device)

    def _logits(self, batch: FrameBatch) -> Logits:
        logits: Logits = self._heads(self._stack.encode(batch.packed), batch)
        return logits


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
