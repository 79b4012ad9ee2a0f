"""torch, as a `Framework`."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from ..._origin import has_process_group
from ..protocol import Framework, PhaseLog
from . import compiling, distributed

if TYPE_CHECKING:
    from ..._patches import Patches


class TorchFramework(Framework):
    module, has_passes = "torch", True
    compiler_modules = ("torch._dynamo.convert_frame", "torch._inductor.compile_fx")

    def add_hooks(self, patches: Patches, log: PhaseLog) -> None:
        from .hooks import add_hooks

        add_hooks(patches, log)

    def is_evaluating(self) -> bool:
        return not getattr(sys.modules["torch"], "is_grad_enabled", lambda: True)()

    def is_loader(self, value: object) -> bool:
        return issubclass(
            type(value), getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())
        )

    def compiled_graphs(self) -> int:
        return compiling.compiled_graphs()

    def debugging_switches(self) -> list[str]:
        torch = vars(sys.modules["torch"])  # it may be half imported
        switches = {
            "torch's anomaly detection": torch.get("is_anomaly_enabled", bool)(),
            "CUDA_LAUNCH_BLOCKING=1": os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
            and getattr(torch.get("cuda"), "is_initialized", bool)(),
            "TORCH_DISTRIBUTED_DEBUG=DETAIL": has_process_group()
            and os.environ.get("TORCH_DISTRIBUTED_DEBUG", "").upper() == "DETAIL",
            "torch's profiler": getattr(
                sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False
            ),
        }
        return [name for name, is_on in switches.items() if is_on]

    def rank_and_size(self) -> tuple[int, int | None] | None:
        return distributed.rank_and_size()
