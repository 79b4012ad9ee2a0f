"""Watching, from outside, the processes of a job that send nothing."""

from __future__ import annotations

import math
from collections.abc import Callable

from .. import _processes
from .._processes import Status, Usage
from .parts import Parts
from .stalls import Outside

_LOOKS = 10  # in each `hang_after`
_LONG_ABSENCE = 10.0


class Onlooker:
    def __init__(self, job_processes: Callable[[], dict[int, Status] | None], now: float) -> None:
        self._job_processes = job_processes
        self._awake_since = self._asked_at = self._looked_at = now
        self._worked_at = -math.inf
        self._usage: dict[int, Usage] = {}
        self._ran: dict[str, tuple[float | None, float]] = {}  # seconds so far, and since when

    def look(self, parts: Parts, now: float) -> Outside:
        patience = min((part.hang_after for part in parts.live.values()), default=math.inf)
        if now - self._asked_at > max(_LONG_ABSENCE, patience / 2):  # the job was suspended
            self._awake_since = now
        self._asked_at = now
        silences = {
            key: now - max(parts.heard_at[key], self._awake_since)
            for key, part in parts.live.items()
            if part.process.saves_every
        }
        is_frozen = {
            key: self._seconds_frozen(parts, key, now) > parts.live[key].hang_after / 4
            for key, seconds in silences.items()
            if seconds > parts.live[key].hang_after
        }
        self._ran = {key: each for key, each in self._ran.items() if key in is_frozen}
        if now - self._looked_at > patience / _LOOKS:
            speaking = {parts.live[key].pid for key in silences.keys() - is_frozen.keys()}
            self._look_at_usage(speaking, now)
        return Outside(is_frozen, now - self._worked_at)

    def _seconds_frozen(self, parts: Parts, key: str, now: float) -> float:
        """It is 0 if that is unknown, and while a debugger holds the process."""
        part = parts.live[key]
        status = _processes.status_of(part.pid) if part.machine == _processes.machine() else None
        times = _processes.scheduling(part.pid) if status and status.state != "t" else None
        ran = times and times[0]
        if ran is None or self._ran.get(key, (None, 0.0))[0] != ran:
            self._ran[key] = ran, now
        return now - self._ran[key][1]

    def _look_at_usage(self, speaking: set[int], now: float) -> None:
        """A process that speaks knows whether its own use is work, or a spinning wait."""
        before, seconds, self._looked_at = self._usage, now - self._looked_at, now
        processes = self._job_processes() or {}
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
        if growth.is_work(Usage(), seconds):
            self._worked_at = now
