"""Counters that return to zero, as the 32-bit ones of Intel's GPUs do every few minutes."""

import math
import random
import struct
import time

import pytest
from support import caught, rows, work

import devtimer

pytestmark = pytest.mark.slow

PERIOD = 344.0


def float32(seconds):
    return struct.unpack("f", struct.pack("f", seconds * 1e3))[0] / 1e3


READINGS = {
    "signed": lambda seconds: seconds,
    "float32": float32,
    "unsigned": lambda seconds: float32(seconds + 2**64 / 1e9 * (seconds < 0)),
    "masked": lambda seconds: seconds % PERIOD,
}


def assert_right_or_unknown(span, true):
    assert span.verdict != "bad", span.reason
    if span.verdict == "ok":
        assert span.elapsed == pytest.approx(true, rel=5e-3, abs=1e-4)
    elif not math.isnan(span.elapsed):
        assert span.elapsed == pytest.approx(true, rel=0.01, abs=1e-4)
    else:
        assert "counter" in span.reason


def ok_share(spans):
    return sum(span.verdict == "ok" for span in spans) / len(spans)


@pytest.mark.parametrize(
    ("reading", "jitter"), [*((name, 0) for name in READINGS), ("signed", 0.1), ("signed", 0.05)]
)
def test_an_hour_with_the_host_half_a_second_ahead(sim, clock, reading, jitter):
    rng = random.Random(jitter)
    sim.wrap, sim.misread, sim.rate = PERIOD, READINGS[reading], 1 + 50e-6
    sim.offset = rng.uniform(0, PERIOD)
    devtimer.warmup("sim")
    sim.launch(0.5)
    steps, held, began = [], 0.0, clock.true

    def run(count):
        nonlocal held
        for _ in range(count):
            before = clock.true
            steps.append(work(sim, 0.2))
            held += clock.true - before
            due = began + 0.200002 * len(steps) + rng.uniform(-jitter, jitter)
            clock.advance(due - clock.true)

    run(3000)
    with devtimer.timed("sim", "quarter") as quarter:
        run(4500)
    run(10500)
    for step in steps:
        assert_right_or_unknown(step, 0.2)
    assert ok_share(steps) >= 0.97
    assert (quarter.verdict, quarter.source) == ("ok", "device")
    assert quarter.elapsed == pytest.approx(900, rel=5e-4)
    assert held < 1.0


@pytest.mark.parametrize("streams", [1, 3])
def test_a_day_with_a_sync_in_each_step(sim, clock, streams):
    sim.wrap = PERIOD
    devtimer.warmup("sim")
    spans, start = [], clock.true
    while clock.true < start + 86400 / streams:
        spans += [work(sim, 7.0, stream=stream) for stream in range(streams)]
        sim.synchronize()
        time.sleep(2.1)
    assert all(span.elapsed == pytest.approx(7.0, abs=2e-3) for span in spans)
    assert ok_share(spans) > 0.97
    assert rows()["work"]["bad"] == 0


@pytest.mark.parametrize("length", [400, 900])
@pytest.mark.parametrize("inside", ["short spans", "syncs", "one kernel"])
def test_a_span_longer_than_the_period_has_its_true_length(sim, inside, length):
    sim.wrap = PERIOD
    with devtimer.timed("sim") as outer:
        if inside == "one kernel":
            sim.launch(length)
        for _ in range(0 if inside == "one kernel" else 2 * length):
            work(sim, 0.5) if inside == "short spans" else sim.launch(0.5)
            sim.synchronize()
    assert outer.elapsed == pytest.approx(length, rel=1e-3)
    assert outer.verdict == ("ok" if inside == "short spans" else "unverified")
    assert abs(outer.device_elapsed) < PERIOD


def test_a_long_span_whose_end_nobody_watched_has_no_figure(sim):
    sim.wrap = PERIOD
    span = work(sim, 400)
    sim.synchronize()
    assert (span.verdict, math.isnan(span.elapsed)) == ("unverified", True)
    assert "may have wrapped" in span.reason


@pytest.mark.parametrize("seed", range(30))
def test_any_program_is_right_or_says_that_it_does_not_know(sim, clock, seed):
    rng, spans = random.Random(seed), []
    sim.wrap, sim.offset = rng.choice([224, PERIOD]), rng.uniform(0, PERIOD)
    sim.lag = lambda: rng.choice([0, 0, 2e-3]) * (seed % 2)
    for _ in range(400):
        seconds = 10 ** rng.uniform(-3, 2)
        spans.append((span := work(sim, seconds), seconds))
        luck = rng.random()
        if luck < 0.3:
            assert_right_or_unknown(span, seconds)
        elif luck < 0.9:
            sim.synchronize()
            time.sleep(10 ** rng.uniform(-3, 3.5 if luck < 0.35 else 1))
    for span, seconds in spans:
        assert_right_or_unknown(span, seconds)
    assert ok_share([span for span, _ in spans]) > 0.5


@pytest.mark.parametrize("period", [0.05, 0.4, 1.0])
def test_a_counter_that_wraps_within_a_second_is_a_bad_clock(sim, period):
    sim.wrap = period
    with caught() as warnings:
        spans = [work(sim, 0.03) for _ in range(200) if not sim.synchronize()]
        assert spans[-1].verdict == "bad"
    assert len(warnings) == 1


@pytest.mark.parametrize("lie", ["wraps too soon", "another period", "5% fast", "5% slow"])
def test_a_counter_that_wraps_can_still_lie(sim, lie):
    sim.wrap = PERIOD
    assert all(work(sim, 1.0).verdict != "bad" for _ in range(800))
    with caught() as warnings:
        for _ in range(5):
            with devtimer.timed("sim") as span:
                time.sleep(0.1)
                sim.rate = {"5% fast": 1.05, "5% slow": 0.95}.get(lie, 1)
                sim.wrap = sim.wrap if "%" in lie else math.inf
                sim.offset -= {"wraps too soon": PERIOD, "another period": 30}.get(lie, 0)
                time.sleep(0.1)
            verdict = span.verdict
    assert (verdict, len(warnings)) == ("bad", 1)


@pytest.mark.parametrize("seconds_in", [0.002, 0.01, 0.015, 0.3, 5.0])
@pytest.mark.parametrize("reading", ["signed", "unsigned"])
def test_a_wrap_during_first_use_or_the_doctors_tests_is_no_fault(sim, seconds_in, reading):
    sim.wrap, sim.offset, sim.misread = PERIOD, PERIOD - seconds_in, READINGS[reading]
    assert work(sim, 0.001).verdict != "bad"
    check = devtimer.check("sim", long=True)
    assert (check.ok, check.diagnosis) == (True, "healthy")
    assert seconds_in < 0.3 or "wraps about every" in check.advice[0]


@pytest.mark.parametrize("seed", range(12))
def test_spans_as_long_as_the_period_are_right_or_unknown(sim, seed):
    rng, spans = random.Random(seed), []
    sim.wrap, sim.offset = PERIOD, rng.uniform(0, PERIOD)
    for _ in range(100):  # the period becomes known
        assert_right_or_unknown(work(sim, 4.0), 4.0)
    for _ in range(12):
        sim.launch(rng.choice([0, 0, 0, rng.uniform(0, 500)]))
        seconds = rng.choice([0.1, rng.uniform(2, 40), rng.uniform(2, 340), rng.uniform(350, 600)])
        spans.append((span := work(sim, seconds), seconds))
        if (luck := rng.random()) < 0.6:
            sim.synchronize() if luck < 0.3 else time.sleep(rng.uniform(0, 500))
        if rng.random() < 0.3:
            assert_right_or_unknown(span, seconds)
    for span, seconds in spans:
        assert_right_or_unknown(span, seconds)


@pytest.mark.parametrize("offset", [50, 100, 300])
def test_a_first_wrap_that_nobody_watched_gives_no_warning(sim, offset):
    sim.wrap, sim.offset = PERIOD, offset
    span = work(sim, 300)
    sim.synchronize()
    assert_right_or_unknown(span, 300)


@pytest.mark.parametrize(("period", "seconds"), [(2, 4.5), (3, 3.2), (30, 45)])
def test_a_span_that_outlasts_a_short_and_unknown_period(sim, period, seconds):
    sim.wrap = period
    assert work(sim, seconds).elapsed == pytest.approx(seconds, rel=0.01)
