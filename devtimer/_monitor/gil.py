"""Getting the GIL at a moment of the monitor's own choosing.

A thread that wakes gets the GIL when the program lets go of it, or once the *switch interval* has
passed. The first would bias the sample. So the thread wakes early, by a time called the *lead*, and
keeps the interval short from then until its sample. If the program's threads compete for the GIL,
that would hide the competition, so the interval then stays as it is.
"""

from __future__ import annotations

import sys
from time import sleep  # gevent replaces the one in the module

from . import places
from .surroundings import Surroundings

if sys.platform == "linux":
    import resource

_QUICK_SWITCHES = (14, 17, 23, 27)  # microseconds
_ROUNDING = 0.1e-6  # Python rounds an interval down to microseconds
_USUAL_LEAD = 1.2  # switch intervals
_LONGEST_USUAL_LEAD, _LONGEST_LEAD = 0.05, 0.2
_STARVED_MEMORY, _HELD_MEMORY, _CONTENTION_MEMORY = 0.998, 0.95, 0.8  # from one sample to the next
_BUSY_RIVAL, _OFTEN_HELD = 0.25, 0.2  # shares of the time
_SET_TIMER_SLACK = 29


def sharpen_timers() -> None:
    """Linux lets a thread's timed waits run 50 us over, which is longer than many launches take."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_SET_TIMER_SLACK, ctypes.c_ulong(1), 0, 0, 0)


def sleep_until_the_gil_is_back(seconds: float) -> bool:
    """Return whether another thread had the GIL on waking. Only Linux shows that."""
    before = _times_blocked()
    sleep(seconds)
    return _times_blocked() - before > 1


def _times_blocked() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if sys.platform == "linux" else 0


class Switching:
    def __init__(self) -> None:
        self._usual: float | None = None  # set while the interval is lowered
        self._usual_of: dict[int, float] = {}
        self._starved = 0.0  # the longest recent wait for the GIL
        self._contention = 0.0  # how often other threads have been running Python code
        self._held = self._rival = 0.0  # how often the GIL was, and how busy another thread is
        self._others: dict[int, object] = {}

    def usual_lead(self) -> float:
        return min(_USUAL_LEAD * (self._usual or sys.getswitchinterval()), _LONGEST_USUAL_LEAD)

    def lead(self) -> float:
        """Each launch lets go of the GIL too briefly to lose it, and restarts a waiter's interval.

        A burst of launches thus starves the thread, and the lead must outlast the burst. A short
        interval would slow threads that compete for the GIL, so their programs keep the usual lead.
        """
        if self._is_competed_for:
            return 0.0
        return self.usual_lead() + (self._contention < 0.5) * min(2 * self._starved, _LONGEST_LEAD)

    def note_waking(self, late_by: float, working_thread: int) -> None:
        self._starved *= _STARVED_MEMORY
        if late_by > self.usual_lead():
            self._starved = max(self._starved, late_by)
        before, self._others = self._others, places.instructions_besides(working_thread)
        has_moved = any(before.get(thread, at) != at for thread, at in self._others.items())
        self._contention += (1 - _CONTENTION_MEMORY) * (has_moved - self._contention)

    def note_rivalry(self, was_gil_held: bool, around: Surroundings | None) -> None:
        self._held += (1 - _HELD_MEMORY) * (was_gil_held - self._held)
        if around is not None:
            self._rival = around.load.rival / around.load.seconds
            if around.rival and not (around.rival.callee or around.rival.innermost):
                self._held = 1.0  # it runs Python, which a short interval would hide

    @property
    def _is_competed_for(self) -> bool:
        return self._rival > _BUSY_RIVAL and self._held > _OFTEN_HELD

    def lower(self) -> None:
        if self._usual is None and not self._is_competed_for:
            self.restore()
            usual = self._usual = sys.getswitchinterval()
            free = [quick for quick in _QUICK_SWITCHES if self._usual_of.get(quick, usual) == usual]
            quick = next(iter(free), _QUICK_SWITCHES[-1])
            if usual > _QUICK_SWITCHES[-1] * 1e-6:
                self._usual_of[quick] = usual
                sys.setswitchinterval(quick * 1e-6 + _ROUNDING)

    def restore(self) -> None:
        """If the program has set an interval of its own meanwhile, that one stays.

        A program may also save the short interval, and put it back later. So each usual interval
        has a short one of its own, which shows what the program meant.
        """
        now = round(sys.getswitchinterval() * 1e6)
        if usual := self._usual_of.get(now) or self._usual_of.get(now + 1):
            sys.setswitchinterval(usual + _ROUNDING)
        self._usual = None
