"""This process's place in a job, under any launcher."""

from __future__ import annotations

import contextlib
import os
import sys

from .._origin import has_process_group, origin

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


def _rank_of_a_past_group() -> int | None:
    """torch marks tracebacks with the rank, through a hook that outlives the process group."""
    code, cells = (getattr(sys.excepthook, name, None) for name in ("__code__", "__closure__"))
    if code is None or not cells or "excepthook_prefix" not in code.co_freevars:
        return None
    prefix = str(cells[code.co_freevars.index("excepthook_prefix")].cell_contents)
    digits = prefix.removeprefix("[rank").removesuffix("]")
    return int(digits) if digits.isdecimal() else None


def _size_of_mpi_world() -> int | None:
    mpi = sys.modules.get("mpi4py.MPI")
    is_running = getattr(mpi, "Is_initialized", bool)() and not getattr(mpi, "Is_finalized", bool)()
    return int(mpi.COMM_WORLD.Get_size()) if mpi and is_running else None


class Job:
    def __init__(self) -> None:
        # The rank and the size are remembered, since programs destroy their group before they exit.
        self._group: tuple[int, int] | None = None

    def look_at_group(self) -> tuple[int, int] | None:
        distributed = sys.modules.get("torch.distributed")
        if distributed and has_process_group():
            with contextlib.suppress(RuntimeError, ValueError):  # it is being destroyed just now
                self._group = (distributed.get_rank(), distributed.get_world_size())
        return self._group

    def rank(self) -> int:
        group = self.look_at_group()
        if group:
            return group[0]
        past = _rank_of_a_past_group()
        return (_first_number(_RANKS) or 0) if past is None else past

    def size(self) -> int:
        """The least that it can be, where the launcher does not give it."""
        if group := self.look_at_group():
            return group[1]
        size = _first_number(_SIZES)
        if size is None and "PALS_RANKID" in os.environ:
            size = _size_of_mpi_world() or _first_number(_PALS_SIZES)
        return max(size or 1, self.rank() + 1)

    def is_restart(self) -> bool:
        """Whether a launcher says that it has started this job before."""
        return any(_first_number((variable,)) for variable in _RESTARTS)

    def is_helper(self) -> bool:
        """Whether this is a child, such as a DataLoader worker, that shares its parent's rank."""
        if self.look_at_group() and not origin.inherited_process_group:
            return False
        parent_process = getattr(sys.modules.get("multiprocessing"), "parent_process", bool)
        return bool(origin.inherited_modules or parent_process())
