"""dpctl and dpnp, on a real SYCL device."""

import math
import statistics
import time

import pytest
from support import caught, output, python, rows

import devtimer
from devtimer.backends._dpctl import DpctlBackend, _scratch
from devtimer.testing import BackendConformance

QUEUES = [(), ("in_order",), ("enable_profiling",), ("enable_profiling", "in_order")]


def matrix(dpnp, queue=None, seconds=0.02):
    """One whose square takes this device at least that long."""
    size = 700
    while True:
        x, times = dpnp.ones((size, size), dtype="float32", sycl_queue=queue), []
        for _ in range(3):
            began = time.perf_counter()
            (x @ x).sycl_queue.wait()
            times.append(time.perf_counter() - began)
        if min(times) > seconds:
            return x
        size = size * 4 // 3


@pytest.fixture
def sycl_cpu(sycl):
    if not sycl[0].has_cpu_devices():
        pytest.skip("needs a SYCL CPU device")
    return sycl


@pytest.mark.usefixtures("sycl")
class TestConformance(BackendConformance):
    backend = DpctlBackend

    def launch(self, adapter, stream):
        import dpnp

        if not hasattr(self, "x") or self.x.sycl_queue != stream:
            self.x = matrix(dpnp, stream, 0.04)
        self.x @ self.x

    def another_stream(self, adapter):
        import dpctl

        return dpctl.SyclQueue(adapter.current_stream().sycl_device)

    def things(self, adapter):
        import dpnp

        queues = adapter.current_stream(), self.another_stream(adapter)
        return [*(dpnp.ones(1, sycl_queue=queue) for queue in queues), queues[0].sycl_device]


@pytest.mark.parametrize("properties", [None, *QUEUES], ids=str)
def test_a_matrix_product_reads_within_5_percent_of_its_wall_time(sycl, properties):
    dpctl, dpnp = sycl
    queue = None if properties is None else dpctl.SyclQueue(property=properties)
    x = matrix(dpnp, queue, 0.12)  # the host may wait a few milliseconds for a core at each end
    device = "dpctl" if properties is None else x.sycl_queue
    devtimer.warmup(device)
    ratios, host_shares = [], []
    for _ in range(9):
        began = time.perf_counter()
        with devtimer.timed(device) as span:
            x @ x
        x.sycl_queue.wait()
        wall = time.perf_counter() - began
        assert (span.source, span.verdict != "bad") == ("device", True)
        ratios.append(span.elapsed / wall)
        host_shares.append(span.host_elapsed / wall)
    assert 0.95 <= statistics.median(ratios) <= max(ratios) <= 1.005
    assert min(host_shares) < 0.5, "the work should be asynchronous"


def test_every_way_to_name_the_device(sycl_cpu):
    dpctl, dpnp = sycl_cpu
    x = dpnp.ones(4, device="opencl:cpu")
    things = ["dpctl:cpu", "DPCTL:opencl:cpu:0", "opencl:cpu", x, x.device, x.sycl_queue]
    for thing in [*things, x.sycl_device, dpctl.SyclQueue(x.sycl_device)]:
        with devtimer.timed(thing, "x"):
            pass
    with devtimer.timed("cpu", "x", backend="dpctl"), devtimer.timed(stream=x.sycl_queue, name="y"):
        pass
    found = [(row["device"], row["count"]) for row in rows().values()]
    assert found == [("dpctl:opencl:cpu:0", 9), ("dpctl:opencl:cpu:0", 1)]
    assert "dpctl:opencl:cpu:0" in devtimer.devices("dpctl")


def test_a_decorator_times_the_queue_of_its_array(sycl):
    dpctl, dpnp = sycl
    x = matrix(dpnp, dpctl.SyclQueue())
    square = devtimer.profile(name="square")(lambda scale, batch: batch["x"] @ batch["x"])
    for _ in range(3):
        square(2, batch={"x": x})
    row = rows()["square"]
    assert row["device"].startswith("dpctl")
    assert row["total"] > 1e-3


def test_dpnp_in_use_makes_it_the_default_device(sycl):
    code = """
        import dpnp, devtimer
        with devtimer.timed(name="a"): pass
        dpnp.ones(3)
        with devtimer.timed(name="b"): pass
        print(*(row["device"][:5] for row in devtimer.snapshot().rows()))
    """
    assert output(python(code)) == "cpu dpctl"


def test_work_on_the_default_queue_is_found_from_another(sycl):
    dpctl, dpnp = sycl
    x, wrong_queue = matrix(dpnp, seconds=0.04), dpctl.SyclQueue()
    untimed = []
    with caught(devtimer.UntimedWorkWarning) as warnings:
        for _ in range(3):
            with devtimer.timed(wrong_queue, drain=True) as span:
                x @ x
            untimed.append(span.untimed)
    assert warnings
    assert max(untimed) > 1e-3


def test_bad_input(sycl_cpu):
    dpctl, _ = sycl_cpu
    with pytest.raises(devtimer.DeviceUnavailableError, match=r"use one of .*opencl:cpu:0"):
        devtimer.warmup("dpctl:opencl:cpu:9")
    queue = dpctl.SyclQueue("opencl:cpu")
    with pytest.raises(TypeError, match="not a stream of dpctl"), devtimer.timed("dpctl", stream=1):
        pass
    with pytest.raises(TypeError, match="not a stream of cpu"), devtimer.timed("cpu", stream=queue):
        pass
    half = queue.sycl_device.create_sub_devices(partition=1)[0]
    with pytest.raises(ValueError, match="belongs to device"), devtimer.timed(half, stream=queue):
        pass


def test_a_forked_child_is_kept_off_the_runtime(sycl):
    code = """
        import os, dpnp, devtimer
        dpnp.ones(3)
        with devtimer.timed("dpctl"): pass
        if os.fork():
            os.wait()
        else:
            with devtimer.timed(name="child") as span: pass
            try: devtimer.warmup("dpctl")
            except devtimer.DeviceUnavailableError as error: print(span, error, flush=True)
            os._exit(0)
    """
    assert "on cpu (ok) dpctl was used before this process forked" in output(python(code))


def long_copy(dpctl, queue):
    """A function that queues copies which bypass dpnp's ordering, and returns the last's event."""
    import dpctl.memory

    source = dpctl.memory.MemoryUSMHost(64 << 20, queue=queue)
    target = dpctl.memory.MemoryUSMDevice(64 << 20, queue=queue)

    def copy():
        events = []
        for _ in range(16):
            events = [queue.memcpy_async(target, source, source.nbytes, events)]
        return events[0]

    copy().wait()
    return copy


def test_a_copy_on_the_default_queue_is_in_the_reading(sycl):
    dpctl, dpnp = sycl
    copy, shares = long_copy(dpctl, dpnp.ones(1).sycl_queue), []
    devtimer.warmup("dpctl")
    for _ in range(5):
        began = time.perf_counter()
        with devtimer.timed("dpctl") as span:
            event = copy()
        event.wait()
        wall = time.perf_counter() - began
        shares.append(span.elapsed / wall)
    assert statistics.median(shares) > 0.8
    check = devtimer.check("dpctl")
    assert (check.diagnosis, check.markers_wait is False) == ("healthy", False)


def test_later_work_stays_behind_a_bridged_marker(sycl):
    """Otherwise work could begin before the stamp at its span's start."""
    dpctl, dpnp = sycl
    queue, adapter = dpnp.ones(1).sycl_queue, DpctlBackend()
    adapter.index = DpctlBackend.locate(queue)[0]
    adapter.open()
    hold_the_twin = long_copy(dpctl, adapter._profiling_twin(queue))
    tiny = _scratch(queue.sycl_context, queue.sycl_device)
    for _ in range(3):
        hold_the_twin()
        marker = adapter.record(queue)
        queue.memcpy_async(*tiny).wait()
        assert adapter.is_done(marker)


def test_a_bridge_that_does_not_wait_is_caught_at_first_use(sycl, monkeypatch):
    dpctl, dpnp = sycl
    record = DpctlBackend.record

    def ignore_the_queue(adapter, stream):
        if stream.has_enable_profiling:
            return record(adapter, stream)
        return [adapter._profiling_twin(stream).submit_barrier(), 0]

    monkeypatch.setattr(DpctlBackend, "record", ignore_the_queue)
    profiling = dpctl.SyclQueue(property="enable_profiling")
    with caught() as warnings:
        with devtimer.timed(profiling) as unbridged:
            pass
        with devtimer.timed("dpctl") as bridged:
            pass
    assert unbridged.verdict != "bad"
    assert (bridged.verdict, math.isnan(bridged.elapsed)) == ("bad", True)
    assert ["do not wait" in warning for warning in warnings] == [True]
    assert devtimer.check("dpctl").diagnosis.startswith("misses work")
    with pytest.raises(RuntimeError, match="cannot be benchmarked"):
        devtimer.bench(lambda: dpnp.ones(1), "dpctl")


ORDER_MANAGER_OF_EACH_THREAD = """
        import collections, dpctl.utils
        manager = dpctl.utils.SequentialOrderManager
        if hasattr(manager, "_map"):  # make it as it is after 0.22.1
            new = manager._map.get().default_factory
            del manager._map
            manager._tls, kind = threading.local(), type(manager)
            kind._get_map = lambda m: vars(m._tls).setdefault("map", collections.defaultdict(new))
            kind.__getitem__ = lambda m, queue: m._get_map()[queue]
            kind.clear = lambda m: [each.wait() for each in m._get_map().values()]
"""


@pytest.mark.parametrize("setup", ["", ORDER_MANAGER_OF_EACH_THREAD], ids=["as is", "per thread"])
@pytest.mark.parametrize("queue", ["None", "dpctl.SyclQueue(property='in_order')"])
def test_no_device_means_the_queue_with_work_from_any_thread(sycl, setup, queue):
    code = f"""
        import threading, warnings, dpctl, dpnp, devtimer
        warnings.simplefilter("error", RuntimeWarning)
        {setup}
        with devtimer.timed(name="before"): pass
        x = dpnp.ones(3, sycl_queue={queue})
        def in_a_thread():
            for _ in range(3):
                with devtimer.timed() as span: pass
                print(span._lane.stream == x.sycl_queue)
        thread = threading.Thread(target=in_a_thread)
        thread.start(), thread.join()
    """
    assert output(python(code)).split() == ["True"] * 3


def test_a_private_name_that_has_gone_is_announced_once(sycl):
    code = """
        import dpnp, dpctl.utils, devtimer
        dpnp.ones(3).sycl_queue.wait()
        dpctl.utils.SequentialOrderManager = object()
        for _ in range(3):
            with devtimer.timed(): pass
    """
    assert python(code).stderr.count("cannot tell whether the program uses dpctl") == 1


def test_work_on_two_queues_is_pointed_out_once(sycl):
    code = """
        import warnings, dpctl, dpnp, devtimer
        warnings.simplefilter("always", RuntimeWarning)
        warnings.showwarning = lambda message, *_: print(message)
        arrays = []
        for queue in None, dpctl.SyclQueue():
            arrays.append(dpnp.ones(4, sycl_queue=queue) + 1)
            for _ in range(3):
                with devtimer.timed(): pass
            print("stage")
    """
    first, warning, last = output(python(code)).splitlines()
    assert (first, "work on another queue too" in warning, last) == ("stage", True, "stage")


@pytest.mark.parametrize("spec", ["'dpctl'", "'dpctl:' + device.filter_string", "device", "None"])
def test_a_span_that_names_no_queue_follows_the_programs_queues(sycl, spec):
    code = f"""
        import dpctl, dpnp, devtimer
        device = dpctl.SyclDevice()
        own = dpctl.SyclQueue(device, property=["enable_profiling", "in_order"])
        for queue in own, own, None, own:
            with devtimer.timed({spec}) as span:
                dpnp.ones(4, sycl_queue=queue)
            lane, reason = getattr(span, "_lane", None), span.reason or ""
            print(bool(lane) and lane.stream == own, "other queues" in reason or "first" in reason)
        with devtimer.timed(own) as span: pass
        print("other queues" in (span.reason or ""))
    """
    first_use, alone, second_queue, afterwards, named = output(python(code)).splitlines()
    assert (first_use, alone, second_queue) == ("False True", "True False", "True True")
    assert (afterwards, named) == ("False True", "False")
