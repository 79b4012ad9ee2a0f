"""The run's time, cut into stretches that wait for the device and are then divided."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from .._log.events import NOT_YET, Interval, OwnWork, StepEnded
from .attribution import MainLane, Moment, divide, moments_of
from .step import Division, Step

LONGEST_STRETCH = 4096  # intervals
_MOST_WAITING = 65536  # stretches and their intervals; beyond these, the device is not waited for
_LAG, _LAG_MEMORY = 0.1, 16  # a share of the step, and a number of steps


class _Stretch(NamedTuple):
    ended: float
    thread: str
    intervals: list[Interval]  # those that began in it
    own_work: list[OwnWork]
    step: Step | None  # the one that ends with it
    call: StepEnded | None
    goes_on: bool  # it is only a part of a step, or of a gap between steps


class Stretches:
    def __init__(self, began: float, take_step: Callable[[Step], None]) -> None:
        self._take_step = take_step
        self.main_lane = MainLane()
        self.program_seconds = self.own_seconds = 0.0  # both since the run began
        self.lagging = 0  # it is positive if the device has lately ended a step behind the host
        self.intervals: list[Interval] = []  # these and the next are in no stretch yet
        self.own_work: list[OwnWork] = []
        self._waiting: deque[_Stretch] = deque()
        self._load = 0
        self._still_running: list[Interval] = []  # at the end of the last stretch
        self._cut_at = self._divided_until = self._frontier = began
        self._division, self._before = Division(), 0.0  # of the step that is being divided

    def cut(
        self,
        at: float,
        thread: str,
        step: Step | None = None,
        call: StepEnded | None = None,
        goes_on: bool = False,
    ) -> None:
        self._cut_at = at = max(at, self._cut_at)
        intervals, own_work, self.intervals, self.own_work = self.intervals, self.own_work, [], []
        if intervals and intervals[-1].at > at:  # a loop's start is known only at its first batch
            self.intervals = [each for each in intervals if each.at > at]
            intervals = [each for each in intervals if each.at <= at]
        if own_work and own_work[-1].at > at:
            self.own_work = [each for each in own_work if each.at > at]
            own_work = [each for each in own_work if each.at <= at]
        self._waiting.append(_Stretch(at, thread, intervals, own_work, step, call, goes_on))
        self._load += 1 + len(intervals)

    def advance(self, is_last_chance: bool = False) -> None:
        """Divide the stretches whose markers have been judged. This calls no runtime."""
        waiting = self._waiting
        while waiting:
            stretch = waiting[0]
            intervals = self._still_running + stretch.intervals
            lanes = {each.lane for each in intervals}
            lanes.add(stretch.call and stretch.call.lane)
            lanes.discard(None)
            is_awaited = stretch.step is not None and stretch.step.awaited
            is_ready = not (is_awaited or (lanes and _has_pending(lanes, stretch.ended)))
            if not (is_ready or is_last_chance or self._load > _MOST_WAITING):
                return
            waiting.popleft()
            self._load = self._load - 1 - len(stretch.intervals) if waiting else 0
            self._divide(stretch, intervals, lanes)

    def _divide(self, stretch: _Stretch, intervals: list[Interval], lanes: set[Any]) -> None:
        ended, step, call = stretch.ended, stretch.step, stretch.call
        self._still_running = [
            each
            for each in intervals
            if each.left > ended and (each.left < NOT_YET or each.is_running() or each.left > ended)
        ]
        main = self.main_lane.choose(lanes, intervals) if lanes else None
        division, self._division = self._division, Division()
        moments = moments_of(intervals, stretch.thread, ended, main, division)
        for work in stretch.own_work:
            if work.thread == stretch.thread:
                moments.append((work.at, min(work.left, ended), None, "", 0.0))
        moments.append(_last_moment(ended, call, main))
        began, self._divided_until = self._divided_until, ended
        start = max(self._frontier, began)
        self._frontier, own = divide(moments, began, start, division)
        self.own_seconds += own
        self.program_seconds += self._frontier - start - own
        if stretch.goes_on:
            self._division = division
            return
        before, self._before = self._before, self.program_seconds
        if step is not None:
            step.division, step.before = division, before
            step.seconds = max(0.0, self.program_seconds - before)
            step.is_behind = self._frontier - ended > step.seconds
            if main is not None:
                lags = self._frontier - ended > _LAG * step.seconds
                self.lagging = _LAG_MEMORY if lags else max(0, self.lagging - 1)
            step.is_finished = True
            self._take_step(step)


def _has_pending(lanes: set[Any], moment: float) -> bool:
    return not all(lane.has_judged(moment) for lane in lanes)


def _last_moment(ended: float, call: StepEnded | None, main: Any) -> Moment:
    if call is None:
        return ended, ended, None, "", 0.0
    ran_at = getattr(call.mark, "at", 0.0) if call.lane is main else 0.0
    return min(call.at, ended), ended, None, "", ran_at
