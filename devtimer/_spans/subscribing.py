"""`devtimer.subscribe`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, overload

from .._clocks import host
from .._process.state import state
from .._records import SpanRecord, StepRecord


class _Unsubscribe:
    """Call it to deliver what is outstanding, and then to end the subscription."""

    def __call__(self) -> None:
        subscribers = state.subscribers
        try:
            is_subscribed = self in subscribers.of_spans or self in subscribers.of_steps
            if is_subscribed and not subscribers.turn.is_mine():
                state.recorder.conclude(host.PATIENCE)
                state.recorder.deliver_the_rest(host.PATIENCE, leaving=self)
        finally:
            subscribers.of_spans.pop(self, None)
            subscribers.of_steps.pop(self, None)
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
    state.recorder.read()  # the steps before now are not this subscriber's
    unsubscribe, subscribers = _Unsubscribe(), state.subscribers
    (subscribers.of_spans if per == "span" else subscribers.of_steps)[unsubscribe] = callback
    state.refresh()
    return unsubscribe
