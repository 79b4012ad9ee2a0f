"""drain=True: find work that escaped the timed stream."""

from __future__ import annotations

import math
from typing import Any

from .._clocks.lane import Lane
from .._errors import UntimedWorkWarning, queued_warnings
from .._text import duration
from .rows import RowReading


def untimed_after(lane: Lane, reading: RowReading, stream: Any) -> float:
    """How long the device stays busy after the span's end, or 0 if that is lost in the noise."""
    lane.resolve(reading, confirm=False)
    untimed = lane.device.leftover(stream)
    if untimed:
        # Rounded, so that Python's own filter shows a span's warning a few times at most.
        at_least = duration(10 ** math.floor(math.log10(untimed)))
        queued_warnings.append(
            UntimedWorkWarning(
                f"{reading.row.device} stayed busy for at least {at_least} after "
                f"{reading.row.path!r} ended, so work on another stream is missing from its "
                "reading. Time that stream, or make this one wait for it."
            )
        )
    return untimed
