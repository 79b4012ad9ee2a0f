"""The span used while anything listens, so that the plain one pays for none of it."""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from types import TracebackType

from .. import _fork, _settings
from .._clocks.reading import Reading
from .._text import printable
from . import entry, ranges
from .feed import Ticket, feed
from .rows import UNREAD
from .span import _ON_HOST, Span, open_span

# Each thread's innermost span, for autograd's threads to nest under. Kept while a model is watched.
innermost: dict[int, Span | None] = {}
watchers: set[object] = set()


class ObservedSpan(Span):
    __slots__ = ("_close_range", "_discarded")
    _close_range: Callable[[], object] | None

    def __enter__(self) -> Span:
        annotate = _settings.annotate
        open_range = ranges.opener(annotate) if annotate and _settings.enabled else None
        Span.__enter__(self)
        self._close_range, self._discarded = None, False
        if self._state > 0:
            if open_range:
                self._close_range = open_range(printable(str(self._request[1])))
            if innermost and get_ident() in innermost:
                innermost[get_ident()] = self
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        state = self._state
        if state <= 0:
            Span.__exit__(self, kind, error, traceback)
            return
        if self._close_range:
            self._close_range()
        listening = feed.listening
        if listening and state != _ON_HOST:
            self._reading.ticket = self._ticket(self._reading)
        Span.__exit__(self, kind, error, traceback)
        if listening and state == _ON_HOST and (ticket := self._ticket(reading := self._peek())):
            feed.finish(ticket, reading)
        if innermost and get_ident() in innermost:
            innermost[get_ident()] = open_span()
        if kind is None:
            feed.upkeep(outermost=self._parent is None)

    def _discard(self) -> None:
        Span._discard(self)
        self._discarded = True

    def _ticket(self, reading: Reading) -> Ticket | None:
        row, lane = self._row, getattr(self, "_lane", None)
        if self._discarded or row is UNREAD or (lane and lane.inherited):
            return None
        name = str(self._request[1])
        return feed.ticket(row.path, row.device, name, lane.number if lane else 0, reading.began)


def refresh() -> None:
    """Choose the kind of span to make. Call it whenever a listener comes or goes."""
    feed.keep_trace(_settings.trace)
    if not watchers:
        innermost.clear()
    observed = feed.listening or feed.chores or watchers or _settings.annotate
    entry.new_span = entry.OffSpan if not _settings.enabled else ObservedSpan if observed else Span


_fork.in_child(innermost.clear)
