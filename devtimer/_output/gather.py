"""Collect every rank's profile, over torch.distributed or MPI."""

from __future__ import annotations

from typing import Any

from .. import _files
from .._analysis import storage
from .._analysis.data import Process
from .._frameworks.torch import distributed
from .launchers import Job

_HISTORY_VALUES = 3_000_000  # from all ranks together, since each rank may receive them all


def is_mpi(comm: Any) -> bool:
    return hasattr(comm, "allgather") and hasattr(comm, "Get_rank")


def gather_processes(
    process: Process, comm: Any, root: int | None, job: Job
) -> list[Process] | None:
    if is_mpi(comm):
        process.rank, size = comm.Get_rank(), comm.Get_size()
    elif comm is not None and not distributed.is_group(comm):
        raise TypeError(
            f"gather() takes an mpi4py communicator or a torch process group, not {comm!r}"
        )
    elif (size := distributed.size_of(comm)) is None:
        if job.size() == 1:
            return [process]
        raise RuntimeError(
            f"this is one of {job.size()} ranks, but torch.distributed is not initialised; "
            "call gather() before destroy_process_group(), or pass an mpi4py communicator"
        )
    parcel = (storage.encode([process], _HISTORY_VALUES // size), process.trace, process.epoch)
    if is_mpi(comm):
        parcels = comm.allgather(parcel) if root is None else comm.gather(parcel, root=root)
    else:
        parcels = distributed.gather(parcel, comm, root)
    return None if parcels is None else [_unpacked(*parcel) for parcel in parcels]


def _unpacked(data: bytes, trace: Any, epoch: float) -> Process:
    origin = "a rank's profile"
    (process,) = storage.processes_in(_files.decode(data, origin), origin)
    process.trace, process.epoch = trace, epoch
    return process
