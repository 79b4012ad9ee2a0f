"""Which stretches of a trace are its steps, on the host."""

from __future__ import annotations

from bisect import bisect_left
from itertools import pairwise

from .host import Host, Stretch

_MOST_STEPS = 4096
_MOST_OPTIMIZERS = 4


def steps_of(host: Host) -> tuple[list[Stretch], bool]:
    """The steps, and whether the work outside them is to be left out."""
    if host.marks[1:]:  # a capture's first step only warms the profiler up
        return list(pairwise(host.marks)), True
    starts = sorted(
        [call.start for call, _ in host.own_time] or [at for at, _ in host.launches.values()]
    )
    steps = _outermost(host.steps) or _between_updates(host, starts)
    if steps[1:] and starts and starts[-1] < steps[-1][0]:  # the loop ended on `profiler.step()`
        steps.pop()
    kept = _longest_run(steps)[:_MOST_STEPS]
    return kept, len(kept) < len(steps)


def _outermost(steps: list[Stretch]) -> list[Stretch]:
    found: list[Stretch] = []
    for start, end in sorted(steps, key=lambda step: (step[0], -step[1])):
        if not found or end > found[-1][1]:
            found.append((start, end))
    return found


def _between_updates(host: Host, starts: list[float]) -> list[Stretch]:
    """Where several optimizers take turns, the operators between updates repeat in rounds."""
    updates = [end for _, end, phase in host.phases if phase == "optimizer"]
    sizes = [b - a for a, b in pairwise(bisect_left(starts, end) for end in updates)]
    rounds = (n for n in range(1, _MOST_OPTIMIZERS + 1) if _repeats(sizes[n - 1 :], n))
    period = next(rounds, 1)
    ends = updates[period - 1 :: period]
    return list(pairwise([host.extent[0], *ends])) if ends[1:] else []


def _repeats(sizes: list[int], period: int) -> bool:
    return len(sizes) >= 2 * period and sizes[period:] == sizes[:-period]


def _longest_run(steps: list[Stretch]) -> list[Stretch]:
    """A schedule's cycles have untraced steps between them."""
    runs = [steps[:1]]
    for (start, end), following in pairwise(steps):
        if following[0] - end > (end - start) / 2:
            runs.append([])
        runs[-1].append(following)
    return max(runs, key=len)
