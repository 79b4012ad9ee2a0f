"""Which of a runtime's devices the program really uses.

The current device is a poor guide, because it is device 0 in every thread that has not chosen
one. Having been started is a better one, but a stray call starts device 0 in many programs. The
best is that the framework has had the program's data there.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

_ROUNDING = 2 << 20  # an allocator may add this much to a large block
_WARM_UP_BYTES = 512  # what devtimer's warm-up takes from a framework's allocator
_LOOK_EVERY = 64


class Usage:
    """What is known about one framework's devices. A device that has had data stays in use."""

    def __init__(self, allocated: Callable[[int], tuple[int, int] | None]) -> None:
        # A device's bytes now and at their peak, or None. Asking costs as much as two spans.
        self.allocated = allocated
        self.with_data: set[int] = set()
        self._own_blocks: dict[int, set[int]] = {}  # the sizes of devtimer's own, by device
        self._calls = itertools.count()

    def has_data(self, index: int) -> bool:
        if index not in self.with_data:
            now, peak = self.allocated(index) or (0, 0)
            own = self._own_blocks.get(index, ())
            explained = _WARM_UP_BYTES + sum(size + _ROUNDING for size in own)
            if peak > explained or 0 < now < min(own, default=now + 1):
                self.with_data.add(index)
        return index in self.with_data

    def memory(self, index: int) -> tuple[int, int] | None:
        """The answer of `Backend.memory`. Asking does not change which device counts as in use."""
        figures = self.allocated(index)
        return figures if figures and figures[1] > _WARM_UP_BYTES else None

    def expect_own_block(self, index: int, size: int) -> None:
        """Call this before devtimer itself allocates, so that it is not taken for the program."""
        self.has_data(index)
        self._own_blocks.setdefault(index, set()).add(size)

    def others_with_data(self, index: int, count: int) -> str | None:
        """The answer of `Backend.work_elsewhere` for one of `count` devices.

        Any device but 0 is current only because the program chose it.
        """
        if index or count < 2 or self.has_data(index):
            return ""
        other = next(filter(self.has_data, range(1, count)), None)
        return None if other is None else f"the program has data only on device {other}"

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
