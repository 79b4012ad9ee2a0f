"""Timing on a device, which spans and phases share: finding the lane, and recording both ends."""

from __future__ import annotations

import sys
import time
from typing import Any

from .._clocks.alternatives import Lookout
from .._clocks.devices import DeviceBusyError
from .._clocks.guard import interrupted_an_import
from .._clocks.lane import Lane
from .._clocks.reading import Reading
from .._clocks.routes import HOST_LANE, NO_OPTIONS, Guess, HostLane, Options
from .._errors import describe, is_from_signal_handler
from .._frameworks.torch.compiling import outside_dynamo
from .._process.state import state
from .._records import HOST
from .._verdict import Verdict
from ..backends import _selection
from .nesting import OFF, ON_DEVICE, ON_HOST, SKIPPED, open_spans
from .overhead import aside, leave_out

_CAPTURING = "a graph was being captured or traced"
DISABLED = "timing was off"
_NOTICEABLE = 1e-3  # a search that takes longer than this has imported something

_modules = sys.modules


class DeviceTiming:
    __slots__ = ("_device", "_options", "_reading", "_lane", "_stream", "_lookout")

    _device: Any  # as the program named it
    _options: Options | None
    _reading: Reading
    _lane: Lane | None  # None if it was skipped
    _stream: Any
    _lookout: Lookout | None

    def _learn_device(self, label: str) -> None:
        """This is called before anything is recorded, if the device is not the expected one."""

    def _start(self, route: Any, expected: str | None) -> str:
        """Record the start, or skip it. Return its kind, which may be `ON_HOST` after all."""
        caller = state.this_thread.caller
        if caller.inside:
            return self._skip(self._device, "it interrupted devtimer's own bookkeeping")
        lane: Any = None
        kind = ON_DEVICE
        try:
            try:
                caller.inside = True
                if route is not None and state.settings.enabled:
                    whereabouts = route.whereabouts
                    lane = route.lanes.get(whereabouts())
                    for name in route.awaited:
                        lane = None if name in _modules else lane
                if lane is not None and lane.listed:
                    stream, self._lookout = lane.stream, route.lookout
                else:
                    route = lane = None
                    kind, lane, stream = outside_dynamo(self._search)
                if lane is HOST_LANE:
                    kind = ON_HOST
                elif lane is not None:
                    if lane.label != expected:
                        self._learn_device(lane.label)
                    self._lane, self._stream = lane, stream
                    self._reading = reading = Reading().blank()
                    if lane.is_capturing():
                        kind = self._skip(lane.label, _CAPTURING)
                    else:
                        if self._options is not None and self._options.drain:
                            lane.device.synchronize(stream)
                        if cause := lane.begin(reading, stream):
                            kind = self._skip(lane.label, cause)
                caller.inside = False
            except Exception as error:
                caller.inside = False
                if hasattr(self, "_lane"):
                    return self._skip_after_error(lane, error)
                if route is None or is_from_signal_handler(error):
                    raise
                return self._start(None, expected)  # the search deals with a runtime's error
        except BaseException:
            caller.inside = False
            raise
        return kind

    def _search(self) -> tuple[str, Lane | HostLane | None, Any]:
        """Find the kind, the lane and the stream the slow way."""
        spec, options, routes = self._device, self._options or NO_OPTIONS, state.routes
        if not state.settings.enabled:
            return OFF, None, None
        if interrupted_an_import():
            return self._skip(spec, "it interrupted an import"), None, None
        began, choice, device = time.perf_counter(), None, None
        try:
            choice = routes.choose(spec, options)
            if choice is not _selection.ON_HOST:
                device, stream = routes.open(choice)
            if time.perf_counter() - began > _NOTICEABLE:
                leave_out(list(open_spans()), began)
            if device is None or device.label == HOST:
                routes.remember(spec, options, choice, HOST_LANE)
                return ON_HOST, None, None
            state.exit_before(choice.adapter)
            lane = state.devices.known_lane(device, stream)
            if lane is None and device.backend.is_capturing(stream):
                return self._skip(device.label, _CAPTURING), None, None
            if lane is None and device.needs_warm_up(stream):
                is_idle = device.catch_up(stream)  # this wait is for the program's own work
                lane = aside(lambda: state.devices.lane(device, stream, is_idle), in_guard=True)
            elif lane is None:
                lane = state.devices.lane(device, stream)
            self._lookout = routes.lookout(spec, options, choice)
            routes.remember(spec, options, choice, lane)
        except DeviceBusyError as busy:
            self._skip(device.label if device else spec, str(busy))
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            if culprit := device or routes.device_behind(choice, error):
                self._skip(culprit.label, None, culprit.failed(error))
            elif type(spec) is Guess or (spec is None and options[:2] == (None, None)):
                routes.log_failed_guess(error)
                self._skip(None, f"its device could not be used ({describe(error)})")
            else:
                raise  # the program named a device that it does not have
        else:
            return ON_DEVICE, lane, stream
        return SKIPPED, None, None

    def _skip(self, device: object, cause: str | None, error: Exception | None = None) -> str:
        self._learn_device(device if isinstance(device, str) else "?")
        reading = Reading().blank()
        reading.began = time.perf_counter()
        if error is not None:
            reading.lose(Verdict.SKIPPED, error)
        reading.conclude(Verdict.SKIPPED, cause)
        self._reading, self._lane, self._stream = reading, None, None
        return SKIPPED

    def _skip_after_error(self, lane: Lane, error: Exception) -> str:
        if state.guard.call(lambda: lane.device.error_means_capture(error, self._stream)):
            return self._skip(lane.label, _CAPTURING)
        return self._skip(lane.label, None, lane.device.failed(error))

    def _finish(self, is_failing: bool) -> None:
        """Record the end of what `_start` began on a device."""
        lane: Any = self._lane
        reading, caller = self._reading, state.this_thread.caller
        if caller.inside or lane.device.inherited:
            forked = lane.device.inherited
            cause = "the process forked during it" if forked else "it ended in a finaliser"
            reading.submitted = time.perf_counter()
            reading.conclude(Verdict.SKIPPED, cause)
            return
        try:
            try:
                caller.inside = True
                if not state.settings.enabled or lane.is_capturing():
                    lane.abandon(reading, _CAPTURING if state.settings.enabled else DISABLED)
                else:
                    if lane.end(reading, self._stream, is_failing):
                        state.devices.follow_up(lane, reading, is_failing)
                    lookout = self._lookout
                    if lookout and (miss := lookout.look(lane, self._stream, reading.submitted)):
                        reading.note_miss(miss)
                if self._options is not None and not is_failing:
                    self._after_end(lane)
            except Exception as failure:
                self._lose(lane, failure, is_news=not is_failing)
            caller.inside = False
        except BaseException:
            caller.inside = False
            raise

    def _after_end(self, lane: Lane) -> None:
        """This is called inside the guard, for a span that has options."""

    def _lose(self, lane: Lane, failure: Exception, is_news: bool) -> None:
        """The runtime raised at the end. A read raises the error too, if it is news."""
        reading = self._reading
        is_unrecorded = reading.marker is None and not reading.seen
        if is_unrecorded and lane.device.error_means_capture(failure, self._stream):
            lane.abandon(reading, _CAPTURING)
            return
        failure = lane.device.failed(failure)
        if is_unrecorded:
            reading.lose(Verdict.SKIPPED, failure)
            lane.abandon(reading, "")
            if not is_news:
                reading.take_error()
