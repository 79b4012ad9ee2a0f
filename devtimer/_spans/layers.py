"""What `watch` needs from spans: opening them around layers, and finding where they nest."""

from __future__ import annotations

from .._recording.state import state
from .compiling import is_compiling as is_compiling
from .span import LayerSpan, open_spans
from .span import Span as Span
from .span import close_layer as close_layer
from .span import follow_this_thread as follow_this_thread
from .span import is_open as is_open
from .span import name_of_span as name_of_span
from .span import open_layer as open_layer
from .span import open_span as open_span


def is_timing() -> bool:
    return state.settings.enabled


def program_span(thread: int) -> Span | None:
    """The innermost span that the program itself has open, here or else in a followed thread."""
    followed = state.threads.current_in(thread)
    candidates = (*open_spans(), *(open_spans(followed) if followed else ()))
    return next((span for span in candidates if not isinstance(span, LayerSpan)), None)
