"""dpctl and dpnp, on a real SYCL device."""

import statistics
import time

import pytest
from support import caught, output, python, rows

import devtimer
from devtimer.backends._dpctl import DpctlBackend
from devtimer.testing import BackendConformance

QUEUES = [(), ("in_order",), ("enable_profiling",), ("enable_profiling", "in_order")]


def matrix(dpnp, queue=None, size=1000):
    x = dpnp.ones((size, size), dtype="float32", sycl_queue=queue)
    (x @ x).sycl_queue.wait()
    return x


@pytest.mark.usefixtures("sycl")
class TestConformance(BackendConformance):
    backend = DpctlBackend

    def launch(self, adapter, stream):
        import dpnp

        if not hasattr(self, "x"):
            self.x = matrix(dpnp, stream, 1500)
        self.x @ self.x

    def another_stream(self, adapter):
        import dpctl

        return dpctl.SyclQueue(adapter.current_stream().sycl_device)


@pytest.mark.parametrize("properties", [None, *QUEUES], ids=str)
def test_a_matrix_product_reads_within_5_percent_of_its_wall_time(sycl, properties):
    dpctl, dpnp = sycl
    x = matrix(dpnp, None if properties is None else dpctl.SyclQueue(property=properties))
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
    assert 0.95 <= statistics.median(ratios) <= 1.005
    assert min(host_shares) < 0.5, "the work should be asynchronous"


def test_every_way_to_name_the_device(sycl):
    dpctl, dpnp = sycl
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
    x, wrong_queue = matrix(dpnp, size=1500), dpctl.SyclQueue()
    untimed = []
    with caught(devtimer.UntimedWorkWarning) as warnings:
        for _ in range(3):
            with devtimer.timed(wrong_queue, drain=True) as span:
                x @ x
            untimed.append(span.untimed)
    assert warnings
    assert max(untimed) > 1e-3


def test_bad_input(sycl):
    dpctl, _ = sycl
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
