import gc
import os
import signal
import threading
import time
import weakref

import pytest
from support import caught, count_calls, output, python, rows, work

import devtimer
from devtimer._clocks import devices, judge, lane
from devtimer._process.state import state
from devtimer.testing import SimulatedDevice


def test_no_thread_is_started(sim):
    before = threading.enumerate()
    work(sim, 0.01)
    devtimer.report()
    assert threading.enumerate() == before


def test_importing_is_light():
    loaded = output(
        python("import sys; from devtimer import timed, profile; print(*sys.modules)")
    ).split()
    heavy = {"rich", "msgspec", "numpy", "torch", "argparse", "inspect", "importlib.metadata"}
    assert not heavy.intersection(loaded)


def test_spans_without_a_device_import_no_framework():
    code = """
        import sys, devtimer
        with devtimer.timed(): pass
        devtimer.profile(lambda x: x)(object())
        print(*sys.modules)
    """
    assert not {"torch", "dpctl", "cupy", "numpy", "jax"}.intersection(output(python(code)).split())


@pytest.mark.parametrize("distrusted", [False, True])
@pytest.mark.parametrize("error", [KeyError("mine"), KeyboardInterrupt()])
def test_an_exception_passes_without_a_poll_a_wait_or_a_warning(
    sim, monkeypatch, distrusted, error
):
    sim.batches, sim.rate = True, 2 if distrusted else 1
    with pytest.raises(type(error)) as passed, devtimer.timed("sim", drain=True) as span:
        sim.launch(1)
        calls = count_calls(monkeypatch, sim.backend, ("record", "is_done", "wait", "drain"))
        raise error
    assert passed.value is error
    assert calls == ["record"]
    with caught() as warnings:
        assert span.verdict == ("bad" if distrusted else "ok")
    assert len(warnings) == distrusted


def test_a_failing_runtime_does_not_replace_the_programs_exception(sim, monkeypatch):
    with pytest.raises(KeyError), devtimer.timed("sim", "broken") as span:
        monkeypatch.setattr(sim.backend, "record", lambda *_: 1 / 0)
        raise KeyError
    assert span.verdict == "skipped"
    monkeypatch.delattr(sim.backend, "record")
    work(sim, 0.001)
    assert set(rows()) == {"broken", "work"}


def test_a_runtimes_own_error_reaches_the_user_once(sim):
    span = work(sim, 0.01)
    sim.misread = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        _ = span.elapsed
    sim.misread = lambda seconds: seconds
    assert span.verdict == "bad"
    assert work(sim, 0.01).verdict == "ok"


@pytest.mark.parametrize("begins", ["before the span", "inside the span"])
def test_nothing_is_polled_during_a_capture(sim, monkeypatch, begins):
    older = work(sim, 0.01, "older")
    capturing = begins == "before the span"
    monkeypatch.setattr(sim.backend, "is_capturing", lambda *_: capturing)
    time.sleep(1)
    with devtimer.timed("sim", "captured") as span:
        capturing = True
        calls = count_calls(monkeypatch, sim.backend, ("record", "is_done", "wait", "elapsed"))
    assert (span.verdict, span.reason) == ("skipped", "A graph was being captured or traced.")
    assert older.verdict != "bad"
    assert rows()["captured"]["skipped"] == 1
    assert not calls
    capturing = False
    assert older.verdict == "ok"


def test_no_runtime_call_from_any_thread_after_disable(monkeypatch):
    sim = SimulatedDevice()
    calls = count_calls(monkeypatch, sim.backend)
    stop = threading.Event()

    def keep_timing():
        while not stop.is_set():
            with devtimer.timed("sim", "outer"):
                assert work(sim, 1e-4).verdict != "bad"

    threads = [threading.Thread(target=keep_timing) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(5):
            devtimer.enable()
            time.sleep(0.05)
            devtimer.disable()
            made = len(calls)
            time.sleep(0.01)
            devtimer.snapshot()
            assert len(calls) == made > 0
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def test_spans_that_ended_before_disable_can_be_read(sim):
    span = work(sim, 0.1)
    devtimer.disable()
    assert span.elapsed == pytest.approx(0.1, abs=1e-4)


@pytest.mark.parametrize("streams", ["one", "a new one each time"])
def test_live_markers_stay_bounded_with_nothing_read(sim, clock, monkeypatch, streams):
    live, record = weakref.WeakSet(), sim.backend.record

    def record_and_watch(*arguments):
        live.add(marker := record(*arguments))
        return marker

    monkeypatch.setattr(sim.backend, "record", record_and_watch)
    for request in range(10_000):
        work(sim, 20e-6, stream=None if streams == "one" else request)
        clock.advance(50e-6)
    gc.collect()
    assert len(live) < 4 * devices.KEPT_LANES
    assert len(state.devices.lanes) < 2 * devices.KEPT_LANES
    assert rows()["work"]["count"] == 10_000


def test_a_stuck_stream_skips_spans_and_does_not_grow(sim, monkeypatch):
    monkeypatch.setattr(lane, "MOST_PENDING", 100)
    devtimer.warmup("sim")
    sim.launch(10)
    spans = [work(sim, 1e-3) for _ in range(500)]
    assert len(spans[0]._lane.pending) <= 102
    assert "too many spans" in spans[-1].reason.lower()
    row = rows()["work"]
    assert (row["count"], row["skipped"]) == (500, 450)


def test_readings_that_nothing_confirms_do_not_pile_up(sim, monkeypatch):
    monkeypatch.setattr(judge, "MOST_UNCONFIRMED", 50)
    devtimer.warmup("sim")
    sim.lag = lambda: 0.01
    for _ in range(500):
        work(sim, 1e-4)
        time.sleep(1e-3)
    assert sum(len(each.judge.unconfirmed) for each in state.devices.lanes) <= 50


def test_a_signal_handler_may_time_and_report_at_any_moment(sim, monkeypatch):
    devtimer.warmup("sim")
    record, handled = sim.backend.record, []

    def handler(*_):
        with devtimer.timed("sim", "handler") as span:
            handled.append(span)
        devtimer.snapshot()

    def record_then_interrupt(*arguments):
        marker = record(*arguments)
        signal.raise_signal(signal.SIGINT)
        return marker

    previous = signal.signal(signal.SIGINT, handler)
    try:
        monkeypatch.setattr(sim.backend, "record", record_then_interrupt)
        assert work(sim, 0.01).verdict == "ok"
    finally:
        signal.signal(signal.SIGINT, previous)
    assert {span.verdict for span in handled} == {"skipped"}


def test_the_wait_at_exit_is_bounded():
    code = """
        import devtimer
        from devtimer.testing import SimulatedDevice
        devtimer._output.lifecycle.EXIT_PATIENCE = 0.1
        sim = SimulatedDevice()
        with devtimer.timed("sim"):
            sim.launch(1e6)
    """
    result = python(code, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_starts_clean_and_never_drops_a_marker():
    code = """
        import gc, os, sys, threading, devtimer
        from devtimer._process.state import state
        from devtimer.testing import SimulatedDevice, _simulated

        def init(marker): marker.owner = os.getpid()
        def drop(marker, getpid=os.getpid, exit=os._exit): marker.owner == getpid() or exit(9)
        methods = {"__init__": init, "__del__": drop}
        _simulated._Marker = type("Marker", (_simulated._Marker,), methods)
        sim = SimulatedDevice()
        with devtimer.timed("sim", "parent"):
            with devtimer.timed("sim", "pending"):
                sim.launch(0.2)
            locks = [each.lock for each in (*state.devices.lanes, *state.devices.all())]
            holder = threading.Thread(target=lambda: [lock.acquire() for lock in locks])
            holder.start(), holder.join()
            pid = os.fork()
            if pid:
                os._exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        gc.collect()
        with devtimer.timed("sim", "child"):
            pass
        print(*(row["path"] for row in devtimer.snapshot().rows()))
    """
    assert output(python(code)) == "child"


def test_a_first_span_that_interrupts_an_import_does_not_wait_for_another_threads():
    code = """
        import faulthandler, signal, sys, threading, devtimer
        from devtimer.testing import SimulatedDevice
        faulthandler.dump_traceback_later(20, exit=True)
        sim, opening, interrupted = SimulatedDevice(), threading.Event(), threading.Event()

        def open_with_an_import(adapter):
            opening.set(), interrupted.wait()
            import colorsys

        def span(*_):
            with devtimer.timed("sim") as span: pass
            devtimer.profile("sim", name="call")(abs)(1)
            print(span.reason if span.verdict == "skipped" else "timed")

        class Interrupter:
            def find_spec(self, name, *_):  # finders run under the import lock
                if name == "wave":
                    interrupted.set(), signal.raise_signal(signal.SIGINT)

        sim.backend.open, _ = open_with_an_import, devtimer.profile
        signal.signal(signal.SIGINT, span)
        sys.meta_path.insert(0, Interrupter())
        import inspect
        threading.Thread(target=span).start()
        opening.wait()
        import wave
    """
    assert output(python(code)).splitlines() == ["It interrupted an import.", "timed"]


def test_a_span_in_a_module_that_is_being_imported_is_timed(sim, tmp_path, monkeypatch):
    (tmp_path / "times_itself.py").write_text(
        "import devtimer\nwith devtimer.timed('sim') as span: pass"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert __import__("times_itself").span.source == "device"


def test_a_forgotten_stream_keeps_no_marker_however_long_its_span_is_kept(sim, clock, monkeypatch):
    live, record = weakref.WeakSet(), sim.backend.record

    def record_and_watch(*arguments):
        live.add(marker := record(*arguments))
        return marker

    monkeypatch.setattr(sim.backend, "record", record_and_watch)
    spans = []
    for request in range(1000):
        spans.append(work(sim, 20e-6, stream=request))
        clock.advance(50e-6)
    forgotten = {span._lane.key for span in spans if not span._lane.listed}
    gc.collect()
    assert len(forgotten) > 800
    assert not [marker for marker in live if marker.stream in forgotten]


def test_many_streams_in_turn_are_kept_while_they_are_in_use(sim, clock):
    streams = [type("Stream", (), {})() for _ in range(3 * devices.KEPT_LANES)]

    def lanes_of_a_turn():
        return [work(sim, 1e-6, stream=stream)._lane for stream in streams]

    turns = [lanes_of_a_turn() for _ in range(5)]
    assert turns[-1] == turns[-2]
    for _ in range(300):
        time.sleep(0.1)
        work(sim, 1e-3)
    assert len(state.devices.lanes) <= devices.KEPT_LANES
    assert rows()["work"]["count"] == 5 * len(streams) + 300


def test_a_thread_that_ends_leaves_nothing_in_the_gate(sim):
    before = len(state.guard.callers)
    for _ in range(20):
        thread = threading.Thread(target=work, args=(sim, 1e-4))
        thread.start(), thread.join()
    assert len(state.guard.callers) <= before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("module", ["_spans.span", "backends._cupy", "_analysis.data"])
def test_a_fork_during_another_threads_first_use_leaves_a_working_child(module):
    code = f"""
        import os, signal, threading, time, devtimer
        from importlib.machinery import SourceFileLoader
        importing, execute = threading.Event(), SourceFileLoader.exec_module

        def execute_slowly(loader, module):
            if module.__name__ == "devtimer.{module}":
                importing.set(), time.sleep(0.3)
            execute(loader, module)

        def first_use():
            with devtimer.timed(name="span"): pass
            return devtimer.snapshot().rows()[0]["count"]

        SourceFileLoader.exec_module = execute_slowly
        threading.Thread(target=first_use).start()
        assert importing.wait(20)
        if os.fork():
            os.wait()
        else:
            signal.alarm(20)
            print(first_use(), flush=True)
            os._exit(0)
    """
    assert output(python(code)) == "1"
