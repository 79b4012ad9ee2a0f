"""Changes of level, and drifts, in a series of times."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise
from statistics import median

# The places at which the old level starts, at which the new one starts, and at which that ends.
Edges = tuple[int, int, int]

FEWEST_BINS = 4  # in a level
_LEAST_RATIO, _PLAIN_RATIO = 1.25, 2.0
_DEVIATIONS = 5
_PARTS = 8  # of a run, whose medians show a drift
_LEAST_DRIFT = 1.5  # a job whose speed only wanders seldom moves so far in one direction
_MOST_IN_TWO_PARTS, _MOST_AGAINST = 0.7, 0.1  # of a drift


def growth(series: list[float], edges: Edges) -> float:
    start, edge, end = edges
    return median(series[edge:end]) - median(series[start:edge])


def levels(series: list[float], shortest: int, least: float) -> list[Edges]:
    """Each change by at least `least`, between levels that last `shortest` items or more."""
    if max(series) - min(series) < least:
        return []
    smooth = [median(series[max(0, at - 2) : at + 3]) for at in range(len(series))]
    sums = [0.0, *accumulate(math.log(each + least) for each in smooth)]

    def split(start: int, end: int) -> list[int]:
        def gain(at: int) -> float:
            left, right = sums[at] - sums[start], sums[end] - sums[at]
            return left**2 / (at - start) + right**2 / (end - at)

        best = max(range(start + shortest, end - shortest + 1), key=gain, default=None)
        return [] if best is None else [*split(start, best), best, *split(best, end)]

    edges = [0, *split(0, len(series)), len(series)]
    while True:  # the least distinct levels merge, until all that are left are distinct
        triples = list(zip(edges, edges[1:], edges[2:], strict=False))
        weak = [each for each in triples if not _are_distinct(series, each, least)]
        if not weak:
            break
        edges.remove(min(weak, key=lambda each: abs(growth(series, each)))[1])
    # The halves of a drift differ too, and so do the stretches of a speed that wanders.
    if triples and is_drifting(series, least):
        return [each for each in triples if _is_abrupt(series, each)]
    return [each for each in triples if _is_abrupt(series, each) or _is_far(series, each)]


def _are_distinct(series: list[float], edges: Edges, least: float) -> bool:
    start, edge, end = edges
    low, high = sorted((sorted(series[start:edge]), sorted(series[edge:end])), key=median)
    lower, higher = median(low), median(high)
    if higher - lower < least or higher < _LEAST_RATIO * lower:
        return False
    if high[len(high) // 8] <= low[-1 - len(low) // 8]:  # the levels overlap
        return False
    noise = max(median(abs(x - level) for x in xs) for xs, level in ((low, lower), (high, higher)))
    return higher - lower > (_DEVIATIONS if higher < _PLAIN_RATIO * lower else 3) * noise


def jump(series: list[float], edges: Edges) -> float:
    """The part of a change that happens at its edge."""
    return growth(series, (edges[1] - FEWEST_BINS, edges[1], edges[1] + FEWEST_BINS))


def _is_abrupt(series: list[float], edges: Edges) -> bool:
    return jump(series, edges) / growth(series, edges) > 0.5


def _is_far(series: list[float], edges: Edges) -> bool:
    start, edge, end = edges
    low, high = sorted((median(series[start:edge]), median(series[edge:end])))
    return high >= _LEAST_DRIFT * low


def is_drifting(series: list[float], least: float) -> bool:
    """Whether it moves far, in one direction, and over much of its length."""
    if len(series) < 3 * _PARTS:
        return False
    ends = pairwise(len(series) * number // _PARTS for number in range(_PARTS + 1))
    parts = [series[start:end] for start, end in ends]
    medians = list(map(median, parts))
    low, high = sorted((medians[0], medians[-1]))
    noise = median(abs(x - level) for xs, level in zip(parts, medians, strict=True) for x in xs)
    if high < _LEAST_DRIFT * low or high - low < max(least, _DEVIATIONS * noise):
        return False
    moves = sorted((b - a) / (medians[-1] - medians[0]) for a, b in pairwise(medians))
    return moves[0] > -_MOST_AGAINST and sum(moves[-2:]) < _MOST_IN_TWO_PARTS
