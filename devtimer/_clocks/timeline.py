"""The arithmetic of the check. No clock is read here, and nothing is decided about trust.

Every marker has a stamp on the device's clock and a bracket on the host's: it ran after it was
`submitted` and before it was `seen` done. Each bracket bounds the offset `host - device`, and
the timeline keeps the running intersection of those bounds.
"""

from __future__ import annotations

import enum
import math

DRIFT = 0.005  # the clocks' rates may differ by this much
SLACK = 100e-6  # allowed in each comparison, unless the device's tick is longer
NARROW = 0.01  # a checkpoint's bracket, as a share of the stretch that it confirms
# Healthy queues have shown a marker as done 16 ms after stamping it. Far beyond that, the
# evidence is still too weak to accuse, but the stretch should not be confirmed later either.
_LONGEST_LAG = 0.05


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

    def place(self, stamp: float, submitted: float, seen: float) -> float:
        """Add a marker and return 0, or change nothing and return by how much it cannot fit.

        The misfit is positive if the device's clock fell behind, negative if it ran ahead, and
        infinite if the stamp is not a number.
        """
        slack = self.slack
        step = stamp - self.stamp
        if not -slack <= step < math.inf:
            return -step if step < 0 else math.inf
        widening = DRIFT * step if step > 0 else 0.0
        low, high = self.low - widening, self.high + widening
        earliest, latest = submitted - stamp - slack, seen - stamp + slack
        if earliest > high:
            return earliest - high
        if latest < low:
            return latest - low
        self.low = earliest if earliest > low else low
        self.high = latest if latest < high else high
        self.likely_low -= widening
        self.stamp = stamp
        return 0.0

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
