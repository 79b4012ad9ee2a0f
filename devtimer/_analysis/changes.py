"""Lasting changes in the history of steps: when a span became slower or faster, and by how much."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, pairwise
from statistics import median
from typing import Any, NamedTuple

from .._records import STEP, UNTIMED, item_by_name
from .data import Process
from .paths import Names, in_tree_order, parents
from .steps import Steps, summed

_MOST_BINS = 128
_LASTING, _FEWEST_STEPS, _FEWEST_BINS = 0.05, 10, 4  # a level lasts this share of the run, at least
_LEAST_RATIO, _PLAIN_RATIO = 1.25, 2.0
_LEAST_SHARE, _LEAST_SECONDS = 0.02, 50e-6  # of the step, and in each step
_DEVIATIONS = 5
_EXPLAINS = 0.7  # a child with this share of its parent's change is named in its place
_MOST_RANKS = 8


class Change(NamedTuple):
    """From `step` on, `path` took `ratio` times as long as before. It is inf for a new span."""

    step: int
    path: str
    ratio: float

    def __getitem__(self, key: Any) -> Any:
        return item_by_name(self, key)


class _Shift(NamedTuple):
    place: int  # in the run, where the program's own numbers may start again
    change: Change
    seconds: float  # by which the path's own time grew in each step
    cost: float  # by which its cost did
    whole: float  # by which the step did


def find(
    processes: list[Process], names: Names, waits: Collection[str], slow_ranks: Collection[int]
) -> list[Change]:
    """Ranks keep pace with each other, so a few of them and the slow ones show every change."""
    with_history = [(p.rank, p.history) for p in processes if p.history]
    with_history.sort(key=lambda each: each[0] not in slow_ranks)
    histories = [steps for _, steps in with_history[: _MOST_RANKS + min(len(slow_ranks), 8)]]
    shifts = [shift for steps in histories for shift in _Bins(steps, names).shifts()]
    shifts = [shift for shift in shifts if shift.change.path != UNTIMED]
    near = max((_LASTING / 2 * steps.count + 2 for steps in histories), default=0)
    moments: list[list[_Shift]] = []
    for shift in sorted(shifts):
        if not moments or shift.place - moments[-1][0].place > near:
            moments.append([])
        moments[-1].append(shift)
    return [change for moment in moments for change in _causes(moment, waits)]


def _causes(shifts: list[_Shift], waits: Collection[str]) -> list[Change]:
    """Of the shifts at one moment, some only follow from the others, as a wait's does."""
    shifts = [each for each in shifts if each.change.path != STEP] or shifts
    shifts = [each for each in shifts if each.change.path not in waits] or shifts
    shifts = [
        each
        for each in shifts
        if each.seconds * each.whole > 0 and abs(each.cost) > _LEAST_SHARE * abs(each.whole)
    ] or shifts
    largest: dict[str, Change] = {}
    for shift in sorted(shifts, key=lambda each: -abs(each.seconds)):
        largest.setdefault(shift.change.path, shift.change)
    return list(largest.values())


class _Bins:
    """A history in bins of equal width, so that a periodic span weighs alike in all of them."""

    def __init__(self, steps: Steps, names: Names) -> None:
        self._steps = steps
        end = steps.places[-1] + steps.counts[-1]
        width = 1 << (max(*steps.counts, math.ceil(end / _MOST_BINS)) - 1).bit_length()
        edges = range(0, end + 1, width)
        self._cuts = [cut for cut in steps.cuts_at(edges) if cut.start < cut.stop]
        self._counts = [sum(steps.counts[cut]) for cut in self._cuts]
        self._shortest = max(_FEWEST_BINS, math.ceil(max(_LASTING * end, _FEWEST_STEPS) / width))
        self._parent_of = parents(steps.window_own, names)

    def _a_step(self, seconds: Sequence[float]) -> list[float]:
        return [sum(seconds[c]) / n for c, n in zip(self._cuts, self._counts, strict=True)]

    def _with_children(self, columns: dict[str, Sequence[float]]) -> dict[str, list[float]]:
        series = {path: self._a_step(columns[path]) for path in self._parent_of}
        for path, _ in in_tree_order(self._parent_of, children_first=True):
            if parent := self._parent_of[path]:
                series[parent] = summed((series[parent], series[path]), len(self._cuts))
        return series

    def shifts(self) -> Iterator[_Shift]:
        if len(self._cuts) < 2 * self._shortest:
            return
        lengths = self._a_step(self._steps.seconds)
        own = self._with_children({**self._steps.window_own}) | {STEP: lengths}
        least = max(_LEAST_SECONDS, _LEAST_SHARE * median(lengths))
        found = {path: _levels(series, self._shortest, least) for path, series in own.items()}
        if not any(found.values()):
            return
        cost = self._with_children({**self._steps.window_cost}) | {STEP: lengths}
        children = defaultdict(list)
        for path, parent in self._parent_of.items():
            children[parent].append(path)

        def shifts_near(path: str, at: int) -> list[tuple[int, int, int]]:
            return [edges for edges in found.get(path, ()) if abs(edges[1] - at) < self._shortest]

        def is_explained(path: str, edges: tuple[int, int, int]) -> bool:
            """Whether one child accounts for the path's change."""
            return any(
                _growth(own[child], edges) / _growth(own[path], edges) > _EXPLAINS
                for child in children.get(path, ())
                if shifts_near(child, edges[1])
            )

        for path, each in found.items():
            for edges in each:
                parent = self._parent_of.get(path, "")
                is_part = any(not is_explained(parent, e) for e in shifts_near(parent, edges[1]))
                if not (is_part or is_explained(path, edges)):
                    growths = (_growth(s, edges) for s in (own[path], cost[path], lengths))
                    yield _Shift(*self._change(path, own[path], edges), *growths)

    def _change(
        self, path: str, series: list[float], edges: tuple[int, int, int]
    ) -> tuple[int, Change]:
        """The bins beside the edge hold a mixture of the two levels, which places the change."""
        start, edge, end = edges
        before, after = median(series[start:edge]), median(series[edge:end])
        steps = self._steps
        place = steps.places[self._cuts[edge - 1].start] + round(
            sum(
                self._counts[at] * min(1.0, max(0.0, (after - series[at]) / (after - before)))
                for at in (edge - 1, edge)
            )
        )
        window = bisect_right(steps.places, place) - 1
        number = steps.numbers[window] + place - steps.places[window]
        return place, Change(number, path, after / before if before else math.inf)


def _growth(series: list[float], edges: tuple[int, int, int]) -> float:
    start, edge, end = edges
    return median(series[edge:end]) - median(series[start:edge])


def _levels(series: list[float], shortest: int, least: float) -> list[tuple[int, int, int]]:
    """Each change of level, as the bins at which the old level starts and ends and the new ends."""
    if max(series) - min(series) < least:
        return []
    smooth = [median(series[max(0, at - 2) : at + 3]) for at in range(len(series))]
    sums = [0.0, *accumulate(math.log(each + least) for each in smooth)]

    def split(start: int, end: int) -> list[int]:
        def gain(at: int) -> float:
            left, right = sums[at] - sums[start], sums[end] - sums[at]
            return left**2 / (at - start) + right**2 / (end - at)

        best = max(range(start + shortest, end - shortest + 1), key=gain, default=None)
        return [] if best is None else [*split(start, best), best, *split(best, end)]

    edges = [0, *split(0, len(series)), len(series)]
    while True:  # the least distinct levels merge, until all that are left are distinct
        triples = [(*first, second[1]) for first, second in pairwise(pairwise(edges))]
        weak = [each for each in triples if not _are_distinct(series, each, least)]
        if not weak:
            return triples
        edges.remove(min(weak, key=lambda each: abs(_growth(series, each)))[1])


def _are_distinct(series: list[float], edges: tuple[int, int, int], least: float) -> bool:
    start, edge, end = edges
    low, high = sorted((sorted(series[start:edge]), sorted(series[edge:end])), key=median)
    lower, higher = median(low), median(high)
    if higher - lower < least or higher < _LEAST_RATIO * lower:
        return False
    if high[len(high) // 8] <= low[-1 - len(low) // 8]:  # the levels overlap
        return False
    noise = max(median(abs(x - level) for x in xs) for xs, level in ((low, lower), (high, higher)))
    return higher - lower > (_DEVIATIONS if higher < _PLAIN_RATIO * lower else 3) * noise
