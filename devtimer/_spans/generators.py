"""A call of a decorated generator. It counts as one span, with the time of all its resumptions."""

from __future__ import annotations

from .._clocks.routes import Options
from .._log.events import SpanInterval
from .._process.state import state
from .._rows.call import Call
from .._rows.row import Row
from .nesting import OFF, make_current, open_spans
from .observed import ObservedSpan, new_span
from .span import BaseSpan


class GeneratorCall:
    def __init__(self, device: object, name: str, options: Options | None) -> None:
        self._request = (device, name, options)
        self.entry: Call | None = None  # in the row of its first resumption
        self.left_open: list[BaseSpan] = []  # innermost first

    def resumption(self) -> BaseSpan:
        span: _Resumption = new_span(*self._request, _Resumption)
        span._call = self
        return span

    def close(self) -> None:
        self.left_open = []
        if self.entry is not None:
            self.entry.is_closed = True


class _Resumption(ObservedSpan):
    """One run of the generator, from a `next` to its `yield`."""

    __slots__ = ("_call", "_consumer")
    _call: GeneratorCall
    _consumer: BaseSpan | None
    _may_go_untimed = False  # a generator's call can last for many steps

    @staticmethod
    def _entering_generator() -> None:
        return None

    def __enter__(self, above: Row | None = None) -> _Resumption:
        self._consumer = state.current.get()
        ObservedSpan.__enter__(self)
        call = self._call
        if self._kind is not OFF and call.left_open:  # a `with timed` block lies around the `yield`
            call.left_open[-1]._parent = self
            make_current(call.left_open[0])
        return self

    def _leave(self, kind: object, error: object, traceback: object) -> None:
        left_open = []
        if self._kind is not OFF:
            for span in open_spans():
                if span is self or span is self._parent:
                    break
                left_open.append(span)
            self._call.left_open = left_open
            make_current(self._consumer)
        ObservedSpan._leave(self, kind, error, traceback)
        self._consumer = None

    def _give_entry(self, interval: SpanInterval | None, exception: object) -> None:
        call, row = self._call, self._row
        is_in_phase = interval is not None and interval.phase is not None
        if call.entry is None:
            call.entry = Call([], is_closed=False)
            if interval is not None and is_in_phase:
                interval.entry = call.entry
            else:
                row.add(call.entry)
        call.entry.add(part := self._leave_without_entry(exception))
        if type(part) is float and not is_in_phase:
            row.ended = self._ended
            row.inner += min(self._inner, part)
