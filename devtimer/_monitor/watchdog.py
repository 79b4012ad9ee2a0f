"""The watchdog: it notices when the program makes no progress, and notes where it stands.

The monitor's thread and the writer's both call it, since a driver may block the monitor's.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._analysis.stalls import Stall
from .._notices import log_now
from .._settings import Settings
from . import places, stacks
from .probes import LeftAloneError, Probes
from .program import WatchedProgram
from .stuck import Front

_KEPT_STALLS = 4
_MOST_PLACES = 4096
_LOOKS = 20  # in each `hang_after`, but at least one a second


class Watchdog:
    def __init__(
        self, settings: Settings, probes: Probes, program: WatchedProgram, save: Callable[[], None]
    ) -> None:
        self._settings, self._probes, self._program, self._save = settings, probes, program, save
        self.stalls: list[Stall] = []
        self._turn = threading.Lock()
        self.restart()

    def restart(self) -> None:
        self._since = self._looked_at = time.monotonic()
        self._sign: Any = None
        self._places: set[object] = set()  # where the program has been since its last progress
        self._place: object = None
        self._front: Front | None = None
        self._markers_seen = 0
        self._used = self._ran_at = 0.0  # the thread's processor time, and when that last grew

    @property
    def _is_stalled(self) -> bool:
        return bool(self.stalls) and not self.stalls[-1].is_over

    def look(self, may_poll: bool) -> None:
        now, patience = time.monotonic(), self._settings.hang_after
        if may_poll and now - self._since > patience / 2:
            self._look_at_the_device()
        if now - self._looked_at < min(1.0, patience / _LOOKS) or not self._turn.acquire(False):
            return
        try:
            # If nobody has looked for long, the whole process was suspended.
            was_away, self._looked_at = now - self._looked_at > max(10.0, patience / 2), now
            thread = self._working_thread()
            if self._has_moved(thread) or (was_away and not self._is_stalled):
                self._note_progress(now)
                return
            if self._is_stalled or now - self._since < patience:
                return
            stall = self._describe(thread, now)
            # Without spans or steps, a loop that spends its time in one call looks as if it stood.
            is_working = not any(self._sign) and now - self._ran_at < patience / 2
            is_held_up = stall.device or stall.waiting != "no"
            if (is_working and not is_held_up) or stacks.waits_for_its_workers(thread):
                self._note_progress(now)
                return
            self.stalls = [*self.stalls[1 - _KEPT_STALLS :], stall]
        finally:
            self._turn.release()
        self._save()  # first, since the stuck thread may hold a lock that logging needs
        log_now("ERROR", stall.message(self._program.rank()))

    def finish(self) -> None:
        """The program has got as far as stopping the monitor."""
        self._note_progress(time.monotonic())

    def _working_thread(self) -> int:
        stepping = self._program.log.stepping_thread
        is_idle = stepping is None or places.is_idle(stepping)
        thread = places.working_thread(None if is_idle else stepping)
        # Only the main thread is sure to last, and asking about one that has ended can crash.
        if thread != threading.main_thread().ident or not hasattr(time, "pthread_getcpuclockid"):
            self._ran_at = time.monotonic()
        elif (used := time.clock_gettime(time.pthread_getcpuclockid(thread))) != self._used:
            self._used, self._ran_at = used, time.monotonic()
        return thread

    def _has_moved(self, thread: int) -> bool:
        """A span or a step is progress, and so is reaching code that is new since the last one.

        A long compile or preparation is therefore no stall, and a loop that polls is one.
        """
        place, program = places.place_of(thread), self._program
        if place is None or not self._settings.enabled or stacks.is_at_a_prompt(thread):
            return True
        sign, before = program.sign_of_life(thread), self._sign
        here, last = (place.file, place.line, place.instruction[:2]), self._place
        self._sign, self._place = sign, here
        is_new = here not in self._places and len(self._places) < _MOST_PLACES
        markers, self._markers_seen = self._markers_seen, self._probes.backlogs_ended
        if sign != before:
            self._places = {here}
        elif is_new:
            self._places.add(here)
        # A program without spans and steps has only its movement and its device's to show.
        is_plain = not any(sign)
        return (
            sign != before or is_new or (is_plain and (here, markers) != (last, self._markers_seen))
        )

    def _note_progress(self, now: float) -> None:
        if self._is_stalled:
            ended = replace(self.stalls[-1], seconds=now - self._since, is_over=True)
            self.stalls = [*self.stalls[:-1], ended]
        self._since, self._front = now, None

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

    def _describe(self, thread: int, now: float) -> Stall:
        program, front = self._program, self._front
        program.read(True)
        rows = [each.row for each in program.running(thread) if each.row]
        stack, own, waiting = stacks.describe(thread)
        return Stall(
            began=time.time() - (now - self._since),
            seconds=now - self._since,
            step=program.reader.step.number,
            spans=[row.path for row in reversed(rows)],
            stack=stack,
            own=own,
            waiting="yes" if rows and rows[0].waits_for_peers() else waiting,
            device=front.device if front else "",
            device_span=front.path if front else "",
            device_waits=bool(front and front.waits_for_peers),
        )
