"""Keeping devtimer's own work out of the program's figures."""

from __future__ import annotations

import contextvars
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .._clocks import pauses
from .._process.state import state
from .nesting import ON_DEVICE, ON_HOST, PAUSED, is_open, make_current, open_spans

if TYPE_CHECKING:
    from .span import BaseSpan

T = TypeVar("T")


def aside(action: Callable[[], T], in_guard: bool = False) -> T:
    """Run work of devtimer's own, and leave its time out of the step and of what is running."""
    began, spans = time.perf_counter(), list(open_spans())
    thread = state.log.local.thread
    phase = None if thread is None else thread.phase

    def outside_every_span() -> T:
        make_current(None)
        return action()

    with_runtime: Any = (lambda call: call()) if in_guard else state.guard.call
    on_streams = [
        pauses.OnStream(lane, span._reading, span._stream)
        for span in spans
        if (lane := span._live_lane())
    ]
    if phase is not None and phase.lane is not None and not phase.lane.device.inherited:
        on_streams.append(pauses.OnStream(phase.lane, phase.reading, phase.lane.stream))
    hidden = on_streams and with_runtime(lambda: pauses.begin(on_streams))
    try:
        return contextvars.copy_context().run(outside_every_span) if spans else action()
    finally:
        leave_out(spans, began)
        if hidden:
            with_runtime(lambda: pauses.end(hidden))


def leave_out(spans: list[BaseSpan], since: float) -> None:
    """The host's time since then was devtimer's own."""
    now, thread = time.perf_counter(), state.log.local.thread
    seconds = now - since
    state.log.add_own_work(since, now)
    for span in filter(is_open, spans):
        if span._kind is ON_DEVICE:
            pauses.pause_of(span._reading).on_host += seconds
        elif span._kind is PAUSED:
            span._paused += seconds
        elif span._kind is ON_HOST:
            span._paused, span._kind = seconds, PAUSED
    if thread is not None and (phase := thread.phase) is not None:
        phase.paused += seconds
        if phase.lane is not None:
            pauses.pause_of(phase.reading).on_host += seconds
