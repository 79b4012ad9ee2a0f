"""What the monitor asks about the program, from its own thread."""

from __future__ import annotations

import threading
from collections.abc import Callable

from .._log.events import Interval, Phase
from .._log.log import Log
from .._rows.row import Row
from .._rows.table import Table
from .._steps.collector import Collections
from .._steps.reader import Reader


class WatchedProgram:
    def __init__(
        self,
        log: Log,
        reader: Reader,
        table: Table,
        collections: Collections,
        read: Callable[[bool], None],
    ) -> None:
        """`read` has the log read. Its argument says that nothing may wait for hindsight."""
        self.log, self.reader, self.read = log, reader, read
        self._table, self.collections = table, collections
        self.main_thread = threading.main_thread().ident or 0  # gevent would change it later

    def running(self, thread: int) -> list[Interval]:
        """The thread's open spans and its phase, innermost first."""
        found = self.log.threads.get(thread)
        return [] if found is None else list(found.running())

    def open_rows(self, thread: int) -> list[Row]:
        """Innermost first. A phase that still awaits hindsight is taken to be of its plain kind."""
        rows: list[Row] = []
        for each in reversed(self.running(thread)):
            above = rows[-1] if rows else self._table.root
            row = each.row or (above.children.get(each.kind) if isinstance(each, Phase) else None)
            rows += [row] if row else []
        return rows[::-1]

    def sign_of_life(self, thread: int) -> tuple[object, ...]:
        """It changes with every span and step, and all its items are false before the first."""
        log, found = self.log, self.log.threads.get(thread)
        latest = (found.latest, found.last_phase_end) if found else (None, 0.0)
        return log.step_ends, log.counts, *latest, len(self.running(thread))

    def has_spans(self, thread: int) -> bool:
        return thread in self.log.threads

    def signs_besides(self, thread: int) -> list[object]:
        """It changes with every span of any other thread."""
        others = (ref() for ref in self.log.threads.valuerefs() if ref.key != thread)
        return [(each.latest, each.last_phase_end) for each in others if each]
