"""A device that only keeps a schedule, with a clock that can be told to lie."""

from __future__ import annotations

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from .. import _api
from ..backends import Backend


class _Marker:
    __slots__ = ("stream", "shown_at", "stamp", "__weakref__")
    stream: Hashable
    shown_at: float
    stamp: float


class SimulatedDevice:
    """An asynchronous device on the host's clock, registered as `timed(name)`.

    Any hashable value names a stream, and None the default one. The attributes may be changed
    at any time, and apply to markers recorded from then on.

    Attributes:
        rate: Device seconds for each true second.
        offset: Added to every stamp; change it to make the clock jump.
        tick: Stamps are rounded down to multiples of this.
        wrap: The counter returns to zero with this period.
        loses_idle_time: A marker carries the stamp of the last work on its stream.
        can_time: If false, reading raises NotImplementedError.
        misread: Applied to each reading, in seconds.
        latency: From submitting anything to an idle stream until it starts.
        marker_time: How long a marker occupies its stream.
        lag: Gives the delay before a marker that has run shows as done.
        batches: Submissions are held back until a marker is polled.
    """

    def __init__(self, name: str = "sim", *, now: Callable[[], float] | None = None) -> None:
        self.name = name
        self.rate = 1.0
        self.offset = self.tick = 0.0
        self.wrap = math.inf
        self.loses_idle_time = self.batches = False
        self.can_time = True
        self.misread: Callable[[float], float] = lambda seconds: seconds
        self.latency, self.marker_time = 5e-6, 1e-6
        self.lag: Callable[[], float] = lambda: 0.0
        self._now = now or time.perf_counter
        self._counter = (self._now(), 0.0, 1.0)  # a true time, the count then, the rate since
        self._free_at: dict[Hashable, float] = defaultdict(float)
        self._work_stamp: dict[Hashable, float] = defaultdict(float)
        self._held: list[tuple[Hashable, float | _Marker]] = []
        self._lock = threading.RLock()
        self.backend: type[Backend] = type("SimulatedBackend", (_Adapter,), {"device": self})
        _api.register_backend(name, self.backend, replace=True)

    def launch(self, seconds: float, stream: Hashable = None) -> None:
        """Queue work and return at once."""
        self._submit(stream, seconds)

    def synchronize(self) -> None:
        """Wait for every stream."""
        self._flush()
        self._sleep_until(max(self._free_at.values(), default=0.0))

    def _submit(self, stream: Hashable, command: float | _Marker) -> None:
        with self._lock:
            self._held.append((stream, command))
            if not self.batches:
                self._flush()

    def _flush(self) -> None:
        with self._lock:
            held, self._held = self._held, []
            for stream, command in held:
                self._run(stream, command)

    def _run(self, stream: Hashable, command: float | _Marker) -> None:
        starts = max(self._now() + self.latency, self._free_at[stream])
        if isinstance(command, _Marker):
            self._free_at[stream] = ends = starts + self.marker_time
            command.shown_at = ends + self.lag()
            command.stamp = self._work_stamp[stream] if self.loses_idle_time else self._stamp(ends)
        else:
            self._free_at[stream] = ends = starts + command
            self._work_stamp[stream] = self._stamp(ends)

    def _stamp(self, moment: float) -> float:
        since, count, rate = self._counter
        if rate != self.rate:
            changed = max(since, min(moment, self._now()), *self._free_at.values())
            since, count, rate = changed, count + (changed - since) * rate, self.rate
            self._counter = (since, count, rate)
        stamp = count + (moment - since) * rate + self.offset
        if self.tick:
            stamp = math.floor(stamp / self.tick) * self.tick
        return stamp if self.wrap == math.inf else stamp % self.wrap

    def _sleep_until(self, moment: float) -> None:
        while (left := moment - self._now()) > 0:
            time.sleep(left)


class _Adapter(Backend):
    device: SimulatedDevice

    def record(self, stream: Any) -> _Marker:
        marker = _Marker()
        marker.stream, marker.shown_at = stream, math.inf
        self.device._submit(stream, marker)
        return marker

    def is_done(self, marker: _Marker) -> bool:
        if self.device._held:
            self.device._flush()
        return self.device._now() >= marker.shown_at

    def wait(self, marker: _Marker) -> None:
        self.device._flush()
        self.device._sleep_until(marker.shown_at)

    def elapsed(self, start: _Marker, end: _Marker) -> float:
        if start.stream != end.stream or self.device._now() < max(start.shown_at, end.shown_at):
            raise RuntimeError("both markers must be done, and of one stream")
        if not self.device.can_time:
            raise NotImplementedError("this simulated device cannot time")
        return self.device.misread(end.stamp - start.stamp)

    def drain(self) -> None:
        self.device.synchronize()

    def launch_trivial(self, stream: Any) -> None:
        self.device.launch(2e-6, stream)

    def launch_test_work(self, stream: Any, amount: int) -> Callable[[], bool]:
        device = self.device
        device.launch(amount * 1e-3, stream)
        device._flush()
        ends = device._free_at[stream]
        return lambda: device._now() >= ends

    def cache_flusher(self, stream: Any) -> Callable[[], None]:
        return lambda: self.device.launch(1e-3, stream)

    def stream_holder(self, stream: Any) -> Callable[[float], None]:
        return lambda seconds: self.device.launch(seconds, stream)

    def facts(self) -> dict[str, str]:
        return {"name": "simulated device"}
