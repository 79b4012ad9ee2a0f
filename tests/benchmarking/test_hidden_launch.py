import itertools
import math
import time

import pytest
from support import caught

import devtimer
from devtimer import bench, compare
from devtimer.backends._torch import TorchBackend
from devtimer.testing import _simulated

HIDDEN = {"hide_launch": True, "max_time": 0.1}


@pytest.mark.parametrize(
    "options", [{}, {"cold": True}, {"runs": 5}, {"setup": list}, {"batch": 7}]
)
@pytest.mark.parametrize("seconds", [2e-6, 10e-6, 3e-3])
def test_a_kernel_is_read_without_its_launch(launcher, seconds, options):
    result = bench(launcher(seconds), "sim", **HIDDEN, **options)
    assert result.median == pytest.approx(seconds, rel=0.01)
    assert (result.limited_by, result.hide_launch, result.source) == (None, True, "device")
    assert ("Left out" in str(result)) == (seconds < 20e-6)


def test_a_launch_limited_result_names_the_option_and_is_never_the_same(launcher):
    plain = compare(launcher(2e-6), launcher(10e-6), "sim", max_time=0.1, threshold=0.1)
    assert (plain.outcome, plain.ratio) == ("inconclusive", pytest.approx(1, abs=0.1))
    assert "hide_launch=True" in str(plain).splitlines()[0]
    assert "hide_launch=True" in str(plain.a)
    hidden = compare(launcher(2e-6), launcher(10e-6), "sim", **HIDDEN)
    assert (hidden.outcome, hidden.ratio) == ("slower", pytest.approx(5, rel=0.01))
    assert compare(launcher(2e-6), launcher(2e-6), "sim", **HIDDEN).outcome == "same"


@pytest.mark.parametrize("every", [1, 2, 3])
def test_a_function_that_waits_is_refused_in_bounded_time(sim, clock, every):
    calls = []

    def function():
        calls.append(sim.launch(2e-6))
        if not len(calls) % every:
            sim.synchronize()

    began = clock.true
    with pytest.raises(RuntimeError, match="It waits for the device"):
        bench(function, "sim", **HIDDEN)
    assert clock.true - began < 5


def test_a_stalled_host_costs_a_retry_and_never_enters_a_sample(launcher, clock):
    calls, launch = [], launcher(2e-6)

    def function():
        calls.append(launch())
        clock.advance(0.02 * (len(calls) % 701 == 0))

    result = bench(function, "sim", hide_launch=True, runs=60, batch=50)
    assert max(result.samples) == pytest.approx(2e-6, rel=0.01)


def test_holds_that_fall_short_are_lengthened_and_not_blamed_on_the_function(
    sim, clock, monkeypatch
):
    def function():
        speed[0] = 20
        clock.advance(0.05)
        sim.launch(1e-3)

    speed = [1]
    monkeypatch.setattr(
        _simulated._Adapter, "stream_holder", lambda *_: lambda s: sim.launch(s / speed[0])
    )
    assert bench(function, "sim", runs=3, **HIDDEN).median == pytest.approx(1e-3, rel=0.01)


def test_a_queue_that_fills_up_gets_smaller_batches(sim, clock):
    def function():
        clock.advance(20e-6)
        pending[:] = [end for end in pending if end > clock.true]
        if len(pending) >= 20:
            clock.advance(pending[0] - clock.true)
        sim.launch(2e-6)
        pending.append(sim._free_at[None])

    pending = []
    result = bench(function, "sim", hide_launch=True)
    assert (result.median, result.batch < 20) == (pytest.approx(2e-6, rel=0.01), True)


def test_a_function_that_alternates_is_timed_in_both_phases(launcher):
    phases = itertools.cycle([launcher(10e-6), launcher(1e-3)])
    result = bench(lambda: next(phases)() or None, "sim", hide_launch=True, runs=60)
    assert (min(result.samples), max(result.samples)) == pytest.approx((10e-6, 1e-3), rel=0.01)


@pytest.mark.parametrize(("seconds", "own"), [(80e-6, 10e-6), (1e-3, 1.5e-3), (30e-3, 2e-6)])
def test_work_that_the_hold_does_not_cover_gives_no_figure(sim, launcher, seconds, own):
    def joined():  # the timed stream waits for a side stream, which does not wait for the hold
        sim.launch(seconds, "side")
        sim._free_at[None] = max(sim._free_at[None], sim._free_at["side"])
        sim.launch(own)

    with pytest.raises(RuntimeError, match="works on another stream"):
        bench(launcher(1e-3, "side"), "sim", **HIDDEN)
    with pytest.raises(RuntimeError, match="works on another stream"):
        bench(joined, "sim", runs=5, **HIDDEN)
    with pytest.raises(RuntimeError, match="no measurable work"):
        bench(list, "sim", **HIDDEN)


@pytest.mark.parametrize("lie", [lambda s: 0.0, lambda s: s / 40, lambda s: math.nan])
@pytest.mark.parametrize("after", [0, 0.1])
def test_a_bad_clock_gives_no_figure(sim, clock, launcher, lie, after):
    def function():
        launch()
        if clock.true > turns_at:
            sim.misread = lie

    launch, turns_at = launcher(10e-6), clock.true + after
    with caught(), pytest.raises(RuntimeError, match="needs the clock of sim:0"):
        bench(function, "sim", hide_launch=True, max_time=1)


def test_a_coarse_clock_gives_no_figure(sim, launcher):
    sim.tick = 1e-3
    with pytest.raises(RuntimeError, match="too short for the clock"):
        bench(launcher(2e-6), "sim", **HIDDEN)


def test_devices_that_cannot_hide_say_so(sim, monkeypatch):
    for device in "cpu", None:
        with pytest.raises(ValueError, match="needs a device with a clock"):
            bench(list, device, hide_launch=True)
    monkeypatch.setattr(sim.backend, "stream_holder", lambda *_: lambda seconds: None)
    with pytest.raises(ValueError, match="does not stay busy"):
        bench(list, "sim", hide_launch=True)
    monkeypatch.setattr(sim.backend, "stream_holder", devtimer.Backend.stream_holder)
    with pytest.raises(ValueError, match="cannot hold its stream"):
        bench(list, "sim", hide_launch=True)


@pytest.mark.parametrize("unit", [1e-3, 30])
def test_an_adapters_hold_may_be_far_from_its_argument(sim, launcher, monkeypatch, unit):
    monkeypatch.setattr(sim.backend, "stream_holder", lambda *_: lambda s: sim.launch(s * unit))
    assert bench(launcher(2e-6), "sim", **HIDDEN).median == pytest.approx(2e-6, rel=0.01)


@pytest.mark.parametrize("cold", [False, True])
def test_on_a_sycl_device(sycl, cold):
    dpnp = sycl[1]
    x, large = dpnp.ones(500_000, dtype="f4").get_array(), dpnp.ones(8_000_000, dtype="f4")

    def function():
        time.sleep(0.03)
        dpnp.tensor.sin(x)

    options = {"hide_launch": True, "cold": cold, "warmup": 1, "runs": 5}
    assert bench(function, "dpctl", **options).median < 0.015
    with pytest.raises(RuntimeError, match="It waits for the device"):
        bench(lambda: float(large[0]), "dpctl", **options)
    with pytest.raises(RuntimeError, match="computes on the host"):  # oneMKL does, on a CPU
        bench(lambda: dpnp.sin(large), "dpctl", **options)


@pytest.mark.framework
def test_the_hold_of_a_torch_without_a_sleep_needs_no_memory():
    import types

    import torch

    adapter = types.SimpleNamespace(_runtime=None, _filler=lambda n: torch.full((n,), 7))
    queue = TorchBackend._holding_work(adapter)
    with torch.profiler.profile(profile_memory=True, record_shapes=True) as profiler:
        assert queue(200_000) == 7
    (reduction,) = (event for event in profiler.events() if event.name == "aten::amax")
    assert (reduction.input_shapes[0], reduction.cpu_memory_usage < 1000) == ([10_000_000], True)
