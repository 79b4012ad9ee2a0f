"""A span's life: entering it, finding its row, and leaving it. docs/internals.md describes it."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from sys import getrefcount
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from .._clocks.lane import Lane
from .._clocks.reading import Reading
from .._log.events import SpanInterval
from .._process.state import state
from .._records import HOST
from .._rows.row import Row
from .._verdict import Verdict
from . import escaped, misplaced, nesting
from .nesting import (
    ENDED,
    MISPLACED,
    OFF,
    ON_DEVICE,
    ON_HOST,
    PAUSED,
    QUIETLY,
    SKIPPED,
    UNHELD,
    collecting,
)
from .results import SpanResults
from .unending import entering_generator, hold_without_with
from .upkeep import give_notices

S = TypeVar("S", bound="BaseSpan")


class _SpanType(type):
    """ExitStack calls `type(span).__exit__`, which must be a function and not the slot."""

    @property
    def __exit__(cls) -> Callable[..., None]:  # noqa: PLE0302
        own = vars(cls).get("__exit__")
        return cast(Callable[..., None], own) if callable(own) else _call_exit


def _call_exit(span: BaseSpan, kind: object, error: object, traceback: object) -> None:
    span._exit(kind, error, traceback)


class BaseSpan(SpanResults, metaclass=_SpanType):
    """It has no `__init__`, to save a call. `observed.new_span` shows what its maker must set."""

    __slots__ = ("_parent", "_above", "_inner", "_open_rows", "_interval", "_result")

    _parent: BaseSpan | None
    _above: Row  # the row that its own goes under
    _inner: float  # on the host, the time in its children
    _open_rows: frozenset[Row]  # in a recursion, the rows of the cycle that have a span open
    _interval: SpanInterval  # only a span that is in the log has this
    _result: object  # what a decorated function on the host returned, until its span ends
    _may_recurse = True

    if TYPE_CHECKING:

        def __exit__(
            self,
            kind: type[BaseException] | None,
            error: BaseException | None,
            traceback: TracebackType | None,
        ) -> None: ...

    else:
        __exit__ = SpanResults._exit

    def __enter__(self: S, above: Row | None = None) -> S:
        """A subclass that has set `_parent` itself passes the row that this one's goes under."""
        if self._kind is not None:
            raise RuntimeError("a span is entered once; call devtimer.timed() again for a new one")
        if not state.settings.enabled:
            self._kind = OFF
            return self
        if getrefcount(self._exit) == UNHELD:
            hold_without_with(self)
        if above is None:
            parent = state.current.get() or nesting.parent_in_any_thread()
            while parent is not None and (
                parent._exit is ENDED or getrefcount(parent._exit) == UNHELD
            ):  # this is `open_span`, spelt out to save a call
                parent = parent._parent
            self._parent = parent
            above = state.table.root if parent is None else parent._row
        row = above.children.get(self._name)
        device = self._device
        if type(device) is not str or self._options is not None:
            route = state.routes.recall(device, self._options)
            if (route is None or not route.on_host) and self._enter_device(route, above, row):
                return self
            if device is not None:
                self._device = HOST  # or the span would keep the user's tensor alive
        elif device != HOST and self._enter_device(state.routes.by_text.get(device), above, row):
            return self
        if row is None or row.device is not HOST:
            row = self._find_row(above, HOST)
        self._row = row
        self._inner = 0.0
        self._kind = ON_HOST
        if not (collecting and state.finalisers.running_here()):
            state.current.set(self)
        self._began = time.perf_counter()
        return self

    def _enter_device(self, route: Any, above: Row, row: Row | None) -> bool:
        """Return False if the span belongs on the host after all."""
        self._above = above
        if row is not None:
            self._row = row
        kind = self._start(route, None if row is None else row.device)
        if kind is ON_HOST:
            return False
        if type(self._device) is not str:
            self._device = None
        if kind is ON_DEVICE:
            self._reading.row, parent = self._row, self._parent
            if parent is not None and parent._kind is ON_DEVICE and parent._lane is self._lane:
                self._reading.outer = parent._reading
        self._kind = kind
        if kind is not OFF and not (collecting and state.finalisers.running_here()):
            state.current.set(self)
        return True

    def _learn_device(self, label: str) -> None:
        self._row = self._find_row(self._above, label)

    def _leave(self, kind: object, error: object, traceback: object) -> None:
        entry: Any
        if self._exit is ENDED:
            ENDED()
        if self._kind is ON_HOST:
            row = self._row
            row.ended = self._ended = ended = time.perf_counter()
            entry = ended - self._began
            if self._device is None:
                route = state.routes.recall(None, self._options)
                if route is None or not route.on_host:
                    entry = self._reading_if_misplaced(kind) or entry
                self._result = None
            if self._inner and self._kind is ON_HOST:
                row.inner += self._inner if self._inner < entry else entry
        elif self._kind is ON_DEVICE:
            self._finish(kind is not None)
            row, entry, self._stream = self._row, self._reading, None
        elif (entry := self._end_unusual(kind)) is None:
            return
        else:
            row = self._row
        self._exit = ENDED
        ledger = row.ledger
        ledger.append(entry)
        if len(ledger) > row.fold_at:
            row.fold()
        if self._parent is not None:
            self._tell_parent(entry if type(entry) is float else entry.host_elapsed)
        if state.notices.waiting and kind is None:
            give_notices()

    def _tell_parent(self, host_seconds: float) -> None:
        """Ended parents are dropped, or spans that overlap would form a chain without end."""
        parent = self._parent
        while parent is not None and parent._exit is ENDED:
            parent = self._parent = parent._parent
        if parent is not None and (parent._kind is ON_HOST or parent._kind is PAUSED):
            parent._inner += host_seconds

    def _end_unusual(self, exception: object) -> float | Reading | None:
        """Return the span's entry for its row, if it has one."""
        if state is None:  # Python is exiting, and has cleared this module's names
            return None
        if self._kind is None or self._exit is ENDED:
            ENDED()
        if self._kind is PAUSED:
            self._row.ended = self._ended = time.perf_counter()
            reading = self._reading_if_misplaced(exception) if self._device is None else None
            self._result = None
            if reading is not None:
                return reading
            self._row.inner += min(self._inner, self._host_seconds())
            return self._host_seconds()
        if self._kind is SKIPPED:
            self._reading.submitted = time.perf_counter()
            if exception is not None:
                self._reading.take_error()  # the program has an error of its own to deal with
            return self._reading
        self._exit = ENDED
        return None

    def _reading_if_misplaced(self, exception: object) -> Reading | None:
        """For a span that named no device and fell on the host, at the end of its block."""
        is_failing = exception is not None and exception is not QUIETLY
        seconds, result = self._host_seconds(), getattr(self, "_result", None)
        reading = misplaced.reading_for(self._options, seconds, self._ended, result, is_failing)
        if reading is not None:
            self._tell_parent(reading.seen - self._ended)  # the wait is not the parent's own time
            self._row.ended = self._ended = reading.seen
            reading.inner, reading.row = self._inner, self._row
            self._reading, self._kind = reading, MISPLACED
            if hasattr(self, "_interval"):
                self._interval.reading = reading
        return reading

    def _after_end(self, lane: Lane) -> None:
        reading = self._reading
        if self._options and self._options.drain and reading.verdict is not Verdict.SKIPPED:
            reading.untimed = escaped.untimed_after(lane, reading, self._stream, self._row.path)

    def _find_row(self, above: Row, device: str) -> Row:
        """The row of a span that the cache of the row above does not have."""
        table = state.table
        if self._name is None:  # the span was made while timing was off
            self._name = state.call_sites.name(nesting.frame_outside() or sys._getframe())
        name = self._name
        row = table.recall(above, name, device)
        if row is None:
            state.job.look_at_group()  # it may be gone by the time the profile is saved
            nesting.follow_this_thread()  # a task that inherited its parent has not done so yet
            if table.repeats(above, name) and not above.is_provisional and _only_overlaps(name):
                above = _row_of_open_spans()
            row = table.find(above, name, device, self._may_recurse)
            row.generator = self._entering_generator()
        if not row.in_cycle:
            return row
        open_rows: frozenset[Row] = getattr(self._parent, "_open_rows", frozenset())
        self._open_rows = open_rows if row in open_rows else open_rows | {row}
        return table.inner_calls(row) if row in open_rows else row

    _entering_generator = staticmethod(entering_generator)


def _only_overlaps(name: str) -> bool:
    """Whether the span of this name in the parent's path has ended, so this is no recursion."""
    return all(span._name != name for span in nesting.open_spans())


def _row_of_open_spans() -> Row:
    """The row that the parent would have, without the spans above it that have ended."""
    row = state.table.root
    for span in reversed(list(nesting.open_spans())):
        name, device = span._name, span._row.device
        row = state.table.recall(row, name, device) or state.table.find(row, name, device)
    return row
