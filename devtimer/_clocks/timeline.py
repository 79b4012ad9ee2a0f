"""The arithmetic of the check. No clock is read here, and nothing is decided about trust.

Every marker has a stamp on the device's clock and a bracket on the host's: it ran after it was
`submitted` and before it was `seen` done. Each bracket bounds the offset `host - device`, and
the timeline keeps the running intersection of those bounds.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Protocol

DRIFT = 0.005  # the clocks' rates may differ by this much
SLACK = 100e-6  # allowed in each comparison, unless the device's tick is longer
NARROW = 0.01  # a cross-check's bracket, as a share of the stretch that it confirms
# Healthy queues have shown a marker as done 16 ms after stamping it. Far beyond that, the
# evidence is still too weak to accuse, but the stretch should not be confirmed later either.
LONGEST_LAG = 0.05
_SLOWEST, _FASTEST = 1 - DRIFT, 1 + DRIFT
_FINITE = 1e300


class Stamped(Protocol):
    stamp: float
    submitted: float
    seen: float


class Agreement(enum.Enum):
    """What a marker says about the spans since the last cross-check."""

    NOTHING = enum.auto()
    CONFIRMED = enum.auto()
    UNCONFIRMABLE = enum.auto()


class Timeline:
    """One stream's bounds on the offset. The first marker's stamp is 0."""

    __slots__ = (
        "slack",
        "spin",
        "stamp",
        "low",
        "high",
        "likely_low",
        "checked_at",
        "confirmable_at",
        "blur",
    )

    def __init__(self, slack: float, spin: float, submitted: float, unseen: float, seen: float):
        self.slack = slack
        self.spin = spin  # the width of a bracket on an idle stream
        self.stamp = 0.0
        self.low = submitted - slack
        self.high = seen + slack
        self._begin_stretch(unseen, seen)

    def _begin_stretch(self, unseen: float, seen: float) -> None:
        # Unlike `low`, this bound rests on "seen not done", so it may confirm but never accuse.
        self.likely_low = max(self.low, min(self.high, unseen - self.stamp - self.slack))
        self.checked_at = seen
        self.blur = 0.0  # how much error the counter's wraps could hide in the stretch
        # A stretch that begins with a wide bracket proves a rate only once it is long.
        self.confirmable_at = seen + (seen - unseen - self.spin) / NARROW

    def place(self, marks: Sequence[Stamped], until: float = math.inf) -> tuple[int, float]:
        """Add markers, up to the first that is stamped after `until` or cannot fit.

        Return how many were added, and by how much the next cannot fit: positive if the device's
        clock fell behind, negative if it ran ahead, infinite if the stamp is not a number.
        """
        slack, last, until = self.slack, self.stamp, min(until, _FINITE)
        # The bounds, as host times for the last marker and without the slack: fewer sums a marker.
        earliest, latest = self.low + last + slack, self.high + last - slack
        give, placed, misfit, backwards = 2 * slack, 0, 0.0, 0.0
        for mark in marks:
            stamp = mark.stamp
            step = stamp - last
            if step >= 0.0 and stamp <= until:
                after, before = earliest + step * _SLOWEST, latest + step * _FASTEST
            elif -slack <= step < _FINITE:
                widening = DRIFT * max(step, 0.0)
                after, before = earliest + step - widening, latest + step + widening
                backwards -= min(step, 0.0)
            else:
                misfit = -step if step < 0.0 else math.inf
                break
            if mark.submitted > after:
                after = mark.submitted
                if after - before > give:
                    misfit = after - before - give
                    break
            if mark.seen < before:
                before = mark.seen
                if after - before > give:
                    misfit = give - after + before
                    break
            earliest, latest, last = after, before, stamp
            placed += 1
            if stamp > until:
                break
        self.likely_low -= DRIFT * (last - self.stamp + backwards)
        self.stamp, self.low, self.high = last, earliest - last - slack, latest - last + slack
        return placed, misfit

    def rebase(self, stamp: float, submitted: float, unseen: float, seen: float) -> None:
        """Forget the bounds but keep the stamps, after the host's clock has moved."""
        self.stamp = stamp
        self.low = submitted - stamp - self.slack
        self.high = seen - stamp + self.slack
        self._begin_stretch(unseen, seen)

    def cross(self, stamp: float, submitted: float, unseen: float, seen: float) -> None:
        """Take new bounds after the counter has wrapped, but go on with the same stretch."""
        checked_at, blur = self.checked_at, self.blur
        confirmable_at = math.inf if self.likely_low > self.high else self.confirmable_at
        self.rebase(stamp, submitted, unseen, seen)
        self.checked_at, self.blur, self.confirmable_at = checked_at, blur, confirmable_at

    def loosen(self, slack: float) -> None:
        """Allow for a tick that has grown."""
        if (more := slack - self.slack) > 0:
            self.slack, self.high = slack, self.high + more
            self.low, self.likely_low = self.low - more, self.likely_low - more

    def cross_check(self, unseen: float, seen: float) -> Agreement:
        """Try the marker just placed as a cross-check. It was last seen not done at `unseen`."""
        lag = unseen - self.stamp - self.high
        if lag > 0:
            if lag < LONGEST_LAG:
                return Agreement.NOTHING
            self.confirmable_at = math.inf
            return Agreement.UNCONFIRMABLE
        allowed = self.spin + NARROW * (seen - self.checked_at)
        is_blurred = seen - unseen + self.blur > allowed
        if is_blurred and seen - unseen > self.spin:
            return Agreement.NOTHING
        if is_blurred or self.likely_low > self.high or seen < self.confirmable_at:
            self._begin_stretch(unseen, seen)
            return Agreement.UNCONFIRMABLE
        self.likely_low = max(self.likely_low, unseen - self.stamp - self.slack)
        self.checked_at, self.blur = seen, 0.0
        return Agreement.CONFIRMED
