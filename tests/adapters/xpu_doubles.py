"""Stand-ins for four generations of torch.xpu, running on real SYCL queues.

They keep each generation's quirks that matter to a timer, as read in its source:
- IPEX 2.1: torch.xpu appears only once IPEX is imported. Event() ignores its keywords, and a
  second record grows a list inside the event, which this double treats as a failure.
- torch 2.3 to 2.5: elapsed_time raises NotImplementedError, after its other checks.
- torch 2.6: elapsed_time works, and needs enable_timing.
- torch 2.14: as 2.6, but it has `_sleep`, which raises on a Max GPU as it does here.
None takes `blocking`, and none checks the type of the stream given to record.
"""

import contextlib
import itertools
import sys
import threading
import types

GENERATIONS = {"ipex-2.1": "2.1.0a0", "torch-2.4": "2.4.1+xpu", "torch-2.6": "2.6.0+xpu"}
VERSIONS = GENERATIONS | {"torch-2.14": "2.14.0+xpu"}


class Device:
    def __init__(self, text):
        self.type, _, index = text.partition(":")
        self.index = int(index) if index else None

    def __str__(self):
        return self.type if self.index is None else f"{self.type}:{self.index}"


class Tensor:
    def __init__(self, size, device, dtype=None):
        self.device = Device(device)

    def fill_(self, value):
        return self

    def as_strided(self, size, strides):
        (count,) = size
        milliseconds = count // 50_000_000  # it reads 50 words in a nanosecond
        return types.SimpleNamespace(amax=lambda: self._queue_copies(1 + milliseconds))

    def _queue_copies(self, count):
        """Real work on the current stream, of about a millisecond for each count."""
        import dpctl.memory

        queue, size = sys.modules["torch"].xpu.current_stream().queue, 8 << 20
        if not hasattr(self, "_memory"):
            self._memory = [dpctl.memory.MemoryUSMDevice(size, queue=queue) for _ in "ab"]
        for _ in range(count):
            queue.memcpy_async(*self._memory, size)


def _event_class(generation, xpu, complete):
    class Event:
        def __init__(self, *, enable_timing=False):
            self._timed = enable_timing or generation == "ipex-2.1"
            self._barrier = None

        def record(self, stream=None):
            stream = stream or xpu.current_stream()
            assert isinstance(stream, xpu.Stream), "the real binding would crash"
            assert generation != "ipex-2.1" or self._barrier is None, "IPEX leaks reused events"
            self._barrier = stream.queue.submit_barrier()

        def query(self):
            return self._barrier is None or self._barrier.execution_status == complete

        def synchronize(self):
            if self._barrier is not None:
                self._barrier.wait()

        def elapsed_time(self, end):
            if not (self._barrier and end._barrier and self.query() and end.query()):
                raise RuntimeError("both events must be recorded and completed")
            if not (self._timed and end._timed):
                raise RuntimeError("both events must have timing enabled")
            if generation == "torch-2.4":
                raise NotImplementedError("elapsed_time is not supported by XPUEvent.")
            return (end._barrier.profiling_info_end - self._barrier.profiling_info_end) / 1e6

    return Event


def _unsupported_sleep(cycles):
    raise NotImplementedError("this device has no clock that a kernel can read")


def _xpu_module(generation, dpctl):
    xpu = types.ModuleType("torch.xpu")
    ids, local, streams, initialized = itertools.count(), threading.local(), [], []

    class Stream:
        def __init__(self, device=None):
            xpu.init()
            self.device = Device(f"xpu:{xpu.current_device() if device is None else device}")
            self.stream_id = next(ids)
            self.queue = dpctl.SyclQueue("opencl:cpu", property=("in_order", "enable_profiling"))
            streams.append(self)

    @contextlib.contextmanager
    def setting(name, value):
        previous = vars(local).copy()
        setattr(local, name, value)
        yield
        vars(local).clear()
        vars(local).update(previous)

    def current_stream(device=None):
        index = xpu.current_device() if device is None else device
        default = next((s for s in streams if s.device.index == index), None) or Stream(index)
        return getattr(local, f"stream{index}", default)

    xpu.Stream, xpu.current_stream = Stream, current_stream
    xpu.Event = _event_class(generation, xpu, dpctl.event_status_type.complete)
    xpu.init = lambda: initialized.append(True)
    xpu.is_initialized = lambda: bool(initialized)
    xpu.device_count = lambda: 2
    xpu.current_device = lambda: getattr(local, "device", 0)
    xpu.device = lambda index: setting("device", index)
    xpu.stream = lambda stream: setting(f"stream{stream.device.index}", stream)
    xpu.synchronize = lambda index=0: [s.queue.wait() for s in streams if s.device.index == index]
    xpu.get_device_properties = lambda index: types.SimpleNamespace(
        name="Intel(R) Data Center GPU Max 1550", driver_version="1.3.27642"
    )
    if generation == "torch-2.14":
        xpu._sleep = _unsupported_sleep
    return xpu


def install(generation, dpctl, monkeypatch, folder):
    """Put a double in torch's place, and return it."""
    torch = types.ModuleType("torch")
    torch.__version__, torch.device, torch.Tensor = VERSIONS[generation], Device, Tensor
    torch.empty, torch.Stream = Tensor, type("Stream", (), {})
    torch.int32 = "int32"
    torch.version = types.SimpleNamespace(cuda=None, hip=None)
    xpu = _xpu_module(generation, dpctl)
    if generation == "ipex-2.1":
        torch.xpu_to_come = xpu
        source = "import torch\n__version__ = '2.1.10+xpu'\ntorch.xpu = torch.xpu_to_come\n"
        (folder / "intel_extension_for_pytorch.py").write_text(source)
        monkeypatch.syspath_prepend(folder)
        # Set and then deleted, so that the import is undone after the test.
        monkeypatch.setitem(sys.modules, "intel_extension_for_pytorch", None)
        del sys.modules["intel_extension_for_pytorch"]
    else:
        torch.xpu = xpu
        torch.compiler = types.SimpleNamespace(is_compiling=lambda: False)
    if generation == "torch-2.6":
        torch.version.xpu = "20250001"
    monkeypatch.setitem(sys.modules, "torch", torch)
    for module in "torch._dynamo", "torch.compiler":
        monkeypatch.delitem(sys.modules, module, raising=False)
    return torch
