"""The record of one step, which the history, subscribers and the budget all take."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

from .._log.events import Interval


class Division:
    """Seconds by path. Each second belongs to one path, and not also to that path's parents."""

    __slots__ = ("cost", "host", "outlasting", "elsewhere", "overlapping")

    def __init__(self) -> None:
        self.cost: dict[str, float] = defaultdict(float)  # by how much it put off the step's end
        self.host: dict[str, float] = defaultdict(float)
        # The host's time that overlapped a backlog, in host spans that went on after the backlog.
        self.outlasting: dict[str, float] = defaultdict(float)
        self.elsewhere: dict[str, float] = defaultdict(float)  # readings on other streams
        self.overlapping: set[str] = set()  # the host spans that ran beside a backlog

    def on_own_clock(self) -> dict[str, float]:
        """Each path's time on its own clock, whether or not other work hid it."""
        return self.cost | {path: self.host[path] for path in self.overlapping} | self.elsewhere

    def add(self, other: Division, path: str, weight: float) -> None:
        """Add one of the other's paths, so many times."""
        for part in "cost", "host", "outlasting", "elsewhere":
            if path in getattr(other, part):
                getattr(self, part)[path] += weight * getattr(other, part)[path]
        self.overlapping |= other.overlapping & {path}


class Step:
    __slots__ = (
        *("number", "place", "began", "ended", "source", "has_start", "is_timed"),
        *("group", "intervals", "_sums", "counts", "awaited", "compiles"),
        *("division", "before", "seconds", "is_behind", "is_finished"),
    )

    def __init__(self, number: int, began: float, has_start: bool) -> None:
        self.number = number  # the program's
        self.place = 0  # how many steps came before it
        self.began, self.ended = began, math.inf  # both on the host
        self.source = ""
        self.has_start = has_start
        self.is_timed = True
        self.group: int | None = None  # of the budget's, if that has several steps
        self.intervals: list[Interval] = []  # those that began in it, and are not in the sums
        self._sums: dict[tuple[str, str], float] = {}
        self.counts: dict[str, float] = {}
        self.awaited = 0  # how many of its counts are still on a device
        self.compiles = 0
        # These are known once the device has finished it.
        self.division = Division()
        self.before = 0.0  # the program's seconds from the start of the run
        self.seconds = math.nan
        self.is_behind = False  # the device ended it over a whole step after the host
        self.is_finished = False

    @property
    def elapsed(self) -> float:
        return self.seconds if self.has_start else math.nan

    @property
    def has_spans(self) -> bool:
        return bool(self.intervals or self._sums)

    def forget_spans(self) -> None:
        self.intervals, self._sums = [], {}

    def sum_final_intervals(self) -> None:
        """This keeps a step without end in bounded memory."""
        self._sums, self.intervals = self._summed()

    def _summed(self) -> tuple[dict[tuple[str, str], float], list[Interval]]:
        sums, waiting = self._sums.copy(), []
        for interval in self.intervals:
            row = interval.row
            if not interval.is_final:
                waiting.append(interval)
            elif row is not None and interval.is_timed and not row.is_inner:
                key = (row.path, row.device)
                sums[key] = sums.get(key, 0.0) + interval.seconds
        return sums, waiting

    def milliseconds(self) -> dict[str, float]:
        """A path that lacks one of its figures is left out, since its sum would be wrong."""
        sums, waiting = self._summed()
        lacking = {
            (each.row.path, each.row.device)
            for each in waiting
            if each.row and not each.is_running()
        }
        devices = Counter(path for path, _ in {*sums, *lacking})
        return {
            f"{path}@{device}" if devices[path] > 1 else path: seconds * 1e3
            for (path, device), seconds in sums.items()
            if not (math.isnan(seconds) or (path, device) in lacking)
        }
