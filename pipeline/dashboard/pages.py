"""The templates of the dashboard and the report, with the helpers that they call."""

from pathlib import Path

from ...schemas.thresholds import OK_PROB_CUT
from ...workers.dataset.reader import LABELS
from ...workers.pages.rendering import Pages, shortened
from ...workers.text.words import spans_of
from ..monitor.figures import duration
from . import formats
from .profiles import LONGEST_SPAN, PEOPLE
from .query import Query


def chart_pages(*names: str) -> Pages:
    """Pages that have the style of the charts and the report, and the styles and scripts of `names`."""
    pages = Pages("charts", "report", *names, folder=Path(__file__).with_name("templates"))
    written = formats.number, formats.part_of, formats.percent, formats.beside, formats.clock, duration, shortened
    pages.environment.filters.update(
        {one.__name__: one for one in written}, zip=lambda *lists: [*zip(*lists, strict=True)]
    )
    called = formats.ceiling, formats.funnel, formats.stretches, spans_of, Query
    pages.environment.globals.update({one.__name__: one for one in called}, reasons=formats.REASONS, labels=LABELS)
    pages.environment.globals.update(ok_prob_cut=OK_PROB_CUT, longest=LONGEST_SPAN, people_label=PEOPLE)
    return pages
