"""`step`, and what else is done wherever a step may have ended."""

from __future__ import annotations

import math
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
from .upkeep import give_notices, upkeep

_MEMORY_AT_EVERY_STEP, _MEMORY_GAP = 100, 0.25  # after that many steps, a look in so many seconds
_QUICKEST_COMPILE = 0.01  # a shorter step has had none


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
        mark_on_device(call)
        note_step_end(at, None if loop is None else loop.loader)
    call.left = now = time.perf_counter()
    log.add(call)
    upkeep(now, ends_step=True)
    if log.at_each_phase:
        log.at_each_phase("", state.reader.usual_ender == (loop and loop.loader))
    give_notices()


def mark_on_device(end: StepEnded) -> None:
    """An untimed step needs no marker while the device keeps up with the host."""
    reader = state.reader
    if state.devices.lanes and (reader.stretches.lagging or not reader.sampling.untimed):
        end.lane = lane = state.recorder.main_lane()
        end.mark = lane and state.guard.call(lane.mark_step)


def note_step_end(at: float, ender: Hashable) -> None:
    """A step may be ending. `ender` tells what ends it from the other things that may end one."""
    log, reader = state.log, state.reader
    log.step_ends = count = log.step_ends + 1
    is_slow, log.last_step_end = at > log.last_step_end + _QUICKEST_COMPILE, at
    if is_slow or at > log.memory_due or count <= _MEMORY_AT_EVERY_STEP:
        _look_at_compiles_and_memory(at)
    if count & (count - 1) == 0:  # ever more seldom
        log.is_early_step, log.upkeep_at = True, -math.inf
    if log.at_step_end is not None:
        log.upkeep_at = -math.inf
    sampling = reader.sampling
    is_sampling = state.settings.budget < 1 or sampling.is_on
    if is_sampling and (choice := sampling.choose(at, ender, reader.usual_ender)):
        log.events.append(choice)


def _look_at_compiles_and_memory(at: float) -> None:
    log = state.log
    if (graphs := compiled_graphs()) != log.compiled_graphs:
        if log.step_ends > 1:
            log.events.append(Compiled(at, max(0, graphs - log.compiled_graphs)))
        log.compiled_graphs = graphs
    if at > log.memory_due or log.step_ends <= _MEMORY_AT_EVERY_STEP:
        log.memory_due = at + _MEMORY_GAP
        if state.devices.lanes and (use := state.guard.call(lambda: look_at_memory(state.devices))):
            log.events.append(MemorySeen(at, use))
