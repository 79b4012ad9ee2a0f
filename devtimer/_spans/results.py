"""What a program can read from a span that has ended."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Literal, cast

from .._clocks import host
from .._clocks.lane import Lane
from .._clocks.reading import Reading
from .._process.state import state
from .._records import HOST
from .._rows.row import Row
from .._text import duration, printable
from .._verdict import Verdict
from .device_timing import DISABLED, DeviceTiming
from .nesting import ENDED, MISPLACED, OFF, ON_DEVICE, PAUSED, SKIPPED, UNTIMED

_OUT_OF_SAMPLE = "the budget left its step untimed"


class SpanResults(DeviceTiming):
    """The reading side of a span."""

    __slots__ = ("_exit", "_name", "_kind", "_row", "_began", "_ended", "_paused")

    _exit: Callable[..., None]
    _name: Any
    _kind: str | None
    _row: Row
    _began: float  # this and the next two are for a span on the host
    _ended: float
    _paused: float

    def _has_ended(self) -> bool:
        return getattr(self, "_exit", None) is ENDED  # a span that is off has none until then

    def _peek(self) -> Reading:
        """The reading as it stands."""
        if not self._has_ended():
            raise RuntimeError("this span has not ended; read it after its `with` block")
        if self._kind is ON_DEVICE or self._kind is SKIPPED or self._kind is MISPLACED:
            return self._reading
        reading = Reading().blank()
        if self._kind is OFF:
            reading.began = reading.submitted = math.nan
            reading.conclude(Verdict.SKIPPED, DISABLED)
        elif self._kind is UNTIMED:
            reading.began, reading.submitted = self._began, self._ended
            reading.conclude(Verdict.SKIPPED, _OUT_OF_SAMPLE)
        elif self._ended == self._began and host.was_frozen_at(self._ended):
            reading.began = reading.submitted = math.nan
            reading.conclude(Verdict.SKIPPED, host.FROZEN)
        else:
            reading.began, reading.submitted = self._ended - self._host_seconds(), self._ended
            reading.elapsed = reading.device_elapsed = self._host_seconds()
            reading.verdict, reading.source = Verdict.OK, "host"
        return reading

    def _host_seconds(self) -> float:
        paused = self._paused if self._kind is PAUSED else 0.0
        return max(0.0, self._ended - self._began - paused)

    def _live_lane(self) -> Lane | None:
        lane = self._lane if self._kind is ON_DEVICE else None
        return None if lane is None or lane.device.inherited else lane

    def _title(self) -> tuple[str, str]:
        """The name and the device, fit to print."""
        row, spec = getattr(self, "_row", None), self._device
        device = row.device if row else spec if isinstance(spec, str) else "no device"
        return printable(str(self._name or "span")), printable(device)

    def _wait(self, patience: float) -> Reading:
        reading, lane = self._peek(), self._live_lane()
        if reading.verdict is None and lane is not None:
            state.guard.call(lambda: lane.device.may_poll() and lane.resolve(reading, patience))
        return reading

    def _read(self) -> Reading:
        reading = self._wait(math.inf)
        state.notices.give()
        if (error := reading.take_error()) is not None:
            raise error
        return reading

    @property
    def elapsed(self) -> float:
        """The figure to use, in seconds, or NaN if there is no honest one. Waits for the span."""
        return self._read().elapsed

    @property
    def elapsed_ms(self) -> float:
        """The same figure in milliseconds."""
        return self.elapsed * 1e3

    @property
    def verdict(self) -> Verdict:
        """How far the figure can be trusted. Only "unverified" may still change."""
        return self._read().verdict or Verdict.UNVERIFIED

    @property
    def source(self) -> Literal["device", "host", "none"]:
        """Which clock `elapsed` came from."""
        return cast(Literal["device", "host", "none"], self._read().source)

    @property
    def reason(self) -> str | None:
        """Why the verdict is not ok, with both clocks' figures."""
        return self._read().reason()

    @property
    def device_elapsed(self) -> float:
        """What the runtime said, untouched."""
        return self._read().device_elapsed

    @property
    def host_elapsed(self) -> float:
        """The time that the host spent in the block. Never waits."""
        return self._peek().host_elapsed

    @property
    def ready(self) -> bool:
        """Whether a read would return without waiting."""
        if not self._has_ended():
            return False
        reading, lane = self._peek(), self._live_lane()
        if not reading.is_read and lane is not None:
            state.guard.call(lambda: lane.device.may_poll() and lane.poll())
        return reading.is_read

    @property
    def untimed(self) -> float | None:
        """How long the device stayed busy after the span's end. None without drain=True."""
        on_host = self._peek().source == "host" and self._kind is not ON_DEVICE
        if on_host and self._options is not None and self._options.drain:
            return 0.0
        return getattr(self._peek(), "untimed", None)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A checkpoint that holds a span must load without devtimer."""
        if self._kind is None:
            return contextlib.nullcontext, ()
        return self._as_plain_data().__reduce__()

    def _as_plain_data(self) -> SimpleNamespace:
        """The results in a form that loads without devtimer."""
        reading = self._wait(host.PATIENCE) if self._has_ended() else None
        return SimpleNamespace(
            elapsed=reading.elapsed if reading else math.nan,
            elapsed_ms=reading.elapsed * 1e3 if reading else math.nan,
            device_elapsed=reading.device_elapsed if reading else math.nan,
            host_elapsed=reading.host_elapsed if reading else math.nan,
            verdict=str(reading.verdict or Verdict.UNVERIFIED if reading else Verdict.SKIPPED),
            source=reading.source if reading else "none",
            reason=reading.reason() if reading else "The span had not ended.",
            untimed=self.untimed if reading else None,
            ready=True,
        )

    def __str__(self) -> str:
        if not self._has_ended():
            return repr(self)
        reading = self._read()
        name, device = self._title()
        figure = "no figure" if math.isnan(reading.elapsed) else duration(reading.elapsed)
        by_host = ", host clock" if reading.source == "host" and device != HOST else ""
        return f"{name}: {figure} on {device} ({reading.verdict or Verdict.UNVERIFIED}{by_host})"

    def __repr__(self) -> str:
        name, device = self._title()
        if not self._has_ended():
            status = "not entered" if self._kind is None else "running"
        elif not (reading := self._peek()).is_read:
            status = "pending"
        else:
            status = f"{duration(reading.elapsed)}, {reading.verdict or Verdict.UNVERIFIED}"
        return f"<Span {name!r} on {device}: {status}>"
