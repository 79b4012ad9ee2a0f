"""Why the monitor's thread was held up: by the driver, by the GIL or by a busy machine.

Linux shows how long a thread waited for a core, and how often it slept. A wait for the GIL is a
sleep for each switch interval, while a wait for the driver is one sleep or none.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import TypeVar

from .. import _processes

if sys.platform == "linux":
    from resource import RUSAGE_THREAD, getrusage

    def _sleeps() -> int:
        return getrusage(RUSAGE_THREAD).ru_nvcsw

    def preemptions() -> int:
        return getrusage(RUSAGE_THREAD).ru_nivcsw
else:
    _sleeps = preemptions = int

T = TypeVar("T")

_SHORTEST_DRIVER_SLEEP = 250e-6  # the monitor's switch interval is a tenth of this


class Delays:
    """Only the monitor's thread calls it. Times are readings of `monotonic`."""

    def __init__(self) -> None:
        self.blocked_from = self.blocked_until = 0.0  # the last call that the driver blocked
        self.call_under_way: tuple[float, str] | None = None  # since when, and to which device
        self._waited_for_a_core, self._used = 0.0, 0.0

    def start_over(self) -> None:
        """Call this after each sample."""
        self._waited_for_a_core, self._used = wait_for_a_core(), time.process_time()

    def timed(self, call: Callable[[], T], device: str, usual: float) -> T:
        """Make a call to the driver, which takes under `usual` seconds unless it is blocked."""
        sleeps, began = _sleeps(), time.monotonic()
        self.call_under_way = (began, device)
        try:
            result = call()
        finally:
            self.call_under_way = None
        ended = time.monotonic()
        seconds = ended - began
        slept_seldom = _sleeps() - sleeps <= seconds / _SHORTEST_DRIVER_SLEEP
        if seconds > usual and slept_seldom and not self._lacked_a_core(seconds):
            self.blocked_from, self.blocked_until = began, ended
        return result

    def was_for_the_gil(self, late_by: float) -> bool:
        """Whether a late waking had a core, and found another thread at work."""
        is_known = _processes.scheduling("thread-self") is not None
        others_ran = time.process_time() - self._used > late_by / 2
        return is_known and others_ran and not self._lacked_a_core(late_by)

    def _lacked_a_core(self, seconds: float) -> bool:
        return wait_for_a_core() - self._waited_for_a_core > seconds / 2


def wait_for_a_core() -> float:
    found = _processes.scheduling("thread-self")
    return found.waited_for_a_core if found else 0.0
