"""The watchdog: it notices when the program makes no progress, and notes where it stands.

The monitor's thread and the writer's both call it, since a driver may block the monitor's.
"""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from typing import Any

from .. import _processes
from .._analysis.stalls import Activity, Stall, Standstill, Waiting
from .._notices import log_now
from .._settings import Settings
from .._threads import programs_bytes, programs_seconds
from . import main_thread, places
from .alarm import Alarm
from .probes import LeftAloneError, Probes
from .program import WatchedProgram
from .stacks import Stack, others_may_work
from .stuck import Front

_MOST_PLACES = 4096
_LOOKS = 20  # in each `hang_after`, but at least one a second
_OVERDUE, _FEWEST_PRECEDENTS = 10, 3  # so many times the longest of at least so many spans


class Watchdog:
    def __init__(
        self, settings: Settings, probes: Probes, program: WatchedProgram, alarm: Alarm
    ) -> None:
        self._settings, self._probes, self._program, self.alarm = settings, probes, program, alarm
        self._turn = threading.Lock()
        self.restart()

    def restart(self) -> None:
        self._since = self._looked_at = time.monotonic()
        self._sign: Any = None
        self._others_sign: Any = None
        self._places: set[object] = set()  # where the program has been since its last progress
        self._place: object = None
        self._front: Front | None = None
        self._backlogs_ended, self._usage, self._is_awake = 0, _own_usage(), False
        # When it last did each of the two things that may or may not be progress.
        self._did = {Activity.COMPUTING: 0.0, Activity.LOOPING: 0.0}

    def active_at(self) -> float:
        """When the program last made progress, or may have, in seconds since 1970."""
        return time.time() - time.monotonic() + max(self._since, *self._did.values())

    def look(self, may_poll: bool) -> None:
        now, patience = time.monotonic(), self._settings.hang_after
        if may_poll and now - self._since > patience / 2 and self._probes.busy_device():
            self._look_at_the_device()
        if now - self._looked_at < min(1.0, patience / _LOOKS) or not self._turn.acquire(False):
            return
        try:
            gap, self._looked_at = now - self._looked_at, now
            # If nobody has looked for long, the whole process was suspended.
            was_away = gap > max(10.0, patience / 2) and not self.alarm.is_raised
            thread = self._working_thread()
            stack, last_place = Stack(thread), self._place
            if self._has_moved(thread, stack) or was_away:
                self._note_progress(now)
                return
            is_held = self._note_activity(thread, stack, last_place, now, gap)
            if now - self._since < patience:
                return
            verdict = self.alarm.consider(self._standstill(thread, stack, is_held, now))
        finally:
            self._turn.release()
        if verdict:  # this comes last, since the stuck thread may hold a lock that logging needs
            log_now("WARNING" if verdict.is_unclear else "ERROR", verdict.message)

    def finish(self) -> None:
        """The program has got as far as stopping the monitor."""
        self._note_progress(time.monotonic())

    def _working_thread(self) -> int:
        stepping = self._program.log.stepping_thread
        is_idle = stepping is None or places.is_idle(stepping)
        return places.working_thread(None if is_idle else stepping, self._program.main_thread)

    def _has_moved(self, thread: int, stack: Stack) -> bool:
        """A span or a step is progress, and so is reaching code that is new since the last one.

        A long compile or preparation is therefore no stall, and a loop that polls is one.
        """
        place, program = stack.place, self._program
        if place is None or not self._settings.enabled:
            return True
        sign, before = program.sign_of_life(thread), self._sign
        others, others_before = program.signs_besides(thread), self._others_sign
        here = (place.file, place.line, place.instruction[:2])
        self._sign, self._others_sign, self._place = sign, others, here
        if sign != before:
            self._places = {here}
            return True
        if here not in self._places and len(self._places) < _MOST_PLACES:
            self._places.add(here)
            return True
        if stack.is_at_a_prompt():
            return True
        # A thread that only logs or prefetches must not hide that the main work has stopped.
        depends_on_others = stack.is_in_a_wait() or not program.has_spans(thread)
        return others != others_before and depends_on_others and not self._is_overdue(thread)

    def _note_activity(
        self, thread: int, stack: Stack, last_place: object, now: float, gap: float
    ) -> bool:
        """Return whether the thread is held in one call that waits for a device or for peers."""
        is_main = thread == self._program.main_thread
        has_run = main_thread.has_run_python() if is_main else None
        if self._place != last_place:
            has_run = True
        usage, latest = self._usage, _own_usage()
        # A count that was too low would make the next one look like work.
        self._usage = latest._replace(bytes=max(latest.bytes, usage.bytes))
        backlogs, self._backlogs_ended = self._backlogs_ended, self._probes.backlogs_ended
        if backlogs != self._backlogs_ended:
            self._did[Activity.COMPUTING] = now
            return False
        if not has_run and (self._stuck_device() or self._waits_for_peers(thread, stack) != "no"):
            return True
        # Work that mostly waits for a network or a disk returns to Python, and does not sleep.
        was_awake, self._is_awake = self._is_awake, bool(has_run) and not stack.is_asleep()
        if self._usage.is_work(usage, gap) or (was_awake and self._is_awake):
            self._did[Activity.COMPUTING] = now
        elif not any(self._sign) and _may_be_looping(thread, stack, has_run):
            self._did[Activity.LOOPING] = now
        return False

    def _note_progress(self, now: float) -> None:
        self.alarm.end(now - self._since)
        self._since, self._front, self._usage = now, None, _own_usage()

    def _look_at_the_device(self) -> None:
        """This is done well before the stall is reported, so a blocked poll cannot delay that."""
        thread = self._working_thread()
        self._program.read(True)  # so that the last phases have their rows
        try:
            front = self._probes.front(self._program.running(thread))
        except LeftAloneError:
            return
        if self._front is not None and front is not None and front.is_beyond(self._front):
            self._note_progress(time.monotonic())  # it is working through a long backlog
        self._front = front

    def _stuck_device(self) -> Front | None:
        device = self._probes.busy_device()
        return (self._front or Front(device)) if device else None

    def _waits_for_peers(self, thread: int, stack: Stack) -> Waiting:
        row = next(iter(self._program.open_rows(thread)), None)
        return "yes" if row and row.waits_for_peers() else stack.waits_for_peers()

    def _is_overdue(self, thread: int) -> bool:
        for row in self._program.open_rows(thread)[:1]:
            if (past := row.statistics()).measured >= _FEWEST_PRECEDENTS:
                return time.monotonic() - self._since > _OVERDUE * past.maximum
        return False

    def _standstill(
        self, thread: int, stack: Stack, is_held: bool, now: float
    ) -> Standstill | None:
        """None while it has stopped working, and not yet for long enough."""
        program, patience = self._program, self._settings.hang_after
        lately = [each for each, at in self._did.items() if now - at < patience / 2]
        # Long work must keep its hindsight, and a stall must have its last steps and phases.
        program.read(not lately)
        is_overdue = self._is_overdue(thread)
        if not (lately or is_overdue) and now - max(self._did.values()) < patience:
            return None
        if lately:
            activity = lately[0]
        elif is_held:
            activity = Activity.HELD
        else:
            activity = Activity.AWAITS_WORKERS if stack.awaits_workers() else Activity.BLOCKED
        front = None if lately else self._stuck_device()
        rows = program.open_rows(thread)
        stall = Stall(
            time.time() - (now - self._since),
            now - self._since,
            program.reader.step.number,
            [row.path for row in reversed(rows)],
            *stack.frames(),
            waiting=self._waits_for_peers(thread, stack),
        )
        if front:
            stall = replace(
                stall,
                device=front.device,
                device_span=front.path,
                device_waits=front.waits_for_peers,
            )
        return Standstill(
            stall, activity, any(self._sign), stack.is_worker, stack.awaits_a_task(), is_overdue
        )


def _may_be_looping(thread: int, stack: Stack, has_run: bool | None) -> bool:
    if stack.awaits_a_task():
        return False
    return others_may_work(thread) if stack.is_in_a_wait() else has_run is not False


def _own_usage() -> _processes.Usage:
    return _processes.Usage(programs_seconds(), programs_bytes())
