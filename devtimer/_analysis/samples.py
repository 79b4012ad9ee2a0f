"""What the monitor saw in one process, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._statistics import Added, Amount, Count, Seconds


@dataclass
class Seen:
    """Each sample stands for the seconds since the one before. These are sums of such seconds."""

    seconds: Seconds = 0.0
    dry: Seconds = 0.0  # the device had next to no work queued
    sync: Seconds = 0.0  # the host was waiting for the device
    overlap: Seconds = 0.0  # the device had work, and the host was shown not to be waiting for it
    collective: Seconds = 0.0  # the host was inside a collective of torch.distributed

    def add(self, other: Seen) -> None:
        for name, seconds in vars(other).items():
            setattr(self, name, getattr(self, name) + seconds)


@dataclass
class SeenAt:
    """A line of the program."""

    file: str
    line: int
    function: str
    dry: Seconds
    sync: Seconds


@dataclass
class Samples:
    count: Count = 0
    squares: Amount = 0.0  # the sum of the squares of the samples' seconds
    late: Seconds = 0.0  # seconds of samples for which the monitor's thread woke late
    blind: Seconds = 0.0  # seconds in which it left a device that was in use alone
    why_blind: str = ""
    guessed_stream: bool = False  # no span named the stream, so the default one was watched
    by_path: dict[str, Seen] = field(default_factory=dict)  # by the innermost open span
    lines: list[SeenAt] = field(default_factory=list)
    waits_elsewhere: Added[bool] = False  # the host mostly waited for a stream that was not watched
    late_for_the_gil: Added[Seconds] = 0.0  # the part of `late` in which another thread held it
    importing: Added[Seconds] = 0.0  # in which a framework was imported, before any device worked
