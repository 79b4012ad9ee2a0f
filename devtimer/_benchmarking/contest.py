"""Samples rivals in rounds, in which each is sampled once, in random order."""

from __future__ import annotations

import random
from collections.abc import Callable
from operator import truediv
from typing import NamedTuple

from .intervals import (
    HINT_OF_A_TAIL,
    Interval,
    Outcome,
    PairedTest,
    Tail,
    tail_of,
    tail_score,
    uneven_mean,
)
from .measuring import MOST_SAMPLES, STOP_AT_EARLIEST, TimeLimit
from .results import Measurement, tails_may_differ
from .sampler import TaskSampler
from .task import Task


class Result(NamedTuple):
    """How the second of two rivals compares with the first."""

    outcome: Outcome
    tail: Tail | None


def level_batches(tasks: list[Task]) -> None:
    """Fix the batches. Near rivals get one size, so that the markers weigh the same on each."""
    size = 0
    for task in sorted(tasks, key=lambda task: -task.size):
        size = size if 0 < size <= 4 * task.size else task.size
        task.batch = task.size = task.batch or size
        task.forget()


def take_round(tasks: list[Task], sample: Callable[[Task], object], coin: random.Random) -> int:
    """Return how many rounds are complete. `sample` may remove a task from the list."""
    for task in coin.sample(tasks, len(tasks)):
        sample(task)
    rounds = min((len(task.samples) for task in tasks), default=0)
    for task in tasks:  # a sample without its partners is dropped
        task.forget(slice(rounds, None))
    return rounds


def ratios(a: Task | Measurement, b: Task | Measurement) -> list[float]:
    """b's time over a's, in each round that both took part in."""
    return list(map(truediv, b.samples, a.samples))


def may_have_a_tail(a: Task, b: Task, threshold: float) -> bool:
    """Whether more samples could show a difference that the medians do not."""
    return a.size == b.size and (
        abs(tail_score(ratios(a, b))) > HINT_OF_A_TAIL
        or uneven_mean(a.samples, b.samples, threshold) is not None
    )


def mean_disagrees(a: Task, b: Task, of_medians: Outcome) -> bool:
    """Whether the rival that is quicker in most rounds has taken more time in all."""
    rounds = min(len(a.samples), len(b.samples))
    excess = sum(b.samples[:rounds]) - sum(a.samples[:rounds])
    return excess > 0 if of_medians == "faster" else of_medians == "slower" and excess < 0


def sample_pair(
    sampler: TaskSampler, threshold: float, limit: TimeLimit
) -> tuple[PairedTest, Interval | None]:
    """Sample until the question is settled, which gives an interval, or until the time is up."""
    a, b = sampler.tasks
    test, coin = PairedTest(threshold), random.Random()  # the program's own stream is left alone
    while not (limit.past(1) and test.ratios) and len(test.ratios) < MOST_SAMPLES:
        pairs = take_round(sampler.tasks, sampler.sample, coin)
        if pairs < len(test.ratios):  # the clock changed
            test = PairedTest(threshold)
        if pairs > len(test.ratios):
            test.ratios.append(b.samples[-1] / a.samples[-1])
        interval = test.look() if limit.past_minimum(STOP_AT_EARLIEST) else None
        if interval:
            outcome = test.outcome(interval)
            is_in_doubt = outcome == "same" and may_have_a_tail(a, b, threshold)
            if not (is_in_doubt or mean_disagrees(a, b, outcome)):
                return test, interval
    return test, None


def judge(a: Measurement, b: Measurement, of_medians: Outcome, threshold: float) -> Result:
    """Withdraw an outcome that is true of the medians and yet would mislead."""
    tail = tail_of(a.samples, b.samples, threshold) if a.batch == b.batch else None
    tail = None if tail == of_medians else tail
    if a.untimed or b.untimed:  # work that escapes makes a function look quick
        return Result("inconclusive", tail)
    is_masked = tail or tails_may_differ(a, b, threshold) or a.limited_by or b.limited_by
    return Result("inconclusive" if of_medians == "same" and is_masked else of_medians, tail)
