"""The monitor's thread, and when it samples."""

from __future__ import annotations

import random
import threading
import time

from .._analysis.samples import BESIDE_STEPS, COLLECTING, Samples
from .._frameworks.known import running_function
from .._notices import Notices
from .._settings import Settings
from .._threads import start_without_signals
from . import loops, places
from .gil import Switching, sharpen_timers, sleep_until_the_gil_is_back
from .in_steps import SamplesInSteps
from .probes import LeftAloneError, Probes
from .program import WatchedProgram
from .surroundings import Meter
from .tally import Sample, Votes
from .ticks import Ticks, gap_at
from .waits import Wait
from .watchdog import Watchdog

_SEARCH_GAP = 0.2  # between searches for a device, while the program uses none
_LATE = 1e-3
_STILL_THERE = 300e-6  # for so long, the program is taken to be where it was seen
_RECHECK = 1 / 16  # the chance that a place with enough votes gets another
_STOP_PATIENCE = 1.0
_MOST_LINES_BESIDE_STEPS = 16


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
        self._stopping, self._search_at = False, 0.0
        self._last_sample: Sample | None = None
        self._has_interrupted = False  # this thread took the GIL from another as it last woke

    def start(self) -> None:
        self._stopping, self._bell = False, threading.Lock()
        self._bell.acquire()
        self._probes.captures.listen()
        self._program.collections.listen()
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
        self._began, self._has_steps, self.has_seen_a_device = time.monotonic(), False, False
        self.watchdog.alarm.stalls = []

    def samples(self) -> Samples:
        total, beside_steps = self._sums.totals()
        samples = total.as_samples(self._votes)
        samples.lines_beside_steps = beside_steps.lines(self._votes, _MOST_LINES_BESIDE_STEPS)
        for (_, function), seconds in beside_steps.on_device.items():
            by_function = samples.on_device.setdefault(BESIDE_STEPS, {})
            by_function[function] = by_function.get(function, 0.0) + seconds
        samples.why_blind = self._why_blind if samples.blind else ""
        samples.guessed_stream = self._probes.guessed_stream
        return samples

    def _run(self) -> None:
        try:
            sharpen_timers()
            self._probes.begin_thread()
            self.watchdog.restart()
            ticks, meter = Ticks(time.monotonic(), gap_at(0.0)), Meter()
            while not self._stopping:
                self._take_one(ticks, meter)
                self._probes.captures.resume_collections()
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
        return max(gap_at(now - self._began), 1.5 * self._switching.usual_lead())

    def _take_one(self, ticks: Ticks, meter: Meter) -> None:
        """Sample at a moment that was chosen before anything was known about it."""
        switching, delays, due = self._switching, self._probes.delays, ticks.due
        waking = max(time.monotonic(), due - switching.lead())
        if switching.lead() < ticks.gap:  # otherwise the interval stays short
            self._idle_until(waking, stay_quick=False)
        late_by = time.monotonic() - max(waking, delays.blocked_until)
        if not self._settings.enabled:
            self._wait = None
            self._idle_until(due, stay_quick=False)
            ticks.take_until(now := time.monotonic(), self._gap(now))
            return
        switching.note_waking(late_by, self._thread)
        is_watched, is_blind = self._find_device()
        self._idle_until(due, stay_quick=True)
        now = time.monotonic()
        if due < delays.blocked_until and self._last_sample:
            seconds = ticks.take_until(delays.blocked_until, self._gap(now))
            self._last_sample = self._last_sample.while_blocked(seconds)
            self._sums.add(self._last_sample)
        elif not self._stopping:
            self._sample(ticks, meter, is_watched, is_blind, was_gil_held=late_by > _LATE)

    def _find_device(self) -> tuple[bool, bool]:
        """Whether a device can be watched, and whether one has to be left alone."""
        if (now := time.monotonic()) < self._search_at or self._stopping:
            return False, False
        try:
            if self._probes.find():
                return True, False
        except LeftAloneError as cause:
            self._wait, self._why_blind = None, str(cause)
            return False, True
        self._wait, self._search_at = None, now + _SEARCH_GAP
        return False, False

    def _sample(
        self, ticks: Ticks, meter: Meter, is_watched: bool, is_blind: bool, was_gil_held: bool
    ) -> None:
        at, now, program = time.perf_counter(), time.monotonic(), self._program
        thread = places.working_thread(program.log.stepping_thread, program.main_thread)
        place, running = places.place_of(thread), program.running(thread)
        called = "" if program.log.step_ends else loops.called_in_a_loop(thread)
        self._thread, late_by, is_dry = thread, now - ticks.due, None
        try:
            is_dry = self._probe(place, at) if place and is_watched else None
        except LeftAloneError as cause:
            self._wait, self._why_blind, is_blind = None, str(cause), True
        seconds = ticks.take_until(now, self._gap(now))
        if place is None:
            return
        if not place.activity and self._was_held_up_by_a_collection(at, late_by):
            place = place._replace(activity=COLLECTING)
        # Without a lead, the waking that found the GIL held was the one for this sample.
        if self._has_interrupted or (was_gil_held and not self._switching.lead()):
            place = place.after_an_interruption()
        is_late = is_dry is not None and late_by > _LATE
        surroundings = None if self._wait else meter.read(thread)  # a wait needs prompt looks
        self._last_sample = Sample(
            *(at, seconds, place, next(iter(running), None), is_dry, is_blind, is_late),
            lacked_the_gil=is_late and self._probes.delays.was_for_the_gil(late_by),
            was_gil_held=was_gil_held,
            surroundings=surroundings,
            on_device=running_function() if is_dry is False else "",
            called_in_a_loop=called,
        )
        self._sums.add(self._last_sample)
        self._switching.note_rivalry(was_gil_held, surroundings)
        if is_dry is not None:
            self.has_seen_a_device = True
            self._probes.delays.start_over()

    def _was_held_up_by_a_collection(self, at: float, late_by: float) -> bool:
        """One that is still running has let go of the GIL, and so is in some finaliser."""
        collections = self._program.collections
        return collections.was_running_at(at - late_by) and not collections.was_running_at(at)

    def _probe(self, place: places.Place, at: float) -> bool:
        """Return whether the device is dry. If not, find out whether the host waits for it."""
        placed_at, delays = time.monotonic(), self._probes.delays
        # While a wait is being followed, its last look has just found the stream busy.
        is_dry = not (self._wait and self._follow()) and self._probes.is_dry(at)
        # A driver blocks one thread because another is waiting for the device.
        if delays.blocked_until > placed_at:
            self._wait = None
            self._votes.add(place, delays.blocked_from - placed_at < _STILL_THERE)
            return False
        wants_vote = not self._votes.are_enough(place) or self._random.random() < _RECHECK
        if not (is_dry or self._wait) and wants_vote:
            self._wait = Wait(self._probes, self._thread, place)
        return is_dry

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
        self._has_interrupted = False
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
            elif stay_quick:  # on Windows, a lock wakes only on a tick of 15.6 ms
                self._has_interrupted = sleep_until_the_gil_is_back(left)
            else:
                self._bell.acquire(timeout=left)
