"""The run over time, and each rank's status, for the views that draw them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from .data import Process
from .hangs import Hang, latest_of_each_rank, state_of
from .paths import Names, names_in
from .steps import Bins, Steps

_MOST_BINS = 96
_RECENT_WINDOWS = 20


class Period(NamedTuple):
    """Some consecutive steps of one rank. Times are seconds a step."""

    step: int  # the number of the first
    steps: int
    seconds: float
    cost: dict[str, float]  # by outermost span
    rates: dict[str, float]

    @property
    def last_step(self) -> int:
        return self.step + self.steps - 1


class RankStatus(NamedTuple):
    rank: int
    state: str
    steps: int
    recent: float | None = None  # seconds a step, lately
    own: float | None = None  # seconds a step over the run, without the waits for other ranks
    waiting: float | None = None  # the share of the step in those waits


def _period(steps: Steps, cut: slice, names: Names) -> Period:
    count, seconds = sum(steps.counts[cut]), sum(steps.seconds[cut])
    cost: dict[str, float] = defaultdict(float)
    for path, column in steps.window_cost.items():
        cost[names_in(path, names)[0]] += sum(column[cut])
    scale = seconds / count / (sum(cost.values()) or 1.0)  # a sample's costs need not add up
    cost = {name: scale * each for name, each in cost.items()}
    rates = {name: sum(each[cut]) / seconds for name, each in steps.amounts.items() if seconds}
    return Period(steps.numbers[cut][0], count, seconds / count, cost, rates)


def leader(processes: list[Process]) -> Process | None:
    """The process whose history stands for the job's: the lowest rank's latest."""
    with_history = latest_of_each_rank(each for each in processes if each.history)
    return next(iter(with_history.values()), None)


def periods(steps: Steps, names: Names) -> list[Period]:
    """The whole history, in periods of equal length but for the first and the last."""
    return [_period(steps, cut, names) for cut in Bins(steps, steps.even_edges(_MOST_BINS)).cuts]


def _recent(steps: Steps) -> slice:
    windows = len(steps.counts)
    return slice(windows - max(1, min(_RECENT_WINDOWS, windows // 2)), windows)


def recent_and_before(steps: Steps, names: Names) -> tuple[Period, Period | None]:
    recent = _recent(steps)
    before = _period(steps, slice(recent.start), names) if recent.start else None
    return _period(steps, recent, names), before


def statuses(
    processes: list[Process], waits: Collection[str], hang: Hang | None, now: float | None
) -> list[RankStatus]:
    latest = latest_of_each_rank(processes)
    now = now or max((process.saved_at for process in latest.values()), default=0.0)
    states = {rank: state_of(process, now).state for rank, process in latest.items()}
    states |= {each.rank: each.state for each in (hang.ranks if hang else ())}
    found = []
    for rank, state in sorted(states.items()):
        process = latest.get(rank, Process({}))
        steps = process.history
        if steps is None or not (whole := sum(steps.cost.values())):
            found.append(RankStatus(rank, state, process.steps))
            continue
        waiting = min(1.0, sum(each for path, each in steps.cost.items() if path in waits) / whole)
        recent = sum(steps.seconds[_recent(steps)]) / sum(steps.counts[_recent(steps)])
        own = steps.mean * (1 - waiting)
        found.append(RankStatus(rank, state, process.steps, recent, own, waiting))
    return found
