"""Runtimes with no device clock: wait at both ends, and use the host's."""

from __future__ import annotations

import time
from typing import Any

from .lane import Lane
from .reading import Mark, Reading, Verdict

_NO_CLOCK = "the runtime has no device clock, so the span waited at both ends and used the host's"


class WaitingLane(Lane):
    def begin(self, reading: Reading, stream: Any) -> bool:
        self.device.drain(stream)
        reading.start = Mark()
        reading.began = reading.start.submitted = time.perf_counter()
        return True

    def end(self, reading: Reading, stream: Any, failing: bool) -> None:
        reading.submitted = time.perf_counter()
        if failing:
            reading.conclude(Verdict.SKIPPED, "an exception was passing, so it could not wait")
            return
        self.device.drain(stream)
        reading.seen = time.perf_counter()
        reading.elapsed, reading.source = reading.seen - reading.began, "host"
        if reading.outer is not None:
            reading.outer.inner += reading.elapsed
            reading.outer = None
        reading.conclude(Verdict.UNVERIFIED, _NO_CLOCK)
