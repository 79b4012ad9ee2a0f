"""This process's place in a job, under any launcher."""

from __future__ import annotations

import os
import sys

from .._frameworks.known import rank_and_size
from .._origin import origin

# The innermost launcher first: torchrun or mpiexec often runs inside a Slurm step.
_RANKS = (
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "PALS_RANKID",
    "MV2_COMM_WORLD_RANK",
    "SLURM_PROCID",
)
_SIZES = (
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
)
# PALS gives the whole size only if the user did, but always that of this node.
_PALS_SIZES = ("PALS_NRANKS", "PALS_LOCAL_SIZE")
_RESTARTS = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")


def _first_number(variables: tuple[str, ...]) -> int | None:
    values = (os.environ.get(variable, "").strip() for variable in variables)
    return next((int(value) for value in values if value.isdecimal()), None)


def size_of_mpi_world() -> int | None:
    mpi = sys.modules.get("mpi4py.MPI")
    is_running = getattr(mpi, "Is_initialized", bool)() and not getattr(mpi, "Is_finalized", bool)()
    return int(mpi.COMM_WORLD.Get_size()) if mpi and is_running else None


def is_spawned() -> bool:
    """Whether `multiprocessing` started this interpreter. That is known before it is imported."""
    return "--multiprocessing-fork" in sys.orig_argv


class Job:
    def __init__(self) -> None:
        # The rank and the size are remembered, since programs destroy their group before they exit.
        self._group: tuple[int, int] | None = None

    def look_at_group(self) -> tuple[int, int] | None:
        rank, size = rank_and_size() or (0, None)
        if size is not None:
            self._group = (rank, size)
        return self._group

    def rank(self) -> int:
        found = self.look_at_group() or rank_and_size()
        return found[0] if found else _first_number(_RANKS) or 0

    def size(self) -> int:
        """The least that it can be, where the launcher does not give it."""
        if group := self.look_at_group():
            return group[1]
        size = _first_number(_SIZES)
        if size is None and "PALS_RANKID" in os.environ:
            size = size_of_mpi_world() or _first_number(_PALS_SIZES)
        return max(size or 1, self.rank() + 1)

    def is_restart(self) -> bool:
        """Whether a launcher says that it has started this job before."""
        return any(_first_number((variable,)) for variable in _RESTARTS)

    def is_helper(self) -> bool:
        """Whether this is a child, such as a DataLoader worker, that shares its parent's rank."""
        if self.look_at_group() and not origin.inherited_process_group:
            return False
        parent_process = getattr(sys.modules.get("multiprocessing"), "parent_process", bool)
        return bool(origin.inherited_modules or parent_process() or is_spawned())
