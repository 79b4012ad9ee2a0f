"""A right clock can still be asked about the wrong work."""

import pytest
from support import caught, work

import devtimer


def test_work_on_another_stream_shows_as_untimed(sim):
    with (
        caught(devtimer.UntimedWorkWarning) as warnings,
        devtimer.timed("sim", "kernel", drain=True) as span,
    ):
        sim.launch(250e-6, "side")
    assert span.elapsed < 10e-6
    assert 200e-6 < span.untimed < 350e-6
    assert (span.verdict, "another stream" in span.reason) == ("unverified", True)
    assert len(warnings) == 1
    assert "'kernel'" in warnings[0]


def test_a_runtime_that_cannot_drain_is_drained_stream_by_stream(sim, monkeypatch):
    monkeypatch.setattr(sim.backend, "drain", devtimer.Backend.drain)
    work(sim, 0.001, stream="side")
    with caught(devtimer.UntimedWorkWarning), devtimer.timed("sim", drain=True) as span:
        sim.launch(0.02, "side")
    assert span.untimed == pytest.approx(0.02, rel=0.05)


def test_drain_does_not_blame_a_span_for_earlier_work(sim):
    sim.launch(0.5, "side")
    span = work(sim, 0.01, drain=True)
    assert span.untimed == 0
    assert span.ready
    assert work(sim, 0.01).untimed is None


def test_a_read_waits_for_its_span_and_for_nothing_later(sim, clock):
    span = work(sim, 0.1)
    sim.launch(5.0)
    began = clock.true
    assert not span.ready
    assert span.elapsed == pytest.approx(0.1, abs=1e-5)
    assert clock.true - began == pytest.approx(0.1, rel=0.02)
    assert span.verdict == "ok"


def test_a_slow_marker_on_the_timed_stream_is_not_untimed_work(sim, monkeypatch):
    monkeypatch.setattr(sim.backend, "drain", devtimer.Backend.drain)
    with devtimer.timed("sim", drain=True) as span:
        lags = iter([0.0, 0.002])
        sim.lag = lambda: next(lags, 0.0)
    assert span.untimed == 0
