"""`step`, and what else is done wherever a step may have ended."""

from __future__ import annotations

import functools
import operator
import time
from collections.abc import Hashable

from .._frameworks.known import compiled_graphs
from .._frameworks.torch.compiling import is_compiling
from .._log.events import Compiled, Loop, MemorySeen, StepEnded
from .._process.state import state
from .._steps.memory import look_at_memory
from .nesting import is_in_benchmark
from .observed import start_the_log
from .overhead import aside
from .upkeep import give_notices, upkeep

_MEMORY_AT_EVERY_STEP, _MEMORY_GAP = 100, 0.25  # after that many steps, a look in so many seconds


def step(number: int | None = None) -> None:
    """End a step, without waiting. Steps count from 0, or on from the last `number` given."""
    if not is_compiling():
        end_step(None if number is None else operator.index(number), None)


def end_step(number: int | None, loop: Loop | None) -> None:
    at = time.perf_counter()
    if is_in_benchmark():
        return
    start_the_log()
    log = state.log
    thread = log.this_thread()
    call = StepEnded(at, thread.label, number, loop)
    call.is_enabled = state.settings.enabled
    if call.is_enabled:
        log.stepping_thread = thread.ident
        if state.devices.lanes:
            call.lane = lane = state.recorder.main_lane()
            call.mark = lane and state.guard.call(lane.mark_step)
        look_at_step(at)
    call.left = now = time.perf_counter()
    log.add(call)
    if call.is_enabled:
        after_step(now, None if loop is None else loop.loader)
    upkeep(now, ends_step=True)
    give_notices()


def look_at_step(at: float) -> None:
    """Log what is only looked at as a step ends. `at` is a time within that step."""
    log = state.log
    if (graphs := compiled_graphs()) != log.compiled_graphs:
        if log.step_ends:
            log.events.append(Compiled(at, max(0, graphs - log.compiled_graphs)))
        log.compiled_graphs = graphs
    if state.devices.lanes and (log.step_ends < _MEMORY_AT_EVERY_STEP or at > log.memory_due):
        log.memory_due = at + _MEMORY_GAP
        if use := state.guard.call(lambda: look_at_memory(state.devices)):
            log.events.append(MemorySeen(at, use))


def after_step(now: float, ender: Hashable) -> None:
    """`ender` tells what may have ended a step from the other things that may."""
    log, reader = state.log, state.reader
    count, log.step_ends = log.step_ends, log.step_ends + 1
    if not count & (count - 1):
        aside(functools.partial(_after_early_step, is_first=not count))
    if reader.sampling.is_on and (choice := reader.sampling.choose(now, ender, reader.usual_ender)):
        log.events.append(choice)


def _after_early_step(is_first: bool) -> None:
    """This is done ever more seldom: after the first step, the second, the fourth and so on."""
    if is_first:
        state.devices.restart_load(time.perf_counter())  # the first step is seldom typical
        state.collections.listen()
        state.monitor.release()
    state.recorder.look_for_a_device()
    state.recorder.read()
