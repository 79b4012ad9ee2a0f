"""torch.xpu: on doubles over a real SYCL queue, and with `-m xpu` on hardware."""

import time

import pytest
import xpu_doubles
from support import caught, rows

import devtimer
from devtimer.backends._torch_xpu import TorchXpuBackend
from devtimer.testing import BackendConformance

pytestmark = [pytest.mark.framework, pytest.mark.alone]


class Rig:
    def __init__(self, torch, dpnp=None):
        self.torch, self.dpnp, self.inputs = torch, dpnp, {}
        self.can_time = not torch.__version__.startswith(("2.3", "2.4", "2.5"))

    def launch(self):
        """Queue some tens of milliseconds of work on the current stream."""
        stream = self.torch.xpu.current_stream()
        key = (stream.device.index, stream.stream_id)
        if self.dpnp:
            if key not in self.inputs:
                self.inputs[key] = self.dpnp.ones((1300, 1300), dtype="f4", sycl_queue=stream.queue)
        elif key not in self.inputs:
            self.inputs[key] = self.torch.ones(8192, 8192, device="xpu")
        self.inputs[key] @ self.inputs[key]


@pytest.fixture(params=[*xpu_doubles.GENERATIONS, pytest.param("hardware", marks=pytest.mark.xpu)])
def rig(request, monkeypatch, tmp_path):
    if request.param == "hardware":
        if not devtimer.devices("torch.xpu"):
            pytest.skip("torch has no XPU here")
        import torch

        yield Rig(torch)
        return
    dpctl, dpnp = request.getfixturevalue("sycl")
    yield Rig(xpu_doubles.install(request.param, dpctl, monkeypatch, tmp_path), dpnp)


@pytest.fixture
def warm(rig):
    with caught() as warnings:
        devtimer.warmup(*devtimer.devices("xpu"))
    assert len(warnings) == (0 if rig.can_time else len(devtimer.devices("xpu")))
    assert all("cannot time" in warning for warning in warnings)
    rig.launch()
    rig.torch.xpu.synchronize()
    return rig


class TestConformance(BackendConformance):
    backend = TorchXpuBackend

    @pytest.fixture(autouse=True)
    def _use(self, rig):
        self.rig, self.can_time = rig, rig.can_time

    def launch(self, adapter, stream):
        with self.rig.torch.xpu.stream(stream):
            self.rig.launch()

    def another_stream(self, adapter):
        return self.rig.torch.xpu.Stream()


def test_work_is_timed_on_the_device_or_else_on_the_host(warm):
    began = time.perf_counter()
    with devtimer.timed("xpu", "product") as span:
        warm.launch()
    assert 0.005 < span.elapsed <= 1.005 * (time.perf_counter() - began)
    assert span.source == ("device" if warm.can_time else "host")
    assert (span.verdict == "bad") != warm.can_time
    assert rows()["product"]["device"] == "xpu:0"


def test_streams_devices_and_tensors(warm):
    xpu = warm.torch.xpu
    last, side = xpu.device_count() - 1, xpu.Stream()
    with devtimer.timed("xpu", "side", stream=side), xpu.stream(side):
        warm.launch()
    for thing in f"xpu:{last}", warm.torch.empty(1, device=f"xpu:{last}"):
        with devtimer.timed(thing, "last"):
            assert xpu.current_device() == 0
    with devtimer.timed(name="default"):
        pass
    table = rows()
    assert table["side"]["total"] > 0.005
    assert (table["last"]["device"], table["last"]["count"]) == (f"xpu:{last}", 2)
    assert table["default"]["device"] == "xpu:0"


def test_a_foreign_stream_never_reaches_the_binding(warm):
    with pytest.raises(TypeError, match="not a stream of"), devtimer.timed("xpu", stream=object()):
        pass


def test_the_doctor_knows_each_generation(rig):
    check = devtimer.check("xpu")
    assert check.diagnosis.startswith("healthy" if rig.can_time else "cannot time")
    if rig.dpnp:
        expected = {"2.1": "IPEX before 2.1.30", "2.4": "no elapsed_time", "2.6": "oneAPI 2025.0"}
        (advice,) = check.advice
        assert expected[rig.torch.__version__[:3]] in advice


def test_a_launch_is_hidden_wherever_the_clock_works(warm):
    def behind_a_slow_launcher():
        time.sleep(0.1)
        warm.launch()

    options = {"hide_launch": True, "warmup": 1, "runs": 3}
    if not warm.can_time:
        with pytest.raises(RuntimeError, match="needs the clock of xpu:0"):
            devtimer.bench(warm.launch, "xpu", **options)
        return
    hidden = devtimer.bench(behind_a_slow_launcher, "xpu", **options)
    assert hidden.host_time > 0.1
    assert hidden.median > 0.005


def test_a_stream_is_held_though_sleep_raises(sycl, monkeypatch, tmp_path):
    torch = xpu_doubles.install("torch-2.14", sycl[0], monkeypatch, tmp_path)
    copies = []
    monkeypatch.setattr(xpu_doubles.Tensor, "_queue_copies", lambda _, count: copies.append(count))
    adapter = TorchXpuBackend()
    adapter.open()
    adapter.stream_holder(torch.xpu.current_stream())(0.02)
    assert copies == [21]
