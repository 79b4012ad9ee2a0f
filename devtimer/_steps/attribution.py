"""Dividing a stretch of one thread's time among the spans and phases that were running.

A program and its device run side by side, so their times cannot be added. The division follows the
*frontier*, which is the time by which both have finished all that the program has done so far.
That is the host's own time, or the time at which the latest marker ran, whichever is later. A
span's *cost* is how far the frontier moved while it was the innermost one. Time that hides behind
other work does not move the frontier, and the costs add up to the length of the step.
"""

from __future__ import annotations

from collections import defaultdict
from operator import itemgetter
from typing import Any

from .._log.events import Interval
from .._records import OUTSIDE
from .step import Division

# A moment at which the innermost span may change. Its items are when devtimer began and finished
# its own work there, the interval that begins or ends, that interval's path if it begins, and when
# the moment's marker ran. It is a plain tuple, because a step has many.
Moment = tuple[float, float, "Interval | None", str, float]

# A host span that goes on for this much longer than the device's backlog was not waiting for it.
_OUTLASTS = 0.15
_LEAST_OUTLASTING = 500e-6
_time_of = itemgetter(0)


def moments_of(
    intervals: list[Interval], thread: str, ended: float, main: Any, division: Division
) -> list[Moment]:
    """The thread's moments up to `ended`. `main` is the lane whose markers count."""
    moments: list[Moment] = []
    for each in intervals:
        row, lane = each.row, each.lane
        if row is None or each.thread != thread:
            continue
        start_ran_at = end_ran_at = 0.0
        if lane is not None and lane is main:
            start_ran_at = getattr(each.reading.start, "at", 0.0)
            end_ran_at = getattr(each.reading, "at", 0.0)
        elif lane and each.left <= ended and each.reading.elapsed >= each.reading.inner:
            division.elsewhere[row.path] += each.reading.elapsed - each.reading.inner
        moments.append((each.at, each.began, each, row.path, start_ran_at))
        if each.left <= ended:
            moments.append((each.ended, each.left, each, "", end_ran_at))
    return moments


def divide(
    moments: list[Moment], began: float, frontier: float, division: Division
) -> tuple[float, float]:
    """Add the time from `began` to the last moment. Return the frontier, and devtimer's cost."""
    moments.sort(key=_time_of)
    cost, host = division.cost, division.host
    running: dict[Interval, str] = {}
    innermost, path, now, own = None, OUTSIDE, began, 0.0
    hidden: dict[str, float] = {}  # the host spans' time behind the present backlog
    for at, resumed, interval, entered, ran_at in moments:
        if at > now:
            host[path] += at - now
            if frontier > now:
                _note_overlap(division, hidden, innermost, path, at - now, frontier - now)
            if at > frontier:
                cost[path] += at - frontier
                frontier = at
            now = at
        if resumed > now:
            now = resumed
            if resumed > frontier:
                own += resumed - frontier
                frontier = resumed
        if ran_at > frontier:
            cost[path] += ran_at - frontier
            frontier = ran_at
        if entered:
            innermost, path = interval, entered
            running[interval] = entered  # type: ignore[index]
        elif interval is not None:
            del running[interval]
            innermost, path = next(reversed(running.items())) if running else (None, OUTSIDE)
    return frontier, own


def _note_overlap(
    division: Division,
    hidden: dict[str, float],
    innermost: Interval | None,
    path: str,
    seconds: float,
    backlog: float,
) -> None:
    """The host spent `seconds` in a path, at whose start the device had this backlog."""
    is_on_host = innermost is not None and innermost.reading is None
    if is_on_host:
        hidden[path] = hidden.get(path, 0.0) + min(seconds, backlog)
        division.overlapping.add(path)
    if seconds > backlog and hidden:
        beyond = seconds - backlog - _LEAST_OUTLASTING
        if is_on_host and beyond > _OUTLASTS * sum(hidden.values()):
            for each, behind in hidden.items():
                division.outlasting[each] += behind
        hidden.clear()


class MainLane:
    """The stream that has had most of the recent spans' time."""

    _MEMORY = 0.9  # of a lane's time, from one stretch to the next
    _MOST_LANES = 4

    def __init__(self) -> None:
        self.lane: Any = None
        self._seconds: dict[Any, float] = {}

    def choose(self, lanes: set[Any], intervals: list[Interval]) -> Any:
        """Return the lane whose markers count for these intervals, if there is one."""
        if len(lanes | self._seconds.keys()) > 1:
            seconds = defaultdict(float, {k: self._MEMORY * v for k, v in self._seconds.items()})
            for each in intervals:
                row, reading = each.row, each.reading
                is_work = row and each.lane and not row.waits_for_peers()
                if is_work and reading.elapsed > reading.inner:
                    seconds[each.lane] += reading.elapsed - reading.inner
            kept = sorted(seconds, key=seconds.__getitem__, reverse=True)[: self._MOST_LANES]
            self._seconds = {lane: seconds[lane] for lane in kept if seconds[lane] > 1e-9}
        elif lanes:
            self._seconds = dict.fromkeys(lanes, 1e-6)
        self.lane = next(iter(self._seconds), None)
        return None if self.lane is None or self.lane.trust.distrust else self.lane
