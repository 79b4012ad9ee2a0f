"""Watching, from outside, the processes of a job that send nothing."""

from __future__ import annotations

import math
from collections.abc import Callable

from .. import _processes
from .._processes import Scheduling, Status, Usage
from .._spool import Part
from .parts import Parts
from .stalls import Outside

_LOOKS = 10  # in each `hang_after`
_LONG_ABSENCE = 10.0
_WAKINGS_FOR_THE_GIL = 50  # a second; a waiter wakes every 5 ms, and a free writer thread seldom
_LONGEST_WAKING = 100e-6  # seconds of processor time, for a thread that only tries for the GIL


class Onlooker:
    def __init__(self, job_processes: Callable[[], dict[int, Status] | None], now: float) -> None:
        self._job_processes = job_processes
        self._awake_since = self._asked_at = self._looked_at = now
        self._worked_at = self._changed_at = -math.inf
        self._usage: dict[int, Usage] = {}
        self._threads: dict[str, Scheduling] = {}  # of the silent processes
        # For each silent process, when a thread of it was first looked at, and what that showed.
        self._first_seen: dict[str, tuple[float, Scheduling]] = {}

    def look(self, parts: Parts, now: float) -> Outside:
        patience = min((part.hang_after for part in parts.live.values()), default=math.inf)
        if now - self._asked_at > max(_LONG_ABSENCE, patience / 2):  # the job was suspended
            self._awake_since = now
        self._asked_at = now
        heard = {key: max(at, self._awake_since) for key, at in parts.heard_at.items()}
        silent = {key: p for key, p in parts.live.items() if now - heard[key] > _longest_silence(p)}
        is_frozen = {
            key: self._is_frozen(part, now)
            for key, part in silent.items()
            if part.process.active_at  # it has a monitor, and so has promised to go on sending
        }
        self._first_seen = {key: each for key, each in self._first_seen.items() if key in silent}
        if now - self._looked_at > patience / _LOOKS:
            speaking = (p for p in parts.live.values() if p.process.saves_every)
            waking = self._seconds_of_waking([part.pid for part in silent.values()])
            self._look_at_usage({p.pid for p in speaking if p.key not in silent}, waking, now)
        return Outside(
            is_frozen, now - self._worked_at, now - self._changed_at, now - parts.last_end
        )

    def _is_frozen(self, part: Part, now: float) -> bool:
        """Whether it is stopped, cannot get the GIL, or does nothing at all in its exit.

        Silence proves none of that, since a full disk or a call of `exec` causes it too.
        """
        status = _processes.status_of(part.pid) if part.machine == _processes.machine() else None
        is_exiting = not part.process.periodic
        thread = str(part.pid) if is_exiting else f"{part.pid}/task/{part.sender}"
        if status is None or status.state == "t" or not (seen := _processes.scheduling(thread)):
            return False  # "t" means that a debugger holds it
        if status.state == "T":
            # A job that is stopped as a whole is only suspended.
            return part.process.size > 1 or part.process.is_helper
        since, first = self._first_seen.setdefault(part.key, (now, seen))
        wakings = seen.wakings - first.wakings
        holds = not wakings if is_exiting else wakings >= _WAKINGS_FOR_THE_GIL * (now - since)
        if not holds:
            del self._first_seen[part.key]
        return holds and now - since > part.hang_after / 4

    def _seconds_of_waking(self, pids: list[int]) -> float:
        """Under the monitor's short switch interval, waiting for the GIL takes much of a core."""
        threads = (f"{pid}/task/{task}" for pid in pids for task in _processes.tasks_of(pid))
        before = self._threads
        self._threads = {name: seen for name in threads if (seen := _processes.scheduling(name))}
        seconds = 0.0
        for name in before.keys() & self._threads.keys():
            earlier, seen = before[name], self._threads[name]
            if (ran := seen.ran - earlier.ran) < _LONGEST_WAKING * (seen.wakings - earlier.wakings):
                seconds += ran
        return seconds

    def _look_at_usage(self, speaking: set[int], waking: float, now: float) -> None:
        """A process that speaks knows whether its own use is work, or a spinning wait."""
        before, seconds, self._looked_at = self._usage, now - self._looked_at, now
        processes = self._job_processes() or {}
        if processes.keys() != before.keys():
            self._changed_at = now
        self._usage, growth = {}, Usage()
        for pid, status in processes.items():
            usage = Usage(status.childrens_seconds)
            if pid not in speaking:
                usage = Usage(usage.seconds + status.seconds, _processes.bytes_moved(pid))
            self._usage[pid], earlier = usage, before.get(pid, Usage())
            growth = Usage(
                growth.seconds + max(0.0, usage.seconds - earlier.seconds),
                growth.bytes + max(0, usage.bytes - earlier.bytes),
            )
        if growth.is_work(Usage(waking), seconds):
            self._worked_at = now


def _longest_silence(part: Part) -> float:
    """A worker must be missed before its lead has a stall."""
    return part.hang_after * (0.6 if part.process.is_helper else 1.0)
