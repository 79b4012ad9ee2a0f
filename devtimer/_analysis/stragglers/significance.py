"""Whether some ranks stand out from the others by more than chance and drift explain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import mul, sub
from statistics import fmean

from .ranks import Rank

Series = list[float]  # seconds a step, in each window

_RISK, _RISK_FOR_TWO = 0.02, 0.1  # of naming one of equal ranks; two ranks offer few permutations
_QUARTERS = 4
_WANDERS = 6.5  # how many times the ranks' wander over time a gap must be
_SHORT_RUN = 10  # windows; fewer cannot pass the permutation test
# Of two equal ranks whose speeds wander, one is slower in nearly every step in 5 to 12% of short
# runs. So such a rank must also be much slower, or be steadily so in one span, or stay so for long.
_NEARLY_ALL, _MUCH_SLOWER, _WANDERS_OF_A_SPAN, _LONG_RUN = 0.9, 1.25, 25.0, 200
_MOST_STEPS = 0.8  # in the rest, another rank may evaluate or save
_WORST_TO_LEAST = 5
_STANDARD_ERRORS = 3.2  # for ranks that have only totals
_MANY_RANKS = 6  # with fewer, their spread says too little


def deviation(values: Sequence[float]) -> float:
    """The standard deviation of a sample. That of `statistics` is exact, and far slower."""
    mean = fmean(values)
    return math.dist(values, [mean] * len(values)) / math.sqrt(max(1, len(values) - 1))


def _is_wide(gap: float, rest: Sequence[float]) -> bool:
    """Equal ranks seldom leave a gap this wide above the rest, whatever makes them differ."""
    return len(rest) > 2 and gap > (2 + 16 / len(rest)) * deviation(rest)


def slow_ranks(ranks: list[Rank], own: list[Series], work: list[str], least: float) -> list[int]:
    """Their indices. They are at most half of all, and lie above a gap in the ranks' own work."""
    counts = ranks[0].bins.counts
    means = [sum(map(mul, series, counts)) / sum(counts) for series in own]
    order = sorted(range(len(own)), key=lambda index: -means[index])
    ordered, has_history = [means[index] for index in order], ranks[0].variances is None
    typical, cuts = ordered[len(ordered) // 2], [0]
    for cut in range(1, len(own) // 2 + 1):
        gap, rest = ordered[cut - 1] - ordered[cut], ordered[cut:]
        if ordered[cut - 1] - typical < max(least, (ordered[0] - typical) / _WORST_TO_LEAST):
            break
        if gap < least / 2 or (cuts[1:] and gap < 2 * (rest[0] - rest[-1])):
            continue  # in the second case the rest differ too, as a pipeline's stages do
        pair = ranks[order[cut - 1]], ranks[order[cut]]
        if has_history:
            mine, *others = (own[index] for index in order[cut - 1 :])
            is_clear = _is_wide(gap, rest) or gap > _WANDERS * _wander(mine, others)
            is_clear = is_clear or _is_nearly_always_slower(mine, others, pair, work)
        else:
            variance = sum((rank.variances or {}).get(path, 0.0) for rank in pair for path in work)
            is_clear = gap > _STANDARD_ERRORS * math.sqrt(variance)
            is_clear = is_clear and (len(ranks) < _MANY_RANKS or _is_wide(gap, rest))
        if is_clear:
            cuts.append(cut)
    if not has_history:
        return order[: cuts[-1]]
    slow = []
    for start, end in pairwise(cuts):  # a group is tested without the ranks that are slower still
        group = [own[index] for index in order[start:]]
        chance, others = _Chance(group, counts), group[end - start :]
        for at in range(end - start):
            is_short = len(counts) < _SHORT_RUN
            if (is_short and _slower(group[at], others, _MUCH_SLOWER) == 1) or chance.is_slight(at):
                slow.append(order[start + at])
    return slow


def _slower(series: Series, others: list[Series], factor: float = 1.0) -> float:
    """The share of the windows in which a rank is slower than all others, by over this factor."""
    return fmean(mine > factor * max(theirs) for mine, *theirs in zip(series, *others, strict=True))


def _is_nearly_always_slower(
    series: Series, others: list[Series], pair: tuple[Rank, Rank], work: list[str]
) -> bool:
    """`pair` is the rank, and the slowest of the others."""
    if len(series) < _SHORT_RUN:
        return False
    if _slower(series, others, _MUCH_SLOWER) >= _MOST_STEPS:
        return True
    if _slower(series, others) < _NEARLY_ALL:
        return False
    if len(series) >= _LONG_RUN:
        return True
    excess = {path: pair[0].means.get(path, 0.0) - pair[1].means.get(path, 0.0) for path in work}
    path = max(excess, key=excess.__getitem__)
    mine, theirs = (rank.series([path]) for rank in pair)
    return excess[path] > _WANDERS_OF_A_SPAN * _wander(mine, [theirs])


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
