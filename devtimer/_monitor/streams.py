"""The two ways in which the monitor learns whether a stream has finished the work that it had."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from .._clocks.device import Device
from ..backends._contract import MonitorCalls
from .delays import Delays

T = TypeVar("T")

DRY = 100e-6  # a stream with less than this queued counts as dry
_USUAL_DRIVER_CALL, _USUAL_ADAPTER_CALL = 300e-6, 2e-3  # a call that takes longer was blocked


class WatchedStream:
    """It queues markers of its own."""

    def __init__(self, device: Device, stream: Any, calls: MonitorCalls, delays: Delays) -> None:
        self.device, self.stream, self._calls, self._delays = device, stream, calls, delays
        self.pending: Any = None  # the last marker, until it is seen done

    def _timed(self, call: Callable[[], T]) -> T:
        usual = _USUAL_DRIVER_CALL if self._calls.is_idle else _USUAL_ADAPTER_CALL
        return self._delays.timed(call, self.device.label, usual + self.device.calibration.trip)

    def is_surely_idle(self) -> bool:
        """This queues nothing. It is false if the runtime cannot be asked."""
        return bool(self._calls.is_idle and self._timed(self._calls.is_idle))

    def is_marker_done(self, marker: Any) -> bool:
        """For one of the adapter's markers, such as a span's."""
        return bool(self._timed(partial(self._calls.is_done, marker)))

    def mark(self) -> Any:
        assert self._calls.record is not None
        return self._timed(self._calls.record)

    def has_reached(self, mark: Any) -> bool:
        return self.is_marker_done(mark)

    def reaches_soon(self, mark: Any, since: float | None = None) -> bool:
        """`since` is when the monitor began to hold up the host, which let the stream catch up."""
        now = time.perf_counter()
        if since is None or self._calls.is_idle is None:
            since = now
        elif now > since + DRY:  # it has just been seen busy
            return False
        deadline = since + DRY + self.device.calibration.trip
        while True:
            is_last = time.perf_counter() > deadline
            if self.has_reached(mark):
                return True
            if is_last:
                return False

    def watch_for(self, seconds: float) -> None:
        """A marker remembers that the stream has reached it, so nothing has to be watched."""


class QueriedStream(WatchedStream):
    """A marker on it would make other streams wait for each other, so it is only asked.

    A *mark* is the number of times that it had been seen idle.
    """

    _times_idle = 0

    def mark(self) -> int:
        return self._times_idle

    def has_reached(self, mark: int) -> bool:
        if self._times_idle == mark and self.is_surely_idle():
            self._times_idle += 1
        return self._times_idle > mark

    def watch_for(self, seconds: float) -> None:
        """After a sync, it is idle only until the host's next launch."""
        deadline, mark = time.perf_counter() + seconds, self.mark()
        while not self.has_reached(mark) and time.perf_counter() < deadline:
            pass
