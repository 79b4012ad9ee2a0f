"""A span: entering it, leaving it and reading it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Literal, TypeVar, cast

from .. import _fork, _settings
from .._clocks import gate
from .._clocks.device import may_poll
from .._clocks.gate import this_thread
from .._clocks.lane import Lane
from .._clocks.reading import Reading, Verdict
from .._errors import give_warnings, queued_warnings
from .._text import duration, printable
from . import drain, routes, rows
from .call_sites import call_site
from .rows import BATCH, HOST, ROOT, Row, RowReading

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Request = tuple[Any, "str | None", Any, "str | None", bool]  # device, name, stream, backend, drain

# A span's state. It is a parent to new spans while the state is above zero.
_NEW, _ON_HOST, _ON_DEVICE, _SKIPPING = 0, 1, 2, 3
_OFF, _HOST_DONE, _DEVICE_DONE, _OFF_DONE, _FAILED = -1, -2, -3, -4, -5

_CAPTURING = "a graph was being captured or traced"
_DISABLED = "timing was off"

current: ContextVar[Span | None] = ContextVar("devtimer_span", default=None)


def open_span() -> Span | None:
    """The caller's innermost open span. One that ends stays in `current`, which saves a write."""
    span = current.get()
    while span is not None and span._state < 0:
        span = span._parent
    return span


class Span:
    """One timed block. Make it with `devtimer.timed`; read it after the block."""

    __slots__ = (
        "_request",
        "_state",
        "_parent",
        "_row",
        "_began",
        "_ended",
        "_inner",
        "_reading",
        "_lane",
        "_stream",
        "_untimed",
    )

    _request: Request
    _state: int
    _parent: Span | None
    _row: Row
    # Spans on the host need no more than these three.
    _began: float
    _ended: float
    _inner: float
    _reading: RowReading
    _lane: Lane | None
    _stream: Any
    _untimed: float

    def __enter__(self) -> Span:
        if self._state:
            raise RuntimeError("a span is entered once; call devtimer.timed() again for a new one")
        if not _settings.enabled:
            self._state = _OFF
            return self
        parent = current.get()
        while parent is not None and parent._state < 0:  # as open_span does
            parent = parent._parent
        self._parent = parent
        above = ROOT if parent is None else parent._row
        spec, name, stream, backend, drains = self._request
        if name is None:
            name = self._name_late()
        row = above.children.get(name)
        if spec is HOST and stream is None and backend is None:
            if row is None or row.device != HOST:
                row = rows.find(above, name, HOST)
            self._row = row
            self._inner = 0.0
            self._state = _ON_HOST
            current.set(self)
            self._began = time.perf_counter()
            return self
        caller = this_thread.caller
        if caller.inside:
            return self._skip(above, name, spec, "it interrupted devtimer's own bookkeeping")
        try:
            caller.inside = True
            if not _settings.enabled:
                self._state = _OFF
                return self
            lane = routes.recall(spec, stream, backend)
            if lane is None:
                lane, stream = self._search(above, name)
                if lane is None:
                    return self
            elif lane.is_capturing():
                return self._skip(above, name, lane.label, _CAPTURING)
            else:
                stream = lane.stream
            if row is None or row.device != lane.label:
                row = rows.find(above, name, lane.label)
            self._reading = reading = RowReading().blank()
            reading.row = self._row = row
            self._lane, self._stream = lane, stream
            if parent is not None and parent._state == _ON_DEVICE and parent._lane is lane:
                reading.outer = parent._reading
            if drains:
                lane.device.drain(stream)
            self._state = _ON_DEVICE
            current.set(self)  # first, so that its cost is not in the reading
            if lane.begin(reading, stream):
                return self
            return self._skip(above, name, lane.label, "too many spans were pending")
        except BaseException:
            self._state = _FAILED
            raise
        finally:
            caller.inside = False

    def _search(self, above: Row, name: str) -> tuple[Lane | None, Any]:
        """Find the lane and the stream. With no lane, the span is left skipping or on the host."""
        spec, _, stream, backend, drains = self._request
        if gate.interrupted_an_import():
            self._skip(above, name, spec, "it interrupted an import")
            return None, None
        device, stream, lane = routes.resolve(spec, stream, backend)
        if device.label == HOST:
            self._request = (HOST, name, None, None, drains)
            Span.__enter__(self)
            return None, None
        if spec.__class__ is not str and spec is not stream:  # or an array lingers
            self._request = (None, name, None, backend, drains)
        if lane.is_capturing() if lane else device.backend.is_capturing(stream):
            self._skip(above, name, device.label, _CAPTURING)
            return None, None
        if lane is None and (lane := device.lane(stream)) is None:
            self._skip(above, name, device.label, "too many streams had spans pending")
        return lane, stream

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        state = self._state
        if state == _ON_HOST:
            row = self._row
            row.ended = self._ended = ended = time.perf_counter()
            self._state = _HOST_DONE
            seconds = ended - self._began
            row.batch.append(seconds)
            if self._inner:
                row.statistics.inner += self._inner if self._inner < seconds else seconds
            if len(row.batch) >= BATCH:
                row.fold()
        elif state > 0:
            self._state = _DEVICE_DONE
            reading, lane, caller = self._reading, self._lane, this_thread.caller
            if lane is None or lane.inherited or caller.inside:
                self._end_unrecorded()
            else:
                try:
                    caller.inside = True
                    if not _settings.enabled or lane.is_capturing():
                        self._abandon(lane, _CAPTURING if _settings.enabled else _DISABLED)
                    else:
                        lane.end(reading, self._stream, kind is not None)
                        if self._request[4] and kind is None:
                            self._untimed = drain.untimed_after(lane, reading, self._stream)
                except BaseException as failure:
                    if reading.marker is None and not reading.seen:
                        self._abandon(lane, f"recording its end raised {type(failure).__name__}")
                    if kind is None or not isinstance(failure, Exception):
                        raise
                finally:
                    caller.inside = False
            self._stream = None
        elif state == _OFF:
            self._state = _OFF_DONE
            return
        else:
            raise RuntimeError("this span is not open; use it in a `with` statement")
        parent = self._parent
        if parent is not None:
            while parent is not None and parent._state < 0:  # or overlapping spans would chain up
                parent = self._parent = parent._parent
            if parent is not None and parent._state == _ON_HOST:
                parent._inner += seconds if state == _ON_HOST else reading.host_elapsed
        if queued_warnings and kind is None:
            give_warnings()

    def _await(self, result: T) -> T:
        """Where there is no device clock, a function is not done until its result is."""
        if self._state == _ON_DEVICE and (lane := self._lane) and not lane.backend.has_clock:
            with gate.runtime_access() as allowed:
                if allowed and not lane.inherited:
                    lane.backend.wait_for_result(result)
        return result

    def _discard(self) -> None:
        """Leave this open span on the host out of the profile."""
        if self._state == _ON_HOST:
            self._row = self._row.stand_in()

    def _name_late(self) -> str:
        """Name a span that was made while timing was off."""
        device, _, *rest = self._request
        name = call_site(3 if type(self) is Span else 4)
        self._request = cast(Request, (device, name, *rest))
        return name

    def _skip(self, above: Row, name: str, device: object, cause: str) -> Span:
        self._reading = reading = RowReading().blank()
        reading.row = self._row = rows.find(above, name, device if isinstance(device, str) else "?")
        self._lane = self._stream = None
        reading.cause, reading.began = cause, time.perf_counter()
        self._state = _SKIPPING
        current.set(self)
        return self

    def _end_unrecorded(self) -> None:
        reading, lane, self._lane = self._reading, self._lane, None
        reading.submitted = time.perf_counter()
        forked = lane is not None and lane.inherited
        cause = "the process forked during it" if forked else "it ended in a finaliser"
        reading.conclude(Verdict.SKIPPED, reading.cause or cause)

    def _abandon(self, lane: Lane, cause: str) -> None:
        self._reading.submitted = time.perf_counter()
        self._lane = None
        lane.abandon(self._reading, cause)

    def __call__(self, function: F) -> F:
        """Use it as a decorator: each call gets a span of its own."""
        from .decorators import decorate

        return decorate(function, self._request)

    # Reading the result.

    def _peek(self) -> Reading:
        """The reading as it stands."""
        state = self._state
        if state == _DEVICE_DONE:
            return self._reading
        reading = Reading().blank()
        if state == _HOST_DONE:
            reading.began, reading.submitted = self._began, self._ended
            reading.elapsed = reading.device_elapsed = self._ended - self._began
            reading.verdict, reading.source = Verdict.OK, "host"
        elif state == _OFF_DONE:
            reading.began = reading.submitted = math.nan
            reading.verdict, reading.cause = Verdict.SKIPPED, _DISABLED
        else:
            raise RuntimeError("this span has not ended; read it after its `with` block")
        return reading

    def _read(self) -> Reading:
        reading = self._peek()
        if reading.verdict is None and (lane := self._lane) and not lane.inherited:
            with gate.runtime_access() as allowed:
                if allowed and may_poll(lane.device):
                    lane.resolve(reading, confirm=True)
        give_warnings()
        return reading

    @property
    def elapsed(self) -> float:
        """The figure to use, in seconds, or NaN if there is no honest one. Waits for the span."""
        return self._read().elapsed

    @property
    def elapsed_ms(self) -> float:
        return self.elapsed * 1e3

    @property
    def verdict(self) -> Verdict:
        """Ok and bad are final; unverified may change."""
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
        """perf_counter across the block. Never waits."""
        return self._peek().host_elapsed

    @property
    def untimed(self) -> float | None:
        """How long the device stayed busy after the span's end. None without drain=True."""
        if self._peek().verdict is Verdict.OK and self._state == _HOST_DONE and self._request[4]:
            return 0.0
        return getattr(self, "_untimed", None)

    @property
    def ready(self) -> bool:
        """Whether a read would return without waiting."""
        if self._state not in (_HOST_DONE, _DEVICE_DONE, _OFF_DONE):
            return False
        reading = self._peek()
        if reading.verdict is not None or reading.seen:
            return True
        if (lane := self._lane) and not lane.inherited:
            with gate.runtime_access() as allowed:
                if allowed and may_poll(lane.device):
                    lane.poll()
        return reading.seen > 0

    def _title(self) -> tuple[str, str]:
        spec, name = self._request[:2]
        row = getattr(self, "_row", None)
        device = row.device if row else spec if isinstance(spec, str) else "no device"
        return printable(str(name or "span")), printable(device)

    def __str__(self) -> str:
        if self._state not in (_HOST_DONE, _DEVICE_DONE, _OFF_DONE):
            return repr(self)
        reading = self._read()
        name, device = self._title()
        figure = "no figure" if math.isnan(reading.elapsed) else duration(reading.elapsed)
        by_host = ", host clock" if reading.source == "host" and device != HOST else ""
        return f"{name}: {figure} on {device} ({reading.verdict or Verdict.UNVERIFIED}{by_host})"

    def __repr__(self) -> str:
        name, device = self._title()
        if self._state not in (_HOST_DONE, _DEVICE_DONE, _OFF_DONE):
            status = "running" if self._state else "not entered"
        elif (reading := self._peek()).verdict is None and reading.source == "none":
            status = "pending"
        else:
            status = f"{duration(reading.elapsed)}, {reading.verdict or Verdict.UNVERIFIED}"
        return f"<Span {name!r} on {device}: {status}>"


_fork.in_child(lambda: current.set(None))
