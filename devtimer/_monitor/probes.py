"""Probes: markers of the monitor's own, which show whether a stream has work queued."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from .._clocks.device import Device
from .._clocks.devices import LEFT_AFTER, Devices
from .._clocks.guard import Guard
from .._clocks.lane import Lane
from .._clocks.reading import START
from .._clocks.routes import Routes
from .._errors import describe
from .._log.events import Interval
from .._records import HOST
from ..backends import Backend
from ..backends._captures import Captures
from ..backends._selection import ON_HOST, Selector
from .delays import Delays
from .streams import QueriedStream, WatchedStream
from .stuck import Front, front_of

T = TypeVar("T")

_MOST_STREAMS = 4
_STREAM_LIFE = 10.0  # how much longer than the latest stream's, another's last span may lie back
_MOST_ERRORS = 8
_STUCK_CALL = 0.25  # seconds
_CHOICE_LIFE = 0.1  # choosing the streams costs a quarter as much as a sample
_CAPTURING = "a graph was being captured"
_UNANNOUNCED = "a library captures graphs on the watched stream without notice"


class LeftAloneError(Exception):
    """The device may not be asked just now. The message is a clause that gives the cause."""


def _has_open_span(lane: Lane) -> bool:
    return bool(lane.judge.markers.open_starts) or any(m.kind is START for m in lane.pending[-1:])


class Probes:
    """Only the monitor's thread uses it. It holds every marker, so a forked child can keep them."""

    def __init__(
        self,
        guard: Guard,
        devices: Devices,
        routes: Routes,
        selector: Selector,
        on_first_use: Callable[[type[Backend]], object],
    ) -> None:
        self._guard, self._devices, self._routes, self._selector = guard, devices, routes, selector
        self._on_first_use = on_first_use
        self.captures, self.delays = Captures(), Delays()
        self._streams: dict[tuple[Device, Hashable, bool], WatchedStream] = {}
        self._refusals: dict[Device, str] = {}  # "" for a device that may be asked
        self._errors = 0
        self._busy: WatchedStream | None = None
        self._latest: Any = None  # the last marker that was queued while the first was pending
        self.guessed_stream = False
        self.backlogs_ended = 0  # how often work that a probe had found queued was seen to be done
        self._chosen_at = 0.0

    def begin_thread(self) -> None:
        """Each new thread must introduce itself to the runtimes."""
        self._refusals = {device: cause for device, cause in self._refusals.items() if cause}
        self._streams, self._busy = {}, None

    def _safely(self, action: Callable[[], T]) -> T:
        if self._errors >= _MOST_ERRORS:
            raise LeftAloneError("the runtime kept raising errors")
        self.captures.listen()
        try:
            results = self.captures.unless_capturing(lambda: self._guard.call(lambda: [action()]))
        except LeftAloneError:
            self._busy = None
            raise
        except Exception as error:
            self._errors += 1
            self._streams, self._busy = {}, None
            raise LeftAloneError(f"the runtime raised {describe(error)}") from None
        if results is None:
            self._busy = None
            raise LeftAloneError(_CAPTURING)
        return results[0]

    def find(self) -> bool:
        """Choose the streams to watch. False if the program uses no device."""
        if self._streams and time.monotonic() < self._chosen_at + _CHOICE_LIFE:
            return True
        self._chosen_at = time.monotonic()
        return self._safely(self._find)

    def _find(self) -> bool:
        lanes = sorted(self._devices.lanes, key=lambda lane: -lane.used_at)
        lanes = [lane for lane in lanes if lane.used_at >= lanes[0].used_at - _STREAM_LIFE]
        found = [(lane.device, lane.key, lane.stream) for lane in lanes if not lane.borrowed]
        if lanes and not found:
            raise LeftAloneError("the spans are on a stream that another library or thread owns")
        now = time.perf_counter()
        is_left = not any(now < lane.used_at + LEFT_AFTER or _has_open_span(lane) for lane in lanes)
        is_left = is_left and not self._selector.is_importing()
        if is_left and (choice := self._selector.by_default()) is not ON_HOST:
            device, stream = self._routes.open(choice)
            default = (device, device.backend.stream_key(stream), stream)
            if device.label != HOST and default[:2] not in [each[:2] for each in found]:
                found = [*found[: _MOST_STREAMS - 1], default]
        fit = [each for each in found[:_MOST_STREAMS] if not self._refusal(each[0])]
        self._streams = dict(self._watched(*each) for each in fit)
        if self._busy not in self._streams.values():
            self._busy = None  # or a long wait would keep the monitor on a stream that has no spans
        if found and not fit:
            raise LeftAloneError(self._refusal(found[0][0]))
        self.guessed_stream = not lanes and any(each[0].backend.has_clock for each in found)
        return bool(found)

    def _watched(
        self, device: Device, key: Hashable, stream: Any
    ) -> tuple[tuple[Device, Hashable, bool], WatchedStream]:
        calls = device.calls.for_the_monitor(stream)
        kind = WatchedStream if calls.record else QueriedStream
        name = (device, key, kind is QueriedStream)
        return name, self._streams.get(name) or kind(device, stream, calls, self.delays)

    def _refusal(self, device: Device) -> str:
        if device not in self._refusals:
            self._on_first_use(type(device.backend))
            self.captures.exempt_this_thread()
            is_fit = device.backend.prepare_monitor_thread()
            self._refusals[device] = (
                "" if is_fit else f"{device.name} has no markers that it can use"
            )
        return "its markers do not wait" if device.bridge_is_broken else self._refusals[device]

    def _check_for_a_capture(self, each: WatchedStream) -> None:
        """Such a capture can begin between this question and the next call, so one is enough."""
        if each.device.backend.is_capturing(each.stream):
            self._refusals[each.device], self._chosen_at = _UNANNOUNCED, 0.0
            raise LeftAloneError(_UNANNOUNCED)

    def is_dry(self, at: float) -> bool:
        """`at` is the moment of the sample, which has just passed."""
        return self._safely(lambda: self._is_dry(at))

    def _is_dry(self, at: float) -> bool:
        self._latest = None
        self._busy = next(
            (each for each in self._streams.values() if self._has_work(each, at)), None
        )
        return self._busy is None

    def _has_work(self, each: WatchedStream, since: float | None = None) -> bool:
        self._check_for_a_capture(each)
        if each.pending is not None and not each.has_reached(each.pending):
            return True
        self.backlogs_ended += each.pending is not None
        each.pending = None if each.is_surely_idle() else each.mark()
        if each.pending is not None and each.reaches_soon(each.pending, since):
            each.pending = None
        return each.pending is not None

    def busy_device(self) -> str:
        """One that had work at the last probe, or whose driver has long blocked the monitor.

        Any thread may ask.
        """
        since, device = self.delays.call_under_way or (math.inf, "")
        if time.monotonic() - since > _STUCK_CALL:
            return device
        return busy.device.label if (busy := self._busy) else ""

    def front(self, running: list[Interval]) -> Front | None:
        """Where the first busy stream stands. None if none had work at the last probe."""

        def look() -> Front | None:
            each = self._busy
            if each is None:
                return None
            self._check_for_a_capture(each)
            if each.pending is None or each.has_reached(each.pending):
                return None
            lane = self._devices.known_lane(each.device, each.stream)
            return front_of(lane, each, running)

        return self._safely(look)

    # These follow the stream that the last probe found busy.

    def _followed(self) -> WatchedStream:
        if self._busy is None:  # since then, the device has had to be left alone
            raise LeftAloneError(_CAPTURING)
        return self._busy

    def is_still_busy(self, add_marker: bool) -> bool:
        """Whether the work that was queued at the probe is unfinished."""

        def look() -> bool:
            each = self._followed()
            self._check_for_a_capture(each)
            marker = each.mark() if add_marker else None
            if each.has_reached(each.pending):
                return False
            self._latest = self._latest if marker is None else marker
            return True

        return self._safely(look)

    def has_drained(self) -> bool:
        """Whether every marker that was queued behind that work has run, or is about to."""

        def look() -> bool:
            each = self._followed()
            self._check_for_a_capture(each)
            return each.reaches_soon(each.pending if self._latest is None else self._latest)

        return self._safely(look)

    def can_miss_a_drain(self) -> bool:
        return isinstance(self._busy, QueriedStream)

    def has_new_work(self) -> bool:
        return self._safely(lambda: self._busy is not None and self._has_work(self._busy))

    def watch_for(self, seconds: float) -> None:
        """This returns at once if the stream need not be watched between looks."""
        if (each := self._busy) is not None:
            self._safely(lambda: each.watch_for(seconds))
