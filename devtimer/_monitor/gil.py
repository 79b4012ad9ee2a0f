"""Getting the GIL at a moment of the monitor's own choosing.

A thread that wakes gets the GIL when the program lets go of it, or once the *switch interval* has
passed. The first would bias the sample. So the thread wakes early, by a time called the *lead*, and
keeps the interval short from then until its sample.
"""

from __future__ import annotations

import sys

from . import places

_QUICK_SWITCH = 15e-6
_USUAL_LEAD = 1.2  # switch intervals
_LONGEST_USUAL_LEAD, _LONGEST_LEAD = 0.05, 0.2
_STARVED_MEMORY, _RIVALRY_MEMORY = 0.998, 0.8  # from one sample to the next
_SET_TIMER_SLACK = 29


def sharpen_timers() -> None:
    """Linux lets a thread's timed waits run 50 us over, which is longer than many launches take."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_SET_TIMER_SLACK, ctypes.c_ulong(1), 0, 0, 0)


class Switching:
    def __init__(self) -> None:
        self._usual: float | None = None  # set while the interval is lowered
        self._quick = 0.0
        self._starved = 0.0  # the longest recent wait for the GIL
        self._rivalry = 0.0  # how often other threads have been running Python code
        self._others: dict[int, object] = {}

    def usual_lead(self) -> float:
        return min(_USUAL_LEAD * (self._usual or sys.getswitchinterval()), _LONGEST_USUAL_LEAD)

    def lead(self) -> float:
        """Each launch lets go of the GIL too briefly to lose it, and restarts a waiter's interval.

        A burst of launches thus starves the thread, and the lead must outlast the burst. A short
        interval would slow threads that compete for the GIL, so their programs keep the usual lead.
        """
        return self.usual_lead() + (self._rivalry < 0.5) * min(2 * self._starved, _LONGEST_LEAD)

    def note_waking(self, late_by: float, working_thread: int) -> None:
        self._starved *= _STARVED_MEMORY
        if late_by > self.usual_lead():
            self._starved = max(self._starved, late_by)
        before, self._others = self._others, places.instructions_besides(working_thread)
        has_moved = any(before.get(thread, at) != at for thread, at in self._others.items())
        self._rivalry += (1 - _RIVALRY_MEMORY) * (has_moved - self._rivalry)

    def lower(self) -> None:
        if self._usual is None:
            self._usual = sys.getswitchinterval()
            sys.setswitchinterval(min(self._usual, _QUICK_SWITCH))
            self._quick = sys.getswitchinterval()

    def restore(self) -> None:
        """If the program has set an interval of its own meanwhile, that one stays."""
        usual = self._usual
        if usual is not None and sys.getswitchinterval() == self._quick:
            sys.setswitchinterval(usual + 0.1e-6)  # Python rounds it down to microseconds
        self._usual = None
