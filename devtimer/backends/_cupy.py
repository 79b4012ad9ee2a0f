"""CuPy 12 to 14, on CUDA and ROCm."""

from __future__ import annotations

import sys
import threading
from collections.abc import Hashable
from typing import Any

from .._errors import DeviceUnavailableError, describe
from . import _place_keys
from ._contract import Backend

_NOT_READY = 600
_PER_THREAD_STREAM = 2


class _Event(int):
    """An event's handle, as the runtime's functions take it, keeping the event alive."""

    owner: Any


class CupyBackend(Backend):
    kinds = ("cuda",)
    modules = ("cupy",)
    install_hint = "pip install the CuPy wheel for your toolkit, such as cupy-cuda12x"
    reuses_markers = True
    _done_in_order = True

    @classmethod
    def device_count(cls) -> int:
        import cupy

        try:
            return int(cupy.cuda.runtime.getDeviceCount())
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise DeviceUnavailableError(
                f"CuPy sees no GPU ({describe(error)}); check the driver and CUDA_VISIBLE_DEVICES"
            ) from error

    @classmethod
    def current_device(cls) -> int:
        return int(sys.modules["cupy"].cuda.runtime.getDevice())

    @classmethod
    def initialized_device(cls) -> int | None:
        cupy = sys.modules["cupy"]
        if cupy.cuda.runtime.is_hip:  # HIP has no contexts to ask about
            in_use = cupy.get_default_memory_pool().total_bytes()
        else:
            in_use = cupy.cuda.driver.ctxGetCurrent()
        return cls.current_device() if in_use else None

    @classmethod
    def locate(cls, thing: object) -> tuple[int | None, Any] | None:
        cupy = sys.modules["cupy"]
        found: Any = thing
        if isinstance(thing, cupy.ndarray):
            return found.device.id, None
        if isinstance(thing, cupy.cuda.Device):
            # A Device can be made for any number, so this raises if there is no such device.
            return cls.select(None, str(found.id)), None
        if isinstance(thing, (cupy.cuda.Stream, cupy.cuda.ExternalStream)):
            # The null stream and foreign ones name no device.
            return found.device_id if found.device_id >= 0 else None, found
        return None

    @classmethod
    def _place_key(cls, thing: object) -> _place_keys.PlaceKey | None:
        cupy = sys.modules["cupy"]
        if isinstance(thing, cupy.ndarray):
            return _place_keys.by_cupy_memory
        return _place_keys.by_id_attribute if isinstance(thing, cupy.cuda.Device) else None

    def open(self) -> None:
        self._cuda = sys.modules["cupy"].cuda
        self._runtime = self._cuda.runtime
        self._get_device = self._runtime.getDevice
        self._get_stream = self._cuda.get_current_stream
        self._record_event = self._runtime.eventRecord
        self._stream_is_capturing = self._runtime.streamIsCapturing

    def _on_device(self, function: Any, *arguments: Any) -> Any:
        """CuPy never switches device by itself. The methods that every span calls check first."""
        if self._get_device() == self.index:
            return function(*arguments)
        with self._cuda.Device(self.index):
            return function(*arguments)

    def current_stream(self) -> Any:
        if self._get_device() == self.index:
            return self._get_stream()
        return self._on_device(self._get_stream)

    def _whereabouts(self, any_device: bool) -> Any:
        if type(self) is not CupyBackend or not any_device:
            return super()._whereabouts(any_device)
        get_stream, get_device = self._get_stream, self._get_device
        return lambda: (get_device(), get_stream().ptr)

    def stream_key(self, stream: Any) -> Hashable:
        pointer: int = stream.ptr
        return (pointer, threading.get_ident()) if pointer == _PER_THREAD_STREAM else pointer

    def native_handle(self, stream: Any) -> int:
        return int(stream.ptr)

    def is_borrowed(self, stream: Any) -> bool:
        return stream.ptr == _PER_THREAD_STREAM or isinstance(stream, self._cuda.ExternalStream)

    def record(self, stream: Any) -> _Event:
        event = self._on_device(self._cuda.Event)
        marker = _Event(event.ptr)
        marker.owner = event
        self.record_again(marker, stream)
        return marker

    def record_again(self, marker: _Event, stream: Any) -> None:
        if self._get_device() == self.index:
            self._record_event(marker, stream.ptr)
        else:
            self._on_device(self._record_event, marker, stream.ptr)

    def is_done(self, marker: _Event) -> bool:
        # Event.done turns every error into False, and would be polled for ever.
        status = self._runtime.eventQuery(marker)
        if status and status != _NOT_READY:
            raise self._runtime.CUDARuntimeError(status)
        return not status

    def wait(self, marker: _Event) -> None:
        marker.owner.synchronize()

    def elapsed(self, start: _Event, end: _Event) -> float:
        return float(self._runtime.eventElapsedTime(start, end)) / 1e3

    def _stopwatch(self) -> tuple[Any, float]:
        if type(self) is CupyBackend:  # a subclass may have an `elapsed` of its own
            return self._runtime.eventElapsedTime, 1e-3
        return super()._stopwatch()

    def is_capturing(self, stream: Any) -> Any:
        current = self._get_stream()
        try:
            # Asking about the null stream could start a device that the program never used.
            if current is not stream and current.ptr and self._stream_is_capturing(current.ptr):
                return True
            pointer = (self.current_stream() if stream is None else stream).ptr
            if self._get_device() == self.index:
                return self._stream_is_capturing(pointer)
            return self._on_device(self._stream_is_capturing, pointer)
        except self._runtime.CUDARuntimeError as error:
            # The null stream while another captures, or a capture that has already failed.
            if 900 <= error.status <= 908:
                return True
            raise
        except RuntimeError as error:
            # CuPy's own word for an invalidated capture or, on ROCm before CuPy 14, for having
            # no capture at all.
            return not self._runtime.is_hip or "invalid" in str(error).lower()

    def _capture_check(self, stream: Any) -> Any:
        get_stream, get_device, ask = self._get_stream, self._get_device, self._stream_is_capturing
        pointer, index = stream.ptr, self.index

        def is_capturing() -> Any:
            try:
                if get_stream() is stream and get_device() == index:
                    return ask(pointer)
            except RuntimeError:
                pass
            return self.is_capturing(stream)

        return is_capturing

    def drain(self) -> None:
        self._on_device(self._runtime.deviceSynchronize)

    def launch_trivial(self, stream: Any) -> None:
        # A fill by the runtime, because a CuPy kernel would need the compiler.
        with self._cuda.Device(self.index), stream:
            self._cuda.alloc(4).memset_async(0, 4, stream)

    def cache_flusher(self, stream: Any) -> Any:
        size = 2 * (self._runtime.getDeviceProperties(self.index).get("l2CacheSize") or 128 << 20)
        filler = self._on_device(self._cuda.alloc, size)
        return lambda: self._on_device(filler.memset_async, 0, size, stream)

    def facts(self) -> dict[str, str]:
        return {
            "name": self._runtime.getDeviceProperties(self.index)["name"].decode(),
            "driver": str(self._runtime.driverGetVersion()),
            "hip" if self._runtime.is_hip else "cuda": str(self._runtime.runtimeGetVersion()),
            "cupy": sys.modules["cupy"].__version__,
        }
