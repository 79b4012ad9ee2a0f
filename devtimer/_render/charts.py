"""The drawings of the HTML page. They are plain elements and SVG, and need no script."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from .._analysis import overview
from .._analysis.summary import Summary
from .._records import OUTSIDE
from .._text import duration, quantity, size
from .formats import html_attribute, html_text

_COLOURS, _MOST_RATES, _MOST_DEVICES = 6, 4, 2
_REST = "other spans"
_NUMBERED_RANKS = 64
_FULL_HEAT = 0.25  # of the middle rank's work; a smaller difference must not look large


class _Palette:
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


def share_bar(summary: Summary) -> Iterator[str]:
    shares = summary.outermost_shares()
    parts = _Palette(shares).parts(shares)
    bar = "".join(
        f'<span style="flex:{share:.4f};background:{colour}" title="{html_attribute(name)}"></span>'
        for name, colour, share in parts
    )
    key = "".join(
        f'<span><i style="background:{colour}"></i>{html_text(name)} {share:.0%}</span>'
        for name, colour, share in parts
    )
    if parts:
        yield f'<div class="bar">{bar}</div><div class="key">{key}</div>'


def _columns(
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
    cut = f" Columns above {unit(top)} are cut off." if top < totals[-1] else ""
    return (
        f'<p class="faint">{html_text(label + cut)}</p><div class="chart">'
        f'<div class="y faint"><span>{html_text(unit(top))}</span><span>0</span></div>'
        f'<svg viewBox="0 0 {len(stacks)} 1" preserveAspectRatio="none" style="height:{height}px" '
        f'role="img" aria-label="{html_attribute(label)}">{"".join(shapes)}</svg>'
        f'<div class="x faint"><span>step {ends[0]}</span><span>step {ends[1]}</span></div></div>'
    )


def _steps_in(period: overview.Period) -> str:
    first, last = period.step, period.last_step
    return f"steps {first} to {last}" if last > first else f"step {first}"


def history(summary: Summary) -> Iterator[str]:
    process = overview.leader(summary.job)
    if process is None or process.history is None:
        return
    periods, whose = overview.periods(process.history, process.names), summary.on_rank(process.rank)
    palette = _Palette(summary.outermost_shares())
    stacks = [
        (f"{_steps_in(p)}: {duration(p.seconds)}", [part[1:] for part in palette.parts(p.cost)])
        for p in periods
    ]
    ends = (periods[0].step, periods[-1].last_step)
    yield _columns(f"The time of a step{whose}.", ends, stacks, duration, 170)
    if len(periods) > 2 and periods[-1].steps < periods[-2].steps:
        periods.pop()  # a program that counts every few steps may not have counted these yet
    for name in list(periods[0].rates)[:_MOST_RATES]:
        rates = [(_steps_in(each), each.rates.get(name, 0.0)) for each in periods]
        stacks = [(f"{steps}: {quantity(each)}", [("var(--heat)", each)]) for steps, each in rates]
        ends = (periods[0].step, periods[-1].last_step)
        yield _columns(f"Throughput in {name}/s{whose}.", ends, stacks, quantity, 60)
    for memory in process.memory[:_MOST_DEVICES]:
        if len(memory.steps) > 1:
            points = zip(memory.steps, memory.in_use, strict=True)
            stacks = [(f"step {step}: {size(n)}", [("var(--heat)", n)]) for step, n in points]
            label = f"Memory in use on {memory.device} at the end of a step{whose}."
            yield _columns(label, (memory.steps[0], memory.steps[-1]), stacks, size, 60)


def rank_map(summary: Summary) -> Iterator[str]:
    if not summary.has_several_ranks:
        return
    statuses, marked = summary.statuses(), summary.late_ranks | summary.hung_ranks
    known = sorted(each.own for each in statuses if each.own is not None) or [0.0]
    reach = max(known[-1] - known[0], _FULL_HEAT * known[len(known) // 2]) or 1.0
    is_numbered = len(statuses) <= _NUMBERED_RANKS
    cells = []
    for each in statuses:
        heat = 0.0 if each.own is None else 0.12 + 0.5 * (each.own - known[0]) / reach
        caption = f"rank {each.rank}: {each.state}, {each.steps} steps"
        if each.own is not None:
            caption += f", own work {duration(each.own)} a step, waits for {each.waiting:.0%}"
        late = ' class="late"' if each.rank in marked else ""
        number = each.rank if is_numbered else ""
        cells.append(f'<b{late} style="--part:{heat:.0%}" title="{caption}">{number}</b>')
    legend = (
        f"A stronger colour means more of the rank's own work in a step, from {duration(known[0])} "
        f"to {duration(known[-1])}. Ranks that the report names have a red outline."
    )
    width = "2.4rem" if is_numbered else "0.9rem"
    grid = f'<div class="map" style="--cell:{width}">{"".join(cells)}</div>'
    yield f'<p class="faint">{legend}</p>{grid}'
