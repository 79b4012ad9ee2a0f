"""One process's steps, as plain data: where their time went, in all and over the run."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import add

from .._records import OUTSIDE, OVERFLOW


@dataclass
class SlowStep:
    step: int
    seconds: float
    cost: dict[str, float]
    collecting: float  # seconds in the garbage collector
    compiles: int


@dataclass
class Steps:
    """The first step is left out. Each second belongs to one path, and not to its parents too.

    A path's *cost* is the time by which it put off the end of its step. Its *own* time is what its
    own clock read, whether or not other work hid it.
    """

    # Seconds by path, over all the steps.
    cost: dict[str, float]
    host: dict[str, float]
    outlasting: dict[str, float]  # host time behind a backlog, which the span then outlasted
    behind: int  # how many steps ended with the device over a whole step behind the host
    # One item for each window of steps, oldest first.
    places: list[int]  # of its first step, counted from the start of the profile
    numbers: list[int]  # the program's number for that step
    counts: list[int]
    seconds: list[float]
    window_cost: dict[str, array[float]]
    window_own: dict[str, array[float]]
    slowest: list[SlowStep]
    # These too have an item for each window.
    timed: list[int] = field(default_factory=list)  # its timed steps; empty if all were timed
    amounts: dict[str, list[float]] = field(default_factory=dict)  # what the program counted

    @property
    def count(self) -> int:
        return sum(self.counts)

    @property
    def mean(self) -> float:
        return sum(self.seconds) / self.count

    def cuts_at(self, edges: Sequence[int]) -> list[slice]:
        """The windows from each of these places to the next."""
        return [slice(*ends) for ends in pairwise(bisect_left(self.places, e) for e in edges)]

    def narrowed(self, values: int, keep: Collection[str]) -> Steps:
        """A copy with about this many values in its windows. The lightest paths share a column."""
        most = max(8, values // (2 * len(self.places)))
        if len(self.window_cost) <= most:
            return self
        by_weight = sorted(self.window_own, key=lambda path: -sum(self.window_own[path]))
        kept = {*by_weight[:most], *keep, OUTSIDE} - {OVERFLOW}

        def narrow(columns: dict[str, array[float]]) -> dict[str, array[float]]:
            rest = summed((v for p, v in columns.items() if p not in kept), len(self.places))
            return {p: v for p, v in columns.items() if p in kept} | {OVERFLOW: array("f", rest)}

        return replace(
            self, window_cost=narrow(self.window_cost), window_own=narrow(self.window_own)
        )


def summed(columns: Iterable[Sequence[float]], length: int) -> list[float]:
    total = [0.0] * length
    for column in columns:
        total = list(map(add, total, column))
    return total
