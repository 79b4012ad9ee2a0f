"""Confidence intervals, and the rules for when to stop sampling. They work on plain numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import truediv
from statistics import NormalDist, fmean, median, stdev
from typing import Literal

Interval = tuple[float, float]
Outcome = Literal["faster", "slower", "same", "inconclusive"]
Tail = Literal["faster", "slower"]

_BLOCKS = 8  # runs of successive samples, whose medians show how much the timings drift
# Student's t for 7 degrees of freedom at 97.5% confidence. The margin over 95% makes up for
# stopping as soon as the interval looks tight, and for drift that lasts longer than a block.
_BLOCK_T = 2.84
_SETTLED = 0.02  # timings that fall by less than this share count as warmed up
_FAR = (1.1, 1.5, 2.5, 6.0)  # factors by which a pair's ratio may stand off from the median ratio
HINT_OF_A_TAIL = 2.0  # standard deviations that justify more samples
_SURE_TAIL = 3.3  # standard deviations; chance reaches it in under 1% of comparisons
_HEAVIER = 0.25  # the least difference between two high percentiles that is worth a word
_UNEVEN = 1.1  # the factor by which a ratio of means may stand off from the median ratio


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


def paired_outcome(ratio: float, interval: Interval, threshold: float) -> Outcome:
    """The outcome for the second of two functions whose samples were paired.

    Pairing cancels whatever slows both functions. "faster" and "slower" therefore need only an
    interval that leaves out 1, and a median ratio beyond the threshold.
    """
    direction = outcome_of(interval, 0.0)
    if direction == outcome_of((ratio, ratio), threshold) != "same":
        return direction
    return outcome_of(interval, threshold)


def tail_score(ratios: Sequence[float]) -> float:
    """By how many standard deviations the pairs far above the median outnumber those far below.

    Whatever disturbs the machine is as likely to fall on one of a pair as on the other. So for
    equal rivals the two counts differ only as a coin's heads and tails do.
    """
    middle, scores = median(ratios), []
    for factor in _FAR:
        above = sum(ratio > middle * factor for ratio in ratios)
        below = sum(ratio < middle / factor for ratio in ratios)
        scores.append((above - below) / math.sqrt(max(1, above + below)))
    return max(scores, key=abs)


def uneven_mean(a: Sequence[float], b: Sequence[float], threshold: float) -> Tail | None:
    """Whether b's mean is slower or faster, against a's, than the median of the pairs suggests.

    One slow sample is enough for that, so it is a reason to go on sampling and not a finding.
    """
    a, b = a[: len(b)], b[: len(a)]
    excess, allowed = sum(b) / sum(a) / median(map(truediv, b, a)), max(_UNEVEN, 1 + threshold)
    return "slower" if excess > allowed else "faster" if excess < 1 / allowed else None


def likely_tail(a: Sequence[float], b: Sequence[float], threshold: float) -> Tail | None:
    """A tail that both the counts and the means point to. It is enough to rule out "same"."""
    score, tail = tail_score(list(map(truediv, b, a))), uneven_mean(a, b, threshold)
    return tail if (score if tail == "slower" else -score) > HINT_OF_A_TAIL else None


def tail_of(a: Sequence[float], b: Sequence[float], threshold: float) -> Tail | None:
    """Whether b's slow samples are clearly slower or faster than a's. The samples are paired."""
    a, b = a[: len(b)], b[: len(a)]
    score = tail_score(list(map(truediv, b, a)))
    if abs(score) < _SURE_TAIL:
        return None
    light, heavy = map(sorted, (a, b) if score > 0 else (b, a))
    places = (len(a) * 9 // 10, len(a) * 99 // 100)
    matters = fmean(heavy) > (1 + threshold) * fmean(light) or any(
        heavy[place] > (1 + max(threshold, _HEAVIER)) * light[place] for place in places
    )
    return ("slower" if score > 0 else "faster") if matters else None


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
        return paired_outcome(median(self.ratios), interval, self._threshold)
