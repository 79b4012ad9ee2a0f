"""Steps, and subscriptions to spans and steps."""

from __future__ import annotations

import functools
import operator
import time
from collections.abc import Callable
from typing import Any, Literal, overload

from .._clocks import host
from .._clocks.reading import Mark
from .._recording.accounts import Cut
from .._recording.state import state
from .._recording.sweep import Entry
from .._records import SpanRecord, StepRecord
from . import span as spans
from .compiling import is_compiling, modules
from .upkeep import give_notices, poll_for_subscribers, upkeep


def step(number: int | None = None) -> None:
    """End a step, without waiting. Steps count from 0, or on from the last `number` given."""
    if "torch" in modules and is_compiling():
        return
    number = None if number is None else operator.index(number)
    if not spans.is_in_benchmark():
        log = state.feed.steps
        if fetches := log.owner.note_call(number is not None):
            log.retract(fetches)
        end_step(number)


def end_step(number: int | None = None) -> None:
    feed = state.feed
    if feed.steps.accounts.quick_left and end_quickly(number):
        return
    if not state.settings.enabled:
        feed.steps.skip(time.perf_counter(), number, keep=bool(feed.step_subscribers))
        return
    still_open, count = _mark_the_moment(), feed.steps.count
    now = time.perf_counter()
    if not count:
        state.devices.restart_load(now)  # the first step is seldom typical
        state.monitoring.release()
    if not count & (count - 1):
        state.recorder.look_for_a_device()
    if feed.steps.counts.awaited:
        state.gate.call(feed.steps.counts.collect)
    if state.memory.is_due(count, now):
        numbered = feed.steps.current.number if number is None else number
        state.gate.call(lambda: state.memory.look(count, numbered))
    straddlers = spans.open_since(feed.steps.current.began) if state.is_listening else 0
    feed.end_step(now, number, straddlers, still_open)
    poll_for_subscribers()
    upkeep(now, spans.aside)
    if not state.is_listening:
        feed.steps.accounts.allow_quick_steps(feed.steps.count, feed.steps.current.number)
    give_notices()


def end_quickly(number: int | None) -> bool:
    log = state.feed.steps
    is_next = number is None or number == log.current.number
    if not (is_next and log.accounts.end_quickly(time.perf_counter(), _mark)):
        return False
    log.count += 1
    log.current.number += 1
    return True


def _mark() -> Mark | None:
    lane = state.feed.steps.accounts.main_lane()
    return None if lane is None else state.gate.call(lane.mark_step)


def begin_steps(ago: float) -> None:
    """A loop started so many seconds ago. The time since the last step belongs to no step."""
    if state.settings.enabled and not spans.is_in_benchmark():
        still_open = _mark_the_moment()
        state.feed.steps.accounts.cut(Cut.GAP, time.perf_counter() - ago, still_open)


def _mark_the_moment() -> list[Entry]:
    """The open spans, and a marker that shows when the device gets this far."""
    entries = spans.open_entries()
    lane = state.feed.steps.accounts.main_lane()
    if lane is not None and (mark := state.gate.call(lane.mark_step)) is not None:
        entries.append((None, 0.0, 0.0, lane, mark))
    return entries


class _Unsubscribe:
    """Call it to deliver what is outstanding, and then to end the subscription."""

    def __call__(self) -> None:
        feed = state.feed
        try:
            subscribed = self in feed.span_subscribers or self in feed.step_subscribers
            if subscribed and not feed.is_delivering_here():
                state.recorder.conclude(host.PATIENCE)
                feed.deliver_the_rest(host.PATIENCE, leaving=self)
        finally:
            feed.span_subscribers.pop(self, None)
            feed.step_subscribers.pop(self, None)
            state.refresh()

    def __copy__(self) -> _Unsubscribe:
        return self

    def __deepcopy__(self, memo: object) -> _Unsubscribe:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """In a checkpoint it becomes a function that does nothing, and needs no devtimer."""
        return functools.partial, (bool,)


@overload
def subscribe(
    callback: Callable[[SpanRecord], object], per: Literal["span"] = "span"
) -> Callable[[], None]: ...
@overload
def subscribe(
    callback: Callable[[StepRecord], object], per: Literal["step"]
) -> Callable[[], None]: ...
def subscribe(callback: Callable[[Any], object], per: str = "span") -> Callable[[], None]:
    """Have `callback` called with each span or step, once its verdicts are final.

    Records are delivered late: during later spans and steps, and finally at exit. Delivery never
    waits for the device. Returns a function that delivers what is outstanding and unsubscribes.
    """
    if per not in ("span", "step"):
        raise ValueError(f"per={per!r} is not valid: use 'span' or 'step'")
    if not callable(callback):
        raise TypeError(f"subscribe() needs a function to call, not a {type(callback).__name__}")
    unsubscribe, feed = _Unsubscribe(), state.feed
    (feed.span_subscribers if per == "span" else feed.step_subscribers)[unsubscribe] = callback
    state.refresh()
    return unsubscribe
