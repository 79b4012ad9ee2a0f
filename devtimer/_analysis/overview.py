"""The run over time, and each rank at a glance, for the views that draw them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from .data import Process
from .hangs import Hang, latest_of_each_rank, state_of
from .paths import Names, names_in
from .steps import Steps

_MOST_BINS = 96
_RECENT_WINDOWS = 20


class Period(NamedTuple):
    """Some consecutive steps of one rank. Times are seconds a step."""

    step: int  # the number of the first
    steps: int
    seconds: float
    cost: dict[str, float]  # by outermost span
    rates: dict[str, float]


class Glance(NamedTuple):
    rank: int
    state: str
    steps: int
    recent: float | None  # seconds a step, lately
    own: float | None  # seconds a step over the run, without the waits for other ranks
    waiting: float | None  # the share of the step in those waits


def _period(steps: Steps, cut: slice, names: Names) -> Period:
    count, seconds = sum(steps.counts[cut]), sum(steps.seconds[cut])
    cost: dict[str, float] = defaultdict(float)
    for path, column in steps.window_cost.items():
        cost[names_in(path, names)[0]] += sum(column[cut]) / count
    rates = {name: sum(each[cut]) / seconds for name, each in steps.amounts.items() if seconds}
    return Period(steps.numbers[cut][0], count, seconds / count, dict(cost), rates)


def leader(processes: list[Process]) -> Process | None:
    """The process whose history stands for the job's: the lowest rank's latest."""
    with_history = latest_of_each_rank(each for each in processes if each.history)
    return next(iter(with_history.values()), None)


def periods(process: Process) -> list[Period]:
    """The whole history, in periods of equal length but for the last."""
    steps = process.history
    assert steps is not None
    end = steps.places[-1] + steps.counts[-1]
    width = 1 << (max(*steps.counts, math.ceil(end / _MOST_BINS)) - 1).bit_length()
    cuts = steps.cuts_at(range(0, end + width, width))
    return [_period(steps, cut, process.names) for cut in cuts if cut.start < cut.stop]


def recent_and_before(process: Process) -> tuple[Period, Period | None]:
    steps = process.history
    assert steps is not None
    windows = len(steps.counts)
    edge = windows - max(1, min(_RECENT_WINDOWS, windows // 2))
    before = _period(steps, slice(edge), process.names) if edge else None
    return _period(steps, slice(edge, windows), process.names), before


def glances(
    processes: list[Process], waits: Collection[str], hang: Hang | None, now: float | None = None
) -> list[Glance]:
    latest = latest_of_each_rank(processes)
    now = now or max((process.saved_at for process in latest.values()), default=0.0)
    states = {rank: state_of(process, now).state for rank, process in latest.items()}
    states |= {each.rank: each.state for each in (hang.ranks if hang else ())}
    found = []
    for rank, state in sorted(states.items()):
        process = latest.get(rank)
        steps = process.history if process else None
        if process is None or steps is None or not (whole := sum(steps.seconds)):
            found.append(Glance(rank, state, process.steps if process else 0, None, None, None))
            continue
        waiting = min(1.0, sum(each for path, each in steps.cost.items() if path in waits) / whole)
        lately = slice(-max(1, min(_RECENT_WINDOWS, len(steps.counts) // 2)), None)
        recent = sum(steps.seconds[lately]) / sum(steps.counts[lately])
        found.append(
            Glance(rank, state, process.steps, recent, steps.mean * (1 - waiting), waiting)
        )
    return found
