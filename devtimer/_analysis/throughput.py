"""Rates of what the program counted, and its devices' memory."""

from __future__ import annotations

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


def amounts_of(processes: list[Process]) -> list[Amount]:
    """Ranks run side by side, so their rates add up. One rank's attempts follow each other."""
    totals: dict[str, float] = defaultdict(float)
    seconds: dict[object, float] = defaultdict(float)
    in_steps: dict[str, dict[object, float]] = defaultdict(lambda: defaultdict(float))
    for number, process in enumerate(processes):
        for name, amount in process.counts.items():
            totals[name] += amount
        if process.history:
            runner = (process.rank, number) if process.is_helper else process.rank
            seconds[runner] += sum(process.history.seconds)
            for name, column in process.history.amounts.items():
                in_steps[name][runner] += sum(column)
    rates = {
        name: sum(amount / seconds[runner] for runner, amount in each.items() if seconds[runner])
        for name, each in in_steps.items()
    }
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
