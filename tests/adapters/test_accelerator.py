"""The adapter for any torch accelerator. CUDA stands in for the devices that nobody here has."""

import pytest
import test_cuda
from cuda_rigs import SIMULATED, in_new_process

import devtimer
from devtimer.backends._torch_accelerator import TorchAcceleratorBackend

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def _needs_torch_accelerator(torch_gpu):
    if not hasattr(torch_gpu.torch, "accelerator"):
        pytest.skip("needs torch 2.6 or later")


class TestThroughTorchAccelerator(test_cuda.TestConformance):
    @pytest.fixture(autouse=True)
    def _use(self, torch_gpu):
        self.gpu, self.backend = torch_gpu, TorchAcceleratorBackend

    def another_stream(self, adapter):
        return self.gpu.torch.Stream()

    @pytest.mark.skipif(bool(SIMULATED), reason="a simulated reduction takes no longer if it grows")
    def test_a_hold_keeps_the_stream_busy_and_ends_by_itself(self):
        super().test_a_hold_keeps_the_stream_busy_and_ends_by_itself()


def test_it_serves_cuda_only_when_asked_for_by_name(torch_gpu):
    assert not [device for device in devtimer.devices() if "accelerator" in device]
    spellings = [("torch.accelerator", None), ("cuda:0", "torch.accelerator"), ("cuda", None)]
    spellings += [(torch_gpu.array(0), "torch.accelerator"), (torch_gpu.array(0), None)]
    names = []
    for spec, backend in spellings:
        with devtimer.timed(spec, backend=backend) as span:
            torch_gpu.launch(0.02)
        assert (span.elapsed > 0.012, span.source, span._lane.label) == (True, "device", "cuda:0")
        names.append(span._lane.device.name.removeprefix("torch."))
    assert names == ["accelerator", "accelerator", "cuda", "accelerator", "cuda"]


def test_a_stream_goes_to_the_adapter_that_is_named(torch_gpu):
    stream = torch_gpu.torch.Stream()
    for spec, backend in ("torch.accelerator", None), (None, "torch.accelerator"):
        with devtimer.timed(spec, stream=stream, backend=backend) as span:
            pass
        assert span._lane.device.name == "torch.accelerator"


def test_it_catches_a_lying_clock(torch_gpu, cudasim):
    cudasim.set_clock("scale", 100)
    assert devtimer.check("torch.accelerator").diagnosis.startswith("wrong scale")


@pytest.mark.parametrize("kind", ["npu", "hpu", "brandnew"])
def test_a_kind_that_an_extension_registers_goes_through_its_own_module(torch_gpu, kind):
    """The module is torch.cuda's interface under another name, as real extensions' are."""
    code = f"""
        import types, torch
        for _ in range(2):
            with devtimer.timed(name="before"): pass
        module, started = types.ModuleType("torch.{kind}"), []
        for name in "Event Stream current_stream current_device device_count synchronize".split():
            setattr(module, name, getattr(torch.cuda, name))
        if "{kind}" == "hpu":
            module.synchronize = lambda: torch.cuda.synchronize()
        module.is_initialized = lambda: bool(started)
        gpu.launch(1e-3)
        torch.utils.rename_privateuse1_backend("{kind}")
        torch._register_device_module("{kind}", module)
        torch.cuda.is_initialized, torch.empty = lambda: False, lambda *a, **k: torch.ones(1)
        started.append(True)
        for spec in "{kind}", "{kind}:0", torch.device("{kind}"), None:
            with devtimer.timed(spec, "work", drain=spec is None):
                gpu.launch(0.02)
        print(*((r["device"], r["count"], r["bad"]) for r in devtimer.snapshot().rows()))
        print(devtimer.devices("{kind}")[0], devtimer.check("{kind}").diagnosis)
    """
    expected = f"('cpu', 2, 0) ('{kind}:0', 4, 0)\n{kind}:0 healthy"
    assert in_new_process(torch_gpu, code) == expected
