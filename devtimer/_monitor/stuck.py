"""How far a stream has got: the span in which its first unfinished marker lies."""

from __future__ import annotations

import bisect
from typing import Any, NamedTuple

from .._clocks.lane import Lane
from .._clocks.locks import holding
from .._clocks.reading import END
from .._log.events import Interval
from .streams import WatchedStream


class Front(NamedTuple):
    """A device that has unfinished work."""

    device: str
    path: str = ""  # of the span that the work is in, if it is in a timed one
    waits_for_peers: bool = False
    submitted: float = 0.0  # when the first unfinished marker of a span or a step was queued

    def is_beyond(self, earlier: Front) -> bool:
        return self.submitted > earlier.submitted > 0


def front_of(lane: Lane | None, stream: WatchedStream, running: list[Interval]) -> Front:
    """The stream is known to be busy. The markers are only polled, and are judged by others."""
    device = stream.device.label
    unfinished = (lane and holding(lane.lock, 0.05, lambda: _unfinished(lane, stream))) or []
    not_reached = set(unfinished)
    ended = [(getattr(mark, "row", None), mark) for mark in unfinished if mark.kind is END]
    still_open = [
        (each.row, each.reading) for each in running if each.lane and each.lane.label == device
    ]
    submitted = unfinished[0].submitted if unfinished else 0.0
    for row, reading in *ended, *still_open:
        if row is not None and reading.start is not None and reading.start not in not_reached:
            return Front(device, row.path, row.waits_for_peers(), submitted)
    return Front(device, submitted=submitted)


def _unfinished(lane: Lane, stream: WatchedStream) -> list[Any]:
    pending, is_done = lane.pending[:], stream.is_marker_done
    first = bisect.bisect_left(
        pending, True, key=lambda m: not (m.marker is None or is_done(m.marker))
    )
    return pending[first:]
