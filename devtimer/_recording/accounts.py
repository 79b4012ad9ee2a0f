"""The accounts of steps: when each step finished, and which spans its time went to.

The program only notes its spans in a journal. Each `step()` cuts the journal into a *segment*,
which waits until the device has run its markers, and is then swept into the history.

A *quick* step is an untimed one of usual length, in which nothing was noted. Only its end is kept,
and a run of them makes one segment.
"""

from __future__ import annotations

import enum
import math
from collections import deque
from collections.abc import Callable, Iterable
from threading import get_ident
from typing import Any, NamedTuple

from .._clocks.devices import Devices
from .._clocks.lane import Lane
from .._records import OUTSIDE, UNTIMED
from .budget import Budget
from .disturbances import Disturbances, Events
from .estimates import Estimates
from .history import History
from .sweep import Entry, Tally, ended_within, sweep

LONGEST_SEGMENT = 4096  # spans
_MOST_WAITING_SEGMENTS, _MOST_WAITING_SPANS = 16384, 65536
_MOST_LANES = 4
_MOST_QUICK_STEPS, _LONGEST_QUICK_RUN = 64, 1.0  # the second is in seconds
_UNUSUAL = 1.5  # times the usual step
_LAG, _LAG_MEMORY = 0.1, 16  # a device this far behind, in so many steps, needs a marker in each
_MEMORY = 0.9  # of a lane's busyness, from one segment to the next


class Cut(enum.Enum):
    """Why a segment ended."""

    STEP = enum.auto()
    FIRST_STEP = enum.auto()  # it gets a length, but is seldom typical, so the history omits it
    PART = enum.auto()  # the journal was full, and the step goes on
    GAP = enum.auto()  # its time belongs to no step
    QUICK = enum.auto()  # it holds several quick steps


class Journal:
    """The spans that have ended since the last cut. Spans append to it themselves."""

    __slots__ = ("thread", "entries")

    def __init__(self) -> None:
        self.thread: int | None = None  # the stepping thread, or None while there are no steps
        self.entries: list[Entry] = []


class _QuickSteps(NamedTuple):
    first: int  # the first one's place and number
    number: int
    ends: list[tuple[float, Any]]  # each one's time on the host, and any mark


class _Segment(NamedTuple):
    cut: Cut
    began: float
    ended: float
    entries: list[Entry]
    lanes: set[Lane]
    step: Any  # it has `index`, `number` and `counts`, and takes `elapsed`
    events: Events
    is_timed: bool
    group: int | None  # as in `Budget`


class Accounts:
    def __init__(self, devices: Devices, disturbances: Disturbances, budget: Budget) -> None:
        self._devices, self._disturbances, self.budget = devices, disturbances, budget
        self.journal = Journal()
        self.gaps = 0  # how many segments have belonged to no step
        self._waiting: deque[_Segment] = deque()
        self._turn: dict[str, int] = {}  # the one thread that is sweeping; nobody waits for it
        self._busyness: dict[Lane, float] = {}
        self._main: Lane | None = None
        self._cut_at = self._frontier = self._step_began = -math.inf
        self._tally, self._spans_waiting = Tally(), 0
        self.quick_left = 0  # how many more steps may be quick
        self._quick = _QuickSteps(0, 0, [])
        self._quick_until = self._longest_quick = 0.0
        self.lagging = 0
        self.history = History()
        self._estimates = Estimates(self.history)

    def clear(self) -> None:
        self.journal.thread, self.journal.entries = None, []
        self._waiting, self._spans_waiting = deque(), 0
        self.quick_left, self._quick = 0, _QuickSteps(0, 0, [])
        self.history = History()
        self._estimates = Estimates(self.history)
        self.budget.clear()

    def main_lane(self) -> Lane | None:
        """The stream that has had most of the recent spans' time."""
        if self._main is not None and self._main.listed:
            return self._main
        return max(list(self._devices.lanes), key=lambda lane: lane.used_at, default=None)

    def cut(self, cut: Cut, now: float, still_open: Iterable[Entry], step: Any = None) -> None:
        """End a segment. `still_open` has the caller's open spans, and any closing mark."""
        journal = self.journal
        self.end_quick_steps()
        if journal.thread is None:
            cut, self._cut_at = Cut.GAP, now
        self.gaps += cut is Cut.GAP
        entries, journal.entries = journal.entries, []
        entries += still_open
        began, self._cut_at = self._cut_at, max(now, self._cut_at)
        lanes = {entry[3] for entry in entries} - {None}
        events = Events() if cut is Cut.PART else self._disturbances.since_last_asked()
        budget = self.budget
        sampling = (not budget.untimed_paths, budget.group)
        if step is not None:
            step.is_timed = sampling[0]
            budget.end_step(step.index, began, now, entries)
        segment = _Segment(cut, began, self._cut_at, entries, lanes, step, events, *sampling)
        self._waiting.append(segment)
        self._spans_waiting += len(entries)
        if cut is not Cut.PART:
            journal.thread = get_ident()
        self.advance()

    def allow_quick_steps(self, index: int, number: int) -> None:
        """The last step of a run is not quick, so that it does the upkeep and takes the counts."""
        if (run := self.budget.untimed_run(index)) > 1:
            usual = self.budget.step_length
            self._quick, self._longest_quick = _QuickSteps(index, number, []), _UNUSUAL * usual
            self._quick_until = self._cut_at + self._longest_quick
            self.quick_left = min(run - 1, _MOST_QUICK_STEPS, int(_LONGEST_QUICK_RUN / usual))

    def end_quickly(self, now: float, mark: Callable[[], Any]) -> bool:
        """End a step while `quick_left` allows it. Return False if it must be cut after all."""
        if now > self._quick_until or self.journal.entries:
            return False
        self._quick.ends.append((now, mark() if self.lagging else None))
        self._quick_until = now + self._longest_quick
        self.quick_left -= 1
        return True

    def end_quick_steps(self) -> None:
        quick, self._quick, self.quick_left = self._quick, _QuickSteps(0, 0, []), 0
        if quick.ends:
            began, self._cut_at = self._cut_at, quick.ends[-1][0]
            lanes = {self._main} if self._main and self.lagging else set()
            self.budget.untimed_steps += len(quick.ends)
            sampling = (False, self.budget.group)
            self._waiting.append(
                _Segment(Cut.QUICK, began, self._cut_at, [], lanes, quick, Events(), *sampling)
            )

    @property
    def untimed_steps(self) -> int:
        return self.budget.untimed_steps + len(self._quick.ends)

    def pause(self) -> None:
        """The time until the next cut belongs to no step."""
        self.end_quick_steps()
        self.journal.thread, self.journal.entries = None, []

    def is_waiting_for(self, moment: float) -> bool:
        """Whether a segment that ended by this time has yet to be swept."""
        try:
            return self._waiting[0].ended <= moment
        except IndexError:
            return False

    def advance(self, wholly: bool = False) -> None:
        """Sweep the segments whose markers have been judged. This calls no runtime.

        With `wholly`, a group of steps that has not ended goes to the history too.
        """
        if self._turn or not (self._waiting or wholly):
            return
        me = get_ident()
        try:
            if self._turn.setdefault("sweeper", me) == me:
                self._sweep_those_ready(self._waiting, self.history)
                if wholly:
                    self._estimates.move_to(None)
                del self._turn["sweeper"]
        except BaseException:
            if self._turn.get("sweeper") == me:
                del self._turn["sweeper"]
            raise

    def _sweep_those_ready(self, waiting: deque[_Segment], history: History) -> None:
        while waiting:
            segment = waiting[0]
            is_crowded = (
                len(waiting) > _MOST_WAITING_SEGMENTS or self._spans_waiting > _MOST_WAITING_SPANS
            )
            is_judged = all(lane.has_judged(segment.ended) for lane in segment.lanes)
            awaits_counts = segment.cut is Cut.STEP and segment.step.counts.awaited
            if not is_crowded and (awaits_counts or not is_judged):
                return
            self._sweep(segment, history)
            waiting.popleft()
            self._spans_waiting = self._spans_waiting - len(segment.entries) if waiting else 0

    def _sweep(self, segment: _Segment, history: History) -> None:
        """After an interrupt this runs again. It then finds no entries, and the step is lost."""
        entries, tally, self._tally = segment.entries[:], self._tally, Tally()
        was_interrupted = segment.entries[-1:] == [_SWEPT]
        segment.entries.append(_SWEPT)
        if was_interrupted:
            self._step_began = self._frontier = max(self._frontier, segment.ended)
            return
        if segment.cut is Cut.QUICK:
            self._enter_quick_steps(segment, history)
            return
        began, ended = segment.began, segment.ended
        if not segment.is_timed:  # a span around many steps would take the untimed spans' time
            entries = [*ended_within(entries, began, ended), *(e for e in entries if not e[0])]
        main = self._choose_lane(segment, entries) if segment.is_timed else self._main
        self._frontier = sweep(tally, entries, began, ended, max(self._frontier, began), main)
        if segment.cut is Cut.PART:
            self._tally = tally
            return
        length, self._step_began = self._frontier - self._step_began, self._frontier
        if segment.cut is not Cut.GAP and math.isfinite(length):
            segment.step.elapsed = length
            history.note_length(length)
            if segment.cut is Cut.STEP:
                history.note_roles(entries, tally)
                is_behind = self._frontier - ended > length
                lags = self._frontier - ended > _LAG * length
                self.lagging = _LAG_MEMORY if lags else max(0, self.lagging - 1)
                self._enter_step(segment, entries, tally, is_behind)

    def _enter_quick_steps(self, segment: _Segment, history: History) -> None:
        quick, frontier, lengths, behind = segment.step, self._frontier, [], 0
        for ended, mark in quick.ends:
            finished = max(frontier, ended, getattr(mark, "at", 0.0))
            lengths.append(finished - frontier)
            behind += finished - ended > finished - frontier
            frontier = finished
        self._step_began = self._frontier = frontier
        history.note_length(*lengths)
        if segment.group != self._estimates.group:
            self._estimates.move_to(segment.group)
        self._estimates.add_quick(quick.first, quick.number, lengths, behind)
        longest = max(lengths)
        number = quick.number + lengths.index(longest)
        history.note_if_slow(number, longest, {UNTIMED: longest}, Events())

    def _enter_step(
        self, segment: _Segment, entries: list[Entry], tally: Tally, is_behind: bool
    ) -> None:
        step, estimates, history = segment.step, self._estimates, self.history
        if segment.group != estimates.group:
            estimates.move_to(segment.group)
        if segment.group is None:
            history.add(step, step.elapsed, tally, segment.events, is_behind, step.counts.totals())
        elif segment.is_timed:
            inside = {
                entry[0].path for entry in ended_within(entries, segment.began, segment.ended)
            }
            estimates.add_timed(step, tally, is_behind, rare=inside - self.budget.regular_paths)
            history.note_if_slow(step.number, step.elapsed, tally.cost, segment.events)
        else:
            cost = {UNTIMED if path == OUTSIDE else path: each for path, each in tally.cost.items()}
            estimates.add_untimed(step, tally if len(cost) > 1 else None, is_behind)
            history.note_if_slow(step.number, step.elapsed, cost, segment.events)

    def _choose_lane(self, segment: _Segment, entries: list[Entry]) -> Lane | None:
        if len(segment.lanes | self._busyness.keys()) > 1:
            busyness = {lane: _MEMORY * seconds for lane, seconds in self._busyness.items()}
            for row, _, _, lane, reading in entries:
                if row and lane and reading.elapsed > reading.inner and not row.waits_for_peers():
                    busyness[lane] = busyness.get(lane, 0.0) + reading.elapsed - reading.inner
            kept = sorted(busyness, key=busyness.__getitem__, reverse=True)[:_MOST_LANES]
            self._busyness = {lane: busyness[lane] for lane in kept if busyness[lane] > 1e-9}
        else:
            self._busyness = dict.fromkeys(segment.lanes or self._busyness, 1e-6)
        main = self._main = next(iter(self._busyness), None)
        return None if main is None or main.trust.distrust else main


_SWEPT: Entry = (None, 0.0, 0.0, None, None)
