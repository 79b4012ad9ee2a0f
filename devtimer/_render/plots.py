"""Distributions and comparisons as PNG or SVG."""

from __future__ import annotations

import io
import itertools
import math
import os
import random
import statistics
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _files
from .._text import duration, printable

Series = Sequence[tuple[str, Sequence[float]]]  # a name and its samples for each row of a plot

# Okabe and Ito's colours, which stay distinct with the common kinds of colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#f0e442", "#000000")
MOST_ROWS = 1000
_TALLEST = 320  # inches, which an image of 100 dots an inch can just have
_MOST_DOTS = 300
_TIME_LABEL = "time of a call: samples, quartiles and median"
_COLOURS = {"slower": "#d55e00", "faster": "#009e73", "same": "#0072b2", "inconclusive": "#888888"}


class Distribution(NamedTuple):
    """One distribution in a grouped plot."""

    name: str
    samples: Sequence[float]
    group: str  # the rows of a group lie together, on one band
    row: str  # the distributions of a row share this label
    key: str  # the distributions with one key share a colour
    remark: str = ""


class Grouped(list[tuple[str, Sequence[float]]]):
    """A series that is drawn in groups. Each of `keys` has the same colour in every plot."""

    def __init__(
        self, distributions: Sequence[Distribution], keys: Sequence[str], caption: str = ""
    ) -> None:
        super().__init__((each.name, each.samples) for each in distributions)
        self.distributions, self.keys, self.caption = distributions, keys, caption


def check(path: _files.PathLike) -> str:
    """Return the image format, or raise if the plot could not be saved. Call it before work."""
    extension = os.path.splitext(path)[1].lower().removeprefix(".")
    if extension not in ("png", "svg"):
        raise ValueError(f"cannot draw {path}: the name must end in .png or .svg")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise ValueError("plots need matplotlib; install it, or devtimer's `plot` extra") from None
    _files.check_writable(path)
    return extension


def _axes(names: Sequence[str], path: _files.PathLike, row_height: float = 0.3) -> Any:
    check(path)
    if not 0 < len(names) <= MOST_ROWS:
        raise ValueError(f"a plot takes 1 to {MOST_ROWS} rows, and there are {len(names)}")
    from matplotlib.figure import Figure

    height = min(1.3 + row_height * len(names), _TALLEST)
    axes = Figure(figsize=(9, height), layout="constrained").subplots()
    labels = [n if len(n) <= 56 else f"{n[:27]}..{n[-27:]}" for n in map(printable, names)]
    axes.set_yticks(range(len(names)), labels, parse_math=False, fontsize=9)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="x", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _scale(axes: Any, values: list[float], label: Any) -> None:
    from matplotlib import ticker

    if min(values) > 0 and (spread := max(values) / min(values)) > 10:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if spread < 300 else (1,)))
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.xaxis.set_major_formatter(lambda value, _: label(value))


def save(axes: Any, path: _files.PathLike) -> None:
    """Write the figure that these axes are in, atomically."""
    axes.figure.savefig(image := io.BytesIO(), format=check(path), dpi=100)
    _files.write(path, image.getvalue())


def _strip(
    axes: Any, samples: Sequence[float], at: float, reach: float, colour: str
) -> list[float]:
    """Draw samples as dots within `reach` of a height. Return the quartiles, then the extremes."""
    ordered, rng = sorted(samples), random.Random(at)
    dots = ordered[:: math.ceil(len(ordered) / _MOST_DOTS)]
    low, middle, high = (
        statistics.quantiles(ordered, method="inclusive") if ordered[1:] else ordered * 3
    )
    heights = [at + rng.uniform(-reach, reach) for _ in dots]
    axes.scatter(dots, heights, s=8, alpha=0.35, color=colour, linewidths=0)
    return [low, middle, high, dots[0], dots[-1]]


def distributions(series: Series, path: _files.PathLike) -> None:
    if isinstance(series, Grouped):
        _grouped(series, path)
        return
    axes, drawn = _axes([name for name, _ in series], path), []
    for row, (_, samples) in enumerate(series):
        low, middle, high, *ends = _strip(axes, samples, row, 0.25, _COLOURS["same"])
        axes.plot([low, high], [row, row], color="black", linewidth=2)
        axes.plot([middle], [row], "|", color="black", markersize=14)
        drawn += ends
    _scale(axes, drawn, duration)
    axes.set_xlabel(_TIME_LABEL)
    save(axes, path)


def _grouped(series: Grouped, path: _files.PathLike) -> None:
    from matplotlib.lines import Line2D

    groups: dict[str, dict[str, list[Distribution]]] = {}
    for each in series.distributions:
        groups.setdefault(each.group, {}).setdefault(each.row, []).append(each)
    rows = [row for group in groups.values() for row in group.items()]
    keys = list(dict.fromkeys(each.key for each in series.distributions))
    colours = dict(zip(dict.fromkeys([*series.keys, *keys]), itertools.cycle(PALETTE)))
    axes = _axes([label for label, _ in rows], path, 0.14 * (len(keys) + 1))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    edges = list(itertools.accumulate(map(len, groups.values()), initial=-0.5))
    for top, bottom in zip(edges[1::2], edges[2::2], strict=False):
        axes.axhspan(top, bottom, color="black", alpha=0.06, linewidth=0)
    pitch, drawn = 1 / (len(keys) + 1), []
    for row, (_, distributions) in enumerate(rows):
        for each in distributions:
            at, colour = row - 0.5 + pitch * (keys.index(each.key) + 1), colours[each.key]
            low, middle, high, *ends = _strip(axes, each.samples, at, 0.3 * pitch, colour)
            axes.plot([low, high], [at, at], color=colour, linewidth=2)
            axes.plot([middle], [at], "o", color=colour, markeredgecolor="black", markersize=6)
            if each.remark:
                beside = {"xytext": (7, 0), "textcoords": "offset points", "va": "center"}
                axes.annotate(each.remark, (high, at), fontsize=8, in_layout=False, **beside)
            drawn += ends
    _scale(axes, drawn, duration)
    axes.tick_params(axis="x", labeltop=len(rows) > 12)
    caption = textwrap.wrap(series.caption, 80)
    axes.set_xlabel("\n".join([_TIME_LABEL, *caption]), fontsize=9)
    axes.figure.set_figheight(axes.figure.get_figheight() + 0.15 * len(caption))
    handles = [Line2D([], [], marker="o", color=colours[key]) for key in keys]
    place = {"loc": "outside upper center", "ncols": 5, "frameon": False}
    for text in axes.figure.legend(handles, list(map(printable, keys)), **place).get_texts():
        text.set_parse_math(False)
    save(axes, path)


def ratios(
    rows: Sequence[tuple[str, float, tuple[float, float], str, float]],
    path: _files.PathLike,
) -> None:
    """Each row is a name, a ratio, its interval, its outcome and its threshold."""
    axes = _axes([row[0] for row in rows], path)
    drawn = []
    axes.axvline(1, color="black", linewidth=0.8)
    unlabelled = set(_COLOURS)
    for row, (_, ratio, interval, outcome, threshold) in enumerate(rows):
        band = [1 / (1 + threshold), 1 + threshold]
        axes.fill_between(band, row - 0.5, row + 0.5, color="#000000", alpha=0.07, linewidth=0)
        label = outcome if outcome in unlabelled else None
        unlabelled.discard(outcome)
        ends = list(interval) if interval[1] < math.inf else [ratio, ratio]
        axes.plot(ends, [row, row], color=_COLOURS[outcome], linewidth=2)
        axes.plot([ratio], [row], "o", color=_COLOURS[outcome], label=label)
        drawn += ends + band
    _scale(axes, drawn, lambda value: f"{value:.3g}x")
    axes.set_xlabel("new time over old; the band is the threshold")
    axes.figure.legend(loc="outside upper center", ncols=4, frameon=False)
    save(axes, path)
