"""The polling: when one stream's markers are recorded, looked at and waited for."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from .. import _settings
from . import host
from .calibration import UNCALIBRATED, StreamBusyError, probe
from .judge import MOST_UNCONFIRMED, Judge
from .reading import Mark, Reading, Verdict

if TYPE_CHECKING:
    from .device import Device

MOST_PENDING = 16384
# A poll's fixed cost is that of several spans. Under a backlog it hides behind the device, and
# polls are the only evidence; otherwise checkpoints do the checking, and polls can be rare.
_BUSY_POLL_GAP = 1e-3
_POLL_GAP = 0.1
_POLL_COUNT = 192
_POLL_COUNT_UNPOOLED = 128  # new markers are cheaper if the memory of old ones is still cached
_SPARSE = 8e-3  # spans further apart than this can each afford a poll
_NEVER = math.inf


def _release_if_held(lock: threading.RLock) -> None:
    with contextlib.suppress(RuntimeError):  # Ctrl-C may have come while it was being acquired
        lock.release()


class Lane:
    """One stream of one device. Callers are inside the gate, and no graph is being captured."""

    def __init__(self, device: Device, stream: Any, key: Hashable, number: int) -> None:
        self.device = device
        self.backend = device.backend
        self.label = device.label
        self.trust = device.trust
        self.stream = stream
        self.key = key
        self.number = number
        self.borrowed = self.backend.is_borrowed(stream)
        self.is_capturing = self.backend._capture_check(stream)
        self._record_again = self.backend.record_again
        self.judge = Judge(self.backend, self.trust, device.calibration)
        self.spare = self.judge.spare
        self.batches = device.calibration.batches
        self.pending: list[Mark] = []
        self.lock = threading.RLock()  # makes the order of `pending` the order on the stream
        self.poll_after = self.used_at = -math.inf
        self._poll_beyond = 0
        self._poll_count = _POLL_COUNT if self.backend.reuses_markers else _POLL_COUNT_UNPOOLED
        self.listed = False  # in the list that sweeps go through
        self.regular = False  # its stream was forgotten once, and came back
        self.inherited = False  # from the parent of a forked process
        self._last_unseen = self._latest = self._busy_until = -math.inf

    # `begin` and `end` spell out what `_checkpoint_mark` does, to save a call in every span.

    def begin(self, reading: Reading, stream: Any) -> bool:
        """Record a span's start. False if too many markers are pending to take another."""
        reading.start = start = reading.__class__()
        start.seen = 0.0
        start.start = None
        start.due = _NEVER
        idle = False
        now = time.perf_counter()
        if now > self.trust.spin_after or self.trust.distrust or len(self.pending) >= MOST_PENDING:
            idle = self._prepare(reading, stream, now)
            if len(self.pending) >= MOST_PENDING:
                return False
            now = time.perf_counter()
        try:  # `with` costs twice as much
            self.lock.acquire()
            # Read before the lock, it is still a lower bound, but must keep the marks' order.
            start.submitted = self._latest = now if now > self._latest else time.perf_counter()
            if self.spare:
                start.marker = marker = self.spare.pop()
                record_again = self._record_again
                record_again(marker, stream)
            else:
                start.marker = marker = self.backend.record(stream)
            self.pending.append(start)
            if self.batches:
                self.backend.is_done(marker)
        except BaseException:
            _release_if_held(self.lock)
            raise
        self.lock.release()
        reading.began = time.perf_counter()
        if idle:
            start.due = reading.began + self.judge.calibration.spin
        return True

    def end(self, reading: Reading, stream: Any, failing: bool) -> None:
        """Record a span's end. While an exception is passing, do nothing more."""
        try:
            self.lock.acquire()
            reading.submitted = self._latest = now = time.perf_counter()
            if self.spare:
                marker = self.spare.pop()
                record_again = self._record_again
                record_again(marker, stream)
            else:
                marker = self.backend.record(stream)
            reading.marker = marker
            self.pending.append(reading)
            if self.batches and not failing:
                self.backend.is_done(marker)
        except BaseException:
            _release_if_held(self.lock)
            raise
        self.lock.release()
        gap, self.used_at = now - self.used_at, now
        if (
            now > self.poll_after
            or gap > _SPARSE
            or len(self.pending) > self._poll_beyond
            or reading.fenced
        ):
            self._follow_up(reading, now, failing)

    def _follow_up(self, reading: Reading, now: float, failing: bool) -> None:
        if not self.listed:
            self.device.enlist(self)
        if failing or self.device.capture_elsewhere():
            reading.fenced = False
            return
        if reading.fenced:
            reading.fenced = self._fence(reading)
        elif not self.poll() and self._may_spin_at_end(reading, now):
            self._spin_for(reading, time.perf_counter())
        self.poll_after = now + (_BUSY_POLL_GAP if self._has_backlog(now) else _POLL_GAP)
        # Only polls close together give the narrow bracket that will confirm these.
        overdue = len(self.judge.unconfirmed) > MOST_UNCONFIRMED // 2
        self._poll_beyond = len(self.pending) + (0 if overdue else self._poll_count)
        self.device.sweep(now)

    def _prepare(self, reading: Reading, stream: Any, now: float) -> bool:
        """Add a checkpoint before a span if one is called for. True if the stream is idle."""
        trust = self.trust
        fences = trust.distrust and _settings.fallback and now > trust.fence_after
        if (now < self._busy_until and not fences) or self.device.capture_elsewhere():
            return False
        if fences:
            idle = self._fence(self._checkpoint_mark(stream))
        elif not self.poll():
            self._busy_until = self.poll_after = now + _BUSY_POLL_GAP
            return False
        elif now > trust.spin_after:
            idle = self._spin_for(self._checkpoint_mark(stream), now)
        else:
            return False
        if idle and time.perf_counter() > trust.probe_after:
            self._probe(stream)
            idle = self._fence(self._checkpoint_mark(stream))
        reading.fenced = idle and bool(trust.distrust) and _settings.fallback
        return idle

    def _has_backlog(self, now: float) -> bool:
        oldest = self.pending[:1]
        return bool(oldest) and now - oldest[0].submitted > self.judge.calibration.spin

    def _may_spin_at_end(self, reading: Reading, now: float) -> bool:
        """An end marker that is next in line may be a checkpoint for the price of a short spin."""
        return (
            len(self.pending) == 1
            and now > self.trust.spin_after
            and now - reading.began > 100 * self.judge.calibration.trip
        )

    def _checkpoint_mark(self, stream: Any) -> Mark:
        mark = Mark()
        mark.seen, mark.start, mark.due = 0.0, None, None
        with self.lock:
            mark.submitted = self._latest = time.perf_counter()
            if self.spare:
                mark.marker = self.spare.pop()
                self.backend.record_again(mark.marker, stream)
            else:
                mark.marker = self.backend.record(stream)
            self.pending.append(mark)
        return mark

    def poll(self) -> bool:
        """Settle the markers that are done. True if none is left."""
        pending = self.pending
        with self.lock:
            if pending and (done := self._count_done()):
                self.judge.settle(pending, done)
            return not pending

    def _count_done(self) -> int:
        """Poll, and complete the brackets of the marks that are done."""
        pending, is_done, last_unseen = self.pending, self.backend.is_done, self._last_unseen
        done, beyond = 0, len(pending)
        # Where a later marker's being done vouches for all before it, a few polls find the edge.
        leaps = self.backend._done_in_order and beyond > 4
        position = 0
        while done < beyond:
            asked = time.perf_counter()
            if is_done(pending[position].marker):
                seen = time.perf_counter()
                for mark in pending[done : position + 1]:
                    mark.seen = seen
                    mark.missed = last_unseen
                done = position + 1
            else:
                beyond, self._last_unseen = position, asked
            if not leaps:
                position = done
            else:  # on an idle stream only the newest is still running
                position = (
                    beyond - 2 if done == 1 and beyond == len(pending) else (done + beyond) // 2
                )
        return done

    def wait_for(self, mark: Mark, patience: float) -> bool:
        return host.poll_until(lambda: self.poll() or mark.seen > 0, patience)

    def _spin_for(self, mark: Mark, began: float) -> bool:
        # A longer spin would drain the work that hides launch time, and lengthen short readings.
        calibration = self.judge.calibration
        done = self.wait_for(mark, 1.5 * calibration.trip)
        now = time.perf_counter()
        self.trust.spun(now - began, calibration.spin, now)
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
        return self.wait_for(self._checkpoint_mark(stream), patience)

    def confirm(self) -> None:
        """If the stream is idle, add the checkpoint that its last readings are waiting for."""
        if self.borrowed or not self.poll() or not self.judge.unconfirmed:
            return
        if self.is_capturing():
            return
        for _ in range(3):  # the host may be pre-empted, which widens the bracket
            spin = self.judge.calibration.spin
            if not self.checkpoint(self.stream, spin) or not self.judge.unconfirmed:
                break

    def resolve(self, reading: Reading, confirm: bool) -> None:
        """Wait for one span's end, and for nothing queued after it."""
        if self.wait_for(reading, math.inf) and confirm and reading.verdict is None:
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
            self.judge.open_starts.discard(reading.start)
            reading.start.due = None  # if it is still pending, it is now a mere checkpoint
        reading.conclude(Verdict.SKIPPED, cause)
