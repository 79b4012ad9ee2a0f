"""A span that names no device, and falls on the host although its work is on a device."""

import asyncio
import sys
import types

import numpy
import pytest
from support import rows

import devtimer
from devtimer._clocks import host


@pytest.fixture(params=["asked", "flagged"])
def launch(request, sim):
    """Queues work on a device that is in use only from then on."""
    used = []
    sim.backend.initialized_device = classmethod(lambda cls: 0 if used else None)
    if request.param == "flagged":
        sim.backend.quick_in_use = classmethod(lambda cls: used.__len__)
    devtimer.register_backend("sim", sim.backend, replace=True)

    def launch(seconds):
        used.append(True)
        sim.launch(seconds)

    return launch


@pytest.mark.parametrize("has_clock", [True, False])
@pytest.mark.parametrize("earlier_spans", [0, 3])
def test_the_figure_includes_the_work(launch, sim, has_clock, earlier_spans):
    sim.backend.has_clock = has_clock
    for _ in range(earlier_spans):
        with devtimer.timed(name="before") as span:
            pass
        assert span.verdict == "ok"
    with devtimer.timed(name="first") as span:
        launch(2.0)
    assert span.elapsed == pytest.approx(2.0, rel=0.01)
    assert span.host_elapsed < 0.01
    assert (span.verdict, span.source) == ("unverified", "host")
    assert "was first used during the span" in span.reason
    row = rows()["first"]
    assert (row["total"], row["unverified"]) == (span.elapsed, 1)


def as_function(launch):
    devtimer.profile(name="first")(lambda: launch(2.0))()


def as_generator(launch):
    @devtimer.profile(name="first")
    def generator():
        yield
        yield launch(1.5)
        yield launch(0.5)

    list(generator())


def as_coroutine(launch):
    @devtimer.profile(name="first")
    async def coroutine():
        launch(2.0)

    asyncio.run(coroutine())


def around_a_span_on_the_host(launch):
    with devtimer.timed(name="first"), devtimer.timed(name="inner"):
        launch(2.0)


def around_a_span_on_the_device(launch):
    with devtimer.timed(name="first"):
        launch(1.0)
        with devtimer.timed(name="inner"):
            launch(1.0)


@pytest.mark.parametrize("is_observed", [False, True])
@pytest.mark.parametrize(
    "program",
    [
        as_function,
        as_generator,
        as_coroutine,
        around_a_span_on_the_host,
        around_a_span_on_the_device,
    ],
)
def test_every_kind_of_span_is_counted_as_unverified(launch, program, is_observed):
    devtimer.configure(trace=100 * is_observed)
    program(launch)
    row = rows()["first"]
    assert (row["count"], row["unverified"]) == (1, 1)
    assert row["total"] == pytest.approx(2.0, rel=0.02)


def test_the_wait_is_counted_once_in_nested_spans(launch):
    around_a_span_on_the_host(launch)
    assert rows()["first"]["self"] < 0.01


def test_a_subscriber_gets_the_same_figure_and_verdict(launch):
    records = []
    unsubscribe = devtimer.subscribe(records.append)
    with devtimer.timed(name="first") as span:
        launch(2.0)
    unsubscribe()
    assert [(each.elapsed, each.verdict) for each in records] == [(span.elapsed, "unverified")]


@pytest.mark.parametrize("device", ["cpu", numpy.ones(1)], ids=["text", "array"])
def test_a_span_that_names_the_host_does_not_wait(launch, device):
    with devtimer.timed(device) as span:
        launch(2.0)
    assert (span.verdict, span.elapsed < 0.01) == ("ok", True)


def test_an_exception_is_not_kept_waiting(launch):
    with pytest.raises(KeyError), devtimer.timed() as span:
        raise KeyError(launch(2.0))
    assert (span.verdict, span.elapsed < 0.01) == ("unverified", True)
    assert "an exception was passing" in span.reason


def test_a_capture_is_left_alone(launch, sim):
    sim.backend.is_capturing = lambda self, stream: True
    sim.backend.record = lambda self, stream: pytest.fail("a marker would ruin the graph")
    with devtimer.timed() as span:
        launch(2.0)
    assert (span.verdict, "captured" in span.reason) == ("unverified", True)


def test_the_wait_has_a_limit(launch):
    with devtimer.timed() as span:
        launch(10 * host.PATIENCE)
    assert span.elapsed == pytest.approx(host.PATIENCE, rel=0.01)
    assert (span.verdict, "still running" in span.reason) == ("unverified", True)


def test_an_error_of_the_runtime_stays_out_of_the_program(launch, sim):
    sim.backend.record = lambda self, stream: 1 / 0
    with devtimer.timed() as span:
        launch(2.0)
    assert (span.verdict, "ZeroDivisionError" in span.reason) == ("unverified", True)


@pytest.mark.parametrize("module", ["mlx.core", "torch_xla"])
def test_a_runtime_without_an_adapter_is_never_ok_on_the_host(clock, monkeypatch, module):
    def span_around(work, device=None):
        with devtimer.timed(device) as span:
            work()
        return span

    def import_it():
        monkeypatch.setitem(sys.modules, module, types.ModuleType(module))

    assert [span_around(bool).verdict for _ in range(3)] == ["ok"] * 3
    for span in map(span_around, [import_it, bool, bool]):
        assert (span.verdict, module in span.reason) == ("unverified", True)
    assert span_around(bool, "cpu").verdict == "ok"


def test_a_runtime_whose_adapter_sees_no_use_leaves_the_host_ok(launch, sim, monkeypatch):
    sim.backend.modules = ("mlx.core",)
    monkeypatch.setitem(sys.modules, "mlx.core", types.ModuleType("mlx.core"))
    with devtimer.timed() as span:
        pass
    assert span.verdict == "ok"


def test_a_benchmark_is_not_ok_beside_a_runtime_without_an_adapter(clock, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx.core", types.ModuleType("mlx.core"))
    verdicts = [
        devtimer.bench(lambda: clock.advance(0.01), device, runs=5).verdict
        for device in (None, "cpu")
    ]
    assert verdicts == ["unverified", "ok"]
