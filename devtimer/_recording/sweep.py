"""The sweep: it divides a stretch of the stepping thread's time among the spans that were open.

A program and its device run side by side, so their times cannot be added. The sweep follows the
*frontier*, which is the time by which both have finished all that the program has done so far.
That is the host's own time, or the time at which the latest marker ran, whichever is later. A
span's *cost* is how far the frontier moved while it was the innermost open span. Time that hides
behind other work does not move the frontier, and the costs add up to the length of the step.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from operator import itemgetter
from typing import Any

from .._records import HOST, OUTSIDE

# A span, as its row, its start and end on the host, and its lane and reading if it has them.
Entry = tuple[Any, float, float, Any, Any]

# A host span that goes on for this much longer than the device's backlog was not waiting for it.
_OUTLASTS = 0.15
_LEAST_OUTLASTING = 500e-6
_order = itemgetter(0)


class Tally:
    """Seconds by path. Each second belongs to one path, and not also to that path's parents."""

    __slots__ = ("cost", "host", "outlasting", "on_host", "aside")

    def __init__(self) -> None:
        self.cost: dict[str, float] = defaultdict(float)
        self.host: dict[str, float] = defaultdict(float)
        # The host's time that overlapped a backlog, in host spans that went on after the backlog.
        self.outlasting: dict[str, float] = defaultdict(float)
        self.on_host: set[str] = set()  # the paths that were timed on the host
        self.aside: dict[str, float] = defaultdict(float)  # readings on other streams

    def add(self, other: Tally, weight: float = 1.0, without: Collection[str] = ()) -> None:
        for part in "cost", "host", "outlasting", "aside":
            sums = getattr(self, part)
            for path, seconds in getattr(other, part).items():
                if path not in without:
                    sums[path] += weight * seconds
        self.on_host |= other.on_host.difference(without)

    def own(self) -> dict[str, float]:
        """Each path's time on its own clock, whether or not other work hid it."""
        return self.cost | {path: self.host[path] for path in self.on_host} | self.aside


def ended_within(entries: list[Entry], began: float, ended: float) -> list[Entry]:
    """The spans that both began and ended between these times."""
    return [entry for entry in entries if entry[0] and began <= entry[1] and entry[2] <= ended]


def sweep(
    tally: Tally, entries: list[Entry], began: float, ended: float, frontier: float, main: Any
) -> float:
    """Add the time from `began` to `ended` to the tally, and return the new frontier.

    `main` is the lane whose markers count. A span that is still open has an infinite end.
    """
    events = _events(tally, entries, began, ended, main)
    cost, host, on_host = tally.cost, tally.host, tally.on_host
    open_paths, path, now = {-1: OUTSIDE}, OUTSIDE, began
    hidden: dict[str, float] = defaultdict(float)  # the host's time behind the present backlog
    for moment, number, entered, ran_at in events:
        if moment > now:
            host[path] += moment - now
            if moment <= frontier:
                if path in on_host:
                    hidden[path] += moment - now
            else:
                if frontier > now:
                    hidden[path] += frontier - now
                    beyond = moment - frontier - _LEAST_OUTLASTING
                    if beyond > 0 and path in on_host and beyond > _OUTLASTS * sum(hidden.values()):
                        for each, seconds in hidden.items():
                            tally.outlasting[each] += seconds
                    hidden.clear()
                cost[path] += moment - frontier
                frontier = moment
            now = moment
        if ran_at > frontier:
            cost[path] += ran_at - frontier
            frontier = ran_at
        if entered:
            path = open_paths[number] = entered
        elif number >= 0:
            del open_paths[number]
            path = next(reversed(open_paths.values()))
    return frontier


def _events(
    tally: Tally, entries: list[Entry], began: float, ended: float, main: Any
) -> list[tuple[float, int, str, float]]:
    """Each start and end, as its time, its span's number, a start's path, and when its marker ran.

    A mark that closes the stretch has no row. Among equal times, ends come first and inner starts
    come last.
    """
    starts, ends = [], []
    for number, (row, start, end, lane, reading) in enumerate(entries):
        if row is None:
            if lane is main:
                ends.append((ended, -1, "", getattr(reading, "at", 0.0)))
            continue
        if not (row.device and began < end and start < end and start < ended):
            continue
        start_ran_at = end_ran_at = 0.0
        if lane is None:
            if row.device is HOST:
                tally.on_host.add(row.path)
        elif lane is main:
            start_ran_at = getattr(reading.start, "at", 0.0)
            end_ran_at = getattr(reading, "at", 0.0)
        elif end <= ended and reading.elapsed >= reading.inner:
            tally.aside[row.path] += reading.elapsed - reading.inner
        starts.append((start, number, row.path, start_ran_at))
        if end <= ended:
            ends.append((end, number, "", end_ran_at))
    return sorted([*ends, *reversed(starts), (ended, -1, "", 0.0)], key=_order)
