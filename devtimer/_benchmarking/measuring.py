"""The steps that every kind of benchmark takes: limit its time, warm up, and sum up."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from .._environment import benchmark_environment
from .._errors import UntimedWorkWarning
from .._process.state import state
from .._text import duration
from ..backends._registry import facts_of
from .intervals import is_falling
from .results import Measurement
from .sampler import TaskSampler
from .task import Task

DEFAULT_TIME = 2.0
# Shares of max_time. A slow start can be level, so that only waiting shows its end.
WARM_AT_LEAST, WARM_AT_MOST, STOP_AT_EARLIEST = 0.1, 0.4, 0.25
MOST_SAMPLES = 200_000
_LONGEST_MINIMUM = 5.0  # seconds of max_time beyond which the two minimums stop growing


class TimeLimit:
    """The seconds that a benchmark may take, counted from when this object is made."""

    def __init__(self, seconds: float, show: Callable[[float], object] = lambda _: None) -> None:
        self._seconds, self._show, self._began = seconds, show, time.perf_counter()

    def lift(self) -> None:
        self._seconds = math.inf

    def past(self, share: float, done: float = 0.0) -> bool:
        """`done` is the share of the work done, where that is known apart from the time."""
        spent = time.perf_counter() - self._began
        self._show(max(done, spent / self._seconds))
        return spent >= share * self._seconds

    def past_minimum(self, share: float) -> bool:
        return self.past(share * min(1.0, _LONGEST_MINIMUM / self._seconds))

    def refund(self, seconds: float) -> None:
        self._began += seconds

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.refund(time.perf_counter() - began)


def warm_up(
    tasks: list[Task], sample: Callable[[Task], object], limit: TimeLimit, most: float
) -> None:
    """Sample until the timings stop falling. `sample` may remove a task from the list."""
    look_at, slowest = 12, 0.0
    while tasks and not limit.past(most):
        took = _time_of_round(tasks, sample)
        slowest = max(slowest, took)
        is_last_and_slowest = took == slowest and limit.past(2 * most)
        if is_last_and_slowest and _time_of_round(tasks, sample) < took / 10:
            limit.refund(took)  # a later call can compile too
        count = min((len(task.samples) for task in tasks), default=0)
        if count >= look_at and limit.past_minimum(WARM_AT_LEAST):
            if not any(is_falling(task.samples[count // 3 :]) for task in tasks):
                break
            look_at = count * 5 // 4


def _time_of_round(tasks: list[Task], sample: Callable[[Task], object]) -> float:
    began = time.perf_counter()
    for task in tasks[:]:
        sample(task)
    return time.perf_counter() - began


def level_batches(tasks: list[Task]) -> None:
    """Fix the batches. Similar sizes become one, so that the markers weigh the same on each."""
    size = 0
    for task in sorted(tasks, key=lambda task: -task.size):
        size = size if 0 < size <= 4 * task.size else task.size
        task.batch = task.size = task.batch or size


def measurement(
    sampler: TaskSampler,
    task: Task,
    stopped: Any,
    bytes: float | None = None,
    flops: float | None = None,
) -> Measurement:
    warmup = task.calls - task.size * len(task.samples)
    sampler.check_samples(task)
    device, reason = sampler.device, None
    if sampler.fault:
        reason = f"Timed on the host, as the device's clock is bad: {sampler.fault}."
    elif sampler.by_host:
        reason = "Timed on the host, as the call is too short for the device's clock."
    if task.untimed:
        state.notices.warn(
            UntimedWorkWarning(
                f"{device.label} stayed busy for {duration(task.untimed)} after {task.name!r} "
                "ended, so work on another stream is missing from its figures. Pass that stream, "
                "or make the timed one wait for it."
            )
        )
    facts = device.facts or facts_of(device.backend)
    return Measurement(
        name=task.name,
        device=device.label,
        samples=list(task.samples),
        batch=task.size,
        first=task.first,
        host_time=median(task.launches),
        verdict=sampler.verdict(task),
        source=sampler.source,
        reason=reason,
        stopped=stopped,
        warmup=warmup,
        limited_by=sampler.limited_by(task),
        untimed=task.untimed,
        cold=sampler.cold,
        environment=benchmark_environment() | {"adapter": device.name} | facts,
        hide_launch=sampler.hide_launch,
        pace=sampler.pace(task),
        bytes=float(bytes) if bytes else None,
        flops=float(flops) if flops else None,
    )
