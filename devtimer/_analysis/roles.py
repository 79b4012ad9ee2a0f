"""Which of a profile's paths wait for other ranks, and which fetch a batch."""

from __future__ import annotations

from collections.abc import Mapping

from .._records import POLLED
from .._roles import PEERS, means_peers
from .data import Process, names_of
from .paths import in_tree_order, names_in, parents

Roles = Mapping[str, str | None]

_PHASES = {
    *("data", "forward", "backward", "peers", "optimizer"),
    *("eval", "inference", "checkpoint", "replay", "prefill", "decode"),
}


def _paths_of(processes: list[Process]) -> dict[str, None]:
    """Every path that is known, also those of spans that were still open and so have no row."""
    paths: dict[str, None] = {}
    for process in processes:
        paths.update((path, None) for path, _ in process.rows)
        paths.update(dict.fromkeys(process.roles))
        paths.update(dict.fromkeys(process.history.host if process.history else ()))
        paths.update(dict.fromkeys(process.samples.by_path if process.samples else ()))
    paths.pop("", None)
    return paths


def has_own_spans(processes: list[Process]) -> bool:
    """Whether the program opens spans itself, so that advice on how to write them can help."""
    return any(
        not process.automatic or not _PHASES.issuperset(path.split("/"))
        for process in processes
        for path, device in process.rows
        if device != POLLED
    )


def roles_of(processes: list[Process]) -> Roles:
    """The innermost span that has a role or a telling name decides for the spans inside it."""
    names = names_of(processes)
    given = {path: role for process in processes for path, role in process.roles.items()}
    parent_of = parents(_paths_of(processes), names)
    roles: dict[str, str | None] = {}
    for path, _ in in_tree_order(parent_of):
        by_name = PEERS if means_peers(names_in(path, names)[-1]) else None
        roles[path] = given.get(path) or by_name or roles.get(parent_of[path])
    return roles
