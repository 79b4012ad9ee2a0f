"""The devices in use, their streams, and the upkeep that no single span is responsible for."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from .. import _fork
from .._errors import DeviceUnavailableError
from ..backends import Backend, _registry
from . import gate, host
from .calibration import UNCALIBRATED, StreamBusyError, calibrate, probe
from .lane import Lane
from .reading import Reading
from .trust import Trust
from .waiting import WaitingLane

KEPT_LANES = 64  # idle streams beyond these are forgotten
MOST_LANES = 4096
_SWEEP_GAP = 0.01
_LEFT_AFTER = 0.25  # a stream without a span for this long is polled on its behalf
_BORROWED_LIFE = 5.0
_REGULAR_LIFE = 5.0  # how long a stream that keeps coming back is kept among many

_devices: dict[tuple[str, type[Backend], int], Device] = {}
_lanes: deque[Lane] = deque()  # of every device; sweeps rotate it
_lock = threading.RLock()
_sweep_after = -math.inf
_used_before_fork: set[type[Backend]] = set()


class Device:
    """One adapter instance, with what has been learnt about its clock."""

    def __init__(self, name: str, backend: Backend) -> None:
        self.name = name
        self.backend = backend
        self.label = backend.label or f"{name}:{backend.selector(backend.index)}"
        self.trust = Trust(self.label)
        self.calibration = UNCALIBRATED
        self.lanes: dict[Hashable, Lane] = {}
        self.facts: dict[str, str] | None = None  # None until it is warmed up
        self._lock = threading.Lock()
        self._lane_numbers = itertools.count()
        self._other_frameworks: list[Backend] = []
        self.forgotten: WeakValueDictionary[int, Any] = WeakValueDictionary()  # streams, by id

    def lane(self, stream: Any) -> Lane | None:
        """The stream's lane, warming the device up on first use. None if there are too many."""
        key = self.backend.stream_key(stream)
        with self._lock:
            if key in self.lanes:
                return self.lanes[key]
            if len(_lanes) >= KEPT_LANES and not self.capture_elsewhere():
                _sweep(time.perf_counter(), 3)
                if len(_lanes) >= MOST_LANES:
                    return None
            if not self.backend.has_clock:
                self.facts = self.facts or _registry.facts_of(self.backend)
                self.drain(stream)  # the first one is slow
                self.enlist(waiting := WaitingLane(self, stream, key, next(self._lane_numbers)))
                return waiting
            first = self.facts is None
            if first:
                try:
                    self.calibrate(stream)
                except StreamBusyError:
                    self.trust.probe_after = -math.inf
                self.facts = _registry.facts_of(self.backend)
            lane = Lane(self, stream, key, next(self._lane_numbers))
            lane.regular = self.forgotten.pop(id(stream), None) is not None
            if first and self.calibration is not UNCALIBRATED:
                lane.checkpoint(stream, host.PATIENCE)
            self.enlist(lane)
            return lane

    def calibrate(self, stream: Any) -> None:
        calibration = calibrate(self.backend, stream)
        fault = probe(self.backend, stream, calibration)
        self.calibration = calibration
        self.trust.probed(fault, time.perf_counter())
        for lane in list(self.lanes.values()):
            with lane.lock:
                lane.batches = calibration.batches
                lane.judge.recalibrate(calibration)

    def enlist(self, lane: Lane) -> None:
        with lane.lock:
            if not lane.listed:
                lane.listed = True
                self.lanes.setdefault(lane.key, lane)
                with _lock:
                    _lanes.append(lane)

    def capture_elsewhere(self) -> bool:
        """Whether the caller is capturing through another framework, which a poll would ruin."""
        others = self._other_frameworks
        return bool(others) and any(backend.is_capturing(None) for backend in others)

    def sweep(self, now: float) -> None:
        if now > _sweep_after:
            _sweep(now, 2)

    def drain(self, stream: Any, others_only: bool = False) -> None:
        """Wait for the whole device or, if its runtime cannot, for every stream known on it."""
        backend = self.backend
        try:
            backend.drain()
        except NotImplementedError:
            known = [lane.stream for lane in list(self.lanes.values()) if not lane.borrowed]
            streams = {backend.stream_key(s): s for s in (*known, backend.current_stream(), stream)}
            if others_only:
                del streams[backend.stream_key(stream)]
            for marker in [backend.record(each) for each in streams.values()]:
                backend.wait(marker)

    def leftover(self, stream: Any) -> float:
        """With the stream idle, how long the device stays busy; 0 if that is lost in the noise."""
        times = [time.perf_counter()]
        for _ in range(3):
            self.drain(stream, others_only=True)
            times.append(time.perf_counter())
        busy, *idle = (after - before for before, after in itertools.pairwise(times))
        return busy - max(idle) if busy > 4 * max(idle) + 100e-6 else 0.0


def open_device(name: str, adapter: type[Backend], index: int) -> Device:
    device = _devices.get((name, adapter, index))
    if device is not None:
        return device
    if adapter in _used_before_fork:
        raise DeviceUnavailableError(
            f"{name} was used before this process forked, and its runtime does not survive that; "
            "time 'cpu' here, or start workers with the 'spawn' method"
        )
    with _lock:
        if (name, adapter, index) not in _devices:
            try:
                backend = adapter()
                backend.index = index
                backend.open()
            except Exception as error:
                reason = _registry.why_unavailable(adapter, error)
                raise DeviceUnavailableError(f"{name} could not be opened: {reason}") from error
            _devices[name, adapter, index] = Device(name, backend)
            _introduce_frameworks()
        return _devices[name, adapter, index]


def _introduce_frameworks() -> None:
    one_of_each = {device.name: device.backend for device in _devices.values()}
    for device in _devices.values():
        device._other_frameworks = [
            backend
            for name, backend in one_of_each.items()
            if name != device.name and set(backend.kinds) & set(device.backend.kinds)
        ]


def all_devices() -> list[Device]:
    return list(_devices.values())


def lane_count() -> int:
    return len(_lanes)


def may_poll(device: Device) -> bool:
    return not (device.backend.is_capturing(None) or device.capture_elsewhere())


def _sweep(now: float, count: int) -> None:
    """Look after a few of the streams that spans have left, so that the cost stays flat."""
    global _sweep_after
    _sweep_after = now + _SWEEP_GAP
    for _ in range(min(count, len(_lanes))):
        with _lock:
            if not _lanes:
                return
            _lanes.rotate(-1)
            lane = _lanes[-1]
        crowded = len(_lanes) >= KEPT_LANES
        if (crowded or now - lane.used_at > _LEFT_AFTER) and lane.lock.acquire(False):
            try:
                if lane.listed and not _tend(lane, now, crowded):
                    _retire(lane)
            finally:
                lane.lock.release()


def _tend(lane: Lane, now: float, crowded: bool) -> bool:
    """Poll a stream that was left, and forget it if there are many. True to keep it."""
    if lane.pending or lane.judge.unconfirmed:
        if not may_poll(lane.device) or not lane.poll():
            return True
        if now > lane.trust.spin_after:
            began = time.perf_counter()
            lane.confirm()
            lane.trust.spun(time.perf_counter() - began, lane.judge.calibration.spin, now)
    left_for = now - lane.used_at
    if lane.borrowed and left_for > _BORROWED_LIFE and lane.judge.unconfirmed:
        lane.judge.give_up()
    if lane.pending or lane.judge.open_starts or not crowded:
        return True
    # A device's first stream is usually its main one, and worth keeping among passing ones.
    return lane.number == 0 or (
        lane.regular and left_for < _REGULAR_LIFE and len(_lanes) < MOST_LANES // 2
    )


def _retire(lane: Lane) -> None:
    lane.judge.give_up()
    if not (lane.pending or lane.judge.open_starts):
        lane.judge.drop_markers()  # a span or a route may keep the lane, even into a forked child
    lane.listed, lane.poll_after = False, -math.inf  # a span still open on it lists it again
    with _lock:
        _lanes.remove(lane)
    if lane.device.lanes.get(lane.key) is lane:
        del lane.device.lanes[lane.key]
    with suppress(TypeError):  # not every kind of stream allows a weak reference
        lane.device.forgotten[id(lane.stream)] = lane.stream


def settle(patience: float) -> None:
    """Wait, for `patience` seconds in all, for every span that has ended; confirm what can be."""
    deadline = time.perf_counter() + patience
    with gate.runtime_access() as allowed:
        for lane in list(_lanes) if allowed else ():
            if (lane.pending or lane.judge.unconfirmed) and may_poll(lane.device):
                lane.drain(deadline - time.perf_counter())
                if patience:
                    lane.confirm()


@contextmanager
def standstill() -> Iterator[None]:
    """Keep other threads from settling spans, so that a snapshot counts each exactly once."""
    with ExitStack() as locks:
        for lane in sorted(_lanes.copy(), key=id):
            if lane.lock.acquire(timeout=0.1):  # a record can block while a queue is full
                locks.callback(lane.lock.release)
        yield


def unconfirmed() -> list[Reading]:
    """The readings whose figures are in, but whose verdicts may still change."""
    return [reading for lane in list(_lanes) for reading in list(lane.judge.unconfirmed)]


def still_running() -> int:
    """How many spans have ended on the host but not yet been seen to end on the device."""
    marks = (mark for lane in list(_lanes) for mark in list(lane.pending))
    return sum(mark.start is not None for mark in marks)


def restart_load(since: float) -> None:
    for lane in list(_lanes):
        lane.judge.load.restart(since)


def conclude_all() -> None:
    for lane in list(_lanes):
        with lane.lock:
            lane.judge.give_up()


def forget(name: str | None = None) -> None:
    """Start afresh with one adapter, or with all."""
    for lane in list(_lanes):
        with lane.lock:
            if lane.listed and name in (None, lane.device.name):
                _retire(lane)
    with _lock:
        for key in [key for key in _devices if name in (None, key[0])]:
            del _devices[key]
        _introduce_frameworks()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    if _devices:
        import ctypes

        # A marker's destructor calls the driver, which can abort a child. The extra reference
        # outlives even the interpreter's shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((dict(_devices), list(_lanes))))
    for lane in (*_lanes, *(lane for d in _devices.values() for lane in d.lanes.values())):
        lane.inherited = True
    _used_before_fork.update(adapter for _, adapter, _ in _devices if not adapter.survives_fork)
    _devices.clear()
    _lanes.clear()


_fork.in_child(_after_fork)
