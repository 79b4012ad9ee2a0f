"""What is known about one span."""

from __future__ import annotations

import enum
import math
from typing import Any

from .._text import duration
from .calibration import Calibration


class Verdict(str, enum.Enum):
    """How far a span's figure can be trusted."""

    OK = "ok"
    UNVERIFIED = "unverified"
    BAD = "bad"
    SKIPPED = "skipped"

    def __str__(self) -> str:
        return self.value


class Mark:
    """A marker and its bracket. The attributes are set by the lane, as it learns them."""

    __slots__ = (
        "marker",
        "role",
        "submitted",
        "unseen",
        "seen",
        "stamp",
        "epoch",
        "stretch",
        "due",
        "at",
        "busy",
        "caught_up",
    )

    marker: Any  # None once the lane has no more use for it
    role: Reading | bool  # the reading that it ends, True for a start, False for a checkpoint
    submitted: float
    unseen: float  # when it was last seen not done
    seen: float  # when it was first seen done; 0 until then
    stamp: float
    epoch: int  # marks of one epoch share a timeline
    stretch: int  # nothing cast doubt on the clock between marks of one stretch
    due: float  # starts only: the latest that it should run; infinite if the stream was busy
    at: float  # when it ran, on the host's clock
    busy: float  # the stream's running totals at that moment
    caught_up: float


class Reading:
    """One span's figures and verdict, filled in by its lane."""

    __slots__ = (
        "start",
        "end",
        "began",
        "ended",
        "device_elapsed",
        "elapsed",
        "verdict",
        "source",
        "cause",
        "fenced",
        "outer",
        "inner",
        "bound",
    )

    start: Mark
    end: Mark
    began: float  # host time, at the top of the block
    ended: float
    verdict: Verdict | None  # None while it can still change
    cause: str | None
    bound: str | None

    def __init__(self) -> None:
        self.device_elapsed = self.elapsed = math.nan
        self.verdict = self.cause = self.bound = None
        self.source = "none"
        self.fenced = False  # the host waited at both ends
        self.outer: Reading | None = None  # the enclosing reading on the same stream
        self.inner = 0.0  # the time of those that this one encloses

    def publish(self) -> None:
        """Called once, when the verdict can no longer change."""

    def conclude(self, verdict: Verdict, cause: str | None) -> None:
        if self.verdict is None:
            self.verdict, self.cause = verdict, cause
            self.publish()

    def condemn(self, cause: str, calibration: Calibration) -> None:
        """Mark it bad, and use the host's figure if the host saw both ends closely."""
        start, end, self.bound = self.start, self.end, None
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
        host_time = self.elapsed if self.source == "host" else self.ended - self.began
        return (
            f"{sentence} (this span: device {duration(self.device_elapsed)}, "
            f"host {duration(host_time)})."
        )
