"""Lanes with no usable device clock: a span waits at both ends, and uses the host's."""

from __future__ import annotations

import time
from typing import Any

from .._verdict import Verdict
from ..backends._registry import overrides
from . import coverage, host
from .lane import Lane
from .reading import Mark, Reading

_NO_CLOCK = "the runtime has no device clock, so the span waited at both ends and used the host's"
_TOO_LONG = (
    "the runtime has no device clock, and a span had waited "
    f"{host.PATIENCE:.0f} s for it to fall idle"
)
_LAZY = (
    "the runtime is lazy and has no device clock, so the host's clock timed the call and all the "
    "work that its result still needed"
)
NO_RESULT = (
    "the runtime is lazy, so the work may not have run yet; decorate a function that returns its "
    "result, or compute the result inside a span on 'cpu'"
)


class WaitingLane(Lane):
    _verdict, _cause = Verdict.UNVERIFIED, _NO_CLOCK

    def begin(self, reading: Reading, stream: Any) -> str | None:
        if not self._wait(stream):
            return _TOO_LONG
        reading.start = Mark()
        reading.began = reading.start.submitted = time.perf_counter()
        return None

    def end(self, reading: Reading, stream: Any, failing: bool) -> bool:
        if failing:
            self.abandon(reading, "an exception was passing, so it could not wait")
        elif reading.verdict is None:
            self.await_result(reading, stream, None)
        return False

    def mark_step(self) -> None:
        return None

    def await_result(self, reading: Reading, stream: Any, result: object) -> None:
        reading.submitted = time.perf_counter()
        if not self._wait(stream):
            reading.conclude(Verdict.SKIPPED, _TOO_LONG)
            return
        if result is not None:
            self.backend.wait_for_result(result)
        reading.seen = time.perf_counter()
        paused = reading.pause.on_host if reading.pause else 0.0
        reading.elapsed, reading.source = reading.seen - reading.began - paused, "host"
        if reading.outer is not None:
            reading.outer.inner += reading.elapsed
            reading.outer = None
        reading.conclude(self._verdict, self._cause)

    def _wait(self, stream: Any) -> bool:
        """After a wait in vain, later spans go on only if the device is idle almost at once."""
        patient = time.perf_counter() > self.trust.fence_after
        if self.device.synchronize_within(stream, host.PATIENCE if patient else 0.01):
            self.trust.fence_after = -float("inf")
            return True
        if patient and self.device.settings.enabled:
            self.trust.gave_up_waiting(time.perf_counter())
        return False


class LazyLane(WaitingLane):
    """Nothing runs until a result is asked for, so a span without a result has no figure."""

    _cause = _LAZY

    def await_result(self, reading: Reading, stream: Any, result: object) -> None:
        if result is None:
            self.abandon(reading, NO_RESULT)
        else:
            super().await_result(reading, stream, result)


class BlindLane(WaitingLane):
    """Its markers do not wait for work, so only a wait for the whole device gives a figure."""

    _verdict, _cause = Verdict.BAD, coverage.FAULT

    def begin(self, reading: Reading, stream: Any) -> str | None:
        self._drains = overrides(type(self.backend), "drain") and self.device.settings.fallback
        outcome = "wait at both ends and use the host clock" if self._drains else "have no figure"
        self.trust.warn(coverage.FAULT, f"Its spans on such streams {outcome}")
        return super().begin(reading, stream)

    def await_result(self, reading: Reading, stream: Any, result: object) -> None:
        if self._drains:
            super().await_result(reading, stream, result)
        else:
            reading.submitted = time.perf_counter()
            reading.conclude(self._verdict, self._cause)

    def _wait(self, stream: Any) -> bool:
        return not self._drains or super()._wait(stream)
