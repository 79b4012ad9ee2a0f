"""Collect every rank's profile, over torch.distributed or MPI."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from .. import _files
from .._analysis import storage
from .._analysis.data import Process
from .._origin import has_process_group
from ..backends._torch_cuda import TorchCudaBackend
from ..backends._torch_xpu import TorchXpuBackend
from .launchers import Job

_HISTORY_VALUES = 3_000_000  # from all ranks together, since each rank may receive them all


def is_mpi(comm: Any) -> bool:
    return hasattr(comm, "allgather") and hasattr(comm, "Get_rank")


def gather(process: Process, comm: Any, root: int | None, job: Job) -> list[Process] | None:
    distributed: Any = sys.modules.get("torch.distributed")
    if is_mpi(comm):
        process.rank = comm.Get_rank()
    elif comm is not None and not (distributed and isinstance(comm, distributed.ProcessGroup)):
        raise TypeError(
            f"gather() takes an mpi4py communicator or a torch process group, not {comm!r}"
        )
    elif not has_process_group():
        if job.size() == 1:
            return [process]
        raise RuntimeError(
            f"this is one of {job.size()} ranks, but torch.distributed is not initialised; "
            "call gather() before destroy_process_group(), or pass an mpi4py communicator"
        )
    size = comm.Get_size() if is_mpi(comm) else distributed.get_world_size(comm)
    parcel = (storage.encode([process], _HISTORY_VALUES // size), process.trace, process.epoch)
    if is_mpi(comm):
        parcels = comm.allgather(parcel) if root is None else comm.gather(parcel, root=root)
    else:
        root = None if root is None else _global_rank(distributed, comm, root)
        receives = root in (None, distributed.get_rank())
        parcels = [None] * size if receives else None
        with _on_this_ranks_device(distributed, comm):
            if root is None:
                distributed.all_gather_object(parcels, parcel, group=comm)
            else:
                distributed.gather_object(parcel, parcels, dst=root, group=comm)
    return None if parcels is None else [_unpacked(*parcel) for parcel in parcels]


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
    backend = str(distributed.get_backend_config(comm))
    for library, adapter in ("nccl", TorchCudaBackend), ("xccl", TorchXpuBackend):
        if library in backend and "gloo" not in backend:  # with both, torch sends from the host
            bound = getattr(comm or distributed.group.WORLD, "bound_device_id", None)
            index = adapter.initialized_device() if bound is None else bound.index
            if index is not None:
                return adapter.runtime().device(index)
    return contextlib.nullcontext()


def _unpacked(data: bytes, trace: Any, epoch: float) -> Process:
    origin = "a rank's profile"
    (process,) = storage.processes_in(_files.decode(data, origin), origin)
    process.trace, process.epoch = trace, epoch
    return process
