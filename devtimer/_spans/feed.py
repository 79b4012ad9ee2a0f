"""Finished spans and steps, for the trace and for subscribers."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _fork
from .._clocks import gate
from .._clocks.reading import Reading, Verdict
from .._records import SpanRecord as SpanRecord
from .._records import StepRecord as StepRecord
from .._records import TraceEntry
from .._statistics import Statistics, merged

_OVERDUE = 0.25  # seconds; inside a long span, upkeep cannot wait for the outermost end
_MOST_WAITING = 1000
_MOST_STEPS = 16384
_STEP_BATCH = 256


class Step:
    __slots__ = ("number", "began", "seconds", "awaited", "straddlers")

    def __init__(self, number: int, began: float) -> None:
        self.number, self.began = number, began
        self.seconds: dict[tuple[str, str], float] = {}
        self.awaited = 0  # spans that have ended, and have no final verdict yet
        self.straddlers = 0  # spans that began in it and were open at its end

    def record(self) -> StepRecord:
        paths = [path for path, _ in self.seconds]
        ambiguous = len(set(paths)) < len(paths)
        return StepRecord(
            self.number,
            {
                f"{path}@{device}" if ambiguous and paths.count(path) > 1 else path: seconds * 1e3
                for (path, device), seconds in self.seconds.items()
                if not math.isnan(seconds)  # a sum with a part missing would be wrong
            },
        )


class Ticket(NamedTuple):
    """What must be noted when a span ends on the host, for when its verdict is final."""

    path: str
    device: str
    name: str
    thread: str
    stream: int
    step: Step | None
    number: int


Callback = Callable[[Any], object]


class Feed:
    def __init__(self) -> None:
        self.subscribers: dict[str, dict[object, Callback]] = {"span": {}, "step": {}}
        self.trace: deque[TraceEntry] = deque(maxlen=0)
        self.chores: list[Callable[[float], None]] = []  # given the time, at each upkeep
        self.start_afresh()

    def start_afresh(self) -> None:
        """Also for a forked child, which must not write to its parent's logs."""
        for callbacks in self.subscribers.values():
            callbacks.clear()
        self.step = Step(0, -math.inf)
        self._ended_steps: deque[Step] = deque()
        self._spans: deque[SpanRecord] = deque()
        self._lock = threading.RLock()
        self._delivering = threading.Lock()
        self._deliverer: int | None = None
        self._failed: set[object] = set()
        self._overdue_at = self._previous_began = -math.inf
        self.forget(-math.inf)

    def forget(self, now: float) -> None:
        self.trace.clear()
        self._step_times = Statistics()
        self._unfolded_steps: list[float] = []
        self.steps = 0
        self._trace_since = now
        self._step_timed_from: float | None = None
        if not self.subscribers["step"]:  # a logger needs its numbers to keep rising
            self.step = Step(0, -math.inf)
            self._ended_steps.clear()

    @property
    def listening(self) -> bool:
        return bool(self.trace.maxlen or self.subscribers["span"] or self.subscribers["step"])

    def keep_trace(self, length: int) -> None:
        if length != self.trace.maxlen:
            self.trace = deque(self.trace, maxlen=length)

    # Spans.

    def ticket(self, path: str, device: str, name: str, stream: int, began: float) -> Ticket | None:
        """A span belongs to the step that it began in, unless it outlasts the next one too."""
        if self.is_delivering_here():  # a callback's own spans would never end
            return None
        with self._lock:
            step: Step | None = self.step
            if began < self.step.began:
                step = self._ended_steps[-1] if self._ended_steps else None
                if step is not None and step.straddlers and began >= step.began:
                    step.straddlers -= 1
                else:  # such as a span of another thread, which that step did not wait for
                    step = self.step if began >= self._previous_began else None
            number = (step or self.step).number
            if not self.subscribers["step"]:
                step = None
            if step is not None:
                step.awaited += 1
        thread = threading.current_thread()
        return Ticket(
            path, device, name, f"{thread.name} ({thread.native_id})", stream, step, number
        )

    def finish(self, ticket: Ticket, reading: Reading) -> None:
        entry = trace_entry(ticket, reading)
        if reading.began >= self._trace_since:
            self.trace.append(entry)
        if self.subscribers["span"]:
            e = entry
            self._spans.append(
                SpanRecord(
                    e.path, e.device, e.elapsed, e.verdict, e.source, reading.host_elapsed, e.step
                )
            )
        if (step := ticket.step) is not None:
            key = (ticket.path, ticket.device)
            with self._lock:
                step.seconds[key] = step.seconds.get(key, 0.0) + reading.elapsed
                step.awaited -= 1

    # Steps.

    def begin_step(self, now: float) -> None:
        self._step_timed_from = now

    def end_step(self, now: float, number: int | None, open_since: list[float]) -> None:
        with self._lock:
            step = self.step
            step.number = step.number if number is None else number
            self.step, self._previous_began = Step(step.number + 1, now), step.began
            if self._ended_steps:
                self._ended_steps[-1].straddlers = 0
            if self.subscribers["step"]:
                step.straddlers = sum(began >= step.began for began in open_since)
                self._ended_steps.append(step)
            if self._step_timed_from is not None:
                self._unfolded_steps.append(now - self._step_timed_from)
                if len(self._unfolded_steps) >= _STEP_BATCH:
                    self.step_times()
            self._step_timed_from = now
            self.steps += 1

    def step_times(self) -> Statistics:
        with self._lock:
            seconds, self._unfolded_steps = self._unfolded_steps, []
            self._step_times.add(seconds)
            return merged([self._step_times])

    def skip_step(self, now: float, number: int | None) -> None:
        """While timing is off only the number moves, so that later steps keep the program's."""
        if self.step.awaited or self.step.seconds:
            self.end_step(now, number, [])
        else:
            self.step = Step((self.step.number if number is None else number) + 1, now)
        self._step_timed_from = None

    # Delivery.

    def is_delivering_here(self) -> bool:
        return self._deliverer == threading.get_ident()

    def upkeep(self, outermost: bool) -> None:
        """Deliver and save, preferably between spans, where it lengthens no reading."""
        now = time.perf_counter()
        if outermost or now > self._overdue_at or len(self._spans) > _MOST_WAITING:
            self._overdue_at = now + _OVERDUE
            if self._spans or self._ended_steps:
                self.deliver()
            for chore in self.chores:
                chore(now)

    def deliver(self, last_call: bool = False) -> None:
        """Callbacks run one at a time, in order, and never inside a call to a runtime."""
        if gate.this_thread.caller.inside or not self._delivering.acquire(blocking=False):
            return
        try:
            self._deliverer = threading.get_ident()
            for _ in range(len(self._spans)):
                self._call("span", self._spans.popleft())
            steps = self._ended_steps
            most = 0 if last_call else _MOST_STEPS  # one stuck span must not hold up the rest
            while steps and (len(steps) > most or not (steps[0].awaited or steps[0].straddlers)):
                with self._lock:
                    step = steps.popleft()
                    # Without all of its spans, none of a step's sums can be trusted.
                    record = StepRecord(step.number, {}) if step.awaited else step.record()
                self._call("step", record)
        finally:
            self._deliverer = None
            self._delivering.release()

    def _call(self, per: str, record: object) -> None:
        for key, callback in list(self.subscribers[per].items()):
            try:
                callback(record)
            except (Exception, SystemExit):
                import logging

                # Loudly once, so that a broken logger does not flood a week's output.
                level = logging.DEBUG if key in self._failed else logging.ERROR
                self._failed.add(key)
                message = "a devtimer subscriber raised; its later errors are logged at DEBUG"
                logging.getLogger("devtimer").log(level, message, exc_info=True)


def trace_entry(ticket: Ticket, reading: Reading) -> TraceEntry:
    seconds, on_device = reading.elapsed, None
    if reading.source == "device":
        on_device = (reading.start.at, reading.at)
    elif reading.source == "host" and reading.start is not None:
        on_device = (reading.seen - seconds, reading.seen)
    began = reading.start.submitted if on_device else reading.began
    return TraceEntry(
        ticket.path,
        ticket.device,
        ticket.name,
        ticket.thread,
        ticket.number,
        began,
        reading.submitted,
        seconds,
        reading.verdict or Verdict.UNVERIFIED,
        reading.source,
        ticket.stream,
        on_device,
    )


feed = Feed()
_fork.in_child(feed.start_afresh)
