"""What is known about one span on a device."""

from __future__ import annotations

import math
from typing import Any

from .._errors import describe
from .._text import duration
from .._verdict import Verdict
from .calibration import Calibration

_NAN = math.nan

# The kinds of mark.
START, END, CROSS_CHECK = "start", "end", "cross-check"


class Mark:
    """A marker, and its bracket: the two host times between which the marker ran.

    A mark has no __init__, to save a call in every span. The lane writes the first group of
    attributes, and the judge the second.
    """

    __slots__ = (
        *("kind", "marker", "start", "due", "submitted", "missed", "seen"),
        *("stamp", "at", "busy", "caught_up", "error", "crossing"),
    )

    kind: str
    marker: Any  # None once the judge has no more use for it
    start: Any  # an END has the mark at its span's start
    due: float  # a START has the latest time at which it should run, if its stream was idle
    submitted: float  # just before it was recorded
    missed: float  # when a poll last found it, or an earlier marker, not done
    seen: float  # when a poll first found it done; 0 until then

    stamp: float  # when it ran, on the device's clock
    at: float  # when it ran, on the host's clock
    busy: float  # this and the next are the stream's running totals at that moment
    caught_up: float
    crossing: Any  # only a START has this: the counter's first wrap during its span
    error: Exception | None  # what the runtime raised about it, until a read raises that

    @property
    def unseen(self) -> float:
        """The latest time at which the marker is known not to have been done."""
        return max(self.missed, self.submitted)


class Pause:
    """The time that devtimer itself took inside a span, on each clock."""

    __slots__ = ("on_device", "on_host")

    def __init__(self) -> None:
        self.on_device = self.on_host = 0.0


class Reading(Mark):
    """A span's figures and verdict, and the mark at its end. Make one with `Reading().blank()`.

    A reading is final once it has a verdict. Whoever concludes it writes the verdict last, so
    other threads may read a final one without a lock.

    The marks at spans' starts are of this class too, with these attributes unset. Python's
    attribute caches hold one class each, so a loop over two classes would be slower.
    """

    __slots__ = (
        *("began", "outer", "pause", "paused", "fenced", "untimed", "row"),
        *("device_elapsed", "elapsed", "source", "inner", "bound", "cause", "verdict"),
        "miss",
    )

    # These are written while the span is open.
    began: float  # the host's time at the top of the block; `submitted` is that at the bottom
    outer: Reading | None  # the reading that encloses it on the same stream
    pause: Pause | None  # what to leave out of its figure
    paused: list[Pause]  # only the reading of a pause has this: the pauses that it adds to
    fenced: bool  # the host waited for the stream at both ends
    untimed: float  # only with drain=True: how long the device stayed busy after its end
    miss: str | None  # why it may have missed the span's work, so that it cannot be ok
    row: Any  # where it is counted, for a hang's report; the judge never looks at this

    # These are written by the judge.
    device_elapsed: float
    elapsed: float
    source: str  # "device", "host", or "none" while there is no figure
    inner: float  # the time of the readings that it encloses
    bound: str | None
    cause: str | None
    verdict: Verdict | None

    def blank(self) -> Reading:
        self.kind = END
        self.device_elapsed = self.elapsed = _NAN
        self.seen = self.inner = 0.0
        self.marker = self.start = self.verdict = self.cause = None
        self.outer = self.bound = self.pause = self.miss = None
        self.source = "none"
        self.fenced = False
        return self

    @property
    def host_elapsed(self) -> float:
        return self.submitted - self.began - (self.pause.on_host if self.pause else 0.0)

    @property
    def is_read(self) -> bool:
        """Whether it has a figure, or is final without one."""
        return self.verdict is not None or self.source != "none"

    def conclude(self, verdict: Verdict, cause: str | None) -> None:
        if self.verdict is None:
            self.cause = cause
            self.verdict = verdict

    def note_miss(self, miss: str) -> None:
        """Call this before the span has ended, since until then nobody has seen its verdict."""
        self.miss = miss
        if self.verdict is Verdict.OK:
            self.verdict = Verdict.UNVERIFIED

    def lose(self, verdict: Verdict, error: Exception) -> None:
        """Conclude it without a figure, because the runtime raised an error."""
        if self.verdict is None:
            self.elapsed, self.source, self.error = _NAN, "none", error
            self.conclude(verdict, f"the runtime raised {describe(error)}")

    def take_error(self) -> Exception | None:
        """The runtime's error about this span, for the first reader alone."""
        error, self.error = getattr(self, "error", None), None
        return error

    def condemn(self, cause: str, calibration: Calibration) -> None:
        """Conclude that it is bad, and use the host's figure if the host saw both ends closely."""
        if self.verdict is not None:
            return
        start, self.bound = self.start, None
        if start.due < math.inf:
            began, doubt = start.submitted + calibration.trip, 0.0
        else:
            began, doubt = start.seen, start.seen - start.unseen
        paused = self.pause.on_host if self.pause else 0.0
        seconds = max(0.0, self.seen - began - paused)
        doubt += paused + self.seen - self.unseen  # the device may have worked through a pause
        if self.fenced or doubt <= calibration.spin + 0.025 * seconds:
            self.elapsed, self.source = seconds, "host"
        else:
            self.elapsed, self.source = _NAN, "none"
        self.conclude(Verdict.BAD, cause)

    def reason(self) -> str | None:
        if self.verdict is Verdict.OK:
            return None
        is_unverified = self.verdict is None or self.verdict is Verdict.UNVERIFIED
        cause = (
            (self.miss if is_unverified else None)
            or self.cause
            or (
                "nothing contradicts the reading, but nothing has confirmed it yet"
                if self.source != "none"
                else "the span's end has not been seen, and the runtime may not be polled just now"
            )
        )
        sentence = cause[0].upper() + cause[1:]
        if self.verdict is Verdict.SKIPPED:
            return sentence + "."
        host_time = self.elapsed if self.source == "host" else self.host_elapsed
        return (
            f"{sentence} (this span: device {duration(self.device_elapsed)}, "
            f"host {duration(host_time)})."
        )
