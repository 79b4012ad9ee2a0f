"""The host's side: how far to trust its clock, and how to wait with a known error."""

from __future__ import annotations

import time
from collections.abc import Callable

from .. import _settings

# The longest wait that the program did not ask for. The work may depend on its next line.
PATIENCE = 30.0

# The shortest sleep lasts about 60 µs, which is about 1% of this.
_SPIN_FIRST = 5e-3
_SLEEP_SHARE = 0.004
_LONGEST_SLEEP = 0.01


def slew() -> float:
    """How far NTP has bent perf_counter away from the hardware counter; 0 where unknown."""
    if not hasattr(time, "CLOCK_MONOTONIC_RAW"):
        return 0.0
    for _ in range(3):
        before = time.perf_counter()
        raw = time.clock_gettime(time.CLOCK_MONOTONIC_RAW)
        if time.perf_counter() - before < 20e-6:  # else pre-empted between the two clocks
            break
    return before - raw


def poll_until(done: Callable[[], bool], patience: float) -> bool:
    """Poll, at gaps of a small share of the time waited, until done, out of time or disabled.

    A blocking wait could not be bounded, and would not show when the marker was last undone.
    """
    began = time.perf_counter()
    while _settings.enabled:
        if done():
            return True
        waited = time.perf_counter() - began
        if waited >= patience:
            break
        if waited > _SPIN_FIRST:
            time.sleep(min(_SLEEP_SHARE * waited, _LONGEST_SLEEP))
    return False
