"""The feed: it passes ended spans and steps to the trace and to subscribers."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from threading import get_ident
from typing import Any

from .._clocks.reading import Reading
from .._errors import pass_on_if_from_signal_handler
from .._notices import Notices, log_now
from .._records import SpanRecord, TraceEntry
from .._verdict import Verdict
from .accounts import Accounts
from .counts import Counts
from .row import Row
from .step_log import StepLog
from .sweep import Entry

MOST_WAITING = 16384  # records of each kind; beyond these, the oldest are dropped
BACKLOG = 1000  # with this many waiting, delivery does not wait for the outermost span to end
TURN = 0.1  # seconds of callbacks after which a span's end leaves the rest for later

Callback = Callable[[Any], object]
# An ended span. It is a plain tuple, because a named one would take longer to make than the span.
# The items are the row, the name, the thread, the step, the stream, the start, the figure and
# the end. The figure is a float for a span on the host, and a reading for one on a device.
Ticket = tuple[Row, str, str, int, int, float, "float | Reading", float]

_DELIVERER = "deliverer"


class _ThisThread(threading.local):
    label = "?"

    def __init__(self) -> None:
        thread = threading.current_thread()
        self.label = f"{thread.name} ({thread.native_id})"


class Feed:
    def __init__(self, notices: Notices, accounts: Accounts) -> None:
        self.span_subscribers: dict[object, Callback] = {}
        self.step_subscribers: dict[object, Callback] = {}
        self.steps = StepLog(accounts, Counts(notices))
        self.spans: deque[Ticket] = deque()  # in the order that they ended on the host
        self.dropped = 0
        self._trace: deque[Ticket] = deque(maxlen=0)
        self._trace_since = -math.inf
        self._notices = notices
        self._this_thread = _ThisThread()
        # The one thread that is delivering. Nobody waits for it: the others leave their records.
        self._turn: dict[str, int] = {}
        self._failed: set[object] = set()

    @property
    def is_listening(self) -> bool:
        return bool(self._trace.maxlen or self.span_subscribers or self.step_subscribers)

    def keep_trace(self, length: int) -> None:
        if length != self._trace.maxlen:
            self._trace = deque(self._trace.copy(), maxlen=length)

    def clear(self, now: float) -> None:
        self._trace_since = now
        self._trace.clear()
        self.dropped = 0
        self.steps.clear(keep_numbers=bool(self.step_subscribers))  # a logger needs them to rise

    def forget_phases(self, now: float, steps: int) -> None:
        """Drop what automatic phases have left, and take back the steps that they ended."""
        log = self.steps
        self._trace_since = now
        self._trace.clear()
        self.spans.clear()
        if steps:
            log.ended.clear()
        log.current.ledger = [{}]
        log.counts.drop_found(log.current.counts)
        log.owner.ended_by_phases = 0
        log.retract(steps)

    def note(
        self, row: Row, name: str, stream: int, began: float, figure: float | Reading, ended: float
    ) -> None:
        """Take a span that has just ended."""
        if self._turn and self.is_delivering_here():  # a callback's own spans would never end
            return
        counted = bool(self.step_subscribers) and not row.is_inner
        step = self.steps.add(row, figure, began, counted)
        if self._trace.maxlen or self.span_subscribers:
            ticket = (row, name, self._this_thread.label, step, stream, began, figure, ended)
            if began >= self._trace_since:
                self._trace.append(ticket)
            if self.span_subscribers:
                self.spans.append(ticket)
                if len(self.spans) > MOST_WAITING:
                    self._drop_oldest(self.spans)

    def end_step(self, now: float, number: int | None, straddlers: int, spans: list[Entry]) -> None:
        self.steps.end(now, number, straddlers, bool(self.step_subscribers), spans)
        if len(self.steps.ended) > MOST_WAITING:
            self._drop_oldest(self.steps.ended)

    def _drop_oldest(self, queue: deque[Any]) -> None:
        try:
            queue.popleft()
        except IndexError:
            return
        self._count_dropped(1)

    def _count_dropped(self, count: int) -> None:
        if count and not self.dropped:
            self._notices.log(
                "a devtimer subscriber is too slow, or a span that it waits for is stuck, so "
                "records are being dropped. The report counts them."
            )
        self.dropped += count

    def trace(self) -> list[TraceEntry]:
        """The spans of the trace whose figures are in, in the order that they ended."""
        tickets = self._trace.copy()
        return [_trace_entry(t) for t in tickets if isinstance(t[6], float) or t[6].is_read]

    # Delivery.

    @property
    def has_waiting(self) -> bool:
        return bool(self.spans or self.steps.ended)

    def has_ready(self) -> bool:
        """Whether `deliver` would call anyone now."""
        try:
            return not self._turn and bool(
                (self.spans and _is_final(self.spans[0]))
                or (self.steps.ended and self.steps.is_ready(self.steps.ended[0]))
            )
        except IndexError:  # another thread has begun to deliver
            return False

    def is_delivering_here(self) -> bool:
        return self._turn.get(_DELIVERER) == get_ident()

    def is_delivering(self) -> bool:
        return bool(self._turn)

    def _in_turn(self, action: Callable[[], None]) -> None:
        if self._turn:
            return
        me = get_ident()
        try:
            if self._turn.setdefault(_DELIVERER, me) == me:
                action()
                del self._turn[_DELIVERER]
        except BaseException:
            if self.is_delivering_here():
                del self._turn[_DELIVERER]
            raise

    def deliver(self, patience: float) -> None:
        """Call the subscribers, in order, with what is final. The caller holds no lock."""
        self._in_turn(lambda: self._deliver(time.perf_counter() + patience, final_only=True))

    def deliver_the_rest(self, patience: float, leaving: object = None) -> None:
        """Deliver for the last time, to every subscriber or to the one that is `leaving`."""
        self._in_turn(lambda: self._deliver_the_rest(time.perf_counter() + patience, leaving))

    def _deliver_the_rest(self, deadline: float, leaving: object) -> None:
        subscribers = {*self.span_subscribers, *self.step_subscribers}
        nobody_stays = leaving is None or subscribers == {leaving}
        self._deliver(deadline, final_only=not nobody_stays)
        steps = [*self.steps.ended.copy(), self.steps.current]
        if leaving is None:
            self._count_dropped(len(self.spans) + len(self.steps.ended))
            del steps[:-1]
        for step in steps:  # the spans after the last `step()` make a step of their own
            if step is not self.steps.current or step.has_spans:
                self._call(self.step_subscribers, step.record(), only=leaving)
        if leaving is None or set(self.step_subscribers) <= {leaving}:
            self.steps.ended.clear()
            self.steps.current.ledger = [{}]
        if leaving is None or set(self.span_subscribers) <= {leaving}:
            self.spans.clear()

    def _deliver(self, deadline: float, final_only: bool) -> None:
        steps = self.steps.ended
        # Only those that are waiting now are delivered, since other threads may keep adding more.
        spans_left, steps_left = len(self.spans), len(steps)
        while spans_left or steps_left:
            if spans_left:
                ticket = _take(self.spans, _is_final if final_only else bool)
                spans_left = spans_left - 1 if ticket else 0
                if ticket and (isinstance(ticket[6], float) or ticket[6].is_read):
                    self._call(self.span_subscribers, _span_record(ticket))
                elif ticket:  # its device never finished it
                    self._count_dropped(1)
            if steps_left and (not spans_left or time.perf_counter() > deadline):
                step = _take(steps, lambda step: self.steps.is_ready(step) or not final_only)
                steps_left = steps_left - 1 if step else 0
                if step:
                    self._call(self.step_subscribers, step.record())
            if time.perf_counter() > deadline:
                return

    def _call(
        self, subscribers: dict[object, Callback], record: object, only: object = None
    ) -> None:
        for key, callback in list(subscribers.items()):
            try:
                if only is None or key is only:
                    callback(record)
            except (Exception, SystemExit) as error:
                pass_on_if_from_signal_handler(error)
                # Only the first error is loud, so that a broken logger does not flood the output.
                level = "DEBUG" if key in self._failed else "ERROR"
                self._failed.add(key)
                message = "a devtimer subscriber raised; its later errors are logged at DEBUG"
                log_now(level, message, with_traceback=True)


def _take(queue: deque[Any], is_ready: Callable[[Any], object]) -> Any:
    """The oldest item if it is ready, else None. Another thread may be dropping the oldest."""
    scrap = deque([None])
    try:
        oldest = queue[0]
        if not is_ready(oldest):
            return None
        return (queue if queue[0] is oldest else scrap).popleft()
    except IndexError:
        return None


def _is_final(ticket: Ticket) -> bool:
    return isinstance(ticket[6], float) or ticket[6].verdict is not None


def _span_record(ticket: Ticket) -> SpanRecord:
    row, _, _, step, _, _, figure, _ = ticket
    if isinstance(figure, float):
        return SpanRecord(row.path, row.device, figure, Verdict.OK, "host", figure, step)
    verdict = figure.verdict or Verdict.UNVERIFIED
    return SpanRecord(
        row.path, row.device, figure.elapsed, verdict, figure.source, figure.host_elapsed, step
    )


def _trace_entry(ticket: Ticket) -> TraceEntry:
    row, name, thread, step, stream, began, figure, ended = ticket
    head = (row.path, row.device, str(name), thread, step)
    if isinstance(figure, float):
        return TraceEntry(*head, began, ended, figure, Verdict.OK, "host", stream, None)
    seconds, on_device = figure.elapsed, None
    if figure.source == "device":
        on_device = (figure.start.at, figure.at)
    elif figure.source == "host" and figure.start is not None:
        on_device = (figure.seen - seconds, figure.seen)
    began = figure.start.submitted if on_device else began
    verdict = figure.verdict or Verdict.UNVERIFIED
    return TraceEntry(*head, began, ended, seconds, verdict, figure.source, stream, on_device)
