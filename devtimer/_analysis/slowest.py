"""The slowest steps, and the span that made each one slow."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from statistics import median
from typing import NamedTuple

from .._records import OUTSIDE, UNTIMED
from .data import Process
from .steps import SlowStep, Steps

_MOST = 10
_NEIGHBOURS, _FEWEST_NEIGHBOURS = 9, 5  # windows on each side of a step


class Outlier(NamedTuple):
    """One of the slowest steps, against the steps around it."""

    step: int
    seconds: float
    usual: float
    rank: int
    path: str  # the one that took the most beyond its usual time
    excess: float
    collecting: float  # seconds in the garbage collector
    compiles: int


def find(processes: list[Process], waits: Collection[str]) -> list[Outlier]:
    """A step that one rank slows is slow on all. The rank that was not waiting is the one named."""
    histories = [(process.rank, process.history) for process in processes if process.history]
    slow = [(each, rank, steps) for rank, steps in histories for each in steps.slowest]
    slow.sort(key=lambda item: -item[0].seconds)
    found = []
    for number in list(dict.fromkeys(each.step for each, _, _ in slow))[:_MOST]:
        outliers = (_outlier(*item) for item in slow if item[0].step == number)
        found.append(max(outliers, key=lambda each: (each.path not in waits, each.excess)))
    return sorted(found, key=lambda each: -each.seconds)


def _outlier(slow: SlowStep, rank: int, steps: Steps) -> Outlier:
    def level(seconds: Sequence[float], windows: Sequence[int]) -> float:
        return median(seconds[at] / steps.counts[at] for at in windows)

    # The slower side counts, or a step at a change of speed would stand out from the other.
    around = max(_sides(slow, steps), key=lambda side: level(steps.seconds, side))
    usual = level(steps.seconds, around)
    columns = {**steps.window_cost, UNTIMED: steps.seconds}  # which holds a step's usual work too
    excess = {
        path: seconds - level(columns[path], around) if path in columns else seconds
        for path, seconds in slow.cost.items()
    }
    path = max(excess, key=excess.__getitem__, default=OUTSIDE)
    extra = max(0.0, excess.get(path, 0.0))
    return Outlier(
        slow.step, slow.seconds, usual, rank, path, extra, slow.collecting, slow.compiles
    )


def _sides(slow: SlowStep, steps: Steps) -> list[Sequence[int]]:
    """The windows just before the step's, and those just after. In a short run it is all."""
    windows = range(len(steps.counts))
    # A program's numbers may start again, so several windows can have the step's.
    holding = (at for at in windows if 0 <= slow.step - steps.numbers[at] < steps.counts[at])
    at = max(holding, key=lambda at: steps.seconds[at] / steps.counts[at], default=None)
    sides = [] if at is None else [windows[:at][-_NEIGHBOURS:], windows[at + 1 :][:_NEIGHBOURS]]
    return [side for side in sides if len(side) >= _FEWEST_NEIGHBOURS] or [windows]
