"""Spans: making them, entering and leaving them, and how they nest.

No other module touches a span's private state. docs/internals.md describes a span's life.
"""

from __future__ import annotations

import contextlib
import contextvars
import gc
import math
import sys
import time
from collections.abc import Callable, Iterator
from sys import getrefcount
from threading import get_ident
from types import CodeType, FrameType, TracebackType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from .._clocks import host, pauses
from .._clocks.devices import DeviceBusyError
from .._clocks.gate import interrupted_an_import
from .._clocks.lane import Lane
from .._clocks.reading import Reading
from .._clocks.routes import HOST_LANE, NO_OPTIONS, Guess, HostLane, Options
from .._errors import describe, is_from_signal_handler
from .._recording import ranges
from .._recording.accounts import LONGEST_SEGMENT, Cut
from .._recording.feed import BACKLOG
from .._recording.row import CallRow, Row
from .._recording.state import state
from .._recording.sweep import Entry
from .._recording.threads import backward_task
from .._records import HOST
from .._roles import FETCH, OWN, PEERS
from .._text import printable
from .._verdict import Verdict
from ..backends._selection import ON_HOST
from . import escaped
from .compiling import is_compiling, is_dynamo_tracing, modules, outside_dynamo, traces_here
from .results import SpanResults
from .upkeep import give_notices, upkeep

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# What an entered span is. One that has not been entered has None.
_ON_HOST, _ON_DEVICE, _SKIPPED, _OFF = "on the host", "on a device", "skipped", "off"
_UNTIMED = "only counted"
_PAUSED = "on the host, with some of devtimer's own time to leave out"

_CAPTURING = "a graph was being captured or traced"
_DISABLED = "timing was off"
_OUT_OF_SAMPLE = "the budget left its step untimed"
_STALL = 1.5  # times the usual step; an untimed span on the host that is this long gets its cost

_MOST_UNSCOPED = 1024
_NOTICEABLE = 1e-3  # a search that takes longer than this has imported something
_GENERATOR = 0x20 | 0x200  # inspect.CO_GENERATOR and CO_ASYNC_GENERATOR; inspect is slow to import

# Before Python 3.12 the collector can run a finaliser in the middle of `ContextVar.set`, and a
# second `set` from that finaliser crashes the interpreter.
_collecting = state.finalisers.collecting if sys.version_info < (3, 12) else ()


def _ended(*exception: object) -> None:
    """What a span has for its `__exit__` once it has ended."""
    raise RuntimeError("this span is not open; use it in a `with` statement")


class _StoresItsExit(SpanResults):
    """`span.__exit__` is a bound method that the span stores in `_exit`, and not a new one.

    A `with` statement holds that method for exactly as long as it means to call it. Its reference
    count therefore shows whether the span will still end, or whether an interrupt made the
    statement skip the call.
    """

    __slots__ = ("_exit",)
    _exit: Callable[..., None]


class _SpanType(type):
    """ExitStack calls `type(span).__exit__`, which must be a function and not the slot."""

    @property
    def __exit__(cls) -> Callable[..., None]:  # noqa: PLE0302
        own = vars(cls).get("__exit__")
        return cast(Callable[..., None], own) if callable(own) else _call_exit


def _call_exit(span: Span, kind: object, error: object, traceback: object) -> None:
    span._exit(kind, error, traceback)


class Span(_StoresItsExit, metaclass=_SpanType):
    """One timed block. Make it with `devtimer.timed`, and read it after the block."""

    __slots__ = (
        *("_device", "_name", "_options"),  # every span has these
        *("_kind", "_parent", "_row"),
        *("_began", "_ended", "_inner", "_paused"),  # a span on the host
        *("_reading", "_lane", "_stream"),  # a span on a device, or a skipped one
        "_open_rows",
    )

    _device: Any
    _name: Any
    _options: Options | None
    _kind: str | None
    _parent: Span | None
    _row: Row
    _began: float
    _ended: float
    _inner: float
    _paused: float
    _reading: Reading
    _lane: Lane | None
    _stream: Any
    _open_rows: frozenset[Row]  # in a recursion, the rows of the cycle that have a span open

    if TYPE_CHECKING:

        def __exit__(
            self,
            kind: type[BaseException] | None,
            error: BaseException | None,
            traceback: TracebackType | None,
        ) -> None: ...

    else:
        __exit__ = _StoresItsExit._exit

    def __enter__(self) -> Span:
        if self._kind is not None:
            raise RuntimeError("a span is entered once; call devtimer.timed() again for a new one")
        if not state.settings.enabled:
            self._kind = _OFF
            return self
        if getrefcount(self._exit) == _UNHELD:
            self._hold_without_with()
        parent = state.current.get()
        if parent is None or state.autograd_threads:
            parent = self._look_beyond_this_thread(parent)
        while parent is not None and (
            parent._exit is _ended or getrefcount(parent._exit) == _UNHELD
        ):  # this is `open_span`, spelt out to save a call
            parent = parent._parent
        self._parent = parent
        row = (state.table.root if parent is None else parent._row).children.get(self._name)
        device = self._device
        if type(device) is not str or self._options is not None:
            route = state.routes.recall(device, self._options)
            on_host = route is not None and route.on_host
            on_device = not on_host and self._enter_device(route, row)
            if type(device) is not str:
                self._device = None  # or the span would keep the user's tensor alive
            if on_device:
                return self
        elif device != HOST and self._enter_device(state.routes.by_text.get(device), row):
            return self
        self._row = row if row is not None and row.device is HOST else self._find_row(HOST)
        self._inner = 0.0
        self._kind = _ON_HOST
        if not (_collecting and state.finalisers.running_here()):
            state.current.set(self)
        self._began = time.perf_counter()
        return self

    def _enter_device(self, route: Any, row: Row | None) -> bool:
        """Record the start, or skip the span. Return False if it belongs on the host after all."""
        caller = state.this_thread.caller
        if caller.inside:
            self._skip(self._device, "it interrupted devtimer's own bookkeeping")
            return True
        lane: Any = None
        try:
            try:
                caller.inside = True
                if route is not None and state.settings.enabled:
                    whereabouts = route.whereabouts
                    lane = route.lanes.get(whereabouts())
                    for name in route.awaited:
                        lane = None if name in modules else lane
                if lane is not None and lane.listed:
                    stream = lane.stream
                else:
                    route = None
                    lane, stream = outside_dynamo(self._search)
                if lane is not None and lane is not HOST_LANE:
                    if row is None or row.device != lane.label:
                        row = self._find_row(lane.label)
                    self._row, self._lane, self._stream = row, lane, stream
                    self._reading = reading = Reading().blank()
                    parent = self._parent
                    if parent is not None and parent._kind is _ON_DEVICE and parent._lane is lane:
                        reading.outer = parent._reading
                    if lane.is_capturing():
                        self._skip(lane.label, _CAPTURING)
                    else:
                        if self._options is not None and self._options.drain:
                            lane.device.synchronize(stream)
                        self._kind = _ON_DEVICE
                        if not (_collecting and state.finalisers.running_here()):
                            state.current.set(self)  # first, so that this is not in the reading
                        if cause := lane.begin(reading, stream):
                            self._skip(lane.label, cause)
                caller.inside = False
            except Exception as error:
                caller.inside = False
                if not hasattr(self, "_lane"):
                    if route is None or is_from_signal_handler(error):
                        raise
                    return self._enter_device(None, row)  # the search deals with a runtime's error
                self._skip_after_error(lane, error)
        except BaseException:
            caller.inside = False
            raise
        return lane is not HOST_LANE

    def _search(self) -> tuple[Lane | HostLane | None, Any]:
        """Find the lane and the stream the slow way. Without a lane, the span is skipped or off."""
        spec, options, routes = self._device, self._options or NO_OPTIONS, state.routes
        if not state.settings.enabled:
            self._kind = _OFF
            return None, None
        if interrupted_an_import():
            self._skip(spec, "it interrupted an import")
            return None, None
        began, choice, device = time.perf_counter(), None, None
        try:
            choice = routes.choose(spec, options)
            if choice is not ON_HOST:
                device, stream = routes.open(choice)
            if (took := time.perf_counter() - began) > _NOTICEABLE:
                _leave_out(list(open_spans()), took)
            if device is None or device.label == HOST:
                routes.remember(spec, options, choice, HOST_LANE)
                return HOST_LANE, None
            state.exit_before(choice.adapter)
            lane = state.devices.known_lane(device, stream)
            if lane is None and device.backend.is_capturing(stream):
                self._skip(device.label, _CAPTURING)
                return None, None
            if lane is None and device.needs_warm_up(stream):
                is_idle = device.catch_up(stream)  # this wait is for the program's own work
                lane = aside(lambda: state.devices.lane(device, stream, is_idle), in_gate=True)
            elif lane is None:
                lane = state.devices.lane(device, stream)
            has_rivals = routes.look_at_rivals(spec, options, choice, device, stream)
            routes.remember(spec, options, choice, lane, has_rivals)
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
            return lane, stream
        return None, None

    def _skip(self, device: object, cause: str | None, error: Exception | None = None) -> None:
        self._row = self._find_row(device if isinstance(device, str) else "?")
        reading = Reading().blank()
        reading.began = time.perf_counter()
        if error is not None:
            reading.lose(Verdict.SKIPPED, error)
        reading.conclude(Verdict.SKIPPED, cause)
        self._reading, self._lane, self._stream, self._kind = reading, None, None, _SKIPPED
        _make_current(self)

    def _skip_after_error(self, lane: Lane, error: Exception) -> None:
        if state.gate.call(lambda: lane.device.error_means_capture(error, self._stream)):
            self._skip(lane.label, _CAPTURING)
        else:
            self._skip(lane.label, None, lane.device.failed(error))

    def _leave(self, kind: object, error: object, traceback: object) -> None:
        entry: Any
        row: Any  # where the entry goes: the span's row or, for a reading, the inbox
        if self._exit is _ended:
            _ended()
        if self._kind is _ON_HOST:
            row = self._row
            row.ended = self._ended = ended = time.perf_counter()
            entry = ended - self._began
            if self._inner:
                row.inner += self._inner if self._inner < entry else entry
        elif self._kind is _ON_DEVICE:
            row, entry = self._row, self._reading
            if row.inbox is not None:
                entry.row, row = row, row.inbox
            lane: Any = self._lane
            caller = state.this_thread.caller
            if caller.inside or lane.device.inherited:
                self._end_unrecorded(lane)
            else:
                try:
                    try:
                        caller.inside = True
                        if not state.settings.enabled or lane.is_capturing():
                            lane.abandon(entry, _CAPTURING if state.settings.enabled else _DISABLED)
                        elif lane.end(entry, self._stream, kind is not None):
                            state.devices.follow_up(lane, entry, kind is not None)
                            state.table.inbox.after_poll()
                        if self._options is not None and kind is None:
                            self._look_for_escaped_work(lane)
                    except Exception as failure:
                        self._lose(lane, failure, is_news=kind is None)
                    caller.inside = False
                except BaseException:
                    caller.inside = False
                    raise
            self._stream = None
        elif (entry := self._end_unusual(kind)) is None:
            return
        else:
            row = self._row
            if isinstance(entry, Reading) and row.inbox is not None:
                entry.row, row = row, row.inbox
        self._exit = _ended
        ledger = row.ledger
        ledger.append(entry)
        if len(ledger) > row.fold_at:
            row.fold()
        if state.journal.thread is not None:
            self._note_in_journal()
        parent = self._parent
        if parent is not None:
            if parent._exit is _ended:
                parent = self._skip_ended_parents()
            if parent is not None and (parent._kind is _ON_HOST or parent._kind is _PAUSED):
                parent._inner += entry if type(entry) is float else entry.host_elapsed
        if state.notices.waiting and kind is None:
            give_notices()

    def _note_in_journal(self) -> None:
        """Spans of other threads run beside the step, unless they run its backward pass."""
        journal, thread = state.journal, get_ident()
        if thread != journal.thread and not self._runs_backward(thread):
            return
        entries, kind = journal.entries, self._kind
        if kind is _ON_HOST or kind is _PAUSED:
            entries.append((self._row, self._began, self._ended, None, None))
        else:
            reading = self._reading  # the span may have waited for its device since it ended
            ended = reading.seen if reading.source == "host" else reading.submitted
            entries.append((self._row, reading.began, ended, self._lane, reading))
        if len(entries) > LONGEST_SEGMENT:
            state.feed.steps.accounts.cut(Cut.PART, time.perf_counter(), open_entries())

    def _runs_backward(self, thread: int) -> bool:
        return thread in state.autograd_threads or (
            isinstance(self, LayerSpan) and backward_task() >= 0
        )

    def _skip_ended_parents(self) -> Span | None:
        """Spans that overlap would otherwise form a chain without end."""
        parent = self._parent
        while parent is not None and parent._exit is _ended:
            parent = parent._parent
        self._parent = parent
        return parent

    def _end_unusual(self, exception: object) -> float | Reading | None:
        """Return the span's entry for its row, if it has one."""
        if state is None:  # Python is exiting, and has cleared this module's names
            return None
        if self._kind is None or self._exit is _ended:
            _ended()
        if self._kind is _PAUSED:
            self._row.ended = self._ended = time.perf_counter()
            self._row.inner += min(self._inner, self._host_seconds())
            return self._host_seconds()
        if self._kind is _SKIPPED:
            self._reading.submitted = time.perf_counter()
            if exception is not None:
                self._reading.take_error()  # the program has an error of its own to deal with
            return self._reading
        self._exit = _ended
        return None

    def _end_unrecorded(self, lane: Lane) -> None:
        forked = lane.device.inherited
        cause = "the process forked during it" if forked else "it ended in a finaliser"
        self._reading.submitted = time.perf_counter()
        self._reading.conclude(Verdict.SKIPPED, cause)

    def _lose(self, lane: Lane, failure: Exception, is_news: bool) -> None:
        """The runtime raised at the span's end. A read raises the error too, if it is news."""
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

    def _look_for_escaped_work(self, lane: Lane) -> None:
        reading = self._reading
        if self._options and self._options.drain and reading.verdict is not Verdict.SKIPPED:
            reading.untimed = escaped.untimed_after(lane, reading, self._stream, self._row.path)

    # Nesting.

    def _look_beyond_this_thread(self, current: Span | None) -> Span | None:
        """On one of autograd's threads, an outermost span goes inside the span of `backward()`."""
        if current is not None and get_ident() not in state.autograd_threads:
            follow_this_thread()  # it may have moved to another asyncio task
            return current
        threads = state.threads
        if isinstance(self, LayerSpan) or not threads.is_autograds():
            if current is None:
                follow_this_thread()
            return current
        own = next(open_spans(current), None) if current else None
        others = filter(None, threads.current_in_the_programs_threads())
        if own is not None and all(own not in open_spans(each) for each in others):
            return own
        foster: Span | None = threads.current_in_the_caller_of_backward()
        return foster

    def _hold_without_with(self) -> None:
        """Keep a span open that was entered by a call of `__enter__`, and not by `with`."""
        self._exit = self._pinned_exit()
        frame = _frame_outside()
        if frame is not None and frame.f_code.co_name in _DELEGATES:
            while frame.f_back is not None and frame.f_code.co_name in _ENTERERS:
                frame = frame.f_back
            # This is the frame of that `with` block. An ExitStack's block may be anywhere.
            is_known = frame.f_code.co_name not in _DELEGATES
            vars(self._exit)["scope"] = (id(frame), frame.f_code) if is_known else None
            return
        unscoped = state.unscoped_spans
        unscoped[self] = None
        if len(unscoped) > _MOST_UNSCOPED:
            for oldest in list(unscoped)[: _MOST_UNSCOPED // 2]:
                oldest._disown()
                oldest._parent = None

    def _pinned_exit(self) -> Callable[..., None]:
        """An `_exit` that holds itself until it is called, as a `with` statement would."""

        def leave(kind: object, error: object, traceback: object) -> None:
            pin.clear()
            state.unscoped_spans.pop(self, None)
            self._leave(kind, error, traceback)

        pin = [leave]
        return leave

    def _disown(self) -> None:
        """Stop being a parent. The span is still timed, if it ends after all."""
        state.unscoped_spans.pop(self, None)
        if self._exit is not _ended:
            self._exit = self._leave  # a new bound method, which nobody holds

    def _move_to(self, row: Row) -> None:
        """Make an open span a part of a call, whose row takes readings without the inbox."""
        self._row = row
        if self._kind is _ON_DEVICE:
            self._reading.call = row

    def _find_row(self, device: str) -> Row:
        """The row of a span that its parent's cache does not have."""
        table, parent = state.table, self._parent
        if self._name is None:  # the span was made while timing was off
            self._name = state.call_sites.name(_frame_outside() or sys._getframe())
        above, name = table.root if parent is None else parent._row, self._name
        row = table.recall(above, name, device)
        if row is None:
            state.job.look_at_group()  # it may be gone by the time the profile is saved
            follow_this_thread()  # a task that inherited its parent span has not done so yet
            may_recurse = not isinstance(self, LayerSpan)
            if table.repeats(above, name) and self._only_overlaps():
                above = self._row_of_open_spans()
            row = table.find(above, name, device, may_recurse)
            row.generator = None if isinstance(self, Resumption) else _entering_generator()
        if not row.in_cycle:
            return row
        open_rows: frozenset[Row] = getattr(parent, "_open_rows", frozenset())
        self._open_rows = open_rows if row in open_rows else open_rows | {row}
        return table.inner_calls(row) if row in open_rows else row

    def _only_overlaps(self) -> bool:
        """Whether the span of this name in the parent's path has ended, so this is no recursion."""
        return all(span._name != self._name for span in open_spans())

    def _row_of_open_spans(self) -> Row:
        """The row that the parent would have, without the spans above it that have ended."""
        row = state.table.root
        for span in reversed(list(open_spans())):
            name, device = span._name, span._row.device
            row = state.table.recall(row, name, device) or state.table.find(row, name, device)
        return row

    def __call__(self, function: F) -> F:
        """Use it as a decorator: each call gets a span of its own."""
        decorated: F = state.decorate(function, self._device, self._name, self._options)
        if self._kind is None and not (self._device is None or type(self._device) is str):
            # An unused span lives until the collector runs, and would keep the user's tensor alive.
            self._device, self._kind, self._exit = None, _OFF, _ended
        return decorated

    # What `SpanResults` reads.

    def _has_ended(self) -> bool:
        return getattr(self, "_exit", None) is _ended  # an OffSpan has none until then

    def _peek(self) -> Reading:
        if not self._has_ended():
            raise RuntimeError("this span has not ended; read it after its `with` block")
        if self._kind is _ON_DEVICE or self._kind is _SKIPPED:
            return self._reading
        reading = Reading().blank()
        if self._kind is _OFF:
            reading.began = reading.submitted = math.nan
            reading.conclude(Verdict.SKIPPED, _DISABLED)
        elif self._kind is _UNTIMED:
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
        return max(
            0.0, self._ended - self._began - (self._paused if self._kind is _PAUSED else 0.0)
        )

    def _live_lane(self) -> Lane | None:
        lane = self._lane if self._kind is _ON_DEVICE else None
        return None if lane is None or lane.device.inherited else lane

    def _title(self) -> tuple[str, str]:
        row, spec = getattr(self, "_row", None), self._device
        device = row.device if row else spec if isinstance(spec, str) else "no device"
        return printable(str(self._name or "span")), printable(device)

    @property
    def untimed(self) -> float | None:
        """How long the device stayed busy after the span's end. None without drain=True."""
        on_host = self._peek().source == "host" and self._kind is not _ON_DEVICE
        if on_host and self._options is not None and self._options.drain:
            return 0.0
        return getattr(self._peek(), "untimed", None)

    def __repr__(self) -> str:
        return self._describe("not entered" if self._kind is None else "running")

    def __copy__(self) -> Span:
        return self if self._kind is not None else new_span(self._device, self._name, self._options)

    def __deepcopy__(self, memo: object) -> Span:
        return self.__copy__()

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A checkpoint that holds a span must load without devtimer."""
        if self._kind is None:
            return contextlib.nullcontext, ()
        return self._as_plain_data().__reduce__()


def _count_of_an_unheld_exit() -> int:
    span = Span()
    span._exit = span._leave
    return getrefcount(span._exit)


_UNHELD = _count_of_an_unheld_exit()
# A span that one of these enters is ended by somebody else's `with` block.
_ENTERERS = ("__enter__", "__aenter__")
_DELEGATES = (*_ENTERERS, "enter_context")


class OffSpan(Span):
    """Made while timing is off. It is cheap because its methods have small frames."""

    __slots__ = ()

    def __enter__(self) -> Span:
        if self._kind is not None or state.settings.enabled:
            if self._kind is None:
                self._exit = self._pinned_exit()
            return Span.__enter__(self)
        self._kind = _OFF
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if self._kind is _OFF:
            self._exit = _ended
        else:
            self._exit(kind, error, traceback)


class ObservedSpan(Span):
    """Made while anything listens, so that a plain span pays for none of it."""

    __slots__ = ("_close_range",)
    _close_range: Callable[[], object] | None

    def __enter__(self) -> Span:
        if state.lifecycle.is_due or len(state.feed.spans) > BACKLOG:
            upkeep(time.perf_counter(), aside)
        if state.at_own_span is not None and not isinstance(self, Stretch):
            notice_own_span()
        annotate = state.settings.annotate
        self._close_range = None
        if not (state.budget.untimed_paths and self._enter_untimed()):
            Span.__enter__(self)
        if self._kind is not _OFF:
            if self._options is not None and self._options.peers is not None:
                self._row.role = PEERS if self._options.peers else OWN
            if annotate:
                self._close_range = _open_range(annotate, self._name)
        return self

    def _leave(self, kind: object, error: object, traceback: object) -> None:
        if self._kind is None or self._kind is _OFF or self._exit is _ended or state is None:
            self._end_unusual(kind)
            return
        if self._close_range is not None:
            self._close_range()
        if self._kind is _UNTIMED:
            self._leave_untimed()
            return
        Span._leave(self, _QUIETLY if kind is None and self._kind is _ON_HOST else kind, None, None)
        if self._kind is _ON_HOST:
            began, ended = self._began, self._ended
            figure: Any = ended - began
            stream = 0
        else:
            began, figure, ended, stream = self._outcome()
        if state.is_listening and self._row.device:
            state.feed.note(self._row, self._name, stream, began, figure, ended)
        if kind is None:
            if self._parent is None or ended > state.upkeep_at or len(state.feed.spans) > BACKLOG:
                upkeep(ended, aside)
            if state.notices.waiting:
                give_notices()

    def _enter_untimed(self) -> bool:
        """Nest and count, and do no more. Return False if the span must be timed after all."""
        if self._kind is not None or not state.settings.enabled:
            return False
        parent = state.current.get()
        if state.autograd_threads or (parent is None and not isinstance(self, LayerSpan)):
            parent = self._look_beyond_this_thread(parent)
        while parent is not None and (
            parent._exit is _ended or getrefcount(parent._exit) == _UNHELD
        ):
            parent = parent._parent
        row = self._untimed_row(state.table.root if parent is None else parent._row)
        if row is None or (self._options is not None and self._options.drain):
            return False
        if getrefcount(self._exit) == _UNHELD:
            self._hold_without_with()
        self._parent, self._row, self._device = parent, row, None
        self._began = time.perf_counter()
        self._kind = _UNTIMED
        _make_current(self)
        return True

    def _untimed_row(self, above: Row) -> Row | None:
        row = above.children.get(self._name)
        return row if row is not None and row.path in state.budget.untimed_paths else None

    def _leave_untimed(self, count: int = 1) -> None:
        row, parent = self._row, self._parent
        self._ended = ended = time.perf_counter()
        seconds = ended - self._began
        self._exit = _ended
        row.untimed += count
        row.untimed_seconds += seconds
        if parent is not None:
            if parent._exit is _ended:
                parent = self._skip_ended_parents()
            if parent is not None and (parent._kind is _ON_HOST or parent._kind is _PAUSED):
                parent._inner += seconds
        is_stall = seconds > _STALL * state.budget.step_length and row.device is HOST
        if is_stall and state.journal.thread == get_ident():
            state.journal.entries.append((row, self._began, ended, None, None))

    def _outcome(self) -> tuple[float, float | Reading, float, int]:
        if self._kind is _PAUSED:
            return self._began, self._host_seconds(), self._ended, 0
        reading = self._reading
        return reading.began, reading, reading.submitted, self._lane.number if self._lane else 0


_QUIETLY = object()  # stands for an exception, so that no warning is raised before the feed has it


class LayerSpan(ObservedSpan):
    """A span around a layer of a watched model. Layers repeat names without being recursive."""

    __slots__ = ("_before",)
    _before: Span | None


class Stretch(LayerSpan):
    """A part of one call of an automatic phase. The call chooses its row, and counts itself."""

    __slots__ = ("_owner",)
    _owner: StretchOwner

    def _untimed_row(self, above: Row) -> Row | None:
        return self._owner.row_if_untimed(above)

    def _leave_untimed(self, count: int = 0) -> None:
        ObservedSpan._leave_untimed(self, count)

    def _runs_backward(self, thread: int) -> bool:
        return True  # only the stepping thread and its backward passes have phases


class StretchOwner(Protocol):
    def row_if_untimed(self, above: Row) -> Row | None: ...
    def row_if_timed(self, found: Row) -> Row: ...
    def hold(self, span: Span, end: Callable[..., None]) -> None:
        """The span is open for as long as its owner holds `end`."""


class Resumption(ObservedSpan):
    """One stretch of a decorated generator, from a `next` to its `yield`."""

    __slots__ = ("_call", "_consumer")
    _call: GeneratorCall
    _consumer: Span | None

    def _untimed_row(self, above: Row) -> None:
        return None

    def __enter__(self) -> Span:
        self._consumer = state.current.get()
        ObservedSpan.__enter__(self)
        call = self._call
        if self._kind is _OFF or self._row is state.table.unread:
            return self
        if call.row is None:
            call.row = CallRow.of(self._row)
        self._move_to(call.row)
        if call.left_open:  # a `with timed` block lies around the generator's `yield`
            call.left_open[-1]._parent = self
            _make_current(call.left_open[0])
        return self

    def _leave(self, kind: object, error: object, traceback: object) -> None:
        left_open = []
        if self._kind is not _OFF:
            for span in open_spans():
                if span is self or span is self._parent:
                    break
                left_open.append(span)
            self._call.left_open = left_open
            _make_current(self._consumer)
        del self._call, self._consumer
        ObservedSpan._leave(self, kind, error, traceback)


class GeneratorCall:
    """One call of a generator. Its time is the sum of its resumptions, and counts as one span."""

    def __init__(self, device: object, name: str, options: Options | None) -> None:
        self._request = (device, name, options)
        self.row: CallRow | None = None
        self.left_open: list[Span] = []  # innermost first

    def resumption(self) -> Span:
        span: Any = new_span(*self._request, Resumption)
        span._call = self
        return span  # type: ignore[no-any-return]

    def close(self) -> None:
        self.left_open = []
        if self.row is not None:
            self.row.closed = True


class _Sink(Span):
    __slots__ = ()

    def __enter__(self) -> Span:
        self._parent, self._row, self._inner = open_span(), state.table.unread, 0.0
        self._kind = _ON_HOST
        _make_current(self)
        return self

    def _leave(self, kind: object, error: object, traceback: object) -> None:
        self._exit = _ended


class InertSpan(Span):
    """What `timed` gives while torch.compile traces. It touches no state but its own."""

    __slots__ = ("__dict__",)
    _kind = _OFF
    _device = _name = _options = None
    _exit = staticmethod(_ended)

    # These are constants, because Dynamo would otherwise trace the code behind the properties.
    elapsed = elapsed_ms = device_elapsed = host_elapsed = math.nan
    verdict = Verdict.SKIPPED
    source = "none"
    reason = "torch.compile was tracing it."

    def __enter__(self) -> Span:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        return None

    def __call__(self, function: F) -> F:
        """A module that torch imports while it compiles must still get its functions decorated."""
        return function if is_dynamo_tracing() else Span.__call__(self, function)


state.use_spans(plain=Span, observed=ObservedSpan, off=OffSpan)


# The last four arguments are meant to be passed by keyword. They are not declared so, because
# Python calls a function that has keyword-only arguments by a slower path.
def timed(
    device: object = None,
    name: str | None = None,
    stream: object = None,
    backend: str | None = None,
    drain: bool = False,
    peers: bool | None = None,
) -> Span:
    """Time a block, or each call of a function, on a device, without waiting for it.

    Args:
        device: A string such as "cuda", "xpu:1", "dpctl" or "cpu", or a device, stream, queue or
            array. By default, the accelerator that the program has initialised, else "cpu".
        name: The name in reports. By default the call site, or a function's qualified name.
        stream: The stream to time. By default the device's current stream at entry.
        backend: The adapter to use, where several serve the device.
        drain: Wait for the whole device at both ends, and warn of work on other streams.
        peers: Whether the block waits for other ranks. By default its name decides.
    """
    compiler = state.compiler
    if compiler is not None:
        if compiler.is_dynamo_compiling():
            return InertSpan()
        if compiler._is_compiling_flag and traces_here():
            return _inert_span(device, name, Options(stream, backend, drain, peers))
    elif "torch" in modules and is_compiling():
        if is_dynamo_tracing():
            return InertSpan()
        return _inert_span(device, name, Options(stream, backend, drain, peers))
    # The rest is `new_span`, spelt out to save a call.
    kind: type[Span] = state.span_class
    if stream is None and backend is None and not drain and peers is None:
        span = kind()
        span._options = None
    else:
        span = ObservedSpan() if peers is not None and kind is Span else kind()
        span._options = _new_tuple(Options, (stream, backend, drain, peers))
    span._device = device
    span._kind = None
    if kind is OffSpan:
        span._name = name
        return span
    span._name = state.call_sites.name(sys._getframe(1)) if name is None else name
    span._exit = span._leave
    return span


_new_tuple = tuple.__new__  # a named tuple's own constructor is written in Python


def new_span(
    device: object, name: str, options: Options | None, kind: type[Span] | None = None
) -> Span:
    kind = kind or state.span_class
    span = ObservedSpan() if options and options.peers is not None and kind is Span else kind()
    span._device, span._name, span._options, span._kind = device, name, options, None
    span._exit = span._leave
    return span


def _inert_span(device: object, name: str | None, options: Options) -> Span:
    span = InertSpan()
    vars(span).update(_device=device, _name=name, _options=options)
    return span


# What other modules may do with a span.


def open_span() -> Span | None:
    """The caller's innermost open span. One that has ended stays in `current`, to save a write."""
    return next(open_spans(), None)


def open_spans(innermost: Span | None = None) -> Iterator[Span]:
    """The caller's open spans, or those from a given one outward, innermost first."""
    span = innermost or state.current.get()
    while span is not None:
        if is_open(span):
            yield span
        span = span._parent


def is_open(span: Span) -> bool:
    entered = span._kind is not None and span._kind is not _OFF
    return entered and span._exit is not _ended and getrefcount(span._exit) > _UNHELD


def open_entries() -> list[Entry]:
    """The caller's open spans, for the journal."""
    entries: list[Entry] = []
    for span in open_spans():
        # A span that a handler has interrupted in `__enter__` may not have its time yet.
        if span._kind is _ON_HOST or span._kind is _PAUSED:
            entries.append((span._row, getattr(span, "_began", math.inf), math.inf, None, None))
        elif span._kind is not _UNTIMED:
            began = getattr(span._reading, "began", math.inf)
            entries.append((span._row, began, math.inf, span._lane, span._reading))
    return entries


def _open_in(current: Span | None) -> list[tuple[Row, Reading | None]]:
    """For the monitor, from a thread's current span: each open span's row and any reading."""
    spans = open_spans(current) if current else ()
    return [(span._row, span._reading if span._kind is _ON_DEVICE else None) for span in spans]


state.open_in = _open_in


def mark_as_fetch(span: Span, earlier_by: float) -> None:
    if span._kind is _ON_HOST:
        span._began -= earlier_by
        span._row.role = FETCH


def name_of_span(span: Span) -> str:
    return str(span._name)


def lane_and_reading(span: Span) -> tuple[Lane | None, Reading]:
    """Of a span that has ended. Nothing is waited for."""
    return span._live_lane(), span._peek()


def await_result(span: Span, result: T) -> T:
    """Where there is no device clock, a function is not done until its result is."""
    if span._kind is _ON_DEVICE and (lane := span._live_lane()) and not lane.backend.has_clock:
        try:
            state.gate.call(lambda: lane.await_result(span._reading, span._stream, result))
        except Exception as error:
            span._reading.lose(Verdict.SKIPPED, lane.device.failed(error))
    return result


def discard(span: Span) -> None:
    """Leave an open span on the host out of the profile."""
    if span._kind in (_ON_HOST, _PAUSED, _UNTIMED):
        span._row = span._row.stand_in()
        span._row.device = ""  # the feed takes no span without a device


def open_since(moment: float) -> int:
    """How many of the caller's open spans began after a moment, and will report to the feed."""
    count = 0
    for span in open_spans():
        if span._kind is _UNTIMED:
            continue
        # A span that a handler has interrupted in `__enter__` may not have its time yet.
        if span._kind is _ON_HOST or span._kind is _PAUSED:
            began = getattr(span, "_began", math.inf)
        else:
            began = getattr(span._reading, "began", math.inf)
        if began < moment:
            break
        count += isinstance(span, ObservedSpan)
    return count


def is_in_benchmark() -> bool:
    span = open_span()
    return span is not None and span._row is state.table.unread


def sink() -> Span:
    """A span for a `with` block. The spans begun in that block go to a row that nothing reads."""
    return new_span(HOST, "benchmark", None, _Sink)


def forget_unending_spans() -> None:
    """At `reset()`: spans that nothing is bound to end stop being parents."""
    running: set[object] = {None}  # an unknown scope may be running
    frame = _frame_outside()
    while frame is not None:
        running |= {frame.f_code, (id(frame), frame.f_code)}
        frame = frame.f_back
    spans = list(open_spans())
    suspended = [s for s in spans if s._row.generator and s._row.generator not in running]
    delegated = [span for span in spans if hasattr(span._exit, "scope")]
    out_of_scope = [span for span in delegated if vars(span._exit)["scope"] not in running]
    del spans
    for span in [
        *_held_by_nobody(delegated),
        *out_of_scope,
        *suspended,
        *state.unscoped_spans.copy(),
    ]:
        span._disown()


def _held_by_nobody(spans: list[Span]) -> list[Span]:
    """Those that an ExitStack or a wrapper has entered and then lost, as after an interrupt."""
    lost = {id(span): span for span in spans}
    if lost:
        arguments = tuple(spans)
        pins = [cell for span in spans for cell in cast(Any, span._exit).__closure__]
        ours = (spans, lost, arguments, *pins)
        for holder in gc.get_referrers(*arguments):
            is_ours = isinstance(holder, Span | FrameType) or any(holder is each for each in ours)
            if not (is_ours or type(holder).__name__.startswith("hamt")):  # a context's insides
                for held in gc.get_referents(holder):
                    lost.pop(id(held), None)
    return list(lost.values())


def open_layer(device: object, name: str, parent: Span | None) -> Span:
    """Open a layer's span under `parent`, for a hook that cannot use a `with` block."""
    span: Any = new_span(device, name, None, LayerSpan)
    span._before = state.current.get()
    try:
        _make_current(parent)
        return span.__enter__()  # type: ignore[no-any-return]
    except BaseException:
        span._disown()
        _make_current(span._before)
        raise


def close_layer(span: Any, failing: bool = False) -> None:
    """End a span from `open_layer`. Closing it twice does nothing."""
    if span._exit is not _ended:
        before = span._before
        if open_span() is span:
            _make_current(before)
        span._before = None
        span._exit(Exception if failing else None, None, None)


def open_stretch(owner: StretchOwner, device: object, name: str) -> None:
    span: Any = new_span(device, name, None, Stretch)
    span._owner = owner
    try:
        owner.hold(span, span._exit)
        span.__enter__()
        del span._owner
    except BaseException:
        span._disown()
        raise
    if span._kind not in (_OFF, _UNTIMED) and span._row is not state.table.unread:
        span._move_to(owner.row_if_timed(span._row))


def continue_under(span: Span) -> None:
    """Make the caller's next span a sibling of one that another thread opened."""
    _make_current(span._parent)


def row_of(span: Span | None) -> Row:
    return state.table.root if span is None else span._row


def notice_own_span() -> None:
    if (notice := state.at_own_span) is not None and not is_in_benchmark():
        notice()


def follow_this_thread() -> None:
    if not (_collecting and state.finalisers.running_here()):
        state.threads.follow()


def _make_current(span: Span | None) -> None:
    if not (_collecting and state.finalisers.running_here()):
        state.current.set(span)


def _frame_outside() -> FrameType | None:
    """The frame that called into this module."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals is globals():
        frame = frame.f_back
    return frame


def _entering_generator() -> CodeType | None:
    """The code of a generator that is entering the span, unless `contextmanager` drives it."""
    frame = _frame_outside()
    if frame is None or not frame.f_code.co_flags & _GENERATOR:
        return None
    return None if frame.f_back and frame.f_back.f_code.co_name in _DELEGATES else frame.f_code


def _open_range(kind: str, name: str) -> Callable[[], object]:
    if kind not in state.range_openers:
        state.range_openers[kind] = ranges.opener(kind)
    return state.range_openers[kind](printable(str(name)))


def aside(action: Callable[[], T], in_gate: bool = False) -> T:
    """Run work of devtimer's own, and leave its time out of the caller's open spans."""
    spans = list(open_spans())
    if not spans:
        return action()

    def outside_every_span() -> T:
        _make_current(None)
        return action()

    with_runtime: Any = (lambda call: call()) if in_gate else state.gate.call
    on_streams = [
        pauses.OnStream(lane, span._reading, span._stream)
        for span in spans
        if (lane := span._live_lane())
    ]
    hidden = on_streams and with_runtime(lambda: pauses.begin(on_streams))
    began = time.perf_counter()
    try:
        return contextvars.copy_context().run(outside_every_span)
    finally:
        _leave_out(spans, time.perf_counter() - began)
        if hidden:
            with_runtime(lambda: pauses.end(hidden))


def _leave_out(spans: list[Span], seconds: float) -> None:
    for span in filter(is_open, spans):
        if span._kind is _ON_DEVICE:
            pauses.pause_of(span._reading).on_host += seconds
        elif span._kind is _PAUSED:
            span._paused += seconds
        elif span._kind is _ON_HOST:
            span._paused, span._kind = seconds, _PAUSED
