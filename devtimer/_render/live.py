"""One screen of `devtimer top`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from .._analysis import overview
from .._analysis.overview import Glance
from .._analysis.summary import Summary
from .._records import OUTSIDE
from .._text import duration, long_duration, rate
from . import tables, terminal

_LEVELS = "▁▂▃▄▅▆▇█"
_SPARKS, _BAR = 48, 20
_STEADY = 0.1
_MOST_PHASES, _MOST_NOTES = 8, 3


def _figure(seconds: float | None) -> str:
    return "-" if seconds is None else duration(seconds)


def _age(seconds: float) -> str:
    return f"{max(0.0, seconds):.0f} s" if seconds < 600 else long_duration(seconds)


def _trend(summary: Summary, can_draw: bool) -> Iterator[terminal.Part]:
    leader = overview.leader(summary.processes)
    if leader is None:
        yield "No step has been timed yet."
        return
    recent, before = overview.recent_and_before(leader)
    words = f"Step {recent.step + recent.steps - 1}: {duration(recent.seconds)} a step lately"
    if before is not None and before.seconds:
        change = recent.seconds / before.seconds - 1
        trend = f"{abs(change):.0%} {'longer' if change > 0 else 'shorter'} than"
        words += f", {trend if abs(change) > _STEADY else 'about as'} before"
    rates = [f"{rate(n, '').replace(' ', '')} {name}/s" for name, n in recent.rates.items()]
    whose = f" on rank {leader.rank}" * summary.has_several_ranks
    yield terminal.text(words + (f"; {', '.join(rates)}{whose}." if rates else "."), "bold")
    lengths = [period.seconds for period in overview.periods(leader)]
    width = -(-len(lengths) // _SPARKS)
    parts = [lengths[at : at + width] for at in range(0, len(lengths), width)]
    means = [sum(part) / len(part) for part in parts]
    if can_draw and max(means):
        sparks = "".join(_LEVELS[round(7 * each / max(means))] for each in means)
        yield f"{sparks} whole run, up to {duration(max(means))}"
    shares = summary.outermost_shares()
    kept = sorted(shares, key=lambda name: -shares[name])[:_MOST_PHASES]
    mark = " ~" * any(process.untimed_steps for process in summary.processes)
    rows = [
        [
            "phase" + mark,
            f"lately{whose}",
            f"whole run{', all ranks' * bool(whose)}",
            "share",
            " " * _BAR,
        ]
    ]
    for name in sorted((name for name in shares if name in kept), key=OUTSIDE.__eq__):
        bar = (("█" if can_draw else "#") * round(_BAR * shares[name])).ljust(_BAR)
        whole = shares[name] * (summary.diagnosis.step or 0.0)
        rows.append(
            [name, _figure(recent.cost.get(name)), _figure(whole), f"{shares[name]:.0%}", bar]
        )
    yield from ("", terminal.Grid(rows))


def _ranks(
    summary: Summary, ages: Mapping[int, float], now: float, room: int | None
) -> Iterator[terminal.Part]:
    glances = summary.glances(now)
    named = {each.rank for each in summary.ranks.stragglers}
    culprits = {each.rank for each in (summary.hang.culprits if summary.hang else ())}

    def urgency(each: Glance) -> tuple[object, ...]:
        is_unusual = each.state not in ("running", "finished", "waiting")
        return each.rank in culprits, is_unusual, each.rank in named, each.own or 0.0

    shown = glances if room is None else sorted(sorted(glances, key=urgency)[-max(room, 3) :])
    rows = [["rank", "state", "steps", "lately", "own work", "waits", "file's age"]]
    for each in shown:
        state = "silent" if each.state == "dead" and each.rank not in culprits else each.state
        rows.append(
            [
                str(each.rank) + " (late)" * (each.rank in named),
                state,
                str(each.steps),
                _figure(each.recent),
                _figure(each.own),
                "-" if each.waiting is None else f"{each.waiting:.0%}",
                _age(ages[each.rank]) if each.rank in ages else "-",
            ]
        )
    yield terminal.Grid(rows)
    if rest := {each.rank for each in glances} - {each.rank for each in shown}:
        oldest = max((ages[rank] for rank in rest if rank in ages), default=0.0)
        yield f"{len(rest)} more ranks, whose oldest file is {_age(oldest)} old."


def screen(
    summary: Summary,
    ages: Mapping[int, float],
    now: float,
    problems: list[str],
    size: tuple[int, int] | None,
    can_draw: bool,
) -> list[terminal.Part]:
    """`size` is the terminal's columns and lines. Without it, every rank gets a line."""
    parts: list[terminal.Part] = [terminal.text(summary.heading or "devtimer top", "dim")]
    if summary.hang:
        parts += [terminal.text(summary.hang.text, "bold red"), ""]
    parts += [*_trend(summary, can_draw), "", summary.diagnosis.text, *summary.throughput[-1:]]
    for rows in tables.code_lines(summary.diagnosis, 1):
        parts.append(f"{rows[0][0].capitalize()}: {rows[1][0]}, {rows[1][1]} of the time.")
    findings = ("Straggler", "Imbalance", "Change", "Unseen")
    parts += [note for note in summary.notes if note.startswith(findings)][:_MOST_NOTES]
    parts += problems[:_MOST_NOTES]
    if problems[_MOST_NOTES:]:
        parts.append(f"{len(problems) - _MOST_NOTES} more files cannot be read.")
    room = None
    while size and (room := size[1] - terminal.height_of(parts, size[0]) - 3) < 3 and parts[2:]:
        parts.pop()  # in a small terminal, the ranks come before the details
    return [*parts, "", *_ranks(summary, ages, now, room)]
