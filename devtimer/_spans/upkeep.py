"""Upkeep: the work that spans and steps do on devtimer's behalf, while they hold no lock."""

from __future__ import annotations

from collections.abc import Callable

from .._clocks.gate import interrupted_an_import
from .._recording.feed import TURN
from .._recording.state import state

_GAP = 0.25  # seconds; inside a long span, upkeep cannot wait for the outermost end


def may_run_the_programs_code() -> bool:
    """False in a finaliser, and in a signal handler that has interrupted a call to a runtime."""
    return not (state.this_thread.caller.inside or state.finalisers.running_here())


def give_notices() -> None:
    if state.notices.waiting and may_run_the_programs_code():
        state.notices.give()


def upkeep(now: float, aside: Callable[[Callable[[], None]], object]) -> None:
    """Start the saving, and deliver to subscribers. `aside` keeps work out of the open spans."""
    feed, lifecycle = state.feed, state.lifecycle
    overdue = now > state.upkeep_at
    if not (overdue or lifecycle.is_due or feed.spans or feed.steps.ended):
        lifecycle.keep_sigterm_caught(False)
        return
    if not may_run_the_programs_code():
        return
    if lifecycle.is_due and not interrupted_an_import():
        aside(lifecycle.start)
    lifecycle.keep_sigterm_caught(overdue)
    if overdue:
        state.upkeep_at = now + _GAP
        state.job.look_at_group()
        poll_for_subscribers()
    if feed.steps.ended:
        feed.steps.accounts.advance()
    if feed.has_ready():
        aside(lambda: feed.deliver(TURN))


def poll_for_subscribers() -> None:
    if state.feed.has_waiting and state.devices.lanes:
        state.gate.call(lambda: state.devices.nudge(state.feed.steps.recently))
