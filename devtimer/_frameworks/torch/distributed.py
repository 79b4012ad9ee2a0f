"""torch.distributed: this process's rank, sending objects to other ranks, and signs of a wait."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import Any

from ..._origin import has_process_group
from ..._roles import means_peers

# A backward pass and a functional collective wait for other ranks in native code.
_MAY_WAIT = ("torch.autograd", "torch.nn.parallel", "torch.distributed", "torch.futures")


def rank_and_size() -> tuple[int, int | None] | None:
    """The size is None once the program has destroyed its process group."""
    if has_process_group():
        distributed = sys.modules["torch.distributed"]
        with contextlib.suppress(RuntimeError, ValueError):  # it is being destroyed just now
            return distributed.get_rank(), distributed.get_world_size()
    # torch marks tracebacks with the rank, through a hook that outlives the process group.
    code, cells = (getattr(sys.excepthook, name, None) for name in ("__code__", "__closure__"))
    if code is None or not cells or "excepthook_prefix" not in code.co_freevars:
        return None
    prefix = str(cells[code.co_freevars.index("excepthook_prefix")].cell_contents)
    digits = prefix.removeprefix("[rank").removesuffix("]")
    return (int(digits), None) if digits.isdecimal() else None


def is_collective(module: str, function: str) -> bool:
    return module.startswith("torch.distributed") and means_peers(function)


def may_be_waiting(modules: Iterable[str], callees: Collection[str]) -> bool:
    """`modules` are those of a stack's frames, innermost first. That one calls `callees`."""
    inner = takewhile(lambda each: each.startswith(("torch", "devtimer")), modules)
    return has_process_group() and (
        "wait" in callees or any(each.startswith(_MAY_WAIT) for each in inner)
    )


def is_group(comm: object) -> bool:
    return isinstance(comm, getattr(sys.modules.get("torch.distributed"), "ProcessGroup", ()))


def size_of(group: Any) -> int | None:
    """None if torch.distributed is not initialised."""
    distributed: Any = sys.modules.get("torch.distributed")
    return int(distributed.get_world_size(group)) if has_process_group() else None


def gather(parcel: object, group: Any, root: int | None) -> list[Any] | None:
    distributed = sys.modules["torch.distributed"]
    root = None if root is None else _global_rank(distributed, group, root)
    receives = root in (None, distributed.get_rank())
    parcels = [None] * distributed.get_world_size(group) if receives else None
    with _on_this_ranks_device(distributed, group):
        if root is None:
            distributed.all_gather_object(parcels, parcel, group=group)
        else:
            distributed.gather_object(parcel, parcels, dst=root, group=group)
    return parcels


def _global_rank(distributed: Any, comm: Any, root: int) -> int:
    """torch names a group's members by their global ranks, and MPI by their places. Both work."""
    members = distributed.get_process_group_ranks(comm or distributed.group.WORLD)
    if root in members:
        return root
    if isinstance(root, int) and 0 <= root < len(members):
        return int(members[root])
    raise ValueError(
        f"root={root!r} is not in the group, whose ranks go from {min(members)} to {max(members)}; "
        "pass a member's rank, or 0 for the first"
    )


def _on_this_ranks_device(distributed: Any, comm: Any) -> Any:
    """NCCL and XCCL send objects from the current device, which many programs leave at 0."""
    from ...backends._torch_cuda import TorchCudaBackend
    from ...backends._torch_xpu import TorchXpuBackend

    backend = str(distributed.get_backend_config(comm))
    for library, adapter in ("nccl", TorchCudaBackend), ("xccl", TorchXpuBackend):
        if library in backend and "gloo" not in backend:  # with both, torch sends from the host
            bound = getattr(comm or distributed.group.WORLD, "bound_device_id", None)
            index = adapter.initialized_device() if bound is None else bound.index
            if index is not None:
                return adapter.runtime().device(index)
    return contextlib.nullcontext()
