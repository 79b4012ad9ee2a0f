"""The parts of `devtimer top` that hold the latest steps against the whole run."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from statistics import fmean

from .._analysis import overview
from .._analysis.summary import Summary
from .._text import duration, quantity
from .formats import Block
from .streams import Output
from .tables import figure

_LEVELS = "▁▂▃▄▅▆▇█"
_SPARKS, _BAR, _MOST_PHASES = 48, 20, 8
_STEADY = 0.1


def _can_draw() -> bool:
    return "utf" in Output(sys.stdout).encoding.lower()


def phases(summary: Summary) -> Iterator[Block]:
    leader = overview.leader(summary.job)
    if leader is None or leader.history is None:
        return
    recent, _ = overview.recent_and_before(leader.history, leader.names)
    shares, step = summary.outermost_shares(), summary.shares.step or 0.0
    kept = sorted(shares, key=lambda name: -shares[name])[:_MOST_PHASES]
    phase = "phase ~" if any(process.untimed_steps for process in summary.job) else "phase"
    whole = "all steps, all ranks" if summary.has_several_ranks else "all steps"
    rows = [[phase, f"lately{summary.on_rank(leader.rank)}", whole, "share", " " * _BAR]]
    for name, share in shares.items():
        if name in kept:
            bar = (_LEVELS[-1] if _can_draw() else "#") * round(_BAR * share)
            times = [figure(recent.cost.get(name)), figure(share * step)]
            rows.append([name, *times, f"{share:.0%}", bar.ljust(_BAR)])
    yield rows


def trend(summary: Summary) -> Iterator[Block]:
    leader = overview.leader(summary.job)
    if leader is None or leader.history is None:
        yield "No step has been timed yet."
        return
    recent, before = overview.recent_and_before(leader.history, leader.names)
    words = f"Step {recent.last_step}: {duration(recent.seconds)} a step lately"
    if before is not None and before.seconds:
        change = recent.seconds / before.seconds - 1
        trend = f"{abs(change):.0%} {'longer' if change > 0 else 'shorter'} than"
        words += f", {trend if abs(change) > _STEADY else 'about as'} before"
    if rates := [f"{quantity(each)} {name}/s" for name, each in recent.rates.items()]:
        words += f"; {', '.join(rates)}{summary.on_rank(leader.rank)}"
    yield f"{words}."
    lengths = [period.seconds for period in overview.periods(leader.history, leader.names)]
    width = -(-len(lengths) // _SPARKS)
    means = [fmean(lengths[at : at + width]) for at in range(0, len(lengths), width)]
    if _can_draw() and max(means):
        sparks = "".join(_LEVELS[round(7 * each / max(means))] for each in means)
        yield f"{sparks} all steps, up to {duration(max(means))}"
