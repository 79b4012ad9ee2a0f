"""torch.mps. Its events are stamped by the host, and reading one drains the stream, so its
spans wait at both ends and use the host clock."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .._errors import DeviceUnavailableError
from . import _place_keys
from ._contract import Backend


class TorchMpsBackend(Backend):
    kinds = ("mps",)
    modules = ("torch",)
    install_hint = "pip install torch"
    survives_fork = False
    has_clock = False

    @classmethod
    def device_count(cls) -> int:
        import torch

        if not torch.backends.mps.is_available():
            raise DeviceUnavailableError(
                "torch sees no MPS device; it needs macOS and an Apple GPU"
            )
        return 1

    @classmethod
    def initialized_device(cls) -> int | None:
        torch = sys.modules["torch"]
        # torch has no such flag for MPS, but a program that uses it has tensors there.
        in_use = sys.platform == "darwin" and torch.backends.mps.is_available()
        return 0 if in_use and torch.mps.current_allocated_memory() else None

    @classmethod
    def locate(cls, thing: Any) -> tuple[int, Any] | None:
        torch = sys.modules["torch"]
        device = thing.device if isinstance(thing, torch.Tensor) else thing
        if not (isinstance(device, torch.device) and device.type == "mps"):
            return None
        cls.select("mps", str(device.index or 0))
        return 0, None

    @classmethod
    def quick_locate(cls, thing: object) -> _place_keys.PlaceKey | None:
        return _place_keys.of_torch(thing)

    @classmethod
    def quick_in_use(cls) -> Callable[[], object] | None:
        return None if sys.platform == "darwin" else bool

    def open(self) -> None:
        self._mps = sys.modules["torch"].mps

    def record(self, stream: Any) -> Any:
        event = self._mps.Event()
        event.record()
        return event

    def is_done(self, marker: Any) -> bool:
        return bool(marker.query())

    def wait(self, marker: Any) -> None:
        marker.synchronize()

    def elapsed(self, start: Any, end: Any) -> float:
        raise NotImplementedError("MPS events are not an independent clock")

    def drain(self) -> None:
        self._mps.synchronize()

    def cache_flusher(self, stream: Any) -> Any:
        torch = sys.modules["torch"]  # it does not give the cache's size
        return torch.empty(48 << 20, dtype=torch.int32, device="mps").zero_

    def facts(self) -> dict[str, str]:
        return {"name": "Apple GPU", "torch": str(sys.modules["torch"].__version__)}
