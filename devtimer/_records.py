"""The plain records that recording hands to subscribers and to analysis."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from ._verdict import Verdict

HOST = "cpu"  # the label of the host clock, where a record or a row names its device
OUTSIDE = "(outside any span)"  # stands for a path, for the part of a step that no span covers
OVERFLOW = "(other)"  # names a row or a column that holds what found no room of its own
UNTIMED = "(not timed)"  # stands for a path, for time in untimed steps that no timed one explains
STEP = "(step)"  # stands for a path, for the whole step
# The parts of a step that belong to no span, each with the words that say where its time went.
NO_SPAN = {OUTSIDE: "outside any span", UNTIMED: "in spans that were not timed"}
RECURSIVE = " (recursive)"  # ends the name of a row that holds calls from many depths


def where(path: str) -> str:
    return NO_SPAN.get(path) or f"in {path!r}"


def item_by_name(record: Any, key: Any) -> Any:
    """A named tuple's `__getitem__` that takes a field's name too, as the dicts of rows do."""
    return getattr(record, key) if isinstance(key, str) else tuple.__getitem__(record, key)


class SpanRecord(NamedTuple):
    """One span, as `subscribe` delivers it. Times are seconds."""

    path: str
    device: str
    elapsed: float
    verdict: Verdict
    source: str
    host_elapsed: float
    step: int


class _StepFields(NamedTuple):
    step: int
    ms: dict[str, float]


class StepRecord(_StepFields):
    """One step. It unpacks to its number, and the milliseconds of each path in it.

    `elapsed` is the seconds from when the step before it finished until it did, on the host and
    the device both. It is NaN if the step has no known start or end. `counts` has what
    `devtimer.count` was given in the step. `timed` is false if the budget left the step out.
    """

    elapsed = math.nan
    timed = True
    counts: Mapping[str, float] = MappingProxyType({})

    @property
    def rates(self) -> dict[str, float]:
        """Each of `counts`, for each second. It is empty if the step has no length."""
        return {k: v / self.elapsed for k, v in self.counts.items()} if self.elapsed > 0 else {}

    @property
    def elapsed_ms(self) -> float:
        return self.elapsed * 1e3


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
