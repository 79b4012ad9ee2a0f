"""The host's side: how far to trust its clock, and how to wait with a known error."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

from .._settings import Settings

# The longest wait for a device that the program did not ask for. Such a wait needs a limit,
# because the queued work may itself be waiting for the program's next line.
PATIENCE = 30.0
# The longest wait for a lock by work that can just as well be done later.
BRIEF_WAIT = 0.05

FROZEN = "the host's clock, time.perf_counter, is frozen"

# A wait spins for this long before it sleeps. The shortest sleep, about 60 µs, is 1% of it.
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


def is_frozen() -> bool:
    """Whether something, such as a test's freezegun, has stopped perf_counter."""
    began = time.perf_counter()
    return all(time.perf_counter() == began for _ in range(1000))


def was_frozen_at(reading: float) -> bool:
    """For a reading that was taken twice. A clock that is now behind it has been swapped since."""
    return reading > time.perf_counter() or is_frozen()


class running_clock:
    """A block in which perf_counter runs even under freezegun. Dates stay frozen."""

    def __enter__(self) -> None:
        self._found = time.perf_counter
        freezegun = sys.modules.get("freezegun.api")
        if freezegun and self._found is getattr(freezegun, "fake_perf_counter", None):
            time.perf_counter = freezegun.real_perf_counter
        if is_frozen():
            raise RuntimeError(f"{FROZEN}; benchmark outside the code that replaced it")

    def __exit__(self, *exception: object) -> None:
        time.perf_counter = self._found


def poll_until(done: Callable[[], bool], patience: float, settings: Settings) -> bool:
    """Poll until `done` is true, the time is up or timing is turned off.

    The gap between polls is a small share of the time waited so far. A blocking wait would have no
    deadline, and would not show when the marker was last seen unfinished.
    """
    began = time.perf_counter()
    while settings.enabled:
        if done():
            return True
        waited = time.perf_counter() - began
        if waited >= patience:
            break
        if waited > _SPIN_FIRST:
            time.sleep(min(_SLEEP_SHARE * waited, _LONGEST_SLEEP))
    return False
