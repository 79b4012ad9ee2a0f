"""Which threads are in a backward pass."""

from __future__ import annotations

import sys
from types import FrameType

from ..._origin import all_stacks


def backward_task() -> int:
    """The number of the backward pass that this thread is running, or -1."""
    bindings = getattr(sys.modules.get("torch"), "_C", None)
    ask = getattr(bindings, "_current_graph_task_id", None)
    return -1 if ask is None else int(ask())


def threads_in_backward() -> set[int]:
    """Those that have called `backward()` or `grad()`."""
    stacks = all_stacks()
    try:
        return {thread for thread in stacks if _is_in_backward(stacks[thread])}
    finally:
        stacks.clear()  # it holds this frame, which holds it


def _is_in_backward(frame: FrameType | None) -> bool:
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module == "torch.autograd" and frame.f_code.co_name in ("backward", "grad"):
            return True
        frame = frame.f_back
    return False
