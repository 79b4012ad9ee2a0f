"""What benchmarks need from spans."""

from __future__ import annotations

from .._clocks.lane import Lane
from .._clocks.reading import Reading
from .._clocks.routes import Options
from .._process.state import state
from .._records import HOST
from .._rows.row import Row
from .nesting import ENDED, ON_HOST, make_current, open_span
from .observed import new_span
from .span import BaseSpan
from .wrappers import await_result as await_result


class _Sink(BaseSpan):
    __slots__ = ()

    def __enter__(self, above: Row | None = None) -> _Sink:
        self._parent, self._row, self._inner = open_span(), state.table.unread, 0.0
        self._kind = ON_HOST
        make_current(self)
        return self

    def _leave(self, kind: object, error: object, traceback: object) -> None:
        self._exit = ENDED


def sink() -> BaseSpan:
    """A span for a `with` block. The spans begun in that block go to a row that nothing reads."""
    span: BaseSpan = new_span(HOST, "benchmark", None, _Sink)
    return span


def plain_span(device: object, name: str, options: Options | None) -> BaseSpan:
    span: BaseSpan = new_span(device, name, options, BaseSpan)
    return span


def lane_and_reading(span: BaseSpan) -> tuple[Lane | None, Reading]:
    """Of a span that has ended. Nothing is waited for."""
    return span._live_lane(), span._peek()
