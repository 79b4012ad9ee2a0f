"""A double of a lazy runtime, in which nothing runs until a result is asked for."""

import asyncio
import math
import time

import pytest
from support import rows
from test_selection import FourMethods

import devtimer
from devtimer.testing import BackendConformance


class Promise:
    def __init__(self, seconds):
        self.seconds = seconds


class Lazy(FourMethods):
    has_clock, is_lazy = False, True

    def wait_for_result(self, value):
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, Promise):
                time.sleep(each.seconds)
                each.seconds = 0.0


@pytest.fixture
def promise(clock):
    """Makes a result of the device "lazy", which is in use from then on."""
    made = []
    in_use = {"initialized_device": classmethod(lambda cls: 0 if made else None)}
    devtimer.register_backend("lazy", type("InUse", (Lazy,), in_use))
    return lambda seconds: made.append(True) or Promise(seconds)


@pytest.mark.parametrize("device", ["lazy", None])
def test_a_block_has_no_figure(promise, device):
    for _ in range(2):
        with devtimer.timed(device) as span:
            result = promise(1.0)
        assert (span.verdict, math.isnan(span.elapsed)) == ("skipped", True)
        assert "lazy" in span.reason
        assert result.seconds == 1.0


@pytest.mark.parametrize("device", ["lazy", None])
def test_a_function_and_a_coroutine_are_timed_to_their_results(promise, device):
    @devtimer.profile(device, name="coroutine")
    async def coroutine():
        return promise(2.0)

    devtimer.profile(device, name="function")(promise)(1.0)
    asyncio.run(coroutine())
    totals = {path: row["total"] for path, row in rows().items()}
    assert totals == pytest.approx({"function": 1.0, "coroutine": 2.0}, rel=0.01)


def test_a_call_without_a_result_has_no_figure(promise):
    @devtimer.profile("lazy", name="generator")
    def generator():
        yield promise(1.0)

    list(generator())
    devtimer.profile("lazy", name="procedure")(lambda: promise(1.0) and None)()
    assert [row["skipped"] for row in rows().values()] == [1, 1]


@pytest.mark.parametrize(
    "fault", [{"has_clock": True}, {"wait_for_result": None}], ids=["a clock", "no wait"]
)
def test_a_lazy_adapter_must_be_able_to_compute_a_result(fault):
    members = {"is_lazy": True, "has_clock": False, "wait_for_result": Lazy.wait_for_result} | fault
    adapter = type("Faulty", (FourMethods,), {k: v for k, v in members.items() if v is not None})
    with pytest.raises(TypeError, match="is lazy"):
        devtimer.register_backend("faulty", adapter)


class TestConformance(BackendConformance):
    backend = Lazy

    def launch(self, adapter, stream):
        return Promise(0.03)


def test_the_suite_fails_an_adapter_that_does_not_say_that_it_is_lazy(clock):
    suite = TestConformance()
    suite.backend = type("Silent", (Lazy,), {"is_lazy": False})
    with pytest.raises(AssertionError, match="set is_lazy"):
        suite.test_a_span_covers_its_work()


@pytest.mark.parametrize("device", ["lazy", None])
@pytest.mark.parametrize("seconds", [1.0, 1e-3])
def test_a_benchmark_computes_every_result_of_a_batch(promise, device, seconds):
    measured = devtimer.bench(lambda: promise(seconds), device, runs=5, batch=4)
    assert measured.median == pytest.approx(seconds, rel=0.1)
