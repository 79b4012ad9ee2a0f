"""The arithmetic of the check. No clock is read here, and nothing is decided about trust.

Every marker has a stamp on the device's clock and a bracket on the host's: it ran after it was
`submitted` and before it was `seen` done. Each bracket bounds the offset `host - device`, and
the timeline keeps the running intersection of those bounds.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from typing import Protocol

DRIFT = 0.005  # the clocks' rates may differ by this much
SLACK = 100e-6  # allowed in each comparison, unless the device's tick is longer
NARROW = 0.01  # a checkpoint's bracket, as a share of the stretch that it confirms
# Healthy queues have shown a marker as done 16 ms after stamping it. Far beyond that, the
# evidence is still too weak to accuse, but the stretch should not be confirmed later either.
_LONGEST_LAG = 0.05


class Stamped(Protocol):
    stamp: float
    submitted: float
    seen: float


class Finding(enum.Enum):
    """What a marker says about the spans since the last checkpoint."""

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
        # A stretch that begins with a wide bracket proves a rate only once it is long.
        self.confirmable_at = seen + (seen - unseen - self.spin) / NARROW

    def place(self, marks: Iterable[Stamped], until: float = math.inf) -> tuple[int, float]:
        """Add markers, up to the first that is stamped after `until` or cannot fit.

        Return how many were added, and by how much the next cannot fit: positive if the device's
        clock fell behind, negative if it ran ahead, infinite if the stamp is not a number.
        """
        slack, last = self.slack, self.stamp
        low, high, likely_low = self.low, self.high, self.likely_low
        placed, misfit, backwards = 0, 0.0, -slack
        for mark in marks:
            stamp = mark.stamp
            step = stamp - last
            if not backwards <= step < 1e300:
                misfit = -step if step < 0.0 else math.inf
                break
            if step > 0.0:
                widening = DRIFT * step
                low -= widening
                high += widening
                likely_low -= widening
            earliest, latest = mark.submitted - stamp - slack, mark.seen - stamp + slack
            if earliest > high or latest < low:
                misfit = earliest - high if earliest > high else latest - low
                low, high = low + DRIFT * max(step, 0), high - DRIFT * max(step, 0)
                likely_low += DRIFT * max(step, 0)
                break
            if earliest > low:
                low = earliest
            if latest < high:
                high = latest
            last = stamp
            placed += 1
            if stamp > until:
                break
        self.stamp, self.low, self.high, self.likely_low = last, low, high, likely_low
        return placed, misfit

    def rebase(self, stamp: float, submitted: float, unseen: float, seen: float) -> None:
        """Forget the bounds but keep the stamps, after the host's clock has moved."""
        self.stamp = stamp
        self.low = submitted - stamp - self.slack
        self.high = seen - stamp + self.slack
        self._begin_stretch(unseen, seen)

    def checkpoint(self, unseen: float, seen: float) -> Finding:
        """Try the marker just placed as a checkpoint. It was last seen not done at `unseen`."""
        lag = unseen - self.stamp - self.high
        if lag > 0:
            if lag < _LONGEST_LAG:
                return Finding.NOTHING
            self.confirmable_at = math.inf
            return Finding.UNCONFIRMABLE
        if seen - unseen > self.spin + NARROW * (seen - self.checked_at):
            return Finding.NOTHING
        if self.likely_low > self.high or seen < self.confirmable_at:
            self._begin_stretch(unseen, seen)
            return Finding.UNCONFIRMABLE
        self.likely_low = max(self.likely_low, unseen - self.stamp - self.slack)
        self.checked_at = seen
        return Finding.CONFIRMED
