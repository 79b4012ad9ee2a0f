"""What the monitor saw in one process, as plain data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from .._statistics import Added, Amount, Count, Seconds

# What a line may be doing, other than the program's own work.
COLLECTING, COMPILING, IMPORTING = "collecting", "compiling", "importing"
IN_COLLECTIVE, IN_DEVTIMER = "collective", "devtimer"
BESIDE_STEPS = "(beside the steps)"  # stands for a path, for all the time in no step
START_UP = "(start-up)"  # stands for a path, for the time up to the end of the first step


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
    """A line of the program, in one span and at one activity. Without a file, it is a library's."""

    file: str
    line: int
    function: str
    dry: Seconds = 0.0
    sync: Seconds = 0.0
    seconds: Added[Seconds] = 0.0  # with or without a device
    busy: Added[Seconds] = 0.0  # the device had work
    path: Added[str] = ""
    activity: Added[str] = ""
    callee: Added[str] = ""  # the library's function that the line called, for most of its time
    innermost: Added[str] = ""  # those further inside the library that took much of the time
    is_approximate: Added[bool] = False  # most of its time may be that of the Python near it


def joined_lines(lines: Iterable[SeenAt], by_span: bool = True) -> list[SeenAt]:
    """Add up those that are alike, and put the costliest first."""
    joined: dict[object, SeenAt] = {}
    named: dict[object, float] = {}  # the seconds with the same callee as the largest
    for line in sorted(lines, key=lambda line: -line.seconds):
        key: object = (line.file, line.line, line.function, by_span and (line.path, line.activity))
        if (total := joined.get(key)) is None:
            joined[key], named[key] = replace(line), line.seconds
            continue
        named[key] += line.seconds * (line.callee == total.callee)
        for name in "seconds", "dry", "sync", "busy":
            setattr(total, name, getattr(total, name) + getattr(line, name))
    for key, total in joined.items():
        if 2 * named[key] < total.seconds:
            total.callee = total.innermost = ""
    return sorted(joined.values(), key=lambda line: -line.seconds)


@dataclass
class Load:
    """How the watched thread and the machine were used. Processor time is summed over cores."""

    seconds: Seconds = 0.0  # that the other times were measured in
    ran: Seconds = 0.0  # the watched thread's processor time
    waited: Seconds = 0.0  # it was ready to run, and had no core
    process: Seconds = 0.0  # the processor time of all the program's threads
    machine: Seconds = 0.0  # that of all processes, on the cores that the thread may use
    rival: Seconds = 0.0  # that of the busiest other Python thread
    cores: Count = 0  # how many the thread may use
    machine_cores: Count = 0
    quota: Amount = 0.0  # in cores, or 0 if there is none
    switches: dict[str, Seconds] = field(default_factory=dict)  # for debugging, and how long on

    def plus(self, later: Load) -> Load:
        if not later.seconds:
            return self
        times = ("seconds", "ran", "waited", "process", "machine", "rival")
        switches = Counter(self.switches)
        switches.update(later.switches)
        sums = {name: getattr(self, name) + getattr(later, name) for name in times}
        return replace(later, **sums, switches=dict(switches))


@dataclass
class Samples:
    """`count`, `squares`, `late` and `by_path` cover only the samples that saw a device."""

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
    importing: Added[Seconds] = 0.0  # in which libraries were imported, with no device at work
    host_count: Added[Count] = 0  # of all samples
    host_seconds: Added[Seconds] = 0.0
    gil_held: Added[Seconds] = 0.0  # in which some thread kept the GIL when the monitor woke
    load: Added[Load | None] = None
    rival_lines: Added[list[SeenAt]] = field(default_factory=list)  # of the load's `rival`
    lines_beside_steps: Added[list[SeenAt]] = field(default_factory=list)  # if it has steps
    # For each of the host's paths, the functions that a polled device ran meanwhile.
    on_device: Added[dict[str, dict[str, Seconds]]] = field(default_factory=dict)
    called_in_loops: Added[dict[str, Seconds]] = field(default_factory=dict)  # before any step


@dataclass
class Recompile:
    """Those of one function, as called from one line."""

    function: str
    file: str
    line: int
    caller: str
    count: Count
    seconds: Seconds
    change: str  # what had changed before the last, in words, if that is known


@dataclass
class Loader:
    """The loaders of one data set. Its times are summed over their batches."""

    dataset: str  # the name of its class
    workers: Count
    is_iterable: bool = False  # so that its workers must divide it among themselves
    is_persistent: bool = False
    # What the training process saw.
    path: str = ""  # the row of most of its fetches in steps
    taken: Count = 0  # how many those were
    restarts: Count = 0  # epochs after the first, if it has workers
    restart_seconds: Seconds = 0.0  # of starting those, of their first wait, and of ending them
    # What the makers of the batches saw.
    made: Count = 0
    seconds: Seconds = 0.0
    computing: Seconds = 0.0
    waited: Seconds = 0.0  # for a core
    process: Seconds = 0.0  # the processor time of all of the workers' threads
    awaited: Seconds = 0.0  # the part of `seconds` for which the training process waited
    awaited_computing: Seconds = 0.0
    lines: list[SeenAt] = field(default_factory=list)  # their `seconds` are parts of `awaited`
