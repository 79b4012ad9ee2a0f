"""dpctl queues, and through them dpnp."""

from __future__ import annotations

import functools
import math
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .._errors import DeviceUnavailableError
from . import _dpctl_queues, _place_keys
from ._caches import flush_size
from ._contract import Backend
from ._cpu import host_cache_size

_TEST_BYTES = 8 << 20

# Root devices in dpctl's order, then any sub-devices that the program has shown us.
_devices: list[Any] = []


def intel_cpu_runtime() -> str | None:
    """Where pip puts Intel's OpenCL CPU runtime, if there. Its ICD file names another path."""
    library = os.path.join(sys.prefix, "lib", "libintelocl.so")
    return library if os.path.exists(library) else None


def _known_devices() -> list[Any]:
    import dpctl

    if not _devices:
        _devices[:] = dpctl.get_devices()
    if not _devices:
        library = intel_cpu_runtime()
        fix = (
            f"set OCL_ICD_FILENAMES={library} before Python starts"
            if library
            else "install a GPU driver, or pip install intel-opencl-rt for a CPU device"
        )
        raise DeviceUnavailableError(f"dpctl sees no SYCL device; {fix}")
    return _devices


@functools.lru_cache(maxsize=256)
def _index_of(device: Any) -> int:
    devices = _known_devices()
    if device not in devices:
        devices.append(device)
    return devices.index(device)


@functools.cache
def _scratch(context: Any, device: Any) -> tuple[Any, Any, int]:
    """The arguments of a tiny copy. Nothing waits for such a copy, so they are never freed."""
    import dpctl.memory

    queue = dpctl.SyclQueue(context, device)
    target, source = (dpctl.memory.MemoryUSMDevice(8, queue=queue) for _ in "ab")
    return target, source, 1


class DpctlBackend(Backend):
    kinds = ("xpu", "level_zero", "opencl")
    modules = ("dpctl",)
    install_hint = "pip install dpctl"
    survives_fork = False
    markers_finish_in_order = True  # a barrier waits for all before it

    @classmethod
    def device_count(cls) -> int:
        return len(_known_devices())

    @classmethod
    def kind_of_device(cls, index: int) -> str:
        return "cpu" if _known_devices()[index].is_cpu else "xpu"

    @classmethod
    def indices(cls, kind: str | None) -> list[int]:
        roots = {i: d for i, d in enumerate(_known_devices()) if d.parent_device is None}
        if kind is None:
            return list(roots)
        if kind != "xpu":
            return [i for i, device in roots.items() if device.backend.name == kind]
        # One GPU appears under both backends. torch.xpu numbers the Level Zero ones.
        for backend in "level_zero", "opencl":
            if gpus := [i for i in cls.indices(backend) if roots[i].is_gpu]:
                return gpus
        return []

    @classmethod
    def select(cls, kind: str | None, selector: str) -> int | None:
        devices = _known_devices()
        if kind == "xpu":
            if not cls.indices(kind):
                raise DeviceUnavailableError(
                    "dpctl sees no Intel GPU; check the driver, or time "
                    f"'dpctl:{devices[0].filter_string}'"
                )
            return super().select(kind, selector or "0")
        dpctl = sys.modules["dpctl"]
        filter_string = ":".join(filter(None, (kind, selector)))
        try:
            return _index_of(dpctl.SyclDevice(filter_string or None))
        except dpctl.SyclDeviceCreationError:
            choices = ", ".join(cls.selector(index) for index in cls.indices(None))
            raise DeviceUnavailableError(
                f"no SYCL device matches {filter_string!r}; use one of {choices}"
            ) from None

    @classmethod
    def selector(cls, index: int) -> str:
        device = root = _known_devices()[index]
        while root.parent_device is not None:
            root = root.parent_device
        return str(root.filter_string) + ("" if root is device else f".{index}")

    @classmethod
    def current_device(cls) -> int:
        return _index_of(sys.modules["dpctl"].SyclDevice())

    @classmethod
    def initialized_device(cls) -> int | None:
        used = _dpctl_queues.with_work()
        return _index_of(used[0].sycl_device) if used else None

    @classmethod
    def quick_in_use(cls) -> Callable[[], object] | None:
        return _dpctl_queues.flag()

    @classmethod
    def stream_in_use(cls, index: int) -> Any:
        """The program's own queue, if it has put no work on the default one."""
        device = _known_devices()[index]
        used = [queue for queue in _dpctl_queues.with_work() if queue.sycl_device == device]
        if not used or sys.modules["dpctl"].get_device_cached_queue(device) in used:
            return None
        return used[0]

    @classmethod
    def locate(cls, thing: object) -> tuple[int, Any] | None:
        dpctl = sys.modules["dpctl"]
        if isinstance(thing, dpctl.SyclDevice):
            return _index_of(thing), None
        # Asked of the class, so that no __getattr__ of the user's runs.
        queue: Any = thing.sycl_queue if hasattr(type(thing), "sycl_queue") else thing  # type: ignore[attr-defined]
        return (_index_of(queue.sycl_device), queue) if isinstance(queue, dpctl.SyclQueue) else None

    @classmethod
    def quick_locate(cls, thing: object) -> _place_keys.PlaceKey | None:
        if isinstance(thing, sys.modules["dpctl"].SyclDevice):
            return _place_keys.by_value
        is_array = hasattr(type(thing), "sycl_queue")
        return _place_keys.by_queue if is_array else None

    def open(self) -> None:
        self._dpctl = sys.modules["dpctl"]
        self._device = _known_devices()[self.index]
        self._complete = self._dpctl.event_status_type.complete
        self._default_queue: Any = None
        self._test_memory: dict[Any, object] = {}
        self._profiling_twin = functools.lru_cache(maxsize=64)(self._make_twin)
        # Before 0.20, dpctl may run on SYCL before 2025.2, whose barriers do not wait for the
        # events of another queue. A copy does.
        self._bridges_by_copy = [*map(int, self._dpctl.__version__.split(".")[:2])] < [0, 20]

    @property
    def label(self) -> None:
        return None

    def _make_twin(self, queue: Any) -> Any:
        try:
            return self._dpctl.SyclQueue(
                queue.sycl_context, queue.sycl_device, property=("enable_profiling", "in_order")
            )
        except self._dpctl.SyclQueueCreationError:  # the device cannot profile: stamps read 0
            return queue

    def current_stream(self) -> Any:
        if self._default_queue is None:
            self._default_queue = self._dpctl.get_device_cached_queue(self._device)
        return self._default_queue

    def stream_key(self, stream: Any) -> Any:
        return stream

    def work_elsewhere(self, stream: Any) -> str | None:
        others = [each for each in _dpctl_queues.with_work() if each.sycl_device != self._device]
        return "the program has put work on another device" if others else None

    def has_other_streams(self, stream: Any) -> bool:
        others = (queue for queue in _dpctl_queues.with_work() if queue != stream)
        return any(queue.sycl_device == self._device for queue in others)

    def is_bridged(self, stream: Any) -> bool:
        return not stream.has_enable_profiling

    def record(self, stream: Any) -> list[Any]:
        """A marker is an event and, once it has been read, its stamp: reading one is slow."""
        if stream.has_enable_profiling:
            return [stream.submit_barrier(), 0]
        # dpnp's queue has no profiling. Stamp on a twin that waits for it, then keep its later
        # work behind the stamp.
        twin, reached = self._profiling_twin(stream), stream.submit_barrier()
        if self._bridges_by_copy:
            scratch = _scratch(stream.sycl_context, stream.sycl_device)
            event = twin.memcpy_async(*scratch, [reached])
            stream.memcpy_async(*scratch, [event])
            stream.submit_barrier()
        else:
            event = twin.submit_barrier([reached])
            stream.submit_barrier([event])
        return [event, 0]

    def is_done(self, marker: list[Any]) -> bool:
        return marker[0].execution_status is self._complete

    def wait(self, marker: list[Any]) -> None:
        marker[0].wait()

    def elapsed(self, start: list[Any], end: list[Any]) -> Any:
        began, ended = start[1], end[1]
        if not began:
            began = start[1] = start[0].profiling_info_end
        if not ended:
            ended = end[1] = end[0].profiling_info_end
        if began and ended:  # dpctl turns every error into 0
            return (ended - began) / 1e9
        raise NotImplementedError("dpctl gave no profiling stamp")

    def quick_is_capturing(self, stream: Any) -> Any:
        return bool  # dpctl has no graphs

    def launch_trivial(self, stream: Any) -> None:
        import dpctl.memory

        # dpctl has no kernels of its own. memset waits, which is harmless during warm-up.
        dpctl.memory.MemoryUSMDevice(64, queue=stream).memset()

    def launch_test_work(self, stream: Any, amount: int) -> Callable[[], object]:
        import dpctl.memory

        # A copy from the host is slow on a GPU too, so a small one will do.
        source = dpctl.memory.MemoryUSMHost(_TEST_BYTES, queue=stream)
        target = dpctl.memory.MemoryUSMDevice(_TEST_BYTES, queue=stream)
        events: list[Any] = []
        for _ in range(2 * amount):
            events = [stream.memcpy_async(target, source, _TEST_BYTES, events)]
        memory = self._test_memory  # it must outlive the copies, even if nobody waits
        memory[events[0]] = (source, target)

        def has_ended() -> bool:
            if ended := events[0].execution_status is self._complete:
                memory.pop(events[0], None)
            return ended

        return has_ended

    def cache_flusher(self, stream: Any) -> Any:
        import dpctl.memory

        # A CPU device reports one core's cache.
        size = host_cache_size() if self._device.is_cpu else self._device.global_mem_cache_size
        half = flush_size(size) // 2
        source, target = (dpctl.memory.MemoryUSMDevice(half, queue=stream) for _ in "ab")
        source.memset()
        return lambda: stream.memcpy(target, source, source.nbytes)

    def stream_holder(self, stream: Any) -> Callable[[float], object]:
        import dpctl.memory

        # dpctl has no kernels of its own. These copies take about a millisecond each.
        source = dpctl.memory.MemoryUSMHost(_TEST_BYTES, queue=stream)
        target = dpctl.memory.MemoryUSMDevice(_TEST_BYTES, queue=stream)
        events: list[Any] = []

        def hold(seconds: float) -> None:
            for _ in range(math.ceil(seconds * 1e3)):
                events[:] = [stream.memcpy_async(target, source, _TEST_BYTES, events)]

        def release(*memory: object) -> None:  # an error may leave a hold running
            for event in events:
                event.wait()

        weakref.finalize(hold, release, source, target)
        return hold

    def facts(self) -> dict[str, str]:
        return {
            "name": self._device.name.strip(),
            "driver": self._device.driver_version,
            "dpctl": self._dpctl.__version__,
        }
