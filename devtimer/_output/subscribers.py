"""Passing ended spans and finished steps to subscribers, and spans to the trace."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from .._errors import pass_on_if_from_signal_handler
from .._log.events import NOT_YET, Interval, Phase
from .._log.log import Log
from .._notices import Notices, log_now
from .._records import OUTSIDE, SpanRecord, StepRecord, TraceEntry
from .._steps.counts import Counts
from .._steps.step import Step
from .._turn import Turn
from .._verdict import Verdict

MOST_WAITING = 16384  # records of each kind; beyond these, the oldest are dropped

Callback = Callable[[Any], object]


class Subscribers:
    def __init__(self, notices: Notices, log: Log) -> None:
        self._notices, self._log = notices, log
        self.of_spans: dict[object, Callback] = {}
        self.of_steps: dict[object, Callback] = {}
        self.wants_spans = False
        self.spans: deque[Interval] = deque()  # in the order that they ended on the host
        self.unfinished_steps: deque[Step] = deque()
        self.step_records: deque[StepRecord] = deque()
        self.dropped = 0
        self.turn = Turn()  # nobody waits for it: the other threads leave their records
        self._trace: deque[tuple[Interval, str, str]] = deque(maxlen=0)  # with a name and a thread
        self._trace_since = self._read_until = -math.inf
        self._failed: set[object] = set()

    def refresh(self, trace_length: int) -> None:
        if trace_length != self._trace.maxlen:
            self._trace = deque(self._trace.copy(), maxlen=trace_length)
        self.wants_spans = bool(trace_length or self.of_spans)

    def drop(self, callback: Callback) -> None:
        """Stop giving it steps, at once."""
        self.of_steps = {key: each for key, each in self.of_steps.items() if each != callback}

    def start_over(self, now: float) -> None:
        self._trace_since, self.dropped = now, 0
        self._trace.clear()

    # What has ended.

    def take_span(self, interval: Interval, name: str, thread: str | None = None) -> None:
        if self.turn.taken and self.turn.is_mine():  # a callback's own spans would never end
            return
        if self._trace.maxlen and interval.began >= self._trace_since:
            self._trace.append((interval, name, thread or self._log.this_thread().label))
        if self.of_spans:
            self._add(self.spans, interval)

    def take_evaluation(self, evaluation: Phase) -> None:
        self.take_span(evaluation, evaluation.kind, evaluation.thread)

    def take_step(self, step: Step) -> None:
        if self.of_steps:
            self._add(self.unfinished_steps, step)

    def catch_up(self, read_until: float, counts: Counts) -> None:
        """The log has been read this far. The caller has the reader's turn."""
        steps, self._read_until = self.unfinished_steps, read_until
        while steps and _is_complete(steps[0], steps[1] if len(steps) > 1 else None):
            self._add(self.step_records, step_record(steps.popleft(), counts))

    def _add(self, queue: deque[Any], item: object) -> None:
        queue.append(item)
        if len(queue) > MOST_WAITING and _take(queue, lambda _: True) is not None:
            self._count_dropped(1)

    def _count_dropped(self, count: int) -> None:
        if count and not self.dropped:
            self._notices.log(
                "a devtimer subscriber is too slow, or a span that it waits for is stuck, so "
                "records are being dropped. The report counts them."
            )
        self.dropped += count

    def trace(self) -> list[TraceEntry]:
        """The spans of the trace whose figures are in."""
        return [_trace_entry(*each) for each in self._trace.copy() if _has_figure(each[0])]

    # Delivery. The caller holds no lock.

    def deliver(self, patience: float) -> None:
        """Call the subscribers, in order, with what is final."""
        if self.spans or self.step_records:
            self.turn.run(lambda: self._deliver(time.perf_counter() + patience, self._is_final))

    def deliver_the_rest(self, patience: float, last: list[StepRecord], leaving: object) -> None:
        """Deliver for the last time, to the one that is `leaving`, or with None to all.

        `last` has the records of the steps that have not finished.
        """

        def deliver() -> None:
            nobody_stays = leaving is None or {*self.of_spans, *self.of_steps} == {leaving}
            is_ready = (lambda _: True) if nobody_stays else self._is_final
            self._deliver(time.perf_counter() + patience, is_ready)
            if leaving is None:
                self._count_dropped(len(self.spans) + len(self.step_records))
                self.step_records.clear()
            for record in *self.step_records.copy(), *last:
                self._call(self.of_steps, record, only=leaving)
            if leaving is None or set(self.of_steps) <= {leaving}:
                self.step_records.clear()
            if leaving is None or set(self.of_spans) <= {leaving}:
                self.spans.clear()

        self.turn.run(deliver)

    def _is_final(self, interval: Interval) -> bool:
        return interval.at < self._read_until and interval.is_final

    def _deliver(self, deadline: float, is_ready: Callable[[Interval], bool]) -> None:
        # Only those that are waiting now are delivered, since other threads may keep adding more.
        for _ in range(len(self.spans)):
            interval = _take(self.spans, is_ready)
            if interval is not None and _has_figure(interval):
                self._call(self.of_spans, _span_record(interval))
            elif interval is not None and interval.row is not None:  # its device never finished it
                self._count_dropped(1)
            if interval is None or time.perf_counter() > deadline:
                break
        for _ in range(len(self.step_records)):
            if (record := _take(self.step_records, lambda _: True)) is not None:
                self._call(self.of_steps, record)
            if time.perf_counter() > deadline:
                break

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
    try:
        return queue.popleft() if is_ready(queue[0]) else None
    except IndexError:
        return None


def _is_complete(step: Step, following: Step | None) -> bool:
    """A span that outlasts the following step too is in no step's record."""
    if following is None:
        return step.is_finished and all(each.is_final for each in reversed(step.intervals))
    return (step.is_finished or following.is_finished) and all(
        each.is_final or each.left == NOT_YET for each in reversed(step.intervals)
    )


def step_record(step: Step, counts: Counts) -> StepRecord:
    record = StepRecord(step.number, step.milliseconds())
    record.elapsed, record.timed = step.elapsed, step.is_timed
    if step.is_finished and step.is_timed and step.has_start:
        record.outside = step.division.cost.get(OUTSIDE, 0.0)
    record.counts = counts.as_reported(step.counts)
    return record


def _has_figure(interval: Interval) -> bool:
    return interval.row is not None and (interval.reading is None or interval.reading.is_read)


def _span_record(interval: Interval) -> SpanRecord:
    assert interval.row is not None
    path, device, reading = interval.row.path, interval.row.device, interval.reading
    seconds, step = interval.seconds, interval.step or 0
    if reading is None:
        return SpanRecord(path, device, seconds, Verdict.OK, "host", seconds, step)
    verdict = reading.verdict or Verdict.UNVERIFIED
    return SpanRecord(path, device, seconds, verdict, reading.source, reading.host_elapsed, step)


def _trace_entry(interval: Interval, name: str, thread: str) -> TraceEntry:
    path, device, seconds, verdict, source, _, step = _span_record(interval)
    began, ended, reading, on_device = interval.began, interval.ended, interval.reading, None
    if reading is not None:
        if source == "device":
            on_device = (reading.start.at, reading.at)
        elif source == "host" and reading.start is not None:
            on_device = (reading.seen - seconds, reading.seen)
        began, ended = reading.start.submitted if on_device else began, reading.submitted
    stream = interval.lane.number if interval.lane else 0
    return TraceEntry(
        *(path, device, str(name), thread, step, began, ended),
        *(seconds, verdict, source, stream, on_device),
    )
