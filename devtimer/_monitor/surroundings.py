"""What slows the watched thread from outside its code: the machine, other threads and switches."""

from __future__ import annotations

import os
import sys
import threading
import time
from typing import NamedTuple

from .. import _cores, _processes
from .._analysis.samples import Load
from .._frameworks.known import debugging_switches
from .._threads import programs_seconds
from . import places
from .places import Place

_SHORTEST_GAP = 0.25
_MOST_THREADS = 64


class Surroundings(NamedTuple):
    """Those of the time since the last were given."""

    load: Load
    rival: Place | None  # where the busiest of the other Python threads is


class _Counters(NamedTuple):
    at: float
    thread: int
    cores: set[int]
    scheduling: _processes.Scheduling
    process: float
    machine: _cores.Use
    threads: dict[int, float]


class Meter:
    """Only the monitor's thread calls it."""

    def __init__(self) -> None:
        self._before: _Counters | None = None
        self._quota = _cores.quota()
        self._due = 0.0

    def read(self, thread: int) -> Surroundings | None:
        """None if it was asked a moment ago, or if the system does not show enough."""
        if (now := time.monotonic()) < self._due:
            return None
        before, self._due = self._before, now + _SHORTEST_GAP
        self._before = after = _count(thread, now)
        if not (before and after and (before.thread, before.cores) == (thread, after.cores)):
            return None
        seconds, ran = now - before.at, after.scheduling.ran - before.scheduling.ran
        busy, stolen = (max(0.0, a - b) for a, b in zip(after.machine, before.machine, strict=True))
        waited = after.scheduling.waited_for_a_core - before.scheduling.waited_for_a_core
        others = {t: s - before.threads.get(t, s) for t, s in after.threads.items() if t != thread}
        rival = max(others, key=others.__getitem__, default=None)
        load = Load(
            seconds=seconds,
            ran=max(0.0, ran),
            waited=max(0.0, waited + ran * stolen / max(busy, ran, 1e-3)),
            process=max(0.0, after.process - before.process),
            machine=busy + stolen,
            rival=max(0.0, others[rival]) if rival else 0.0,
            cores=len(after.cores),
            machine_cores=os.cpu_count() or 0,
            quota=self._quota,
            switches=dict.fromkeys(_switches(), seconds),
        )
        return Surroundings(load, places.place_of(rival) if rival and load.rival else None)


def _count(thread: int, now: float) -> _Counters | None:
    known: dict[int, threading.Thread] = vars(threading)["_active"].copy()  # this takes no lock
    task = known[thread].native_id if thread in known else None
    if not (task and (scheduling := _processes.scheduling(f"self/task/{task}"))):
        return None
    cores = _cores.allowed(task)
    threads = {
        ident: _cores.thread_seconds(each.native_id)
        for ident, each in list(known.items())[:_MOST_THREADS]
        if each.native_id
    }
    return _Counters(now, thread, cores, scheduling, programs_seconds(), _cores.use(cores), threads)


def _switches() -> list[str]:
    found = debugging_switches()
    if getattr(sys.modules.get("_tracemalloc"), "is_tracing", bool)():
        found.append("tracemalloc")
    if sys.flags.dev_mode:
        found.append("Python's development mode")
    return found
