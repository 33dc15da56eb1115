"""The data that a configuration names, as chunks for the loader: wordqe datasets, tagged files, and their links."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from ...schemas.errors import WordqeError
from ...schemas.manifest import Shard
from ...schemas.parsing.languages import parse_pair
from ...workers.dataset.reader import DatasetReader
from ...workers.dataset.records import is_dataset
from ...workers.evaluation.tag_files import Sentence, lines_beside, read_tagged
from ...workers.labels.spans import MAJOR, word_severities
from ...workers.nn.batches import lengths_of, lists_of
from ...workers.text.lists import hashes_of
from ..config import ALIGNING, Config, DataSource
from .instances import INSTANCES, Instance, instances_of, table_of
from .labels import SOFT, columns_for, targets
from .loader import Chunk
from .ratings import Row, judged_rows, majors_of, planted_rows

_LINK = re.compile(r"([0-9]{1,6})-([0-9]{1,6})")
_HELD_OUT = (0.01, 0.1)  # the least and the most, as shares of the rows
_GRADES = ["majors", "score"]


@dataclass(frozen=True)
class Subset:
    """The rows of one language pair of one source, as chunks that are read on demand."""

    name: str
    chunks: list[Chunk]
    sides: set[str]  # those that it has labels for
    soft: bool
    digest: str
    grades: dict[str, str] = field(default_factory=dict)  # those of _GRADES that it has, each with its digest
    planted: Callable[[], "Subset"] | None = None  # makes rows with planted errors from these
    validation: bool = False  # whether it is a dataset's validation split

    def where(self, keep: Callable[[pa.Table], np.ndarray]) -> "Subset":
        def read(chunk: Chunk) -> pa.Table:
            return (table := chunk.read()).filter(keep(table))

        return replace(self, chunks=[Chunk(chunk.rows, partial(read, chunk)) for chunk in self.chunks])


class Splits:
    """A configuration's `train`, `unlabelled` and `dev` rows, checked. Only `dev` is read into memory."""

    def __init__(self, config: Config) -> None:
        # People's tags are hard, and so is what a model is checked against.
        dev_label = "ot_ok" if config.label == "ot_soft" else config.label
        self.train = open_sources(config.train, config, config.label)
        self.unlabelled = open_sources(config.unlabelled, config, None)
        same = not (config.dev or any(map(_is_dataset, config.train)))
        dev = self.train if same else open_sources(config.dev or config.train, config, dev_label, checking=True)
        self.learnt = {name for one in self.train for name in one.grades}
        self.train = self.train + [made for one in self.train if one.planted and (made := one.planted()).chunks]
        opened = {"train": self.train, "dev": dev, "unlabelled": self.unlabelled}
        self.digests: dict[str, object] = {key: [one.digest for one in found] for key, found in opened.items()}
        # Apart from the rows' digests, which are all that the record of an earlier wordqe holds.
        self.digests["error_spans or score"] = [one.grades for one in self.train]
        for key, found in ("train", self.train), ("dev", dev):
            lacking = {*config.tagged}.difference(*(one.sides for one in found))
            if found and lacking:
                raise WordqeError(f"nothing in `{key}` has {lacking.pop()} tags; take that out of `sides`")
        if not config.dev and (whole := [one for one in dev if not one.validation]):
            count = sum(chunk.rows for one in whole for chunk in one.chunks)
            held_out = _holding_out(whole, float(np.clip(config.dev_rows * len(whole) / count, *_HELD_OUT)))
            dev = [one if one.validation else one.where(held_out) for one in dev]
            self.train, self.unlabelled = (
                [one.where(lambda table: ~held_out(table)) for one in each] for each in (self.train, self.unlabelled)
            )
        self.dev = [row for one in dev for row in _sample(one.chunks, config.dev_rows)]
        if not self.dev:
            raise WordqeError("too few rows with different sources to hold some out; take more, or name some as `dev`")
        # Correct translations stand in for people's tags in the choice of a threshold, unless the model reads them.
        synthetic = config.method != "judge" and all(map(_is_dataset, config.dev or config.train))
        self.references = [
            Instance.unlabelled(row.src, row.ref) for row in self.dev if synthetic and row.ref is not None
        ]
        for side in config.tagged:
            values = np.concatenate([row.targets[row.place(side)] for row in self.dev])
            if len(np.unique(values[~np.isnan(values)])) < 2:
                raise WordqeError(
                    f"the {side} tags of the {len(self.dev):,} rows to check on are all alike; give more as `dev`"
                )


def open_sources(
    sources: Sequence[DataSource], config: Config, label: str | None, checking: bool = False
) -> list[Subset]:
    """Opens each source as a subset for each of its pairs. Without a `label`, no tags are read.

    A dataset gives its training rows, or for `checking` its validation rows if it has some.
    """
    found: list[Subset] = []
    for source in sources:
        if _is_dataset(source):
            found += _dataset(source, config, label, checking)
        else:
            found.append(_tagged(source, config, label is not None))
    for one in found:
        if not one.chunks:
            raise WordqeError(f"{one.name}: has no rows to take; see `skip`")
    return found


def _is_dataset(source: DataSource) -> bool:
    return "://" in source.path or is_dataset(source.path)


def _dataset(source: DataSource, config: Config, label: str | None, checking: bool) -> Iterator[Subset]:
    dataset = DatasetReader(source.path, allow_incomplete=True)
    url, manifest = dataset.store.url, dataset.manifest
    if not (manifest.complete or config.allow_incomplete):
        raise WordqeError(f"{url}: the build is not complete; finish it, or set `allow_incomplete = true`")
    if source.links:
        raise WordqeError(f"{url}: `links` go with tagged files; a dataset's come through its references")
    labels = {side: name for side, name in (("mt", label), ("gap", label and "ter_gap_ok")) if name}
    wanted = {side: name for side, name in labels.items() if side in config.sides}
    texts = ["src_words", "mt_words", *(["ref_words"] if checking or config.method in (*ALIGNING, "judge") else [])]
    grades = grades if (grades := _grades_wanted(config, bool(label))) and _has_scores(dataset) else []
    graded = ["mt_spans", "error_spans", "score"] if grades else []

    def read(shard: Shard, rows: slice) -> pa.Table:
        table = dataset.table(shard, [*texts, *chain(*map(columns_for, wanted.values())), "similarity", *graded])[rows]
        table = dataset.similar(table, config.min_similarity)
        columns = {name: table[name] for name in texts} | {side: targets(table, name) for side, name in wanted.items()}
        counts = lengths_of(table["mt_words"].combine_chunks())
        if (wanted.get("mt"), config.method) == ("ok_prob", "judge"):
            columns["mt"] = table["ok_prob"]  # Its chances are to be calibrated.
        if "majors" in grades:
            majors = word_severities(table["error_spans"], table["mt_spans"]) == MAJOR
            columns["majors"] = lists_of(majors.astype(np.float32), counts)
        return table_of(len(table), columns | ({"score": table["score"]} if "score" in grades else {}))

    pairs = ["-".join(parse_pair(pair)) for pair in source.pairs] or manifest.pairs
    if lacking := {*pairs} - {*manifest.pairs}:
        raise WordqeError(f"{url}: holds {', '.join(manifest.pairs)}, and not {min(lacking)}; see `pairs`")
    for pair in pairs:
        dataset.check_similarity(pair, config.min_similarity, "`min_similarity`")
        chunks, digest, first = [], xxhash.xxh3_128(), 0
        validation = checking and bool(manifest.pairs[pair].rows_validation)
        # Under `train`, `skip` and `limit` speak of the training rows.
        cut = DataSource(path=source.path) if validation and not config.dev else source
        for shard in dataset.shards(pair):
            if (commit := manifest.commit(shard)) and (shard.split == "validation") == validation:
                start, stop, _ = _taken(cut, first).indices(commit.data.rows)
                first += commit.data.rows
                if start < stop:
                    chunks.append(Chunk(stop - start, partial(read, shard, slice(start, stop))))
                    digest.update(f"{commit.data.sha256} {start} {stop}".encode())
        # A build goes pair by pair, so an unfinished one has not begun some.
        if chunks or source.pairs or manifest.complete or not any(one.commits for one in manifest.pairs.values()):
            soft, hashed = label in SOFT, digest.hexdigest()
            yield Subset(
                f"{url}, {pair}", chunks, {*wanted}, soft, hashed, dict.fromkeys(grades, hashed), validation=validation
            )


def _has_scores(dataset: DatasetReader) -> bool:
    """Whether its rows have `error_spans` and `score`. In a dataset from before those, they are null."""
    shards = (shard for pair, record in dataset.manifest.pairs.items() for shard in record.shards(pair))
    first = next((one for one in shards if (commit := dataset.manifest.commit(one)) and commit.data.rows), None)
    return bool(first and not dataset.table(first, ["score"])["score"].null_count)


def _grades_wanted(config: Config, labelled: bool) -> list[str]:
    weights = config.severity_weight, config.score_weight
    return [
        name for name, weight in zip(_GRADES, weights, strict=True) if weight and labelled and "mt" in config.tagged
    ]


def _tagged(source: DataSource, config: Config, labelled: bool) -> Subset:
    if len(source.pairs) > 1:
        raise WordqeError(f"{source.path}: is not a wordqe dataset, so `pairs` can name only its one pair")
    pair = next(iter(source.pairs), None)
    sentences = read_tagged(source.path, pair=pair)
    texts = ["src", "mt", *(["ref"] if config.method in ALIGNING and not source.links else [])]
    for sentence in sentences:
        if lacking := [text for text in texts if text not in sentence.words]:
            advice = "give its post-edit or reference, or `links`" if lacking == ["ref"] else "training needs it"
            raise WordqeError(f"{sentence.where}: has no `{lacking[0]}` text; {advice}")
    sides: set[str] = {side for side in config.sides if labelled and any(side in one.tags for one in sentences)}
    grades = _grades_wanted(config, labelled)
    if config.method == "judge":
        rows = judged_rows(sentences[_taken(source, 0)], source.path)
        language = parse_pair(pair)[1] if (pair := pair or sentences[0].pair) else "und"

        def held(rows: Iterable[Row]) -> Subset:
            return _in_memory(source.path, pa.Table.from_pylist([*rows], INSTANCES), sides, grades)

        return replace(held(rows), planted=lambda: held(planted_rows(rows, config.planted, language, config.seed)))
    columns: dict[str, object] = {f"{text}_words": [one.words[text] for one in sentences] for text in texts}
    columns |= {side: pa.array([one.tags.get(side) for one in sentences], pa.list_(pa.bool_())) for side in sides}
    if source.links:
        columns["links"] = _links(Path(source.links), sentences, Path(source.path))
    columns |= {"majors": [*map(majors_of, sentences)], "score": [one.score for one in sentences]}
    return _in_memory(source.path, table_of(len(sentences), columns)[_taken(source, 0)], sides, grades)


def _in_memory(name: str, table: pa.Table, sides: set[str], wanted: list[str]) -> Subset:
    def digest(part: pa.Table) -> str:
        return xxhash.xxh3_128_hexdigest(repr(part.to_pydict()).encode())

    grades = {each: digest(table.select([each])) for each in wanted if table[each].null_count < len(table)}
    rows = table.drop_columns(_GRADES)
    kept = table_of(len(table), {each: table[each] for each in (*rows.column_names, *grades)})
    return Subset(name, [Chunk(len(kept), lambda: kept)] if len(kept) else [], sides, False, digest(rows), grades)


def _links(file: Path, sentences: list[Sentence], tagged: Path) -> list[list[int]]:
    found = []
    for sentence, (number, line) in zip(sentences, lines_beside(file, sentences, tagged), strict=True):
        src, mt = len(sentence.words["src"]), len(sentence.words["mt"])
        indices: list[int] = []
        for link in line.split():
            if not (match := _LINK.fullmatch(link)) or int(match[1]) >= src or int(match[2]) >= mt:
                raise WordqeError(
                    f"{file}, line {number}: {link[:20]!r} links none of {src} source words to one of {mt} MT words; "
                    "write SOURCE-MT, counting from 0"
                )
            indices += map(int, match.groups())
        found.append(indices)
    return found


def _taken(source: DataSource, first: int) -> slice:
    """The rows that `skip` and `limit` leave of a chunk that begins at a pair's row `first`."""
    return slice(max(source.skip - first, 0), source.limit and max(source.skip + source.limit - first, 0))


def _holding_out(subsets: Sequence[Subset], share: float) -> Callable[[pa.Table], np.ndarray]:
    """What marks the rows to hold out, by a hash of the source, so that no sentence is on both sides in any pair.

    Ratings have dozens of rows for each source, so the share may hold none of theirs. It then grows to hold one.
    """
    last, seen = np.uint64(share * 2.0**64), set[np.uint64]()
    for chunk in (chunk for one in subsets for chunk in one.chunks):
        if ((hashes := _source_hashes(chunk.read())) <= last).any():
            break
        seen.update(hashes)
    else:
        last = min(seen) if len(seen) > 1 else last
    return lambda table: _source_hashes(table) <= last


def _source_hashes(table: pa.Table) -> np.ndarray:
    return hashes_of(pc.utf8_lower(pc.binary_join(table["src_words"], "")))


def _sample(chunks: Sequence[Chunk], count: int) -> list[Instance]:
    """Rows from all over a chunk, since the first rows of ratings are those of a few sources, or of one system."""
    rows: list[Instance] = []
    random = np.random.default_rng(0)
    for index in random.permutation(len(chunks)):
        if len(rows) < count:
            table = chunks[index].read()
            rows += instances_of(table.take(np.sort(random.permutation(len(table))[: count - len(rows)])))
    return rows
