"""Steps from calls that a device runs later, on made-up times."""

import math
from itertools import pairwise
from types import SimpleNamespace

from pytest import approx

from devtimer._log.events import Queued, QueuedFunction
from devtimer._phases.queued import QueuedCalls


def function(name, state_size=0):
    made = QueuedFunction(name)
    made.state_size = state_size
    return made


TRAIN, METRICS, PREDICT = function("train", 1000), function("metrics", 2), function("predict")


def steps_of(calls, read_each=False):
    """Each call is a function, when it returned, and when it was first seen finished."""
    steps, until = [], -math.inf
    reader = QueuedCalls(steps.append)
    for called, at, ready_at in calls:
        progress = SimpleNamespace(unready_at=at, ready_at=ready_at)
        reader.add(Queued(at, at, "main", called, progress))
        if read_each:
            given, promised, until = len(steps), until, min(at, reader.decided_until(at, False))
            assert all(step.at >= promised for step in steps[given:])
    reader.decided_until(calls[-1][1], True)
    return steps


def lengths(steps):
    return [b.at - a.at for a, b in pairwise(steps)]


def test_the_function_with_the_largest_state_ends_the_steps():
    calls = [(f, n + i / 4, n + 0.9) for n in range(20) for i, f in enumerate([METRICS, TRAIN])]
    steps = steps_of([(PREDICT, n / 100 - 1, 0) for n in range(50)] + calls)
    assert (len(steps), {step.trains for step in steps}) == (20, {True})
    assert lengths(steps)[:-1] == approx([1] * 18)


def test_a_long_evaluation_does_not_take_over():
    calls = [(TRAIN if n % 300 < 100 else METRICS, n, n + 0.5) for n in range(900)]
    assert len(steps_of(calls, read_each=True)) == 300


def test_a_program_that_only_infers_has_a_step_for_each_call():
    steps = steps_of([(PREDICT, n, n + 0.5) for n in range(9)])
    assert (len(steps), steps[0].trains) == (9, False)
    assert steps_of([(PREDICT, 0, 1), (PREDICT, 1, 2)]) == []


def test_calls_that_are_queued_at_once_share_the_time_until_they_were_seen_finished():
    assert lengths(steps_of([(TRAIN, n / 1e4, 10.0) for n in range(20)])) == approx([0.5] * 19)
    tens = [(TRAIN, n // 10 * 5 + n % 10 / 1e4, n // 10 * 5 + 5) for n in range(50)]
    assert lengths(steps_of(tens)) == approx([0.5] * 49)


def test_a_last_call_that_nobody_looked_at_does_not_get_the_time_after_it():
    calls = [(TRAIN, n, n + 1) for n in range(9)] + [(TRAIN, 9, 500)]
    assert lengths(steps_of(calls)) == approx([1] * 9)


def test_a_loop_that_never_waits_gives_its_steps_all_the_same():
    """The host is 32 calls ahead, so that the last of them never finish."""
    calls = [(TRAIN, max(0, n - 32) / 100 + n / 1e6, math.inf) for n in range(3000)]
    steps = steps_of(calls, read_each=True)
    assert 2400 < len(steps) < 3000 - 32
    assert lengths(steps)[600:] == approx([0.01] * (len(steps) - 601), rel=0.05)
