"""The devices and lanes in use, and the upkeep for which no single span is responsible.

Every method that calls a runtime expects its caller to be inside the guard.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from .._errors import DeviceUnavailableError, pass_on_if_from_signal_handler
from .._notices import Notices
from .._settings import Settings
from ..backends import Backend
from ..backends._registry import why_unavailable
from . import host
from .calibration import UNCALIBRATED
from .device import Device
from .lane import Lane
from .load import NO_OCCUPANCY, Occupancy
from .locks import holding
from .reading import END, Reading
from .waiting import BlindLane, LazyLane, WaitingLane

KEPT_LANES = 64  # idle streams beyond these are forgotten
MOST_LANES = 4096
_VISIT_GAP = 0.01
LEFT_AFTER = 0.25  # a stream that has had no span for this long is polled on its behalf
_GIVE_UP_AFTER = 5.0  # how long readings on such a stream may hold up whatever waits for them
_REGULAR_LIFE = 5.0  # how long a stream that keeps coming back is kept among many
_SETUP_PATIENCE = 2 * host.PATIENCE  # for another thread's first use of the same device

_Key = tuple[str, type[Backend], int]


class DeviceBusyError(DeviceUnavailableError):
    """A device cannot take a span just now. The message is a clause that gives the cause."""


_STUCK_IN_SETUP = "another thread was stuck while it prepared the device"


class Devices:
    def __init__(self, settings: Settings, notices: Notices, unusable: set[type[Backend]]) -> None:
        self._settings, self._notices = settings, notices
        self._unusable = unusable  # adapters whose runtime the parent of this process started
        self._open: dict[_Key, Device] = {}
        self._locks: dict[_Key, threading.RLock] = {}
        self._by_stream: dict[tuple[Device, Hashable], Lane] = {}
        self.lanes: dict[Lane, None] = {}  # of every device, as a set that keeps its order
        self._to_visit: list[Lane] = []
        self._visit_after = -math.inf

    def all(self) -> list[Device]:
        return list(self._open.values())

    def open(self, name: str, adapter: type[Backend], index: int) -> Device:
        key = (name, adapter, index)
        if key not in self._open:
            if adapter in self._unusable:
                raise DeviceUnavailableError(
                    f"{name} was used before this process forked, and its runtime does not "
                    "survive that; time 'cpu' here, or start workers with the 'spawn' method"
                )
            lock = self._locks.setdefault(key, threading.RLock())
            if holding(lock, _SETUP_PATIENCE, lambda: self._open_once(key, lock)) is None:
                raise DeviceBusyError(_STUCK_IN_SETUP)
        return self._open[key]

    def _open_once(self, key: _Key, lock: threading.RLock) -> Device:
        name, adapter, index = key
        if key not in self._open:
            try:
                backend = adapter()
                backend.index = index
                backend.open()
            except Exception as error:
                pass_on_if_from_signal_handler(error)
                reason = why_unavailable(adapter, error)
                raise DeviceUnavailableError(f"{name} could not be opened: {reason}") from error
            self._open[key] = Device(name, backend, lock, self._settings, self._notices)
            self._introduce_frameworks()
        return self._open[key]

    def _introduce_frameworks(self) -> None:
        devices = self.all()
        one_of_each = {device.name: device.backend for device in devices}
        for device in devices:
            device.other_frameworks = [
                backend
                for name, backend in one_of_each.items()
                if name != device.name and set(backend.kinds) & set(device.backend.kinds)
            ]

    def known_lane(self, device: Device, stream: Any) -> Lane | None:
        return self._by_stream.get((device, device.backend.stream_key(stream)))

    def lane(self, device: Device, stream: Any, is_idle: bool | None = None) -> Lane:
        """The stream's lane. The first lane of a device waits for the stream, and warms it up.

        A caller that has already waited passes what it found as `is_idle`.
        """
        lane = holding(device.lock, _SETUP_PATIENCE, lambda: self._add(device, stream, is_idle))
        if lane is None:
            raise DeviceBusyError(_STUCK_IN_SETUP)
        return lane

    def _add(self, device: Device, stream: Any, is_idle: bool | None) -> Lane:
        if lane := self.known_lane(device, stream):
            return lane
        if len(self.lanes) >= KEPT_LANES and not device.capture_elsewhere():
            self._visit_left_lanes(time.perf_counter(), 3)
            if len(self.lanes) >= MOST_LANES:
                raise DeviceBusyError("too many streams had spans pending")
        first = device.facts is None
        if device.needs_warm_up(stream):
            device.warm_up(stream, device.catch_up(stream) if is_idle is None else is_idle)
        kind = Lane if device.backend.has_clock else WaitingLane
        if device.backend.is_lazy:
            kind = LazyLane
        if device.bridge_is_broken and device.backend.is_bridged(stream):
            kind = BlindLane
        lane = kind(device, stream, device.backend.stream_key(stream))
        lane.regular = device.forgotten.pop(id(stream), None) is not None
        self._enlist(lane)
        if first and kind is Lane and device.calibration is not UNCALIBRATED:
            lane.cross_check(stream, host.PATIENCE)
        return lane

    def _enlist(self, lane: Lane) -> None:
        self.lanes[lane] = None
        if not lane.borrowed:
            lane.device.streams[lane.key] = lane.stream
        self._by_stream.setdefault((lane.device, lane.key), lane)
        lane.listed = True

    def follow_up(self, lane: Lane, reading: Reading, failing: bool) -> None:
        """Do the polling that a span's end has found to be due, and look after other lanes."""
        if not lane.listed:  # it was forgotten while the span was open
            holding(lane.lock, host.BRIEF_WAIT, lambda: self._enlist(lane))
        if lane.follow_up(reading, failing) and reading.submitted > self._visit_after:
            self._visit_left_lanes(reading.submitted, 2)

    def _visit_left_lanes(self, now: float, count: int) -> None:
        """Look after a few of the streams that spans have left, so that the cost stays flat."""
        self._visit_after = now + _VISIT_GAP
        for _ in range(min(count, len(self.lanes))):
            waiting = self._to_visit = self._to_visit or list(self.lanes)[::-1]
            try:
                lane = waiting.pop()
            except IndexError:  # another thread took the last
                return
            crowded = len(self.lanes) >= KEPT_LANES
            if lane in self.lanes and (crowded or now - lane.used_at > LEFT_AFTER):
                self._tend(lane, now, lane.borrowed)
                if crowded or not lane.listed:
                    holding(lane.lock, 0.0, lambda: self._retire_if_idle(lane, now))  # noqa: B023

    def _tend(self, lane: Lane, now: float, awaited: bool) -> None:
        """Poll a stream that spans have left, and try to confirm its last readings."""
        if not (lane.pending or lane.judge.unconfirmed) or not lane.device.may_poll():
            return
        first_try = awaited and lane.confirmed_at < lane.used_at
        if lane.poll() and (first_try or now > lane.trust.spin_after):
            lane.confirmed_at = began = time.perf_counter()
            lane.confirm()
            lane.trust.spun(time.perf_counter() - began, lane.device.calibration.spin, now)
        if awaited and now - lane.used_at > _GIVE_UP_AFTER:
            lane.give_up()

    def _retire_if_idle(self, lane: Lane, now: float) -> None:
        has_room = len(self.lanes) < MOST_LANES // 2
        wanted = (
            lane.number == 0  # a device's first stream is usually its main one
            or (has_room and lane.regular and now - lane.used_at < _REGULAR_LIFE)
            or (has_room and lane.judge.markers.open_starts)
        )
        if not (lane.pending or (wanted and lane.listed)):
            self._retire(lane)

    def _retire(self, lane: Lane) -> None:
        lane.listed, lane.poll_after = False, -math.inf  # a span still open on it lists it again
        lane.judge.give_up()
        if not (lane.pending or lane.judge.markers.open_starts):
            lane.judge.drop_markers()  # a span or a route may keep the lane, even across a fork
        if self._by_stream.get((lane.device, lane.key)) is lane:
            lane.device.streams.pop(lane.key, None)
            del self._by_stream[lane.device, lane.key]
        self.lanes.pop(lane, None)
        with suppress(TypeError):  # not every kind of stream allows a weak reference
            lane.device.forgotten[id(lane.stream)] = lane.stream

    def _unsettled(self) -> list[Lane]:
        return [lane for lane in list(self.lanes) if lane.pending or lane.judge.unconfirmed]

    def nudge(self, left_since: float) -> None:
        """Poll for a subscriber, and confirm the lanes that no span has used since that time."""
        now = time.perf_counter()
        for lane in self._unsettled():
            if lane.used_at < max(left_since, now - LEFT_AFTER):
                self._tend(lane, now, awaited=True)
            elif lane.device.may_poll():
                lane.poll()

    def settle(self, patience: float) -> None:
        """Wait, for `patience` seconds in all, for the spans that have ended, and confirm them."""
        deadline = time.perf_counter() + patience
        for lane in self._unsettled():
            if lane.device.may_poll():
                lane.wait_for_all(deadline - time.perf_counter())
                if patience:
                    lane.confirm()

    def give_up(self) -> None:
        """Let every reading that awaits a cross-check stand as unverified."""
        for lane in self._unsettled():
            lane.give_up()

    def still_running(self) -> int:
        """How many spans have ended on the host, and have not been seen to end on the device."""
        marks = (mark for lane in list(self.lanes) for mark in list(lane.pending))
        return sum(
            isinstance(mark, Reading)
            and mark.kind is END
            and not (mark.is_read or hasattr(mark, "paused"))
            for mark in marks
        )

    def occupancies(self) -> dict[Lane, Occupancy]:
        return {lane: lane.judge.load.occupancy() for lane in list(self.lanes)}

    def restart_load(self, since: float, earlier: dict[Lane, Occupancy] | None = None) -> None:
        for lane in list(self.lanes):
            lane.judge.load.restart(since, (earlier or {}).get(lane, NO_OCCUPANCY))

    def forget(self, name: str) -> None:
        """Close the devices of one adapter, because another has taken its name."""
        for lane in list(self.lanes):
            if lane.device.name == name:
                holding(lane.lock, host.BRIEF_WAIT, lambda: self._retire(lane))  # noqa: B023
        for key in list(self._open):
            if key[0] == name:
                del self._open[key]
        self._introduce_frameworks()

    def mark_as_inherited(self) -> set[type[Backend]]:
        """In a forked child, mark the devices as the parent's. Return the adapters now unusable."""
        for device in self.all():
            device.inherited = True
        started = {adapter for _, adapter, _ in self._open}
        return self._unusable | {adapter for adapter in started if not adapter.survives_fork}
