"""A profile as one HTML page, which loads nothing and runs no script."""

from __future__ import annotations

from collections.abc import Iterator

from .._analysis import overview
from .._analysis.data import Process
from .._analysis.summary import Summary
from .._text import duration, rate, size
from . import charts, tables
from .formats import html_table, html_text

_MOST_ROWS, _MOST_LINES, _MOST_RATES = 1500, 12, 4


def _paragraph(text: str, kind: str = "") -> str:
    return f'<p class="{kind}">{html_text(text)}</p>' if kind else f"<p>{html_text(text)}</p>"


def _table(rows: list[list[str]], kind: str = "") -> Iterator[str]:
    yield f'<div class="scroll {kind}">{html_table(rows[: _MOST_ROWS + 1])}</div>'
    if left_out := len(rows[_MOST_ROWS + 1 :]):
        yield _paragraph(f"{left_out} more rows are left out. Use --top, --depth or CSV.", "faint")


def body(summary: Summary) -> str:
    return "\n".join(_parts(summary))


def _parts(summary: Summary) -> Iterator[str]:
    yield "<h1>devtimer profile</h1>" + _paragraph(summary.heading, "faint")
    if summary.hang:
        yield _paragraph(summary.hang.text, "lead alarm")
        for rows in tables.stacks(summary.hang):
            yield from _table(rows, "words")
    yield _paragraph(summary.diagnosis.text, "lead")
    yield from map(_paragraph, summary.throughput)
    shares = summary.outermost_shares()
    palette = charts.Palette(shares)
    if summary.lines:
        yield f"<h2>Where the {'time' if summary.outside is None else 'step'} goes</h2>"
        yield charts.share_bar(shares, palette)
        yield from _table(tables.spans_by_path(summary))
    if leader := overview.leader(summary.processes):
        yield "<h2>History</h2>"
        yield from _history(leader, palette, summary.has_several_ranks)
    if summary.has_several_ranks:
        marked = {each.rank for each in summary.ranks.stragglers}
        marked |= {each.rank for each in (summary.hang.culprits if summary.hang else ())}
        yield "<h2>Ranks</h2>"
        yield charts.rank_map(summary.glances(), marked)
        yield from _table(tables.spreads(summary)) if summary.spreads else ()
    if lines := list(tables.code_lines(summary.diagnosis, _MOST_LINES)):
        yield "<h2>Lines</h2>"
        for rows in lines:
            yield from _table(rows)
    if summary.notes:
        yield "<h2>Notes</h2>"
        yield from map(_paragraph, summary.notes)


def _history(process: Process, palette: charts.Palette, several: bool) -> Iterator[str]:
    periods, whose = overview.periods(process), f", on rank {process.rank}" * several
    ends = (periods[0].step, periods[-1].step + periods[-1].steps - 1)
    stacks = [
        (
            f"{charts.steps_in(each)}: {duration(each.seconds)}",
            [part[1:] for part in palette.parts(each.cost)],
        )
        for each in periods
    ]
    yield charts.columns(f"The time of a step{whose}.", ends, stacks, duration, 170)

    def plain(amount: float) -> str:
        return rate(amount, "").replace(" ", "")

    for name in list(periods[0].rates)[:_MOST_RATES]:
        rates = [(charts.steps_in(each), each.rates.get(name, 0.0)) for each in periods]
        stacks = [(f"{steps}: {plain(each)}", [("var(--heat)", each)]) for steps, each in rates]
        yield charts.columns(f"Throughput in {name}/s{whose}.", ends, stacks, plain, 60)
    for memory in process.memory[:2]:
        if len(memory.steps) > 1:
            points = zip(memory.steps, memory.in_use, strict=True)
            stacks = [(f"step {step}: {size(n)}", [("var(--heat)", n)]) for step, n in points]
            label = f"Memory in use on {memory.device} at the end of a step{whose}."
            yield charts.columns(label, (memory.steps[0], memory.steps[-1]), stacks, size, 60)
