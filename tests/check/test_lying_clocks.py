"""Clocks that lie are caught, and the host's figure replaces theirs."""

import math
import re
import time

import pytest
from support import caught, python, rows, work

import devtimer

LIES = {
    "loses idle time": {"loses_idle_time": True},
    "cannot time": {"can_time": False},
    "negative": {"misread": lambda seconds: -1.78e-3},
    "zero": {"misread": lambda seconds: 0.0},
    "100 times": {"rate": 100},
    "41.67 times too small": {"rate": 1 / 41.67},
    "1000 times": {"rate": 1000},
    "bad wrap correction": {"misread": lambda seconds: seconds - 7078.076302},
    "5% fast": {"rate": 1.05},
    "5% slow": {"rate": 0.95},
    "infinite": {"misread": lambda seconds: math.inf},
}


def run_honestly(sim):
    for _ in range(20):
        assert work(sim, 0.01).verdict == "ok"


@pytest.mark.parametrize("read", ["at once", "late"])
@pytest.mark.parametrize("body", ["sleep", "work"])
@pytest.mark.parametrize("onset", ["first use", "mid-run"])
@pytest.mark.parametrize("lie", LIES)
def test_a_lie_is_caught(sim, lie, onset, body, read):
    if onset == "mid-run":
        run_honestly(sim)
    vars(sim).update(LIES[lie])
    spans, verdicts = [], []
    with caught() as warnings:
        for _ in range(10):
            time.sleep(0.02)
            with devtimer.timed("sim") as span:
                time.sleep(0.05) if body == "sleep" else sim.launch(0.05)
            spans.append((span, bool(warnings) or onset == "first use"))
            if read == "at once":
                verdicts.append(span.verdict)
            sim.synchronize()
        verdicts = verdicts or [span.verdict for span, _ in spans]
    assert verdicts == ["bad"] * 10
    assert len(warnings) == 1
    assert len(re.findall(r"-?[\d.]+ [mun]?s\b|nan|inf", warnings[0])) >= 2
    assert sum(not known for _, known in spans) <= 2
    for span, known_when_it_began in spans:
        if span.source == "none" and not known_when_it_began:
            assert math.isnan(span.elapsed)
        else:
            assert span.source == "host"
            assert span.elapsed == pytest.approx(0.05, rel=0.03)


def test_ten_one_second_sleeps_on_a_clock_that_loses_idle_time(sim):
    run_honestly(sim)
    sim.loses_idle_time = True
    with caught() as warnings:
        for _ in range(10):
            with devtimer.timed("sim") as span:
                time.sleep(1)
            assert (span.verdict, span.source) == ("bad", "host")
            assert span.elapsed == pytest.approx(1, rel=0.01)
            assert span.device_elapsed == 0
            assert span.reason.endswith("(this span: device 0 ms, host 1.00 s).")
    assert len(warnings) == 1


def test_without_the_fallback_spans_do_not_wait(sim, clock):
    sim.rate = 100
    devtimer.configure(fallback=False)
    with caught():
        devtimer.warmup("sim")
    began = clock.true
    spans = [work(sim, 0.1) for _ in range(5)]
    assert clock.true - began < 1e-3
    time.sleep(1)
    assert [(span.verdict, span.source) for span in spans] == [("bad", "none")] * 5
    row = rows()["work"]
    assert (row["count"], row["bad"], row["total"]) == (5, 5, 0)
    assert math.isnan(row["mean"])


def test_the_fallback_leaves_earlier_work_out(sim):
    sim.can_time = False
    with caught():
        devtimer.warmup("sim")
    sim.launch(0.3)
    assert work(sim, 0.002).elapsed == pytest.approx(0.002, rel=0.03)


def test_trust_returns_after_ten_clean_seconds_and_a_probe(sim):
    sim.rate = 2
    with caught():
        work(sim, 0.1)
    sim.rate = 1
    verdicts = [work(sim, 1).verdict for _ in range(13)]
    assert verdicts[:10] == ["bad"] * 10
    assert verdicts[-2:] == ["ok"] * 2


def test_one_devices_lie_leaves_another_alone(sim, clock):
    liar = type(sim)("liar", now=lambda: clock.true)
    liar.rate = 3
    with caught():
        assert work(liar, 0.01).verdict == "bad"
    assert work(sim, 0.01).verdict == "ok"


def test_an_ok_verdict_is_final(sim):
    span = work(sim, 0.01)
    assert span.verdict == "ok"
    sim.rate = 2
    with caught():
        assert work(sim, 0.01).verdict == "bad"
    assert (span.verdict, span.reason) == ("ok", None)


def test_a_clock_that_goes_bad_warns_even_if_nothing_is_read():
    result = python("""
        import devtimer
        from devtimer.testing import SimulatedDevice
        sim = SimulatedDevice()
        devtimer.warmup("sim")
        sim.rate = 10
        with devtimer.timed("sim"):
            sim.launch(0.1)
    """)
    assert result.returncode == 0
    assert result.stderr.count("BadClockWarning") == 1
