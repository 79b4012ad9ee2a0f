"""The spans that `watch` opens around a model's layers, and where those spans nest."""

from __future__ import annotations

from threading import get_ident

from .. import _settings
from . import observed
from .entry import is_compiling as is_compiling
from .observed import ObservedSpan, innermost
from .span import _NEW, current
from .span import Span as Span
from .span import open_span as open_span


class _LayerSpan(ObservedSpan):
    __slots__ = ("_before",)
    _before: Span | None


def is_timing() -> bool:
    """Whether timing is on."""
    return _settings.enabled


def layer_span(device: object, name: str) -> Span:
    """A span for a `with` block around a layer's call. It nests like any other span."""
    span = _LayerSpan()
    span._request, span._state = (device, name, None, None, False), _NEW
    return span


def open_layer(device: object, name: str, parent: Span | None) -> Span:
    """Open a layer's span under `parent`, for a hook that cannot use a `with` block."""
    span = _LayerSpan()
    span._request, span._state = (device, name, None, None, False), _NEW
    span._before = current.get()
    current.set(parent)
    try:
        return span.__enter__()
    except BaseException:
        current.set(span._before)
        raise


def close_layer(span: Span, failing: bool = False) -> None:
    """End a span from `open_layer`. Closing it twice does nothing."""
    assert isinstance(span, _LayerSpan)
    if span._state > 0:
        mine = open_span() is span
        span.__exit__(Exception if failing else None, None, None)
        if mine:
            current.set(span._before)
        span._before = None


def is_open(span: Span) -> bool:
    return span._state > 0


def name_of_span(span: Span) -> str:
    return str(span._request[1])


def follow_this_thread() -> None:
    """Keep track of the calling thread's innermost span, so that other threads can ask for it."""
    innermost[get_ident()] = open_span()


def stop_following(thread: int) -> None:
    innermost.pop(thread, None)


def program_span(thread: int) -> Span | None:
    """The innermost span that the program itself has open, here or else in a followed thread."""
    for span in open_span(), innermost.get(thread):
        found = span
        while found is not None and (found._state < 0 or isinstance(found, _LayerSpan)):
            found = found._parent
        if found is not None and (found is span or thread == get_ident()):
            return found
    return found


def add_watcher(watcher: object) -> None:
    """Threads can be followed only while there is a watcher."""
    observed.watchers.add(watcher)
    observed.refresh()


def remove_watcher(watcher: object) -> None:
    observed.watchers.discard(watcher)
    observed.refresh()
