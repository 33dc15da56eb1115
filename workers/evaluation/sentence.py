"""What a tagged file says of one translation, whatever its format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.sax import saxutils

from ...schemas.errors import WordqeError
from ..text.words import spans_of

SIDES = ("mt", "gap", "source")
KEY_PREFIXES = {"mt": "", "gap": "gap_", "source": "source_"}  # of `tags` and `ok_prob` in JSON Lines
EOS = "<EOS>"  # Since WMT22, it follows the last word, and its tag is the last gap's.
SEVERITIES = {"minor": 1, "major": 2}  # of a word; 0 is OK
_ESCAPES = {"'": "&apos;", '"': "&quot;", "|": "&#124;", "[": "&#91;", "]": "&#93;"}  # Moses's, beyond XML's three
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}

Place = tuple[int, int]


class Span(NamedTuple):
    """An error in the MT, in code points. An empty span marks the place of an omission."""

    start: int
    stop: int
    severity: str  # minor or major


@dataclass(slots=True)
class Sentence:
    """One translation, as one rater or system tagged it. What its file lacks is empty or None.

    `words` and the raw `texts` have any of src, mt, ref, ref2, ...; `tags` and the soft `scores` any of SIDES.
    """

    where: str
    words: dict[str, list[str]] = field(default_factory=dict)
    tags: dict[str, list[bool]] = field(default_factory=dict)
    scores: dict[str, list[float]] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    end_ok: bool | None = None  # the tag of EOS
    spans: list[Span] | None = None  # in `text()`
    severities: list[int] | None = None  # of the MT words
    score: float | None = None  # from 0 to 1, and higher is better
    given_score: float | None = None  # on the file's own scale, but negated where lower is better
    number: int | None = None  # the translation's place in its test set, from 1, where the file says so
    id: str | None = None  # of the translation, so its raters share it
    group: str | None = None  # the same for all translations of one source
    system: str | None = None
    human: bool = False  # whether `system` is a human translator
    document: str | None = None
    rater: str | None = None
    pair: str | None = None

    def text(self, name: str = "mt") -> str:
        """The raw text, or else its words with spaces between them."""
        return self.texts[name] if name in self.texts else " ".join(self.words.get(name, ()))

    def end(self) -> tuple[bool, float]:
        """The tag and the soft label of the gap after the last word, which is OK unless something says otherwise."""
        ok = self.tags.get("gap", [True])[-1] if self.end_ok is None else self.end_ok
        return ok, self.scores["gap"][-1] if "gap" in self.scores and self.end_ok is None else float(ok)

    def settle(self, words: dict[str, list[str]], ended: bool = False) -> None:
        """Parts the tags of gaps from those of words, and refuses tags that don't match these words.

        `ended` says that the words were followed by EOS, so that a last tag may be its tag.
        """
        if "mt" in words and "mt" in self.tags and "gap" not in self.tags:
            tags = self.tags["mt"]
            if ended and self.end_ok is None and len(tags) == len(words["mt"]) + 1:
                self._drop_end()
            elif len(tags) == 2 * len(words["mt"]) + 1:
                self.tags |= {"mt": tags[1::2], "gap": tags[::2]}
        counts = [(side, len(tags)) for side, tags in self.tags.items()]
        for side, count in counts + [(side, len(scores)) for side, scores in self.scores.items()]:
            text = "src" if side == "source" else "mt"
            if text in words and count != len(words[text]) + (side == "gap"):
                raise WordqeError(
                    f"{self.where}: {count} {side} tags for {len(words[text])} words; "
                    "give one for each word, or for the MT 2n+1 with its gaps"
                )
        if self.words.get("mt", [])[-1:] == [EOS]:
            self._drop_end()
            self.words["mt"] = [*map(unescaped, self.words["mt"][:-1])]

    def _drop_end(self) -> None:
        self.end_ok = self.tags["mt"][-1] if "mt" in self.tags else None
        for side in "mt", "gap":
            for values in self.tags, self.scores:
                values.get(side, [])[-1:] = []


def escaped(word: str) -> str:
    """A word as Moses writes it, and so as the files with EOS have it."""
    return saxutils.escape(word, _ESCAPES)


def unescaped(text: str) -> str:
    return saxutils.unescape(text, _UNESCAPES) if "&" in text else text


def checked_spans(found: Iterable[tuple[int, int, str]], length: int, where: str) -> list[Span]:
    """Spans as WMT23 scored them: cut at the text's end, and none that then stops before it starts."""
    spans = []
    for start, stop, name in found:
        if (severity := severity_of(name, where)) and 0 <= start <= min(stop, length):
            spans.append(Span(start, min(stop, length), severity))
    return spans


def severity_of(name: str, where: str) -> str | None:
    """`minor`, `major`, or None for what is no error."""
    known = name.lower().replace("_", "-").replace("critical", "major")
    if known not in (*SEVERITIES, "no-error", "neutral", "hotw-test"):  # The last is a test of a rater's attention.
        raise WordqeError(f"{where}: {name[:20]!r} is not a severity; write minor, major, critical or no-error")
    return known if known in SEVERITIES else None


def severities_of(spans: Iterable[Span], places: Sequence[Place]) -> list[int]:
    """Each word's worst error. As at WMT, an error between two words falls on the second."""
    severities = [0] * len(places)
    for start, stop, severity in spans:
        later = [at for at, (_, end) in enumerate(places) if end > start]
        for at in [at for at in later if places[at][0] < stop] or later[:1]:
            severities[at] = max(severities[at], SEVERITIES[severity])
    return severities


def places_of(text: str, words: Iterable[str]) -> list[Place] | None:
    """Where the words lie in the text, or None if it doesn't hold them in this order."""
    try:
        return spans_of(text, words)
    except ValueError:
        return None
