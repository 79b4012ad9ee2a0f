"""Unwrapping a device's counter, which may return to zero every few minutes.

At a wrap, the stamps fall short of the host's time by a whole number of the counter's periods.
No runtime gives the period, so only the host can measure that *shortfall*, and only as closely as
it saw the markers around the wrap. Spans on either side of a wrap keep the device's own figures.
A span across one has the shortfall in its figure, and the shortfall's error decides its verdict.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from .._verdict import Verdict
from .reading import Mark, Reading
from .timeline import DRIFT, LONGEST_LAG, NARROW, Timeline

SHORTEST_PERIOD = 1.0  # seconds; a counter that wraps sooner is treated as a clock that lies
# A wrap between markers far apart looks like a slow clock. It is believed only if it is this large.
LEAST_UNSEEN = 60.0
_MOSTLY = 0.6  # if a stamp fell back by this share of the shortfall, there was only one wrap

_TOO_VAGUE = "the device's counter wrapped during it, and the host could not tell by how much"
_BY_THE_HOST = "the device's counter wrapped during it, so its figure rests on the host's clock"
_MAY_HAVE_WRAPPED = (
    "its ends were seen so late that the device's counter may have wrapped during it"
)
_READ_SHORT = "the host saw it run for far longer, so the device's counter may have wrapped"
_UNCHECKED = "it was too near the first wrap of the device's counter to be checked"


class Bounds(NamedTuple):
    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    def within(self, other: Bounds) -> Bounds:
        """The part that the two share. Its width is negative if there is none."""
        return Bounds(max(self.low, other.low), min(self.high, other.high))

    def times(self, factor: float) -> Bounds:
        return Bounds(self.low * factor, self.high * factor)

    def less(self, other: Bounds, give: float) -> Bounds:
        return Bounds(self.low - other.high - give, self.high - other.low + give)


class Estimate(NamedTuple):
    sure: Bounds  # from when markers were submitted and seen done
    likely: Bounds  # also from when they were seen not done, which a runtime may show late

    @property
    def best(self) -> float:
        return min(max(self.likely.middle, self.sure.low), self.sure.high)

    def times(self, factor: float) -> Estimate:
        return Estimate(self.sure.times(factor), self.likely.times(factor))

    def sharpened(self, other: Estimate) -> Estimate:
        sure = self.sure.within(other.sure)
        likely = min(self.likely, other.likely, key=lambda bounds: bounds.width)
        return Estimate(sure if sure.width >= 0 else other.sure, likely)


class Counter:
    """What the streams of one device have learnt about its counter."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.period: Estimate | None = None
        self.least_period = math.inf  # the least that it can be, once the counter has wrapped


class _Sighting(NamedTuple):
    """The likely bounds on the offset `host - device` at one stamp."""

    stamp: float
    offset: Bounds

    def doubt_at(self, stamp: float) -> float:
        return self.offset.width + 2 * DRIFT * abs(stamp - self.stamp)


def _sighting(first: Mark, last: Mark) -> _Sighting:
    high = last.seen - last.stamp
    return _Sighting(last.stamp, Bounds(min(first.unseen - first.stamp, high), high))


class Crossing:
    """One or more wraps between two neighbouring markers of a stream."""

    def __init__(self, timeline: Timeline, before: _Sighting, mark: Mark) -> None:
        self.before, self.after = before, _sighting(mark, mark)
        self.stamp_before, self._sure_before = timeline.stamp, Bounds(timeline.low, timeline.high)
        self.not_before = timeline.stamp + timeline.low  # on the host's clock
        self.applied = 0.0  # what was added to the later stamps
        self.wraps: int | None = None
        self.expected: Estimate | None = None  # from the period, if that was known
        self.is_blind = False  # more wraps could hide within the first marker's bracket
        self.next: Crossing | None = None
        slack = timeline.slack
        offset = Bounds(mark.submitted - mark.stamp - slack, mark.seen - mark.stamp + slack)
        # Time does not run backwards, which bounds the shortfall from below.
        least = Bounds(timeline.stamp - mark.stamp - slack, math.inf)
        measured = self._measure(offset, mark.seen - self.not_before, 0.0)
        likely = measured.likely.within(least)
        self.shortfall = Estimate(
            measured.sure.within(least), likely if likely.width >= 0 else measured.likely
        )

    def _measure(self, sure: Bounds, gap: float, applied: float) -> Estimate:
        drift, moved = DRIFT * gap, Bounds(-applied, -applied)
        likely_drift = drift + DRIFT * (self.stamp_before - self.before.stamp)
        return Estimate(
            sure.less(self._sure_before, drift).less(moved, 0.0),
            self.after.offset.less(self.before.offset, likely_drift).less(moved, 0.0),
        )

    def apply(self, mark: Mark) -> None:
        self.applied = max(self.estimate.best, self.stamp_before - mark.stamp)
        mark.stamp += self.applied
        self.after = _sighting(mark, mark)

    def sharpen(self, sighting: _Sighting, timeline: Timeline) -> None:
        """A later marker that the host saw more closely measures the shortfall better."""
        if sighting.doubt_at(self.stamp_before) < self.after.doubt_at(self.stamp_before):
            self.after = sighting
            gap = timeline.stamp + timeline.high - self.not_before
            measured = self._measure(Bounds(timeline.low, timeline.high), gap, self.applied)
            self.shortfall = self.shortfall.sharpened(measured)

    @property
    def estimate(self) -> Estimate:
        return self.expected.sharpened(self.shortfall) if self.was_expected else self.shortfall  # type: ignore[union-attr]

    @property
    def was_expected(self) -> bool:
        """Whether earlier wraps predicted this shortfall, so that it checks the stretch around."""
        expected = self.expected
        return bool(expected and expected.likely.within(self.shortfall.likely).width > -LONGEST_LAG)

    @property
    def blur(self) -> float:
        return self.before.offset.width + self.after.offset.width


class _Straddler(NamedTuple):
    reading: Reading
    counted: float  # between its stamps, with each shortfall as it was applied
    last: Crossing


class Unwrapper:
    """One timeline's wraps. The judge calls it under the lane's lock."""

    def __init__(self, counter: Counter, first: Mark) -> None:
        self._counter = counter
        self._best = _sighting(first, first)
        self._unwrapped_since = first.stamp
        self._latest: Crossing | None = None
        self._open: list[Crossing] = []  # those since the last cross-check
        self._straddlers: list[_Straddler] = []

    def sight(self, run: list[Mark], timeline: Timeline) -> None:
        """Note how closely the host saw a run of markers that has just been placed."""
        sighting = _sighting(run[0], run[-1])
        if sighting.offset.width <= self._best.doubt_at(sighting.stamp):
            self._best = sighting
        if self._open:
            self._open[-1].sharpen(sighting, timeline)
            timeline.blur = sum(crossing.blur for crossing in self._open[-64:])

    def explain(self, mark: Mark, timeline: Timeline) -> Crossing | None:
        """The crossing that explains why a mark's stamp falls short, if wraps could."""
        counted, crossing = mark.stamp - timeline.stamp, Crossing(timeline, self._best, mark)
        sure, likely = crossing.shortfall
        # A counter cannot count further than its period, in either direction.
        least = max(abs(counted), timeline.stamp - self._unwrapped_since) - 2 * timeline.slack
        if not (sure.width >= 0 and sure.high >= least and math.isfinite(counted)):
            return None
        period = self._counter.period
        if period is not None and least <= period.sure.high:
            if not self._fits(crossing, period, mark):
                return None
            least = period.sure.low
        elif least > SHORTEST_PERIOD and counted < 0 and least > _MOSTLY * sure.high:
            self._counter.period, crossing.wraps = None, 1
        elif (sure.high if counted < 0 else likely.low) < LEAST_UNSEEN:
            return None
        crossing.is_blind = mark.seen - mark.unseen >= least
        return crossing

    def _fits(self, crossing: Crossing, period: Estimate, mark: Mark) -> bool:
        sure, likely = crossing.shortfall
        since = self._latest.not_before if self._latest else -math.inf
        reach = min(sure.high, (mark.seen - since) * (1 + DRIFT))  # wraps come no sooner than due
        fewest = max(1, math.ceil(max(sure.low, likely.low - LONGEST_LAG) / period.sure.high))
        most = math.floor(reach / period.sure.low)
        if fewest == most:
            crossing.wraps, crossing.expected = most, period.times(most)
        return fewest <= most

    def cross(
        self, crossing: Crossing, mark: Mark, timeline: Timeline, unconfirmed: list[Reading]
    ) -> None:
        """Put the mark, and those after it, on the far side of a crossing."""
        period = crossing.shortfall.sure.low / crossing.wraps if crossing.wraps else LEAST_UNSEEN
        self._counter.least_period = period = max(period, SHORTEST_PERIOD)
        for reading in unconfirmed:
            if reading.seen - reading.stamp - timeline.low >= period:
                doubt_if_ambiguous(reading, period)
        crossing.apply(mark)
        timeline.cross(mark.stamp, mark.submitted, mark.unseen, mark.seen)
        if self._latest is not None:
            self._latest.next = crossing
        self._latest, self._best, self._unwrapped_since = crossing, crossing.after, mark.stamp
        self._open.append(crossing)
        self._learn(crossing)

    def _learn(self, crossing: Crossing) -> None:
        if crossing.wraps and not crossing.is_blind:
            period = crossing.estimate.times(1 / crossing.wraps)
            self._counter.period = period if period.sure.low > 0 else None

    def straddles(self, end: Reading) -> bool:
        return self._latest is not None and end.start.stamp < self._unwrapped_since

    def weigh(self, end: Reading, paused: float, slack: float) -> None:
        """Give a span across a wrap its figure so far. `close` may improve it."""
        assert self._latest is not None
        straddler = _Straddler(end, end.stamp - end.start.stamp - paused, self._latest)
        _figure(straddler, slack)
        if self._latest.is_blind and self._open and self._open[-1].after.doubt_at(end.stamp) > 1:
            doubt_if_ambiguous(end, self._counter.least_period)
            end.conclude(Verdict.UNVERIFIED, end.cause)
        self._straddlers.append(straddler)

    def close(self, unconfirmed: list[Reading], slack: float) -> None:
        """At the end of a stretch, conclude the readings that its wraps keep from being ok."""
        for straddler in self._straddlers:
            if straddler.reading.verdict is None and not _figure(straddler, slack):
                straddler.reading.conclude(Verdict.UNVERIFIED, straddler.reading.cause)
        straddling = {id(straddler.reading) for straddler in self._straddlers}
        for crossing in self._open:
            if crossing.was_expected or crossing.wraps is None:
                continue
            # The shortfall was measured across these, so it would hide any error in them.
            for reading in unconfirmed:
                began, ended = reading.start.stamp, reading.stamp
                inside = ended > crossing.before.stamp and began < crossing.after.stamp
                if inside and id(reading) not in straddling:
                    reading.conclude(Verdict.UNVERIFIED, _UNCHECKED)
        if self._open:
            self._learn(self._open[-1])
        self._open, self._straddlers = [], []


def _between_brackets(reading: Reading) -> Bounds:
    start = reading.start
    return Bounds(max(0.0, reading.unseen - start.seen), reading.seen - start.unseen)


def doubt_if_ambiguous(reading: Reading, period: float) -> None:
    """Give up a figure if the host's view would allow it to be a whole period longer or shorter.

    A span that outlasted the period would hardly ever read below a second, so such a figure stays.
    """
    shortest, longest = _between_brackets(reading)
    shortest = max(shortest, reading.unseen - reading.start.due)
    seconds, period = reading.elapsed, period * (1 - 2 * DRIFT)
    if reading.verdict is None and (seconds + period <= longest or seconds - period >= shortest):
        if seconds > SHORTEST_PERIOD:
            reading.elapsed, reading.source, reading.bound = math.nan, "none", None
        reading.conclude(Verdict.UNVERIFIED, _MAY_HAVE_WRAPPED)


def doubt_if_short(reading: Reading) -> None:
    """For a reading that will not be confirmed, and which the host saw run for far longer."""
    seen = _between_brackets(reading)
    missing = seen.low * (1 - DRIFT) - reading.elapsed
    if reading.verdict is None and reading.pause is None and missing > SHORTEST_PERIOD:
        is_close = seen.width <= 2 * NARROW * seen.low
        reading.elapsed, reading.source = (seen.middle, "host") if is_close else (math.nan, "none")
        reading.bound = None
        reading.conclude(Verdict.UNVERIFIED, _READ_SHORT)


def _figure(straddler: _Straddler, slack: float) -> bool:
    """Write the reading's figure and its cause. Return whether it is sure enough to be ok."""
    end, seconds, last = straddler
    crossing: Crossing | None = getattr(end.start, "crossing", None)
    likely_error = error = 0.0 if crossing else math.inf
    counted_wraps = True
    while crossing is not None:
        sure, likely = estimate = crossing.estimate
        seconds += estimate.best - crossing.applied
        at_most = max(sure.high - estimate.best, estimate.best - sure.low)
        error += at_most
        likely_error += min(at_most, likely.width / 2 + LONGEST_LAG)
        counted_wraps = counted_wraps and crossing.wraps is not None
        crossing = None if crossing is last else crossing.next
    if counted_wraps and error <= slack + DRIFT * seconds:
        end.elapsed, end.source, end.cause = max(0.0, seconds), "device", None
        return True
    if likely_error <= slack + NARROW * seconds:
        end.elapsed, end.source, end.cause = max(0.0, seconds), "host", _BY_THE_HOST
    else:
        end.elapsed, end.source, end.cause = math.nan, "none", _TOO_VAGUE
    return False
