"""One process's steps, as plain data: where their time went, in all and over the run."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import truediv
from typing import TypeAlias

from .._records import OUTSIDE, OVERFLOW
from .._statistics import Added, Amount, Count, Seconds

Column: TypeAlias = "array[float]"  # 32-bit seconds, one for each window


@dataclass
class SlowStep:
    step: int
    seconds: Seconds
    cost: dict[str, Seconds]
    collecting: Seconds  # seconds in the garbage collector
    compiles: int


@dataclass
class Steps:
    """The first step is left out. Each second belongs to one path, and not to its parents too.

    A path's *cost* is the time by which it put off the end of its step. Its *own* time is what its
    own clock read, whether or not other work hid it.
    """

    # Seconds by path, over all the steps.
    cost: dict[str, Seconds]
    host: dict[str, Seconds]
    outlasting: dict[str, Seconds]  # host time behind a backlog, which the span then outlasted
    behind: Count  # how many steps ended with the device over a whole step behind the host
    # One item for each window of steps, oldest first.
    places: list[Count]  # of its first step, counted from the start of the profile
    numbers: list[int]  # the program's number for that step
    counts: list[Count]
    seconds: list[Seconds]
    window_cost: dict[str, Column]
    window_own: dict[str, Column]
    slowest: list[SlowStep]
    # These too have an item for each window.
    timed: Added[list[Count]] = field(default_factory=list)  # its timed steps; empty if all were
    amounts: Added[dict[str, list[Amount]]] = field(default_factory=dict)  # what was counted
    compiles: Added[Count] = 0  # in all the steps

    @property
    def count(self) -> int:
        return sum(self.counts)

    @property
    def mean(self) -> float:
        return sum(self.seconds) / self.count

    @property
    def end(self) -> int:
        """The place after the last step."""
        return self.places[-1] + self.counts[-1]

    def even_edges(self, most: int) -> range:
        """The edges of about so many bins at most, which cut no window. The last may be short."""
        least = max(*self.counts, math.ceil((self.end - self.places[0]) / most))
        width = 1 << (least - 1).bit_length()
        return range(self.places[0] // width * width, self.end + width, width)

    def narrowed(self, values: int, keep: Collection[str]) -> Steps:
        """A copy with about this many values in its windows. The lightest paths share a column."""
        most = max(8, values // (2 * len(self.places)))
        if len(self.window_cost) <= most:
            return self
        by_weight = sorted(self.window_own, key=lambda path: -sum(self.window_own[path]))
        kept = {*by_weight[:most], *keep, OUTSIDE} - {OVERFLOW}

        def narrow(columns: dict[str, Column]) -> dict[str, Column]:
            rest = summed((v for p, v in columns.items() if p not in kept), len(self.places))
            return {p: v for p, v in columns.items() if p in kept} | {OVERFLOW: array("f", rest)}

        return replace(
            self, window_cost=narrow(self.window_cost), window_own=narrow(self.window_own)
        )


class Bins:
    """A history's windows, joined from each of some places to the next. Empty bins are left out."""

    def __init__(self, steps: Steps, edges: Iterable[int]) -> None:
        ends = pairwise(bisect_left(steps.places, edge) for edge in edges)
        self.cuts = [slice(start, stop) for start, stop in ends if start < stop]
        self.counts = [sum(steps.counts[cut]) for cut in self.cuts]
        self._whole = slice(self.cuts[0].start, self.cuts[-1].stop) if self.cuts else slice(0, 0)

    def sums(self, column: Sequence[float]) -> Sequence[float]:
        if len(self.cuts) == self._whole.stop - self._whole.start:  # each bin is one window
            return column[self._whole]
        return [sum(column[cut]) for cut in self.cuts]

    def per_step(self, column: Sequence[float]) -> list[float]:
        return list(map(truediv, self.sums(column), self.counts))

    def mean(self, column: Sequence[float]) -> float:
        """For each step, over all the bins."""
        return sum(column[self._whole]) / sum(self.counts)


def summed(columns: Iterable[Sequence[float]], length: int) -> list[float]:
    return list(map(sum, zip([0.0] * length, *columns, strict=True)))
