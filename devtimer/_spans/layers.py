"""The spans that a framework's `watch` opens around layers. This module is its `LayerSpans`."""

from __future__ import annotations

from typing import Any

from .._process.state import state
from .nesting import ENDED, make_current, open_spans
from .nesting import follow_this_thread as follow_this_thread
from .nesting import is_open as is_open
from .nesting import open_span as open_span
from .observed import ObservedSpan, new_span, thread_worked_for
from .span import BaseSpan
from .unending import disown


class _LayerSpan(ObservedSpan):
    __slots__ = ("_before",)
    _before: BaseSpan | None
    _may_recurse = False  # layers repeat names without being recursive

    def _find_parent(self) -> BaseSpan | None:
        state.threads.is_autograds()  # so that it is logged for the thread in `backward()`
        return open_span()


def is_timing() -> bool:
    return state.settings.enabled


def program_span(thread: int) -> BaseSpan | None:
    """The innermost span that the program itself has open, here or else in a followed thread."""
    followed = state.threads.current_in(thread)
    candidates = (*open_spans(), *(open_spans(followed) if followed else ()))
    return next((span for span in candidates if not isinstance(span, _LayerSpan)), None)


def name_around(parent: BaseSpan | None) -> str:
    """The name of the span or the phase that a layer under this parent will be directly inside."""
    phase = thread_worked_for().phase if state.log.is_on else None
    if (
        phase is not None
        and getattr(getattr(parent, "_interval", None), "phase", None) is not phase
    ):
        return phase.kind
    return "" if parent is None else str(parent._name)


def open_layer(device: object, name: str, parent: BaseSpan | None) -> BaseSpan:
    """Open a layer's span under `parent`, for a hook that cannot use a `with` block."""
    span: _LayerSpan = new_span(device, name, None, _LayerSpan)
    span._before = state.current.get()
    try:
        make_current(parent)
        return span.__enter__()
    except BaseException:
        disown(span)
        make_current(span._before)
        raise


def close_layer(span: Any, failing: bool = False) -> None:
    """End a span from `open_layer`. Closing it twice does nothing."""
    if span._exit is not ENDED:
        before = span._before
        if open_span() is span:
            make_current(before)
        span._before = None
        span._exit(Exception if failing else None, None, None)
