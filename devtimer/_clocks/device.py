"""One open device: its adapter, and what has been learnt about its clock."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

from .._errors import describe, pass_on_if_from_signal_handler
from .._notices import Notices
from .._settings import Settings
from ..backends import Backend
from ..backends._registry import facts_of
from ..backends._shortcuts import Calls
from . import coverage, host
from .calibration import (
    COARSEST_TICK,
    UNCALIBRATED,
    Rig,
    StreamBusyError,
    calibrate,
    measure_tick,
    probe,
    round_trip,
)
from .trust import Trust
from .wraps import Counter

_TRIES = 3  # at a calibration or a probe, since a runtime may raise for one marker in many
_RETRY_AFTER = 10.0
_TICK_KEEPS = 60.0  # seconds for which a measured tick is believed, at the least


class Device:
    def __init__(
        self,
        name: str,
        backend: Backend,
        lock: threading.RLock,
        settings: Settings,
        notices: Notices,
    ) -> None:
        self.name = name
        self.backend = backend
        self.calls = Calls(backend)
        self.lock = lock  # held while the device is opened or warmed up, or gets a new lane
        self.settings = settings
        self.label = backend.label or f"{name}:{backend.selector(backend.index)}"
        self.trust = Trust(self.label, settings, notices)
        self.calibration = UNCALIBRATED
        self.counter = Counter()
        self.tick_stale_at = math.inf  # the tick must be measured again before a span after this
        self._opened_at = time.perf_counter()
        self._calibrated_tick = 0.0
        self._has_tested_bridge = self.bridge_is_broken = False
        self.facts: dict[str, str] | None = None  # None until the device is warmed up
        self.lane_numbers = itertools.count()
        self.streams: dict[Hashable, Any] = {}  # those that have a lane and are safe to use later
        self.forgotten: WeakValueDictionary[int, Any] = WeakValueDictionary()  # streams, by id
        self.other_frameworks: list[Backend] = []  # open adapters for the same kind of device
        self.inherited = False  # it belongs to the parent of this forked process
        self._notices = notices
        self._has_failed = False

    def rig(self, stream: Any) -> Rig:
        return Rig(self.calls, stream, self.settings)

    def failed(self, error: Exception) -> Exception:
        """Log the runtime's first error. Return the error, made safe to keep for long."""
        pass_on_if_from_signal_handler(error)
        if not self._has_failed:
            self._has_failed = True
            self._notices.log(
                f"{self.label} raised an error while devtimer was timing it: {describe(error)}. "
                "The spans concerned have no figure. Later errors of this device are not logged."
            )
        # The frames of a traceback would keep the program's tensors alive.
        error.__context__ = error.__cause__ = None
        return error.with_traceback(None)

    def capture_elsewhere(self) -> bool:
        """Whether the caller is capturing a graph through another framework."""
        others = self.other_frameworks
        return bool(others) and any(self._is_capturing(backend) for backend in others)

    def may_poll(self) -> bool:
        """A poll would ruin a graph that the caller is capturing."""
        return not (self._is_capturing(self.backend) or self.capture_elsewhere())

    def is_capturing(self, stream: Any) -> bool:
        return self._is_capturing(self.backend, stream)

    def error_means_capture(self, error: Exception, stream: Any) -> bool:
        """The short cut for `is_capturing` may raise where the plain method says yes."""
        pass_on_if_from_signal_handler(error)
        return self.is_capturing(stream)

    def _is_capturing(self, backend: Backend, stream: Any = None) -> bool:
        try:
            return backend.is_capturing(stream)
        except Exception as error:  # a runtime in this state has no capture left to ruin
            self.failed(error)
            return False

    def catch_up(self, stream: Any) -> bool:
        """Wait for the work that is queued on a stream. False if it outlasts our patience."""
        try:
            return self.is_reached(stream)
        except Exception as error:
            self.failed(error)
            return True

    def is_reached(self, stream: Any) -> bool:
        """The same wait, for a caller that wants the runtime's errors."""
        try:
            round_trip(self.rig(stream))
        except StreamBusyError:
            return False
        return True

    def needs_warm_up(self, stream: Any) -> bool:
        return self.facts is None or (
            not self._has_tested_bridge and self.backend.is_bridged(stream)
        )

    def warm_up(self, stream: Any, is_idle: bool) -> None:
        if is_idle and not self._has_tested_bridge and self.backend.is_bridged(stream):
            self._test_bridge(stream)
        if self.facts is not None:
            return
        if self.backend.has_clock and is_idle:
            self.examine(stream)
        elif self.backend.has_clock:
            self.trust.probe_after = -math.inf
        self.facts = facts_of(self.backend)

    def _test_bridge(self, stream: Any) -> None:
        try:
            self.bridge_is_broken = coverage.markers_wait(self.rig(stream)) is False
        except StreamBusyError:
            return
        except Exception as error:
            self.failed(error)
        self._has_tested_bridge = True

    def note_tick(self, tick: float, now: float) -> None:
        """Take the tick that a stream's stamps show."""
        tick = min(max(tick, self._calibrated_tick), COARSEST_TICK)
        if self.calibration is not UNCALIBRATED and tick != self.calibration.tick:
            self.calibration = self.calibration._replace(tick=tick)
        # A tick that grows with the clock's age at most doubles while that age does.
        self.tick_stale_at = now + max(_TICK_KEEPS, now - self._opened_at)

    def examine(self, stream: Any) -> None:
        """Probe the clock on an idle stream. Calibrate it first, if that is still to be done."""
        rig, calibration = self.rig(stream), self.calibration
        for _ in range(_TRIES):
            try:
                if calibration is UNCALIBRATED:
                    calibration = calibrate(rig)
                elif (tick := measure_tick(rig, calibration.batches)) > 1.5 * calibration.tick:
                    calibration = calibration._replace(tick=tick)
                fault = probe(rig, calibration)
            except StreamBusyError:
                self.trust.probe_after = time.perf_counter() + 100 * host.PATIENCE
                return
            except Exception as error:
                self.failed(error)
                self.trust.probe_after = time.perf_counter() + _RETRY_AFTER
            else:
                self.trust.probed(fault, time.perf_counter())
                if self.calibration is UNCALIBRATED:
                    self._calibrated_tick = calibration.tick
                self.calibration = calibration
                self.note_tick(calibration.tick, time.perf_counter())
                return

    def _known_streams(self, stream: Any) -> dict[Hashable, Any]:
        known = (*self.streams.copy().values(), self.backend.current_stream(), stream)
        return {self.backend.stream_key(each): each for each in known}

    def synchronize(self, stream: Any, others_only: bool = False) -> None:
        """Wait for the whole device or, if its runtime cannot, for every stream known on it.

        This wait has no deadline, so it is only for a program that asked to wait.
        """
        backend = self.backend
        try:
            backend.drain()
        except NotImplementedError:
            streams = self._known_streams(stream)
            if others_only:
                del streams[backend.stream_key(stream)]
            for marker in [backend.record(each) for each in streams.values()]:
                backend.wait(marker)

    def synchronize_within(self, stream: Any, patience: float) -> bool:
        """The same wait with a deadline. False if the device was still busy at the deadline."""
        backend = self.backend
        markers = [backend.record(each) for each in self._known_streams(stream).values()]
        is_done = self.calls.is_done
        if not host.poll_until(lambda: all(map(is_done, markers)), patience, self.settings):
            return False
        for marker in markers:
            backend.wait(marker)  # an adapter without a clock may do its waiting only here
        if type(backend).drain is not Backend.drain:
            self.synchronize(stream)  # the device may have queues that no span has named
        return True

    def leftover(self, stream: Any) -> float:
        """How long the device stays busy once the stream is idle, or 0 if noise hides that."""
        times = [time.perf_counter()]
        for _ in range(3):
            self.synchronize(stream, others_only=True)
            times.append(time.perf_counter())
        busy, *idle = (after - before for before, after in itertools.pairwise(times))
        return busy - max(idle) if busy > 4 * max(idle) + 100e-6 else 0.0
