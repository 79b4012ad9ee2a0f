"""The jitted calls that JAX may not have finished, as far as their outputs show.

JAX can only be asked whether an array is ready. No array may be kept alive for that, so a call is
*hidden* once the program has dropped or donated its outputs. A later call then answers for it.
"""

from __future__ import annotations

import math
import time
import weakref
from collections import deque
from typing import Any

_MOST_PENDING, _MOST_NAMED = 4096, 2


class Call:
    """Its times are readings of `perf_counter`."""

    __slots__ = ("name", "outputs", "unready_at", "ready_at")

    def __init__(self, at: float, name: str, outputs: list[weakref.ref[Any]]) -> None:
        self.name, self.outputs = name, outputs  # the name is empty for one of JAX's own operators
        self.unready_at, self.ready_at = at, math.inf  # when it was last and first seen so

    def is_ready(self) -> bool | None:
        for output in self.outputs:
            array = output()
            try:
                if array is not None and not array.is_deleted():
                    return bool(array.is_ready())
            except RuntimeError:  # another thread has donated it just now
                pass
        return None


class Queue:
    """Any thread may call it."""

    def __init__(self) -> None:
        self.is_followed = False
        self._newest: Call | None = None
        self._pending: deque[Call] = deque(maxlen=_MOST_PENDING)
        self._hidden: deque[Call] = deque(maxlen=_MOST_PENDING)  # they came before all of those

    def add(self, call: Call) -> None:
        self.poll(call.unready_at)
        self._pending.append(call)
        self._newest = call

    def poll(self, now: float) -> Call | None:
        """Note which calls have finished. Return the first that is seen not to have."""
        while self._pending:
            try:
                call = self._pending[0]
                if (is_ready := call.is_ready()) is False:
                    call.unready_at = now
                    return call
                self._pending.remove(call)
                # A program that drops its newest result has read it, and has not passed it on.
                is_ready = is_ready or not (
                    self._pending or any(each() is not None for each in call.outputs)
                )
                self._hidden.append(call)
                while is_ready and self._hidden:
                    self._hidden.popleft().ready_at = now
            except (IndexError, ValueError):  # another thread is polling too
                pass
        return None

    def is_idle(self) -> bool:
        return self.poll(time.perf_counter()) is None

    def newest(self) -> Call | None:
        return self._newest

    def has_finished(self, call: Call | None) -> bool:
        return self.is_idle() or call is None or call.ready_at < math.inf

    def running(self) -> str:
        """The program's function that the device is at, or those that it can be at."""
        first = self.poll(time.perf_counter())
        names = {call.name for call in (*self._hidden.copy(), first) if call and call.name}
        if first is None or len(names) > _MOST_NAMED:
            return "several functions" if first else ""
        return " or ".join(sorted(names))


queue = Queue()
