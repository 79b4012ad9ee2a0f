"""Whether some ranks stand out from the others by more than chance and drift explain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import mul, sub
from statistics import fmean

Series = Sequence[float]  # seconds a step, in each window

_RISK, _RISK_FOR_TWO = 0.02, 0.1  # of naming one of equal ranks; two ranks offer few permutations
_QUARTERS = 4
_WANDERS = 5.0  # how many times the ranks' wander over time a gap must be
_SHORT_RUN = 10  # windows; fewer cannot pass the permutation test
_WORST_TO_LEAST = 5


def deviation(values: Sequence[float]) -> float:
    """The standard deviation of a sample. That of `statistics` is exact, and far slower."""
    mean = fmean(values)
    return math.dist(values, [mean] * len(values)) / math.sqrt(max(1, len(values) - 1))


def is_wide_gap(gap: float, rest: Sequence[float]) -> bool:
    """Equal ranks seldom leave a gap this wide above the rest, whatever makes them differ."""
    return len(rest) > 2 and gap > (2 + 16 / len(rest)) * deviation(rest)


def standing_out(own: list[Series], counts: Sequence[int], least: float) -> list[int]:
    """The indices of the slow ranks. They are at most half of all, and lie above a gap."""
    means = [sum(map(mul, series, counts)) / sum(counts) for series in own]
    order = sorted(range(len(own)), key=lambda index: -means[index])
    ordered = [means[index] for index in order]
    typical, cuts = ordered[len(ordered) // 2], [0]
    for cut in range(1, len(own) // 2 + 1):
        gap, rest = ordered[cut - 1] - ordered[cut], ordered[cut:]
        excess = ordered[cut - 1] - typical
        if excess < max(least, (ordered[0] - typical) / _WORST_TO_LEAST):
            break
        if gap < least / 2:
            continue
        if cuts[1:] and gap < 2 * (rest[0] - rest[-1]):  # the rest differ too, as stages do
            continue
        others = [own[index] for index in order[cut:]]
        if is_wide_gap(gap, rest) or gap > _WANDERS * _wander(own[order[cut - 1]], others):
            cuts.append(cut)
    slow = []
    for start, end in pairwise(cuts):  # a group is tested without the ranks that are slower still
        ranks = [own[index] for index in order[start:]]
        chance, others = _Chance(ranks, counts), ranks[end - start :]
        for at in range(end - start):
            if _is_always_slow(ranks[at], others) or chance.is_slight(at):
                slow.append(order[start + at])
    return slow


def _by_quarter(series: Series) -> list[float]:
    parts = min(_QUARTERS, len(series))
    edges = [len(series) * number // parts for number in range(parts + 1)]
    return [fmean(series[start:end]) for start, end in pairwise(edges)]


def _wander(candidate: Series, others: list[Series]) -> float:
    """How far a rank's level moves over the run, apart from what all ranks do together."""
    quarters = [_by_quarter(series) for series in others]
    if len(others) == 1:
        difference = list(map(sub, _by_quarter(candidate), quarters[0]))
        return min(deviation(quarters[0]), deviation(difference))
    common = [fmean(each) for each in zip(*quarters, strict=True)]
    squares = sum(deviation(list(map(sub, each, common))) ** 2 for each in quarters)
    return math.sqrt(squares / (len(others) - 1))


def _is_always_slow(series: Series, others: list[Series]) -> bool:
    """In a short run, a rank that is a quarter slower than all others in every step is slow."""
    return len(series) < _SHORT_RUN and all(
        mine > 1.25 * max(theirs) for mine, *theirs in zip(series, *others, strict=True)
    )


class _Chance:
    """A permutation test: were the ranks equal, each window's times could be dealt out any way.

    Chernoff's bound gives the chance of a total as large as a rank's. It assumes nothing about the
    distribution, so one or two long stalls prove nothing, and several on the same rank do.
    """

    def __init__(self, own: list[Series], counts: Sequence[int]) -> None:
        self._windows = []  # the ranks' seconds, less the window's longest
        for times, count in zip(zip(*own, strict=True), counts, strict=True):
            longest = max(times)
            self._windows.append([(each - longest) * count for each in times])
        self._limit = math.log((_RISK if len(own) > 2 else _RISK_FOR_TWO) / len(own))
        self._scale = max(-min(window) for window in self._windows) or 1.0
        self._log_means: dict[float, float] = {}

    def is_slight(self, index: int) -> bool:
        total = sum(window[index] for window in self._windows)
        slopes = (2.0**power / self._scale for power in (2, 4, 1, 3, 0, 6, 5, 8, 11, -1, -2))
        return any(self._log_mean(slope) - slope * total < self._limit for slope in slopes)

    def _log_mean(self, slope: float) -> float:
        if slope not in self._log_means:
            self._log_means[slope] = sum(
                math.log(fmean([math.exp(slope * each) for each in window]))
                for window in self._windows
            )
        return self._log_means[slope]
