"""Hides the cost of launching, by keeping the stream busy while the calls are queued.

A *hold* is work of a bounded length. Since it ends by itself, a function that waits for the device
cannot hang behind it. A sample counts only if the hold was still running after the last launch.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .._clocks.device import Device
from .._text import duration
from .task import Task

_SHORTEST = 1e-3
_LONG_ENOUGH, _LONGEST = 0.25, 2.0  # a call that outlasts the first is given up, unless it is slow
_MOST_CALLS = 200  # in one sample; CUDA blocks the host at about a thousand queued launches
_MOST_LAUNCH_TIME = 10e-3  # in one sample
_LEAST_MARGIN = 2.0
_CALIBRATING = 4e-3


class CannotHideError(RuntimeError):
    """This function cannot be timed behind a hold."""

    cause = "the device's clock is bad"  # a few words, which do not name the function

    @classmethod
    def of(cls, task: Task, cause: str, details: str) -> CannotHideError:
        error = cls(f"the launch of {task.name!r} cannot be hidden: {details}")
        error.cause = cause
        return error


@dataclass
class _Needs:
    """What one task needs of a hold."""

    launch: float  # the host's time in one call
    margin: float = _LEAST_MARGIN
    misses: int = 0  # samples in a row that outlasted their holds
    misses_at_longest: int = 0  # no stall of the host explains these
    most_calls: int = _MOST_CALLS


class Hold:
    """The holds of one stream. Its methods call the runtime, so callers guard against re-entry."""

    def __init__(self, device: Device, stream: Any) -> None:
        self._backend, self._stream = device.backend, stream
        try:
            self._queue = device.backend.stream_holder(stream)
        except NotImplementedError:
            raise ValueError(
                f"{device.name} cannot hold its stream; drop hide_launch, or give its adapter "
                "the method stream_holder"
            ) from None
        self._needs: dict[Task, _Needs] = {}
        self._at_least = 0.0
        self._corrections_left = 5
        self._never_busy = ValueError(
            f"the stream of {device.label} does not stay busy when held; drop hide_launch"
        )
        self._scale = self._calibrate()

    def _calibrate(self) -> float:
        """The seconds to ask of the adapter for each second that the stream is to stay held."""
        asked = _SHORTEST
        for _ in range(12):
            whole, lead = min(self._try(asked) for _ in range(3))
            if lead >= _CALIBRATING:
                return asked / lead
            if whole > 25 * _CALIBRATING:
                break
            asked *= min(8.0, 1.5 * _CALIBRATING / max(lead, whole / 4))
        raise self._never_busy

    def _try(self, asked: float) -> tuple[float, float]:
        """How long a hold takes, and how much of that is left once it has been queued."""
        began = time.perf_counter()
        self._queue(asked)
        marker, queued = self._backend.record(self._stream), time.perf_counter()
        self._backend.wait(marker)
        ended = time.perf_counter()
        return ended - began, ended - queued

    def _correct_if_short(self, length: float) -> bool:
        """A stall during the calibration, or a device that has since sped up, shortens holds."""
        whole, lead = self._try(length * self._scale)
        if lead >= 0.75 * length:
            return False
        if not self._corrections_left:
            raise self._never_busy
        self._corrections_left -= 1
        self._scale *= min(8.0, length / max(lead, whole / 4))
        return True

    def knows(self, task: Task) -> bool:
        return task in self._needs

    def expect(self, task: Task, launch: float) -> None:
        self._needs.setdefault(task, _Needs(launch)).launch = launch

    def most_calls(self, task: Task) -> int:
        needs = self._needs[task]
        return max(1, min(needs.most_calls, int(_MOST_LAUNCH_TIME / max(needs.launch, 1e-9))))

    def _lengths(self, task: Task) -> tuple[float, float]:
        """The next hold's seconds, and the most that a hold for this task may take."""
        needs = self._needs[task]
        launches = needs.launch * (task.size + 2)  # up to two calls refill the cache first
        longest = min(_LONGEST, max(_LONG_ENOUGH, 4 * launches))
        return min(longest, needs.margin * (launches + _SHORTEST / 2)), longest

    def begin(self, task: Task) -> Any:
        """Queue a hold, and return the marker that follows it."""
        self._queue(max(self._lengths(task)[0], self._at_least) * self._scale)
        return self._backend.record(self._stream)

    @contextlib.contextmanager
    def lasting(self, seconds: float) -> Iterator[None]:
        self._at_least = min(seconds, _LONGEST)
        try:
            yield
        finally:
            self._at_least = 0.0

    def has_lasted(self, marker: Any) -> bool:
        return not self._backend.is_done(marker)

    def note_success(self, task: Task) -> None:
        needs = self._needs[task]
        needs.misses, needs.margin = 0, max(_LEAST_MARGIN, 0.9 * needs.margin)

    def has_missed_lately(self, task: Task) -> bool:
        return self._needs[task].margin > 8 * _LEAST_MARGIN

    def note_miss(self, task: Task, may_shrink: bool) -> None:
        """Prepare a longer hold or a smaller batch, or raise if neither could help."""
        needs, (length, longest) = self._needs[task], self._lengths(task)
        needs.misses += 1
        if may_shrink and task.size > 1 and needs.misses >= 3:  # the stream's queue may be full
            task.size = needs.most_calls = max(1, task.size // 4)
            needs.misses, needs.misses_at_longest, needs.margin = 0, 0, _LEAST_MARGIN
            task.forget()
        elif length < longest:
            needs.margin *= 4
        elif needs.misses_at_longest < 2:
            needs.misses_at_longest += 1
        elif self._correct_if_short(length):
            needs.misses_at_longest = 0
        else:
            calls = "a call" if task.size == 1 else f"a batch of {task.size} calls"
            raise CannotHideError.of(
                task,
                "it waits for the device",
                f"{calls} did not return while the "
                f"stream was held for {duration(length)}. It waits for the device, as .item(), a "
                "copy to the host and synchronize() do, or it queues more than the stream takes. "
                "Time only the part that queues work, or drop hide_launch",
            )


def longest_native_call(call: Callable[[], object]) -> tuple[float, str]:
    """The seconds and the name of the slowest call that `call` makes into a compiled library.

    They are the thread's own seconds, since a launch wakes workers that may then take its core.
    """
    longest, began = (0.0, ""), [0.0]

    def watch(frame: object, event: str, function: Any) -> None:
        nonlocal longest
        if event == "c_call":
            began[0] = time.thread_time()
        elif event == "c_return":
            took, module = time.thread_time() - began[0], str(function.__module__ or "builtins")
            if module.partition(".")[0] not in sys.stdlib_module_names:
                longest = max(longest, (took, f"{module}.{function.__name__}"))

    if sys.getprofile() is None:  # the program's own profiler is left alone
        sys.setprofile(watch)
    try:
        call()
    finally:
        if sys.getprofile() is watch:
            sys.setprofile(None)
    return longest
