"""Rates of what the program counted, and its devices' memory."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from .data import Process


class Throughput(NamedTuple):
    """One name's sum over all ranks, and its rate over the steps after the first."""

    name: str
    total: float
    rate: float | None


class MemoryUse(NamedTuple):
    """In bytes. `growth` is between the ends of two steps."""

    device: str
    rank: int
    peak: int
    growth: int | None = None
    from_step: int | None = None
    to_step: int | None = None


def _running_time(processes: list[Process]) -> float:
    """Of one rank's processes. Its attempts follow each other, and its workers may overlap."""
    lengths = [(each.saved_at, sum(each.history.seconds)) for each in processes if each.history]
    if not any(each.is_helper for each in processes):
        return sum(seconds for _, seconds in lengths)
    total, covered = 0.0, -math.inf
    for began, ended in sorted((ended - seconds, ended) for ended, seconds in lengths):
        total += max(0.0, ended - max(began, covered))
        covered = max(covered, ended)
    return total


def counted_in(processes: list[Process]) -> list[Throughput]:
    """Ranks run side by side, so their rates add up."""
    totals: dict[str, float] = defaultdict(float)
    rates: dict[str, float] = defaultdict(float)
    by_rank = defaultdict(list)
    for process in processes:
        by_rank[process.rank].append(process)
        for name, amount in process.counts.items():
            totals[name] += amount
    for of_rank in by_rank.values():
        for name in totals:
            # A process without the count may have done such work all the same.
            counting = [each for each in of_rank if each.history and name in each.history.amounts]
            if seconds := _running_time(counting):
                amounts = (each.history.amounts[name] for each in counting if each.history)
                rates[name] += sum(map(sum, amounts)) / seconds
    return [Throughput(name, total, rates.get(name)) for name, total in totals.items() if total]


def memory_of(processes: list[Process]) -> list[MemoryUse]:
    found = []
    for process in processes:
        for each in process.memory:
            use = MemoryUse(each.device, process.rank, each.peak)
            if len(each.steps) > 1:
                growth = each.in_use[-1] - each.in_use[0]
                use = use._replace(growth=growth, from_step=each.steps[0], to_step=each.steps[-1])
            found.append(use)
    return found
