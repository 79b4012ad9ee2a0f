"""torch.xpu, with or without IPEX.

Events are never reused: under IPEX 2.1 each record grows a list inside the event. torch 2.3
to 2.5 raise NotImplementedError from elapsed_time, which is what the contract asks for.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from .._errors import DeviceUnavailableError
from ._torch import TorchBackend

_IPEX = "intel_extension_for_pytorch"


class TorchXpuBackend(TorchBackend):
    kinds = ("xpu",)
    install_hint = "install an XPU build of torch"

    @classmethod
    def device_count(cls) -> int:
        import torch

        def count() -> int:
            return int(torch.xpu.device_count()) if hasattr(torch, "xpu") else 0

        if not count() and _IPEX not in sys.modules and importlib.util.find_spec(_IPEX):
            importlib.import_module(_IPEX)
            # Older torch remembers the count from before the import.
            if hasattr(torch, "xpu") and hasattr(torch.xpu.device_count, "cache_clear"):
                torch.xpu.device_count.cache_clear()
        if count():
            return count()
        if not hasattr(torch, "xpu"):
            raise DeviceUnavailableError(
                f"torch {torch.__version__} has no torch.xpu; install torch 2.6 or later for XPU, "
                "or the matching intel-extension-for-pytorch"
            )
        if not getattr(torch.xpu, "_is_compiled", lambda: True)():
            raise DeviceUnavailableError(
                f"torch {torch.__version__} was built without XPU support; install an XPU build"
            )
        raise DeviceUnavailableError(
            "torch sees no XPU; check Intel's GPU driver and ZE_AFFINITY_MASK"
        )

    @classmethod
    def quick_in_use(cls) -> Callable[[], object] | None:
        # Importing IPEX may replace torch.xpu at any time, and the flag with it.
        ipex_may_come = _IPEX not in sys.modules and importlib.util.find_spec(_IPEX)
        return None if ipex_may_come else super().quick_in_use()

    def is_borrowed(self, stream: Any) -> bool:
        # IPEX and torch before 2.7 number their streams freely, and have no external ones.
        return hasattr(self._runtime, "get_stream_from_external") and super().is_borrowed(stream)

    def facts(self) -> dict[str, str]:
        properties = self._runtime.get_device_properties(self.index)
        optional = {
            "driver": getattr(properties, "driver_version", None),
            "sycl": getattr(sys.modules["torch"].version, "xpu", None),
            "ipex": getattr(sys.modules.get(_IPEX), "__version__", None),
        }
        return super().facts() | {key: str(value) for key, value in optional.items() if value}
