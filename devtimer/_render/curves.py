"""Figures against a parameter, with a line for each rival, as PNG or SVG."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _files
from .._text import duration, printable, rate
from . import plots

_MOST_PANELS, _COLUMNS, _MOST_TICKS = 36, 3, 8
_MARKERS = "osD^vP*"


class Dot(NamedTuple):
    panel: str
    rival: str
    x: Any
    figures: Sequence[float] | None  # the value and the two ends of its interval, if it has one
    is_wrong: bool


def _plain(text: object) -> str:
    """matplotlib would read text between dollar signs as a formula."""
    return printable(str(text))[:60].replace("$", r"\$")


def draw(dots: Sequence[Dot], x_name: str, unit: str | None, path: _files.PathLike) -> None:
    """`unit` is that of a throughput, or None for times."""
    plots.check(path)
    panels = list(dict.fromkeys(dot.panel for dot in dots))
    values = [dot.figures[0] for dot in dots if dot.figures]
    if not values:
        raise ValueError("there is nothing to draw, as no rival has a figure")
    if len(panels) > _MOST_PANELS:
        raise ValueError(
            f"a plot takes {_MOST_PANELS} panels, and the other parameters make {len(panels)}; "
            "sweep fewer values, or plot rows() yourself"
        )
    from matplotlib import figure, lines, ticker

    columns = min(len(panels), 2 if len(panels) == 4 else _COLUMNS)
    rows = math.ceil(len(panels) / columns)
    size = (max(8, 4.5 * columns), 1.2 + 3.3 * rows)
    whole = figure.Figure(figsize=size, layout="constrained")
    cells = list(whole.subplots(rows, columns, sharey=True, squeeze=False).flat)
    rivals = list(dict.fromkeys(dot.rival for dot in dots))
    looks = zip(_colours(len(rivals)), itertools.cycle(_MARKERS))
    styles = {rival: {"color": c, "marker": m} for rival, (c, m) in zip(rivals, looks, strict=True)}
    for axes, panel in zip(cells, panels, strict=False):
        _draw_panel(axes, [dot for dot in dots if dot.panel == panel], styles)
        axes.set_title(_plain(panel), fontsize=10)
        axes.set_xlabel(_plain(x_name))
    for axes in cells[len(panels) :]:
        axes.remove()
    if (spread := max(values) / min(values)) > 20:
        cells[0].set_yscale("log")
        cells[0].yaxis.set_major_locator(
            ticker.LogLocator(subs=(1, 2, 5) if spread < 300 else (1,))
        )
        cells[0].yaxis.set_minor_formatter(ticker.NullFormatter())
    else:
        cells[0].set_ylim(bottom=0)
    cells[0].yaxis.set_major_formatter(lambda y, _: rate(y, unit) if unit else duration(y))
    whole.supylabel("throughput" if unit else "time of a call", fontsize=10)
    handles = [lines.Line2D([], [], **style) for style in styles.values()]
    labels = list(map(_plain, rivals))
    if any(dot.is_wrong for dot in dots):
        handles.append(lines.Line2D([], [], color="black", marker="x", linestyle=""))
        labels.append("wrong answer")
    whole.legend(
        handles, labels, loc="outside upper center", ncols=min(5, len(labels)), frameon=False
    )
    plots.save(cells[0], path)


def _colours(count: int) -> list[Any]:
    from matplotlib import colormaps

    if count <= len(plots.PALETTE):
        return list(plots.PALETTE[:count])
    return [colormaps["turbo"](number / (count - 1)) for number in range(count)]


def _draw_panel(axes: Any, dots: list[Dot], styles: dict[str, dict[str, Any]]) -> None:
    values = list(dict.fromkeys(dot.x for dot in dots))
    are_numbers = all(type(value) in (int, float) for value in values)
    values = sorted(values) if are_numbers else values
    places = {value: value if are_numbers else at for at, value in enumerate(values)}
    for rival, style in styles.items():
        own = sorted((dot for dot in dots if dot.rival == rival), key=lambda dot: places[dot.x])
        gap = (math.nan,) * 3  # a line is broken where its rival failed or was wrong
        figures = [dot.figures if dot.figures and not dot.is_wrong else gap for dot in own]
        xs, (middle, one_end, other_end) = (
            [places[dot.x] for dot in own],
            zip(*figures, strict=True),
        )
        axes.plot(xs, middle, markersize=5, **style)
        axes.fill_between(xs, one_end, other_end, color=style["color"], alpha=0.15, linewidth=0)
        for dot in own:
            if dot.is_wrong and dot.figures:
                axes.plot(
                    [places[dot.x]], [dot.figures[0]], "x", color=style["color"], markersize=8
                )
    if (
        are_numbers
        and values[0] > 0
        and len(values) > 2
        and values[len(values) // 2] < values[-1] / 3
    ):
        axes.set_xscale("log")
        axes.minorticks_off()
    ticks = values[:: math.ceil(len(values) / _MOST_TICKS)]
    labels = [_plain(f"{value:.4g}" if type(value) is float else value) for value in ticks]
    slanted = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 30 else {}
    axes.set_xticks([places[value] for value in ticks], labels, **slanted)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
