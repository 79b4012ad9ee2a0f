"""drain=True: find the work that escaped the timed stream."""

from __future__ import annotations

import math
from typing import Any

from .._clocks.lane import Lane
from .._clocks.reading import Reading
from .._errors import UntimedWorkWarning
from .._process.state import state
from .._text import duration


def untimed_after(lane: Lane, reading: Reading, stream: Any, path: str) -> float:
    """How long the device stays busy after the span's end, or 0 if that is lost in the noise."""
    lane.wait_for(reading, math.inf)
    untimed = lane.device.leftover(stream)
    if untimed:
        reading.note_miss("the device stayed busy after the span, with work on another stream")
        # The figure is rounded, so that Python's filter shows a span's warning a few times at most.
        at_least = duration(10 ** math.floor(math.log10(untimed)))
        state.notices.warn(
            UntimedWorkWarning(
                f"{lane.label} stayed busy for at least {at_least} after {path!r} ended, so work "
                "on another stream is missing from its reading. Time that stream, or make this "
                "one wait for it."
            )
        )
    return untimed
