import random

import pytest

from wordqe.pipeline.ingest import survey
from wordqe.pipeline.jobs.shift import check_shift
from wordqe.schemas.inputs import Corpus

ROWS = 2000


def verdict(tmp_path, numbers):
    """The reference on line n translates source `numbers[n]`."""
    (tmp_path / "a.tsv").write_text("".join(f"source {line}\tZiel {number}\n" for line, number in enumerate(numbers)))
    scored = []

    def score(sources, references):
        scored.extend(sources)
        return [0.9 if src.split()[1] == ref.split()[1] else 0.3 for src, ref in zip(sources, references, strict=True)]

    (one,) = survey([Corpus(files=[str(tmp_path / "a.tsv")])], ("en", "de"))
    return check_shift(one, score), len(scored)


def test_a_sound_or_merely_noisy_corpus_passes_cheaply(tmp_path):
    for seed in range(10):
        chance = random.Random(seed)
        wrong, scored = verdict(tmp_path, [-1 if chance.random() < 0.04 * seed else line for line in range(ROWS)])
        assert wrong is None
        assert scored <= 128 + 96


@pytest.mark.parametrize(
    ("start", "stop", "shift", "message"),
    [
        (0, ROWS, 1, "line 1: the sides are shifted: a source's translation stands 1 line earlier"),
        (1800, ROWS, -2, "line 1825: the sides are shifted: a source's translation stands 2 lines later"),
        (640, 900, 1, "line 641: the sides are shifted"),
        (960, ROWS, 40, "line 961: the sides don't translate each other"),
    ],
)
def test_a_shift_is_found_with_its_place(tmp_path, start, stop, shift, message):
    assert message in verdict(tmp_path, [line + shift * (start <= line < stop) for line in range(ROWS)])[0]


def test_a_shift_is_placed_at_its_start_though_some_later_rows_match(tmp_path):
    numbers = [line + (line >= 640 and not 800 <= line < 810) for line in range(ROWS)]
    assert "line 641: the sides are shifted" in verdict(tmp_path, numbers)[0]
