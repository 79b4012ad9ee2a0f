"""Profiles as files. docs/files.md describes the format."""

from __future__ import annotations

import contextlib
import math
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from .. import _files
from .._roles import PEERS
from .._statistics import LAST_BUCKET, SUMS, ZERO_BUCKET, Statistics
from .data import Clock, Memory, Process, Run
from .roles import roles_of
from .samples import Samples
from .stalls import Stall
from .stored_history import Amount, Count, Seconds, StoredSteps, check_samples

KIND = "profile"
_HISTORY_VALUES = 12_000_000  # in the windows of all of a file's processes; about 64 MB


class _Figures(Struct, kw_only=True):
    total: Seconds
    minimum: Seconds | None
    maximum: Seconds | None
    first: Seconds | None
    ended: Seconds
    buckets: list[Annotated[int, Meta(ge=ZERO_BUCKET, le=LAST_BUCKET)]]
    counts: list[Count]
    unmeasured: Count
    squares: Annotated[float, Meta(ge=0)]
    inner: Seconds
    nested: Seconds = 0.0
    host_total: Seconds
    bad: Count
    unverified: Count
    skipped: Count
    host_timed: Count
    host_bound: Count
    device_bound: Count
    untimed: Count = 0
    estimated: Seconds = 0.0

    def __post_init__(self) -> None:
        if not len(self.counts) == len(self.buckets) == len(set(self.buckets)):
            raise ValueError("buckets and counts do not pair up")
        if any(self.counts) and None in (self.minimum, self.maximum, self.first):
            raise ValueError("a row with figures lacks its minimum, maximum or first")
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError(f"the minimum, {self.minimum}, is above the maximum, {self.maximum}")
        for name in "total", "minimum", "maximum", "first":
            _files.check_seconds(f"`{name}`", getattr(self, name))


class _Row(_Figures):
    path: Annotated[str, Meta(min_length=1)]
    device: str


class _Process(Struct):
    rank: Count
    environment: dict[str, str]
    periodic: bool
    still_running: Count
    clocks: list[Clock]
    steps: Count
    step_times: _Figures
    rows: list[_Row]
    cut_short: bool = False
    dropped: Count = 0
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    host_only: bool = False
    history: StoredSteps | None = None
    samples: Samples | None = None
    untimed_steps: Count = 0
    counts: dict[str, Amount] = field(default_factory=dict)
    memory: list[Memory] = field(default_factory=list)
    automatic: bool = False
    unseen: list[str] = field(default_factory=list)
    stalls: list[Stall] = field(default_factory=list)
    saved_at: Seconds = 0.0
    saves_every: Seconds = 0.0
    size: Count = 0
    is_helper: bool = False
    run: Run | None = None
    other_steps: dict[str, Count] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.samples:
            check_samples(self.samples)
        for memory in self.memory:
            if len(memory.steps) != len(memory.in_use):
                raise ValueError("the memory's `steps` and `in_use` differ in length")
            for size in memory.peak, *memory.in_use:
                _files.check_amount("a size of memory", size)
        for stall in self.stalls:
            _files.check_seconds("a stall's time", stall.began, stall.seconds)
        if len({(row.path, row.device) for row in self.rows}) < len(self.rows):
            raise ValueError("a path and device have two rows")
        for clock in self.clocks:
            for name in "tick", "covered", "busy", "caught_up":
                _files.check_seconds(f"a clock's `{name}`", getattr(clock, name))
        for path, names in self.names.items():
            if "/".join(names) != path or not all(names):
                raise ValueError(f"the names given for {path!r:.80} do not join to make that path")


class _File(Struct):
    processes: list[_Process]


_COPIED = ("total", "minimum", "maximum", "first", "ended", *SUMS)
# These fields are written only when they are not zero, false or empty.
_OPTIONAL_OF_PROCESS = (
    *("cut_short", "dropped", "names", "roles", "host_only", "samples", "untimed_steps", "counts"),
    *("memory", "automatic", "unseen", "stalls", "saved_at", "saves_every", "size", "is_helper"),
    *("run", "other_steps"),
)
_OPTIONAL = frozenset({"nested", "untimed", "estimated", *_OPTIONAL_OF_PROCESS})
_OF_PROCESS = (
    *("rank", "environment", "periodic", "still_running", "clocks", "steps"),
    *_OPTIONAL_OF_PROCESS,
)


def _fields(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    values = ((name, getattr(source, name)) for name in names)
    return {name: value for name, value in values if value or name not in _OPTIONAL}


def _stored(statistics: Statistics) -> dict[str, Any]:
    indices = sorted(statistics.buckets)
    histogram = {"buckets": indices, "counts": [statistics.buckets[i] for i in indices]}
    return _fields(statistics, _COPIED) | histogram


def _restored(figures: _Figures) -> Statistics:
    statistics = Statistics()
    for name, value in _fields(figures, _COPIED).items():
        setattr(statistics, name, math.nan if value is None else value)
    statistics.buckets = dict(zip(figures.buckets, figures.counts, strict=True))
    statistics.measured = sum(figures.counts)
    return statistics


def _history(process: Process, values: int) -> dict[str, Any]:
    if process.history is None:
        return {}
    waits = [path for path, role in roles_of([process]).items() if role == PEERS]
    return {"history": StoredSteps.of(process.history.narrowed(values, keep=waits))}


def encode(processes: list[Process], history_values: int = _HISTORY_VALUES) -> bytes:
    """If the histories have more values than this together, their lightest paths share a column."""
    stored = [
        _fields(process, _OF_PROCESS)
        | _history(process, history_values // len(processes))
        | {
            "step_times": _stored(process.step_times),
            "rows": [
                {"path": path, "device": device} | _stored(statistics)
                for (path, device), statistics in process.rows.items()
            ],
        }
        for process in processes
    ]
    return _files.encode(KIND, processes=stored)


def save(processes: list[Process], path: _files.PathLike) -> None:
    data = encode(processes)
    if len(data) > _files.MOST_BYTES:
        raise ValueError(f"{path} would be too large to load again; save ranks to separate files")
    _files.write(path, data)


def processes_in(document: _files.Document, origin: _files.PathLike) -> list[Process]:
    return [
        Process(
            rows={(row.path, row.device): _restored(row) for row in stored.rows},
            step_times=_restored(stored.step_times),
            history=stored.history.restored() if stored.history else None,
            **_fields(stored, _OF_PROCESS),
        )
        for stored in _files.content(document, KIND, _File, origin).processes
    ]


def load(path: _files.PathLike) -> list[Process]:
    return processes_in(_files.read(path), path)


def load_without_histograms(path: _files.PathLike) -> list[Process]:
    """This is over twice as quick to load and merge. The rows' percentiles then mean nothing."""
    document = _files.read(path)
    with contextlib.suppress(KeyError, TypeError):  # the check below names whatever is damaged
        for row in (row for process in document["processes"] for row in process["rows"]):
            row["counts"] = [sum(row["counts"])] * bool(row["buckets"])
            row["buckets"] = row["buckets"][:1]
    return processes_in(document, path)
