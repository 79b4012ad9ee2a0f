"""One screen of `devtimer top`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from .._analysis.overview import RankStatus
from .._analysis.summary import Summary
from .._text import long_duration
from . import report, terminal
from .sections import some_lines
from .tables import figure

_FEWEST_RANKS, _MOST_PROBLEMS = 3, 3


def _age(seconds: float) -> str:
    return f"{max(0.0, seconds):.0f} s" if seconds < 600 else long_duration(seconds)


def _ranks(
    summary: Summary, ages: Mapping[int, float], now: float, room: int | None
) -> Iterator[terminal.Part]:
    statuses, late, hung = summary.statuses(now), summary.late_ranks, summary.hung_ranks

    def urgency(each: RankStatus) -> tuple[object, ...]:
        is_unusual = each.state not in ("running", "finished", "waiting")
        return each.rank in hung, is_unusual, each.rank in late, each.own or 0.0

    shown = statuses if room is None else sorted(sorted(statuses, key=urgency)[-room:])
    rows = [["rank", "state", "steps", "lately", "own work", "waits", "file's age"]]
    for rank, state, steps, recent, own, waiting in shown:
        name = f"{rank} (late)" if rank in late else str(rank)
        word = "silent" if state == "dead" and rank not in hung else state
        waits = "-" if waiting is None else f"{waiting:.0%}"
        age = _age(ages[rank]) if rank in ages else "-"
        rows.append([name, word, str(steps), figure(recent), figure(own), waits, age])
    yield terminal.Grid(rows)
    if rest := {each.rank for each in statuses} - {each.rank for each in shown}:
        oldest = max((ages[rank] for rank in rest if rank in ages), default=0.0)
        yield f"{len(rest)} more ranks, whose oldest file is {_age(oldest)} old."


def screen(
    summary: Summary,
    ages: Mapping[int, float],
    now: float,
    problems: list[str],
    size: tuple[int, int] | None,
) -> list[terminal.Part]:
    """`size` is the terminal's columns and lines. Without it, every rank gets a line."""
    parts = list(report.terminal_parts(summary, "top"))
    parts += some_lines(problems, _MOST_PROBLEMS, "files that cannot be read")
    if size is None:
        return [*parts, "", *_ranks(summary, ages, now, None)]

    def room() -> int:
        return size[1] - terminal.height_of(parts, size[0]) - 3

    needed = min(_FEWEST_RANKS, len(summary.statuses(now)))
    if room() < needed:
        parts = [part for part in parts if part != ""]
    while room() < needed and len(parts) > 1:
        parts.pop()  # in a small terminal, the ranks come before the details
    return [*parts, "", *_ranks(summary, ages, now, max(room(), _FEWEST_RANKS))]
