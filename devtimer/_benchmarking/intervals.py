"""Confidence intervals, and the rules for when to stop sampling. They work on plain numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, median, stdev
from typing import Literal

LowAndHigh = tuple[float, float]
Outcome = Literal["faster", "slower", "same", "inconclusive"]

UNKNOWN: LowAndHigh = (0.0, math.inf)  # of a ratio

_BLOCKS = 8  # runs of successive samples, whose medians show how much the timings drift
# Student's t for 7 degrees of freedom at 97.5% confidence. The margin over 95% makes up for
# stopping as soon as the interval looks tight, and for drift that lasts longer than a block.
_BLOCK_T = 2.84
_SETTLED = 0.02  # timings that fall by less than this share count as warmed up


def median_rank(count: int, confidence: float) -> int | None:
    """How many values to drop from each end for an interval on the median; None if too few."""
    tail = (1 - confidence) / 2
    if count > 200:
        return math.floor((count - 1 + NormalDist().inv_cdf(tail) * math.sqrt(count)) / 2)
    rank, below = -1, 0.0
    while (below := below + math.comb(count, rank + 1) / 2**count) <= tail:
        rank += 1
    return rank if rank >= 0 else None


def sign_interval(values: Sequence[float], confidence: float) -> LowAndHigh | None:
    """An interval on the median of independent values, whatever their distribution."""
    rank, ordered = median_rank(len(values), confidence), sorted(values)
    return None if rank is None else (ordered[rank], ordered[-1 - rank])


def median_interval(samples: Sequence[float]) -> LowAndHigh:
    """A 95% interval on the median of successive samples, which may drift together.

    With fewer than six samples it is their range, which falls short of 95%.
    """
    low, high = sign_interval(samples, 0.95) or (min(samples), max(samples))
    count = len(samples)
    if count < 2 * _BLOCKS:
        return low, high
    blocks = (samples[n * count // _BLOCKS : (n + 1) * count // _BLOCKS] for n in range(_BLOCKS))
    reach = _BLOCK_T * stdev(map(median, blocks)) / math.sqrt(_BLOCKS)
    middle = median(samples)
    return max(min(samples), min(low, middle - reach)), min(max(samples), max(high, middle + reach))


def is_tight(samples: Sequence[float], precision: float) -> bool:
    low, high = median_interval(samples)
    return len(samples) >= 10 and high - low <= 2 * precision * median(samples)


def is_falling(samples: Sequence[float]) -> bool:
    """Whether the later half is clearly quicker than the earlier one."""
    half = len(samples) // 2
    earlier, later = samples[:half], samples[half:]
    if half < 3 or median(later) > (1 - _SETTLED) * median(earlier):
        return False
    before, after = (
        sign_interval(part, 0.9) or (min(part), max(part)) for part in (earlier, later)
    )
    return after[1] < before[0]


def outcome_of(interval: LowAndHigh, threshold: float) -> Outcome:
    """Judge an interval on a ratio of times. An outcome must hold for the whole interval."""
    low, high = interval
    if low > 1 + threshold:
        return "slower"
    if high < 1 / (1 + threshold):
        return "faster"
    return "same" if low >= 1 / (1 + threshold) and high <= 1 + threshold else "inconclusive"


def mean_ratio_interval(ratios: Sequence[float], chance: float) -> LowAndHigh:
    """Student's interval on the geometric mean. Each of its ends is wrong with this chance."""
    if len(ratios) < 2:
        return UNKNOWN
    logs = list(map(math.log, ratios))
    reach = student_t(chance, len(logs) - 1) * stdev(logs) / math.sqrt(len(logs))
    return math.exp(fmean(logs) - reach), math.exp(fmean(logs) + min(reach, 100.0))


def student_t(chance: float, freedom: int) -> float:
    """The value that Student's t exceeds with this chance, which is below a half."""

    def inside(angle: float) -> float:
        """The chance that t lies within sqrt(freedom) * tan(angle) of zero."""
        cosine, is_odd = math.cos(angle), freedom % 2
        term, total = cosine if is_odd else 1.0, 0.0
        for power in range(is_odd, freedom - 1, 2):
            total += term
            term *= cosine**2 * (power + 1) / (power + 2)
        return (
            (angle + math.sin(angle) * total) * 2 / math.pi if is_odd else math.sin(angle) * total
        )

    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if inside(middle) < 1 - 2 * chance else (low, middle)
    return math.sqrt(freedom) * math.tan(low)
