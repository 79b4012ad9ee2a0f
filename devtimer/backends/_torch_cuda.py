"""torch.cuda, on CUDA and ROCm builds."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any

from .._errors import DeviceUnavailableError
from . import _driver
from ._contract import MonitorCalls
from ._torch import TorchBackend

_BINDINGS = {
    "_stream_in_use": "_cuda_getCurrentStream",
    "_current_is_capturing": "_cuda_isCurrentStreamCapturing",
    "_event_class": "_CudaEventBase",
}
# The streams of these libraries, unlike torch's, wait for the default stream, and it for them.
_MAKE_BLOCKING_STREAMS = ("cupy", "numba.cuda", "pycuda", "warp", "tensorrt")


def _is_started(index: int) -> bool:
    """Asking starts nothing. If torch ever drops the name, the allocator's statistics decide."""
    has_context = getattr(sys.modules["torch"]._C, "_cuda_hasPrimaryContext", None)
    return has_context is None or bool(has_context(index))


class TorchCudaBackend(TorchBackend):
    kinds = ("cuda",)
    reuses_markers = True
    markers_finish_in_order = True

    @classmethod
    def device_count(cls) -> int:
        import torch

        if not (torch.version.cuda or torch.version.hip):
            raise DeviceUnavailableError(
                f"torch {torch.__version__} was built without CUDA or ROCm; install a GPU build"
            )
        # Unlike is_available(), this leaves the process able to fork.
        if not (count := torch.cuda.device_count()):
            raise DeviceUnavailableError(
                "torch sees no GPU; check the driver and CUDA_VISIBLE_DEVICES"
            )
        return int(count)

    @classmethod
    def _uses_device_0(cls) -> bool:
        return _is_started(0)

    @classmethod
    def _device_in_use(cls) -> int | None:
        torch = sys.modules["torch"]
        if not (cls.runtime() and torch.cuda.is_initialized()):
            return None
        current = int(getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)())
        if current in cls._usage.with_data:
            return current
        return cls._usage.choose(current, [*filter(_is_started, range(torch.cuda.device_count()))])

    @classmethod
    def is_at_work(cls) -> bool:
        index = cls.initialized_device()
        if index is None:
            return False
        return super().is_at_work() or bool(cls.runtime().current_stream(index).stream_id)

    def open(self) -> None:
        super().open()
        self._streams: dict[object, Any] = {}
        self._stream_in_use: Callable[[int], object] = self._runtime.current_stream
        self._event_class = self._runtime.Event
        # torch.cuda's Python wrappers cost several times what the calls under them do. Those
        # are private, so each is used only if it is there.
        bindings = getattr(sys.modules["torch"], "_C", None)
        for ours, theirs in _BINDINGS.items():
            setattr(self, ours, getattr(bindings, theirs, getattr(self, ours)))

    def current_stream(self) -> Any:
        key = self._stream_in_use(self.index)
        stream = self._streams.get(key)
        if stream is None:
            if len(self._streams) > 1024:
                self._streams.clear()
            stream = self._streams[key] = self._runtime.current_stream(self.index)
        return stream

    def quick_stream_key(self, any_device: bool) -> Callable[[], Hashable] | None:
        in_use = self._stream_in_use
        if in_use is self._runtime.current_stream:
            return None
        if any_device and self._runtime.current_device() != self.index:
            return None  # the thread's own device is unused, and this one stands in for it
        if any_device and self.index:  # -1 would start device 0 in a thread that has not used it
            current = getattr(self._torch._C, "_cuda_getDevice", self._runtime.current_device)
            return lambda: in_use(current())
        return functools.partial(in_use, -1 if any_device else self.index)  # -1: the current one

    def is_capturing(self, stream: Any) -> bool:
        try:
            return super().is_capturing(stream)
        except RuntimeError as error:
            # The default stream may not be asked while another library captures a blocking one.
            if getattr(error, "error_code", None) == 906 or "capturing" in str(error):
                return True
            raise

    def _is_captured_aside(self, stream: Any) -> bool:
        # Number 0 is the default stream, which cannot be captured. XPU has no such stream.
        return bool(stream.stream_id) and super()._is_captured_aside(stream)

    def quick_is_capturing(self, stream: Any) -> Any:
        return None if stream.stream_id else self._current_is_capturing

    def native_handle(self, stream: Any) -> int:
        return int(stream.cuda_stream)

    def record_again(self, marker: Any, stream: Any) -> None:
        marker.record(stream)

    def quick_record_again(self) -> Any:
        return self._event_class.record

    def quick_is_done(self) -> Any:
        return self._event_class.query

    def quick_elapsed(self) -> tuple[Callable[[Any, Any], float], float]:
        return self._event_class.elapsed_time, 1e-3

    def prepare_monitor_thread(self) -> bool:
        # The question gives this thread the device's context. Without one, the driver would refuse
        # the first query, and torch's own would keep the GIL for as long as the queue is full.
        self._runtime.set_device(self.index)
        self.is_capturing(self.current_stream())
        return True

    def quick_monitor_calls(self, stream: Any) -> MonitorCalls:
        is_hip = bool(self._torch.version.hip)

        def is_idle() -> bool:
            if self._runtime.current_device() != self.index:  # each device has a default stream
                self._runtime.set_device(self.index)
            return _driver.call("StreamQuery", is_hip, stream.cuda_stream, otherwise=stream.query)

        def is_done(marker: Any) -> bool:
            return _driver.call("EventQuery", is_hip, marker.cuda_event, otherwise=marker.query)

        may_mark = stream.cuda_stream or sys.modules.keys().isdisjoint(_MAKE_BLOCKING_STREAMS)
        record = functools.partial(self.record, stream) if may_mark else None
        return MonitorCalls(record, is_done, is_idle)

    def _queue_test_work(self, amount: int) -> None:
        if hasattr(self._runtime, "_sleep"):  # it needs no memory
            self._runtime._sleep(amount * 2_000_000)
        else:
            super()._queue_test_work(amount)

    def facts(self) -> dict[str, str]:
        version = sys.modules["torch"].version
        toolkit = {"hip": version.hip} if version.hip else {"cuda": version.cuda}
        return super().facts() | toolkit
