"""Changes of speed over the run: when a span became slower or faster, and by how much."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from .._records import STEP, UNTIMED, item_by_name
from .data import Process
from .levels import FEWEST_BINS, Edges, growth, is_drifting, jump, levels
from .paths import Names, in_tree_order, parents
from .steps import Bins, Steps, summed

_MOST_BINS = 128
_LASTING, _FEWEST_STEPS = 0.05, 10  # a level lasts this share of the run, and so many steps
_LEAST_SHARE, _LEAST_SECONDS = 0.02, 50e-6  # of the step, and in each step
_EXPLAINS = 0.7  # a child with this share of its parent's change is named in its place
_MOST_RANKS = 8


class Change(NamedTuple):
    """From `step` on, `path` took `ratio` times as long as before. It is inf for a new span."""

    step: int
    path: str
    ratio: float

    def __getitem__(self, key: Any) -> Any:
        return item_by_name(self, key)


class Drift(NamedTuple):
    """Little by little, a step went from `before` seconds to `after`, mostly in `path`."""

    from_step: int
    to_step: int
    before: float
    after: float
    path: str


class _Shift(NamedTuple):
    place: int  # in the run, where the program's own numbers may start again
    change: Change
    rank: int
    seconds: float  # by which the path's own time grew in each step
    cost: float  # by which its cost did
    whole: float  # by which the step did


def find(
    processes: list[Process], names: Names, waits: Collection[str], slow_ranks: Collection[int]
) -> tuple[dict[Change, int], Drift | None]:
    """Each change comes with the rank on which it is largest.

    Ranks keep pace with each other, so a few of them and the slow ones show every change.
    """
    ordered = sorted(processes, key=lambda process: process.rank not in slow_ranks)
    histories = [(process.history, process.rank) for process in ordered if process.history]
    histories = histories[: _MOST_RANKS + min(len(slow_ranks), _MOST_RANKS)]
    courses = [_Course(steps, names, rank) for steps, rank in histories]
    shifts = [each for course in courses for each in course.shifts() if each.change.path != UNTIMED]
    near = max((_LASTING / 2 * steps.count + 2 for steps, _ in histories), default=0)
    moments: list[list[_Shift]] = []
    for shift in sorted(shifts):
        if not moments or shift.place - moments[-1][0].place > near:
            moments.append([])
        moments[-1].append(shift)
    drifts = filter(None, (course.drift() for course in courses))
    drift = min(drifts, key=lambda each: each.path in waits, default=None)
    return {s.change: s.rank for moment in moments for s in _causes(moment, waits)}, drift


def _causes(shifts: list[_Shift], waits: Collection[str]) -> list[_Shift]:
    """Of the shifts at one moment, some only follow from the others, as a wait's does."""
    shifts = [each for each in shifts if each.change.path != STEP] or shifts
    shifts = [each for each in shifts if each.change.path not in waits] or shifts
    shifts = [
        each
        for each in shifts
        if each.seconds * each.whole > 0 and abs(each.cost) > _LEAST_SHARE * abs(each.whole)
    ] or shifts
    largest: dict[str, _Shift] = {}
    for shift in sorted(shifts, key=lambda each: -abs(each.seconds)):
        largest.setdefault(shift.change.path, shift)
    return sorted(largest.values(), key=lambda each: each.place)


class _Course:
    """A history in bins of equal width, so that a periodic span weighs alike in all of them."""

    def __init__(self, steps: Steps, names: Names, rank: int) -> None:
        self._rank = rank
        edges = steps.even_edges(_MOST_BINS)
        self._steps, self._bins = steps, Bins(steps, (e for e in edges if e <= steps.end))
        lasting = max(_LASTING * (steps.end - steps.places[0] + 1), _FEWEST_STEPS)
        self._shortest = max(FEWEST_BINS, math.ceil(lasting / edges.step))
        self._parent_of = parents(steps.window_own, names)
        self._lengths = self._bins.per_step(steps.seconds)
        self._least = max(_LEAST_SECONDS, _LEAST_SHARE * median(self._lengths or [0.0]))

    def _with_children(self, columns: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
        series = {path: self._bins.per_step(columns[path]) for path in self._parent_of}
        for path, _ in in_tree_order(self._parent_of, children_first=True):
            if parent := self._parent_of[path]:
                series[parent] = summed((series[parent], series[path]), len(self._lengths))
        return series | {STEP: self._lengths}

    def drift(self) -> Drift | None:
        lengths, steps = self._lengths, self._steps
        if not is_drifting(lengths, self._least):
            return None
        before, after = median(lengths[:FEWEST_BINS]), median(lengths[-FEWEST_BINS:])
        jumps = sum(jump(lengths, each) for each in levels(lengths, self._shortest, self._least))
        if abs(jumps) >= _EXPLAINS * abs(after - before):  # it is a staircase of changes
            return None
        cost, path = self._with_children(steps.window_cost), STEP
        for each, _ in in_tree_order(self._parent_of):  # the innermost one comes last
            grown = median(cost[each][-FEWEST_BINS:]) - median(cost[each][:FEWEST_BINS])
            if grown / (after - before) > _EXPLAINS:
                path = each
        return Drift(steps.numbers[0], self._number_at(steps.end - 1), before, after, path)

    def shifts(self) -> Iterator[_Shift]:
        if len(self._lengths) < 2 * self._shortest:
            return
        own = self._with_children(self._steps.window_own)
        found = {path: levels(series, self._shortest, self._least) for path, series in own.items()}
        if not any(found.values()):
            return
        cost = self._with_children(self._steps.window_cost)
        children = defaultdict(list)
        for path, parent in self._parent_of.items():
            children[parent].append(path)

        def shifts_near(path: str, at: int) -> list[Edges]:
            return [edges for edges in found.get(path, ()) if abs(edges[1] - at) < self._shortest]

        def is_explained(path: str, edges: Edges) -> bool:
            """Whether one child accounts for the path's change."""
            return any(
                growth(own[child], edges) / growth(own[path], edges) > _EXPLAINS
                for child in children.get(path, ())
                if shifts_near(child, edges[1])
            )

        for path, each in found.items():
            for edges in each:
                parent = self._parent_of.get(path, "")
                is_part = any(not is_explained(parent, e) for e in shifts_near(parent, edges[1]))
                if not (is_part or is_explained(path, edges)):
                    growths = (growth(s, edges) for s in (own[path], cost[path], self._lengths))
                    yield _Shift(*self._change(path, own[path], edges), self._rank, *growths)

    def _change(self, path: str, series: list[float], edges: Edges) -> tuple[int, Change]:
        """The bins beside the edge hold a mixture of the two levels, which places the change."""
        start, edge, end = edges
        before, after = median(series[start:edge]), median(series[edge:end])
        old_steps = sum(
            self._bins.counts[at] * min(1.0, max(0.0, (after - series[at]) / (after - before)))
            for at in (edge - 1, edge)
        )
        place = self._steps.places[self._bins.cuts[edge - 1].start] + round(old_steps)
        return place, Change(self._number_at(place), path, after / before if before else math.inf)

    def _number_at(self, place: int) -> int:
        window = bisect_right(self._steps.places, place) - 1
        return self._steps.numbers[window] + place - self._steps.places[window]
