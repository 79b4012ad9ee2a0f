"""What only shows after hours: suspends, NTP, and rare faults."""

import math
import random
import struct
import time

import pytest
from support import caught, rows, work

import devtimer
from devtimer._clocks import host

WRAP = 344.0


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("pause", ["wrap", "counter stops", "suspend"])
def test_pauses_between_spans_are_forgiven(sim, clock, pause, busy):
    if pause == "wrap":
        sim.wrap = WRAP
    for _ in range(12):
        if busy:
            sim.launch(0.005)
        span = work(sim, 0.01)
        assert span.verdict != "bad"
        assert span.elapsed == pytest.approx(0.01, abs=1e-5)
        assert busy or span.verdict == "ok"
        time.sleep(3600 if pause != "suspend" else 11)
        sim.offset += {"wrap": 0, "counter stops": -3600, "suspend": 3600}[pause]


@pytest.mark.parametrize("slew", [0.08, -0.08])
@pytest.mark.parametrize("read", [True, False])
def test_ntp_slews_the_host_clock(sim, clock, slew, read):
    spans = []
    for step in range(800):
        clock.slew = slew if 100 <= step < 700 else 0.0
        spans.append(work(sim, 0.02))
        spans[-1].elapsed if read else sim.synchronize()
    assert all(span.source == "device" for span in spans)
    assert all(span.elapsed == pytest.approx(0.02, abs=1e-5) for span in spans)
    assert spans[-1].verdict == "ok"


def test_first_use_during_a_slew(sim, clock):
    clock.slew = 0.08
    assert work(sim, 0.02).source == "device"


@pytest.mark.parametrize("fault", ["5% fast", "5% slow", "jump", "jump back"])
def test_a_fault_while_the_host_is_a_second_ahead(sim, clock, fault):
    devtimer.warmup("sim")
    sim.launch(1.0)
    spans = []
    with caught():
        for step in range(2000):
            with devtimer.timed("sim") as span:
                sim.launch(0.01)
                if step == 1000:
                    sim.rate = {"5% fast": 1.05, "5% slow": 0.95}.get(fault, 1)
                    sim.offset = {"jump": 0.5, "jump back": -0.5}.get(fault, 0)
            spans.append(span)
            clock.advance(0.01)
        wrong = [s for s in spans if s.verdict == "ok" and abs(s.elapsed - 0.01) > 2e-4]
    assert len(wrong) <= (60 if "%" in fault else 0)


def test_one_stamp_in_a_hundred_is_off(sim, monkeypatch):
    devtimer.warmup("sim")
    rng, record = random.Random(3), sim.backend.record

    def record_badly(adapter, stream):
        marker = record(adapter, stream)
        marker.stamp += 0.02 * (rng.random() < 0.01)
        return marker

    monkeypatch.setattr(sim.backend, "record", record_badly)
    with caught() as warnings:
        for _ in range(500):
            span = work(sim, 0.005)
            assert span.verdict != "ok" or span.elapsed == pytest.approx(0.005, abs=1e-4)
    assert len(warnings) == 1


def test_a_clock_that_only_loses_idle_time_stays_distrusted(sim):
    sim.loses_idle_time = True
    with caught():
        for _ in range(3):
            assert {work(sim, 10).verdict for _ in range(60)} == {"bad"}
            time.sleep(5)


def test_work_that_waits_for_the_programs_next_line_does_not_deadlock(sim, clock, monkeypatch):
    sim.rate = 100
    with caught():
        devtimer.warmup("sim")
    released, is_done = False, sim.backend.is_done
    began = clock.true
    with devtimer.timed("sim") as span:
        monkeypatch.setattr(sim.backend, "is_done", lambda *a: released and is_done(*a))
    for _ in range(10):
        work(sim, 0.001)
    assert clock.true - began < host.PATIENCE + 1
    released = True
    assert span.verdict == "bad"


def test_first_use_of_a_stream_that_never_drains_is_bounded(sim, clock):
    sim.launch(100)
    began = clock.true
    first = work(sim, 0.1)
    assert clock.true - began < host.PATIENCE + 1
    assert first.elapsed == pytest.approx(0.1, abs=1e-5)
    time.sleep(1)
    assert work(sim, 0.001).verdict == "ok"


def test_spans_of_a_few_ticks_stay_unverified(sim):
    sim.tick = 1e-3
    spans = []
    for _ in range(200):
        spans.append(work(sim, 0.3e-3))
        time.sleep(0.7e-3)
    assert {span.verdict for span in spans} == {"unverified"}
    assert "few ticks" in spans[0].reason
    assert work(sim, 0.1).verdict == "ok"


def test_float32_readings_keep_their_precision_for_a_day(sim):
    sim.misread = lambda seconds: struct.unpack("f", struct.pack("f", seconds * 1e3))[0] / 1e3
    for _ in range(100):
        work(sim, 864, "long")
        work(sim, 0.001, "short")
    sim.synchronize()
    short = rows()["short"]
    assert short["bad"] == 0
    assert math.isclose(short["max"], 0.001, abs_tol=1e-5)
