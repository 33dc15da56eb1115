"""Which of a corpus's files are tables, and which are read together, a line from each."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import replace
from functools import cache

from langcodes import Language

from ...schemas.errors import WordqeError
from ...schemas.inputs import Corpus, Format
from ...schemas.parsing.languages import Pair, language_of
from ...schemas.parsing.urls import public
from ...workers.dataset.reader import DatasetReader
from ...workers.dataset.records import is_dataset
from ...workers.evaluation.mlqe import ENDING, check_whole, is_archive, owner_of, sets_in, text_sets
from ...workers.evaluation.sentence import EOS
from .files import File, expand, files_at, is_folder
from .formats import ratings
from .formats.lines import text_lines
from .reading import SRC_MT, SRC_REF, SRC_REF_MT, Reading

TABLE_EXTENSIONS: dict[str, Format] = {
    "tsv": "tsv",
    "tab": "tsv",
    "csv": "csv",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
    "parquet": "parquet",
    "pq": "parquet",
    "tmx": "tmx",
    **dict.fromkeys(["xlf", "xliff", "sdlxliff", "mxliff", "mqxliff"], "xliff"),
}
# A zip's files in one of these formats are one input, since such a zip may hold a small file for each document.
MEMORIES = ("tmx", "xliff")
_UNREADABLE = {"xlsx", "xls", "ods", "docx", "pdf", "tar", "tgz", "7z", "rar", "sgm", "sgml", "xml"}
# Endings that spell a language with many speakers, but more often say what a file is.
_NO_LANGUAGE = {"src", "sou", "ori", "mt", "new", "bin", "doc"}


def find_readings(like: Reading, alone: bool) -> list[Reading]:
    """The readings of `like`'s corpus, in the order of its files. `alone` says that the pair has no other input."""
    urls = like.corpus.files
    if like.texts == SRC_REF:
        files = [file for url in urls for file in expand(url)]
        return _once(_tables_and_couples(files, like, in_order=len(files) == len(urls)))
    folders = dict.fromkeys(filter(is_folder, urls))
    if not (built := next(filter(is_dataset, folders), None)):
        return _once(_with_mt(like, folders))
    if like.texts == SRC_MT:
        raise WordqeError(f"{public(built)}: is a dataset; name its files, as in 'DIR/validation/pair=en-de/*.parquet'")
    if not alone:
        raise WordqeError(f"{public(built)}: a dataset's rows keep their ids, so label it on its own")
    dataset = DatasetReader(built)
    like = replace(like, format="dataset", files=tuple(expand(f"{dataset.store.url}/manifest.json")))
    inputs = dataset.manifest.pairs[dataset.one_pair("-".join(like.pair))].inputs
    return [replace(like, name=name, split=split) for name, split in {one.name: one.split for one in inputs}.items()]


def _once(readings: list[Reading]) -> list[Reading]:
    """The readings, less those that a glob found again through links. Two that share only some files both stay."""
    linked = [any(file.linked for file in one.files) for one in readings]
    if not any(linked):
        return readings
    targets = [tuple((file.real or file.path, file.member) for file in one.files) for one in readings]
    first = {targets[at]: at for at in sorted(range(len(readings)), key=lambda at: (linked[at], at), reverse=True)}
    return [one for at, one in enumerate(readings) if not linked[at] or first[targets[at]] == at]


def _with_mt(like: Reading, folders: Container[str]) -> list[Reading]:
    """Tables, the shared tasks' folders, archives and files, and other texts in the order source, MT, reference."""
    urls, pair, labelling = like.corpus.files, "-".join(like.pair), like.texts == SRC_REF_MT
    sets, named, order, rated = [], [], [], []
    for url in urls:
        order += (matches := files_at(url) if url in folders else expand(url))
        for place, files, whole in _places(url, matches, url in folders):
            if not whole:
                named += files
            elif found := [*filter(ratings.holds_ratings, files)]:
                rated += [like.of(file, format="tsv") for file in found]
            else:
                sets += sets_in(place, _by_path(files), like.texts, pair)
    own, named = _named_sets(named, like)
    groups = [[*one.values()] for one in sets + own]
    # A glob's matches have no order that the user chose.
    in_order = len(order) == len(urls) or {file.url for file in named} <= {*urls}
    if labelling and len(texts := [file for file in named if _is_text(file, like.corpus)]) > 1:
        if len(texts) < 3 or not in_order:
            raise WordqeError(
                f"{' and '.join(map(str, texts[:4]))}: no set of .src, .mt and .pe files; name the source, "
                "the MT and the reference in that order, or name tables"
            )
        groups, named = [*groups, texts], [file for file in named if not _is_text(file, like.corpus)]
    readings = _tables_and_couples(named, like, in_order)
    if labelling and (couple := next((one for one in readings if one.format == "lines"), None)):
        raise WordqeError(f"{couple}: labelling takes three files, in the order source, MT, reference, or a table")
    readings += [like.of(src, refs[0], mt, *refs[1:]) if labelling else like.of(src, mt) for src, mt, *refs in groups]
    places = {file.url: place for place, file in enumerate(dict.fromkeys(order))}
    return sorted(readings + rated, key=lambda one: places[one.files[0].url]) if groups or rated else readings


def _places(url: str, matches: list[File], is_folder: bool) -> Iterator[tuple[str, list[File], bool]]:
    """Each folder, archive or other file, with its files, and whether it stands for the ratings or sets among them."""
    if is_folder:
        yield public(url), matches, True
        return
    for file in matches:
        is_tar = is_archive(public(file.url))
        members = file.members() if is_tar or file.extension == "zip" else []
        # Any other zip holds tables, or texts that are named for their languages.
        whole = is_tar or any(texts.keys() >= {*SRC_MT} for texts in text_sets(_by_path(members)).values())
        yield str(file), members if whole else [file], whole


def is_mlqe(corpus: Corpus) -> bool:
    """Whether every input is a folder or an archive of a shared task's sets, whose words are split already."""
    places = (place for url in corpus.files for place in _places(url, files_at(url), is_folder(url)))
    is_split = all(whole and not any(map(ratings.holds_ratings, files)) for _, files, whole in places)
    return is_split and not any(map(is_dataset, filter(is_folder, corpus.files)))


def has_raw_sources(corpus: Corpus) -> bool:
    """Whether such inputs are all like WMT22's train and dev sets, which have split only their MT."""

    def is_raw(files: list[File]) -> bool:
        sets = text_sets(_by_path([file for file in files if not file.name.startswith(".")]))
        return all(file.extension != "source_tags" for file in files) and all(
            one.keys() >= {*SRC_MT}
            and one["src"].extension == "src"
            and next(text_lines(one["mt"], corpus.encoding), "").rstrip().endswith(EOS)
            for one in sets.values()
        )

    return all(is_raw(files) for url in corpus.files for _, files, _ in _places(url, files_at(url), is_folder(url)))


def _named_sets(files: list[File], like: Reading) -> tuple[list[dict[str, File]], list[File]]:
    """The sets that MLQE-PE's endings make of files that were named one by one, and the files that are of none."""
    texts = _by_path([file for file in files if _is_text(file, like.corpus)])
    sets = text_sets(texts)
    if not any(one.keys() >= {*like.texts} for one in sets.values()):
        return [], files
    check_whole(sets.values(), like.texts)
    known = {file for path, file in texts.items() if owner_of(path, sets) and ENDING.fullmatch(file.extension)}
    first, *others = ([*one.values()] for one in sets.values())
    unused = [file for file in texts.values() if file not in first and (file not in known or file.extension == "pe")]
    if like.texts == SRC_REF_MT and unused and not others and first[:3] == files[:3]:
        # Other texts after the third are further references.
        known -= {*first, *unused}
        return [], [file for file in files if file not in known]
    return list(sets.values()), [file for file in files if file not in known]


def _by_path(files: list[File]) -> dict[str, File]:
    return {"/".join([*file.parts[:-1], file.name]): file for file in files}


def _tables_and_couples(files: list[File], like: Reading, in_order: bool) -> list[Reading]:
    """Tables, zips, and text files two by two: in the order given if there are only two, or else by their names."""
    corpus, pair = like.corpus, like.pair
    texts = [file for file in files if _is_text(file, corpus)]
    couples = _couples(texts, pair, in_order and len(texts) == len(files) == 2)
    readings, references = [], {*couples.values()}
    for file in files:
        if file.extension == "zip":
            readings += _in_zip(file, like)
        elif not _is_text(file, corpus):
            readings.append(like.of(file, format=_format(file, corpus)))
        elif file in couples:
            readings.append(like.of(file, couples[file]))
        elif len(files) == 1 and corpus.format is None:
            readings.append(like.of(file, format="tsv"))
        elif file not in references:
            raise WordqeError(
                f"{file} has no partner; give a source file and its reference file, name them as in "
                f"news.{pair[0]} and news.{pair[1]}, or pass --format tsv if it is a table"
            )
    return readings


def _is_text(file: File, corpus: Corpus) -> bool:
    return file.extension != "zip" and _format(file, corpus) == "lines"


def refuse_unreadable(file: File) -> None:
    if file.extension in _UNREADABLE:
        raise WordqeError(f"{file}: .{file.extension} files can't be read; unpack it, or save it as TSV, CSV or TMX")


def _format(file: File, corpus: Corpus) -> Format:
    if corpus.format is None:
        refuse_unreadable(file)
    return corpus.format or TABLE_EXTENSIONS.get(file.extension, "lines")


def _couples(texts: list[File], pair: Pair, in_order: bool = False) -> dict[File, File]:
    """Each source file's reference file: the one whose path differs only in its language."""
    by_stem: defaultdict[tuple[str, ...], tuple[list[File], list[File]]] = defaultdict(lambda: ([], []))
    for file in texts:
        pieces = file.name.split(".")
        for place in reversed(range(len(pieces))):
            if (language := language_of(pieces[place])) in pair:
                stem = (*file.parts[:-1], *pieces[:place], "", *pieces[place + 1 :])
                by_stem[stem][pair.index(language)].append(file)
                break
    couples = {src[0]: ref[0] for src, ref in by_stem.values() if len(src) == len(ref) == 1}
    if not in_order:
        return couples
    if texts[1] in couples:
        raise WordqeError(
            f"{texts[0]} and {texts[1]} look swapped: for {pair[0]}-{pair[1]}, give the {pair[0]} file first"
        )
    return {texts[0]: texts[1]}


def _in_zip(archive: File, like: Reading) -> list[Reading]:
    """An OPUS zip's line-aligned files, or else a zip's tables. No text of the pair may be left unread."""
    corpus, pair, members = like.corpus, like.pair, archive.members()
    texts = [file for file in members if file.extension not in TABLE_EXTENSIONS]
    if corpus.format in (None, "lines") and (couples := _couples(texts, pair)):
        readings = [like.of(*couple) for couple in couples.items()]
    elif corpus.format != "lines" and len(texts) < len(members):
        tables: defaultdict[Format | File, list[File]] = defaultdict(list)
        for file in members:
            if file.extension in TABLE_EXTENSIONS:
                tables[kind if (kind := _format(file, corpus)) in MEMORIES else file].append(file)
        readings = [like.of(*files, format=_format(files[0], corpus)) for files in tables.values()]
    else:
        held = ", ".join(repr(file.member) for file in members[:8]) or "no corpus"
        raise WordqeError(f"{archive} has no table and no files named *.{pair[0]} and *.{pair[1]}; it holds {held}")
    known = {file for reading in readings for file in reading.files} | _of_other_pairs(texts, pair)
    if unread := [repr(file.member) for file in members if file not in known]:
        raise WordqeError(
            f"{archive}: {', '.join(unread[:8])} would be left unread; unpack it, and name the files that you want"
        )
    return readings


def _of_other_pairs(texts: list[File], pair: Pair) -> set[File]:
    """Files such as `news.fr`, and a `news.en` that has only such partners."""
    by_stem: defaultdict[tuple[str, ...], dict[File, str]] = defaultdict(dict)
    for file in texts:
        stem, _, tag = file.name.removesuffix(".txt").rpartition(".")
        if stem:
            by_stem[*file.parts[:-1], stem][file] = tag
    found: set[File] = set()
    for tags in by_stem.values():
        ours = [file for file, tag in tags.items() if language_of(tag) in pair]
        if len(ours) > 1:
            found.update(file for file, tag in tags.items() if language_of(tag) not in (None, *pair))
            continue
        # Beside a text without its partner, an odd ending may be that partner's.
        others = [file for file, tag in tags.items() if file not in ours and _is_language(tag, file.name)]
        found.update(others, ours if others and len(others) + 1 == len(tags) else ())
    return found


def _is_language(ending: str, name: str) -> bool:
    """Whether a file's ending surely is a language. Nearly any three letters spell a small one, as `tgt` does."""
    code = language_of(ending)
    in_pair = re.search(rf"[a-z]-{re.escape(ending)}\.|\.{re.escape(ending)}-[a-z]", name)  # as in Books.en-mt.mt
    return code is not None and bool(in_pair or (ending.lower() not in _NO_LANGUAGE and _is_widely_known(code)))


@cache
def _is_widely_known(code: str) -> bool:
    return len(code) == 2 or Language.get(code).speaking_population() >= 100_000
