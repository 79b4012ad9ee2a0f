"""Leaving devtimer's own time out of the readings that are open on a device.

Only the device can tell how much of that time was hidden behind its queued work. So the time gets
a hidden reading of its own on each stream, which the judge takes off the open readings there.
Callers are inside the guard.
"""

from typing import Any, NamedTuple

from .lane import Lane
from .reading import Pause, Reading


class OnStream(NamedTuple):
    lane: Lane
    reading: Reading
    stream: Any


def pause_of(reading: Reading) -> Pause:
    pause = reading.pause = reading.pause or Pause()
    return pause


def begin(open_readings: list[OnStream]) -> list[OnStream]:
    """Return the hidden readings, for `end`."""
    hidden = []
    for lane, stream in {each.lane: each.stream for each in open_readings}.items():
        reading = Reading().blank()
        reading.pause = Pause()  # it keeps the reading off the judge's path for ordinary ones
        reading.paused = [pause_of(each.reading) for each in open_readings if each.lane is lane]
        try:
            usable = lane.backend.stream_key(stream) == lane.key and not lane.is_capturing()
            if usable and lane.begin(reading, stream) is None:
                hidden.append(OnStream(lane, reading, stream))
        except Exception as error:
            lane.device.failed(error)
    return hidden


def end(hidden: list[OnStream]) -> None:
    for lane, reading, stream in hidden:
        try:
            lane.end(reading, stream, failing=True)  # so that it neither polls nor waits
        except Exception as error:
            lane.device.failed(error)
