"""Distributions and comparisons as PNG or SVG."""

from __future__ import annotations

import io
import math
import os
import random
from collections.abc import Sequence
from typing import Any

from .. import _files
from .._text import duration, printable

Series = Sequence[tuple[str, Sequence[float]]]  # a name and its samples for each row of a plot

MOST_ROWS = 1000
_MOST_DOTS = 300
_COLOURS = {"slower": "#d55e00", "faster": "#009e73", "same": "#0072b2", "inconclusive": "#888888"}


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


def _axes(names: Sequence[str], path: _files.PathLike) -> Any:
    check(path)
    if not 0 < len(names) <= MOST_ROWS:
        raise ValueError(f"a plot takes 1 to {MOST_ROWS} rows, and there are {len(names)}")
    from matplotlib.figure import Figure

    axes = Figure(figsize=(9, 1.3 + 0.3 * len(names)), layout="constrained").subplots()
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


def _save(axes: Any, path: _files.PathLike) -> None:
    axes.figure.savefig(image := io.BytesIO(), format=check(path), dpi=100)
    _files.write(path, image.getvalue())


def distributions(series: Series, path: _files.PathLike) -> None:
    axes, rng, drawn = _axes([name for name, _ in series], path), random.Random(0), []
    for row, (_, samples) in enumerate(series):
        ordered = sorted(samples)
        dots = ordered[:: math.ceil(len(ordered) / _MOST_DOTS)]
        low, middle, high = (ordered[len(ordered) * n // 4] for n in (1, 2, 3))
        heights = [row + rng.uniform(-0.25, 0.25) for _ in dots]
        axes.scatter(dots, heights, s=8, alpha=0.35, color=_COLOURS["same"], linewidths=0)
        axes.plot([low, high], [row, row], color="black", linewidth=2)
        axes.plot([middle], [row], "|", color="black", markersize=14)
        drawn += dots
    _scale(axes, drawn, duration)
    axes.set_xlabel("time of a call: samples, quartiles and median")
    _save(axes, path)


def ratios(
    rows: Sequence[tuple[str, float, tuple[float, float], str]],
    threshold: float,
    path: _files.PathLike,
) -> None:
    """Each row is a name, a ratio, its interval and its outcome."""
    axes = _axes([row[0] for row in rows], path)
    drawn = [1 / (1 + threshold), 1 + threshold]
    axes.axvspan(*drawn, color="#000000", alpha=0.07, linewidth=0)
    axes.axvline(1, color="black", linewidth=0.8)
    unlabelled = set(_COLOURS)
    for row, (_, ratio, interval, outcome) in enumerate(rows):
        label = outcome if outcome in unlabelled else None
        unlabelled.discard(outcome)
        ends = list(interval) if interval[1] < math.inf else [ratio, ratio]
        axes.plot(ends, [row, row], color=_COLOURS[outcome], linewidth=2)
        axes.plot([ratio], [row], "o", color=_COLOURS[outcome], label=label)
        drawn += ends
    _scale(axes, drawn, lambda value: f"{value:.3g}x")
    axes.set_xlabel("new time over old; the band is the threshold")
    axes.figure.legend(loc="outside upper center", ncols=4, frameon=False)
    _save(axes, path)
