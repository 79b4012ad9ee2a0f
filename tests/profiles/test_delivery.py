"""Subscribers get records in order, within limits, and add nothing to a reading."""

import contextlib
import threading

import pytest
from support import output, python, rows, work

import devtimer
from devtimer._output import subscribers
from devtimer._process.state import state


def host_span(name="host"):
    with devtimer.timed("cpu", name) as span:
        pass
    return span


@pytest.mark.parametrize("per", ["span", "step"])
@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_slow_callback_adds_nothing_to_the_open_spans(sim, clock, device, per):
    devtimer.warmup("sim")
    calls = []
    devtimer.subscribe(lambda record: calls.append(clock.advance(0.5)), per=per)
    with devtimer.timed(device, "epoch") as epoch, devtimer.timed(device, "inner") as inner:
        for _ in range(10):
            clock.advance(0.3)
            host_span()
            devtimer.step()
        assert len(calls) >= 9
    for span in epoch, inner:
        assert (span.elapsed, span.host_elapsed) == pytest.approx((3, 3), abs=0.01)
        assert span.verdict == "ok"
    assert rows()["epoch"]["self"] < 0.01
    assert rows()["epoch"]["host_total"] == pytest.approx(3, abs=0.01)


def test_a_callback_that_hides_behind_queued_work_is_not_taken_off_the_device_time(sim, clock):
    devtimer.warmup("sim")
    devtimer.subscribe(lambda _: clock.advance(0.5), per="step")
    with devtimer.timed("sim", "epoch") as epoch:
        sim.launch(2)
        devtimer.step()
        sim.launch(1)
    assert epoch.elapsed == pytest.approx(3, abs=0.01)


def test_a_devices_first_use_is_left_out_but_not_the_work_queued_before_it(sim, clock):
    sim.backend.open = lambda _: clock.advance(5)
    with devtimer.timed("cpu", "outer") as outer:
        sim.launch(6)
        work(sim, 0.1)
        sim.synchronize()
    assert outer.elapsed == pytest.approx(1.1, abs=0.002)


def test_span_records_come_in_the_order_that_the_spans_ended(sim):
    unsubscribe = devtimer.subscribe((records := []).append)
    for number in range(50):
        work(sim, 0.01 * (number % 3), str(2 * number), stream=number % 3)
        host_span(str(2 * number + 1))
    unsubscribe()
    assert [record.path for record in records] == list(map(str, range(100)))


def test_a_stream_that_spans_have_left_does_not_hold_up_step_records(sim, clock):
    devtimer.subscribe((records := []).append, per="step")
    work(sim, 1e-4)
    for _ in range(50):
        clock.advance(1e-4)
        host_span()
        devtimer.step()
    assert len(records) >= 49  # the last waits for the marker that ends its step
    assert records[0].ms["work"] == pytest.approx(0.1, abs=0.01)


def test_spans_that_all_end_in_exceptions_are_still_delivered():
    devtimer.subscribe((records := []).append)
    for _ in range(5000):
        with contextlib.suppress(KeyError), devtimer.timed("cpu", "failing"):
            raise KeyError
    assert len(records) >= 5000 - 1001


def test_one_spans_end_gives_a_slow_subscriber_only_its_turn(sim, clock):
    devtimer.subscribe(lambda _: clock.advance(0.01))
    work(sim, 1)
    for _ in range(500):
        host_span()
    clock.advance(2)
    before = clock.true
    host_span()
    assert 0.1 <= clock.true - before < 0.13


def test_records_beyond_the_limit_are_dropped_and_counted(monkeypatch, caplog):
    monkeypatch.setattr(subscribers, "MOST_WAITING", 100)
    records, busy, released = [], threading.Event(), threading.Event()
    devtimer.subscribe(lambda record: (busy.set(), released.wait(60), records.append(record)))
    thread = threading.Thread(target=host_span)
    thread.start()
    assert busy.wait(20)
    for _ in range(1000):
        host_span()
    assert len(state.subscribers.spans) == 100
    released.set(), thread.join()
    devtimer.snapshot()
    assert (len(records), rows()["host"]["count"]) == (101, 1001)
    assert "900" in str(devtimer.snapshot())
    assert caplog.text.count("dropped") == 1


def test_spans_after_the_last_step_get_a_record():
    code = """
        import devtimer
        devtimer.subscribe(lambda record: print(record.step, *record.ms), per="step")
        stop = devtimer.subscribe(lambda record: print("left:", record.step, *record.ms), "step")
        devtimer.step()
        with devtimer.timed("cpu", "evaluate"): pass
        stop()
        with devtimer.timed("cpu", "save"): pass
    """
    assert output(python(code)).splitlines() == [
        *("0", "left: 0", "left: 1 evaluate", "1 evaluate save")
    ]


def test_a_step_without_end_takes_bounded_memory():
    devtimer.subscribe((records := []).append, per="step")
    total = sum(host_span().elapsed_ms for _ in range(20_000))
    assert len(state.reader.step.intervals) + len(state.log.events) < 5000
    devtimer.step()
    assert records == [(0, {"host": pytest.approx(total)})]


def test_a_benchmark_leaves_the_reports_conclusion_as_it_was(sim):
    for _ in range(50):
        work(sim, 0.01)
        devtimer.step()
    before = devtimer.snapshot()
    devtimer.bench(lambda: sim.launch(1e-6), "sim", runs=50)
    after = devtimer.snapshot()
    assert (after.diagnosis(), after.rows()) == (before.diagnosis(), before.rows())
    assert "limits the step" in " ".join(str(before).split())
