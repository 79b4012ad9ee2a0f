"""The plain records that recording hands to subscribers and to analysis."""

from typing import NamedTuple

from ._verdict import Verdict

HOST = "cpu"  # the label of the host clock, where a record or a row names its device
RECURSIVE = " (recursive)"  # ends the name of a row that holds calls from many depths


class SpanRecord(NamedTuple):
    """One span, as `subscribe` delivers it. Times are seconds."""

    path: str
    device: str
    elapsed: float
    verdict: Verdict
    source: str
    host_elapsed: float
    step: int


class StepRecord(NamedTuple):
    """One step: its number, and the milliseconds of each path in it."""

    step: int
    ms: dict[str, float]


class TraceEntry(NamedTuple):
    """One span, as a trace draws it. Moments are readings of `perf_counter`."""

    path: str
    device: str
    name: str
    thread: str
    step: int
    began: float
    ended: float
    elapsed: float
    verdict: Verdict
    source: str
    stream: int
    on_device: tuple[float, float] | None  # when the device began and ended it, if that is known
