"""A stream's load: whether the device or the host was the one that waited."""

import math
from typing import NamedTuple

from .reading import Mark, Reading
from .timeline import DRIFT, Timeline

_CLOSE_BEHIND = 1 / 3  # of the time since the last marker


class Occupancy(NamedTuple):
    """Seconds of a stream's time. The part that is neither busy nor caught up is unknown."""

    covered: float
    busy: float  # a marker was queued behind work
    caught_up: float  # it ended with the device at, or close behind, the host


NO_OCCUPANCY = Occupancy(0.0, 0.0, 0.0)


class Load:
    """Places each marker on the host's axis, and sums up the time between them."""

    __slots__ = ("offset", "at", "busy", "caught_up", "since", "first", "last", "earlier")

    def __init__(self) -> None:
        # The offset is the host's time minus the device's. It moves only when a bracket forces it
        # to, so that durations keep their length.
        self.offset = self.at = -math.inf
        self.busy = self.caught_up = 0.0
        self.restart(-math.inf)

    def restart(self, since: float, earlier: Occupancy = NO_OCCUPANCY) -> None:
        """Count only the spans that begin after this host time, on top of an earlier count."""
        self.since, self.earlier = since, earlier
        self.first: Mark | None = None
        self.last: Mark | None = None

    def place(self, marks: list[Mark], timeline: Timeline) -> None:
        offset, last, busy, caught_up = self.offset, self.at, self.busy, self.caught_up
        if last == -math.inf:
            last = marks[0].submitted
        spin = timeline.spin
        # A marker's delay is at most its stamp, less its submission, plus this.
        unchecked = max(0.0, marks[-1].submitted - timeline.checked_at)
        margin = timeline.high - timeline.slack - spin - DRIFT * unchecked
        for mark in marks:
            stamp, submitted = mark.stamp, mark.submitted
            at = stamp + offset
            if at < submitted:
                at, offset = submitted, submitted - stamp
            elif at > mark.seen:
                at, offset = mark.seen, mark.seen - stamp
            if at > last:
                step = whole = at - last
                delay = at - submitted
                if delay > spin:
                    queued = delay if delay < step else step
                    busy += queued
                    step -= queued
                if stamp - submitted + margin <= _CLOSE_BEHIND * whole:
                    caught_up += step
                last = at
            mark.at = last
            mark.busy = busy
            mark.caught_up = caught_up
        self.offset, self.at, self.busy, self.caught_up = offset, last, busy, caught_up

    def attribute(self, readings: list[Reading], spin: float) -> None:
        """Note what each span's length was set by, if its markers show it."""
        for end in readings:
            start = end.start
            half = (end.at - start.at) * 0.5
            if end.busy - start.busy > half or (
                end.elapsed > spin
                and end.elapsed - (end.submitted - start.submitted) > max(spin, half)  # fell behind
            ):
                end.bound = "device"
            elif end.caught_up - start.caught_up > half:
                end.bound = "host"
        if self.first is None:  # a first span is seldom typical, so the count begins after it
            self.first = next((end for end in readings if end.start.submitted > self.since), None)
        if self.first is not None:
            self.last = readings[-1]

    def occupancy(self) -> Occupancy:
        first, last = self.first, self.last
        if first is None or last is None:
            return self.earlier
        return Occupancy(
            self.earlier.covered + max(0.0, last.at - first.at),
            self.earlier.busy + last.busy - first.busy,
            self.earlier.caught_up + last.caught_up - first.caught_up,
        )
