"""This process's place in a job, under any launcher."""

from __future__ import annotations

import os
import sys

from .. import _fork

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

# Rank and size, remembered because programs destroy their process group before they exit.
_group: tuple[int, int] | None = None


def _first_number(variables: tuple[str, ...]) -> int | None:
    values = (os.environ.get(variable, "").strip() for variable in variables)
    return next((int(value) for value in values if value.isdecimal()), None)


def _torch_group() -> tuple[int, int] | None:
    global _group
    distributed = sys.modules.get("torch.distributed")
    if distributed and _fork.has_process_group():
        _group = (distributed.get_rank(), distributed.get_world_size())
    return _group


def rank() -> int:
    group = _torch_group()
    return group[0] if group else _first_number(_RANKS) or 0


def size() -> int:
    group = _torch_group()
    return group[1] if group else _first_number(_SIZES) or 1


def is_helper() -> bool:
    """Whether this is a child, such as a DataLoader worker, that shares its parent's rank."""
    if _torch_group() and not _fork.inherited_process_group:
        return False
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(_fork.imported_by_parent or (multiprocessing and multiprocessing.parent_process()))
