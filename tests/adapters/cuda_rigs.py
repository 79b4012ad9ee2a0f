"""One way to drive torch.cuda and CuPy, on a GPU or over a simulated CUDA runtime."""

import contextlib
import functools
import importlib.util
import os
from pathlib import Path

import pytest
from support import output, python

import devtimer

SIMULATED = os.environ.get("CUDASIM_KIND")


class TorchRig:
    adapter = "torch.cuda"

    def __init__(self):
        import torch

        self.torch, self.cuda = torch, torch.cuda
        self.device_count = torch.cuda.device_count()
        self.current_device, self.on_device = torch.cuda.current_device, torch.cuda.device
        self.current_stream, self.on_stream = torch.cuda.current_stream, torch.cuda.stream
        self.new_stream = torch.cuda.Stream
        self.use_device = torch.cuda.set_device

    def array(self, index):
        return self.torch.empty(4, device=f"cuda:{index}")

    def to_host(self, array):
        return array.cpu()

    def device_object(self, index):
        return self.torch.device("cuda", index)

    def external(self, stream):
        return self.cuda.ExternalStream(stream.cuda_stream)

    @functools.cached_property
    def _cycles_a_second(self):
        if SIMULATED:
            return 1e9
        start, end = (self.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(3):  # until the GPU's clock has risen
            start.record()
            self.cuda._sleep(100_000_000)
            end.record()
            end.synchronize()
        return 1e11 / start.elapsed_time(end)

    def launch(self, seconds):
        """Queue about this much work on the current stream."""
        self.cuda._sleep(int(seconds * self._cycles_a_second))

    def synchronize(self):
        self.cuda.synchronize()

    @contextlib.contextmanager
    def capture(self):
        """Capture in the strictest mode, with older work left running."""
        graph = self.cuda.CUDAGraph()
        with self.cuda.stream(self.cuda.Stream()):
            graph.capture_begin()
            yield
            graph.capture_end()


class CupyRig:
    adapter = "cupy"

    def __init__(self):
        import cupy

        self.cupy, self.cuda = cupy, cupy.cuda
        self.device_count = cupy.cuda.runtime.getDeviceCount()
        self.current_device = cupy.cuda.runtime.getDevice
        self.on_device = self.device_object = cupy.cuda.Device
        self.current_stream = cupy.cuda.get_current_stream
        self.new_stream = functools.partial(cupy.cuda.Stream, non_blocking=True)
        self.use_device = cupy.cuda.runtime.setDevice

    def on_stream(self, stream):
        return stream

    def array(self, index):
        with self.on_device(index):
            return self.cupy.empty(4)

    def to_host(self, array):
        return array.get()

    def external(self, stream):
        return self.cuda.ExternalStream(stream.ptr)

    @functools.cached_property
    def _spin(self):
        source = """extern "C" __global__ void spin(long long cycles) {
            for (long long began = clock64(); clock64() - began < cycles;) {}
        }"""
        kernel = self.cupy.RawKernel(source, "spin")

        def spin(cycles):
            kernel((1,), (1,), (self.cupy.int64(cycles),))

        start, end = self.cuda.Event(), self.cuda.Event()
        for _ in range(3):  # until the GPU's clock has risen
            start.record()
            spin(100_000_000)
            end.record()
            end.synchronize()
        cycles_a_second = 1e11 / self.cuda.get_elapsed_time(start, end)
        return lambda seconds: spin(seconds * cycles_a_second)

    def launch(self, seconds):
        if SIMULATED:
            importlib.import_module("cudasim").launch(self.current_stream(), seconds)
        else:
            self._spin(seconds)

    def synchronize(self):
        self.cuda.runtime.deviceSynchronize()

    @contextlib.contextmanager
    def capture(self):
        if self.cuda.runtime.is_hip and self.cupy.__version__ < "14":
            pytest.skip("CuPy cannot capture on ROCm before version 14")
        with self.new_stream() as stream:
            stream.begin_capture(self.cuda.runtime.streamCaptureModeGlobal)
            yield
            stream.end_capture()


@functools.cache
def find(framework):
    """The framework's rig, or None if it has no GPU."""
    rig = {"torch": TorchRig, "cupy": CupyRig}[framework]
    return rig() if devtimer.devices(rig.adapter) else None


FRAMEWORKS = [SIMULATED.partition("-")[0]] if SIMULATED else ["torch", "cupy"]


def in_new_process(gpu, code):
    prelude = f"import devtimer, cuda_rigs; gpu = cuda_rigs.{type(gpu).__name__}()\nif True:"
    return output(python(prelude + code, path=Path(__file__).parents[:2]))
