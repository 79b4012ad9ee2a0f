"""torch, as a `Framework`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from ..protocol import Framework, PhaseLog
from . import compiling, distributed

if TYPE_CHECKING:
    from ..._patches import Patches


class TorchFramework(Framework):
    module = "torch"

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

    def rank_and_size(self) -> tuple[int, int | None] | None:
        return distributed.rank_and_size()
