"""Takes samples with a number of calls that no timing and no fault of a clock can change."""

from __future__ import annotations

import math
from collections.abc import Callable

from .._verdict import Verdict
from .sampler import BatchTiming, TaskSampler
from .task import Task


class CountedSampler(TaskSampler):
    """No batch is taken again. Each is timed on both clocks, and one is chosen at the end."""

    def _must_start_idle(self) -> bool:
        return True

    def run(self, task: Task, warmup: int, runs: int, show: Callable[[float], object]) -> None:
        """`warmup` counts the calls that have already been made."""
        for _ in range(warmup - task.calls):
            self._time_batch(task, 1)
        timings: list[BatchTiming] = []
        while len(timings) < runs:
            timings.append(self._time_batch(task, task.size))
            show(len(timings) / runs)
        errors = [timing.reading.take_error() for timing in timings]
        timings = [timing for timing, error in zip(timings, errors, strict=True) if error is None]
        if not timings:
            raise next(filter(None, errors))
        self.confirm()
        if self.source == "device" and any(self._is_coarse(each.seconds) for each in timings):
            self._turn_to_host()
        for on_device, reading, whole, launch, _ in timings:
            seconds = whole if self.by_host else on_device
            if seconds > 0 and (self.source == "host" or reading.verdict is not Verdict.BAD):
                task.keep(seconds, launch, reading)
        if not task.samples:
            raise RuntimeError(f"no sample of {task.name} could be timed; raise batch= or runs=")

    def _time_batch(self, task: Task, size: int) -> BatchTiming:
        with self._noting_the_pace(task):
            timing = self._time_untraced(task, size, None)
        if math.isnan(task.first):
            task.first = timing.whole
        return timing
