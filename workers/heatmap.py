"""MCC over the grid of mass and threshold, as an SVG picture with a panel for each layer."""

from collections.abc import Mapping
from html import escape

import numpy as np

from .calibration import MASSES, best_of
from .scores import THRESHOLDS, Numbers

_CELL, _LEFT, _TOP, _BOTTOM = 6, 70, 50, 60
_WIDTH, _HEIGHT = len(THRESHOLDS) * _CELL, len(MASSES) * _CELL
# From dark to light, so that it reads in grey too. The colours are spent on the MCC near the best.
_RAMP = np.array([(35, 20, 70), (45, 110, 145), (70, 185, 115), (250, 235, 60)])
_SPAN = 0.25


def heat_map(title: str, grids: Mapping[int, Numbers]) -> str:
    top, panel = max(float(grid.max()) for grid in grids.values()), _TOP + _HEIGHT + _BOTTOM
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LEFT + _WIDTH + 100}" height="{panel * len(grids)}" '
        'font-family="sans-serif" font-size="13" text-anchor="middle" shape-rendering="crispEdges">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for number, (layer, grid) in enumerate(grids.items()):
        parts += [f'<g transform="translate({_LEFT} {_TOP + number * panel})">', _text(_WIDTH / 2, -30, title)]
        parts += [*_panel(layer, grid, top), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _panel(layer: int, grid: Numbers, top: float) -> list[str]:
    def x(threshold: float) -> float:
        return (threshold * 100 - 0.5) * _CELL

    def y(mass: float) -> float:
        return _HEIGHT - (mass * 50 - 0.5) * _CELL

    def box(left: float, upper: float, width: int, mcc: float) -> str:
        stops = np.linspace(top - _SPAN, top, len(_RAMP))
        colour = "".join(f"{round(np.interp(mcc, stops, channel)):02x}" for channel in _RAMP.T)
        return f'<rect x="{left:g}" y="{upper:g}" width="{width}" height="{_CELL}" fill="#{colour}"/>'

    best, steps = best_of(grid), len(MASSES)
    caption = f"layer {layer}: MCC {best.mcc:.3f} at mass {best.mass:g}, threshold {best.threshold:g}"
    return [
        *(box(j * _CELL, _HEIGHT - (i + 1) * _CELL, _CELL, float(mcc)) for (i, j), mcc in np.ndenumerate(grid)),
        *(box(_WIDTH + 15, i * _CELL, 15, top - _SPAN * i / (steps - 1)) for i in range(steps)),
        f'<circle cx="{x(best.threshold):g}" cy="{y(best.mass):g}" r="6" fill="none" stroke="red" stroke-width="2"/>',
        *(_text(x(tick / 10), _HEIGHT + 18, f"{tick / 10:g}") for tick in range(1, 10)),
        *(_text(-20, y(tick) + 4, f"{tick:g}") for tick in (0.02, 0.2, 0.4, 0.6, 0.8, 1)),
        _text(_WIDTH / 2, -12, caption),
        _text(_WIDTH / 2, _HEIGHT + 38, "threshold"),
        f'<g transform="rotate(-90)">{_text(-_HEIGHT / 2, -48, "mass")}</g>',
        _text(_WIDTH + 60, 10, f"{top:.2f}"),
        _text(_WIDTH + 60, _HEIGHT / 2, "MCC"),
        _text(_WIDTH + 60, _HEIGHT, f"≤ {top - _SPAN:.2f}"),
    ]


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:g}" y="{y:g}">{escape(text)}</text>'
