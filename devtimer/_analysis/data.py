"""What a profile holds. It is plain data, and refers to none of the spans that made it."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from .._records import TraceEntry
from .._statistics import Added, Amount, Count, Seconds, Statistics, Unsaved, merged
from .kernels import Capture, Kernels
from .samples import Loader, Recompile, Samples
from .stalls import Stall
from .steps import Steps

Key = tuple[str, str]  # path, device
Rows = dict[Key, Statistics]


@dataclass
class Clock:
    """A device's clock, and its busiest stream, as they stood at the snapshot."""

    device: str
    adapter: str
    trusted: bool
    fault: str | None
    facts: dict[str, str]
    tick: Seconds
    covered: Seconds  # the seconds for which the stream was observed
    busy: Seconds  # the part of `covered` in which the stream had work queued
    caught_up: Seconds  # the part of `covered` in which the device had caught up with the host


@dataclass
class Memory:
    """The bytes that a framework had in use on a device."""

    device: str
    peak: Count
    steps: list[int]  # the numbers of some steps, from the second to about the last
    in_use: list[Count]  # at the end of each of those


@dataclass
class Run:
    """Where a process's time went, in seconds. The parts add up to `length`."""

    length: Seconds
    start_up: Seconds = 0.0  # before the first step, and that step too if its start is unknown
    first_step: Seconds = 0.0
    steps: Seconds = 0.0  # those of the history
    between: Seconds = 0.0  # after the first step and before the last, but in none of those
    after: Seconds = 0.0  # after the last step; without steps, all of the program's time
    devtimer: Seconds = 0.0  # devtimer's own work and its subscribers', which no other part has


@dataclass
class Process:
    """What one process measured."""

    rows: Rows
    rank: Count = 0
    environment: dict[str, str] = field(default_factory=dict)
    clocks: list[Clock] = field(default_factory=list)
    steps: Count = 0
    step_times: Statistics = field(default_factory=Statistics)
    still_running: Count = 0  # spans that had ended on the host but not on the device
    periodic: bool = False  # saved while the process ran, so later spans are missing
    cut_short: Added[bool] = False  # the process got SIGTERM, or it failed
    dropped: Added[Count] = 0  # records that subscribers never got, because too many were waiting
    # The names along each path in which some name has a slash. Other paths split at every slash.
    names: Added[dict[str, tuple[str, ...]]] = field(default_factory=dict)
    trace: Unsaved[list[TraceEntry]] = field(default_factory=list)
    epoch: Unsaved[float] = 0.0  # seconds since 1970 at perf_counter's zero
    roles: Added[dict[str, str]] = field(default_factory=dict)  # as in `_roles`, by path
    history: Added[Steps | None] = None
    samples: Added[Samples | None] = None  # None unless the monitor was on
    host_only: Added[bool] = False  # no accelerator that has an adapter was at work
    untimed_steps: Added[Count] = 0  # those that the budget left out
    counts: Added[dict[str, Amount]] = field(default_factory=dict)  # what the program counted
    memory: Added[list[Memory]] = field(default_factory=list)
    automatic: Added[bool] = False  # it has automatic phases
    unseen: Added[list[str]] = field(default_factory=list)  # those that were not found
    stalls: Added[list[Stall]] = field(default_factory=list)  # the last few, oldest first
    saved_at: Added[Seconds] = 0.0  # in seconds since 1970
    saves_every: Added[Seconds] = 0.0  # if set, it saves again within this time while it lives
    size: Added[Count] = 0  # how many ranks its job has at least, or 0 if that is unknown
    is_helper: Added[bool] = False  # it is a worker that shares its parent's rank
    run: Added[Run | None] = None
    # How many of `steps` are of another kind than the history's, by what ended them.
    other_steps: Added[dict[str, Count]] = field(default_factory=dict)
    active_at: Added[Seconds] = 0.0  # when the monitor last saw it progress or compute, since 1970
    died: Added[bool] = False  # `devtimer run` saw it end without a last save
    others: Added[Count] = 0  # how many more processes' figures have been added to this one's
    job_status: Added[int] = 0  # that of the command above it, which is negative for a signal
    saved_by: Added[str] = ""  # the machine and the process that wrote the file
    loaders: Added[list[Loader]] = field(default_factory=list)
    recompiles: Added[list[Recompile]] = field(default_factory=list)
    evened_steps: Added[Count] = 0  # those that were seen to finish only together with others
    step_function: Added[str] = ""  # the jitted function whose calls end the steps
    generated: Added[Amount] = 0  # tokens
    kernels: Added[Kernels | None] = None
    is_trace: Added[bool] = False  # all of it was read from a trace of torch's profiler
    capture: Added[Capture | None] = None
    # For each function that --step or --span named, why it is not timed, or else nothing.
    named: Added[dict[str, str]] = field(default_factory=dict)

    @property
    def has_figures(self) -> bool:
        is_sampled = self.samples and (self.samples.count or self.samples.blind)
        return bool(self.rows or self.history or self.counts or is_sampled)

    @property
    def is_empty(self) -> bool:
        return not (self.has_figures or self.stalls)


def names_of(processes: list[Process]) -> dict[str, tuple[str, ...]]:
    """`Process.names` for all of the processes together."""
    return {path: names for process in processes for path, names in process.names.items()}


def count_of(processes: list[Process]) -> int:
    return sum(1 + process.others for process in processes)


def steps_by_rank(processes: list[Process]) -> Counter[int]:
    """The steps of one rank's processes, such as the attempts of a restarted job, add up."""
    steps: Counter[int] = Counter()
    for process in processes:
        steps[process.rank] += process.steps
    return steps


def rows_by_rank(processes: list[Process]) -> dict[int, dict[str, Statistics]]:
    """Each rank's statistics by path, whatever the device."""
    parts: dict[int, dict[str, list[Statistics]]] = defaultdict(lambda: defaultdict(list))
    for process in processes:
        for (path, _), row in process.rows.items():
            parts[process.rank][path].append(row)
    return {
        rank: {path: each[0] if len(each) == 1 else merged(each) for path, each in rows.items()}
        for rank, rows in sorted(parts.items())
    }


def combined(processes: list[Process]) -> Rows:
    """One table for all processes. Ranks that each have their own GPU share a row, on "cuda:*"."""
    if len(processes) == 1:
        return processes[0].rows
    labels: dict[Key, set[str]] = defaultdict(set)
    several_in_one_process = set()
    for process in processes:
        seen = set()
        for path, device in process.rows:
            family = (path, device.rpartition(":")[0] or device)
            labels[family].add(device)
            if family in seen:
                several_in_one_process.add(family)
            seen.add(family)
    parts: dict[Key, list[Statistics]] = defaultdict(list)
    for process in processes:
        for (path, device), statistics in process.rows.items():
            family = (path, device.rpartition(":")[0] or device)
            shared = len(labels[family]) > 1 and family not in several_in_one_process
            parts[path, f"{family[1]}:*" if shared else device].append(statistics)
    return {key: merged(each) for key, each in parts.items()}
