"""Ranks that have only their waits for each other. A slow one is one that hardly waits."""

from __future__ import annotations

from collections import defaultdict
from statistics import median

from ..._roles import PEERS
from ..data import Process
from ..roles import Roles

_FEWEST_WAITS = 10
_LEAST_SHARE = 0.15  # of the run; equal ranks on a busy machine can differ by nearly this
_LEAST_RATIO = 2.0


def have_only_waits(processes: list[Process], roles: Roles) -> bool:
    return all(
        each.run and not each.steps and all(roles.get(path) == PEERS for path, _ in each.rows)
        for each in processes
    )


def excess_by_rank(processes: list[Process]) -> dict[int, float]:
    """Seconds over the whole run. The first wait is left out, since ranks start unevenly."""
    waits: dict[int, float] = defaultdict(float)
    for process in processes:
        rows = [row for row in process.rows.values() if row.measured]
        if sum(row.measured for row in rows) < _FEWEST_WAITS:
            return {}
        waits[process.rank] += sum(max(0.0, row.total - row.first) for row in rows)
    length = max(each.run.length for each in processes if each.run)
    ordered = sorted(waits, key=waits.__getitem__)
    half = len(ordered) // 2
    usual = median(waits[rank] for rank in ordered[half:])
    return {
        rank: usual - waits[rank]
        for rank in ordered[:half]
        if usual - waits[rank] > _LEAST_SHARE * length and usual > _LEAST_RATIO * waits[rank]
    }
