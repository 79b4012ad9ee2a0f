"""Takes checked samples of functions on one device, apart from the program's profile."""

from __future__ import annotations

import contextlib
import math
import random
import sys
import time
from collections.abc import Iterator
from statistics import median
from typing import Literal, NamedTuple

from .._clocks import coverage, host
from .._clocks.lane import Lane
from .._clocks.reading import Reading
from .._clocks.routes import Options
from .._clocks.waiting import BlindLane
from .._process.state import state
from .._records import HOST
from .._spans import benchmark as spans
from .._verdict import Verdict
from .answers import arrays_in
from .holding import Hold
from .pace import Pace, PaceLog
from .task import Task, idle_task, refuse_if_deferred

_MOST_LOST = 10  # samples in a row; a runtime that loses more is broken, and its error is raised
_SETTLE_PATIENCE = 5.0
_LONGEST_DISPATCH = 0.5e-3
_LARGEST_BATCH = 1_000_000


class BatchTiming(NamedTuple):
    """One timed batch."""

    seconds: float
    reading: Reading
    whole: float  # on the host's clock, from the first call until the batch was seen to end
    launch: float  # on the host's clock, until the last call returned
    was_held: bool  # a hold outlasted the last call


class TaskSampler:
    hide_launch = False

    def __init__(self, spec: object, stream: object, backend: str | None, cold: bool) -> None:
        self._spec, self._options = spec, Options(stream, backend)
        self.cold = bool(cold)
        self.tasks: list[Task] = []
        self._pace = PaceLog()
        self.coin = random.Random()  # the program's own stream is left alone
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
            self._flush = backend.cache_flusher(self._stream) if self.cold else None
        except NotImplementedError:
            raise ValueError(f"{self.device.name} cannot flush its cache; drop cold=True") from None

    def _open(self) -> None:
        state.guard.insist(self._find_device)
        backend = self.device.backend
        self._has_clock = backend.has_clock and not self._on_host
        self.fault = self.device.trust.distrust
        self.by_host = self.fault is not None
        timings = [self._time(idle_task(), 0) for _ in range(7)]
        self._empty = median(timing.seconds for timing in timings)
        self._empty_on_host = median(timing.whole for timing in timings)

    def check_device(self) -> None:
        """Raise if this kind of sampler cannot work on the device, which first calls may change."""

    def check_samples(self, task: Task) -> None:
        """Raise if the samples do not show the function's work."""

    @property
    def source(self) -> Literal["device", "host"]:
        return "device" if self._has_clock and not self.by_host else "host"

    def synchronize(self) -> None:
        if not self._on_host:
            state.guard.insist(lambda: self.device.synchronize(self._stream))

    def call_first(self, task: Task) -> object:
        """On the host's clock: a first call may compile, or even start the device."""
        arguments = self._prepare(task)
        self.synchronize()
        began = time.perf_counter()
        result = task.call(arguments, 1)
        refuse_if_deferred(task.name, result)
        task.returns_early = self._on_host and self._spec is not None and _is_from_jax(result)
        if self._spec is None and self._on_host:
            started, stream = state.guard.insist(lambda: state.routes.resolve(None, self._options))
            if started is not self.device:
                state.guard.insist(lambda: started.synchronize(stream))
            task.first = time.perf_counter() - began
            if started is not self.device:
                self._open()
        else:
            self.synchronize()
            task.first = time.perf_counter() - began
        return result

    def _prepare(self, task: Task) -> tuple[object, ...]:
        if task.setup is None:
            return ()
        argument = task.setup()
        self.synchronize()
        return (argument,) if task.takes_argument else ()

    def _time(self, task: Task, size: int, hold: Hold | None = None) -> BatchTiming:
        """A batch is timed again if the runtime raised an error about one of its markers."""
        for _ in range(_MOST_LOST):
            timing = self._time_untraced(task, size, hold)
            if (error := timing.reading.take_error()) is None:
                break
        if error is not None:
            raise error
        if timing.reading.verdict is Verdict.SKIPPED:
            raise RuntimeError(f"{task.name} could not be timed: {timing.reading.cause}")
        return timing

    def _time_untraced(self, task: Task, size: int, hold: Hold | None) -> BatchTiming:
        """A line tracer, such as coverage's, would make the time follow the number of lines."""
        if (tracer := sys.gettrace()) is None:
            return self._time_once(task, size, hold)
        sys.settrace(None)  # it comes back in this same frame, since it pairs calls with returns
        try:
            return self._time_once(task, size, hold)
        finally:
            sys.settrace(tracer)

    def _must_start_idle(self) -> bool:
        """The host's clock would count the work that is already queued."""
        return self.by_host

    def _time_once(self, task: Task, size: int, hold: Hold | None) -> BatchTiming:
        arguments = self._prepare(task)
        if self._flush and size:
            self._flush()  # it is left running if it can be, since it then hides the launch
        if self._must_start_idle():
            self.synchronize()
        spec, options = (HOST, None) if self._on_host else (self._spec, self._options)
        end_of_hold = hold and state.guard.insist(lambda: hold.begin(task))
        if hold and size and not (self._flush or task.setup):
            # The hold may have pushed its data out of the cache. With a fixed number of calls to
            # refill it, a function that alternates would be timed in only one of its phases.
            task.call(arguments, self.coin.randint(1, 2))
        with spans.plain_span(spec, task.name, options) as span:
            began = time.perf_counter()
            if self.device.backend.is_lazy:  # a result that is dropped is never computed
                result: object = [task.call(arguments, 1) for _ in range(size)]
            else:
                result = task.call(arguments, size)
            for array in arrays_in(result) if task.returns_early else ():
                array.block_until_ready()
            returned = 0.0 if self._on_host or self._has_clock else time.perf_counter()
            spans.await_result(span, result)
        has_lasted = hold is not None and state.guard.insist(lambda: hold.has_lasted(end_of_hold))
        refuse_if_deferred(task.name, result)
        del result
        lane, reading = spans.lane_and_reading(span)
        whole = reading.elapsed
        if self._has_clock and lane is not None and reading.verdict is not Verdict.SKIPPED:
            whole = state.guard.insist(lambda: self._await(task, size, lane, reading)) - began
        launch = returned - began if returned else reading.host_elapsed
        seconds = whole if self.by_host else reading.elapsed
        return BatchTiming(seconds, reading, whole, launch, has_lasted)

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
        with self._noting_the_pace(task):
            self._take_sample(task)

    @contextlib.contextmanager
    def _noting_the_pace(self, task: Task) -> Iterator[None]:
        self._pace.read_if_due()
        began, used = time.perf_counter(), time.process_time()
        yield
        task.on_clock += time.perf_counter() - began
        task.on_processor += time.process_time() - used

    def _take_sample(self, task: Task) -> None:
        seconds, reading, whole, launch, _ = self._time(task, task.size)
        if math.isnan(task.first):
            task.first = whole
        if self.source == "device":
            if self.device.trust.distrust or (self._is_coarse(seconds) and task.batch):
                self._turn_to_host()
                return
            if reading.verdict is Verdict.BAD:  # across a lone jump
                return
        # From the host's figures, which a lying clock cannot shrink.
        a_call = max(reading.host_elapsed, whole - self._empty_on_host) / task.size
        if task.batch is None and (wanted := self._batch_for(a_call, self._empty)) > 2 * task.size:
            task.size = min(wanted, 10 * task.size)
            task.forget()
        elif seconds > 0:
            task.keep(seconds, launch, reading)
        elif not self.by_host and self._has_clock:
            self._turn_to_host()
        else:  # quicker than the host's own tick
            task.size *= 2

    def _is_coarse(self, seconds: float) -> bool:
        return seconds <= 0 or seconds < self.device.calibration.shortest

    def _batch_for(self, seconds: float, empty: float) -> int:
        """Long enough that markers and ticks are about 2% of a sample."""
        calibration = self.device.calibration
        length = max(100e-6, min(50 * empty, 2e-3))
        if self._has_clock:
            length = max(length, 20 * calibration.trip, 100 * calibration.tick)
        return min(_LARGEST_BATCH, math.ceil(length / max(seconds, 1e-9)))

    def _turn_to_host(self) -> None:
        self.by_host, self.fault = True, self.device.trust.distrust
        self.check_device()
        for task in self.tasks:
            task.forget()

    def confirm(self) -> bool:
        """Check the last samples. False if that cost the clock its trust, and so all samples."""
        if self.source == "device" and self._lane is not None:
            state.guard.insist(self._lane.confirm)
            if self.device.trust.distrust:
                self._turn_to_host()
                return False
        return True

    def _is_a_cpu(self) -> bool:
        backend = self.device.backend
        return self._on_host or backend.kind_of_device(backend.index) == "cpu"

    def verdict(self, task: Task) -> Verdict:
        if self.fault:
            return Verdict.BAD
        confirmed = sum(reading.verdict is Verdict.OK for reading in task.readings)
        sure = not self.by_host and confirmed >= 0.9 * len(task.readings)
        if self._spec is None and self._on_host and state.selector.unseen_runtime():
            sure = False
        return Verdict.OK if sure else Verdict.UNVERIFIED

    def limited_by(self, task: Task) -> Literal["launch", "markers"] | None:
        seconds = median(task.samples)
        if seconds * task.size < 5 * self._empty:
            return "markers"
        if self._is_a_cpu() and not self._has_clock and seconds > _LONGEST_DISPATCH:
            return None  # JAX does some work on a CPU in the call itself
        return "launch" if not self._on_host and median(task.launches) > 0.8 * seconds else None

    def pace(self, task: Task) -> Pace | None:
        if self._is_a_cpu():
            # A function that shares its core still counts in full.
            return self._pace.pace(min(1.0, 3 * task.on_processor / max(task.on_clock, 1e-9)))
        return self._pace.pace(1.0 if self.limited_by(task) and not self.hide_launch else 0.0)


def _is_from_jax(result: object) -> bool:
    """Even on the host, JAX computes in threads of its own, and its calls return early."""
    arrays = list(arrays_in(result)) if "jax" in sys.modules else []
    return bool(arrays) and all(hasattr(each, "block_until_ready") for each in arrays)


@contextlib.contextmanager
def apart_from_the_profile() -> Iterator[None]:
    """Keep a benchmark, and the spans of its function, out of the rows and the streams' loads."""
    with host.running_clock():
        state.recorder.settle(_SETTLE_PATIENCE)
        earlier = state.devices.occupancies()
        try:
            with spans.sink():
                yield
        finally:
            state.devices.restart_load(time.perf_counter(), earlier)
