"""Takes samples behind holds, and refuses the functions for which that would give a wrong time."""

from __future__ import annotations

import math
from statistics import median
from typing import Literal

from .._process.state import state
from .._text import duration
from .._verdict import Verdict
from .holding import CannotHideError, Hold, longest_native_call
from .sampler import BatchTiming, TaskSampler
from .task import Task, idle_task

_TRIALS_OF_A_SIDE_STREAM = 7  # all of them must show it
_LONGEST_LAUNCH = 200e-6  # of one kernel, by a library on a CPU device


def open_sampler(
    device: object, stream: object, backend: str | None, cold: bool, hide_launch: bool
) -> TaskSampler:
    return (HeldSampler if hide_launch else TaskSampler)(device, stream, backend, cold)


class HeldSampler(TaskSampler):
    hide_launch = True

    def _open(self) -> None:
        super()._open()
        if self._spec is None and self._on_host:  # the first call may yet start a device
            return
        self.check_device()
        self._hold: Hold = state.guard.insist(lambda: Hold(self.device, self._stream))
        self._hold.expect(idle := idle_task(), 0.0)
        self._empty_held = median(self._time_held(idle).seconds for _ in range(9))

    def check_device(self) -> None:
        if not self._has_clock:
            raise ValueError(
                f"hide_launch needs a device with a clock of its own, and {self.device.label} has "
                "none; name such a device, or drop hide_launch"
            )
        if self.fault:
            raise CannotHideError(
                f"hide_launch needs the clock of {self.device.label}, which is bad: {self.fault}. "
                "Drop hide_launch, to time on the host"
            )

    def _time_held(self, task: Task, may_shrink: bool = True) -> BatchTiming:
        """A batch that was wholly queued before any of it began."""
        hold = self._hold
        while True:
            timing = self._time(task, task.size, hold)
            if timing.was_held:
                hold.note_success(task)
                return timing
            if self.device.trust.distrust:  # then it was the span that waited, and not the function
                self._turn_to_host()
            state.guard.insist(lambda: hold.note_miss(task, may_shrink and not task.is_batch_given))

    def _take_sample(self, task: Task) -> None:
        self.check_device()
        if not self._hold.knows(task):
            # Behind a hold, work on other streams would be over before anyone looked for it.
            timings = [self._time(task, 1) for _ in range(3)]
            self._hold.expect(task, min(timing.launch for timing in timings))
            if math.isnan(task.first):
                task.first = timings[0].whole
        if not task.is_batch_given:
            task.size = min(task.size, self._hold.most_calls(task))
        seconds, reading, _, launch, _ = self._time_held(task)
        if self.device.trust.distrust:
            self._turn_to_host()
        if reading.verdict is Verdict.BAD:
            return
        work = max(seconds - self._empty_held, 1e-9)
        wanted = min(
            self._batch_for(work / task.size, self._empty_held), self._hold.most_calls(task)
        )
        if task.batch is None and wanted > 2 * task.size:
            task.size = min(wanted, 10 * task.size)
            task.forget()
        else:
            task.keep(work, launch, reading)

    def check_samples(self, task: Task) -> None:
        """Raise if the samples that were taken behind holds do not show the function's work."""
        for _ in range(20):  # a function that waits in only some calls must not pass by luck
            if self._hold.has_missed_lately(task):
                self._time_held(task, may_shrink=False)
        seconds = median(task.samples)
        if self.device.calibration.shortest > seconds * task.size + self._empty_held:
            raise CannotHideError.of(
                task,
                "it is too short for the device's clock",
                f"its work is too short for the clock of {self.device.label}, which "
                f"ticks every {duration(self.device.calibration.tick)}. Drop hide_launch",
            )
        if task.untimed or self._runs_during_a_hold(task, self._hold):
            raise CannotHideError.of(
                task,
                "it works on another stream",
                "it works on another stream, which is not held. Pass that stream, make "
                "it wait for the timed one before its work, or drop hide_launch",
            )
        if self._is_a_cpu():  # there, a library may skip the queue and compute in the call itself
            took, function = sorted(self._longest_native_call(task) for _ in range(5))[2]
            if took > max(2 * seconds, _LONGEST_LAUNCH):
                raise CannotHideError.of(
                    task,
                    "it computes on the host",
                    f"{function} computes on the host, for {duration(took)}, and not on "
                    f"the queue of {self.device.label}. Drop hide_launch",
                )
        if seconds * task.size < self._empty_held * (0.5 if task.size > 1 else 0.1):
            raise CannotHideError.of(
                task,
                "it queues no measurable work",
                f"it queues no measurable work on this stream of {self.device.label}. "
                "Name the device and the stream that it uses, or drop hide_launch",
            )

    def _runs_during_a_hold(self, task: Task, hold: Hold) -> bool:
        """Whether a call's work looks shorter behind a hold that is long enough for all of it."""
        factor, noise = 1.1, 2 * self._empty + 20e-6
        if self._is_a_cpu():  # its workers take long to wake, and share their cores with the host
            # Two workers that wake on one core already take twice as long.
            factor, noise = 3.0, 10 * self._empty + 100e-6
        unheld, held = math.inf, list[float]()
        for _ in range(_TRIALS_OF_A_SIDE_STREAM):
            timing = self._time(task, 1)
            unheld = min(unheld, timing.seconds - timing.launch)
            if unheld <= noise:
                return False
            with hold.lasting(5 * unheld):
                held.append(self._time(task, 1, hold).seconds)
            if unheld <= factor * median(held) + noise:
                return False
        return True

    def _longest_native_call(self, task: Task) -> tuple[float, str]:
        arguments = self._prepare(task)
        found = longest_native_call(lambda: task.call(arguments, 1))
        self.synchronize()
        return found

    def limited_by(self, task: Task) -> Literal["markers"] | None:
        """The markers' time has been taken off, but their noise remains."""
        return "markers" if median(task.samples) * task.size < self._empty_held else None
