"""Spans that no `with` statement holds, and which may therefore never end."""

from __future__ import annotations

import gc
from collections.abc import Callable
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, cast

from .._process.state import state
from .nesting import ENDED, frame_outside, open_spans

if TYPE_CHECKING:
    from .span import BaseSpan

_MOST_UNSCOPED = 1024
_GENERATOR = 0x20 | 0x200  # inspect.CO_GENERATOR and CO_ASYNC_GENERATOR; inspect is slow to import
# A span that one of these enters is ended by somebody else's `with` block.
_ENTERERS = ("__enter__", "__aenter__")
_DELEGATES = (*_ENTERERS, "enter_context")


def hold_without_with(span: BaseSpan) -> None:
    """Keep a span open that was entered by a call of `__enter__`, and not by `with`."""
    span._exit = pinned_exit(span)
    frame = frame_outside()
    if frame is not None and frame.f_code.co_name in _DELEGATES:
        while frame.f_back is not None and frame.f_code.co_name in _ENTERERS:
            frame = frame.f_back
        # This is the frame of that `with` block. An ExitStack's block may be anywhere.
        is_known = frame.f_code.co_name not in _DELEGATES
        vars(span._exit)["scope"] = (id(frame), frame.f_code) if is_known else None
        return
    unscoped = state.threads.unscoped_spans
    unscoped[span] = None
    if len(unscoped) > _MOST_UNSCOPED:
        for oldest in list(unscoped)[: _MOST_UNSCOPED // 2]:
            disown(oldest)
            oldest._parent = None


def pinned_exit(span: BaseSpan) -> Callable[..., None]:
    """An `_exit` that holds itself until it is called, as a `with` statement would."""

    def leave(kind: object, error: object, traceback: object) -> None:
        pin.clear()
        state.threads.unscoped_spans.pop(span, None)
        span._leave(kind, error, traceback)

    pin = [leave]
    return leave


def disown(span: BaseSpan) -> None:
    """Stop a span from being a parent. It is still timed, if it ends after all."""
    state.threads.unscoped_spans.pop(span, None)
    if span._exit is not ENDED:
        span._exit = span._leave  # a new bound method, which nobody holds


def entering_generator() -> CodeType | None:
    """The code of a generator that is entering the span, unless `contextmanager` drives it."""
    frame = frame_outside()
    if frame is None or not frame.f_code.co_flags & _GENERATOR:
        return None
    return None if frame.f_back and frame.f_back.f_code.co_name in _DELEGATES else frame.f_code


def forget_unending_spans() -> None:
    """At `reset()`: spans that nothing is bound to end stop being parents."""
    running: set[object] = {None}  # an unknown scope may be running
    frame = frame_outside()
    while frame is not None:
        running |= {frame.f_code, (id(frame), frame.f_code)}
        frame = frame.f_back
    spans = list(open_spans())
    suspended = [s for s in spans if s._row.generator and s._row.generator not in running]
    delegated = [span for span in spans if hasattr(span._exit, "scope")]
    out_of_scope = [span for span in delegated if vars(span._exit)["scope"] not in running]
    del spans
    lost = _held_by_nobody(delegated)
    for span in *lost, *out_of_scope, *suspended, *state.threads.unscoped_spans.copy():
        disown(span)


def _held_by_nobody(spans: list[BaseSpan]) -> list[BaseSpan]:
    """Those that an ExitStack or a wrapper has entered and then lost, as after an interrupt."""
    lost = {id(span): span for span in spans}
    if lost:
        arguments = tuple(spans)
        pins = [cell for span in spans for cell in cast(Any, span._exit).__closure__]
        ours = (spans, lost, arguments, *pins)
        for holder in gc.get_referrers(*arguments):
            kind = type(holder)
            is_ours = kind.__module__.startswith(__package__) or any(holder is o for o in ours)
            is_in_a_context = kind.__name__.startswith("hamt")
            if not (is_ours or is_in_a_context or kind is FrameType):
                for held in gc.get_referents(holder):
                    lost.pop(id(held), None)
    return list(lost.values())
