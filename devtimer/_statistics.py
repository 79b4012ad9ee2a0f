"""The statistics of one row of a profile. They take constant memory, and can be merged.

A *figure* is the time that was measured for one span, in seconds.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

# Bucket i holds the figures in (GROWTH**(i-1), GROWTH**i] seconds, so that its middle is within
# 0.75% of each. Saved files depend on this value.
GROWTH = 1.015
ZERO_BUCKET = -1400  # for every figure below about a nanosecond
LAST_BUCKET = 1400  # about 35 years
_PER_LOG = 1 / math.log(GROWTH)
_NOTHING = GROWTH**ZERO_BUCKET

# The attributes that a merge simply adds up.
SUMS = (
    "unmeasured",
    "squares",
    "inner",
    "nested",
    "host_total",
    "bad",
    "unverified",
    "skipped",
    "host_timed",
    "host_bound",
    "device_bound",
    "untimed",
    "estimated",
)


class Statistics:
    __slots__ = (
        *("measured", "total", "minimum", "maximum", "first", "buckets", "stand_ins", "ended"),
        *SUMS,
    )

    def __init__(self) -> None:
        self.measured = self.unmeasured = 0  # spans with and without a figure
        self.total = self.squares = self.host_total = 0.0
        self.inner = 0.0  # the part of `total` spent in child spans
        self.nested = 0.0  # the part of `total` in calls that ran inside another call of this row
        self.minimum = self.maximum = self.first = math.nan
        self.buckets: dict[int, int] = {}
        self.ended = 0.0  # when the last span ended, in seconds since 1970
        self.bad = self.unverified = self.skipped = 0
        self.host_timed = 0  # device spans whose figure came from the host clock
        self.host_bound = self.device_bound = 0
        self.untimed = 0  # spans that were only counted, because the budget left their step out
        self.estimated = 0.0  # their time, which is not in `total`
        # For each bucket, how many untimed spans its figures stand for, besides themselves.
        self.stand_ins: dict[int, int] = {}

    @property
    def count(self) -> int:
        return self.measured + self.unmeasured + self.untimed

    @property
    def mean(self) -> float:
        spans = self.measured + self.untimed
        return (self.total + self.estimated) / spans if self.measured else math.nan

    @property
    def net_total(self) -> float:
        """The total that is reported, in which time inside a recursion counts only once."""
        return max(0.0, self.total - self.nested) + self.estimated

    @property
    def net_share(self) -> float:
        """`net_total` as a share of `total`. It is 1 unless calls nest or go untimed."""
        return self.net_total / self.total if self.total else 1.0

    @property
    def net_self(self) -> float:
        """The time outside child spans. Untimed spans are taken to have as much as the others."""
        scale = 1 + self.estimated / self.total if self.total else 1.0
        return max(0.0, min((self.total - self.inner) * scale, self.net_total))

    @property
    def net_host_total(self) -> float:
        """The host's time, on the assumption that as much of it is nested as of `total`."""
        return self.host_total * self.net_share

    @property
    def unconfirmed(self) -> int:
        """How many figures came from the device's clock and could not be verified.

        `unverified` also counts the host-timed spans that are not bad, so those are taken off.
        """
        return max(0, self.unverified - max(0, self.host_timed - self.bad))

    @property
    def is_device_bound(self) -> bool:
        """Whether markers show that the device limited at least two thirds of the spans."""
        return self.device_bound * 3 >= self.measured * 2 > 0

    def add(self, seconds: list[float]) -> None:
        """Take a batch of figures, oldest first."""
        if not seconds:
            return
        ordered, buckets = sorted(seconds), self.buckets
        position, size = 0, len(ordered)
        ceil, log, so_far = math.ceil, math.log, buckets.get
        while position < size:  # one step for each bucket, not for each figure
            least = ordered[position]
            index = ceil(log(least) * _PER_LOG) if least > _NOTHING else ZERO_BUCKET
            following = bisect_right(ordered, GROWTH**index, position + 1)
            buckets[index] = so_far(index, 0) + following - position
            position = following
        self.squares += math.hypot(*ordered) ** 2
        self._extend(size, sum(ordered), ordered[0], ordered[-1], seconds[0])

    def stand_in(self, seconds: float, spans: int) -> None:
        """Let a figure that has been added stand for this many untimed spans as well."""
        index = math.ceil(math.log(seconds) * _PER_LOG) if seconds > _NOTHING else ZERO_BUCKET
        self.stand_ins[index] = self.stand_ins.get(index, 0) + spans

    def _extend(self, count: int, total: float, least: float, most: float, first: float) -> None:
        if self.measured:
            self.minimum, self.maximum = min(self.minimum, least), max(self.maximum, most)
        else:
            self.minimum, self.maximum, self.first = least, most, first
        self.measured += count
        self.total += total

    def merge(self, other: Statistics) -> None:
        if other.measured:
            self._extend(other.measured, other.total, other.minimum, other.maximum, other.first)
        for name in SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.ended = max(self.ended, other.ended)
        buckets, so_far = self.buckets, self.buckets.get
        for index, count in other.buckets.items():
            buckets[index] = so_far(index, 0) + count
        for index, count in other.stand_ins.items():
            self.stand_ins[index] = self.stand_ins.get(index, 0) + count

    def _middle(self, index: int) -> float:
        middle = 0.0 if index == ZERO_BUCKET else GROWTH ** (index - 0.5)
        return float(min(max(middle, self.minimum), self.maximum))

    def quantiles(self, *shares: float) -> list[float]:
        """Quantiles within 1% of NumPy's, which interpolate between neighbouring figures."""
        if not self.measured:
            return [math.nan] * len(shares)
        weights = (
            Counter(self.buckets) + Counter(self.stand_ins) if self.stand_ins else self.buckets
        )
        indices = sorted(weights)
        reached = list(accumulate(map(weights.__getitem__, indices)))

        def nth(rank: int) -> float:
            if not 0 < rank < reached[-1] - 1:
                return self.maximum if rank else self.minimum
            return self._middle(indices[bisect_right(reached, rank)])

        places = (divmod(share * (reached[-1] - 1), 1) for share in shares)
        return [nth(int(n)) * (1 - part) + nth(int(n) + 1) * part for n, part in places]

    def percentile_that_happened(self, share: float) -> float:
        """The figure at the nearest rank. An interpolated one may lie far from every figure."""
        rank = math.ceil(share * self.measured) - 1
        return self.quantiles(rank / max(1, self.measured - 1) if rank > 0 else 0.0)[0]

    def after_first(self) -> tuple[float, float]:
        """The mean without the first call, and that mean's variance."""
        if self.measured < 3:
            return (self.mean if self.measured else 0.0), 0.0
        count = self.measured - 1
        mean = (self.total - self.first) / count
        squares = self.squares - self.first**2 - count * mean**2
        return mean, max(0.0, squares) / (count - 1) / count


def merged(parts: Iterable[Statistics]) -> Statistics:
    whole = Statistics()
    for part in parts:
        whole.merge(part)
    return whole
