"""drain=True: find work that escaped the timed stream."""

from __future__ import annotations

import math
import time
from typing import Any

from .._clocks.device import Device
from .._clocks.lane import Lane
from .._clocks.reading import Reading
from .._errors import UntimedWorkWarning, queued_warnings
from .._text import duration


def time_drain(device: Device, stream: Any) -> float:
    began = time.perf_counter()
    device.drain(stream)
    return time.perf_counter() - began


def untimed_after(lane: Lane, reading: Reading, stream: Any) -> float:
    """How long the device stays busy after the span's end, or 0 if that is lost in the noise."""
    lane.resolve(reading, confirm=False)
    busy = time_drain(lane.device, stream)
    idle = max(time_drain(lane.device, stream), time_drain(lane.device, stream))
    return busy - idle if busy > 4 * idle + 100e-6 else 0.0


def warn_of_untimed(path: str, label: str, untimed: float) -> None:
    # Rounded, so that Python's own filter shows a span's warning a few times at most.
    at_least = duration(10 ** math.floor(math.log10(untimed)))
    queued_warnings.append(
        UntimedWorkWarning(
            f"{label} stayed busy for at least {at_least} after {path!r} ended, so work on another "
            "stream is missing from its reading. Time that stream, or make this one wait for it."
        )
    )
