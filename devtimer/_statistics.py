"""One row's figures, in constant memory, and mergeable."""

from __future__ import annotations

import math


class Statistics:
    __slots__ = (
        "measured",
        "unmeasured",
        "total",
        "inner",
        "minimum",
        "maximum",
        "first",
        "host_total",
        "bad",
        "unverified",
        "skipped",
        "host_timed",
    )

    def __init__(self) -> None:
        self.measured = self.unmeasured = 0  # spans with and without a figure
        self.total = self.host_total = 0.0
        self.inner = 0.0  # the part of `total` spent in child spans
        self.minimum = self.maximum = self.first = math.nan
        self.bad = self.unverified = self.skipped = 0
        self.host_timed = 0  # device spans whose figure came from the host clock

    @property
    def count(self) -> int:
        return self.measured + self.unmeasured

    def add(self, seconds: list[float]) -> None:
        """Take a batch of figures, oldest first."""
        if seconds:
            self._extend(len(seconds), sum(seconds), min(seconds), max(seconds), seconds[0])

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


_SUMS = ("unmeasured", "inner", "host_total", "bad", "unverified", "skipped", "host_timed")
