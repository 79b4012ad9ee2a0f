"""What may have slowed a step from outside the program's own code: collections and compiles."""

from __future__ import annotations

import gc
import sys
import time
from collections import deque
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple


class Events(NamedTuple):
    collecting: float = 0.0  # seconds in Python's garbage collector
    compiles: int = 0  # graphs that torch.compile made


class _AtStart(map):  # type: ignore[type-arg]
    start = property(fset=next)


class _AtStop(map):  # type: ignore[type-arg]
    stop = property(fset=next)


def _sum_of_times(kind: Any) -> deque[int]:
    """Have the collector add the clock to a sum at one of its phases, and keep the sum here.

    As in `Finalisers`, the callback is `setattr` and runs no Python code, so it cannot swallow
    Ctrl-C. Setting the phase's attribute advances an iterator.
    """
    latest = deque([0], maxlen=1)
    adder = kind(latest.append, accumulate(iter(time.perf_counter_ns, None)))
    gc.callbacks.append(partial(setattr, adder))
    return latest


def _compiled_graphs() -> int:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


class Disturbances:
    """It touches the collector only once a program has steps."""

    def __init__(self) -> None:
        self._sums: tuple[deque[int], deque[int]] | None = None
        self._nanoseconds = self._graphs = 0

    def since_last_asked(self) -> Events:
        starts, stops = self._sums = self._sums or (_sum_of_times(_AtStart), _sum_of_times(_AtStop))
        nanoseconds, graphs = stops[0] - starts[0], _compiled_graphs()
        # During a collection the sums do not pair up. The next two results are then impossible
        # ones, which the history drops.
        events = Events((nanoseconds - self._nanoseconds) / 1e9, max(0, graphs - self._graphs))
        self._nanoseconds, self._graphs = nanoseconds, graphs
        return events
