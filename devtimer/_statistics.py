"""The statistics of one row of a profile. They take constant memory, and can be merged.

A *figure* is the time that was measured for one span, in seconds.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import Annotated, TypeVar

# Bucket i holds the figures in (GROWTH**(i-1), GROWTH**i] seconds, so that its middle is within
# 0.75% of each. Saved files depend on this value.
GROWTH = 1.015
ZERO_BUCKET = -1400  # for every figure below about a nanosecond
LAST_BUCKET = 1400  # about 35 years
_PER_LOG = 1 / math.log(GROWTH)
_NOTHING = GROWTH**ZERO_BUCKET

# A profile's classes declare their saved fields with these. `_analysis/schema.py` reads the
# annotations, and gives each name the bounds that a file must keep to.
T = TypeVar("T")
Count = int
Seconds = float
Amount = float
Figure = float  # seconds, or NaN if there are none
Added = Annotated[T, "added"]  # a file may lack it
Unsaved = Annotated[T, "unsaved"]


class Statistics:
    measured: Unsaved[int]  # spans with a figure
    buckets: Unsaved[dict[int, int]]  # a file has this and the next as lists
    # For each bucket, how many untimed spans its figures stand for, besides themselves.
    stand_ins: Unsaved[dict[int, int]]
    total: Seconds
    minimum: Figure
    maximum: Figure
    first: Figure
    ended: Seconds  # when the last span ended, in seconds since 1970
    # A merge adds up the rest.
    unmeasured: Count
    squares: Amount
    inner: Seconds  # the part of `total` spent in child spans
    nested: Added[Seconds]  # the part of `total` in calls that ran inside another call of this row
    host_total: Seconds
    bad: Count
    unverified: Count
    skipped: Count
    host_timed: Count  # device spans whose figure came from the host clock
    host_bound: Count  # spans whose markers ran at once
    device_bound: Count  # spans whose markers sat behind queued work
    untimed: Added[Count]  # spans that were only counted, because the budget left their step out
    estimated: Added[Seconds]  # their time, which is not in `total`

    __slots__ = tuple(__annotations__)

    def __init__(self) -> None:
        self.measured, self.total, self.ended = 0, 0.0, 0.0
        self.buckets, self.stand_ins = {}, {}
        self.minimum = self.maximum = self.first = math.nan
        for name in _SUMS:
            setattr(self, name, 0)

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
        for name in _SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.ended = max(self.ended, other.ended)
        buckets, so_far = self.buckets, self.buckets.get
        for index, count in other.buckets.items():
            buckets[index] = so_far(index, 0) + count
        for index, count in other.stand_ins.items():
            self.stand_ins[index] = self.stand_ins.get(index, 0) + count

    def _weights(self) -> dict[int, int]:
        """How many spans each bucket stands for."""
        buckets = self.buckets
        return buckets | {i: buckets.get(i, 0) + spans for i, spans in self.stand_ins.items()}

    @property
    def effective_count(self) -> int:
        """How many figures of equal weight would say as much as these do. This is Kish's rule."""
        weights = self._weights()
        squares = sum(spans**2 / max(1, self.buckets.get(i, 0)) for i, spans in weights.items())
        return min(self.measured, round(sum(weights.values()) ** 2 / squares)) if squares else 0

    def _middle(self, index: int) -> float:
        middle = 0.0 if index == ZERO_BUCKET else GROWTH ** (index - 0.5)
        return float(min(max(middle, self.minimum), self.maximum))

    def quantiles(self, *shares: float) -> list[float]:
        """Quantiles within 1% of NumPy's, which interpolate between neighbouring figures."""
        if not self.measured:
            return [math.nan] * len(shares)
        weights = self._weights()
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
        spans = self.measured + sum(self.stand_ins.values())
        rank = max(0, math.ceil(share * spans) - 1)
        return self.quantiles(rank / max(1, spans - 1))[0]

    def after_first(self) -> tuple[float, float]:
        """The mean without the first call, and that mean's variance."""
        if self.measured < 3:
            return (self.mean if self.measured else 0.0), 0.0
        count = self.measured - 1
        mean = (self.total - self.first) / count
        squares = self.squares - self.first**2 - count * mean**2
        if self.estimated:
            mean = (self.total + self.estimated - self.first) / (count + self.untimed)
        return mean, max(0.0, squares) / (count - 1) / count


_SUMS = Statistics.__slots__[Statistics.__slots__.index("unmeasured") :]


def merged(parts: Iterable[Statistics]) -> Statistics:
    whole = Statistics()
    for part in parts:
        whole.merge(part)
    return whole
