"""Findings that only some frameworks give, and those on how a program could get steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..._records import POLLED
from ..._statistics import Statistics, merged
from ..._text import duration, quantity
from ..analysis import Analysis
from ..code_lines import short_place
from ..data import Process
from ..sampled import Sampled

_MOST_RECOMPILES = 5
_LEAST_OF_A_STEP_FUNCTION = 0.25  # of the run


class Generation(NamedTuple):
    """The times are medians, in seconds."""

    first_token: float
    later_token: float | None
    tokens_per_second: float | None  # of one process, while it generates


def _rows_of(role: str, processes: list[Process]) -> Statistics:
    return merged(
        row
        for process in processes
        for (path, _), row in process.rows.items()
        if process.roles.get(path) == role
    )


def generation_of(analysis: Analysis) -> Generation | None:
    prefill, decode = (_rows_of(role, analysis.processes) for role in ("prefill", "decode"))
    if not prefill.measured:
        return None
    counting = [process for process in analysis.processes if process.generated]
    tokens = sum(process.generated for process in counting)
    seconds = sum(_rows_of(role, counting).net_total for role in ("prefill", "decode"))
    later = decode.quantiles(0.5)[0] if decode.measured else None
    return Generation(
        prefill.quantiles(0.5)[0], later, tokens / seconds if tokens * seconds else None
    )


def generation(analysis: Analysis) -> Iterator[str]:
    if found := generation_of(analysis):
        words = f"Generation: the first token takes {duration(found.first_token)}"
        if found.later_token is not None:
            words += f", and each later one {duration(found.later_token)}"
        words += ", at the median."
        if found.tokens_per_second:
            words += f" While a call runs, it makes {quantity(found.tokens_per_second)} tokens/s."
        else:
            words += " Its tokens could not be counted."
        yield words


def recompiles(analysis: Analysis) -> Iterator[str]:
    """Ranks compile alike, so the one that lost the most stands for all."""
    lists = (process.recompiles for process in analysis.processes)
    worst = max(lists, key=lambda found: sum(each.seconds for each in found), default=[])
    for each in sorted(worst, key=lambda each: -each.seconds)[:_MOST_RECOMPILES]:
        times = "once" if each.count == 1 else f"{each.count} times"
        words = f"Recompiled: {each.function!r} {times}, in {duration(each.seconds)}"
        if each.file:
            words += f", at {short_place(each.file, each.line, each.caller)}"
        cause = f" {'The last time, ' if each.count > 1 else 'There, '}{each.change}."
        yield f"{words}.{cause if each.change else ''}"


def polled(analysis: Analysis) -> Iterator[str]:
    sampled = analysis.sampled
    if any(device == POLLED for _, device in analysis.table):
        words = "~ The counts of jitted functions are exact. Their times"
        if sampled.has_enough:
            error = 1 / sampled.count**0.5
            yield (
                f"{words} come from {sampled.count} polls of the device, so each share can be off "
                f"by {error:.0%}."
            )
        else:
            yield f"{words} are unknown, for lack of the monitor's polls."
    if evened := max((process.evened_steps for process in analysis.job), default=0):
        yield (
            f"{evened} steps were seen to finish only together with others, so their "
            "lengths are estimates."
        )


def unmatched_names(analysis: Analysis) -> Iterator[str]:
    """A launcher never imports what its ranks do, so one process that has a name is enough."""
    found: dict[str, list[str]] = {}
    for process in analysis.processes:
        for name, fault in process.named.items():
            found.setdefault(name, []).append(fault)
    for name, faults in found.items():
        if all(faults):
            yield f"{name} was not timed: {max(faults, key=len)}"


def step_hint(analysis: Analysis) -> Iterator[str]:
    if any(process.steps for process in analysis.processes):
        return
    seconds: Counter[str] = Counter()
    for process in analysis.job:
        seconds.update(process.samples.called_in_loops if process.samples else {})
    sampled = Sampled(analysis.job)
    for name, each in seconds.most_common(1):
        if sampled.host_lines() and each >= _LEAST_OF_A_STEP_FUNCTION * sampled.host_seconds:
            share = min(1.0, each / sampled.host_seconds)
            yield (
                f"The program has no steps. A loop spends {share:.0%} of the run in one function. "
                f"If that runs once in each turn of the loop, try --step {name}"
            )
