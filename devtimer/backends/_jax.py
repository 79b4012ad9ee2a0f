"""JAX, which has no timing events. Its spans wait at both ends and use the host clock."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from typing import Any

from ._caches import flush_size
from ._contract import Backend, MonitorCalls
from ._cpu import CpuBackend
from ._jax_queue import queue

_KINDS = {"gpu": "cuda", "rocm": "cuda", "sycl": "xpu", "oneapi": "xpu", "metal": "mps"}
_our_arrays: set[int] = set()  # the ids of those that the adapters keep for good


class JaxBackend(Backend):
    modules = ("jax",)
    install_hint = "pip install jax"
    survives_fork = False
    has_clock = False

    @classmethod
    def device_count(cls) -> int:
        import jax

        return len(jax.local_devices())

    @classmethod
    def current_device(cls) -> int:
        chosen = sys.modules["jax"].config.jax_default_device
        place = cls.locate(chosen)
        return (place and place[0]) or 0

    @classmethod
    def initialized_device(cls) -> int | None:
        started = sys.modules["jax._src.xla_bridge"].backends_are_initialized()
        return cls.current_device() if started else None

    @classmethod
    def is_at_work(cls) -> bool:
        return any(id(array) not in _our_arrays for array in sys.modules["jax"].live_arrays())

    @classmethod
    def kind_of_device(cls, index: int) -> str | None:
        platform = str(sys.modules["jax"].local_devices()[index].platform).lower()
        return _KINDS.get(platform, platform)

    @classmethod
    def locate(cls, thing: object) -> tuple[int | None, Any] | None:
        jax = sys.modules["jax"]
        found: Any = thing
        if isinstance(thing, jax.core.Tracer):
            return None, None
        if not isinstance(thing, (jax.Array, jax.Device)):
            return None
        devices = {found} if isinstance(thing, jax.Device) else found.sharding.device_set
        return next(
            (i for i, each in enumerate(jax.local_devices()) if each in devices), None
        ), None

    def open(self) -> None:
        self._jax = sys.modules["jax"]
        self._device = self._jax.local_devices()[self.index]
        # JAX has no lasting public way to ask whether it is tracing.
        self._is_eager = importlib.import_module("jax._src.core").trace_state_clean

    @functools.cached_property
    def _queue_trivial(self) -> Any:
        import numpy

        zero = self._jax.device_put(numpy.zeros((), "float32"), self._device)
        _our_arrays.add(id(zero))
        return functools.partial(self._jax.jit(lambda x: x + 1), zero)

    def record(self, stream: Any) -> list[Any]:
        """A new computation runs behind those whose results were dropped; arrays do the rest."""
        arrays = self._jax.live_arrays(self._device.platform)
        return [self._queue_trivial(), *(array for array in arrays if not _is_ready(array))]

    def is_done(self, marker: list[Any]) -> bool:
        return all(map(_is_ready, marker))

    def wait(self, marker: list[Any]) -> None:
        for array in marker:
            with contextlib.suppress(RuntimeError):  # a failed array raises where it is used
                array.block_until_ready()

    def elapsed(self, start: Any, end: Any) -> float:
        raise NotImplementedError("JAX has no timing events")

    def wait_for_result(self, value: object) -> None:
        leaves = self._jax.tree_util.tree_leaves(value)
        self.wait([leaf for leaf in leaves if hasattr(type(leaf), "block_until_ready")])

    def prepare_monitor_thread(self) -> bool:
        return queue.is_followed  # a marker is a computation, and holds the program's arrays

    def quick_monitor_calls(self, stream: Any) -> MonitorCalls | None:
        def is_done(marker: Any) -> bool:
            return self.is_done(marker) if isinstance(marker, list) else queue.has_finished(marker)

        return MonitorCalls(queue.newest, is_done, queue.is_idle)

    def is_capturing(self, stream: Any) -> bool:
        return not self._is_eager()

    def launch_test_work(self, stream: Any, amount: int) -> Any:
        result = self._jax.numpy.ones((512, 512), "float32", device=self._device)
        return self._multiply(result, 4 * amount).is_ready

    @functools.cached_property
    def _multiply(self) -> Any:
        repeat = self._jax.lax.fori_loop
        return self._jax.jit(lambda x, count: repeat(0, count, lambda _, y: y @ x / 512, x))

    def cache_flusher(self, stream: Any) -> Any:
        if self._device.platform == "cpu":
            return CpuBackend().cache_flusher(None)
        # JAX does not say how large a GPU's cache is.
        filler = self._jax.numpy.ones(flush_size(0) // 4, "float32", device=self._device)
        return filler.sum

    def memory(self) -> tuple[int, int] | None:
        figures = self._device.memory_stats()
        return (figures["bytes_in_use"], figures["peak_bytes_in_use"]) if figures else None

    def facts(self) -> dict[str, str]:
        return {"name": self._device.device_kind, "jax": self._jax.__version__}


def _is_ready(array: Any) -> bool:
    try:
        return bool(array.is_deleted() or array.is_ready())
    except RuntimeError:  # another thread donated it just now
        return True
