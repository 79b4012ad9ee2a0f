"""A tick that grows, as it does where a runtime keeps the time since start-up in a float32."""

import math
import random
import time

import pytest
from support import caught, work

import devtimer


def keep_time_in_float32_milliseconds(sim):
    stamp = sim._stamp

    def coarse(moment):
        sim.tick = 2.0 ** (math.frexp(max(1.0, (moment - started) * 1e3))[1] - 24) / 1e3
        return stamp(moment)

    started, sim._stamp = sim._now(), coarse


@pytest.mark.parametrize("kernel", [20e-6, 300e-6])
@pytest.mark.parametrize("pace", ["read at once", "sync", "backlog"])
@pytest.mark.parametrize("age", [600, 7200])
def test_after_a_long_pause_no_reading_of_a_few_ticks_is_ok(sim, age, pace, kernel):
    keep_time_in_float32_milliseconds(sim)
    assert work(sim, kernel).verdict == "ok"
    time.sleep(age)
    spans = []
    for _ in range(600):
        spans.append(work(sim, kernel))
        spans[-1].elapsed if pace == "read at once" else pace == "sync" and sim.synchronize()
    verdicts = {span.verdict for span in spans}
    assert verdicts == {"unverified"} if kernel < 2 * sim.tick else "bad" not in verdicts
    assert work(sim, 0.1).verdict == "ok"


@pytest.mark.parametrize("ahead", [0, 0.5])
def test_a_tick_that_grows_under_steady_work(sim, clock, ahead):
    keep_time_in_float32_milliseconds(sim)
    rng, short, long = random.Random(0), [], []
    devtimer.warmup("sim")
    sim.launch(ahead)
    while sim.tick < 1.5e-3:
        short.append((work(sim, 100e-6, "short"), sim.tick))
        long.append(work(sim, seconds := rng.uniform(1, 2), "long"))
        clock.advance(seconds + 104e-6) if ahead else sim.synchronize()
    assert all(span.verdict == "unverified" for span, tick in short if tick > 200e-6)
    assert all(span.elapsed > 0 for span, _ in short if span.verdict == "ok")
    assert any(span.verdict == "ok" for span, _ in short)
    assert sum(span.verdict == "ok" for span in long) > 0.95 * len(long)


@pytest.mark.parametrize("read", [True, False])
def test_a_tick_that_coarsens_at_once(sim, read):
    assert work(sim, 20e-6).verdict == "ok"
    sim.tick, spans = 61e-6, []
    for _ in range(600):
        spans.append(work(sim, 20e-6))
        spans[-1].elapsed if read else sim.synchronize()
    assert {span.verdict for span in spans[2:]} == {"unverified"}


def test_a_tick_too_coarse_to_use_gives_way_to_the_host(sim):
    keep_time_in_float32_milliseconds(sim)
    devtimer.warmup("sim")
    time.sleep(7 * 86400)
    with caught() as warnings:
        span = work(sim, 0.01)
        assert (span.verdict, span.source, len(warnings)) == ("bad", "host", 1)
    assert span.elapsed == pytest.approx(0.01, rel=0.03)


@pytest.mark.parametrize("marker_time", [0, 1e-6])
def test_kernels_of_round_lengths_are_not_taken_for_a_tick(sim, marker_time):
    devtimer.warmup("sim")
    sim.marker_time = marker_time
    spans = [work(sim, 1e-3 * (1 + number % 5)) for number in range(200)]
    sim.synchronize()
    assert {span.verdict for span in spans} == {"ok"}


@pytest.mark.parametrize("phase", range(10))
def test_stamps_from_before_a_pause_do_not_refute_the_new_tick(sim, clock, phase):
    sim.tick = 1e-6
    assert [work(sim, 0.003).verdict for _ in range(20)][-1] == "ok"
    clock.advance(5000 + phase * 47e-6)
    sim.tick = 488e-6
    assert work(sim, 200e-6).verdict == "unverified"
