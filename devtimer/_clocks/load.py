"""Who is waiting: what the markers' delays say about one stream."""

from __future__ import annotations

import math
from typing import NamedTuple

from .reading import Mark
from .timeline import DRIFT, Timeline

_CLOSE_BEHIND = 1 / 3  # of the time since the last marker


class Occupancy(NamedTuple):
    """Seconds of a stream's time. What is neither of the last two is unknown."""

    covered: float
    busy: float  # a marker was queued behind work
    caught_up: float  # it ended with the device at, or close behind, the host


class Load:
    """Places each marker on the host's axis, and sums up the time between them."""

    __slots__ = ("offset", "at", "busy", "caught_up", "since", "first", "last", "longest")

    def __init__(self) -> None:
        # Host minus device. Moved only when a bracket forces it, so that durations are kept.
        self.offset = self.at = -math.inf
        self.busy = self.caught_up = 0.0
        self.restart(-math.inf)

    def restart(self, since: float) -> None:
        """Count only the spans that begin after this host time."""
        self.since = since
        self.first: Mark | None = None
        self.last: Mark | None = None
        self.longest = 0.0

    def place(self, mark: Mark, timeline: Timeline) -> None:
        stamp, submitted = mark.stamp, mark.submitted
        at = stamp + self.offset
        if not submitted <= at <= mark.seen:
            at = submitted if at < submitted else mark.seen
            self.offset = at - stamp
        step = at - self.at
        if step < 0:
            at = self.at
        elif step < math.inf:
            delay, spin = at - submitted, timeline.spin
            if delay > spin:
                self.busy += delay if delay < step else step
            else:
                delay = 0.0
            at_most = stamp + timeline.high - timeline.slack - submitted
            allowed = spin + _CLOSE_BEHIND * step + DRIFT * (at - timeline.checked_at)
            if delay < step and at_most <= allowed:
                self.caught_up += step - delay
                if step - delay > self.longest and self.first is not None:
                    self.longest = step - delay
        mark.at = self.at = at
        mark.busy = self.busy
        mark.caught_up = self.caught_up

    def bound(self, start: Mark, end: Mark, seconds: float, spin: float) -> str | None:
        """What a span's length was set by, if its markers show it."""
        if self.first is not None:
            self.last = end
        elif start.submitted > self.since:
            self.first = end  # a first span is seldom typical, so the count begins after it
        fell_behind = seconds - (end.submitted - start.submitted)
        length = end.at - start.at
        if end.busy - start.busy > length / 2 or fell_behind > max(spin, seconds / 2):
            return "device"
        return "host" if end.caught_up - start.caught_up > length / 2 else None

    def occupancy(self) -> Occupancy:
        """Without the longest single wait for the host, which is usually start-up."""
        first, last = self.first, self.last
        if first is None or last is None:
            return Occupancy(0.0, 0.0, 0.0)
        caught_up = last.caught_up - first.caught_up
        once = min(self.longest, caught_up)
        return Occupancy(
            max(0.0, last.at - first.at - once), last.busy - first.busy, caught_up - once
        )
