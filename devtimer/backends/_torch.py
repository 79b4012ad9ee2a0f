"""What the adapters for torch's devices with streams and events have in common."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, ClassVar

from .._errors import pass_on_if_from_signal_handler
from . import _place_keys
from ._caches import flush_size
from ._contract import Backend
from ._in_use import Usage

_TEST_ELEMENTS = 1 << 24
# A guess at a reduction's speed. It need only be rough, since each hold's length is measured.
_WORDS_IN_A_NANOSECOND = 50


class TorchBackend(Backend):
    modules = ("torch",)
    install_hint = "pip install torch"
    _usage: ClassVar[Usage]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._usage = Usage(cls._allocated)

    @classmethod
    def device_type(cls) -> str:
        return cls.kinds[0]

    @classmethod
    def runtime(cls) -> Any:
        """torch.cuda or torch.xpu. Under torch 2.1 the latter is None until IPEX is imported."""
        return getattr(sys.modules["torch"], cls.device_type(), None)

    @classmethod
    def current_device(cls) -> int:
        """Device 0 is current in every thread that has not chosen one, so it may be unused."""
        current = int(cls.runtime().current_device())
        return current if current or cls._uses_device_0() else cls._device_in_use() or 0

    @classmethod
    def _uses_device_0(cls) -> bool:
        return 0 in cls._usage.with_data

    @classmethod
    def initialized_device(cls) -> int | None:
        return cls._device_in_use()

    @classmethod
    def _device_in_use(cls) -> int | None:
        runtime = cls.runtime()
        if not (runtime and runtime.is_initialized()):
            return None
        current = int(runtime.current_device())
        if current in cls._usage.with_data:
            return current
        return cls._usage.choose(current, range(runtime.device_count()))

    @classmethod
    def _allocated(cls, index: int) -> tuple[int, int] | None:
        """None if the allocator keeps no statistics, as a pluggable one need not."""
        try:
            allocated = cls.runtime().memory_stats_as_nested_dict(index)["allocated_bytes"]["all"]
        except (AttributeError, KeyError, RuntimeError) as error:
            pass_on_if_from_signal_handler(error)
            return None
        return allocated["current"], allocated["peak"]

    @classmethod
    def is_at_work(cls) -> bool:
        index = cls.initialized_device()
        return index is not None and (cls._usage.has_data(index) or cls._allocated(index) is None)

    @classmethod
    def locate(cls, thing: Any) -> tuple[int | None, Any] | None:
        torch = sys.modules["torch"]
        # torch.xpu.Event.record does not check its argument, so only real streams may pass.
        is_stream = isinstance(thing, (torch.Stream, getattr(cls.runtime(), "Stream", ())))
        device = thing.device if is_stream or isinstance(thing, torch.Tensor) else thing
        if not isinstance(device, torch.device) or device.type != cls.device_type():
            return None
        if is_stream:
            return device.index, cls._own_stream(thing)
        if device is not thing:
            return device.index, None
        # A torch.device can be made for any number, so this raises if there is no such device.
        return cls.select(None, "" if device.index is None else str(device.index)), None

    @classmethod
    def quick_locate(cls, thing: object) -> _place_keys.PlaceKey | None:
        return _place_keys.of_torch(thing)

    @classmethod
    def quick_in_use(cls) -> Callable[[], object] | None:
        # `is_initialized` is a Python function around a flag of its module.
        names = getattr(getattr(cls.runtime(), "is_initialized", None), "__globals__", {})
        if "_initialized" not in names or names.get("__name__") != f"torch.{cls.kinds[0]}":
            return None
        return functools.partial(names.get, "_initialized", True)

    @classmethod
    def _own_stream(cls, stream: Any) -> Any:
        """The runtime's own stream object for a generic torch.Stream."""
        stream_class = cls.runtime().Stream
        if isinstance(stream, stream_class):
            return stream
        return stream_class(
            stream_id=stream.stream_id,
            device_index=stream.device_index,
            device_type=stream.device_type,
        )

    def open(self) -> None:
        self._runtime = self.runtime()
        self._torch, self._kind = sys.modules["torch"], self.device_type()
        self._runtime.init()
        self._current_is_capturing = getattr(self._runtime, "is_current_stream_capturing", bool)

    def current_stream(self) -> Any:
        return self._runtime.current_stream(self.index)

    def stream_key(self, stream: Any) -> Any:
        return stream.stream_id

    def work_elsewhere(self, stream: Any) -> str | None:
        return self._usage.others_with_data(self.index, self._runtime.device_count())

    def is_borrowed(self, stream: Any) -> bool:
        # torch never destroys its own streams. An external one has its address, which is even,
        # for an id.
        return bool(stream.stream_id and not stream.stream_id & 1)

    def record(self, stream: Any) -> Any:
        event = self._runtime.Event(enable_timing=True)
        event.record(stream)
        return event

    def is_done(self, marker: Any) -> bool:
        return bool(marker.query())

    def wait(self, marker: Any) -> None:
        marker.synchronize()

    def elapsed(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end)) / 1e3

    def is_capturing(self, stream: Any) -> bool:
        if self._current_is_capturing():
            return True
        return stream is not None and self._is_captured_aside(stream)

    def _is_captured_aside(self, stream: Any) -> bool:
        if self._current_is_capturing is bool:  # this torch has no graphs
            return False
        if (
            self.stream_key(stream) == self.stream_key(self.current_stream())
            and self.index == self._runtime.current_device()
        ):
            return False
        if hasattr(stream, "is_capturing"):
            return bool(stream.is_capturing())
        with self._runtime.device(self.index), self._runtime.stream(stream):
            return bool(self._current_is_capturing())

    def drain(self) -> None:
        self._runtime.synchronize(self.index)

    def _filler(self, elements: int) -> Any:
        """The dtype is given, because the program may have made a smaller one the default."""
        self._usage.expect_own_block(self.index, 4 * elements)
        return self._torch.empty(
            elements, dtype=self._torch.int32, device=f"{self._kind}:{self.index}"
        )

    def launch_trivial(self, stream: Any) -> None:
        with self._runtime.device(self.index), self._runtime.stream(stream):
            self._torch.empty(1, device=f"{self._kind}:{self.index}").fill_(1)

    def launch_test_work(self, stream: Any, amount: int) -> Callable[[], object]:
        has_ended: Callable[[], object] | None = getattr(stream, "query", None)
        if has_ended is None:  # IPEX's streams
            raise NotImplementedError
        with self._runtime.device(self.index), self._runtime.stream(stream):
            self._queue_test_work(amount)
        return has_ended

    def _queue_test_work(self, amount: int) -> None:
        filler = self._filler(_TEST_ELEMENTS)
        for _ in range(4 * amount):
            filler.add_(1)

    def cache_flusher(self, stream: Any) -> Any:
        properties = getattr(self._runtime, "get_device_properties", bool)(self.index)
        names = ("L2_cache_size", "last_level_cache_size")
        reported = max(getattr(properties, name, 0) for name in names)
        is_amd = bool(getattr(self._torch.version, "hip", None))
        filler = self._filler(flush_size(reported, is_amd) // 4)

        def flush() -> None:
            with self._runtime.device(self.index), self._runtime.stream(stream):
                filler.fill_(0)

        return flush

    def stream_holder(self, stream: Any) -> Callable[[float], object]:
        with self._runtime.device(self.index), self._runtime.stream(stream):
            queue = self._holding_work()

        def hold(seconds: float) -> None:
            with self._runtime.device(self.index), self._runtime.stream(stream):
                queue(max(1, int(seconds * 1e9)))

        return hold

    def _holding_work(self) -> Callable[[int], object]:
        """A function that queues work in proportion to its argument, on the current stream."""
        try:
            self._runtime._sleep(1)
        except Exception as error:  # older torch.xpu lacks it, and on some GPUs it raises
            pass_on_if_from_signal_handler(error)
        else:
            return self._runtime._sleep  # type: ignore[no-any-return]
        # With a stride of 0, a tensor is as long as one likes, and all of it is one word. The block
        # is large, because a small one could not be told from the program's own data.
        block = self._filler(_TEST_ELEMENTS)
        return lambda count: block.as_strided((count * _WORDS_IN_A_NANOSECOND,), (0,)).amax()

    def memory(self) -> tuple[int, int] | None:
        return self._usage.memory(self.index)

    def facts(self) -> dict[str, str]:
        return {
            "name": self._runtime.get_device_properties(self.index).name,
            "torch": str(self._torch.__version__),
        }
