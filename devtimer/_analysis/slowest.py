"""The slowest steps, and the span that made each one slow."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from .._records import OUTSIDE, UNTIMED
from .data import Process

_MOST = 10


class Slow(NamedTuple):
    step: int
    seconds: float
    rank: int
    path: str  # the one that took the most beyond its mean
    excess: float
    collecting: float  # seconds in the garbage collector
    compiles: int


def find(processes: list[Process], waits: Collection[str]) -> list[Slow]:
    """A step that one rank slows is slow on all. The rank that was not waiting is the one named."""
    by_step: dict[int, Slow] = {}

    def weight(slow: Slow) -> tuple[bool, float]:
        return slow.path not in waits, slow.excess

    for process in processes:
        if (steps := process.history) is None:
            continue
        count = steps.count
        means = {path: sum(column) / count for path, column in steps.window_cost.items()}
        means[UNTIMED] = steps.mean  # such a step's usual work is under that name too
        for each in steps.slowest:
            excess = {path: seconds - means.get(path, 0.0) for path, seconds in each.cost.items()}
            path = max(excess, key=excess.__getitem__, default=OUTSIDE)
            slow = Slow(
                each.step,
                each.seconds,
                process.rank,
                path,
                max(0.0, excess.get(path, 0.0)),
                each.collecting,
                each.compiles,
            )
            by_step[slow.step] = max(by_step.get(slow.step, slow), slow, key=weight)
    return sorted(by_step.values(), key=lambda slow: -slow.seconds)[:_MOST]
