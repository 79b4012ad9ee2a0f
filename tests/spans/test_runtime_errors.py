"""A runtime's error in devtimer's own calls costs the spans concerned, and nothing else."""

import io
import itertools
import math
import signal
import threading
import time
import weakref

import pytest
from support import rows, work

import devtimer
from devtimer._clocks import host, lane
from devtimer.testing import SimulatedDevice

METHODS = ("record", "is_done", "elapsed", "is_capturing", "current_stream")


def fail(monkeypatch, sim, method, when, error=lambda: RuntimeError("device-side assert")):
    """Make an adapter's method raise whenever `when`, given the same arguments, is true."""
    working = getattr(sim.backend, method)

    def failing(adapter, *arguments):
        if when(*arguments):
            raise error()
        return working(adapter, *arguments)

    monkeypatch.setattr(sim.backend, method, failing)


def one_in(period):
    calls = itertools.count(1)
    return lambda *_: next(calls) % period == 0


def logged(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "devtimer"]


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_rare_error_costs_a_span_at_most(sim, clock, monkeypatch, caplog, method, in_order):
    sim.backend.markers_finish_in_order, raised = in_order, []
    devtimer.warmup("sim")
    fail(monkeypatch, sim, method, one_in(97), lambda: raised.append(1) or RuntimeError("rare"))
    for _ in range(1000):
        work(sim, 1e-4)
        clock.advance(2e-4)
    row = rows()["work"]
    assert row["count"] == 1000
    assert row["bad"] + row["skipped"] <= len(raised) > 5
    assert row["p50"] == pytest.approx(1e-4, rel=0.1)
    assert len(logged(caplog)) <= 1
    assert bool(logged(caplog)) or method == "current_stream"  # asking once more is enough there


@pytest.mark.parametrize("every", [7, 8])
def test_a_marker_that_cannot_be_read_costs_only_its_own_span(sim, clock, monkeypatch, every):
    devtimer.warmup("sim")
    record, broken, is_next = sim.backend.record, weakref.WeakSet(), one_in(every * 25)

    def record_some_broken(*arguments):
        marker = record(*arguments)
        if is_next():
            broken.add(marker)
        return marker

    monkeypatch.setattr(sim.backend, "record", record_some_broken)
    fail(monkeypatch, sim, "elapsed", lambda *markers: any(each in broken for each in markers))
    for _ in range(2000):
        work(sim, 1e-3)
        clock.advance(2e-3)
    row = rows()["work"]
    assert 0 < row["bad"] <= 2 * 2 * 2000 / (every * 25)
    assert row["unverified"] < 100
    assert row["max"] == pytest.approx(1e-3, rel=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_after_a_sticky_error_everything_but_a_read_goes_on(sim, monkeypatch, caplog, method):
    devtimer.subscribe((steps := []).append, per="step")
    work(sim, 0.01, "before").elapsed  # noqa: B018
    fail(monkeypatch, sim, method, lambda *_: True)
    spans = []
    for _ in range(5):
        with devtimer.timed("cpu", "host"):
            spans.append(work(sim, 0.01))
        devtimer.step()
    devtimer.report(file=(text := io.StringIO()))
    devtimer.disable()
    devtimer.enable()
    assert "before" in text.getvalue()
    assert (rows()["host"]["count"], rows()["host/work"]["count"]) == (5, 5)
    assert [set(step.ms) - {"before"} for step in steps] == [{"host"}] * 5
    (message,) = logged(caplog)
    assert "sim:0" in message and "device-side assert" in message
    assert spans[-1].ready and spans[-1].host_elapsed >= 0 and "nan" in repr(spans[-1])
    with pytest.raises(RuntimeError, match="device-side assert"):
        _ = spans[-1].elapsed
    assert math.isnan(spans[-1].elapsed)
    assert "device-side assert" in spans[-1].reason


def test_an_error_about_the_current_device_costs_only_the_span(sim, monkeypatch):
    devtimer.warmup("sim")
    monkeypatch.setattr(sim.backend, "current_device", staticmethod(lambda: 1 / 0))
    assert work(sim, 0.01).ready
    assert (rows()["work"]["device"], rows()["work"]["skipped"]) == ("sim:0", 1)


def test_a_kept_error_keeps_none_of_the_programs_objects(sim, monkeypatch):
    class Tensor:
        pass

    def forward():
        tensor = Tensor()
        return weakref.ref(tensor), work(sim, 0.01)

    devtimer.warmup("sim")
    fail(monkeypatch, sim, "record", lambda *_: True)
    alive, span = forward()
    assert (alive(), span.ready) == (None, True)


@pytest.mark.parametrize("method", ["record", "is_done", "elapsed", "launch_trivial"])
def test_an_error_in_the_first_use_ends_no_job(sim, monkeypatch, method):
    broken = True
    fail(monkeypatch, sim, method, lambda *_: broken)
    work(sim, 0.01)
    broken = False
    time.sleep(20)
    work(sim, 0.01)
    assert work(sim, 0.01).verdict == "ok"


def test_bench_drops_a_lost_sample_and_raises_a_sticky_error(sim, monkeypatch):
    devtimer.warmup("sim")
    when = one_in(50)
    fail(monkeypatch, sim, "elapsed", lambda *_: when())
    result = devtimer.bench(lambda: sim.launch(1e-3), "sim", runs=200)
    assert len(result.samples) == 200
    assert max(result.samples) == pytest.approx(1e-3, rel=0.05)
    when = lambda: True  # noqa: E731
    with pytest.raises(RuntimeError, match="device-side assert"):
        devtimer.bench(lambda: sim.launch(1e-3), "sim", runs=200)


@pytest.mark.parametrize("method", ["record", "is_done", "elapsed", "current_stream"])
def test_check_diagnoses_the_error(sim, monkeypatch, method):
    fail(monkeypatch, sim, method, one_in(1 if method == "current_stream" else 20))
    result = devtimer.check("sim")
    assert not result
    assert result.diagnosis == "cannot time: RuntimeError: device-side assert"


@pytest.mark.parametrize("method", METHODS)
def test_an_error_from_the_programs_signal_handler_reaches_the_program(sim, monkeypatch, method):
    def time_out(number, frame):
        del number, frame
        raise TimeoutError

    work(sim, 0.01)
    previous = signal.signal(signal.SIGINT, time_out)
    once = iter([signal.SIGINT])
    fail(monkeypatch, sim, method, lambda *_: any(map(signal.raise_signal, once)))
    try:
        with pytest.raises(TimeoutError):
            work(sim, 0.01)
            devtimer.snapshot()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert work(sim, 0.01).verdict == "ok"
    assert rows()["work"]["bad"] == 0


@pytest.mark.framework
def test_guessing_a_device_never_raises(sim, monkeypatch, caplog):
    import torch

    monkeypatch.setattr(sim.backend, "locate", staticmethod(lambda _: 1 / 0))
    devtimer.register_backend("sim", sim.backend, replace=True)
    timed = devtimer.profile(name="call")(lambda x: 7)
    assert [timed(each) for each in (torch.device("cuda", 99), object(), [object()])] == [7] * 3
    assert (rows()["call"]["device"], rows()["call"]["count"]) == ("cpu", 3)
    monkeypatch.setattr(sim.backend, "initialized_device", staticmethod(lambda: 0))
    monkeypatch.setattr(sim.backend, "open", lambda _: 1 / 0)
    devtimer.register_backend("sim", sim.backend, replace=True)
    for _ in range(2):
        with devtimer.timed() as span:
            pass
    assert (span.verdict, len(logged(caplog))) == ("skipped", 1)
    with pytest.raises(devtimer.DeviceUnavailableError), devtimer.timed("sim"):
        pass


def test_a_thread_that_is_stuck_in_the_runtime_holds_up_nobody_for_long(monkeypatch):
    monkeypatch.setattr(lane, "LOCK_PATIENCE", 0.1)
    monkeypatch.setattr(host, "PATIENCE", 0.2)
    monkeypatch.setattr(devtimer._api, "_THREAD_PATIENCE", 0.1)
    sim, stuck, released = SimulatedDevice(), threading.Event(), threading.Event()
    devtimer.warmup("sim")
    work(sim, 100)
    fail(monkeypatch, sim, "record", lambda _: stuck.set() or not released.wait(60))
    thread = threading.Thread(target=work, args=(sim, 0))
    thread.start()
    try:
        assert stuck.wait(20)
        assert "stuck" in [work(sim, 0) for _ in range(1000)][-1].reason
        assert rows()["work"]["skipped"] == 1000
        devtimer.disable()
        assert thread.is_alive()
    finally:
        released.set()
        thread.join()


def test_a_device_without_a_clock_is_not_waited_for_without_end(sim, clock):
    sim.backend.has_clock = False
    began = clock.true
    spans = [work(sim, 1e6) for _ in range(20)]
    assert clock.true - began < 2 * host.PATIENCE
    assert {span.verdict for span in spans} == {"skipped"}
