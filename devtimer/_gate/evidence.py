"""Decides a benchmark's outcome from its paired samples.

A *run* is the pairs of samples that one pair of processes gave. A process can be off by 10% or
more for its whole life, so no number of samples makes one run sure. Each run has one vote, and
a change must also stand out from the spread between the runs.
"""

from __future__ import annotations

from collections import Counter
from statistics import median

from .._benchmarking.findings import GateFinding, qualified
from .._benchmarking.intervals import Outcome, mean_ratio_interval, outcome_of
from .._benchmarking.pairs import Pairs
from .._benchmarking.rounds import LAST_RISK
from .side import Message

_ENOUGH_RUNS = 5
_MOST_IF_SLOWER = 16  # runs
_RISK = 0.005  # that chance alone makes the runs stand out, each time that they are tested
_LEAD = 2  # the votes by which an outcome must lead all the others together


def _stand_out(ratios: list[float]) -> bool:
    """Whether Student's test shows a change, given one ratio from each of two or more runs."""
    low, high = mean_ratio_interval(ratios, _RISK)
    return low > 1 or high < 1


def _hints_at_a_slower_tail(run: Pairs) -> bool:
    return run.tail.by_count == "slower" and run.mean_ratio > 1 + run.threshold


def may_hide_a_slowdown(run: Pairs) -> bool:
    """Whether more samples could show a slowdown that the medians do not."""
    return run.tail.by_mean == "slower" or _hints_at_a_slower_tail(run)


def _vote(run: Pairs) -> Outcome:
    if _hints_at_a_slower_tail(run):
        return "slower"
    return outcome_of((run.ratio, run.ratio), run.threshold)


class Evidence:
    """What one or more runs say about a benchmark."""

    def __init__(self, name: str, runs: list[Pairs], summaries: list[Message]) -> None:
        """`summaries` are what the old and the new side said at the end of the last run."""
        self.name, self.runs, self.summaries = name, runs, summaries
        self._threshold = threshold = runs[0].threshold
        self._ratios = [run.ratio for run in runs]
        self._ratio = median(self._ratios)
        self._mean_ratio = median(run.mean_ratio for run in runs)
        old = [seconds for run in runs for seconds in run.a]
        self._pooled = Pairs(old, [seconds for run in runs for seconds in run.b], threshold)
        # Without each process's own offset, which would look like a tail.
        levelled = [seconds / run.ratio for run in runs for seconds in run.b]
        self._levelled = Pairs(old, levelled, threshold)

    def _is_mean_slower(self) -> bool:
        """Whether slow samples raise the mean. One that only follows the median does not count."""
        allowed, runs = 1 + self._threshold, self.runs
        if self._mean_ratio <= allowed:
            return False
        is_from_the_tail = self._ratio <= allowed or self._levelled.mean_ratio > allowed
        if is_from_the_tail and self._levelled.tail.shown == "slower":
            return True
        # If about half of the calls are slow, the medians jump about and only the means agree.
        uneven = [run for run in runs if run.tail.by_mean]
        return 2 * len(uneven) > len(runs) and _stand_out([run.mean_ratio for run in runs])

    def _standing(self) -> tuple[Outcome, int]:
        """The outcome that the evidence supports so far, and by how many votes it leads."""
        ((outcome, votes),) = Counter(map(_vote, self.runs)).most_common(1)
        lead = 2 * votes - len(self.runs)
        if outcome == "same":
            return outcome, lead
        if lead <= 0 or len(self.runs) < 2:
            return "inconclusive", 0
        direction = outcome_of(self._pooled.interval(LAST_RISK), 0)
        by_size = outcome_of((self._ratio, self._ratio), self._threshold)
        is_shown = outcome == direction == by_size and _stand_out(self._ratios)
        if is_shown or (outcome == "slower" and self._is_mean_slower()):
            return outcome, lead
        return "inconclusive", 0

    @property
    def is_settled(self) -> bool:
        """One run never settles it, as a process that happens to be fast can hide a slowdown."""
        is_well_short = self._ratio <= 1 + self._threshold / 2
        most = _ENOUGH_RUNS if is_well_short else _MOST_IF_SLOWER
        return len(self.runs) >= most or self._standing()[1] >= _LEAD

    def finding(self) -> GateFinding:
        threshold, ratios, pooled = self._threshold, self._ratios, self._pooled
        low, high = pooled.interval(LAST_RISK)
        interval = (min(low, *ratios), max(high, *ratios))
        outcome, _ = self._standing()
        reason = None
        if outcome not in ("slower", "faster"):
            outcome = "same" if outcome_of(interval, threshold) == "same" else "inconclusive"
        if outcome == "same" and self._levelled.tail.likely == "slower":
            outcome = "inconclusive"
            reason = f"its tail may be slower, with {pooled.mean_ratio:.2f}x the old mean"
        if outcome == "inconclusive" and max(ratios) > (1 + threshold) ** 2 * min(ratios):
            reason = (
                f"its time differs from process to process: {len(ratios)} pairs of them gave "
                f"{min(ratios):.2f}x to {max(ratios):.2f}x"
            )
        if outcome == "slower" and self._ratio <= 1 + threshold:
            reason = f"its median is no slower, but its mean is {self._mean_ratio:.2f}x the old one"
        times = median(pooled.a), median(pooled.b)
        finding = GateFinding(self.name, outcome, threshold, *times, self._ratio, interval, reason)
        old, new = self.summaries
        is_limited = bool(old["limited"] or new["limited"])
        return qualified(finding, is_limited, [old["conditions"]], [new["conditions"]])
