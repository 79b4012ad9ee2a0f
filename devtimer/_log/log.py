"""The log itself, and what each thread has running."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from .events import Event, Interval, OwnWork, Phase, SpanInterval

if TYPE_CHECKING:
    from .._analysis.kernels import Capture

# The log is read after so many intervals and steps. Ranks that do the same work thus pause for the
# reading at the same step, and do not wait for each other's pauses in turn.
BATCH = 256


def _label_of(thread: threading.Thread) -> str:
    return f"{thread.name} ({thread.native_id})"


def main_thread_label() -> str:
    return _label_of(threading.main_thread())


class ThreadLog:
    """One thread's place in the log."""

    __slots__ = (
        "ident",
        "label",
        "latest",
        "last_phase_end",
        *("phase", "phase_parent", "phase_stream", "markers", "close_range"),
        "__weakref__",
    )

    def __init__(self) -> None:
        self.ident, self.label = threading.get_ident(), _label_of(threading.current_thread())
        self.latest: SpanInterval | None = None  # the span that began last
        self.last_phase_end = 0.0
        # The phase that is running, the span that it began in, and what it needs to end.
        self.phase: Phase | None = None
        self.phase_parent: Interval | None = None
        self.phase_stream: Any = None  # that of the last phase that was timed on a device
        self.markers: Any = None
        self.close_range: Callable[[], object] | None = None

    def running(self) -> Iterator[Interval]:
        """Its open spans and its phase, the latest first."""
        span, phase = self.latest, self.phase
        while span is not None:
            if span.is_running():
                if phase is not None and span.at < phase.at:
                    yield phase
                    phase = None
                yield span
            span = span.outer
        if phase is not None:
            yield phase


class _Local(threading.local):
    thread: ThreadLog | None = None


class Log:
    """Any thread may append to `events`. Only the reader takes from it."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.is_on = False  # spans are logged only once something will use that
        self.has_phases = False  # a framework has been hooked
        self.has_optimizer = False  # the program has made one
        self.compiled_graphs = 0  # as of the last moment that may have ended a step
        self.upkeep_at = -math.inf
        # For each function that the command named, why it is not timed. None until it is sought.
        self.named: dict[str, str | None] = {}
        self.at_step_end: Callable[[], None] | None = None  # under the paired gate
        # For --kernels, even while timing is off. It gets the kind of a phase that begins, or
        # nothing for the end of a step, and whether that is what usually ends one.
        self.at_each_phase: Callable[[str, bool], None] | None = None
        self.capture: Capture | None = None
        self.device_labels: dict[object, str] = {}  # of the devices that phases have named
        self.start_over()
        self.threads: WeakValueDictionary[int, ThreadLog] = WeakValueDictionary()
        self.local = _Local()

    def start_over(self) -> None:
        self.until_reading = BATCH
        self.step_ends = 0  # how many moments may have ended a step
        self.is_early_step = False  # the last was the first, the second, the fourth and so on
        self.counts = 0  # how many calls of `count` there have been
        self.last_step_end = self.memory_due = 0.0
        self.stepping_thread: int | None = None  # the last thread that trained or ended a step
        self.earlier_own_work = 0.0  # devtimer's seconds while the log was off

    def this_thread(self) -> ThreadLog:
        thread = self.local.thread
        if thread is None:
            thread = self.local.thread = ThreadLog()
            self.threads[thread.ident] = thread
        return thread

    def add(self, event: Event) -> None:
        self.events.append(event)
        self.until_reading -= 1

    def add_own_work(self, began: float, ended: float) -> None:
        if self.is_on:
            self.events.append(OwnWork(began, ended, self.this_thread().label))
        else:
            self.earlier_own_work += ended - began
