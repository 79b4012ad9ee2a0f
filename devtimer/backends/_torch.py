"""What torch.cuda and torch.xpu have in common."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from . import _place_keys
from ._contract import Backend


class TorchBackend(Backend):
    modules = ("torch",)
    install_hint = "pip install torch"

    @classmethod
    def runtime(cls) -> Any:
        """torch.cuda or torch.xpu. Under torch 2.1 the latter is None until IPEX is imported."""
        return getattr(sys.modules["torch"], cls.kinds[0], None)

    @classmethod
    def current_device(cls) -> int:
        return int(cls.runtime().current_device())

    @classmethod
    def initialized_device(cls) -> int | None:
        runtime = cls.runtime()
        return cls.current_device() if runtime and runtime.is_initialized() else None

    @classmethod
    def locate(cls, thing: Any) -> tuple[int | None, Any] | None:
        torch = sys.modules["torch"]
        # torch.xpu.Event.record does not check its argument, so only real streams may pass.
        is_stream = isinstance(thing, (torch.Stream, getattr(cls.runtime(), "Stream", ())))
        device = thing.device if is_stream or isinstance(thing, torch.Tensor) else thing
        if not isinstance(device, torch.device) or device.type != cls.kinds[0]:
            return None
        if is_stream:
            return device.index, cls._own_stream(thing)
        if device is not thing:
            return device.index, None
        # A torch.device can be made for any number, so this raises if there is no such device.
        return cls.select(None, "" if device.index is None else str(device.index)), None

    @classmethod
    def _place_key(cls, thing: object) -> _place_keys.PlaceKey | None:
        return _place_keys.of_torch(thing)

    @classmethod
    def _maybe_in_use(cls) -> Callable[[], object] | None:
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
        self._runtime.init()
        self._current_is_capturing = getattr(self._runtime, "is_current_stream_capturing", bool)

    def current_stream(self) -> Any:
        return self._runtime.current_stream(self.index)

    def stream_key(self, stream: Any) -> Any:
        return stream.stream_id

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
            stream.stream_id == self.current_stream().stream_id
            and self.index == self.current_device()
        ):
            return False
        if hasattr(stream, "is_capturing"):
            return bool(stream.is_capturing())
        with self._runtime.device(self.index), self._runtime.stream(stream):
            return bool(self._current_is_capturing())

    def drain(self) -> None:
        self._runtime.synchronize(self.index)

    def launch_trivial(self, stream: Any) -> None:
        with self._runtime.device(self.index), self._runtime.stream(stream):
            sys.modules["torch"].empty(1, device=f"{self.kinds[0]}:{self.index}").fill_(1)

    def cache_flusher(self, stream: Any) -> Any:
        properties = self._runtime.get_device_properties(self.index)
        sizes = (
            getattr(properties, name, 0) for name in ("L2_cache_size", "last_level_cache_size")
        )
        size = 2 * (max(sizes) or 128 << 20)  # older torch does not say
        filler = sys.modules["torch"].empty(size // 4, device=f"{self.kinds[0]}:{self.index}")

        def flush() -> None:
            with self._runtime.device(self.index), self._runtime.stream(stream):
                filler.fill_(0)

        return flush

    def facts(self) -> dict[str, str]:
        return {
            "name": self._runtime.get_device_properties(self.index).name,
            "torch": str(sys.modules["torch"].__version__),
        }
