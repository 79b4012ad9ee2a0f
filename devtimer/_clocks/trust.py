"""The policy: what a disagreement costs a device's clock, and how it earns trust back."""

from __future__ import annotations

import math

from .._errors import BadClockWarning
from .._notices import Notices
from .._settings import Settings
from . import host

JUMP = 1.0  # seconds: a longer pause or jump may have an innocent cause
CLEAN = 10.0  # seconds without a disagreement before a probe may restore trust
SPIN_BUDGET = 0.001  # the share of the program's time that cross-checks may take


class Trust:
    """Whether one device's clock is trusted. The methods read no clock, and are told the time."""

    def __init__(self, label: str, settings: Settings, notices: Notices) -> None:
        self.label = label
        self._settings, self._notices = settings, notices
        self.distrust: str | None = None  # why, while the clock is distrusted
        self.first_fault: str | None = None
        self.probe_after = math.inf  # from then on, probe when a stream is next idle
        self.spin_after = -math.inf
        self.fence_after = -math.inf
        self._jump = (-math.inf, -math.inf)  # the last lone jump lay between these two times
        self._streams_that_jumped: set[int] = set()

    def warn(self, cause: str, outcome: str | None = None) -> None:
        if self.first_fault is None:
            self.first_fault = cause
            outcome = outcome or (
                "Spans across that moment are marked bad"
                if self.distrust is None
                else "Its spans now wait at both ends and use the host clock"
                if self._settings.fallback
                else "Its spans are marked bad"
            )
            self._notices.warn(
                BadClockWarning(
                    f"The clock of {self.label} is wrong: {cause}. {outcome}; "
                    "run `devtimer doctor` for a diagnosis."
                )
            )

    def strike(self, cause: str, now: float) -> None:
        self.distrust = self.distrust or cause
        self.probe_after = now + CLEAN
        self.warn(cause)

    def excuse_pause(self) -> bool:
        """Forget a disagreement across a long pause, provided that the next probe passes."""
        if self.distrust is None:
            self.probe_after = -math.inf
        return self.distrust is None

    def excuse_jump(self, stream: int, after: float, before: float) -> bool:
        """Forget a lone jump in the same way. Each stream may report the same jump once."""
        if self.distrust is not None:
            return False
        earliest, latest = self._jump
        if after <= latest and before >= earliest and stream not in self._streams_that_jumped:
            self._streams_that_jumped.add(stream)
            return True
        if before - latest < CLEAN:
            return False
        self._jump, self._streams_that_jumped = (after, before), {stream}
        return self.excuse_pause()

    def probed(self, fault: str | None, now: float) -> None:
        if fault is None:
            self.distrust, self.probe_after = None, math.inf
        else:
            self.strike(fault, now)

    def spun(self, seconds: float, usual: float, now: float) -> None:
        """Charge a cross-check to the budget. A few can be saved up; pre-emption is not charged."""
        saved_since = max(self.spin_after, now - 8 * usual / SPIN_BUDGET)
        self.spin_after = saved_since + min(seconds, 2 * usual) / SPIN_BUDGET

    def gave_up_waiting(self, now: float) -> None:
        """Stop waiting for long enough that such stalls cost 1% of the run at most."""
        self.fence_after = now + 100 * host.PATIENCE
