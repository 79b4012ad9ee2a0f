"""The paired sampling that `compare`, `sweep` and the paired gate share, on made-up samples."""

import itertools
import random

import pytest

from devtimer._benchmarking.harness import _ComparisonRounds
from devtimer._benchmarking.measuring import TimeLimit
from devtimer._benchmarking.rounds import EARLY_RISK, LAST_RISK
from devtimer._benchmarking.task import Task


def two_tasks():
    return [Task(bool, name, None, 1) for name in "ab"]


def test_stopping_early_does_not_inflate_false_findings(clock):
    rng, false = random.Random(1), 0

    def sample(task):
        clock.advance(1)
        task.samples.append(rng.lognormvariate(0, 0.07))

    for _ in range(500):
        a, b = tasks = two_tasks()
        is_decided = _ComparisonRounds(tasks, sample, 0, TimeLimit(1400)).run()
        pairs = a.paired(b, 0)
        interval = pairs.interval(EARLY_RISK if is_decided else LAST_RISK)
        false += pairs.outcome(interval) in ("faster", "slower")
    assert false <= 0.05 * 500


@pytest.mark.parametrize(("mishap", "first_kept"), [("loses one", 0), ("drops all", 6)])
def test_samples_stay_with_their_partners(clock, mishap, first_kept):
    a, b = tasks = two_tasks()
    counters = {task: itertools.count() for task in tasks}

    def sample(task):
        clock.advance(1)
        number = next(counters[task])
        if (task, number, mishap) == (b, 5, "drops all"):
            task.forget()
        if (task, number, mishap) != (b, 5, "loses one"):
            task.samples.append(100 + number)

    _ComparisonRounds(tasks, sample, 0.01, TimeLimit(20)).run()
    assert a.samples == b.samples == [100 + n for n in range(first_kept, 10) if n != 5]


def test_a_failure_of_all_ends_the_rounds(clock):
    tasks, sampled = two_tasks(), []

    def sample(task):
        sampled.append(task)
        tasks.clear()

    assert not _ComparisonRounds(tasks, sample, 0.01, TimeLimit(20)).run()
    assert len(sampled) == 1
