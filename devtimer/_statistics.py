"""One row's figures, in constant memory, and mergeable."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

# Bucket i holds the figures in (GROWTH**(i-1), GROWTH**i] seconds, so that its middle is within
# 0.75% of each. Saved files depend on this value.
GROWTH = 1.015
ZERO_BUCKET, LAST_BUCKET = -1400, 1400  # below a nanosecond; 35 years
_PER_LOG = 1 / math.log(GROWTH)
_NOTHING = GROWTH**ZERO_BUCKET

SUMS = (
    "unmeasured",
    "squares",
    "inner",
    "host_total",
    "bad",
    "unverified",
    "skipped",
    "host_timed",
    "host_bound",
    "device_bound",
)


class Statistics:
    __slots__ = ("measured", "total", "minimum", "maximum", "first", "buckets", "ended", *SUMS)

    def __init__(self) -> None:
        self.measured = self.unmeasured = 0  # spans with and without a figure
        self.total = self.squares = self.host_total = 0.0
        self.inner = 0.0  # the part of `total` spent in child spans
        self.minimum = self.maximum = self.first = math.nan
        self.buckets: dict[int, int] = {}
        self.ended = 0.0  # when the last span ended, in seconds since 1970
        self.bad = self.unverified = self.skipped = 0
        self.host_timed = 0  # device spans whose figure came from the host clock
        self.host_bound = self.device_bound = 0

    @property
    def count(self) -> int:
        return self.measured + self.unmeasured

    @property
    def mean(self) -> float:
        return self.total / self.measured if self.measured else math.nan

    @property
    def unconfirmed(self) -> int:
        """Unverified device readings. Host-timed spans that are not bad have no such reading."""
        return max(0, self.unverified - max(0, self.host_timed - self.bad))

    @property
    def bound(self) -> str | None:
        """What two thirds of the spans were limited by, if they agree."""
        if self.device_bound * 3 >= self.measured * 2 > 0:
            return "device"
        return "host" if self.host_bound * 3 >= self.measured * 2 > 0 else None

    def add(self, seconds: list[float]) -> None:
        """Take a batch of figures, oldest first."""
        if not seconds:
            return
        ordered, buckets = sorted(seconds), self.buckets
        position, size = 0, len(ordered)
        while position < size:  # a bucket at a time, which is far fewer steps than a figure
            least = ordered[position]
            index = math.ceil(math.log(least) * _PER_LOG) if least > _NOTHING else ZERO_BUCKET
            following = bisect_right(ordered, GROWTH**index, position + 1)
            buckets[index] = buckets.get(index, 0) + following - position
            position = following
        self.squares += math.hypot(*ordered) ** 2
        self._extend(size, sum(ordered), ordered[0], ordered[-1], seconds[0])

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

    def _middle(self, index: int) -> float:
        middle = 0.0 if index == ZERO_BUCKET else GROWTH ** (index - 0.5)
        return float(min(max(middle, self.minimum), self.maximum))

    def quantiles(self, *shares: float) -> list[float]:
        """Within 1% of NumPy's, which interpolates between neighbouring figures."""
        if not self.measured:
            return [math.nan] * len(shares)
        indices = sorted(self.buckets)
        reached = list(accumulate(map(self.buckets.__getitem__, indices)))

        def nth(rank: int) -> float:
            if not 0 < rank < reached[-1] - 1:
                return self.maximum if rank else self.minimum
            return self._middle(indices[bisect_right(reached, rank)])

        places = (divmod(share * (reached[-1] - 1), 1) for share in shares)
        return [nth(int(n)) * (1 - part) + nth(int(n) + 1) * part for n, part in places]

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
