"""Spans that are made while anything observes them: the log, a subscriber, a range or the saving.

A plain span pays for none of that.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from sys import getrefcount
from typing import Any, TypeVar

from .._clocks.routes import Options
from .._log.events import NOT_YET, SpanInterval
from .._log.log import ThreadLog
from .._process.state import state
from .._roles import FETCH, OWN, PEERS
from .._rows.row import Row
from . import nesting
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
    UNTIMED,
)
from .span import BaseSpan
from .unending import hold_without_with
from .upkeep import give_notices, upkeep

S = TypeVar("S", bound="ObservedSpan")

LONGEST_OWN_WORK = 1e-3  # at a span's start; one that takes longer has waited for its device


class ObservedSpan(BaseSpan):
    __slots__ = ("_close_range",)
    _close_range: Callable[[], object] | None
    _may_go_untimed, _is_fetch = True, False

    def __enter__(self: S, above: Row | None = None) -> S:
        if self._kind is not None or not state.settings.enabled:
            return BaseSpan.__enter__(self)
        if state.lifecycle.is_due or state.log.until_reading < 0:
            upkeep(time.perf_counter())
        at = time.perf_counter()
        self._parent = parent = self._find_parent()
        above = state.table.root if parent is None else parent._row
        self._close_range = None
        if state.log.is_on and above is not state.table.unread:
            self._enter_logged(at, parent, above)
        else:
            BaseSpan.__enter__(self, above)
        if self._kind is not OFF:
            if self._options is not None and self._options.peers is not None:
                self._row.role = PEERS if self._options.peers else OWN
            elif self._is_fetch:
                self._row.role = FETCH
            if state.settings.annotate:
                self._close_range = state.ranges.open(state.settings.annotate, self._name)
        return self

    def _find_parent(self) -> BaseSpan | None:
        if state.threads.of_autograd or state.current.get() is None:
            return nesting.parent_in_any_thread()
        return nesting.open_span()

    def _enter_logged(self, at: float, parent: BaseSpan | None, above: Row) -> None:
        log, interval = state.log, SpanInterval(at)
        thread = log.local.thread or log.this_thread()
        if state.threads.of_autograd:
            thread = thread_worked_for()
        interval.parent = outer = None if parent is None else interval_of(parent)
        interval.phase = None if outer is None else outer.phase
        running = thread.phase
        if (
            running
            and running is not interval.phase
            and not (running.is_over and running.is_over())
        ):
            interval.parent = interval.phase = running
            above = state.table.in_phase
        self._interval, interval.is_fetch = interval, self._is_fetch
        if not (state.reader.sampling.untimed and self._enter_untimed(above)):
            BaseSpan.__enter__(self, above)
            if self._kind is OFF:
                return
        _note_start(self, interval, thread)
        if interval.began - at > LONGEST_OWN_WORK:
            interval.at = interval.began
        phase = interval.phase
        if phase is not None and phase is interval.parent and interval.lane is not None:
            interval.reading.outer = phase.reading if phase.lane is interval.lane else None
        if interval.is_timed or phase is not None:
            log.add(interval)

    def _enter_untimed(self, above: Row) -> bool:
        """Nest and count, and do no more. Return False if the span must be timed after all."""
        row, sampling = above.children.get(self._name), state.reader.sampling
        at, phase = self._interval.at, self._interval.phase
        if row is None or not (self._may_go_untimed and sampling.skips(row, at)):
            return False
        if phase is not None and not sampling.skips(phase.signature, at):
            return False
        if self._options is not None and self._options.drain:
            return False
        if getrefcount(self._exit) == UNHELD:
            hold_without_with(self)
        self._row, self._device, self._interval.is_timed = row, None, False
        self._began = time.perf_counter()
        self._kind = UNTIMED
        nesting.make_current(self)
        return True

    def _leave(self, kind: object, error: object, traceback: object) -> None:
        if self._kind is None or self._kind is OFF or self._exit is ENDED or state is None:
            self._end_unusual(kind)
            return
        if self._close_range is not None:
            self._close_range()
        interval: SpanInterval | None = getattr(self, "_interval", None)
        exception = QUIETLY if kind is None and self._kind is ON_HOST else kind
        if self._kind is UNTIMED:
            self._ended, self._exit = time.perf_counter(), ENDED
            self._row.untimed += 1
            self._tell_parent(self._ended - self._began)
        else:
            self._give_entry(interval, exception)
        if interval is not None:
            _note_end(self, interval)
            if state.subscribers.wants_spans and interval.is_timed:
                state.subscribers.take_span(interval, self._name)
        if kind is None:
            now = time.perf_counter()
            if self._parent is None or now > state.log.upkeep_at:
                # A step's record waits for a span that was open when the step ended.
                upkeep(now, ends_step=interval is not None and interval.step is not None)
            if state.notices.waiting:
                give_notices()

    def _give_entry(self, interval: SpanInterval | None, exception: object) -> None:
        if interval is not None and (interval.phase is not None or interval.is_fetch):
            interval.entry = self._leave_without_entry(exception)
        else:
            BaseSpan._leave(self, exception, None, None)

    def _leave_without_entry(self, exception: object) -> Any:
        """End the span, and return the entry that its row would have got."""
        row = self._row
        try:
            self._row = state.table.unread
            BaseSpan._leave(self, exception, None, None)
        finally:
            self._row = row
        is_on_host = self._kind is ON_HOST or self._kind is PAUSED
        return self._host_seconds() if is_on_host else self._reading


def new_span(
    device: object, name: str, options: Options | None, kind: type[BaseSpan] | None = None
) -> Any:
    if kind is None:
        is_observed = state.is_observed or (options is not None and options.peers is not None)
        kind = ObservedSpan if is_observed else BaseSpan
    span = kind()
    span._device, span._name, span._options, span._kind = device, name, options, None
    span._exit = span._leave
    return span


def thread_worked_for() -> ThreadLog:
    """The caller's own thread or, on one of autograd's, the thread that is in `backward()`."""
    log, threads = state.log, state.threads
    caller = threads.caller_of_backward() if threads.is_autograds() else None
    return log.threads.get(caller or 0) or log.this_thread()


def interval_of(span: BaseSpan) -> SpanInterval:
    """An open span's interval. A span that began before the log did gets one now."""
    interval: SpanInterval | None = getattr(span, "_interval", None)
    if interval is None:
        for each in reversed(list(nesting.open_spans(span))):
            if not hasattr(each, "_interval"):
                each._interval = interval = SpanInterval(time.perf_counter())
                _note_start(each, interval, state.log.this_thread())
                interval.at = interval.began
                state.log.add(interval)
    return interval or SpanInterval(NOT_YET)


def start_the_log() -> None:
    if not state.log.is_on:
        state.start_the_log()
    if (span := nesting.open_span()) is not None and not nesting.is_in_benchmark():
        interval_of(span)


class _TrueEnd:
    """Asks a span when it ended. One that will never end is taken to have ended as it began."""

    __slots__ = ("_span",)

    def __init__(self, span: BaseSpan) -> None:
        self._span = span

    def __call__(self) -> float:
        span = self._span
        if span._exit is not ENDED:
            return NOT_YET if nesting.is_open(span) else 0.0
        is_on_device = span._kind is ON_DEVICE or span._kind is SKIPPED
        return span._reading.submitted if is_on_device else span._ended


def _note_start(span: BaseSpan, interval: SpanInterval, thread: ThreadLog) -> None:
    if span._kind is ON_DEVICE or span._kind is SKIPPED:
        interval.lane, interval.reading = span._lane, span._reading
        interval.began = span._reading.began
    else:  # a span that a handler has interrupted in `__enter__` may not have its time yet
        interval.began = getattr(span, "_began", interval.at)
    if interval.phase is None:
        interval.row = span._row
    else:
        interval.provisional_row = span._row
    interval.true_end = _TrueEnd(span)
    outer = thread.latest
    while outer is not None and outer.left < NOT_YET:
        outer = outer.outer
    interval.thread, interval.outer, thread.latest = thread.label, outer, interval


def _note_end(span: BaseSpan, interval: SpanInterval) -> None:
    reading = interval.reading
    if reading is None or span._kind is MISPLACED:
        interval.ended = left = span._ended
        if span._kind is not UNTIMED:
            interval.inner = span._inner
            interval.paused = getattr(span, "_paused", 0.0)
    elif reading.source == "host" or span._options is not None:  # it may have waited
        interval.ended = left = time.perf_counter()
    else:
        interval.ended, left = reading.submitted, time.perf_counter()
    # Spans that overlap would otherwise form chains without end.
    if interval.phase is None or interval.parent is not interval.phase:
        interval.parent = None
    while interval.outer is not None and interval.outer.left < NOT_YET:
        interval.outer = interval.outer.outer
    interval.left, interval.true_end = left, None
