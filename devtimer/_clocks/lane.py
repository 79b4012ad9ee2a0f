"""The polling: when one stream's markers are recorded, looked at and waited for."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from .. import _settings
from . import host
from .calibration import UNCALIBRATED, StreamBusyError, probe
from .judge import Judge
from .reading import Mark, Reading, Verdict

if TYPE_CHECKING:
    from .device import Device

MOST_PENDING = 16384
_POLL_GAP = 200e-6


class Lane:
    """One stream of one device. Callers are inside the gate, and no graph is being captured."""

    def __init__(self, device: Device, stream: Any, key: Hashable, number: int) -> None:
        self.device = device
        self.backend = device.backend
        self.trust = device.trust
        self.stream = stream
        self.key = key
        self.number = number
        self.borrowed = self.backend.is_borrowed(stream)
        self.judge = Judge(self.backend, self.trust, device.calibration)
        self.pending: deque[Mark] = deque()
        self.lock = threading.RLock()  # makes the order of `pending` the order on the stream
        self.poll_after = -math.inf
        self.listed = False  # in the list that sweeps go through
        self.inherited = False  # from the parent of a forked process
        self._last_unseen = -math.inf

    def begin(self, reading: Reading, stream: Any) -> bool:
        """Record a span's start. False if too many markers are pending to take another."""
        trust = self.trust
        now = time.perf_counter()
        idle = False
        if trust.distrust or now > trust.spin_after or len(self.pending) >= MOST_PENDING:
            idle = self._prepare(reading, stream, now)
            if len(self.pending) >= MOST_PENDING:
                return False
        reading.start = start = self._mark(stream, True)
        reading.began = now = time.perf_counter()
        start.due = now + self.judge.calibration.spin if idle else math.inf
        return True

    def _prepare(self, reading: Reading, stream: Any, now: float) -> bool:
        """Add a checkpoint before a span if one is called for. True if the stream is idle."""
        trust = self.trust
        if self.device.capture_elsewhere():
            return False
        if trust.distrust and _settings.fallback and now > trust.fence_after:
            idle = self._fence(self._mark(stream, False))
        elif self.poll() and now > trust.spin_after:
            began = time.perf_counter()
            idle = self._spin_for(self._mark(stream, False), began)
        else:
            return False
        if idle and time.perf_counter() > trust.probe_after:
            self._probe(stream)
            idle = self._fence(self._mark(stream, False))
        reading.fenced = idle and bool(trust.distrust) and _settings.fallback
        return idle

    def end(self, reading: Reading, stream: Any, failing: bool) -> None:
        """Record a span's end. While an exception is passing, do nothing more."""
        end = self._mark(stream, reading, poll_allowed=not failing)
        now = end.submitted
        fenced, reading.fenced = reading.fenced, False
        if not self.listed:
            self.device.enlist(self)
        if failing or not (fenced or now > self.poll_after) or self.device.capture_elsewhere():
            return
        self.poll_after = now + _POLL_GAP
        if fenced:
            reading.fenced = True
            reading.fenced = self._fence(end)
        elif not self.poll() and self._may_spin_at_end(reading, now):
            self._spin_for(end, time.perf_counter())
        self.device.sweep(now)

    def _may_spin_at_end(self, reading: Reading, now: float) -> bool:
        """An end marker that is next in line may be a checkpoint for the price of a short spin."""
        return (
            len(self.pending) == 1
            and now > self.trust.spin_after
            and now - reading.began > 100 * self.judge.calibration.trip
        )

    def _mark(self, stream: Any, role: Reading | bool, poll_allowed: bool = True) -> Mark:
        mark = Mark()
        mark.role = role
        mark.seen = 0.0
        backend, judge = self.backend, self.judge
        with self.lock:
            spare = judge.spare
            mark.submitted = time.perf_counter()
            if spare:
                mark.marker = marker = spare.pop()
                backend.record_again(marker, stream)
            else:
                mark.marker = marker = backend.record(stream)
            if role.__class__ is not bool:
                role.end, role.ended = mark, mark.submitted  # type: ignore[union-attr]
            self.pending.append(mark)
            if judge.calibration.batches and poll_allowed:
                backend.is_done(marker)
        return mark

    def poll(self) -> bool:
        """Settle the markers that are done. True if none is left."""
        pending, is_done, settle = self.pending, self.backend.is_done, self.judge.settle
        with self.lock:
            while pending:
                mark = pending[0]
                asked = time.perf_counter()
                if not is_done(mark.marker):
                    self._last_unseen = asked
                    return False
                mark.seen = time.perf_counter()
                mark.unseen = max(mark.submitted, self._last_unseen)
                settle(pending.popleft())
        return True

    def wait_for(self, mark: Mark, patience: float) -> bool:
        return host.poll_until(lambda: self.poll() or mark.seen > 0, patience)

    def _spin_for(self, mark: Mark, began: float) -> bool:
        # A longer spin would drain the work that hides launch time, and lengthen short readings.
        calibration = self.judge.calibration
        done = self.wait_for(mark, 1.5 * calibration.trip)
        now = time.perf_counter()
        self.trust.spun(min(now - began, calibration.spin), calibration.spin, now)
        return done

    def _fence(self, mark: Mark) -> bool:
        done = self.wait_for(mark, host.PATIENCE)
        if not done and _settings.enabled:
            self.trust.gave_up_waiting(time.perf_counter())
        return done

    def _probe(self, stream: Any) -> None:
        try:
            if self.device.calibration is UNCALIBRATED:
                self.device.calibrate(stream)
            else:
                fault = probe(self.backend, stream, self.device.calibration)
                self.trust.probed(fault, time.perf_counter())
        except StreamBusyError:
            self.trust.probe_after = time.perf_counter() + 100 * host.PATIENCE

    def checkpoint(self, stream: Any, patience: float) -> bool:
        return self.wait_for(self._mark(stream, False), patience)

    def confirm(self) -> None:
        """If the stream is idle, add the checkpoint that its last readings are waiting for."""
        if self.borrowed or not self.poll() or not self.judge.unconfirmed:
            return
        if self.backend.is_capturing(self.stream):
            return
        for _ in range(3):  # the host may be pre-empted, which widens the bracket
            spin = self.judge.calibration.spin
            if not self.checkpoint(self.stream, spin) or not self.judge.unconfirmed:
                break

    def resolve(self, reading: Reading, confirm: bool) -> None:
        """Wait for one span's end, and for nothing queued after it."""
        if self.wait_for(reading.end, math.inf) and confirm and reading.verdict is None:
            self.confirm()

    def drain(self, patience: float) -> None:
        """Wait for the markers recorded so far."""
        with self.lock:
            last = self.pending[-1] if self.pending else None
        if last is not None:
            self.wait_for(last, patience)

    def abandon(self, reading: Reading, cause: str) -> None:
        """Drop a span whose end cannot be recorded."""
        with self.lock:
            reading.start.role = False
            self.judge.open_starts.discard(reading.start)
        reading.conclude(Verdict.SKIPPED, cause)
