"""Reads any file, folder or archive of tags, spans or scores, a sentence at a time."""

import glob
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import xxhash

from ...schemas.errors import WordqeError
from ...schemas.parsing.languages import is_pair_name, parse_pair
from ..text.words import Splitter
from .formats import aligned, ratings, records, submissions
from .formats.cells import head, lines
from .mlqe import FURTHER_REFERENCE as FURTHER_REFERENCE
from .mlqe import SCORE_ENDINGS, TEXT_ENDING, check_pair, is_archive, owner_of, sets_in, stem_of, text_sets
from .sentence import KEY_PREFIXES as KEY_PREFIXES
from .sentence import SIDES as SIDES
from .sentence import Place, places_of, severities_of
from .sentence import Sentence as Sentence
from .sentence import Span as Span

Location = str | os.PathLike[str]
_TABLE_ENDINGS = (".tsv", ".txt")  # of ratings and submissions that are looked for in a folder


def read_tagged(path: Location, expected: int = 0, pair: str | None = None) -> list[Sentence]:
    """All of `stream_tagged`'s sentences."""
    return [*stream_tagged(path, pair, expected=expected)]


def stream_tagged(
    path: Location, pair: str | None = None, *, expected: int = 0, split: Collection[str] | None = None
) -> Iterator[Sentence]:
    """Yields the sentences of a file, of a folder or an archive, or of `ARCHIVE/member`.

    `pair` chooses among several pairs. Its rules cut raw texts into words: all of them, or those named in `split`.
    Blank lines at the end are empty sentences as far as the texts, or the `expected` count, reach.
    """
    pair, count, other = pair and "-".join(parse_pair(pair)), 0, None
    for sentence in _opened(Path(path), expected, pair):
        if pair and sentence.pair and sentence.pair != pair and _is_pair(sentence.pair):
            other = sentence.pair
            continue
        sentence.settle(sentence.words)
        _complete(sentence, pair, split)
        count += 1
        yield sentence
    if other and not count:
        raise WordqeError(f"{path}: holds {other} and not {pair}; check --pair")
    if not count:
        raise WordqeError(f"{path}: no tagged sentences; give JSON Lines, a .tags file or an MLQE-PE folder")


def _complete(sentence: Sentence, pair: str | None, split: Collection[str] | None) -> None:
    """Adds what follows from the rest: the words of raw texts, the words' share of the spans, and the group."""
    sentence.pair = sentence.pair if sentence.pair and _is_pair(sentence.pair) else pair
    languages = (sentence.pair or "und-und").split("-")
    for name, text in sentence.texts.items():
        if name not in sentence.words and (split is None or name in split):
            places = _splitter(languages[name != "src"])(text)
            sentence.words[name] = [text[start:stop] for start, stop in places]
    if sentence.spans is not None and "mt" in sentence.words:
        if (found := places_of(sentence.text(), sentence.words["mt"])) is None:
            raise WordqeError(f"{sentence.where}: `mt_words` are not the words of `mt`, so its spans can't be placed")
        sentence.severities = severities_of(sentence.spans, found)
        sentence.tags.setdefault("mt", [not severity for severity in sentence.severities])
    if sentence.group is None and (source := "".join(sentence.text("src").split())):
        sentence.group = xxhash.xxh3_64_hexdigest(source.encode(errors="replace"))


_is_pair = cache(is_pair_name)


@cache
def _splitter(language: str) -> Callable[[str], list[Place]]:
    # Ratings repeat each source and reference for every system.
    return lru_cache(8192)(Splitter(language).spans)


def _opened(path: Path, expected: int, pair: str | None) -> Iterator[Sentence]:
    archive = next((one for one in (path, *path.parents) if _is_packed(one) and not one.is_dir()), None)
    if archive is None:
        yield from _folder(path, path, path.iterdir(), expected, pair) if path.is_dir() else _file(path, expected, pair)
        return
    with TemporaryDirectory() as scratch:
        _unpack(archive, scratch)
        inner = Path(scratch, path.relative_to(archive))
        try:
            found = _folder(path, inner, inner.rglob("*"), expected, pair) if inner.is_dir() else None
            for sentence in found or _file(inner, expected, pair):
                sentence.where = sentence.where.replace(scratch, str(archive))
                yield sentence
        except WordqeError as error:
            raise WordqeError(str(error).replace(scratch, str(archive))) from None


def _is_packed(path: Path) -> bool:
    return is_archive(path.name) or path.suffix.lower() == ".zip"


def _unpack(path: Path, folder: str) -> None:
    try:
        if is_archive(path.name):
            with tarfile.open(path) as tar:
                tar.extractall(folder, filter="data")
        else:
            with zipfile.ZipFile(path) as archive:
                archive.extractall(folder)
    except (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise WordqeError(f"{path}: can't unpack it: {getattr(error, 'strerror', None) or 'it is damaged'}") from None


def _file(path: Path, expected: int, pair: str | None) -> Iterator[Sentence]:
    if path.suffix.lower() in records.JSON_ENDINGS:
        return records.read_json(path)
    if path.suffix.lower() in records.PARQUET_ENDINGS:
        return records.read_parquet(path)
    first = head(path)
    if layout := ratings.layout_of(first):
        return ratings.read(path, layout)
    if path.suffix.lower() == ".csv" and not submissions.layout_of(first):
        return records.read_csv(path)
    beside = {file.name: file for file in path.parent.glob(f"{glob.escape(path.name.partition('.')[0])}.*")}
    sets = text_sets({name: file for name, file in beside.items() if file.is_file()})
    stem = owner_of(path.name, sets) or stem_of(path.name) or path.name
    check_pair(str(path), stem, pair)
    if stem not in sets:
        return _aligned(_with_source_tags(path), {}, expected, pair)
    # Any other file of the set's name holds a system's own tags, which don't come with the set's scores.
    labels, ending = _labels(sets[stem]), path.suffix[1:]
    if ending in SCORE_ENDINGS:
        labels = [*(file for file in labels if file.suffix[1:] not in SCORE_ENDINGS), path]
    elif path not in labels and not TEXT_ENDING.fullmatch(ending):
        labels = _with_source_tags(path)
    return _aligned(labels, sets[stem], expected, pair)


def _folder(shown: Path, path: Path, files: Iterable[Path], expected: int, pair: str | None) -> Iterator[Sentence]:
    """A folder stands for its ratings, which say the most, or else for its set of texts, or its only other table."""
    named = {file.as_posix(): file for file in sorted(files) if file.is_file() and not file.name.startswith(".")}
    tables = {file: _head_if_text(file) for file in named.values() if file.suffix.lower() in _TABLE_ENDINGS}
    found = [file for file, first in tables.items() if ratings.layout_of(first)]
    if not found and not text_sets(named):
        found = [file for file, first in tables.items() if submissions.layout_of(first)]
        found += [file for file in named.values() if file.suffix.lower() in (".jsonl", ".csv")]
        found = [file for file in found if pair and file.name.startswith(f"{pair}.")] or found
    if len({*map(_exported_pair, found)}) == 1 and all(_exported_pair(file) for file in found):
        return _aligned(found, {}, expected, pair)
    if len(found) > 1:
        names = ", ".join(file.relative_to(path).as_posix() for file in found[:8])
        raise WordqeError(f"{shown}: holds several tagged files ({names}); name the one you want")
    if found:
        return _file(found[0], expected, pair)
    texts, *others = sets_in(str(shown), named, ["mt"], pair)
    if others:
        names = ", ".join(stem_of(each["mt"].name) for each in (texts, *others))
        raise WordqeError(f"{shown}: holds several sets ({names}); name the .tags file of the one you want")
    return _aligned(sorted(texts["mt"].parent.glob("goldlabels/*.tags")) or _labels(texts), texts, expected, pair)


def _aligned(labels: list[Path], texts: dict[str, Path], expected: int, pair: str | None) -> Iterator[Sentence]:
    ids = [labels[0].with_name(f"{name}.ids")] if (name := _exported_pair(labels[0])) else []
    return aligned.read([*labels, *ids], texts, expected, pair)


def _exported_pair(file: Path) -> str | None:
    """The pair of a file that `export` wrote, which has its rows' ids beside it."""
    name = file.name.partition(".")[0]
    return name if _is_pair(name) and file.with_name(f"{name}.ids").is_file() else None


def _head_if_text(file: Path) -> list[str]:
    try:
        return head(file)
    except WordqeError:
        return []


def _labels(texts: dict[str, Path]) -> list[Path]:
    """A set's files of tags, and then the first of its scores. `a.tok.mt` prefers `a.tok.tags` to `a.tags`."""
    text = texts.get("mt") or texts["src"]
    stem = stem_of(text.name)
    own = [file for file in sorted(text.parent.glob(f"{glob.escape(stem)}.*")) if owner_of(file.name, [stem])]
    tags = [file for file in (text.with_suffix(".tags"), text.with_name(f"{stem}.tags"), *own) if file.is_file()]
    tags = [file for file in tags if file.suffix == ".tags"][:1]
    scores = [file for ending in SCORE_ENDINGS for file in own if file.suffix == f".{ending}"][:1]
    # With neither, the error names the usual file.
    return [*(_with_source_tags(tags[0]) if tags else []), *scores] or [text.with_name(f"{stem}.tags")]


def _with_source_tags(file: Path) -> list[Path]:
    source = file.with_suffix(".source_tags")
    return [file, source] if file.suffix == ".tags" and source.is_file() else [file]


def lines_beside(file: Path, sentences: list[Sentence], tags: Path) -> list[tuple[int, str]]:
    """The numbered lines of a file that has one for each of the sentences in `tags`."""
    found = [*lines(file)]
    found = found[: max([len(sentences), *(number for number, line in found if line)])]
    if len(found) != len(sentences):
        raise aligned.mismatch(file, len(found), tags, len(sentences))
    return found
