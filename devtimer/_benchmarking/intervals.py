"""Confidence intervals, and the rules for when to stop sampling. They work on plain numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist, median, stdev
from typing import Literal

Interval = tuple[float, float]
Outcome = Literal["faster", "slower", "same", "inconclusive"]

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


def sign_interval(values: Sequence[float], confidence: float) -> Interval | None:
    """An interval on the median of independent values, whatever their distribution."""
    rank, ordered = median_rank(len(values), confidence), sorted(values)
    return None if rank is None else (ordered[rank], ordered[-1 - rank])


def median_interval(samples: Sequence[float]) -> Interval:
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


def outcome_of(interval: Interval, threshold: float) -> Outcome:
    """Judge an interval on a ratio of times. An outcome must hold for the whole interval."""
    low, high = interval
    if low > 1 + threshold:
        return "slower"
    if high < 1 / (1 + threshold):
        return "faster"
    return "same" if low >= 1 / (1 + threshold) and high <= 1 + threshold else "inconclusive"


class PairedTest:
    """Decides whether one function is faster, from the ratios of pairs of samples.

    A *look* tests the ratios so far, and each look is a chance of a false finding. The early looks
    together are allowed a 1% chance, and the last look 2.5%.
    """

    _EARLY_LOOKS = 10

    def __init__(self, threshold: float) -> None:
        self.ratios: list[float] = []
        self._threshold = threshold
        self._looks, self._next_look = 0, 16

    def look(self) -> Interval | None:
        """An interval that settles the question, if a look is due and finds one."""
        if len(self.ratios) < self._next_look or self._looks == self._EARLY_LOOKS:
            return None
        self._looks, self._next_look = self._looks + 1, len(self.ratios) * 3 // 2
        interval = sign_interval(self.ratios, 1 - 0.01 / self._EARLY_LOOKS)
        decided = interval and outcome_of(interval, self._threshold) != "inconclusive"
        return interval if decided else None

    def last_look(self) -> Interval:
        return sign_interval(self.ratios, 0.975) or (0.0, math.inf)

    def outcome(self, interval: Interval) -> Outcome:
        """The outcome for the second function.

        Pairing cancels whatever slows both functions. "faster" and "slower" therefore need only an
        interval that leaves out 1, and a median ratio beyond the threshold.
        """
        direction = outcome_of(interval, 0.0)
        ratio = median(self.ratios)
        if direction == outcome_of((ratio, ratio), self._threshold) != "same":
            return direction
        return outcome_of(interval, self._threshold)
