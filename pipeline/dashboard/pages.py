"""The templates of the dashboard and the report, with the helpers that they call."""

from pathlib import Path

from ...schemas.thresholds import OK_PROB_CUT
from ...workers.pages.rendering import Pages
from ..monitor.figures import duration
from . import formats


def chart_pages(name: str) -> Pages:
    """Pages that have the charts' style, and `name`'s own style and script."""
    pages = Pages(name, Path(__file__).with_name("templates"), "charts")
    written = formats.number, formats.part_of, formats.percent, duration, formats.clock, formats.shortened
    pages.environment.filters.update(
        {one.__name__: one for one in written}, zip=lambda *lists: [*zip(*lists, strict=True)]
    )
    pages.environment.globals.update(
        ceiling=formats.ceiling, funnel=formats.funnel, steadied=formats.steadied, ok_prob_cut=OK_PROB_CUT
    )
    return pages
