"""Rates of what the program counted, and its devices' memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .._text import rate, size
from .data import Process

_LEAST_GROWTH = 0.01  # of the peak


class Amount(NamedTuple):
    """One name's sum over all ranks, and its rate over the steps after the first."""

    name: str
    total: float
    rate: float | None


class MemoryUse(NamedTuple):
    """In bytes. `growth` is between the ends of two steps."""

    device: str
    rank: int
    peak: int
    growth: int | None
    from_step: int | None
    to_step: int | None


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


def amounts_of(processes: list[Process]) -> list[Amount]:
    """Ranks run side by side, so their rates add up."""
    totals: dict[str, float] = defaultdict(float)
    rates: dict[str, float] = defaultdict(float)
    by_rank = defaultdict(list)
    for process in processes:
        by_rank[process.rank].append(process)
        for name, amount in process.counts.items():
            totals[name] += amount
    for of_rank in by_rank.values():
        seconds = _running_time(of_rank)
        for history in (each.history for each in of_rank if each.history and seconds):
            for name, column in history.amounts.items():
                rates[name] += sum(column) / seconds
    return [Amount(name, total, rates.get(name)) for name, total in totals.items() if total]


def memory_of(processes: list[Process]) -> list[MemoryUse]:
    return [
        MemoryUse(each.device, process.rank, each.peak, None, None, None)
        if len(each.steps) < 2
        else MemoryUse(
            each.device,
            process.rank,
            each.peak,
            each.in_use[-1] - each.in_use[0],
            each.steps[0],
            each.steps[-1],
        )
        for process in processes
        for each in process.memory
    ]


def sentences(amounts: list[Amount], memory: list[MemoryUse], several: bool) -> Iterator[str]:
    if amounts:
        parts = (
            f"{rate(each.total, '').replace(' ', '')} {each.name} in all"
            if each.rate is None
            else f"{rate(each.rate, '').replace(' ', '')} {each.name}/s"
            for each in amounts
        )
        yield f"Throughput{', over all ranks' * several}: {', '.join(parts)}."
    if memory:
        fullest = max(memory, key=lambda each: each.peak)
        growing = max(memory, key=lambda each: each.growth or 0)

        def where(each: MemoryUse) -> str:
            return each.device + f" of rank {each.rank}" * several

        words = f"Memory: the peak was {size(fullest.peak)}, on {where(fullest)}."
        if growing.growth is not None:
            steps = f"from the end of step {growing.from_step} to that of step {growing.to_step}"
            if growing.growth > _LEAST_GROWTH * growing.peak:
                other = f" on {where(growing)}" * (growing is not fullest)
                words += f" Use grew by {size(growing.growth)}{other} {steps}."
            else:
                words += f" Use grew by under {_LEAST_GROWTH:.0%} of the peak {steps}."
        yield words
