"""A generator's time: the sum of its resumptions, counted as one call."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

from .. import _fork
from .._clocks.reading import Reading, Verdict
from .observed import ObservedSpan
from .rows import Row, RowReading
from .span import _NEW, _ON_HOST, Request, Span, current, open_span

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
        self._span = span = ObservedSpan()
        span._request, span._state = self._request, _NEW
        span.__enter__()
        if span._state == _ON_HOST:
            # A host span adds itself straight to its row, so it is given a stand-in.
            self._host_row, span._row = span._row, span._row.stand_in()
        elif span._state > 0:
            span._reading.run = self
            self.expect(span._row)
        if self._left_open is not None:  # a `with timed` block around the generator's yield
            current.set(self._left_open)

    def __exit__(self, *exception: Any) -> None:
        span, innermost = self._span, open_span()
        self._left_open = None if innermost is span or span._state < 0 else innermost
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
                RowReading.publish([self._sum])


def _nothing_yet(row: Row) -> RowReading:
    total = RowReading().blank()
    total.row, total.verdict = row, Verdict.OK
    total.elapsed = total.began = total.submitted = 0.0
    return total


def _add(total: Reading, part: Reading) -> None:
    verdicts = (each.verdict or Verdict.UNVERIFIED for each in (total, part))
    total.verdict = min(verdicts, key=_WORST_FIRST.index)
    total.elapsed += part.elapsed
    total.inner += part.inner
    total.began = part.began - total.host_elapsed  # so that the host's times add up too
    total.submitted = part.submitted
    if total.source != "host":
        total.source = part.source


def as_calls(unconfirmed: Iterable[Any]) -> list[RowReading]:
    """Copies of those readings, with each unfinished generator as one call of its time so far."""
    sums = {}
    for run in list(_unfinished):
        if run._sum is not None:
            sums[run] = _nothing_yet(run._sum.row)
            _add(sums[run], run._sum)
    calls = []
    for reading in unconfirmed:
        if reading.run is None:
            calls.append(call := _nothing_yet(reading.row))
            _add(call, reading)
            call.bound, call.at = reading.bound, reading.at
        elif reading.run in sums:
            _add(sums[reading.run], reading)
    return calls + [total for total in sums.values() if total.submitted]


_fork.in_child(_unfinished.clear)
