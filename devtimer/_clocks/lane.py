"""A lane: one stream's queue of markers, and when they are recorded, polled and waited for."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Hashable
from typing import Any

from .._verdict import Verdict
from . import host
from .device import Device
from .judge import MOST_UNCONFIRMED, Judge
from .locks import holding, release_if_held
from .reading import CROSS_CHECK, START, Mark, Reading

MOST_PENDING = 16384
# A poll costs as much as several spans. While the device has a backlog, that cost hides behind
# its work and polls are the only evidence about its clock, so they are frequent. Otherwise
# cross-checks do the checking, and polls can be rare.
_BUSY_POLL_GAP = 1e-3
_POLL_GAP = 0.1
_POLL_COUNT = 192
_POLL_COUNT_UNPOOLED = 128  # new markers are cheaper if the memory of old ones is still cached
_NEVER = math.inf

LOCK_PATIENCE = 5.0  # a thread that holds the lock for longer than this is stuck in the runtime

TOO_MANY_PENDING = "too many spans were pending"
STUCK = "another thread was stuck in a call to the runtime"


class Lane:
    """Callers are inside the guard, and are not capturing a graph."""

    def __init__(self, device: Device, stream: Any, key: Hashable) -> None:
        self.device = device
        self.backend = device.backend
        self.label = device.label
        self.trust = device.trust
        self.stream = stream
        self.key = key
        self.number = next(device.lane_numbers)
        self.borrowed = self.backend.is_borrowed(stream)
        self.is_capturing = device.calls.capture_check(stream)
        self.judge = Judge(device)
        self.pending: list[Mark] = []  # recorded and not yet judged, oldest first
        self.lock = threading.RLock()  # it keeps `pending` in the order of the stream
        self.poll_after = self.used_at = -math.inf
        # For each `Lookout`, until when it need not look again, and what it found.
        self.looks: dict[object, tuple[float, str | None]] = {}
        # These belong to `Devices`, which looks after lanes that spans have left.
        self.listed = False
        self.regular = False  # its stream was forgotten once, and came back
        self.confirmed_at = -math.inf
        self._record_again = device.calls.record_again
        self._spare = self.judge.markers.spare
        self._batches = device.calibration.batches
        self._poll_beyond = 0
        self._poll_count = _POLL_COUNT if self.backend.reuses_markers else _POLL_COUNT_UNPOOLED
        self._last_unseen = self._latest = self._busy_until = self._stuck_at = -math.inf

    # `begin` and `end` spell out `holding` and `_add_cross_check`, to save calls in every span.

    def begin(self, reading: Reading, stream: Any) -> str | None:
        """Record a span's start. If that cannot be done, return the cause."""
        reading.start = start = Reading()
        start.kind = START
        start.seen = 0.0
        start.due = _NEVER
        idle = False
        now = time.perf_counter()
        if now > self.trust.spin_after or self.trust.distrust or len(self.pending) >= MOST_PENDING:
            idle = self._prepare(reading, stream, now)
            if len(self.pending) >= MOST_PENDING:
                return TOO_MANY_PENDING
            now = time.perf_counter()
        try:
            if not (self.lock.acquire(False) or self._wait_for_lock()):
                return STUCK
            # A time from before the lock is still a lower bound, if it keeps the marks in order.
            start.submitted = self._latest = now if now > self._latest else time.perf_counter()
            if self._spare:
                start.marker = marker = self._spare.pop()
                record_again = self._record_again
                record_again(marker, stream)
            else:
                start.marker = marker = self.backend.record(stream)
            self.pending.append(start)
            if self._batches:
                self._flush(marker)
            self.lock.release()
        except BaseException:
            release_if_held(self.lock)
            raise
        reading.began = time.perf_counter()
        if idle:
            start.due = reading.began + self.device.calibration.spin
        return None

    def end(self, reading: Reading, stream: Any, failing: bool) -> bool:
        """Record a span's end. Return whether `follow_up` is due."""
        try:
            if not (self.lock.acquire(False) or self._wait_for_lock()):
                self.abandon(reading, STUCK)
                return False
            reading.submitted = self._latest = now = time.perf_counter()
            if self._spare:
                marker = self._spare.pop()
                record_again = self._record_again
                record_again(marker, stream)
            else:
                marker = self.backend.record(stream)
            reading.marker = marker
            self.pending.append(reading)
            if self._batches and not failing:
                self._flush(marker)
            self.lock.release()
        except BaseException:
            release_if_held(self.lock)
            raise
        self.used_at = now
        return now > self.poll_after or len(self.pending) > self._poll_beyond or reading.fenced

    def _wait_for_lock(self) -> bool:
        """Once a wait has been in vain, no span waits again until the lane has moved on."""
        latest = self._latest
        if latest != self._stuck_at and self.lock.acquire(True, LOCK_PATIENCE):
            return True
        self._stuck_at = latest
        return False

    def _flush(self, marker: Any) -> None:
        """Make a runtime that holds markers back submit this one."""
        try:
            self.device.calls.is_done(marker)
        except Exception as error:
            self.device.failed(error)

    def follow_up(self, reading: Reading, failing: bool) -> bool:
        """Poll after a span's end, unless an exception is passing. Return whether it polled."""
        if failing or self.device.capture_elsewhere():
            reading.fenced = False
            return False
        now = reading.submitted
        if reading.fenced:
            reading.fenced = self._fence(reading)
        elif not self.poll() and self._may_spin_at_end(reading, now):
            self._spin_for(reading, time.perf_counter())
        self.poll_after = now + (_BUSY_POLL_GAP if self._has_backlog(now) else _POLL_GAP)
        # Only polls close together give the narrow bracket that will confirm these.
        overdue = len(self.judge.unconfirmed) > MOST_UNCONFIRMED // 2
        self._poll_beyond = len(self.pending) + (0 if overdue else self._poll_count)
        return True

    def abandon(self, reading: Reading, cause: str) -> None:
        """Skip a span whose end cannot be recorded."""
        reading.submitted = time.perf_counter()
        reading.conclude(Verdict.SKIPPED, cause)
        holding(self.lock, host.BRIEF_WAIT, lambda: self._disown(reading.start))

    def _disown(self, start: Mark) -> None:
        self.judge.markers.open_starts.pop(start, None)
        start.kind = CROSS_CHECK  # if it is still pending, it is now only a marker

    def _prepare(self, reading: Reading, stream: Any, now: float) -> bool:
        """Add a cross-check before a span if one is called for. True if the stream is idle."""
        trust, fallback = self.trust, self.device.settings.fallback
        if now > self.device.tick_stale_at and not trust.distrust:
            trust.probe_after = -math.inf  # a probe measures the tick too
        fences = trust.distrust and fallback and now > trust.fence_after
        if (now < self._busy_until and not fences) or self.device.capture_elsewhere():
            return False
        if fences:
            idle = self._fence(self._add_cross_check(stream))
        elif not self.poll():
            self._busy_until = self.poll_after = now + _BUSY_POLL_GAP
            return False
        elif now > trust.spin_after:
            idle = self._spin_for(self._add_cross_check(stream), now)
        else:
            return False
        if idle and time.perf_counter() > trust.probe_after:
            self.device.examine(stream)
            idle = self._fence(self._add_cross_check(stream))
        reading.fenced = idle and bool(trust.distrust) and fallback
        return idle

    def _has_backlog(self, now: float) -> bool:
        oldest = self.pending[:1]
        return bool(oldest) and now - oldest[0].submitted > self.device.calibration.spin

    def _may_spin_at_end(self, reading: Reading, now: float) -> bool:
        """An end marker that is next in line may be a cross-check for the price of a short spin."""
        return (
            len(self.pending) == 1
            and now > self.trust.spin_after
            and now - reading.began > 100 * self.device.calibration.trip
        )

    def _add_cross_check(self, stream: Any) -> Mark | None:
        def record() -> Mark:
            mark = Mark()
            mark.kind, mark.seen = CROSS_CHECK, 0.0
            mark.submitted = self._latest = time.perf_counter()
            if self._spare:
                mark.marker = self._spare.pop()
                self._record_again(mark.marker, stream)
            else:
                mark.marker = self.backend.record(stream)
            self.pending.append(mark)
            return mark

        try:
            return holding(self.lock, host.BRIEF_WAIT, record)
        except Exception as error:
            self.device.failed(error)
            return None

    def poll(self) -> bool:
        """Judge the markers that are done, unless the lane is in use. True if none is left."""
        return bool(holding(self.lock, 0.0, self._settle)) and not self.pending

    def _settle(self) -> bool:
        pending = self.pending
        self._batches = self.device.calibration.batches
        leaps = self.device.calls.in_order
        while pending:
            leaps = leaps and len(pending) > 4
            done, error = self._count_done(leaps)
            if done:
                self.judge.settle(pending, done)
            if error is None:
                break
            self.device.failed(error)
            if not leaps:
                pending[0].seen = time.perf_counter()
                self.judge.lose(pending[0], error)
                del pending[0]
            leaps = False  # go on a marker at a time, to find those that the error is about
        return True

    def _count_done(self, leaps: bool) -> tuple[int, Exception | None]:
        """Poll, and complete the brackets of the marks that are done. Stop at a runtime's error.

        With `leaps`, a marker that is done vouches for all before it, so a few polls are enough.
        """
        pending, is_done, last_unseen = self.pending, self.device.calls.is_done, self._last_unseen
        done, beyond, position = 0, len(pending), 0
        while done < beyond:
            marker, asked = pending[position].marker, time.perf_counter()
            try:
                finished = marker is None or is_done(marker)
            except Exception as error:
                return done, error
            if finished:
                seen = time.perf_counter()
                for mark in pending[done : position + 1]:
                    mark.missed = last_unseen
                    mark.seen = seen
                done = position + 1
            else:
                beyond, self._last_unseen = position, asked
            if not leaps:
                position = done
            elif done == 1 and beyond == len(pending):
                position = beyond - 2  # on an idle stream only the newest is still running
            else:
                position = (done + beyond) // 2
        return done, None

    def wait_for(self, mark: Mark | None, patience: float) -> bool:
        """Wait until a mark has been judged. False if that takes too long, or there is no mark."""
        if mark is None:
            return False
        brief_wait = min(max(0.0, patience), host.BRIEF_WAIT)

        def is_judged() -> bool:
            return self._settle() and (mark.seen > 0 or not self.pending)

        return host.poll_until(
            lambda: bool(holding(self.lock, brief_wait, is_judged)), patience, self.device.settings
        )

    def wait_for_all(self, patience: float) -> None:
        """Wait for the markers recorded so far."""
        self.wait_for(next(iter(self.pending[-1:]), None), patience)

    def _spin_for(self, mark: Mark | None, began: float) -> bool:
        # A longer spin would let the device finish the queued work that hides the time to launch
        # the next kernel. Short readings would then grow.
        calibration = self.device.calibration
        done = self.wait_for(mark, 1.5 * calibration.trip)
        now = time.perf_counter()
        self.trust.spun(now - began, calibration.spin, now)
        return done

    def _fence(self, mark: Mark | None) -> bool:
        done = self.wait_for(mark, host.PATIENCE)
        if mark is not None and not done and self.device.settings.enabled:
            self.trust.gave_up_waiting(time.perf_counter())
        return done

    def mark_step(self) -> Mark | None:
        """Record a marker that shows when the work queued so far has finished, and poll if due."""
        try:
            if self.borrowed or self.trust.distrust or not self.listed:
                return None
            if self.is_capturing() or self.device.capture_elsewhere():
                return None
            now = time.perf_counter()
            if now > self.poll_after or len(self.pending) > self._poll_beyond:
                self.poll()
            mark = self._add_cross_check(self.stream) if len(self.pending) < MOST_PENDING else None
        except Exception as error:
            if not self.device.error_means_capture(error, self.stream):
                self.device.failed(error)
            return None
        if mark is not None and self._batches and (marker := mark.marker) is not None:
            self._flush(marker)
        return mark

    def has_judged(self, moment: float) -> bool:
        """Whether every marker that was submitted by this time has been judged."""
        oldest = self.pending[:1]
        return not oldest or oldest[0].submitted > moment

    def cross_check(self, stream: Any, patience: float) -> bool:
        return self.wait_for(self._add_cross_check(stream), patience)

    def confirm(self) -> None:
        """If the stream is idle, add the cross-check that its last readings are waiting for."""
        if self.borrowed or not self.poll() or not self.judge.unconfirmed:
            return
        try:
            if self.is_capturing():
                return
        except Exception as error:
            self.device.failed(error)
            return
        for _ in range(3):  # the host may be pre-empted, which widens the bracket
            spin = self.device.calibration.spin
            if not self.cross_check(self.stream, spin) or not self.judge.unconfirmed:
                break

    def resolve(self, reading: Reading, patience: float) -> bool:
        """Wait for one span's end, and for nothing queued after it. Then try to confirm it."""
        ended = self.wait_for(reading, patience)
        if ended and reading.verdict is None:
            self.confirm()
        return ended

    def give_up(self) -> None:
        """Let the readings that await a cross-check stand as unverified."""
        holding(self.lock, host.BRIEF_WAIT, self.judge.give_up)

    def await_result(self, reading: Reading, stream: Any, result: object) -> None:
        """A lane with a clock need not wait for what a decorated function returned."""
