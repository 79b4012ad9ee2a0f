"""A generator's time: the sum of its resumptions, counted as one call."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

from .. import _fork
from .._clocks.reading import Reading, Verdict
from .feed import feed
from .observed import ObservedSpan
from .rows import Row
from .span import _NEW, _ON_HOST, Request, RowReading, Span, current

_WORST_FIRST = (Verdict.BAD, Verdict.SKIPPED, Verdict.UNVERIFIED, Verdict.OK)

_unfinished: set[Run] = set()


class Run:
    """One call of a generator. Use it as a context manager around each resumption."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._sum: RowReading | None = None
        self._awaited = 1  # resumptions without a final verdict, and the generator's own end
        self._lock = threading.RLock()
        self._left_open: Span | None = None

    def __enter__(self) -> None:
        self._consumer = current.get()
        self._span = span = _Resumption()
        span._request, span._state, span._run = self._request, _NEW, self
        span.__enter__()
        if span._state == _ON_HOST:
            # A host span adds itself straight to its row, so it is given a stand-in.
            self._host_row, span._row = span._row, span._row.stand_in()
        if self._left_open is not None:  # a `with timed` block around the generator's yield
            current.set(self._left_open)

    def __exit__(self, *exception: Any) -> None:
        span, innermost = self._span, current.get()
        self._left_open = None if innermost in (span, self._consumer) else innermost
        on_host = span._state == _ON_HOST
        try:
            span.__exit__(*exception)
        finally:
            current.set(self._consumer)
            if on_host:
                part = span._peek()
                part.inner = span._inner
                self.expect(self._host_row)
                self.absorb(part)

    def expect(self, row: Row) -> None:
        with self._lock:
            self._awaited += 1
            if self._sum is None:
                self._sum = _nothing_yet(row)
                _unfinished.add(self)

    def absorb(self, part: Reading) -> None:
        with self._lock:
            assert self._sum is not None
            _add(self._sum, part)
            self.close()

    def close(self) -> None:
        with self._lock:
            self._awaited -= 1
            if not self._awaited and self._sum is not None:
                _unfinished.discard(self)
                self._sum.publish()


def _nothing_yet(row: Row) -> RowReading:
    total = RowReading()
    total.row, total.verdict, total.ticket = row, Verdict.OK, None
    total.elapsed = total.began = total.ended = 0.0
    return total


def _add(total: Reading, part: Reading) -> None:
    verdicts = (each.verdict or Verdict.UNVERIFIED for each in (total, part))
    total.verdict = min(verdicts, key=_WORST_FIRST.index)
    total.elapsed += part.elapsed
    total.inner += part.inner
    total.began = part.began - (total.ended - total.began)  # keeps the host's sum as the length
    total.ended = part.ended
    if total.source != "host":
        total.source = part.source


class _Part(RowReading):
    __slots__ = ("run",)
    run: Run

    def publish(self) -> None:
        self.run.absorb(self)
        if self.ticket:
            feed.finish(self.ticket, self)


class _Resumption(ObservedSpan):
    __slots__ = ("_run",)
    _run: Run

    def _new_reading(self, above: Row, name: str, label: str) -> RowReading:
        part = _Part()
        part.ticket = None
        part.row, part.run = super()._new_reading(above, name, label).row, self._run
        self._run.expect(part.row)
        return part


def as_calls(unconfirmed: Iterable[Reading]) -> list[RowReading]:
    """Those readings, with each unfinished generator as one call that took its time so far."""
    sums = {}
    for run in list(_unfinished):
        if run._sum is not None:
            sums[run] = _nothing_yet(run._sum.row)
            _add(sums[run], run._sum)
    calls = []
    for reading in unconfirmed:
        if not isinstance(reading, _Part):
            assert isinstance(reading, RowReading)
            calls.append(reading)
        elif reading.run in sums:
            _add(sums[reading.run], reading)
    return calls + [total for total in sums.values() if total.ended]


_fork.in_child(_unfinished.clear)
