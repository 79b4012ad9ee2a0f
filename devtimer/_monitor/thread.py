"""The monitor's thread, and when it samples."""

from __future__ import annotations

import random
import threading
import time
from time import sleep  # gevent replaces the one in the module
from typing import TYPE_CHECKING

from .._notices import Notices
from .._settings import Settings
from .._threads import start_without_signals
from . import places
from .gil import Switching, sharpen_timers
from .in_steps import Sample, SamplesInSteps
from .probes import LeftAloneError, Probes
from .program import WatchedProgram
from .tally import Votes
from .waits import Wait
from .watchdog import Watchdog

if TYPE_CHECKING:
    from .._analysis.samples import Samples

# The mean gap between samples grows with the profile's age, since a long job needs few.
_FIRST_GAP, _LAST_GAP = 0.010, 0.5
_GAPS_IN_ITS_AGE = 200  # this keeps the sampling error within about five points
_GAP_WITHOUT_A_DEVICE = 0.2  # there is nothing to sample, and each waking slows the program
_LATE = 1e-3
_STILL_THERE = 300e-6  # for so long, the program is taken to be where it was seen
_RECHECK = 1 / 16  # the chance that a place with enough votes gets another
_STOP_PATIENCE = 1.0


class Monitor:
    """It runs once, from `start` to `stop`."""

    def __init__(
        self,
        settings: Settings,
        notices: Notices,
        probes: Probes,
        program: WatchedProgram,
        watchdog: Watchdog,
    ) -> None:
        self._settings, self._notices = settings, notices
        self._probes, self._program, self.watchdog = probes, program, watchdog
        self._votes = Votes()
        self.clear()
        self._why_blind = ""
        self._random = random.Random()  # the program's own generator must not be touched
        self._wait: Wait | None = None
        self._switching, self._thread = Switching(), 0
        self._bell, self._running = threading.Lock(), threading.Lock()
        self._stopping, self._has_device = False, True
        self._last_sample: Sample | None = None

    def start(self) -> None:
        self._stopping, self._bell = False, threading.Lock()
        self._bell.acquire()
        self._probes.captures.listen()
        if self._running.acquire(timeout=_STOP_PATIENCE):
            try:
                start_without_signals(self._run)
            except RuntimeError:
                self._running.release()
                raise

    def stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._bell.release()
            if self._running.acquire(timeout=_STOP_PATIENCE):
                self._running.release()
                self._probes.captures.stop_listening()
            self._switching.restore()

    def abandon(self) -> None:
        """In a forked child, where the thread does not exist."""
        self._stopping = True
        self._switching.restore()
        self._probes.captures.stop_listening()

    def clear(self) -> None:
        self._sums = SamplesInSteps(self._program)
        self._began, self._has_steps, self._importing = time.monotonic(), False, 0.0
        self.watchdog.alarm.stalls = []

    def samples(self) -> Samples:
        samples = self._sums.total().as_samples(self._votes)
        samples.why_blind = self._why_blind if samples.blind else ""
        samples.guessed_stream = self._probes.guessed_stream
        samples.importing = self._importing
        return samples

    def _run(self) -> None:
        try:
            sharpen_timers()
            self._probes.begin_thread()
            self.watchdog.restart()
            last = time.monotonic()
            while not self._stopping:
                last = self._take_one(last)
                self.watchdog.look(may_poll=True)
            self.watchdog.finish()
        except Exception as error:
            self._notices.log(f"devtimer's monitor has stopped after an error: {error!r}")
        finally:
            self._wait = None
            self._switching.restore()
            self._running.release()

    def _gap(self, now: float) -> float:
        if not self._has_steps and self._program.log.step_ends:
            self._began, self._has_steps = now, True  # the samples so far will not count
        gap = min(max(_FIRST_GAP, (now - self._began) / _GAPS_IN_ITS_AGE), _LAST_GAP)
        return gap if self._has_device else max(gap, _GAP_WITHOUT_A_DEVICE)

    def _take_one(self, last: float) -> float:
        """Sample at a moment that is chosen before anything is known about it. Return the time."""
        switching, delays = self._switching, self._probes.delays
        gap = max(self._gap(last), 1.5 * switching.usual_lead()) * self._random.uniform(0.7, 1.3)
        # When a blocked call returns depends on the program, so the gap must not start from then.
        due = (last if last < delays.blocked_until else time.monotonic()) + gap
        waking = max(time.monotonic(), due - switching.lead())
        if switching.lead() < gap:  # otherwise the interval stays short
            self._idle_until(waking, stay_quick=False)
        late_by = time.monotonic() - max(waking, delays.blocked_until)
        try:
            if not (self._settings.enabled and not self._stopping and self._find_device()):
                self._wait = None
                self._idle_until(due, stay_quick=False)
                now = time.monotonic()
                self._importing += (now - last) * self._probes.is_importing()
                return now
            switching.note_waking(late_by, self._thread)
            self._idle_until(due, stay_quick=True)
            now = time.monotonic()
            if due < delays.blocked_until and self._last_sample:
                self._last_sample = self._last_sample.while_blocked(due - last)
                self._sums.add(self._last_sample)
                return due
            if not self._stopping:
                self._sample(now - last, now - due)
        except LeftAloneError as cause:
            self._wait, self._why_blind = None, str(cause)
            self._idle_until(due, stay_quick=False)
            now = time.monotonic()
            if self._settings.enabled:
                self._sums.add(Sample(time.perf_counter(), now - last, None))
        delays.start_over()
        return now

    def _find_device(self) -> bool:
        self._has_device = True  # `find` raises only about a device
        self._has_device = self._probes.find()
        return self._has_device

    def _sample(self, seconds: float, late_by: float) -> None:
        at, program, delays = time.perf_counter(), self._program, self._probes.delays
        thread = places.working_thread(program.log.stepping_thread, program.main_thread)
        place, running = places.place_of(thread), program.running(thread)
        self._thread, placed_at = thread, time.monotonic()
        if place is None:
            return
        # While a wait is being followed, its last look has just found the stream busy.
        is_dry = not (self._wait and self._follow()) and self._probes.is_dry(at)
        # A driver blocks one thread because another is waiting for the device.
        was_blocked = delays.blocked_until > placed_at
        is_late = late_by > _LATE
        sample = Sample(
            *(at, seconds, place, next(iter(running), None)),
            is_dry=is_dry and not was_blocked,
            is_late=is_late,
            lacked_the_gil=is_late and delays.was_for_the_gil(late_by),
        )
        self._last_sample = sample
        self._sums.add(sample)
        wants_vote = not self._votes.are_enough(place) or self._random.random() < _RECHECK
        if was_blocked:
            self._wait = None
            self._votes.add(place, delays.blocked_from - placed_at < _STILL_THERE)
        elif not (is_dry or self._wait) and wants_vote:
            self._wait = Wait(self._probes, thread, place)

    def _follow(self) -> bool:
        """Look at the wait once more. Return whether its stream is still busy."""
        wait = self._wait
        assert wait is not None
        try:
            vote = wait.look()
        except LeftAloneError:
            vote = 0
        if vote is not None:
            self._wait = None
            self._votes.add(wait.place, vote)
        return vote is None and wait.is_busy

    def _idle_until(self, moment: float, stay_quick: bool) -> None:
        while not self._stopping:
            if stay_quick or self._wait:
                self._switching.lower()
            else:
                self._switching.restore()
            left = moment - time.monotonic()
            if left <= 0:
                return
            if self._wait:
                self._wait.pause(min(left, self._wait.gap))
                self._follow()
            elif stay_quick:
                sleep(left)  # on Windows, a lock wakes only on a tick of 15.6 ms
            else:
                self._bell.acquire(timeout=left)
