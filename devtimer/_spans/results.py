"""What a program can read from a span that has ended."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Literal, cast

from .._clocks import host
from .._clocks.lane import Lane
from .._clocks.reading import Reading
from .._recording.state import state
from .._records import HOST
from .._text import duration
from .._verdict import Verdict


class SpanResults:
    """The reading side of `Span`, which supplies the first four methods."""

    __slots__ = ()

    def _has_ended(self) -> bool:
        raise NotImplementedError

    def _peek(self) -> Reading:
        """The reading as it stands. Raises if the span has not ended."""
        raise NotImplementedError

    def _live_lane(self) -> Lane | None:
        raise NotImplementedError

    def _title(self) -> tuple[str, str]:
        """The name and the device, fit to print."""
        raise NotImplementedError

    def _wait(self, patience: float) -> Reading:
        reading, lane = self._peek(), self._live_lane()
        if reading.verdict is None and lane is not None:
            state.gate.call(lambda: lane.device.may_poll() and lane.resolve(reading, patience))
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
            state.gate.call(lambda: lane.device.may_poll() and lane.poll())
        return reading.is_read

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
            untimed=getattr(self, "untimed", None) if reading else None,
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

    def _describe(self, status_before_end: str) -> str:
        name, device = self._title()
        if not self._has_ended():
            status = status_before_end
        elif not (reading := self._peek()).is_read:
            status = "pending"
        else:
            status = f"{duration(reading.elapsed)}, {reading.verdict or Verdict.UNVERIFIED}"
        return f"<Span {name!r} on {device}: {status}>"
