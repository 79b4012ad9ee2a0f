"""Upkeep: the work that spans, phases and steps do for devtimer, while they hold no lock."""

from __future__ import annotations

import math
import time

from .._clocks.guard import interrupted_an_import
from .._log.log import BATCH
from .._process.state import state
from .overhead import aside

_GAP = 0.25  # seconds; inside a long span, upkeep cannot wait for the outermost end
_TURN = 0.1  # seconds of callbacks, after which the other records are left for later
_MOST_IN_A_PHASE = 8 * BATCH  # events; a reading inside a phase costs it two more markers


def may_run_the_programs_code() -> bool:
    """False in a finaliser, and in a signal handler that has interrupted a call to a runtime."""
    return not (state.this_thread.caller.inside or state.finalisers.running_here())


def give_notices() -> None:
    if state.notices.waiting and may_run_the_programs_code():
        state.notices.give()


def upkeep(now: float, ends_step: bool = False) -> None:
    """Start the saving, read the log and deliver to subscribers, if any of that is due."""
    log, subscribers, lifecycle = state.log, state.subscribers, state.lifecycle
    is_overdue = now > state.log.upkeep_at
    is_awaited = bool(subscribers.of_steps) and (ends_step or is_overdue)
    must_read = (
        log.until_reading < 0 or is_awaited or bool(subscribers.spans or subscribers.step_records)
    )
    if not (is_overdue or must_read or lifecycle.is_due):
        lifecycle.keep_sigterm_caught(False)
        return
    is_in_phase = log.local.thread is not None and log.local.thread.phase is not None
    if not may_run_the_programs_code() or (is_in_phase and log.until_reading > -_MOST_IN_A_PHASE):
        return
    if lifecycle.is_due and not interrupted_an_import():
        aside(lifecycle.start)
    lifecycle.keep_sigterm_caught(is_overdue)
    if is_overdue:
        state.log.upkeep_at = now + _GAP
        state.job.look_at_group()
    if log.is_early_step:
        aside(_after_early_step)
    if must_read:
        aside(lambda: _read_and_deliver(may_poll=is_overdue or ends_step))
    if log.at_step_end is not None:
        log.at_step_end()


def _after_early_step() -> None:
    state.log.is_early_step = False
    if state.log.step_ends == 1:
        state.devices.restart_load(time.perf_counter())  # the first step is seldom typical
    state.collections.listen()
    state.monitor.release()
    state.recorder.look_for_a_device()
    state.recorder.read()


def _read_and_deliver(may_poll: bool) -> None:
    if state.log.until_reading < 0:
        state.log.until_reading = BATCH
    state.recorder.poll_and_read(may_poll)
    state.subscribers.deliver(_TURN)
    if state.subscribers.step_records:
        state.log.upkeep_at = -math.inf  # a slow subscriber gets another turn soon
