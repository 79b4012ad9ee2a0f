"""A devtimer adapter for pyopencl: `with devtimer.timed(queue):`."""

from __future__ import annotations

import functools
import sys
from typing import Any

import devtimer


@functools.cache
def _devices() -> list[Any]:
    import pyopencl

    return [device for platform in pyopencl.get_platforms() for device in platform.get_devices()]


class OpenCLBackend(devtimer.Backend):
    modules = ("pyopencl",)
    install_hint = "pip install pyopencl"
    survives_fork = False

    @classmethod
    def device_count(cls) -> int:
        return len(_devices())

    @classmethod
    def locate(cls, thing: Any) -> tuple[int, Any] | None:
        cl = sys.modules["pyopencl"]
        arrays = sys.modules.get("pyopencl.array")
        queue = thing.queue if arrays and isinstance(thing, arrays.Array) else thing
        if not isinstance(queue, cl.CommandQueue):
            return None
        if not queue.properties & cl.command_queue_properties.PROFILING_ENABLE:
            raise ValueError("create the queue with command_queue_properties.PROFILING_ENABLE")
        return _devices().index(queue.device), queue

    def open(self) -> None:
        self._cl = sys.modules["pyopencl"]

    @functools.cached_property
    def _own_queue(self) -> Any:
        context = self._cl.Context([_devices()[self.index]])
        profiling = self._cl.command_queue_properties.PROFILING_ENABLE
        return self._cl.CommandQueue(context, properties=profiling)

    def current_stream(self) -> Any:
        """OpenCL has no current queue. This one lets `devtimer doctor` test the clock."""
        return self._own_queue

    def stream_key(self, stream: Any) -> int:
        return stream.int_ptr

    def record(self, stream: Any) -> Any:
        marker = self._cl.enqueue_marker(stream)
        stream.flush()  # or polling might never see it run
        return marker

    def is_done(self, marker: Any) -> bool:
        status = marker.command_execution_status
        if status < 0:
            raise RuntimeError(f"OpenCL work failed with status {status}")
        return status == self._cl.command_execution_status.COMPLETE

    def wait(self, marker: Any) -> None:
        marker.wait()

    def elapsed(self, start: Any, end: Any) -> float:
        return (end.profile.end - start.profile.end) / 1e9

    def facts(self) -> dict[str, str]:
        device = _devices()[self.index]
        return {"name": device.name, "driver": device.driver_version}
