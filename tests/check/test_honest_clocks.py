"""Honest clocks raise no alarm, get confirmed, and hardly hold the host."""

import random
import sys
import threading
import time

import pytest
from support import rows, work

import devtimer
from devtimer._clocks.calibration import tick_of
from devtimer.testing import SimulatedDevice


def assert_honest(spans, true_seconds, error):
    verdicts = [span.verdict for span in spans]
    assert "bad" not in verdicts
    assert verdicts.count("ok") >= 0.9 * len(spans)
    assert all(abs(span.elapsed - true_seconds) <= error for span in spans)


@pytest.mark.parametrize("lead", [0.05, 1.0])
def test_the_host_runs_ahead_and_the_stream_is_never_idle(sim, clock, lead):
    devtimer.warmup("sim")
    sim.launch(lead)
    spans, held = [], 0.0
    for _ in range(3000):
        began = clock.true
        spans.append(work(sim, 0.005))
        held += clock.true - began
        clock.advance(began + 0.005 - clock.true)
    assert held < 0.02 * 3000 * 0.005
    row = rows()["work"]
    assert row["count"] == 3000
    assert_honest(spans, 0.005, 5e-6)


def test_spans_behind_a_backlog_return_at_once(sim, clock):
    devtimer.warmup("sim")
    sim.launch(1.0)
    began = clock.true
    spans = [work(sim, 0.001) for _ in range(200)]
    assert clock.true - began < 0.01
    assert not spans[0].ready
    assert_honest(spans, 0.001, 5e-6)


@pytest.mark.parametrize(
    "quirk",
    [{}, {"marker_time": 400e-6}, {"tick": 32e-6}, {"rate": 1.0005}, {"rate": 0.9995}],
    ids=str,
)
def test_one_sync_per_step(sim, clock, quirk):
    vars(sim).update(quirk)
    devtimer.warmup("sim")
    spans, held, start = [], 0.0, clock.true
    for _ in range(300):
        began = clock.true
        spans += [work(sim, 0.01) for _ in range(3)]
        held += clock.true - began
        sim.synchronize()
    assert held < 0.02 * (clock.true - start)
    assert_honest(spans, 0.01, 450e-6 if "marker_time" in quirk else 40e-6)


@pytest.mark.parametrize("share", [0.05, 1.0])
def test_completion_shown_late(sim, share):
    rng = random.Random(1)
    sim.lag = lambda: rng.uniform(0, 0.016) if rng.random() < share else 0.0
    spans = []
    for _ in range(300):
        spans.append(work(sim, 0.01))
        time.sleep(rng.uniform(0.005, 0.03))
    assert_honest(spans, 0.01, 20e-6)


def test_three_threads_on_one_stream_with_unsigned_subtraction(monkeypatch):
    sim = SimulatedDevice()
    sim.misread = lambda seconds: seconds % (2**64 / 1e9)
    record = sim.backend.record

    def record_then_yield(adapter, stream):
        marker = record(adapter, stream)
        time.sleep(0)  # real runtimes drop the GIL here
        return marker

    monkeypatch.setattr(sim.backend, "record", record_then_yield)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        threads = [
            threading.Thread(target=lambda: [work(sim, 50e-6) for _ in range(400)])
            for _ in range(3)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    row = rows()["work"]
    assert (row["count"], row["bad"], row["skipped"]) == (1200, 0, 0)
    assert row["max"] < 60


@pytest.mark.parametrize("marker_time", [1e-6, 400e-6])
def test_markers_held_in_a_batch_until_polled(sim, marker_time):
    sim.batches, sim.marker_time = True, marker_time
    spans = []
    for _ in range(20):
        with devtimer.timed("sim") as span:
            time.sleep(0.05)
            sim.launch(0.01)
        spans.append(span)
        sim.synchronize()
    assert_honest(spans, 0.06, 500e-6)


def test_a_launch_hidden_behind_earlier_work_stays_hidden(sim, clock):
    spans = []
    for _ in range(50):
        time.sleep(0.02)
        sim.launch(60e-6)
        with devtimer.timed("sim") as span:
            clock.advance(25e-6)
            sim.launch(10e-6)
        spans.append(span)
    sim.synchronize()
    assert_honest(spans[1:], 10e-6, 1.5e-6)


@pytest.mark.parametrize("tick", [1e-9, 83.333e-9, 32e-6, 200e-6, 1e-3, 1 / 1024])
def test_the_tick_is_measured(sim, tick):
    sim.tick = tick
    assert devtimer.check("sim").tick == pytest.approx(tick, rel=0.01, abs=1e-6)


def test_equal_marker_costs_are_not_taken_for_a_tick():
    assert tick_of([400e-6] * 12) == 0


def test_tiny_spans_under_an_endless_backlog_are_confirmed(sim, clock):
    devtimer.warmup("sim")
    sim.launch(0.05)
    start = clock.true
    for number in range(30_000):
        work(sim, 48e-6)
        clock.advance(max(0, start + number * 50e-6 - clock.true))
    row = rows()["work"]
    assert row["bad"] == 0
    assert row["unverified"] < 0.1 * row["count"]
