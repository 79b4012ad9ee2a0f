"""Which of a runtime's devices the program really uses.

The current device is a poor guide, because it is device 0 in every thread that has not chosen
one. Having been started is a better one, but a stray call starts device 0 in many programs. The
best is that the framework has had the program's data there.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

OUR_OWN_BYTES = 512  # what devtimer's warm-up takes from a framework's allocator
_LOOK_EVERY = 64


class Usage:
    """What is known about one framework's devices. A device that has had data stays in use."""

    def __init__(self, allocator_has_data: Callable[[int], bool | None]) -> None:
        self._allocator_has_data = allocator_has_data  # it costs as much as two spans
        self.with_data: set[int] = set()
        self._calls = itertools.count()

    def has_data(self, index: int) -> bool:
        if index not in self.with_data and self._allocator_has_data(index):
            self.with_data.add(index)
        return index in self.with_data

    def choose(self, current: int, started: Sequence[int]) -> int | None:
        """The device to time, given the thread's current one and those that have been started."""
        if len(started) == 1:
            if not next(self._calls) % _LOOK_EVERY:
                self.has_data(started[0])  # once that is known, callers need not list the devices
            return started[0]
        if current in started and (current or self.has_data(0)):
            return current
        in_use = next(filter(self.has_data, started), None)
        if in_use is not None or not started:
            return in_use
        return current if current in started else started[0]
