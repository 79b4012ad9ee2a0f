import asyncio
import io
import math
import re
import threading
import time

import pytest
from support import caught, rows, work

import devtimer


def test_the_figures_of_a_span(sim):
    devtimer.warmup("sim")
    with devtimer.timed("SIM", "matmul") as span:
        time.sleep(0.001)
        sim.launch(0.0033)
    assert "pending" in repr(span)
    assert not span.ready
    assert str(span) == "matmul: 4.36 ms on sim:0 (ok)"
    assert (span.verdict, span.source, span.reason, span.ready) == ("ok", "device", None, True)
    assert span.verdict is devtimer.Verdict.OK
    assert span.elapsed == span.device_elapsed == pytest.approx(span.elapsed_ms / 1e3)
    assert span.host_elapsed == pytest.approx(0.00106, abs=1e-5)


def test_a_span_on_the_host(clock):
    with devtimer.timed() as span:
        clock.advance(0.25)
    assert re.fullmatch(r"test_span.py:\d+: 250 ms on cpu \(ok\)", str(span))
    assert (span.source, span.reason, span.ready) == ("host", None, True)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("enabled", [True, False])
def test_a_span_is_entered_once_and_read_afterwards(sim, device, enabled):
    devtimer.configure(enabled=enabled)
    span = devtimer.timed(device)
    with pytest.raises(RuntimeError, match="has not ended"):
        _ = span.elapsed
    with span:
        assert not span.ready
        with pytest.raises(RuntimeError, match="has not ended"):
            _ = span.verdict
    with pytest.raises(RuntimeError, match="entered once"), span:
        pass


def test_rows(sim):
    for seconds in 0.05, 0.01, 0.03:
        with devtimer.timed("sim", "step"):
            work(sim, seconds, "forward")
            sim.launch(0.002)
    step, forward = devtimer.snapshot().rows()
    assert (step["path"], forward["path"], forward["device"]) == ("step", "step/forward", "sim:0")
    expected = {"total": 0.09, "self": 0.09, "mean": 0.03, "min": 0.01, "max": 0.05, "first": 0.05}
    assert {key: forward[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert [forward[key] for key in ("count", "bad", "unverified", "skipped")] == [3, 0, 0, 0]
    assert forward["host_total"] < 1e-4
    assert step["self"] == pytest.approx(0.006, abs=2e-4)


def test_self_time_leaves_out_the_children_of_a_parent_that_is_still_open(clock):
    for finished in True, False:
        with devtimer.timed("cpu", "epoch"):
            clock.advance(1)
            with devtimer.timed("cpu", "batch"):
                clock.advance(3)
            if not finished:
                assert rows()["epoch"]["self"] == pytest.approx(1, abs=1e-4)


def test_a_snapshot_does_not_freeze_an_open_verdict(sim):
    span = work(sim, 0.001)
    sim.launch(1)
    time.sleep(0.1)
    assert (rows()["work"]["unverified"], span.verdict) == (1, "unverified")
    assert "nothing has confirmed it yet" in span.reason
    sim.synchronize()
    assert (rows()["work"]["unverified"], rows()["work"]["count"], span.verdict) == (0, 1, "ok")


def test_reset_forgets_pending_spans_and_keeps_nesting(sim):
    with devtimer.timed("cpu", "train"):
        for _ in range(2):
            work(sim, 0.5)
            devtimer.reset()
        work(sim, 0.01)
    (row,) = devtimer.snapshot().rows()
    assert (row["path"], row["count"]) == ("train/work", 1)
    assert row["total"] == pytest.approx(0.01, abs=1e-4)


def test_the_report_is_a_tree(sim):
    with devtimer.timed("sim"):
        work(sim, 0.01, "inner")
    devtimer.report(file=(file := io.StringIO()))
    assert re.search(r"^test_span.py:\d+ .*\n  inner .*10.0 ms", file.getvalue(), re.MULTILINE)


def test_nesting_follows_threads_and_tasks():
    def in_thread():
        with devtimer.timed("cpu", "thread"):
            pass

    async def task(name):
        with devtimer.timed("cpu", name):
            await asyncio.sleep(0)
            with devtimer.timed("cpu", "inner"):
                await asyncio.sleep(0)

    async def main():
        with devtimer.timed("cpu", "main"):
            await asyncio.gather(task("a"), task("b"))
            thread = threading.Thread(target=in_thread)
            thread.start()
            thread.join()
            outliving = asyncio.create_task(task("later"))
        await outliving

    asyncio.run(main())
    nested = {"main/a", "main/a/inner", "main/b", "main/b/inner"}
    assert set(rows()) == {"main", "thread", "later", "later/inner"} | nested


def test_spans_that_overlap_without_nesting_leave_no_parent_behind(sim):
    first, second = devtimer.timed("sim", "first"), devtimer.timed("sim", "second")
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    work(sim, 0.001)
    assert set(rows()) == {"first", "first/second", "work"}


def test_a_disabled_span_is_skipped_and_resolves_no_device():
    devtimer.disable()
    with devtimer.timed("no-such-device") as span:
        pass
    assert (span.verdict, span.source, span.reason) == ("skipped", "none", "Timing was off.")
    assert math.isnan(span.elapsed)
    assert not rows()


def test_a_span_made_while_disabled_works_once_enabled():
    devtimer.disable()
    span = devtimer.timed("cpu")
    devtimer.enable()
    with span:
        pass
    assert str(span).startswith("test_span.py:")


@pytest.mark.parametrize("name", [3, b"x", ("a",), ["a"]])
@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_name_must_be_text(sim, device, name):
    with (
        pytest.raises(TypeError, match=r"must be a string|unhashable"),
        devtimer.timed(device, name),
    ):
        pass


def test_names_made_in_a_loop_fold_into_an_overflow_row():
    devtimer.configure(max_rows=20)
    with caught(RuntimeWarning) as warnings:
        for step in range(100):
            with devtimer.timed("cpu", f"step {step}"), devtimer.timed("cpu", "forward"):
                pass
    table = rows()
    assert len(table) == 22
    assert table["(other)"]["count"] == table["(other)/forward"]["count"] == 90
    assert len(warnings) == 1
    assert "max_rows" in warnings[0]
