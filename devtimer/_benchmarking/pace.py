"""How fast the host was while a benchmark ran.

A shared or throttled machine can be twice as slow in one run as in the next, while each run looks
steady. So a fixed piece of Python is timed between the samples.
"""

from __future__ import annotations

import time
from dataclasses import dataclass

_GAP = 0.03  # seconds between timings of the fixed task, which takes about 0.1 ms


@dataclass(frozen=True)
class Pace:
    """The fixed task's seconds: its 10th percentile, its median and its 90th percentile."""

    quick: float
    typical: float
    slow: float
    weight: float
    """How far the benchmark depends on the host's speed: 0 if it only waits, and at most 1."""

    def __post_init__(self) -> None:
        if not (1e-12 <= self.quick <= self.typical <= self.slow <= 1e6 and 0 <= self.weight <= 1):
            raise ValueError("`pace` needs three times in rising order, and a weight from 0 to 1")


def _time_task() -> float:
    began = time.perf_counter()
    sum(n * n for n in range(1000))
    return time.perf_counter() - began


class PaceLog:
    def __init__(self) -> None:
        self._readings: list[float] = []
        self._due = 0.0

    def read_if_due(self) -> None:
        if time.perf_counter() >= self._due:
            self._readings.append(min(_time_task(), _time_task()))  # the first finds cold caches
            self._due = time.perf_counter() + _GAP

    def pace(self, weight: float) -> Pace | None:
        ordered = sorted(filter(None, self._readings))
        if not ordered:
            return None
        quick, typical, slow = (ordered[len(ordered) * n // 10] for n in (1, 5, 9))
        return Pace(quick, typical, slow, weight)
