"""A profile: plain data, apart from the spans that made it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from .._statistics import Statistics

Key = tuple[str, str]  # path, device


@dataclass
class Clock:
    """A device's clock, as it stood at the snapshot."""

    device: str
    adapter: str
    trusted: bool
    fault: str | None


@dataclass
class Process:
    """What one process measured."""

    rows: dict[Key, Statistics]
    clocks: list[Clock] = field(default_factory=list)
    still_running: int = 0


class Profile:
    """The statistics of every span up to a moment. Get one from `devtimer.snapshot()`."""

    def __init__(self, process: Process) -> None:
        self._process = process

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each path and device, ready for pandas. Times are seconds."""
        return [_as_dict(key, statistics) for key, statistics in self._process.rows.items()]


def _as_dict(key: Key, statistics: Statistics) -> dict[str, Any]:
    return {
        "path": key[0],
        "device": key[1],
        "count": statistics.count,
        "total": statistics.total,
        "self": max(0.0, statistics.total - statistics.inner),
        "mean": statistics.total / statistics.measured if statistics.measured else math.nan,
        "min": statistics.minimum,
        "max": statistics.maximum,
        "first": statistics.first,
        "host_total": statistics.host_total,
        "bad": statistics.bad,
        "unverified": statistics.unverified,
        "skipped": statistics.skipped,
    }
