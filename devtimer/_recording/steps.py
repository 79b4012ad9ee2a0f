"""Steps, and subscriptions to spans and steps."""

from __future__ import annotations

import operator
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Literal, TypeVar, overload

from .. import _settings
from .._clocks import device, host
from .._errors import give_warnings
from .._spans import observed, rows
from .._spans.entry import is_compiling, timed
from .._spans.feed import SpanRecord, StepRecord, feed
from .._spans.span import _ON_HOST, current

T = TypeVar("T")


def step(number: int | None = None) -> None:
    """End a step, without waiting. Steps count from 0, or on from the last `number` given."""
    if "torch" in sys.modules and is_compiling():
        return
    number = None if number is None else operator.index(number)
    now = time.perf_counter()
    open_since, span = [], current.get()
    while span is not None:
        if span._state > 0 and isinstance(span, observed.ObservedSpan):
            open_since.append(span._began if span._state == _ON_HOST else span._reading.began)
        if span._state > 0 and span._row is rows.UNREAD:  # a benchmark is calling it
            return
        span = span._parent
    if not _settings.enabled:
        feed.skip_step(now, number)
        return
    if not feed.steps:
        device.restart_load(now)  # the first step is seldom typical
    feed.end_step(now, number, open_since)
    if feed.listening:
        device.settle(0.0)
    feed.upkeep(outermost=True)
    give_warnings()


class _Steps(Generic[T]):
    """As often iterable, and as long, as its loader, so that progress bars work."""

    def __init__(self, loader: Iterable[T], name: str) -> None:
        self._loader: Any = loader
        self._name = name

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[T]:
        feed.begin_step(time.perf_counter())
        batches: Iterator[T] | None = None
        while True:
            with timed(rows.HOST, self._name) as fetch:
                if batches is None:  # starting the workers is part of the first fetch
                    batches = iter(self._loader)
                fetched = [batch for _, batch in zip((1,), batches, strict=False)]
                if not fetched:
                    fetch._discard()
                    return
            try:
                yield fetched.pop()
            finally:  # also after a `break`
                step()


def steps(loader: Iterable[T], name: str = "data") -> _Steps[T]:
    """Iterate over a loader, timing each fetch on the host and ending a step after each batch."""
    if not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise TypeError(f"steps() needs an iterable, such as a DataLoader or range({loader!r})")
    return _Steps(loader, name)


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

    Delivery comes late, during later spans and steps, and finally at exit; it never waits for
    the device. Returns a function that delivers what is outstanding and then unsubscribes.
    """
    if per not in feed.subscribers:
        raise ValueError(f"per={per!r} is not valid: use 'span' or 'step'")
    if not callable(callback):
        raise TypeError(f"subscribe() needs a function to call, not a {type(callback).__name__}")
    key = object()
    feed.subscribers[per][key] = callback
    observed.refresh()

    def unsubscribe() -> None:
        try:
            if key in feed.subscribers[per] and not feed.is_delivering_here():
                device.settle(host.PATIENCE)
                device.conclude_all()
                feed.deliver(last_call=per == "step" and len(feed.subscribers[per]) == 1)
        finally:
            feed.subscribers[per].pop(key, None)
            observed.refresh()

    return unsubscribe
