"""The history of a running job's steps, in bounded memory.

Steps are kept in *windows*. Each recent step has a window of its own, and neighbouring windows
merge as they age. A window's width is a power of two and its place a multiple of that, so the
windows of different ranks line up.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from .._records import OUTSIDE, OVERFLOW
from .._statistics import Statistics, merged
from .step import Division, Step

if TYPE_CHECKING:
    from .._analysis.steps import Steps

WHOLE_STEPS = 128
_OF_ITS_AGE, _OF_THE_RUN = 16, 64  # a window is at most this many times narrower than each
_MERGE_EVERY = 128
SLOWEST = 10
# Paths get columns as they come. The last columns are kept for outer spans, and then for waits.
_COLUMNS_FOR_ANY, _COLUMNS_FOR_OUTER, _COLUMNS_FOR_WAITS = 160, 224, 254
_LENGTH_BATCH = 256


class _Window(NamedTuple):
    first: int  # the place of its first step
    last: int
    number: int  # the program's number for the first
    steps: int
    timed: int  # how many of them were timed
    seconds: float
    cost: array[float]  # by column
    own: array[float]
    amounts: Mapping[str, float]  # what was counted


class _Slow(NamedTuple):
    seconds: float
    number: int
    cost: array[float]
    collecting: float
    compiles: int


def _sum(columns: Sequence[array[float]]) -> array[float]:
    """Later ones may have more columns."""
    return array("d", map(sum, zip_longest(*columns, fillvalue=0.0)))


def sum_by_name(parts: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: sum(part.get(name, 0) for part in parts) for name in set().union(*parts)}


def _joined(windows: list[_Window]) -> _Window:
    first, last, number, steps, timed, seconds, cost, own, amounts = zip(*windows, strict=True)
    costs = _sum(cost)
    return _Window(
        *(first[0], last[-1], number[0], sum(steps), sum(timed), sum(seconds)),
        *(costs, costs if own == cost else _sum(own), sum_by_name(amounts)),
    )


class History:
    """One thread at a time adds to it, and any thread may take a copy."""

    def __init__(
        self,
        is_wait: Callable[[str], bool] = lambda _: False,
        collecting: Callable[[float, float], float] = lambda *_: 0.0,
    ) -> None:
        """`collecting` gives the garbage collector's seconds between two times."""
        self._is_wait, self._collecting = is_wait, collecting
        self._lengths: tuple[Statistics, list[float]] = (Statistics(), [])
        self._windows: list[_Window] = []
        self._slowest: list[_Slow] = []  # the slowest first
        self._column_of = {OUTSIDE: 0}
        self._columns = [OUTSIDE]
        self._totals = Division()
        self._behind = self._compiles = 0
        self._merged_at = 0

    def note_length(self, seconds: float) -> None:
        self._lengths[1].append(seconds)
        if len(self._lengths[1]) > _LENGTH_BATCH:
            self._lengths = (self.lengths(), [])

    def lengths(self) -> Statistics:
        earlier, latest = self._lengths
        statistics = merged([earlier])
        statistics.add(latest[:])
        return statistics

    def add(self, step: Step) -> None:
        self.add_group([step], step.division, step.counts)
        self.note_if_slow(step, step.division.cost)

    def add_group(
        self, steps: list[Step], division: Division, amounts: Mapping[str, float]
    ) -> None:
        """Take consecutive steps as one window."""
        totals, timed, seconds = self._totals, 0, 0.0
        for step in steps:
            self._behind += step.is_behind
            self._compiles += step.compiles
            timed += step.is_timed
            seconds += step.seconds
        for total, part in (
            (totals.cost, division.cost),
            (totals.host, division.host),
            (totals.outlasting, division.outlasting),
        ):
            for path, each in part.items():
                total[path] += each
        own = cost = self._by_column(division.cost)
        if division.overlapping or division.elsewhere:
            own = self._by_column(division.on_own_clock())
        first, last = steps[0], steps[-1].place
        self._windows.append(
            _Window(first.place, last, first.number, len(steps), timed, seconds, cost, own, amounts)
        )
        if last // _MERGE_EVERY > self._merged_at // _MERGE_EVERY:
            self._merge(last // _MERGE_EVERY * _MERGE_EVERY)

    def note_if_slow(self, step: Step, cost: Mapping[str, float]) -> None:
        if len(self._slowest) < SLOWEST or step.seconds > self._slowest[-1].seconds:
            collecting = min(step.seconds, self._collecting(step.began, step.ended))
            slow = _Slow(
                step.seconds, step.number, self._by_column(cost), collecting, step.compiles
            )
            self._slowest = sorted([*self._slowest, slow], key=lambda s: -s.seconds)[:SLOWEST]

    def _by_column(self, seconds: Mapping[str, float]) -> array[float]:
        column_of = self._column_of
        if not seconds.keys() <= column_of.keys():
            for path in seconds:
                self._assign(path)
        values = [0.0] * len(self._columns)
        for path, each in seconds.items():
            values[column_of[path]] += each
        return array("d", values)

    def _assign(self, path: str) -> None:
        """A path that finds no room shares the column of a path above it."""
        if path in self._column_of:
            return
        room = _COLUMNS_FOR_OUTER if path.count("/") < 2 else _COLUMNS_FOR_ANY
        if room <= len(self._columns) < _COLUMNS_FOR_WAITS and self._is_wait(path):
            room = _COLUMNS_FOR_WAITS
        name = path
        if len(self._columns) >= room:
            while name and name not in self._column_of:
                name = name.rpartition("/")[0]
            name = name or OVERFLOW
        if name not in self._column_of:
            self._columns.append(name)
            self._column_of[name] = len(self._columns) - 1
        self._column_of[path] = self._column_of[name]

    def _merge(self, newest: int) -> None:
        """Every rank merges at the same places, and so keeps the same windows."""
        groups: list[list[_Window]] = []
        widest, oldest_whole, start = newest / _OF_THE_RUN, newest - WHOLE_STEPS, 0
        for window in self._windows:
            # The narrowest aligned window that could hold it and those before.
            width = 1 << (start ^ window.last).bit_length() if groups else math.inf
            if width <= widest and width * _OF_ITS_AGE <= oldest_whole - window.last:
                groups[-1].append(window)
            else:
                groups.append([window])
                start = window.first
        self._windows = [_joined(group) if len(group) > 1 else group[0] for group in groups]
        self._merged_at = newest

    def copy(self) -> Steps | None:
        from .._analysis.steps import SlowStep, Steps

        windows, slowest, totals = self._windows[:], self._slowest, self._totals
        columns = self._columns[:]  # it is read last, so it has a name for every column
        if not windows:
            return None
        names = dict.fromkeys(name for window in windows for name in window.amounts)
        is_sampled = any(window.timed < window.steps for window in windows)

        def by_path(vectors: list[array[float]]) -> dict[str, array[float]]:
            series = zip_longest(array("d", bytes(8 * len(columns))), *vectors, fillvalue=0.0)
            return {path: array("f", each[1:]) for path, each in zip(columns, series, strict=True)}

        return Steps(
            cost=dict(totals.cost),
            host=dict(totals.host),
            outlasting=dict(totals.outlasting),
            behind=self._behind,
            compiles=self._compiles,
            places=[window.first for window in windows],
            numbers=[window.number for window in windows],
            counts=[window.steps for window in windows],
            seconds=[window.seconds for window in windows],
            timed=[window.timed for window in windows] if is_sampled else [],
            amounts={name: [each.amounts.get(name, 0.0) for each in windows] for name in names},
            window_cost=by_path([window.cost for window in windows]),
            window_own=by_path([window.own for window in windows]),
            slowest=[
                SlowStep(
                    slow.number,
                    slow.seconds,
                    {path: each for path, each in zip(columns, slow.cost, strict=False) if each},
                    slow.collecting,
                    slow.compiles,
                )
                for slow in slowest
            ],
        )
