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
_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_RESTARTS = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")


def _first_number(variables: tuple[str, ...]) -> int | None:
    values = (os.environ.get(variable, "").strip() for variable in variables)
    return next((int(value) for value in values if value.isdecimal()), None)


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
        return group[0] if group else _first_number(_RANKS) or 0

    def size(self) -> int:
        group = self.look_at_group()
        return group[1] if group else _first_number(_SIZES) or 1

    def is_restart(self) -> bool:
        """Whether a launcher says that it has started this job before."""
        return any(_first_number((variable,)) for variable in _RESTARTS)

    def is_helper(self) -> bool:
        """Whether this is a child, such as a DataLoader worker, that shares its parent's rank."""
        if self.look_at_group() and not origin.inherited_process_group:
            return False
        parent_process = getattr(sys.modules.get("multiprocessing"), "parent_process", bool)
        return bool(origin.inherited_modules or parent_process())
