"""The history of a running job's steps, in bounded memory.

Steps are kept in *windows*. Each recent step has a window of its own, and neighbouring windows
merge as they age. A window's width is a power of two and its place a multiple of that, so the
windows of different ranks line up.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping
from itertools import zip_longest
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

from .._records import OUTSIDE, OVERFLOW
from .._statistics import Statistics, merged
from .disturbances import Events
from .ledger import Ledger, swap
from .sweep import Entry, Tally

if TYPE_CHECKING:
    from .._analysis.steps import Steps

WHOLE_STEPS = 128
_OF_ITS_AGE, _OF_THE_RUN = 16, 64  # a window is at most this many times narrower than each
_MERGE_EVERY = 32
SLOWEST = 10
# Paths get columns as they come. The last columns are kept for outer spans, and then for waits.
_COLUMNS_FOR_ANY, _COLUMNS_FOR_OUTER, _COLUMNS_FOR_WAITS = 160, 224, 254
_LENGTH_BATCH = 256


class Run(NamedTuple):
    """Some consecutive steps."""

    first: int  # the place of the first, counted from the start of the profile
    last: int
    number: int  # the program's number for the first
    steps: int
    timed: int  # how many of them were timed
    seconds: float

    def joined(self, later: Run) -> Run:
        return Run(self.first, later.last, self.number, *map(add, self[3:], later[3:]))


class _Window(NamedTuple):
    run: Run
    cost: array[float]  # by column
    own: array[float]
    amounts: Mapping[str, float]  # what the program counted


class _Slow(NamedTuple):
    seconds: float
    number: int
    cost: array[float]
    events: Events


def _sum(older: array[float], newer: array[float]) -> array[float]:
    """The newer one may have more columns."""
    return array("d", map(add, older, newer)) + newer[len(older) :]


def _joined(older: _Window, newer: _Window) -> _Window:
    run, amounts = older.run.joined(newer.run), dict(older.amounts)
    _add_to(amounts, newer.amounts)
    return _Window(run, _sum(older.cost, newer.cost), _sum(older.own, newer.own), amounts)


def _add_to(totals: dict[str, float], part: Mapping[str, float]) -> None:
    so_far = totals.get
    totals.update([(key, so_far(key, 0.0) + each) for key, each in part.items()])


class History:
    """One thread at a time adds to it, and any thread may take a copy."""

    def __init__(self) -> None:
        self._lengths: Ledger = [Statistics()]
        self._windows: list[_Window] = []
        self._slowest: list[_Slow] = []  # the slowest first
        self._column_of = {OUTSIDE: 0}
        self._columns = [OUTSIDE]
        self._totals: tuple[dict[str, float], ...] = ({}, {}, {})  # cost, host and outlasting
        self._behind = 0
        self._waits: set[str] = set()
        self._unmerged = 0
        self.estimated: dict[str, float] = {}  # each path's own time in untimed steps

    def note_length(self, *seconds: float) -> None:
        self._lengths.extend(seconds)
        if len(self._lengths) > _LENGTH_BATCH:
            self.lengths()

    def lengths(self) -> Statistics:
        ledger = self._lengths
        taken = ledger[:]
        statistics = merged(taken[:1])
        statistics.add(taken[1:])
        swap(ledger, taken, [statistics])
        return merged([statistics])

    def note_roles(self, entries: list[Entry], tally: Tally) -> None:
        if not tally.host.keys() <= self._column_of.keys():
            self._waits.update(row.path for row, *_ in entries if row and row.waits_for_peers())

    def add(
        self,
        step: Any,
        seconds: float,
        tally: Tally,
        events: Events,
        is_behind: bool,
        amounts: Mapping[str, float] | None = None,
    ) -> None:
        """Take a timed step. `is_behind` says that the device was over a step behind the host."""
        run = Run(step.index, step.index, step.number, 1, 1, seconds)
        self.add_run(run, tally, is_behind, amounts or {}, estimated={})
        self.note_if_slow(step.number, seconds, tally.cost, events)

    def add_run(
        self,
        run: Run,
        tally: Tally,
        behind: int,
        amounts: Mapping[str, float],
        estimated: Mapping[str, float],
    ) -> None:
        parts = (tally.cost, tally.host, tally.outlasting, estimated)
        for totals, part in zip((*self._totals, self.estimated), parts, strict=True):
            _add_to(totals, part)
        self._behind += behind
        own = self._by_column(tally.own())
        self._windows.append(_Window(run, self._by_column(tally.cost), own, amounts))
        self._unmerged += 1
        # Ranks must merge at the same places, but wide runs may step over those.
        if (run.steps == 1 and not run.last % _MERGE_EVERY) or self._unmerged > 2 * _MERGE_EVERY:
            self._merge(run.last)

    def note_if_slow(
        self, number: int, seconds: float, cost: Mapping[str, float], events: Events
    ) -> None:
        if len(self._slowest) < SLOWEST or seconds > self._slowest[-1].seconds:
            if not 0 <= events.collecting <= 1 + 2 * seconds:
                events = events._replace(collecting=0.0)
            slow = [*self._slowest, _Slow(seconds, number, self._by_column(cost), events)]
            self._slowest = sorted(slow, key=lambda each: -each.seconds)[:SLOWEST]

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
        name = path
        if len(self._columns) >= (_COLUMNS_FOR_WAITS if path in self._waits else room):
            while name and name not in self._column_of:
                name = name.rpartition("/")[0]
            name = name or OVERFLOW
        if name not in self._column_of:
            self._columns.append(name)
            self._column_of[name] = len(self._columns) - 1
        self._column_of[path] = self._column_of[name]

    def _merge(self, newest: int) -> None:
        kept: list[_Window] = []
        widest = newest / _OF_THE_RUN
        for window in self._windows:
            last = window.run.last
            # The narrowest aligned window that could hold it and the one before.
            width = 1 << (kept[-1].run.first ^ last).bit_length() if kept else math.inf
            if width <= widest and width * _OF_ITS_AGE <= newest - last - WHOLE_STEPS:
                kept[-1] = _joined(kept[-1], window)
            else:
                kept.append(window)
        self._windows, self._unmerged = kept, 0

    def copy(self) -> Steps | None:
        from .._analysis.steps import SlowStep, Steps

        windows, slowest = self._windows[:], self._slowest
        columns = self._columns[:]  # it is read last, so it has a name for every column
        if not windows:
            return None
        cost, host, outlasting = (totals.copy() for totals in self._totals)
        runs = [window.run for window in windows]
        names = dict.fromkeys(name for window in windows for name in window.amounts)

        def by_path(vectors: list[array[float]]) -> dict[str, array[float]]:
            series = zip_longest(array("d", bytes(8 * len(columns))), *vectors, fillvalue=0.0)
            return {path: array("f", each[1:]) for path, each in zip(columns, series, strict=True)}

        return Steps(
            cost=cost,
            host=host,
            outlasting=outlasting,
            behind=self._behind,
            places=[run.first for run in runs],
            numbers=[run.number for run in runs],
            counts=[run.steps for run in runs],
            seconds=[run.seconds for run in runs],
            timed=[run.timed for run in runs] * any(run.timed < run.steps for run in runs),
            amounts={name: [each.amounts.get(name, 0.0) for each in windows] for name in names},
            window_cost=by_path([window.cost for window in windows]),
            window_own=by_path([window.own for window in windows]),
            slowest=[
                SlowStep(
                    slow.number,
                    slow.seconds,
                    {path: each for path, each in zip(columns, slow.cost, strict=False) if each},
                    min(slow.events.collecting, slow.seconds),
                    slow.events.compiles,
                )
                for slow in slowest
            ],
        )
