"""A report's sections, in the one order that every format follows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from .._analysis.findings import Urgency
from .._analysis.shares import THE_RUN, THE_STEP
from .._analysis.summary import Summary
from . import charts, kernels, recent, tables
from .formats import Block

View = Literal["table", "markdown", "html", "top"]

_CODE_LINES = {"table": 5, "markdown": 5, "html": 12, "top": 1}
_OPERATORS = {"table": 8, "markdown": 8, "html": 25}
_ADVICE, _ADVICE_IN_TOP, _NOTES_IN_TOP = 3, 1, 6


class Section(NamedTuple):
    title: str  # only the page shows titles and drawings
    blocks: Iterable[Block]
    drawings: Iterable[str] = ()
    style: Literal["", "alarm", "lead"] = ""


def sections(summary: Summary, view: View) -> list[Section]:
    """A section may turn out to be empty. Its parts are made only as they are read."""
    title = "Where the step goes" if summary.shares.are_costs else "Where the time goes"
    return [
        Section("", _alarms(summary, view), style="alarm"),
        Section("What to change", _advice(summary, view)),
        Section("", _diagnosis(summary), style="lead"),
        Section("Lines", _code_lines(summary, view)),
        Section(title, _spans(summary, view), charts.share_bar(summary)),
        Section(
            "Operators", kernels.blocks(summary.traced, _OPERATORS[view]) if view != "top" else ()
        ),
        Section("History", recent.trend(summary) if view == "top" else (), charts.history(summary)),
        Section("Ranks", _spreads(summary, view), charts.rank_map(summary)),
        Section("Notes", _notes(summary, view)),
    ]


def _alarms(summary: Summary, view: View) -> Iterator[Block]:
    if summary.hang:
        yield summary.hang.text
        for rows in tables.stacks(summary.hang):
            if view in ("markdown", "html"):
                yield rows
            elif view == "table":  # code is too wide for a column
                yield rows[0][0]
                yield from (f"  {place}: {code}".removesuffix(": ") for place, code in rows[1:])
    yield from summary.notes(Urgency.ALARM)


def _advice(summary: Summary, view: View) -> Iterator[Block]:
    best = summary.advised.advice[: _ADVICE_IN_TOP if view == "top" else _ADVICE]
    for number, advice in enumerate(best, 1):
        whole = THE_STEP if summary.shares.are_costs and advice.kind != "startup" else THE_RUN
        yield f"{number}. Gain up to {advice.gain:.0%} of {whole} ({advice.kind}). {advice.text}"


def _diagnosis(summary: Summary) -> Iterator[Block]:
    yield summary.diagnosis.text
    if summary.run:
        yield summary.run.text(names_the_rank=summary.has_several_ranks)


def _code_lines(summary: Summary, view: View) -> Iterator[Block]:
    for rows in tables.code_lines(summary, _CODE_LINES[view]):
        (heading, whole), (place, share) = rows[:2]
        yield f"{heading.capitalize()}: {place}, {share} {whole}." if view == "top" else rows


def _spans(summary: Summary, view: View) -> Iterator[Block]:
    if summary.heading:
        yield summary.heading
    if view == "top":
        yield from recent.phases(summary)
    elif summary.lines:
        yield tables.spans_as_tree(summary) if view == "table" else tables.spans_by_path(summary)
        if summary.lines_left_out:
            yield f"Lines that the depth or the top leaves out: {summary.lines_left_out}."


def _spreads(summary: Summary, view: View) -> Iterator[Block]:
    if view != "top" and summary.spreads:
        yield tables.spreads(summary)


def _notes(summary: Summary, view: View) -> Iterator[Block]:
    if view == "top":
        yield from some_lines(summary.notes(Urgency.NOTE), _NOTES_IN_TOP, "notes")
    else:
        yield from summary.notes(Urgency.NOTE, Urgency.DETAIL)


def some_lines(lines: list[str], most: int, kind: str) -> list[str]:
    left_out = len(lines) - most
    return [*lines[:most], f"There are {left_out} more {kind}."] if left_out > 0 else lines
