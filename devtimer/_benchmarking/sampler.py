"""Takes checked samples of functions on one device, apart from the program's profile."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import Any, Literal

from .._clocks import coverage
from .._clocks.lane import Lane
from .._clocks.reading import Reading
from .._clocks.routes import Options
from .._clocks.waiting import BlindLane
from .._recording.state import state
from .._records import HOST
from .._spans import span as spans
from .._spans.decorators import name_of
from .._verdict import Verdict

_MOST_LOST = 10  # samples in a row; a runtime that loses more is broken, and its error is raised
_SETTLE_PATIENCE = 5.0
_LARGEST_BATCH = 1_000_000


@dataclass
class Task:
    """A function to time, and what has been found out about it. Times are seconds a call."""

    function: Callable[..., object]
    name: str
    setup: Callable[[], object] | None
    batch: int | None  # None: to be chosen
    takes_argument: bool = False
    first: float = math.nan
    calls: int = 0
    size: int = 1
    samples: list[float] = field(default_factory=list)
    launches: list[float] = field(default_factory=list)  # the host's time in the calls
    readings: list[Reading] = field(default_factory=list)
    leftovers: list[float] = field(default_factory=list)

    @property
    def untimed(self) -> float:
        """Work that escaped in two trials of three; pre-emption can feign or hide it in one."""
        return sorted(self.leftovers)[-2] if len(self.leftovers) > 1 else 0.0

    def forget(self, count: int | None = None) -> None:
        for kept in self.samples, self.launches, self.readings:
            del kept[:count]


def task_for(function: Any, name: str | None, setup: Any, batch: int | None) -> Task:
    if not callable(function):
        raise TypeError(
            f"a benchmark needs a function, such as `lambda: f(x)`, not a {type(function).__name__}"
        )
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(is_kind(function) for is_kind in kinds):
        raise TypeError(f"calling {name_of(function)} runs none of it; pass a function that does")
    task = Task(function, name or name_of(function), setup, batch, size=batch or 1)
    if setup is not None:
        if not callable(setup):
            raise TypeError(f"setup must be a function, not a {type(setup).__name__}")
        with contextlib.suppress(ValueError):  # a built-in without a signature
            try:
                inspect.signature(function).bind()
            except TypeError:
                task.takes_argument = True
    return task


class Sampler:
    def __init__(self, spec: object, stream: object, backend: str | None, cold: bool) -> None:
        self._spec, self._options = spec, Options(stream, backend)
        self._cold = cold
        self.tasks: list[Task] = []
        self._open()

    def _find_device(self) -> None:
        self.device, self._stream = state.routes.resolve(self._spec, self._options)
        backend = self.device.backend
        if backend.is_capturing(self._stream):
            raise RuntimeError("a graph is being captured or traced; benchmark outside it")
        self._on_host = self.device.label == HOST
        self._lane = None if self._on_host else state.devices.lane(self.device, self._stream)
        if isinstance(self._lane, BlindLane):
            raise RuntimeError(
                f"{self.device.label} cannot be benchmarked, because {coverage.FAULT}; "
                "upgrade its runtime, or use a queue with profiling"
            )
        try:
            self._flush = backend.cache_flusher(self._stream) if self._cold else None
        except NotImplementedError:
            raise ValueError(f"{self.device.name} cannot flush its cache; drop cold=True") from None

    def _open(self) -> None:
        state.gate.insist(self._find_device)
        backend = self.device.backend
        self._has_clock = backend.has_clock and not self._on_host
        self.fault = self.device.trust.distrust
        self.by_host = self.fault is not None
        idle = Task(bool, "nothing", None, 1, leftovers=[0.0, 0.0])
        trials = [self._time(idle, 0) for _ in range(7)]
        self.empty = median(seconds for seconds, _, _ in trials)
        self._empty_on_host = median(whole for _, _, whole in trials)

    @property
    def source(self) -> str:
        return "device" if self._has_clock and not self.by_host else "host"

    def _synchronize(self) -> None:
        if not self._on_host:
            state.gate.insist(lambda: self.device.synchronize(self._stream))

    def call_first(self, task: Task) -> None:
        """On the host's clock: a first call may compile, or even start the device."""
        arguments = self._prepare(task)
        self._synchronize()
        began = time.perf_counter()
        _call(task, arguments, 1)
        if self._spec is None and self._on_host:
            started, stream = state.gate.insist(lambda: state.routes.resolve(None, self._options))
            if started is not self.device:
                state.gate.insist(lambda: started.synchronize(stream))
            task.first = time.perf_counter() - began
            if started is not self.device:
                self._open()
        else:
            self._synchronize()
            task.first = time.perf_counter() - began

    def _prepare(self, task: Task) -> tuple[object, ...]:
        if task.setup is None:
            return ()
        argument = task.setup()
        self._synchronize()
        return (argument,) if task.takes_argument else ()

    def _time(self, task: Task, size: int) -> tuple[float, Reading, float]:
        """The seconds of one batch, its reading, and the host's time to its end.

        A batch is timed again if the runtime raised an error about one of its markers.
        """
        for _ in range(_MOST_LOST):
            reading, whole = self._time_once(task, size)
            if (error := reading.take_error()) is None:
                break
        if error is not None:
            raise error
        if reading.verdict is Verdict.SKIPPED:
            raise RuntimeError(f"{task.name} could not be timed: {reading.cause}")
        return (whole if self.by_host else reading.elapsed), reading, whole

    def _time_once(self, task: Task, size: int) -> tuple[Reading, float]:
        arguments = self._prepare(task)
        if self._flush and size:
            self._flush()  # it is left running if it can be, since it then hides the launch
        if self.by_host:
            self._synchronize()
        spec, options = (HOST, None) if self._on_host else (self._spec, self._options)
        with spans.new_span(spec, task.name, options, spans.Span) as span:
            began = time.perf_counter()
            result = _call(task, arguments, size)
            spans.await_result(span, result)
        del result
        lane, reading = spans.lane_and_reading(span)
        if not self._has_clock or lane is None or reading.verdict is Verdict.SKIPPED:
            return reading, reading.elapsed
        return reading, state.gate.insist(lambda: self._await(task, size, lane, reading)) - began

    def _await(self, task: Task, size: int, lane: Lane, reading: Reading) -> float:
        """Wait for a batch, and look for work that escaped it. Return when the host saw it end."""
        if (marker := reading.marker) is not None:
            try:
                self.device.backend.wait(marker)  # a spin would take a core from a CPU device
            except Exception as error:  # the poll below finds out whether the sample is lost
                self.device.failed(error)
        ended = reading.seen or time.perf_counter()
        if len(task.leftovers) < 2 or (len(task.leftovers) < 3 and any(task.leftovers)):
            task.leftovers.append(self.device.leftover(self._stream) / size)
        elif task.untimed:
            self.device.synchronize(self._stream)
        lane.wait_for(reading, math.inf)
        return ended

    def sample(self, task: Task) -> None:
        """Add a sample, or else find that the device's clock will not do and drop all of its."""
        seconds, reading, whole = self._time(task, task.size)
        if math.isnan(task.first):
            task.first = whole
        if self.source == "device":
            coarse = seconds <= 0 or seconds < self.device.calibration.shortest
            if self.device.trust.distrust or (coarse and task.batch):
                self._turn_to_host()
                return
            if reading.verdict is Verdict.BAD:  # across a lone jump
                return
        # From the host's figures, which a lying clock cannot shrink.
        a_call = max(reading.host_elapsed, whole - self._empty_on_host) / task.size
        if task.batch is None and (wanted := self._batch_for(a_call)) > 2 * task.size:
            task.size = min(wanted, 10 * task.size)
            task.forget()
        elif seconds > 0:
            task.samples.append(seconds / task.size)
            task.launches.append(reading.host_elapsed / task.size)
            task.readings.append(reading)
        elif not self.by_host and self._has_clock:
            self._turn_to_host()
        else:  # quicker than the host's own tick
            task.size *= 2

    def _batch_for(self, seconds: float) -> int:
        """Long enough that markers and ticks are about 2% of a sample."""
        calibration = self.device.calibration
        length = max(100e-6, min(50 * self.empty, 2e-3))
        if self._has_clock:
            length = max(length, 20 * calibration.trip, 100 * calibration.tick)
        return min(_LARGEST_BATCH, math.ceil(length / max(seconds, 1e-9)))

    def _turn_to_host(self) -> None:
        self.by_host, self.fault = True, self.device.trust.distrust
        for task in self.tasks:
            task.forget()

    def confirm(self) -> bool:
        """Check the last samples. False if that cost the clock its trust, and so all samples."""
        if self.source == "device" and self._lane is not None:
            state.gate.insist(self._lane.confirm)
            if self.device.trust.distrust:
                self._turn_to_host()
                return False
        return True

    def verdict(self, task: Task) -> Verdict:
        if self.fault:
            return Verdict.BAD
        confirmed = sum(reading.verdict is Verdict.OK for reading in task.readings)
        sure = not self.by_host and confirmed >= 0.9 * len(task.readings)
        return Verdict.OK if sure else Verdict.UNVERIFIED

    def limit(self, task: Task) -> Literal["launch", "markers"] | None:
        seconds = median(task.samples)
        if seconds * task.size < 5 * self.empty:
            return "markers"
        return "launch" if not self._on_host and median(task.launches) > 0.8 * seconds else None


def _call(task: Task, arguments: tuple[object, ...], times: int) -> object:
    function, result = task.function, None
    task.calls += times
    try:
        for _ in itertools.repeat(None, times):
            result = None  # freed first, as it would be in a plain loop
            result = function(*arguments)
    except Exception as error:
        if hasattr(error, "add_note"):
            error.add_note(f"devtimer was benchmarking {task.name!r}, and has no result for it.")
        raise
    return result


@contextlib.contextmanager
def apart_from_the_profile() -> Iterator[None]:
    """Keep a benchmark, and the spans of its function, out of the rows and the streams' loads."""
    state.recorder.settle(_SETTLE_PATIENCE)
    earlier = state.devices.occupancies()
    try:
        with spans.sink():
            yield
    finally:
        state.devices.restart_load(time.perf_counter(), earlier)
