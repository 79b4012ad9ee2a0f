"""CuPy 12 to 14, on CUDA and ROCm."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any

from .._errors import DeviceUnavailableError, describe
from . import _cupy_devices, _driver, _place_keys
from ._caches import flush_size
from ._contract import Backend, MonitorCalls

_NOT_READY = 600
_LEGACY_STREAMS, _PER_THREAD_STREAM = (0, 1), 2
_MOST_RELAYS = 64
_TEST_BYTES = 64 << 20


class _Event(int):
    """An event's handle, as the runtime's functions take it, keeping the event alive."""

    owner: Any


class CupyBackend(Backend):
    kinds = ("cuda",)
    modules = ("cupy",)
    install_hint = "pip install the CuPy wheel for your toolkit, such as cupy-cuda12x"
    reuses_markers = True
    markers_finish_in_order = True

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
        """Device 0 is current in every thread that has not chosen one, so it may be unused."""
        current = int(sys.modules["cupy"].cuda.runtime.getDevice())
        if current or _cupy_devices.thread_has_a_device():
            return current
        return cls._device_in_use() or 0

    @classmethod
    def initialized_device(cls) -> int | None:
        return cls._device_in_use()

    @classmethod
    def _device_in_use(cls) -> int | None:
        usage, get_device = _cupy_devices.usage, sys.modules["cupy"].cuda.runtime.getDevice
        if usage.with_data and (current := int(get_device())) in usage.with_data:
            return current
        started = _cupy_devices.started_devices()
        return usage.choose(get_device(), started) if started else None

    @classmethod
    def is_at_work(cls) -> bool:
        """A device that another framework started looks started to CuPy too."""
        cupy, index = sys.modules["cupy"], cls.initialized_device()
        return index is not None and bool(
            _cupy_devices.usage.has_data(index)
            or cupy.cuda.get_current_stream().ptr
            or cupy.cuda.get_allocator() != cupy.get_default_memory_pool().malloc
        )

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
    def quick_locate(cls, thing: object) -> _place_keys.PlaceKey | None:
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
        self._is_hip = self._runtime.is_hip
        self._relays: dict[Hashable, Any] = {}

    def _on_device(self, function: Any, *arguments: Any) -> Any:
        """CuPy never switches device by itself. The methods that every span calls check first."""
        if self._get_device() == self.index:
            return function(*arguments)
        return _cupy_devices.call_on(self.index, function, *arguments)

    def _would_start_a_device(self) -> bool:
        """CUDA starts the thread's current device for some calls that concern another."""
        return self._get_device() != self.index and not _cupy_devices.thread_has_a_device()

    def current_stream(self) -> Any:
        if self._get_device() == self.index:
            return self._get_stream()
        return self._on_device(self._get_stream)

    def quick_stream_key(self, any_device: bool) -> Callable[[], Hashable] | None:
        get_stream, get_device = self._get_stream, self._get_device
        if get_device() != self.index:
            return None
        if any_device:
            return lambda: (get_device(), get_stream().ptr)
        index, elsewhere = self.index, self.current_stream
        return lambda: (index, (get_stream() if get_device() == index else elsewhere()).ptr)

    def stream_key(self, stream: Any) -> Hashable:
        pointer: int = stream.ptr
        return (pointer, threading.get_ident()) if pointer == _PER_THREAD_STREAM else pointer

    def native_handle(self, stream: Any) -> int:
        return int(stream.ptr)

    def work_elsewhere(self, stream: Any) -> str | None:
        return _cupy_devices.usage.others_with_data(self.index, self._runtime.getDeviceCount())

    def is_borrowed(self, stream: Any) -> bool:
        return (
            stream.ptr == _PER_THREAD_STREAM
            or isinstance(stream, self._cuda.ExternalStream)
            or getattr(stream, "_foreign_stream_ref", None) is not None
            or (stream.device_id < 0 and stream.ptr > _PER_THREAD_STREAM)  # should that name go
        )

    def record(self, stream: Any) -> _Event:
        marker = self._new_marker()
        self.record_again(marker, stream)
        return marker

    def _new_marker(self) -> _Event:
        event = self._on_device(self._cuda.Event)
        marker = _Event(event.ptr)
        marker.owner = event
        return marker

    def record_again(self, marker: _Event, stream: Any) -> None:
        if self._is_hip and stream.ptr and self.is_borrowed(stream):
            self._on_device(self._record_on_a_relay, marker, stream)
        elif self._get_device() == self.index:
            self._record_event(marker, stream.ptr)
        elif stream.ptr == _PER_THREAD_STREAM:  # no other thread could stand in for this one
            with self._cuda.Device(self.index):
                self._record_event(marker, stream.ptr)
        else:
            self._on_device(self._record_event, marker, stream.ptr)

    def _record_on_a_relay(self, marker: _Event, stream: Any) -> None:
        """Stamp on a stream of our own, which waits for the borrowed one.

        HIP's query of an event reads the memory of its stream, which the lender may have freed.
        """
        key, relays = self.stream_key(stream), self._relays
        relay = relays.pop(key, None)
        if relay is None and len(relays) >= _MOST_RELAYS:
            relay = relays.pop(next(iter(relays)))  # it is never destroyed, for the same reason
        relay = relays[key] = relay or self._cuda.Stream(non_blocking=True)
        reached = self._cuda.Event(disable_timing=True)
        reached.record(stream)
        relay.wait_event(reached)
        self._record_event(marker, relay.ptr)

    def is_done(self, marker: _Event) -> bool:
        # Event.done turns every error into False, and would be polled for ever.
        status = self._runtime.eventQuery(marker)
        if status and status != _NOT_READY:
            raise self._runtime.CUDARuntimeError(status)
        return not status

    def wait(self, marker: _Event) -> None:
        marker.owner.synchronize()

    def elapsed(self, start: _Event, end: _Event) -> float:
        return float(self._on_device(self._runtime.eventElapsedTime, start, end)) / 1e3

    def quick_elapsed(self) -> tuple[Any, float] | None:
        return None if self._would_start_a_device() else (self._runtime.eventElapsedTime, 1e-3)

    def is_capturing(self, stream: Any) -> Any:
        current = self._get_stream()
        try:
            # Asking about the null stream could start a device that the program never used.
            if current is not stream and current.ptr and self._stream_is_capturing(current.ptr):
                return True
            if stream is None and self._would_start_a_device():
                return False  # a thread that has used no device is capturing nothing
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
            return not self._is_hip or "invalid" in str(error).lower()

    def quick_is_capturing(self, stream: Any) -> Any:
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

    def prepare_monitor_thread(self) -> bool:
        self._runtime.setDevice(self.index)  # or switching back would start device 0
        return True

    def quick_monitor_calls(self, stream: Any) -> MonitorCalls:
        def call(name: str, *handles: int, otherwise: Callable[[], object]) -> bool:
            if self._get_device() != self.index:
                self._runtime.setDevice(self.index)
            return _driver.call(name, self._is_hip, *handles, otherwise=otherwise)

        def record() -> _Event:
            marker = self._new_marker()
            otherwise = functools.partial(self.record_again, marker, stream)
            call("EventRecord", marker, stream.ptr, otherwise=otherwise)
            return marker

        # Every blocking stream waits for a marker on the legacy one, and that marker for them all.
        return MonitorCalls(
            None if stream.ptr in _LEGACY_STREAMS else record,
            lambda marker: call("EventQuery", marker, otherwise=lambda: self.is_done(marker)),
            lambda: call("StreamQuery", stream.ptr, otherwise=lambda: stream.done),
        )

    def launch_trivial(self, stream: Any) -> None:
        # A fill by the runtime, because a CuPy kernel would need the compiler.
        def fill() -> None:
            with stream:
                self._cuda.alloc(4).memset_async(0, 4, stream)

        self._on_device(fill)

    def _filler(self, size: int) -> Any:
        _cupy_devices.usage.expect_own_block(self.index, size)
        return self._on_device(self._cuda.alloc, size)

    def launch_test_work(self, stream: Any, amount: int) -> Callable[[], object]:
        filler = self._filler(_TEST_BYTES)
        for _ in range(4 * amount):
            self._on_device(filler.memset_async, 0, _TEST_BYTES, stream)
        return lambda _kept=filler: self._on_device(getattr, stream, "done")  # type: ignore[misc]

    def cache_flusher(self, stream: Any) -> Any:
        reported = self._runtime.getDeviceProperties(self.index).get("l2CacheSize", 0)
        size = flush_size(reported, self._is_hip)
        filler = self._filler(size)
        return lambda: self._on_device(filler.memset_async, 0, size, stream)

    def stream_holder(self, stream: Any) -> Callable[[float], object]:
        from ._cupy_holds import holder

        return functools.partial(self._on_device, self._on_device(holder, stream))

    def memory(self) -> tuple[int, int] | None:
        """The pool keeps no peak. Its size stands for one, since it shrinks only when told to."""
        return _cupy_devices.usage.memory(self.index)

    def facts(self) -> dict[str, str]:
        return {
            "name": self._runtime.getDeviceProperties(self.index)["name"].decode(),
            "driver": str(self._runtime.driverGetVersion()),
            "hip" if self._runtime.is_hip else "cuda": str(self._runtime.runtimeGetVersion()),
            "cupy": sys.modules["cupy"].__version__,
        }
