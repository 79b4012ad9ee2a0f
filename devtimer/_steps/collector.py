"""When Python's garbage collector ran."""

from __future__ import annotations

import gc
import math
from bisect import bisect_left
from collections import deque
from functools import partial
from time import perf_counter

_KEPT = 8192  # collections


def _noting_the_time_in(times: deque[float]) -> property:
    """An attribute that appends the time whenever it is read, and runs no Python code to do so."""
    return property(partial(next, map(times.append, iter(perf_counter, None))))


class Collections:
    """It touches the collector only once a program has steps, or a monitor."""

    def __init__(self) -> None:
        self._starts: deque[float] = deque(maxlen=_KEPT)
        self._stops: deque[float] = deque(maxlen=_KEPT)
        self._is_listening = False

    def listen(self) -> None:
        """The collector calls its callbacks with "start" or "stop", and a dict.

        This callback is `getattr`. One that was written in Python could be interrupted by Ctrl-C,
        and the collector would swallow that interrupt.
        """
        if not self._is_listening:
            self._is_listening = True

            class Listener:
                start = _noting_the_time_in(self._starts)
                stop = _noting_the_time_in(self._stops)

            gc.callbacks.append(partial(getattr, Listener()))

    def was_running_at(self, moment: float) -> bool:
        started, stopped = (
            times[at - 1] if (at := bisect_left(times, moment)) else -math.inf
            for times in (self._starts, self._stops)
        )
        return started > stopped

    def seconds_between(self, began: float, ended: float) -> float:
        starts, stops = (
            [times[at] for at in range(bisect_left(times, began), bisect_left(times, ended))]
            for times in (self._starts, self._stops)
        )
        return max(0.0, sum(stops) - sum(starts)) if len(starts) == len(stops) else 0.0
