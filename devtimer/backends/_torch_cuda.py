"""torch.cuda, on CUDA and ROCm builds."""

from __future__ import annotations

import sys
from typing import Any

from .._errors import DeviceUnavailableError
from ._torch import TorchBackend


class TorchCudaBackend(TorchBackend):
    kinds = ("cuda",)
    reuses_markers = True

    @classmethod
    def device_count(cls) -> int:
        import torch

        if not (torch.version.cuda or torch.version.hip):
            raise DeviceUnavailableError(
                f"torch {torch.__version__} was built without CUDA or ROCm; install a GPU build"
            )
        # Unlike is_available(), this leaves the process able to fork.
        if not (count := torch.cuda.device_count()):
            raise DeviceUnavailableError(
                "torch sees no GPU; check the driver and CUDA_VISIBLE_DEVICES"
            )
        return int(count)

    def native_handle(self, stream: Any) -> int:
        return int(stream.cuda_stream)

    def record_again(self, marker: Any, stream: Any) -> None:
        marker.record(stream)

    def facts(self) -> dict[str, str]:
        version = sys.modules["torch"].version
        toolkit = {"hip": version.hip} if version.hip else {"cuda": version.cuda}
        return super().facts() | toolkit
