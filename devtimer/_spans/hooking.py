"""This module is the frameworks' `PhaseLog`. It adds to `phases` what any framework can use."""

from __future__ import annotations

import functools
import math
import sys
import time
from collections.abc import Callable
from typing import Any

from .._frameworks.errors import log_once
from .._frameworks.protocol import End, EndPhase, Wrap
from .._frameworks.torch.compiling import is_compiling
from .._log import events
from .._log.events import WAIT, Phase
from .._process.state import state
from .._records import HOST
from .._steps.counts import AUTOMATIC, MISSED
from . import phases
from .counting import add_counts
from .nesting import is_in_benchmark
from .steps import note_step_end
from .upkeep import upkeep

begin, end, switch = phases.begin, phases.end, phases.switch
running, is_innermost, stream = phases.running, phases.is_innermost, phases.stream
loaders, note_optimizer = phases.loaders, phases.note_optimizer


def safe(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            log_once(error)
            return None

    return call


def around(begin_call: Callable[..., End | None]) -> Wrap:
    begin_safely = safe(begin_call)

    def wrap(function: Any) -> Any:
        @functools.wraps(function)
        def followed(*args: Any, **kwargs: Any) -> Any:
            if state is None or is_compiling() or not (end_call := begin_safely(*args, **kwargs)):
                return function(*args, **kwargs)
            result = None
            try:
                result = function(*args, **kwargs)
                return result
            finally:
                safe(end_call)(result)

        return followed

    return wrap


def enter(name: str, device: object = HOST) -> EndPhase | None:
    phase, outer = Phase(time.perf_counter(), sys.intern(name)), running()
    phase.is_plain = True
    if outer is None:
        if not begin(phase, device):
            return None
    elif outer.kind is WAIT or (outer.is_plain and phase.kind is not WAIT):
        return None
    elif is_innermost(outer):
        switch(phase, device)
    else:
        return None

    def end_phase(counts: bool = True) -> None:
        if (last := running()) is None:
            return
        last.joins |= not counts
        if outer is None:
            end()
        else:
            switch(outer.resumed(time.perf_counter()), outer.target)

    return end_phase


def as_phase(
    name: str, device: Callable[..., object] | None = None, ends_step: bool = False
) -> Wrap:
    def begin_call(*args: Any, **kwargs: Any) -> End | None:
        began = time.perf_counter()
        if not (end_phase := enter(name, device(*args, **kwargs) if device else HOST)):
            return None

        def end_call(result: object) -> None:
            end_phase(True)
            if ends_step:
                end_step(began)

        return end_call

    return around(begin_call)


def _is_logging() -> bool:
    return state.settings.enabled and not is_in_benchmark()


def end_step(began: float, trains: bool = True) -> None:
    if _is_logging():
        log, at = state.log, time.perf_counter()
        thread = log.this_thread()
        log.add(events.StepOffered(at, began, thread.label, trains))
        log.stepping_thread = thread.ident
        note_step_end(at, None)
        upkeep(at, ends_step=True)


def count(**amounts: Any) -> None:
    add_counts(amounts, AUTOMATIC)


def miss_count(name: str) -> None:
    add_counts({name: 1}, MISSED)


def note_queued(function: events.QueuedFunction, began: float, progress: events.Progress) -> None:
    if not _is_logging():
        return
    log, at = state.log, time.perf_counter()
    thread = log.local.thread or log.this_thread()
    log.add(events.Queued(at, began, thread.label, function, progress))
    thread.last_phase_end = at
    if state.reader.queued.may_end_a_step(function):
        log.stepping_thread = thread.ident
        note_step_end(at, None)
    if log.until_reading < 0 or at > log.upkeep_at or state.subscribers.of_steps:
        upkeep(at, ends_step=True)


def note_compile(function: str, seconds: float, change: str, is_sure: bool) -> None:
    from .._analysis.samples import Recompile
    from .._monitor import places

    if _is_logging() and math.isfinite(seconds) and (place := places.place_of_caller()):
        detail = Recompile(function, *place[:3], 1, max(0.0, seconds), change)
        state.log.add(events.Recompiled(time.perf_counter(), detail, is_sure))
