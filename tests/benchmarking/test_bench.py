import io
import math
import random
import sys

import pytest
from support import caught, rows

import devtimer
from devtimer import bench, compare
from devtimer.backends._caches import flush_size


def kernel(sim, seconds, stream=None):
    return lambda: sim.launch(seconds, stream)


def test_a_measurement(sim):
    result = bench(kernel(sim, 0.002), "sim", name="k", bytes=4e6, flops=3e9)
    assert result.median == pytest.approx(0.002, rel=0.01)
    assert result.interval[0] <= result.median <= result.interval[1] <= result.p99
    assert (result.verdict, result.source, result.stopped) == ("ok", "device", "tight")
    assert (result.limited_by, result.untimed, result.environment["adapter"]) == (None, 0, "sim")
    assert result.host_time < 1e-4 < result.first
    assert result.bytes_per_second == pytest.approx(2e9, rel=0.01)
    assert str(result).startswith("k: 2.00 ms on sim:0")
    assert "2 GB/s, 1.5 TFLOP/s" in str(result)


@pytest.mark.parametrize("shape", ["decays", "level at first"])
def test_warm_up_lasts_until_the_timings_settle(sim, clock, shape):
    def function():
        age = clock.true - began
        extra = 0.5 * math.exp(-age / 0.15) if shape == "decays" else 0.28 * (age < 0.35)
        sim.launch(0.001 * (1 + extra))

    devtimer.warmup("sim")
    began = clock.true
    assert bench(function, "sim").median == pytest.approx(0.001, rel=0.02)


def test_noise_runs_out_the_time_and_says_so(clock):
    rng, began = random.Random(0), clock.true
    result = bench(lambda: clock.advance(rng.uniform(0.001, 0.02)), "cpu", max_time=1)
    assert result.stopped == "time"
    assert 1 <= clock.true - began < 1.05


def test_fixed_counts_are_exact(sim):
    calls = []
    result = bench(lambda: calls.append(sim.launch(1e-4)), "sim", warmup=4, runs=11)
    assert (len(calls), len(result.samples), result.warmup, result.stopped) == (15, 11, 4, "runs")
    assert bench(kernel(sim, 0.01), "sim", warmup=0, runs=1).first == pytest.approx(0.01, rel=0.02)


def test_setup_and_the_flush_stay_outside_the_reading(sim, clock):
    def setup():
        clock.advance(0.003)
        sim.launch(0.005)
        return 2e-4

    result = bench(sim.launch, "sim", setup=setup, cold=True)
    assert (result.median, result.batch) == (pytest.approx(2e-4, rel=0.02), 1)


def test_short_calls_are_batched_and_their_limits_named(sim, clock):
    def launch_bound():
        clock.advance(10e-6)
        sim.launch(2e-6)

    result = bench(launch_bound, "sim", max_time=0.2)
    assert (result.batch > 5, result.limited_by) == (True, "launch")
    assert result.median == pytest.approx(10e-6, rel=0.1)
    assert bench(kernel(sim, 1e-6), "sim", runs=10).limited_by == "markers"
    assert "Limited by launch cost" in str(result)


@pytest.mark.parametrize("fallback", [True, False])
@pytest.mark.parametrize("onset", ["before", "during"])
@pytest.mark.parametrize("lie", [lambda s: 0.0, lambda s: -s, lambda s: s / 40, lambda s: math.nan])
def test_a_bad_clock_gives_host_figures_and_the_right_winner(sim, clock, lie, onset, fallback):
    def slow():
        sim.launch(0.004)
        if clock.true > turns_at:
            sim.misread = lie

    devtimer.configure(fallback=fallback)
    turns_at = clock.true + 0.15
    if onset == "before":
        sim.misread = lie
    with caught() as warnings:
        result = compare(kernel(sim, 0.002), slow, "sim", max_time=1)
    assert (result.outcome, result.ratio) == ("slower", pytest.approx(2, rel=0.05))
    assert (result.b.source, result.b.verdict, len(warnings)) == ("host", "bad", 1)
    assert result.b.median == pytest.approx(0.004, rel=0.03)


def test_a_coarse_clock_never_gives_zero(sim):
    sim.tick = 1e-3
    assert bench(kernel(sim, 2e-4), "sim").median == pytest.approx(2e-4, rel=0.03)
    single = bench(kernel(sim, 2e-4), "sim", runs=10)
    assert (single.source, single.verdict, min(single.samples) > 2e-4) == (
        "host",
        "unverified",
        True,
    )


def test_work_that_escapes_is_reported_and_wins_nothing(sim):
    with caught(devtimer.UntimedWorkWarning) as warnings:
        result = bench(kernel(sim, 250e-6, "side"), "sim", max_time=0.2)
        compared = compare(kernel(sim, 250e-6), kernel(sim, 250e-6, "side"), "sim", max_time=0.2)
    assert result.untimed == pytest.approx(250e-6, rel=0.4)
    assert (len(warnings), compared.outcome) == (2, "inconclusive")


def test_benchmarks_stay_out_of_the_profile(sim):
    @devtimer.profile("sim")
    def function():
        with devtimer.timed("cpu", "inner"):
            sim.launch(0.001)
        devtimer.step()

    devtimer.subscribe((records := []).append)
    devtimer.subscribe(records.append, per="step")
    with devtimer.timed("cpu", "mine"):
        bench(function, "sim", max_time=0.1)
    assert list(rows()) == ["mine"] == [record[0] for record in records]


@pytest.mark.parametrize(
    ("factor", "outcome"), [(1, "same"), (1.05, "slower"), (0.95, "faster"), (1.003, "same")]
)
def test_pairs_cancel_a_drift_far_larger_than_the_difference(clock, factor, outcome, monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(random, "Random", lambda: rng)

    def taking(seconds):
        load = lambda: (1.5 + math.sin(clock.true * 9) / 2) * rng.lognormvariate(0, 0.02)  # noqa: E731
        return lambda: clock.advance(seconds * load())

    result = compare(taking(0.001), taking(0.001 * factor), "cpu")
    assert (result.outcome, result.ratio) == (outcome, pytest.approx(factor, abs=0.012))
    assert result.interval[0] <= result.ratio <= result.interval[1]


def test_too_few_pairs_are_inconclusive(clock):
    result = compare(lambda: clock.advance(1), lambda: clock.advance(2), "cpu", max_time=1)
    assert (result.outcome, result.interval) == ("inconclusive", (0, math.inf))


@pytest.mark.parametrize(
    "options",
    [{"max_time": 0}, {"max_time": -1}, {"max_time": math.nan}, {"runs": 0}, {"warmup": 1.5}],
)
def test_a_wrong_limit(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}=.* is not valid: use a"):
        bench(bool, **options)


def test_a_function_that_raises_or_is_none():
    with pytest.raises(ZeroDivisionError):
        compare(bool, lambda: 1 / 0)
    with pytest.raises(TypeError, match="lambda: f"):
        bench(3)
    with pytest.raises(TypeError, match="runs none of it"):
        bench(lambda: (yield))
    with devtimer.timed("cpu", "after"):
        pass
    assert list(rows()) == ["after"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_alone(clock, monkeypatch, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    screen.isatty = lambda: is_terminal
    bench(lambda: clock.advance(0.1), "cpu", runs=50, name="[red]long")
    assert ("[red]long" in screen.getvalue() and "left" in screen.getvalue()) == is_terminal


@pytest.mark.parametrize("device", ["cpu", "dpctl", "jax"])
def test_on_real_devices(sycl, device):
    import jax
    import numpy

    x = {"cpu": numpy, "dpctl": sycl[1], "jax": jax.numpy}[device].ones((300, 300), dtype="float32")
    result = compare(lambda: x @ x, lambda: [x @ x for _ in range(8)], device, max_time=5)
    assert (result.outcome, result.a.source) == (
        "slower",
        "device" if device == "dpctl" else "host",
    )
    assert bench(lambda: x @ x, device, cold=True, warmup=1, runs=3).median > 1e-5


@pytest.mark.parametrize(
    ("reported", "is_amd", "real"), [(50, False, 50), (4, True, 256), (0, False, 256)]
)
def test_a_flush_is_twice_the_largest_cache_that_the_device_may_have(reported, is_amd, real):
    assert flush_size(reported << 20, is_amd) == 2 * real << 20


def test_a_line_tracer_sees_the_first_call_and_slows_no_sample(clock):
    def function():
        clock.advance(0.001)

    def tracer(frame, event, argument):
        if frame.f_code is function.__code__:
            seen.append(event)
            clock.advance(0.01)

    seen, earlier = [], sys.gettrace()
    sys.settrace(tracer)
    try:
        result = bench(function, "cpu", max_time=0.1)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(earlier)
    assert (seen, result.median) == (["call"], pytest.approx(0.001, rel=0.02))
