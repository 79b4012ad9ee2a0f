"""Decides a benchmark's outcome from its paired samples.

A *bout* is the pairs of samples that one pair of processes gave. A process can be off by 10% or
more for its whole life, so no number of samples makes one bout sure. Each bout has one vote, and
a change must also stand out from the spread between the bouts.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from operator import truediv
from statistics import fmean, median, stdev
from typing import Any

from .._benchmarking.findings import UNKNOWN, GateFinding, qualified, unless_unchecked
from .._benchmarking.intervals import (
    HINT_OF_A_TAIL,
    Outcome,
    likely_tail,
    outcome_of,
    sign_interval,
    student_t,
    tail_of,
    tail_score,
    uneven_mean,
)

_ENOUGH_BOUTS = 5
_MOST_BOUTS = 16  # for a benchmark that still reads slower
_RISK = 0.005  # that chance alone makes the bouts stand out, each time that they are tested
_LEAD = 2  # the votes by which an outcome must lead all the others together
_CONFIDENCE = 0.975


def _stand_out(ratios: list[float]) -> bool:
    """Whether Student's test shows a change, given one ratio from each bout."""
    if len(ratios) < 2:
        return False
    logs = list(map(math.log, ratios))
    error = stdev(logs) / math.sqrt(len(logs))
    return abs(fmean(logs)) > student_t(_RISK, len(logs) - 1) * error


@dataclass
class Bout:
    old: list[float] = field(default_factory=list)
    new: list[float] = field(default_factory=list)
    summaries: list[dict[str, Any]] = field(default_factory=list)  # the old side's, then the new's

    @property
    def ratios(self) -> list[float]:
        return list(map(truediv, self.new, self.old))

    @property
    def median_ratio(self) -> float:
        return median(self.ratios)

    @property
    def mean_ratio(self) -> float:
        return fmean(self.new) / fmean(self.old)

    def hints_at_a_slower_tail(self, threshold: float) -> bool:
        return tail_score(self.ratios) > HINT_OF_A_TAIL and self.mean_ratio > 1 + threshold

    def may_have_a_slower_tail(self, threshold: float) -> bool:
        """Whether more samples could show a slowdown that the medians do not."""
        is_uneven = uneven_mean(self.old, self.new, threshold) == "slower"
        return is_uneven or self.hints_at_a_slower_tail(threshold)

    def vote(self, threshold: float) -> Outcome:
        ratio = self.median_ratio
        return (
            "slower"
            if self.hints_at_a_slower_tail(threshold)
            else outcome_of((ratio, ratio), threshold)
        )


@dataclass
class Evidence:
    name: str
    threshold: float
    bouts: list[Bout] = field(default_factory=list)

    def _pooled(self) -> Bout:
        return Bout(*([s for bout in self.bouts for s in getattr(bout, k)] for k in ("old", "new")))

    def _ratio(self) -> float:
        return median(bout.median_ratio for bout in self.bouts)

    def _mean_ratio(self) -> float:
        return median(bout.mean_ratio for bout in self.bouts)

    def _levelled(self) -> Bout:
        """All the pairs, without each process's own offset, which would look like a tail."""
        levelled = Bout()
        for bout in self.bouts:
            offset = bout.median_ratio
            levelled.old += bout.old
            levelled.new += [seconds / offset for seconds in bout.new]
        return levelled

    def _has_slower_mean(self) -> bool:
        """If about half of the calls are slow, the medians jump about and only the means agree."""
        means = [bout.mean_ratio for bout in self.bouts]
        uneven = sum(bool(uneven_mean(bout.old, bout.new, self.threshold)) for bout in self.bouts)
        is_beyond = self._mean_ratio() > 1 + self.threshold
        return 2 * uneven > len(means) and is_beyond and _stand_out(means)

    def _has_slower_tail(self) -> bool:
        """A mean that is slower mostly because the median is does not count."""
        levelled, limit = self._levelled(), 1 + self.threshold
        return (
            tail_of(levelled.old, levelled.new, self.threshold) == "slower"
            and self._mean_ratio() > limit
            and (self._ratio() <= limit or levelled.mean_ratio > limit)
        )

    def _standing(self) -> tuple[Outcome, int]:
        """The outcome that the evidence supports so far, and by how many votes it leads."""
        ((outcome, votes),) = Counter(b.vote(self.threshold) for b in self.bouts).most_common(1)
        lead, ratio = 2 * votes - len(self.bouts), self._ratio()
        interval = sign_interval(self._pooled().ratios, _CONFIDENCE) or UNKNOWN
        if outcome == "same":
            return outcome, lead
        is_shown = outcome == outcome_of(interval, 0) == outcome_of((ratio, ratio), self.threshold)
        is_shown = is_shown and _stand_out([bout.median_ratio for bout in self.bouts])
        if outcome == "slower" and not is_shown:
            is_shown = self._has_slower_tail() or self._has_slower_mean()
        return (outcome, lead) if is_shown and lead > 0 and self.bouts[1:] else ("inconclusive", 0)

    @property
    def is_settled(self) -> bool:
        """A first bout settles it only if it leaves a slowdown well short of the threshold."""
        threshold = self.threshold
        is_well_short = self._ratio() <= 1 + threshold / 2
        if len(self.bouts) == 1:
            (bout,) = self.bouts
            is_clear = bout.vote(threshold) == "same" and not bout.may_have_a_slower_tail(threshold)
            return is_clear and is_well_short
        limit = _ENOUGH_BOUTS if is_well_short else _MOST_BOUTS
        return len(self.bouts) >= limit or self._standing()[1] >= _LEAD

    def finding(self) -> GateFinding:
        (outcome, _), ratio, pooled = self._standing(), self._ratio(), self._pooled()
        low, high = sign_interval(pooled.ratios, _CONFIDENCE) or UNKNOWN
        ratios, reason = [bout.median_ratio for bout in self.bouts], None
        interval = (min(low, *ratios), max(high, *ratios))
        if outcome not in ("slower", "faster"):
            outcome = "same" if outcome_of(interval, self.threshold) == "same" else "inconclusive"
        levelled = self._levelled()
        if (
            outcome == "same"
            and likely_tail(levelled.old, levelled.new, self.threshold) == "slower"
        ):
            outcome = "inconclusive"
            reason = f"its tail may be slower, with {pooled.mean_ratio:.2f}x the old mean"
        if outcome == "inconclusive" and max(ratios) > (1 + self.threshold) ** 2 * min(ratios):
            reason = (
                f"its time differs from process to process: {len(ratios)} pairs of them gave "
                f"{min(ratios):.2f}x to {max(ratios):.2f}x"
            )
        if outcome == "slower" and ratio <= 1 + self.threshold:
            reason = (
                f"its median is no slower, but its mean is {self._mean_ratio():.2f}x the old one"
            )
        times = median(pooled.old), median(pooled.new)
        finding = GateFinding(self.name, outcome, self.threshold, *times, ratio, interval, reason)
        old, new = self.bouts[-1].summaries
        is_limited = bool(old["limited"] or new["limited"])
        finding = qualified(finding, is_limited, bool(old["untimed"]), bool(new["untimed"]))
        return unless_unchecked(finding, old["conditions"], new["conditions"])
