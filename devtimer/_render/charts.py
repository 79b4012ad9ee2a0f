"""The drawings of the HTML page. They are plain elements and SVG, and need no script."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from .._analysis.overview import Glance, Period
from .._records import OUTSIDE
from .._text import duration
from .formats import html_attribute, html_text

_COLOURS = 6
_REST = "other spans"
_NUMBERED_RANKS = 64
_FULL_HEAT = 0.25  # of the middle rank's work; a smaller difference must not look large


class Palette:
    """The costliest outermost spans get a colour each, and the others share one."""

    def __init__(self, shares: Mapping[str, float]) -> None:
        spans = sorted(shares.keys() - {OUTSIDE}, key=lambda name: (-shares[name], name))
        chosen = [name for name in shares if name in spans[:_COLOURS]]
        self._colours = {name: f"var(--c{number})" for number, name in enumerate(chosen)}
        self._colours[OUTSIDE] = "var(--rest)"

    def parts(self, amounts: Mapping[str, float]) -> list[tuple[str, str, float]]:
        """Each part's name, colour and amount."""
        rest = sum(each for name, each in amounts.items() if name not in self._colours)
        parts = [(name, colour, amounts.get(name, 0.0)) for name, colour in self._colours.items()]
        return [part for part in [*parts, (_REST, "var(--faint)", rest)] if part[2] > 0]


def share_bar(shares: Mapping[str, float], palette: Palette) -> str:
    parts = palette.parts(shares)
    bar = "".join(
        f'<span style="flex:{share:.4f};background:{colour}" title="{html_attribute(name)}"></span>'
        for name, colour, share in parts
    )
    key = "".join(
        f'<span><i style="background:{colour}"></i>{html_text(name)} {share:.0%}</span>'
        for name, colour, share in parts
    )
    return f'<div class="bar">{bar}</div><div class="key">{key}</div>'


def columns(
    label: str,
    ends: tuple[int, int],
    stacks: Sequence[tuple[str, Sequence[tuple[str, float]]]],
    unit: Callable[[float], str],
    height: int,
) -> str:
    """A stack is a caption, and its parts' colours and amounts. `ends` are the outer steps."""
    totals = sorted(sum(amount for _, amount in parts) for _, parts in stacks)
    top = min(totals[-1], 3 * totals[len(totals) * 9 // 10]) or totals[-1] or 1.0
    shapes = []
    for at, (caption, parts) in enumerate(stacks):
        level, rectangles = 0.0, ""
        for colour, amount in parts:
            level += amount / top
            place = f'x="{at + 0.06}" y="{1 - level:.4f}" width="0.88" height="{amount / top:.4f}"'
            rectangles += f'<rect {place} fill="{colour}"/>'
        shapes.append(f"<g><title>{html_attribute(caption)}</title>{rectangles}</g>")
    cut = f" Columns above {unit(top)} are cut off." * (top < totals[-1])
    return (
        f'<p class="faint">{html_text(label + cut)}</p><div class="chart">'
        f'<div class="y faint"><span>{html_text(unit(top))}</span><span>0</span></div>'
        f'<svg viewBox="0 0 {len(stacks)} 1" preserveAspectRatio="none" style="height:{height}px" '
        f'role="img" aria-label="{html_attribute(label)}">{"".join(shapes)}</svg>'
        f'<div class="x faint"><span>step {ends[0]}</span><span>step {ends[1]}</span></div></div>'
    )


def steps_in(period: Period) -> str:
    last = period.step + period.steps - 1
    return f"steps {period.step} to {last}" if period.steps > 1 else f"step {period.step}"


def rank_map(glances: list[Glance], marked: Collection[int]) -> str:
    known = sorted(each.own for each in glances if each.own is not None) or [0.0]
    reach = max(known[-1] - known[0], _FULL_HEAT * known[len(known) // 2]) or 1.0
    is_numbered = len(glances) <= _NUMBERED_RANKS
    cells = []
    for each in glances:
        heat = 0.0 if each.own is None else 0.12 + 0.5 * (each.own - known[0]) / reach
        caption = f"rank {each.rank}: {each.state}, {each.steps} steps"
        if each.own is not None:
            caption += f", own work {duration(each.own)} a step, waits for {each.waiting:.0%}"
        late = ' class="late"' * (each.rank in marked)
        number = each.rank if is_numbered else ""
        cells.append(f'<b{late} style="--part:{heat:.0%}" title="{caption}">{number}</b>')
    legend = (
        f"A stronger colour means more of the rank's own work in a step, from {duration(known[0])} "
        f"to {duration(known[-1])}. Ranks that the report names have a red outline."
    )
    size = "2.4rem" if is_numbered else "0.9rem"
    grid = f'<div class="map" style="--cell:{size}">{"".join(cells)}</div>'
    return f'<p class="faint">{legend}</p>{grid}'
