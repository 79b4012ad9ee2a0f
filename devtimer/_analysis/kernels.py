"""What a trace of torch's profiler shows, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._statistics import Count, Seconds
from .samples import SeenAt


@dataclass
class Costly:
    """An operator or a kernel."""

    name: str
    seconds: Seconds = 0.0
    count: Count = 0
    place: str = ""  # the module or the function that most of its time came from


@dataclass
class Kernels:
    """Without a device, all the device's times are zero, and the operators are the host's."""

    device: str
    steps: Count  # 0 if the trace marks none, and so counts as one
    seconds: Seconds  # of those steps
    operators: list[Costly]  # costliest first, like the next
    kernels: list[Costly]
    kernel_seconds: Seconds = 0.0  # of all, also those that the list leaves out
    # From the device's first activity to its last. Each kind hides those after it.
    active: Seconds = 0.0
    arithmetic: Seconds = 0.0
    communication: Seconds = 0.0
    copies: Seconds = 0.0
    launches: Count = 0
    median_kernel: Seconds = 0.0
    # Parts of the steps.
    dry: Seconds = 0.0
    between_kernels: Seconds = 0.0  # the part of `dry` in short gaps
    long_gaps: list[SeenAt] = field(default_factory=list)  # the rest, by path and function
    sync: Seconds = 0.0
    unexplained: Seconds = 0.0  # work had been launched, and none ran


@dataclass
class Capture:
    """What became of `--kernels` in one process. The lists hold the lengths of steps."""

    fault: str = ""  # why there is no trace
    file: str = ""
    before: list[Seconds] = field(default_factory=list)
    during: list[Seconds] = field(default_factory=list)
    after: list[Seconds] = field(default_factory=list)
