"""The history of a running job's steps, in bounded memory.

Steps are kept in *windows*. Each recent step has a window of its own, and neighbouring windows
merge as they age. A window's width is a power of two and its place a multiple of that, so the
windows of different ranks line up.
"""

from __future__ import annotations

import math
from array import array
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


class _Window(NamedTuple):
    first: int  # the place of its first step, counted from the start of the profile
    last: int
    number: int  # the program's number for its first step
    steps: int
    seconds: float
    cost: array[float]  # by column
    own: array[float]


class _Slow(NamedTuple):
    seconds: float
    number: int
    cost: array[float]
    events: Events


def _sum(older: array[float], newer: array[float]) -> array[float]:
    """The newer one may have more columns."""
    return array("d", map(add, older, newer)) + newer[len(older) :]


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

    def note_length(self, seconds: float) -> None:
        self._lengths.append(seconds)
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

    def add(self, step: Any, seconds: float, tally: Tally, events: Events, is_behind: bool) -> None:
        """`is_behind` says that the device was over a whole step behind the host."""
        for totals, part in zip(
            self._totals, (tally.cost, tally.host, tally.outlasting), strict=True
        ):
            so_far = totals.get
            totals.update([(path, so_far(path, 0.0) + each) for path, each in part.items()])
        self._behind += is_behind
        own = self._by_column(tally.own())
        cost = self._by_column(tally.cost)
        self._windows.append(_Window(step.index, step.index, step.number, 1, seconds, cost, own))
        if len(self._slowest) < SLOWEST or seconds > self._slowest[-1].seconds:
            if not 0 <= events.collecting <= 1 + 2 * seconds:
                events = events._replace(collecting=0.0)
            slow = [*self._slowest, _Slow(seconds, step.number, cost, events)]
            self._slowest = sorted(slow, key=lambda each: -each.seconds)[:SLOWEST]
        if not step.index % _MERGE_EVERY or len(self._windows) > 2048:
            self._merge(step.index)

    def _by_column(self, seconds: dict[str, float]) -> array[float]:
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
            older = kept[-1] if kept else None
            # The narrowest aligned window that could hold both.
            width = 1 << (older.first ^ window.last).bit_length() if older else math.inf
            if (
                older
                and width <= widest
                and width * _OF_ITS_AGE <= newest - window.last - WHOLE_STEPS
            ):
                kept[-1] = older._replace(
                    last=window.last,
                    steps=older.steps + window.steps,
                    seconds=older.seconds + window.seconds,
                    cost=_sum(older.cost, window.cost),
                    own=_sum(older.own, window.own),
                )
            else:
                kept.append(window)
        self._windows = kept

    def copy(self) -> Steps | None:
        from .._analysis.steps import SlowStep, Steps

        windows, slowest = self._windows[:], self._slowest
        columns = self._columns[:]  # it is read last, so it has a name for every column
        if not windows:
            return None
        cost, host, outlasting = (totals.copy() for totals in self._totals)

        def by_path(vectors: list[array[float]]) -> dict[str, array[float]]:
            series = zip_longest(array("d", bytes(8 * len(columns))), *vectors, fillvalue=0.0)
            return {path: array("f", each[1:]) for path, each in zip(columns, series, strict=True)}

        return Steps(
            cost=cost,
            host=host,
            outlasting=outlasting,
            behind=self._behind,
            places=[window.first for window in windows],
            numbers=[window.number for window in windows],
            counts=[window.steps for window in windows],
            seconds=[window.seconds for window in windows],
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
