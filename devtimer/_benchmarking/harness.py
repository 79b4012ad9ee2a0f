"""`bench` and `compare`: warm up, sample, and stop."""

from __future__ import annotations

import math
import numbers
import random
import time
from collections.abc import Callable
from statistics import median
from typing import Any

from .._environment import environment
from .._errors import UntimedWorkWarning
from .._recording.state import state
from .._render.progress import Progress
from .._text import duration
from ..backends._registry import facts_of
from .intervals import PairedTest, is_falling, is_tight
from .results import Comparison, Measurement
from .sampler import Sampler, Task, apart_from_the_profile, task_for

Function = Callable[..., object]

_DEFAULT_TIME = 2.0
# Shares of max_time. A slow start can be level, so that only waiting shows its end.
_WARM_AT_LEAST, _WARM_AT_MOST, _STOP_AT_EARLIEST = 0.1, 0.4, 0.25
_LONGEST_MINIMUM = 5.0  # seconds of max_time beyond which the two minimums stop growing
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 200_000


def require(
    name: str, value: Any, least: float, whole: bool = False, or_equal: bool = False
) -> None:
    kind = numbers.Integral if whole else numbers.Real
    if value is None:
        return
    valid = isinstance(value, kind) and not isinstance(value, bool) and math.isfinite(value)
    if not (valid and (value >= least if whole or or_equal else value > least)):
        wanted = "a whole number" if whole else "a number"
        bound = f"from {least}" if whole or or_equal else f"above {least}"
        raise ValueError(f"{name}={value!r} is not valid: use {wanted} {bound}")


class _Budget:
    def __init__(self, seconds: float, progress: Progress) -> None:
        self._seconds, self._progress, self._began = seconds, progress, time.perf_counter()

    def lift(self) -> None:
        self._seconds = math.inf

    def past(self, share: float, done: float = 0.0) -> bool:
        """`done` is the share of the work done, where that is known apart from the time."""
        spent = time.perf_counter() - self._began
        self._progress.update(max(done, spent / self._seconds))
        return spent >= share * self._seconds

    def past_minimum(self, share: float) -> bool:
        return self.past(share * min(1.0, _LONGEST_MINIMUM / self._seconds))


def _warm_up(sampler: Sampler, calls: int | None, budget: _Budget, most: float) -> None:
    tasks = sampler.tasks
    for task in tasks if calls != 0 else ():
        sampler.call_first(task)
    if calls is None:
        look_at = 12
        while not budget.past(most):
            for task in tasks:
                sampler.sample(task)
            count = min(len(task.samples) for task in tasks)
            if count >= look_at and budget.past_minimum(_WARM_AT_LEAST):
                if not any(is_falling(task.samples[count // 3 :]) for task in tasks):
                    break
                look_at = count * 5 // 4
    for task in tasks:
        while calls is not None and task.calls < calls:
            task.size = min(task.size, calls - task.calls)
            sampler.sample(task)
        task.size = task.batch or task.size
        task.forget()


def _sample(
    sampler: Sampler, runs: int | None, precision: float, trims: bool, budget: _Budget
) -> Any:
    (task,) = sampler.tasks
    look_at = 10
    while True:
        sampler.sample(task)
        count = len(task.samples)
        if count >= (runs or _MOST_SAMPLES):
            return "runs"
        if budget.past(1, count / (runs or math.inf)) and count >= _FEWEST_SAMPLES:
            return "time"
        if runs is None and count >= look_at and budget.past_minimum(_STOP_AT_EARLIEST):
            if trims and is_falling(task.samples):  # it was still warming up after all
                task.forget(count // 2)
            elif is_tight(task.samples, precision):
                return "tight"
            look_at = max(10, len(task.samples) * 5 // 4)


def _measurement(sampler: Sampler, task: Task, stopped: Any, **given: Any) -> Measurement:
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
        source="device" if sampler.source == "device" else "host",
        reason=reason,
        stopped=stopped,
        warmup=task.calls - task.size * len(task.samples),
        limited_by=sampler.limit(task),
        untimed=task.untimed,
        environment=environment() | {"adapter": device.name} | facts,
        **given,
    )


def bench(
    fn: Function,
    device: object = None,
    *,
    setup: Callable[[], object] | None = None,
    max_time: float | None = None,
    name: str | None = None,
    warmup: int | None = None,
    runs: int | None = None,
    batch: int | None = None,
    cold: bool = False,
    precision: float = 0.01,
    bytes: float | None = None,
    flops: float | None = None,
    stream: object = None,
    backend: str | None = None,
) -> Measurement:
    """Measure how long a call of `fn` takes on a device, with a checked clock.

    Args:
        device, stream, backend: As for `timed`.
        setup: Run before each call, outside the reading. Its result is passed to `fn` if that
            needs an argument.
        max_time: Seconds for warm-up and samples together; 2 unless `runs` is given.
        warmup: A fixed number of calls, in place of warming up until the timings settle.
        runs: A fixed number of samples, of one call each unless `batch` is given.
        batch: Calls in a sample. By default enough to dwarf the markers.
        cold: Flush the device's cache before each call, outside the reading.
        precision: Stop once the interval reaches this share to each side of the median.
        bytes, flops: Of one call, to report throughput.
    """
    state.settings.check_environment()
    amounts = {"max_time": max_time, "precision": precision, "bytes": bytes, "flops": flops}
    for option, value in amounts.items():
        require(option, value, 0)
    for option, count, least in ("warmup", warmup, 0), ("runs", runs, 1), ("batch", batch, 1):
        require(option, count, least, whole=True)
    if (setup or cold) and (batch or 1) > 1:
        raise ValueError("setup and cold come before each call, so calls cannot be batched")
    task = task_for(fn, name, setup, 1 if setup or cold or (runs and not batch) else batch)
    with apart_from_the_profile(), Progress(task.name) as progress:
        sampler = Sampler(device, stream, backend, cold)
        sampler.tasks.append(task)
        budget = _Budget(max_time or _DEFAULT_TIME, progress)
        _warm_up(sampler, warmup, budget, _WARM_AT_MOST)
        if runs and not max_time:
            budget.lift()
        stopped = None
        while not (stopped and sampler.confirm()):
            stopped = _sample(sampler, runs, precision, warmup is None, budget)
    sizes = {"bytes": bytes and float(bytes), "flops": flops and float(flops)}
    result = _measurement(sampler, task, stopped, cold=bool(cold), **sizes)
    state.notices.give()
    return result


def compare(
    a: Function,
    b: Function,
    device: object = None,
    *,
    threshold: float = 0.01,
    max_time: float = _DEFAULT_TIME,
    setup: Callable[[], object] | None = None,
    cold: bool = False,
    stream: object = None,
    backend: str | None = None,
) -> Comparison:
    """Find whether `b` is faster than `a`, from adjacent pairs of samples in random order.

    A difference within `threshold`, as a share of the time, counts as the same. The other
    arguments are those of `bench`.
    """
    state.settings.check_environment()
    require("max_time", 0 if max_time is None else max_time, 0)
    require("threshold", threshold, 0, or_equal=True)
    tasks = [task_for(each, None, setup, 1 if setup or cold else None) for each in (a, b)]
    if tasks[0].name == tasks[1].name:
        tasks[0].name, tasks[1].name = "a", "b"
    with apart_from_the_profile(), Progress(f"{tasks[1].name} against {tasks[0].name}") as progress:
        sampler = Sampler(device, stream, backend, cold)
        sampler.tasks += tasks
        budget = _Budget(max_time, progress)
        _warm_up(sampler, None, budget, _WARM_AT_LEAST)  # pairs cancel what is left of it
        # Near rivals get one batch size, so that the markers weigh the same on both.
        sizes = [task.size for task in tasks]
        for task in tasks:
            task.batch = task.size = max(sizes) if max(sizes) <= 4 * min(sizes) else task.size
        test, interval = _sample_pairs(sampler, threshold, budget)
        while not sampler.confirm():
            test, interval = _sample_pairs(sampler, threshold, budget)
    stopped = "decided" if interval else "time"
    first, second = (_measurement(sampler, task, stopped, cold=bool(cold)) for task in tasks)
    interval = interval or test.last_look()
    # Work that escapes makes a function look quick.
    outcome = "inconclusive" if first.untimed or second.untimed else test.outcome(interval)
    state.notices.give()
    return Comparison(first, second, median(test.ratios), interval, outcome, threshold)


def _sample_pairs(
    sampler: Sampler, threshold: float, budget: _Budget
) -> tuple[PairedTest, tuple[float, float] | None]:
    a, b = sampler.tasks
    test, coin = PairedTest(threshold), random.Random()  # the program's own stream is left alone
    while not (budget.past(1) and test.ratios) and len(test.ratios) < _MOST_SAMPLES:
        for task in (a, b) if coin.random() < 0.5 else (b, a):
            sampler.sample(task)
        pairs = min(len(a.samples), len(b.samples))
        for task in a, b:  # a sample without its partner is dropped
            del task.samples[pairs:], task.launches[pairs:], task.readings[pairs:]
        if pairs < len(test.ratios):  # the clock changed
            test = PairedTest(threshold)
        if pairs > len(test.ratios):
            test.ratios.append(b.samples[-1] / a.samples[-1])
        if budget.past_minimum(_STOP_AT_EARLIEST) and (interval := test.look()):
            return test, interval
    return test, None
