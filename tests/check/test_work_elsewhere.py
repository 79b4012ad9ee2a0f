"""A reading is not ok while there is a sign of work on another queue, device or framework."""

import sys
import types

import pytest
from support import caught, rows

import devtimer
from devtimer.testing import SimulatedDevice

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def span_around(work, *arguments, **options):
    with devtimer.timed(*arguments, name="span", **options) as span:
        work()
    return span


@pytest.fixture
def queues(sim):
    """Launches work on a runtime that has no current stream."""
    used = []
    sim.backend.initialized_device = classmethod(lambda cls: 0)
    sim.backend.stream_in_use = classmethod(lambda cls, index: next(iter(used), None))
    devtimer.register_backend("sim", sim.backend, replace=True)
    return lambda queue: lambda: (used.append(queue), sim.launch(0.01, queue))


@pytest.mark.parametrize("device", [None, "sim", "sim:0"])
def test_a_queue_first_used_inside_a_span_is_missed_once_and_then_timed(queues, device):
    for _ in range(100):
        span_around(bool, device)
    with caught(RuntimeWarning) as warnings:
        missed, *later = [span_around(queues("own"), device) for _ in range(3)]
    assert (missed.verdict, "other queues" in missed.reason) == ("unverified", True)
    assert [span.verdict for span in later] == ["ok", "ok"]
    assert [span.elapsed for span in later] == pytest.approx([0.01, 0.01], rel=0.01)
    assert len(warnings) == 1


def test_a_benchmark_times_the_programs_only_queue(queues):
    queues("own")()
    measured = devtimer.bench(queues("own"), "sim", runs=5)
    assert (measured.median, measured.verdict) == (pytest.approx(0.01, rel=0.01), "ok")


def test_a_second_queue_reaches_rows_records_and_benchmarks(queues, sim):
    sim.backend.has_other_streams = lambda self, stream: True
    records = []
    unsubscribe = devtimer.subscribe(records.append)
    for _ in range(200):
        span_around(queues("own"), "sim")
    unsubscribe()
    assert [each.verdict for each in records] == ["unverified"] * 200
    assert rows()["span"]["unverified"] == 200
    assert devtimer.bench(queues("own"), "sim", runs=5).verdict == "unverified"
    assert span_around(queues("own"), "sim", stream="own").verdict == "ok"


def test_a_sign_of_another_device_counts_for_as_long_as_it_lasts(sim):
    sign = None
    sim.backend.work_elsewhere = lambda self, stream: sign

    def work():
        sim.launch(0.01)

    assert span_around(work, "sim").verdict == "ok"
    sign = "the data is on device 1"
    for _ in range(100):
        span = span_around(work, "sim")
        assert (span.verdict, sign in span.reason) == ("unverified", True)
    assert span_around(work, "sim:0").verdict == "ok"
    sign = ""
    assert [span_around(work, "sim").verdict for _ in range(5)][-1] == "ok"


@pytest.mark.parametrize("device", [None, "gpu", "gpu:0"])
def test_a_framework_first_used_inside_a_span_is_seen_at_its_end(sim, clock, monkeypatch, device):
    other = SimulatedDevice("other", now=lambda: clock.true)
    for each, module in (sim, "time"), (other, "other"):
        each.backend.kinds, each.backend.modules = ("gpu",), (module,)
        each.backend.initialized_device = classmethod(lambda cls: 0)
        devtimer.register_backend(each.name, each.backend, replace=True)

    def use_the_other():
        monkeypatch.setitem(sys.modules, "other", types.ModuleType("other"))
        clock.advance(0.1)
        other.launch(1.0)

    assert {span_around(lambda: sim.launch(1e-3), device).verdict for _ in range(100)} == {"ok"}
    for span in [span_around(use_the_other, device) for _ in range(3)]:
        assert (span.verdict, "other is in use" in span.reason) == ("unverified", True)
    assert span_around(use_the_other, device, backend="sim").verdict == "ok"
