"""`--kernels`: profiling a few steps, with devtimer's own timing off meanwhile."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from statistics import median
from typing import Any

from ._analysis.kernels import Capture
from ._api import disable, enable
from ._errors import describe, pass_on_if_from_signal_handler
from ._frameworks.torch import profiling
from ._log.events import OPTIMIZER, StepMissed
from ._patches import Patches
from ._process.state import state
from ._records import StepRecord
from ._spans.hooking import around
from ._spans.overhead import aside
from ._spans.subscribing import subscribe

_SETTLED_STEPS = 20
_FEWEST_STEPS, _SETTLED_SECONDS = 4, 60.0  # a job with long steps has settled after both of these
_COMPARED_STEPS, _CAPTURED_STEPS, _LATER_STEPS = 15, 3, 50
_MOST_TRIES = 3
_MOST_CALLS_OF_AN_UPDATE = 32
_PATIENCE, _MOST_STEPS = 10.0, 20  # after so many seconds and usual steps, it is in other work


class Capturer:
    """It sees one moment of each step, and so profiles whole rounds from one to the next.

    Only the main thread profiles. Another might end first, and torch would then crash.
    """

    def __init__(self, file: str) -> None:
        self._file, self._log = file, state.log
        self._result = self._log.capture = Capture(
            "the job ended before it had settled, or took no training steps of torch's, and none "
            "of its own, in its main thread"
        )
        self._before: deque[float] = deque(maxlen=_COMPARED_STEPS)
        self._first_step_at: float | None = None
        self._profiler: profiling.Profiler | None = None
        self._moments: list[float] = []
        self._deadline = 0.0
        self._thread, self._tries, self._updates_in_a_row = threading.main_thread().ident, 0, 0
        self._is_making_its_own = self._is_over = self._was_ender = self._stays_off = False
        patches = Patches()
        patches.after_import("torch", lambda _: self._prepare(patches))

    def _prepare(self, patches: Patches) -> None:
        profiling.watch_for_other_profilers(patches, around(self._stand_aside))
        patches.replace(type(state.settings), "apply", around(self._note_settings))
        if hasattr(os, "register_at_fork"):  # a child would inherit a profiler that nobody stops
            os.register_at_fork(before=self._interrupt, after_in_child=self._after_fork)
        subscribe(self._take_step, per="step")
        self._log.at_step_end, self._log.at_each_phase = self._look_for_steps, self._pass_moment
        atexit.register(self._interrupt)

    def _take_step(self, record: StepRecord) -> None:
        if record.elapsed > 0:
            (self._result.after if self._result.during else self._before).append(record.elapsed)
        if len(self._result.after) >= _LATER_STEPS or (self._is_over and not self._result.during):
            state.subscribers.drop(self._take_step)

    def _look_for_steps(self) -> None:
        """The reader would hold the first steps back for longer."""
        ends, now = self._log.step_ends, time.monotonic()
        self._first_step_at = self._first_step_at or (now if ends else None)
        is_slow = ends >= _FEWEST_STEPS and now > (self._first_step_at or now) + _SETTLED_SECONDS
        if ends >= _SETTLED_STEPS or is_slow:
            self._log.at_step_end = None
            aside(lambda: state.recorder.read(decide_all=True))

    def _pass_moment(self, kind: str, ends_steps: bool) -> None:
        if threading.get_ident() != self._thread:
            return
        # An optimizer may be called several times in a row, for one update.
        self._updates_in_a_row = self._updates_in_a_row + 1 if kind is OPTIMIZER else 0
        is_repeat = self._was_ender and 1 < self._updates_in_a_row <= _MOST_CALLS_OF_AN_UPDATE
        self._was_ender, is_round = ends_steps, ends_steps and not is_repeat
        if self._profiler is None:
            if is_round and self._log.at_step_end is None and self._before and not self._is_over:
                self._safely(self._start)
        elif self._is_over or time.perf_counter() > self._deadline:
            self._interrupt()
        elif is_round:
            if kind:  # the program's own steps are logged even while timing is off
                self._log.add(StepMissed(time.perf_counter()))
            self._safely(self._end_round)

    def _safely(self, action: Callable[[], None]) -> None:
        try:
            aside(action)
        except Exception as error:
            pass_on_if_from_signal_handler(error)
            self._give_up(f"torch's profiler raised {describe(error)}")

    def _start(self) -> None:
        if state.settings.enabled:
            self._tries, self._moments, self._stays_off = self._tries + 1, [], False
            self._result.fault = "the job ended during the capture"
            disable()
            self._is_making_its_own = True
            try:
                self._profiler = profiling.Profiler()
            finally:
                self._is_making_its_own = False
                if self._profiler is None:
                    enable()
            self._deadline = time.perf_counter() + _PATIENCE + _MOST_STEPS * median(self._before)

    def _note_settings(self, settings: object, changes: dict[str, Any]) -> None:
        """The program may itself turn timing off during the capture."""
        if self._profiler is not None and "enabled" in changes:
            self._stays_off = not changes["enabled"]

    def _end_round(self) -> None:
        assert self._profiler is not None
        self._profiler.mark_step()
        self._moments.append(time.perf_counter())
        if len(self._moments) > _CAPTURED_STEPS:
            self._finish()

    def _finish(self) -> None:
        profiler, moments, result = self._stop(), self._moments, self._result
        if self._is_over:
            return
        if profiler is not None and moments[1:]:
            profiler.export(self._file)
            result.before, result.fault, result.file = list(self._before), "", self._file
            result.during = [later - earlier for earlier, later in pairwise(moments)]
            self._is_over, self._log.at_each_phase = True, None
        elif self._tries >= _MOST_TRIES:
            self._give_up("the job kept starting processes, or leaving its loop")

    def _stop(self) -> profiling.Profiler | None:
        profiler = self._profiler
        if profiler is not None:
            try:
                profiler.stop()
            finally:
                self._profiler = None
                if not self._stays_off:
                    enable()
        return profiler

    def _interrupt(self) -> None:
        if self._profiler is not None and threading.get_ident() == self._thread:
            self._safely(self._finish)

    def _after_fork(self) -> None:
        if self._tries:
            profiling.let_a_forked_child_exit()

    def _stand_aside(self, *args: Any, **kwargs: Any) -> None:
        if not (self._is_making_its_own or self._is_over):
            self._give_up("the program has a profiler of its own")

    def _give_up(self, fault: str) -> None:
        self._result.fault, self._is_over, self._log.at_step_end = fault, True, None
        if threading.get_ident() == self._thread:
            self._stop()
        else:  # the main thread stops it at its next phase
            deadline = time.monotonic() + _PATIENCE
            while self._profiler is not None and time.monotonic() < deadline:
                time.sleep(0.01)
        if self._profiler is None:
            self._log.at_each_phase = None
