"""Which spans are open, and which of them a new span goes inside.

A span's `__exit__` is a bound method that the span stores in `_exit`, and not a new one. A `with`
statement holds that method for exactly as long as it means to call it. Its reference count
therefore shows whether the span will still end, or whether an interrupt made the statement skip the
call.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from sys import getrefcount
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING

from .._process.state import state

if TYPE_CHECKING:
    from .span import BaseSpan

# What an entered span is. One that has not been entered has None.
ON_HOST, ON_DEVICE, SKIPPED, OFF = "on the host", "on a device", "skipped", "off"
PAUSED = "on the host, with some of devtimer's own time to leave out"
UNTIMED = "only counted"
MISPLACED = "ended on the host, though its work may be on a device"

QUIETLY = object()  # stands for an exception, so that no warning comes before the span is noted

# Before Python 3.12 the collector can run a finaliser in the middle of `ContextVar.set`, and a
# second `set` from that finaliser crashes the interpreter.
collecting = state.finalisers.collecting if sys.version_info < (3, 12) else ()


def ENDED(*exception: object) -> None:
    """What a span has for its `__exit__` once it has ended."""
    raise RuntimeError("this span is not open; use it in a `with` statement")


def _count_of_an_unheld_exit() -> int:
    span = SimpleNamespace(_exit=object())
    return getrefcount(span._exit)


UNHELD = _count_of_an_unheld_exit()


def is_open(span: BaseSpan) -> bool:
    entered = span._kind is not None and span._kind is not OFF
    return entered and span._exit is not ENDED and getrefcount(span._exit) > UNHELD


def open_spans(innermost: BaseSpan | None = None) -> Iterator[BaseSpan]:
    """The caller's open spans, or those from a given one outward, innermost first."""
    span = innermost or state.current.get()
    while span is not None:
        if is_open(span):
            yield span
        span = span._parent


def open_span() -> BaseSpan | None:
    """The caller's innermost open span. One that has ended stays in `current`, to save a write."""
    span: BaseSpan | None = state.current.get()
    while span is not None and not is_open(span):
        span = span._parent
    return span


def make_current(span: BaseSpan | None) -> None:
    if not (collecting and state.finalisers.running_here()):
        state.current.set(span)


def follow_this_thread() -> None:
    if not (collecting and state.finalisers.running_here()):
        state.threads.follow()


def parent_in_any_thread() -> BaseSpan | None:
    """On one of autograd's threads, an outermost span goes inside the span of `backward()`."""
    threads, own = state.threads, open_span()
    if not threads.is_autograds():
        if state.current.get() is None:
            follow_this_thread()
        return own
    if not state.is_observed:
        state.refresh()  # only an observed span asks again, once this thread has a current one
    others = filter(None, threads.current_in_the_programs_threads())
    if own is not None and all(own not in open_spans(each) for each in others):
        return own
    foster = threads.current_in(threads.caller_of_backward())
    return next(open_spans(foster), None) if foster else None


def is_in_benchmark() -> bool:
    span = open_span()
    return span is not None and span._row is state.table.unread


def frame_outside() -> FrameType | None:
    """The frame that called into this package."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame
