"""Giving phases, and the spans inside them, to the rows that hindsight has chosen."""

from __future__ import annotations

from .._log.events import DATA, DECODE, PREFILL, WAIT, Interval, Phase, Queued, SpanInterval
from .._records import HOST, POLLED
from .._roles import FETCH, PEERS
from .._rows.row import Row
from .._rows.table import Table

_ROLES = {DATA: FETCH, WAIT: PEERS, PREFILL: PREFILL, DECODE: DECODE}
_MOST_DATASETS = 64


class Filing:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._waited_in: set[Row] = set()  # the waits of one step count as one span
        self._fetches: dict[tuple[int, str], int] = {}  # in this step, by data set and path

    def end_step(self) -> dict[tuple[int, str], int]:
        """Return its fetches."""
        self._waited_in.clear()
        fetches, self._fetches = self._fetches, {}
        return fetches

    def find_row(self, phase: Phase) -> None:
        name, parent = phase.name, phase.parent
        if name is None:
            return
        if name is DATA and getattr(parent, "is_fetch", False):
            self._count_fetch(phase, self._row_around(parent))
            return
        above = self._table.root if parent is None else self._row_around(parent)
        row = above.phases.get((name, phase.device))
        if row is None:
            row = self._table.find_phase(above, name, phase.device)
            row.role = _ROLES.get(name)
        if name is WAIT and not phase.is_plain:
            phase.joins = row in self._waited_in
            self._waited_in.add(row)
        elif name is DATA:
            self._count_fetch(phase, row)
        phase.row = row
        if phase.reading is not None:
            phase.reading.row = row

    def _count_fetch(self, phase: Phase, row: Row) -> None:
        if phase.samples != 0 and phase.source and len(self._fetches) < _MOST_DATASETS:
            key = (phase.source, row.path)
            self._fetches[key] = self._fetches.get(key, 0) + 1

    def count_call(self, call: Queued) -> None:
        """Only the monitor learns of its time."""
        root, name = self._table.root, call.function.name
        row = root.phases.get((name, POLLED)) or self._table.find_phase(root, name, POLLED)
        row.untimed += 1

    def find_real_row(self, span: SpanInterval, provisional: Row) -> None:
        span.row = self._table.real_row(provisional, self._row_around(span.phase))
        if span.reading is not None:
            span.reading.row = span.row

    def _row_around(self, interval: Interval | None) -> Row:
        while interval is not None and interval.row is None:
            interval = interval.parent
        return interval.row if interval is not None and interval.row else self._table.root

    @staticmethod
    def file_phase(phase: Phase) -> None:
        """The phase has ended."""
        row, parent = phase.row, phase.parent
        if row is None:
            return
        if not phase.is_timed:
            row.untimed += not phase.joins
        elif phase.reading is None:
            row.ended = phase.ended
            row.add_part(phase.host_seconds, phase.joins)
        else:
            row.add_part(phase.reading, phase.joins)
        if parent is not None:
            _add_to_inner(parent, phase)

    @staticmethod
    def file_span(span: SpanInterval) -> None:
        """The span has ended. If it was abandoned, it has no entry."""
        row = span.row
        if row is None:
            return
        if not span.is_timed:
            row.untimed += 1
        elif span.entry is not None:
            row.add_part(span.entry, span.joins)
        if span.reading is None:
            row.ended = span.ended
            row.inner += min(span.inner, span.host_seconds) if span.is_timed else 0.0
        if isinstance(span.parent, Phase):
            _add_to_inner(span.parent, span)


def _add_to_inner(parent: Interval, child: Interval) -> None:
    """A parent on a device learns of its children from the judge."""
    if parent.row is not None and parent.row.device is HOST and parent.is_timed:
        parent.row.inner += child.host_seconds
