"""Files with a line for each sentence, read side by side: MLQE-PE's and WMT22's."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from ....schemas.errors import WordqeError
from ..sentence import EOS, Sentence
from . import submissions
from .cells import head, is_number, lines, score_of, tags_of

_PERCENT = ("mqm", "mqm_score", "da", "da_score")  # endings of scores on which 100 is flawless


def read(files: Sequence[Path], texts: Mapping[str, Path], expected: int, pair: str | None) -> Iterator[Sentence]:
    """The sentences that these files tag or score, with their `texts`.

    Blank lines at the end are empty sentences as far as the texts reach, or without texts the `expected` count.
    """
    sources = [(file, rows) for file in files for rows in _parts(file, pair)]
    ended = "mt" in texts and any(line.endswith(EOS) for line in head(texts["mt"]))
    for name, file in texts.items():
        # WMT22's train and dev sets have raw sources beside their split MT.
        unsplit = ended and file.suffix == ".src" and all(one.suffix != ".source_tags" for one in files)
        sources.append((file, _texts(file, name, raw=unsplit)))
        if file.suffix.endswith("_tok") and (raw := file.with_name(file.name.removesuffix("_tok"))).is_file():
            sources.append((raw, _texts(raw, name, raw=True)))
    blanks: list[tuple[Sentence | None, ...]] = []
    count = 0
    for parts in zip_longest(*(rows for _, rows in sources)):
        blanks.append(parts)
        if any(part and not _is_blank(part) for part in parts) or (not texts and count < expected):
            for held in blanks:
                count += 1
                yield _joined(held, [file for file, _ in sources], count, pair)
            blanks.clear()


def _parts(file: Path, pair: str | None) -> list[Iterator[Sentence]]:
    if file.suffix == ".ids":
        return [(Sentence("", id=line or None) for _, line in lines(file))]
    first = head(file)
    if layout := submissions.layout_of(first):
        return submissions.read(file, layout, pair)
    if (
        file.suffix.lower() == ".tsv"
        and first
        and not first[0].upper().startswith(("OK", "BAD"))
        and not is_number(first[0])
    ):
        raise WordqeError(
            f"{file}: its columns are not those of MQM ratings or of a WMT task; keep the published ones, "
            "in their order, parted by tabs and with no title or quotes"
        )
    # A tag for each line, written as 0 or 1, is no score.
    scored = file.suffix not in (".tags", ".source_tags") and first and is_number(first[0])
    return [_scores(file) if scored else _tags(file)]


def _tags(file: Path) -> Iterator[Sentence]:
    side = "source" if file.suffix == ".source_tags" else "mt"
    for number, line in lines(file):
        yield Sentence(where := f"{file}, line {number}", tags={side: tags_of(line.split(), where)})


def _scores(file: Path) -> Iterator[Sentence]:
    ending = file.suffix[1:]
    for number, line in lines(file):
        sentence = Sentence(f"{file}, line {number}")
        if line:
            given = score_of(line, sentence.where)
            sentence.given_score = -given if ending == "hter" else given
            sentence.score = min(max(given / 100, 0), 1) if ending in _PERCENT else None
        yield sentence


def _texts(file: Path, name: str, raw: bool = False) -> Iterator[Sentence]:
    for _, line in lines(file):
        yield Sentence("", texts={name: line}) if raw else Sentence("", {name: line.split()})


def _is_blank(part: Sentence) -> bool:
    return part.given_score is None and not any(
        [part.number, *part.words.values(), *part.tags.values(), *part.texts.values()]
    )


def _joined(parts: Sequence[Sentence | None], files: Sequence[Path], number: int, pair: str | None) -> Sentence:
    sentence = parts[0]
    for file, part in zip(files, parts, strict=True):
        if sentence is None or part is None:
            other = next(file for file, part in zip(files, parts, strict=True) if bool(part) != bool(sentence))
            raise mismatch(other, _length(other, pair), files[0], _length(files[0], pair))
        if (part.number or number) != (sentence.number or number) and part.where:
            raise WordqeError(f"{part.where}: a line is missing or doubled before it; segments and words count from 0")
        for name, words in part.words.items():
            if sentence.words.setdefault(name, words) != words:
                raise WordqeError(f"{sentence.where}: its words are not those of the same sentence in {file}")
        sentence.tags |= part.tags
        sentence.texts = part.texts | sentence.texts
        sentence.id = sentence.id or part.id
        sentence.spans = part.spans if sentence.spans is None else sentence.spans
        if sentence.given_score is None:
            sentence.given_score, sentence.score = part.given_score, part.score
    assert sentence
    return sentence


def _length(file: Path, pair: str | None) -> int:
    if layout := submissions.layout_of(head(file)):
        return sum(1 for _ in submissions.read(file, layout, pair)[0])
    return max((number for number, line in lines(file) if line), default=0)


def mismatch(file: Path, length: int, tags: Path, sentences: int) -> WordqeError:
    return WordqeError(
        f"{file}, line {min(length, sentences) + 1}: it has {length} lines, but {tags} has {sentences} sentences; "
        "they must match line for line"
    )
