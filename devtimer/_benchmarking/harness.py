"""`bench` and `compare`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from .._process.state import state
from .._render.progress import Progress
from . import answers, ranks, turns
from .counted_sampler import CountedSampler
from .held_sampler import open_sampler
from .intervals import is_falling, is_tight
from .measuring import (
    DEFAULT_TIME,
    MOST_SAMPLES,
    STOP_AT_EARLIEST,
    WARM_AT_LEAST,
    WARM_AT_MOST,
    TimeLimit,
    level_batches,
    measurement,
    warm_up,
)
from .options import require_given, require_not_negative, require_positive, require_whole
from .results import Comparison, Measurement
from .rounds import EARLY_RISK, LAST_RISK, Rounds
from .sampler import TaskSampler, apart_from_the_profile
from .task import Task, task_for

Function = Callable[..., object]

_FEWEST_SAMPLES = 3
_WARMUP_OF_RANKS, _RUNS_OF_RANKS = 10, 30


def _call_this_often(sampler: TaskSampler, task: Task, calls: int) -> None:
    while task.calls < calls:
        task.size = min(task.size, calls - task.calls)
        sampler.sample(task)
    task.size = task.batch or task.size


def _sample(
    sampler: TaskSampler, runs: int | None, precision: float, trims: bool, limit: TimeLimit
) -> Any:
    (task,) = sampler.tasks
    look_at = 10
    while True:
        sampler.sample(task)
        count = len(task.samples)
        if count >= (runs or MOST_SAMPLES):
            return "runs"
        if limit.past(1, count / (runs or math.inf)) and count >= _FEWEST_SAMPLES:
            return "time"
        if runs is None and count >= look_at and limit.past_minimum(STOP_AT_EARLIEST):
            if trims and is_falling(task.samples):  # it was still warming up after all
                task.forget(slice(count // 2))
            elif is_tight(task.samples, precision):
                return "tight"
            look_at = max(10, len(task.samples) * 5 // 4)


def _warm_up_and_sample(
    sampler: TaskSampler,
    task: Task,
    max_time: float | None,
    warmup: int | None,
    runs: int | None,
    precision: float,
    progress: Progress,
) -> Any:
    """Return why sampling stopped."""
    seconds = max_time or DEFAULT_TIME
    sampler.tasks.append(task)
    with turns.reporting_failure(task.name):
        if warmup != 0:
            sampler.call_first(task)
        limit = TimeLimit(turns.own_time(seconds), progress.update)
        if warmup is None:
            warm_up([task], sampler.sample, limit, WARM_AT_MOST)
        else:
            _call_this_often(sampler, task, warmup)
    with limit.suspended():
        turns.take(sampler, task, seconds)
    task.forget()
    if runs and not max_time:
        limit.lift()
    stopped = None
    while not (stopped and sampler.confirm()):
        stopped = _sample(sampler, runs, precision, warmup is None, limit)
    return stopped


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
    hide_launch: bool = False,
    precision: float = 0.01,
    bytes: float | None = None,
    flops: float | None = None,
    stream: object = None,
    backend: str | None = None,
    local: bool = False,
) -> Measurement:
    """Measure how long a call of `fn` takes on a device, with a checked clock.

    Args:
        device, stream, backend: As for `timed`.
        setup: Run before each call, outside the reading. Its result is passed to `fn` if that
            needs an argument.
        max_time: Seconds for warm-up and samples together, after the first call; 2 unless `runs`
            is given.
        warmup: A fixed number of calls, in place of warming up until the timings settle.
        runs: A fixed number of samples, of one call each unless `batch` is given.
        batch: Calls in a sample. By default enough to dwarf the markers.
        cold: Flush the device's cache before each call, outside the reading.
        hide_launch: Time the device's work alone, by holding the stream while calls are queued.
        precision: Stop once the interval reaches this share to each side of the median.
        bytes, flops: Of one call, to report throughput.
        local: `fn` talks to no other rank. Without this, a job of several ranks gets fixed counts,
            so that every rank makes the same calls.
    """
    state.settings.check_environment()
    require_positive(max_time=max_time, precision=precision, bytes=bytes, flops=flops)
    require_whole(0, warmup=warmup)
    require_whole(1, runs=runs, batch=batch)
    if (setup or cold) and (batch or 1) > 1:
        raise ValueError("setup and cold come before each call, so calls cannot be batched")
    turns.refuse_several_ranks()
    is_counted = ranks.must_agree(local)
    if is_counted and hide_launch:
        raise ranks.refusal("hide_launch makes other calls on each rank", "Drop hide_launch")
    task = task_for(fn, name, setup, batch or (1 if setup or cold or runs or is_counted else None))
    with apart_from_the_profile(), Progress(task.name) as progress:
        sampler: TaskSampler
        if is_counted:
            sampler = CountedSampler(device, stream, backend, cold)
            if warmup != 0:
                sampler.call_first(task)
            warmup = _WARMUP_OF_RANKS if warmup is None else warmup
            sampler.run(task, warmup, runs or _RUNS_OF_RANKS, progress.update)
            stopped = "runs" if runs else "ranks"
        else:
            with turns.reporting_failure(task.name):
                sampler = open_sampler(device, stream, backend, cold, hide_launch)
            stopped = _warm_up_and_sample(
                sampler, task, max_time, warmup, runs, precision, progress
            )
        result = measurement(sampler, task, stopped, bytes, flops)
    state.notices.give()
    return result


class _ComparisonRounds(Rounds[Task]):
    def _is_decided(self) -> bool:
        a, b = self.entrants
        return a.paired(b, self.threshold).settled_outcome(EARLY_RISK) != "inconclusive"


def compare(
    a: Function,
    b: Function,
    device: object = None,
    *,
    threshold: float = 0.01,
    max_time: float = DEFAULT_TIME,
    setup: Callable[[], object] | None = None,
    cold: bool = False,
    hide_launch: bool = False,
    check: bool | None = None,
    stream: object = None,
    backend: str | None = None,
    local: bool = False,
) -> Comparison:
    """Find whether `b` is faster than `a`, from adjacent pairs of samples in random order.

    Args:
        threshold: A difference within this share of the time counts as the same.
        check: True makes the outcome inconclusive if the two return different answers. By default
            the result only says so, and False does not look at the answers.
        local: The two talk to no other rank. Without this, a job of several ranks is refused.

    The other arguments are those of `bench`.
    """
    state.settings.check_environment()
    require_given(max_time=max_time, threshold=threshold)
    require_positive(max_time=max_time)
    require_not_negative(threshold=threshold)
    turns.refuse_several_ranks()
    ranks.refuse_random_order("compare", local)
    tasks = [task_for(each, None, setup, 1 if setup or cold else None) for each in (a, b)]
    if tasks[0].name == tasks[1].name:
        tasks[0].name, tasks[1].name = "a", "b"
    with apart_from_the_profile(), Progress(f"{tasks[1].name} against {tasks[0].name}") as progress:
        sampler = open_sampler(device, stream, backend, cold, hide_launch)
        sampler.tasks += tasks

        def reported(step: Callable[[Task], object], task: Task) -> object:
            with turns.reporting_failure(task.name):
                return step(task)

        mismatch = answers.call_both_first(
            partial(reported, sampler.call_first), tasks[0], tasks[1], check
        )
        limit = TimeLimit(turns.own_time(max_time), progress.update)
        # The pairs cancel what is left of the warm-up.
        warm_up(tasks, partial(reported, sampler.sample), limit, WARM_AT_LEAST)
        with limit.suspended():
            for task in tasks:
                turns.take(sampler, task, max_time)
            if check and mismatch:
                cause = f"its answer is not that of {tasks[0].name}: {mismatch}"
                turns.report_failure(tasks[1].name, cause, is_late=True)
        level_batches(tasks)
        rounds = _ComparisonRounds(tasks, sampler.sample, threshold, limit)
        is_decided = rounds.run()
        while not sampler.confirm():
            is_decided = rounds.run()
        stopped = "decided" if is_decided else "time"
        first, second = (measurement(sampler, task, stopped) for task in tasks)
    pairs = tasks[0].paired(tasks[1], threshold)
    interval = pairs.interval(EARLY_RISK if is_decided else LAST_RISK)
    outcome = pairs.outcome(interval)
    tail = None if pairs.tail.shown == outcome else pairs.tail.shown
    is_masked = tail or pairs.tail.likely or first.limited_by or second.limited_by
    # Work that escapes to another stream makes a function look quick, as a wrong answer may.
    if first.untimed or second.untimed or (check and mismatch) or (outcome == "same" and is_masked):
        outcome = "inconclusive"
    state.notices.give()
    return Comparison(first, second, pairs.ratio, interval, outcome, threshold, tail, mismatch)
