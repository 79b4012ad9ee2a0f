"""What is known about one span."""

from __future__ import annotations

import math
from typing import Any, TypeVar

from .._text import duration
from .._verdict import Verdict as Verdict
from .calibration import Calibration

R = TypeVar("R", bound="Reading")
_NAN = math.nan


class Mark:
    """A marker and its bracket: a span's start, a span's end, or a checkpoint.

    Marks have no __init__, whose call would be a tenth of a span's cost. The lane and the judge
    set the attributes as they learn them.
    """

    __slots__ = (
        "marker",
        "start",
        "due",
        "submitted",
        "missed",
        "seen",
        "stamp",
        "at",
        "busy",
        "caught_up",
    )

    start: Any  # on an end, the span's start; else None
    due: Any  # on a start, the latest that it should run, infinite if busy; on a checkpoint None
    marker: Any  # None once the judge has no more use for it
    submitted: float
    missed: float  # when a poll last found it, or one before it, not done
    seen: float  # when it was first seen done; 0 until then
    stamp: float
    at: float  # when it ran, on the host's clock
    busy: float  # the stream's running totals at that moment
    caught_up: float

    @property
    def unseen(self) -> float:
        """The latest that it is known not to have been done."""
        return max(self.missed, self.submitted)


class Reading(Mark):
    """A span's figures and verdict, and the mark at its end. Make one with `blank`.

    Start marks are of this class too, with its own attributes unset: Python's attribute caches
    hold one class, and a loop over two takes half as long again.
    """

    __slots__ = (
        "began",
        "device_elapsed",
        "elapsed",
        "verdict",
        "source",
        "cause",
        "fenced",
        "outer",
        "inner",
        "bound",
        "ticket",
        "run",
    )

    began: float  # the host's time at the top of the block; `submitted` is that at the bottom
    device_elapsed: float
    elapsed: float
    verdict: Verdict | None  # None while it can still change
    source: str
    cause: str | None
    fenced: bool  # the host waited at both ends
    outer: Reading | None  # the enclosing reading on the same stream
    inner: float  # the time of those that this one encloses
    bound: str | None
    # For `publish`. They are here so that one call blanks all.
    ticket: Any  # set if anything was listening when the span ended
    run: Any  # the generator's call that it is one resumption of, if any

    def blank(self: R) -> R:
        self.device_elapsed = self.elapsed = _NAN
        self.seen = self.inner = 0.0
        self.marker = self.start = self.verdict = self.cause = self.outer = self.bound = None
        self.ticket = self.run = None
        self.source = "none"
        self.fenced = False
        return self

    @property
    def host_elapsed(self) -> float:
        return self.submitted - self.began

    @staticmethod
    def publish(readings: list[Any]) -> None:
        """Called once for each reading, when its verdict can no longer change."""

    def conclude(self, verdict: Verdict, cause: str | None) -> None:
        if self.verdict is None:
            self.verdict, self.cause = verdict, cause
            self.publish([self])

    def condemn(self, cause: str, calibration: Calibration) -> None:
        """Mark it bad, and use the host's figure if the host saw both ends closely."""
        start, end, self.bound = self.start, self, None
        if start.due < math.inf:
            began, doubt = start.submitted + calibration.trip, 0.0
        else:
            began, doubt = start.seen, start.seen - start.unseen
        seconds = max(0.0, end.seen - began)
        if self.fenced or doubt + end.seen - end.unseen <= calibration.spin + 0.025 * seconds:
            self.elapsed, self.source = seconds, "host"
        else:
            self.elapsed, self.source = math.nan, "none"
        self.conclude(Verdict.BAD, cause)

    def reason(self) -> str | None:
        if self.verdict is Verdict.OK:
            return None
        cause = self.cause or (
            "nothing contradicts the reading, but nothing has confirmed it yet"
            if self.source == "device"
            else "the span's end has not been seen, and the runtime may not be polled just now"
        )
        sentence = cause[0].upper() + cause[1:]
        if self.verdict is Verdict.SKIPPED:
            return sentence + "."
        host_time = self.elapsed if self.source == "host" else self.host_elapsed
        return (
            f"{sentence} (this span: device {duration(self.device_elapsed)}, "
            f"host {duration(host_time)})."
        )
