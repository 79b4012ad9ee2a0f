"""Telling a host that waits for the device from one that merely runs beside it.

A *sync* is a place that the host leaves only when the stream has drained. So once a sample has
found the stream busy, the monitor looks again and again, until the host or the stream moves on.
"""

from __future__ import annotations

import contextlib
import time
from time import sleep  # gevent replaces the one in the module

from . import places
from .delays import preemptions
from .places import Place
from .probes import LeftAloneError, Probes

SHORTEST_GAP = 200e-6  # between looks
_GAP_SHARE = 0.01  # of the time waited so far
_LONGEST_GAP = 0.02
_WAKING = 500e-6  # a host may take this long to return from a wait
_FEWEST_LOOKS, _MANY_LOOKS = 2, 10
_MARKER_SPACING = 1.3


class Wait:
    """One possible wait. `look` returns its vote in the end: positive for a sync, 0 if unclear."""

    def __init__(self, probes: Probes, thread: int, place: Place) -> None:
        self._probes, self._thread, self.place = probes, thread, place
        self._began = self._looked = time.perf_counter()
        self._looks = self._marked = 0
        self._preempted = preemptions()
        self._drained_at: float | None = None

    @property
    def is_busy(self) -> bool:
        return self._drained_at is None

    @property
    def gap(self) -> float:
        return min(max(SHORTEST_GAP, _GAP_SHARE * (self._looked - self._began)), _LONGEST_GAP)

    def pause(self, seconds: float) -> None:
        until = time.perf_counter() + seconds
        with contextlib.suppress(LeftAloneError):  # the next look finds that too
            if self.is_busy:
                self._probes.watch_for(seconds)
        sleep(max(0.0, until - time.perf_counter()))

    def look(self) -> int | None:
        now, probes = time.perf_counter(), self._probes
        was_away = now - self._looked > 1e-3 + 4 * self.gap
        self._looked, preempted = now, preemptions()
        was_preempted, self._preempted = preempted != self._preempted, preempted
        has_left = places.place_of(self._thread) != self.place
        if self._drained_at is None:
            # The host may leave and come back between two looks. Later markers show that, since
            # they then lie behind more work than the first one does.
            add_marker = not has_left and self._looks >= _MARKER_SPACING * self._marked
            self._marked = self._looks if add_marker else self._marked
            if probes.is_still_busy(add_marker) and not has_left:
                self._looks += 1
                return None
            if not probes.has_drained():
                return 0 if was_preempted and probes.can_miss_a_drain() else -1
            self._drained_at = now
        if has_left or probes.has_new_work():
            if was_away or self._looks < _FEWEST_LOOKS:
                return 0
            return 2 if self._looks >= _MANY_LOOKS else 1
        return -1 if now - self._drained_at > _WAKING else None
