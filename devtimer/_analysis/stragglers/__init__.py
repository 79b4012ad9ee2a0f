"""Which rank is slow, and where.

Ranks wait for each other, so the longest span is often on a rank that is only waiting. Ranks are
therefore compared by their *own work*, which is the step without the waits.
"""

from __future__ import annotations

from collections.abc import Mapping

from ..data import Process
from . import by_steps, by_totals
from .by_totals import by_rank
from .records import Findings, Imbalance, Straggler

__all__ = ["Findings", "Imbalance", "Straggler", "by_rank", "find"]


def find(processes: list[Process], roles: Mapping[str, str | None]) -> Findings:
    if len({process.rank for process in processes}) < 2:
        return Findings()
    findings = by_steps.find(processes, roles) or by_totals.find(processes, roles)
    findings.stragglers.sort(key=lambda straggler: -straggler.excess)
    return findings
