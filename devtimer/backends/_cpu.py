"""The host clock, so that one script runs anywhere."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

from . import _place_keys
from ._contract import Backend


def host_cache_size() -> int:
    """The largest cache's bytes, or a generous guess where the system does not say."""
    from pathlib import Path

    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(file.read_text().strip("K\n")) << 10 for file in files), default=64 << 20)


class CpuBackend(Backend):
    @classmethod
    def locate(cls, thing: object) -> tuple[int, Any] | None:
        if (numpy := sys.modules.get("numpy")) and isinstance(thing, numpy.ndarray):
            return 0, None
        if torch := sys.modules.get("torch"):
            device = thing.device if isinstance(thing, torch.Tensor) else thing
            if isinstance(device, torch.device) and device.type == "cpu":
                return 0, None
        return None

    @classmethod
    def quick_locate(cls, thing: object) -> _place_keys.PlaceKey | None:
        if (numpy := sys.modules.get("numpy")) and isinstance(thing, numpy.ndarray):
            return _place_keys.by_type
        return _place_keys.of_torch(thing)

    @property
    def label(self) -> str:
        return "cpu"

    def record(self, stream: Any) -> float:
        return time.perf_counter()

    def is_done(self, marker: float) -> bool:
        return True

    def wait(self, marker: float) -> None:
        """Nothing is ever queued."""

    def elapsed(self, start: float, end: float) -> float:
        return end - start

    def cache_flusher(self, stream: Any) -> Callable[[], object]:
        # A search and not a fill, since a large fill bypasses the cache.
        filler = b"\1" * (2 * host_cache_size())
        return lambda: filler.find(0)

    def facts(self) -> dict[str, str]:
        from .._environment import cpu_name

        return {"name": cpu_name(), "clock": "perf_counter"}
