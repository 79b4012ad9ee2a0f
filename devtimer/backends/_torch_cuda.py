"""torch.cuda, on CUDA and ROCm builds."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .._errors import DeviceUnavailableError
from ._torch import TorchBackend

_BINDINGS = {
    "_stream_in_use": "_cuda_getCurrentStream",
    "_current_is_capturing": "_cuda_isCurrentStreamCapturing",
    "_event_class": "_CudaEventBase",
}


class TorchCudaBackend(TorchBackend):
    kinds = ("cuda",)
    reuses_markers = True
    _done_in_order = True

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
    def initialized_device(cls) -> int | None:
        torch = sys.modules["torch"]
        if not torch.cuda.is_initialized():
            return None
        return int(getattr(torch._C, "_cuda_getDevice", cls.current_device)())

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
        if type(self) is TorchCudaBackend:  # a subclass may have methods of its own
            vars(self).update(
                record_again=self._event_class.record, is_done=self._event_class.query
            )

    def current_stream(self) -> Any:
        key = self._stream_in_use(self.index)
        stream = self._streams.get(key)
        if stream is None:
            if len(self._streams) > 1024:
                self._streams.clear()
            stream = self._streams[key] = self._runtime.current_stream(self.index)
        return stream

    def _whereabouts(self, any_device: bool) -> Any:
        in_use = self._stream_in_use
        if type(self) is not TorchCudaBackend or in_use is self._runtime.current_stream:
            return super()._whereabouts(any_device)
        return functools.partial(in_use, -1 if any_device else self.index)  # -1: the current one

    def _is_captured_aside(self, stream: Any) -> bool:
        # Number 0 is the default stream, which cannot be captured. XPU has no such stream.
        return bool(stream.stream_id) and super()._is_captured_aside(stream)

    def _capture_check(self, stream: Any) -> Any:
        if stream.stream_id or type(self) is not TorchCudaBackend:
            return super()._capture_check(stream)
        return self._current_is_capturing

    def native_handle(self, stream: Any) -> int:
        return int(stream.cuda_stream)

    def record_again(self, marker: Any, stream: Any) -> None:
        marker.record(stream)

    def _stopwatch(self) -> tuple[Callable[[Any, Any], float], float]:
        if type(self) is TorchCudaBackend:
            return self._event_class.elapsed_time, 1e-3
        return super()._stopwatch()

    def facts(self) -> dict[str, str]:
        version = sys.modules["torch"].version
        toolkit = {"hip": version.hip} if version.hip else {"cuda": version.cuda}
        return super().facts() | toolkit
