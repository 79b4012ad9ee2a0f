"""First calls, tails, answers, deferred work and frozen clocks."""

import asyncio
import datetime
import itertools
import random
import time
import warnings

import pytest

import devtimer
from devtimer import bench, compare


@pytest.mark.parametrize("slow_call", [0, 1])
def test_a_call_that_compiles_is_outside_the_time_limit(clock, slow_call):
    def function():
        after = len(calls) - slow_call
        calls.append(clock.advance(2.5 if after == 0 else 0.003 if after < 10 else 0.001))

    calls = []
    result = bench(function, "cpu")
    assert (result.median, len(result.samples) > 100) == (pytest.approx(0.001, rel=0.01), True)
    calls = []
    assert compare(function, lambda: clock.advance(0.001), "cpu").outcome == "same"


def noisy(clock, rng, seconds=0.001, slow_share=0.0, factor=3):
    def function():
        stall = 5 if rng.random() < 0.02 else 1
        slow = factor if rng.random() < slow_share else 1
        clock.advance(seconds * stall * slow * rng.lognormvariate(0, 0.005))

    return function


@pytest.mark.parametrize(("share", "factor"), [(0.3, 3), (0.1, 10)])
def test_a_slower_tail_is_never_the_same(clock, share, factor):
    rng = random.Random(1)
    steady, uneven = noisy(clock, rng), noisy(clock, rng, slow_share=share, factor=factor)
    result = compare(steady, uneven, "cpu", threshold=0.05)
    assert (result.outcome, result.tail) == ("inconclusive", "slower")
    assert "its tail is slower, with 1." in str(result) or "slower, with 2." in str(result)
    assert compare(uneven, steady, "cpu", threshold=0.05).tail == "faster"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seconds", "share", "factor", "least", "most"),
    [
        (0.001, 0.05, 10, 0, 3),
        (0.001, 0.02, 50, 0, 6),
        (0.005, 0.1, 10, 0, 6),
        (0.005, 0, 1, 27, 30),
    ],
)
def test_how_often_a_function_with_rare_slow_calls_is_the_same(
    clock, seconds, share, factor, least, most
):
    rng = random.Random(4)
    steady, uneven = noisy(clock, rng, seconds), noisy(clock, rng, seconds, share, factor)
    outcomes = [compare(steady, uneven, "cpu", threshold=0.05).outcome for _ in range(30)]
    assert least <= outcomes.count("same") <= most


def test_a_tail_that_is_likely_but_not_shown_is_neither_claimed_nor_the_same(clock):
    def functions():
        costs = itertools.cycle([0.005] * 9 + [0.05])
        return lambda: clock.advance(0.005), lambda: clock.advance(next(costs))

    result = compare(*functions(), "cpu", max_time=1.2)
    assert (result.outcome, result.tail) == ("inconclusive", None)
    assert "their tails may differ" in str(result)
    steady, uneven = functions()
    named = {"steady": lambda _: steady(), "uneven": lambda _: uneven()}
    (point,) = devtimer.sweep(named, [0], "cpu", max_time=1.2)
    assert "ties, but its tail may differ" in str(point.notes)
    assert compare(*functions(), "cpu", max_time=4).tail == "slower"


def test_a_faster_median_with_a_slower_mean_says_both(clock):
    rng = random.Random(2)
    result = compare(noisy(clock, rng), noisy(clock, rng, 0.0008, 0.2, 5), "cpu")
    assert (result.outcome, result.tail) == ("faster", "slower")


def test_stalls_that_fall_on_both_are_no_tail(clock):
    rng = random.Random(3)
    both = noisy(clock, rng, 0.002, slow_share=0.2)
    assert sum(bool(compare(both, both, "cpu", max_time=0.5).tail) for _ in range(25)) <= 1


def test_compare_says_when_the_answers_differ(clock):
    import numpy

    x, rng = numpy.arange(8.0), numpy.random.default_rng(0)

    def taking(seconds, answer):
        return lambda: (clock.advance(seconds), answer())[1]

    def outcome(a, b, **options):
        result = compare(taking(0.002, a), taking(0.001, b), "cpu", max_time=0.1, **options)
        assert ("is not that of" in str(result)) == bool(result.mismatch)
        return result.outcome, bool(result.mismatch)

    assert outcome(x.copy, lambda: x + 1e-12, check=True) == ("faster", False)
    assert outcome(x.copy, lambda: x + 1) == ("faster", True)
    assert outcome(x.copy, lambda: x + 1, check=True) == ("inconclusive", True)
    assert outcome(x.copy, lambda: x + 1, check=False) == ("faster", False)
    assert outcome(x.copy, x.sum) == outcome(*[lambda: rng.random(4)] * 2) == ("faster", False)
    with pytest.raises(TypeError, match="nothing to check"):
        outcome(lambda: None, x.copy, check=True)


async def coroutine():
    await asyncio.sleep(0.01)


async def asynchronous_generator():
    yield


@pytest.mark.parametrize("options", [{}, {"warmup": 0}])
@pytest.mark.parametrize(
    "function",
    [
        lambda: coroutine(),  # noqa: PLW0108
        lambda: asynchronous_generator(),  # noqa: PLW0108
        lambda: (n for n in range(9)),
        lambda: [coroutine()],
    ],
)
def test_a_call_that_defers_its_work_is_refused(function, options):
    with warnings.catch_warnings(), pytest.raises(TypeError, match="runs none of it"):
        warnings.simplefilter("error")
        bench(function, "cpu", **options)


def test_under_freezegun_benchmarks_run_and_dates_stay_frozen():
    import freezegun

    years = set()

    def function():
        years.add(datetime.date.today().year)
        time.sleep(0.002)

    with freezegun.freeze_time("2001-01-01"):
        assert bench(function, "cpu", max_time=0.05).median >= 0.002
        with devtimer.timed("cpu") as span:
            function()
    assert (years, span.verdict, "frozen" in span.reason) == ({2001}, "skipped", True)


def test_any_other_frozen_clock_is_named(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: 5.0)
    with pytest.raises(RuntimeError, match="is frozen"):
        bench(list, "cpu")


@pytest.mark.alone
@pytest.mark.framework
def test_a_long_jax_product_is_not_launch_limited():
    import jax

    x = jax.numpy.ones((1000, 1000))
    result = bench(lambda: x @ x, "jax", warmup=2, runs=7)
    assert (result.limited_by, result.host_time < result.median / 2) == (None, True)


def test_a_measurement_records_the_machine(monkeypatch):
    from support import ROOT

    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.chdir(ROOT)
    result = bench(lambda: sum(range(1000)), "cpu", max_time=0.05)
    facts = result.environment
    assert facts["name"] == facts["cpu"] != "x86_64"
    assert ("OMP_NUM_THREADS=3" in facts["threads"], float(facts["load"]) >= 0) == (True, True)
    assert ("commit" in facts) == (ROOT / ".git").exists()
    assert 0 < result.pace.quick <= result.pace.slow


@pytest.mark.alone
@pytest.mark.framework
def test_jax_is_waited_for_on_the_host_and_is_not_limited_by_work_in_the_call():
    import jax

    x = jax.numpy.ones((1000, 1000))
    assert bench(lambda: x @ x, "cpu", warmup=2, runs=5).median > 1e-3
    blocking = bench(lambda: jax.block_until_ready(x @ x), "jax", warmup=2, runs=5)
    assert blocking.limited_by is None
