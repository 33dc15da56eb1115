"""Which line-aligned files of MLQE-PE or WMT22 belong together. Every command that reads them asks here."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TypeVar

from langcodes import Language

from ...schemas.errors import WordqeError
from ...schemas.parsing.languages import is_pair_name

FURTHER_REFERENCE = re.compile(r"ref\d+")
REFERENCE_ENDINGS = ("ref", "pe")  # the first that exists is the reference
TEXT_ENDING = re.compile(r"(src|mt|pe|ref\d*)(_tok)?")
SCORE_ENDINGS = ("mqm", "mqm_score", "da_score", "score", "mqm_z_score", "hter", "da")  # The first that exists is read.
ENDING = re.compile("|".join([TEXT_ENDING.pattern, *SCORE_ENDINGS, "tags|source_tags|alignments|ids"]))  # of any file
# What WMT22 puts between a set's name and the ending of its tags or scores.
_KIND = re.compile(r"(\.word_level|\.mqm_score)?$")
_PAIR_AND_KIND = re.compile(r"\.[a-z]{2,3}-[a-z]{2,3}" + _KIND.pattern)
_PAIR = re.compile(r"[a-z]{2,3}-[a-z]{2,3}")
_F = TypeVar("_F")


def is_archive(name: str) -> bool:
    return name.lower().endswith((".tar.gz", ".tgz", ".tar"))


def stem_of(path: str) -> str:
    """What the files of a set have in common: `a/test21.tok.mt` gives `a/test21`."""
    folder, slash, name = path.rpartition("/")
    return folder + slash + name.rpartition(".")[0].removesuffix(".src-mt").removesuffix(".tok")


def owner_of(path: str, stems: Collection[str]) -> str | None:
    """The one of these sets that a file belongs to: `test.2022.en-de.tags` belongs to `test.2022`."""
    own = stem_of(path)
    return next((stem for stem in (own, _KIND.sub("", own), _PAIR_AND_KIND.sub("", own)) if stem in stems), None)


def text_sets(files: Mapping[str, _F]) -> dict[str, dict[str, _F]]:
    """Groups files, given by their paths, into sets: for each stem, its `src`, `mt`, `ref`, `ref2`, ... in that order.

    Test sets have each text twice. Their tags go with `.tok.mt` or `.mt_tok`, so those are taken.
    """
    stems: defaultdict[str, dict[str, _F]] = defaultdict(dict)
    for path, file in files.items():
        endings, (rest, _, ending) = stems[stem_of(path)], path.rpartition("/")[2].rpartition(".")
        if rest.endswith(".tok") or ending.endswith("_tok") or ending.lower() not in endings:
            endings[ending.lower().removesuffix("_tok")] = file
    sets = {}
    for stem, endings in stems.items():
        ref = next((ending for ending in REFERENCE_ENDINGS if ending in endings), "ref")
        names = {"src": "src", "mt": "mt", "ref": ref} | {
            e: e for e in sorted(endings) if FURTHER_REFERENCE.fullmatch(e)
        }
        sets[stem] = {name: endings[ending] for name, ending in names.items() if ending in endings}
    return {stem: texts for stem, texts in sets.items() if "src" in texts or "mt" in texts}


def sets_in(place: str, files: Mapping[str, _F], needed: Collection[str], pair: str | None) -> list[dict[str, _F]]:
    """The sets among the files of a folder or an archive, in order of name. Of an export, that of the `pair`."""
    sets = text_sets({path: files[path] for path in sorted(files) if not path.rpartition("/")[2].startswith(".")})
    if not sets:
        raise WordqeError(f"{place}: has no .src and .mt files; name a folder of MLQE-PE, or the files themselves")
    if len(folders := {stem.rpartition("/")[0] for stem in sets}) > 1:
        raise WordqeError(f"{place}: has .mt files in {len(folders)} folders; unpack it, and name the one you want")
    found = {stem.rpartition("/")[2]: texts for stem, texts in sets.items()}
    if len(found) > 1 and all(map(_PAIR.fullmatch, found)):
        if pair is None or pair not in found:
            raise WordqeError(f"{place}: holds {', '.join(found)}; choose one with --pair, or name its files")
        found = {pair: found[pair]}
    elif len(found) == 1:
        check_pair(place, next(iter(found)), pair)
    check_whole(found.values(), needed)
    return list(found.values())


def check_pair(place: str, stem: str, pair: str | None) -> None:
    """Refuses a set that is named for another pair than the one asked for."""
    # Nearly any three letters are some language's code, as in `wmt-dev`.
    named = is_pair_name(stem) and all(Language.get(code).speaking_population() for code in stem.split("-"))
    if named and pair not in (None, "und-und", stem):
        raise WordqeError(f"{place}: holds {stem} and not {pair}; check --pair")


def check_whole(sets: Collection[Mapping[str, object]], needed: Collection[str]) -> None:
    for texts in sets:
        if lacking := [".ref or .pe" if name == "ref" else f".{name}" for name in sorted(needed) if name not in texts]:
            raise WordqeError(f"{next(iter(texts.values()))} has no {lacking[0]} file beside it; add one of that name")
