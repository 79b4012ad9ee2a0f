"""What the paired samples of two functions say about their medians and their tails."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from operator import truediv
from statistics import fmean, median
from typing import Literal, NamedTuple

from .intervals import UNKNOWN, LowAndHigh, Outcome, outcome_of, sign_interval

Tail = Literal["faster", "slower"]

_FAR = (1.1, 1.5, 2.5, 6.0)  # factors by which a pair's ratio may stand off from the median ratio
_HINT = 2.0  # standard deviations that justify more samples
_SURE = 3.3  # standard deviations; chance reaches it in under 1% of comparisons
_HEAVIER = 0.25  # the least difference between two high percentiles that is worth a word
_UNEVEN = 1.1  # the factor by which the ratio of the means may stand off from the median ratio


class TailSigns(NamedTuple):
    """Which way each sign says that b's slow samples differ from a's.

    One of the first two justifies more samples, and the two together rule out "same".
    """

    by_count: Tail | None = None  # more pairs lie far to one side of the median than to the other
    by_mean: Tail | None = None  # the means disagree with the medians, as one stall can make them
    shown: Tail | None = None  # the counts are beyond chance, and the difference matters

    @property
    def likely(self) -> Tail | None:
        return self.by_count if self.by_count == self.by_mean else None


class Pairs:
    """The samples of a and b, from the rounds that both took part in. A ratio is b's over a's."""

    def __init__(
        self, a: Sequence[float], b: Sequence[float], threshold: float, same_batch: bool = True
    ) -> None:
        self.a, self.b, self.threshold = a[: len(b)], b[: len(a)], threshold
        self._same_batch = same_batch
        self.ratios: list[float] = list(map(truediv, b, a))
        self.ratio = median(self.ratios)
        self.mean_ratio = sum(self.b) / sum(self.a)

    def interval(self, risk: float) -> LowAndHigh:
        """An interval that misses the true median ratio with at most this chance."""
        return sign_interval(self.ratios, 1 - risk) or UNKNOWN

    def outcome(self, interval: LowAndHigh) -> Outcome:
        """Pairing cancels whatever slows both functions. "faster" and "slower" therefore need only
        an interval that leaves out 1, and a median ratio beyond the threshold.
        """
        direction = outcome_of(interval, 0.0)
        if direction == outcome_of((self.ratio, self.ratio), self.threshold) != "same":
            return direction
        return outcome_of(interval, self.threshold)

    def settled_outcome(self, risk: float) -> Outcome:
        """An outcome that holds for the whole interval, and that the tails leave in no doubt."""
        outcome = outcome_of(self.interval(risk), self.threshold)
        if outcome == "same":
            is_in_doubt = bool(self.tail.by_count or self.tail.by_mean)
        else:
            is_in_doubt = self.mean_ratio < 1 if outcome == "slower" else self.mean_ratio > 1
        return "inconclusive" if is_in_doubt else outcome

    @cached_property
    def tail(self) -> TailSigns:
        if not self._same_batch:  # the larger batch averages more of its slow calls away
            return TailSigns()
        score = max(map(self._tail_score, _FAR), key=abs)
        direction: Tail = "slower" if score > 0 else "faster"
        excess = self.mean_ratio / self.ratio
        is_uneven = max(excess, 1 / excess) > max(_UNEVEN, 1 + self.threshold)
        by_mean: Tail = "slower" if excess > 1 else "faster"
        return TailSigns(
            by_count=direction if abs(score) > _HINT else None,
            by_mean=by_mean if is_uneven else None,
            shown=direction if abs(score) >= _SURE and self._tail_matters(direction) else None,
        )

    def _tail_score(self, factor: float) -> float:
        """By how many standard deviations the pairs far above the median outnumber those far below.

        Whatever disturbs the machine is as likely to fall on one of a pair as on the other. So for
        equal functions the two counts differ only as a coin's heads and tails do.
        """
        above = sum(ratio > self.ratio * factor for ratio in self.ratios)
        below = sum(ratio < self.ratio / factor for ratio in self.ratios)
        return (above - below) / math.sqrt(max(1, above + below))

    def _tail_matters(self, direction: Tail) -> bool:
        light, heavy = map(sorted, (self.a, self.b) if direction == "slower" else (self.b, self.a))
        places = (len(light) * 9 // 10, len(light) * 99 // 100)
        return fmean(heavy) > (1 + self.threshold) * fmean(light) or any(
            heavy[place] > (1 + max(self.threshold, _HEAVIER)) * light[place] for place in places
        )
