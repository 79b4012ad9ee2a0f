"""This process's program, as the monitor sees it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .launchers import Job
from .recorder import Recorder
from .step_log import StepLog
from .table import Table
from .threads import Threads

if TYPE_CHECKING:
    from .._monitor.program import OpenSpans


class ObservedProgram:
    def __init__(
        self,
        log: StepLog,
        table: Table,
        threads: Threads,
        job: Job,
        recorder: Recorder,
        open_in: Callable[[Any], Any],
    ) -> None:
        self._log, self._table, self._threads, self._open_in = log, table, threads, open_in
        self.rank, self._recorder = job.rank, recorder

    def stepping_thread(self) -> int | None:
        return self._log.accounts.journal.thread

    def steps(self) -> tuple[int, int]:
        return self._log.count, self._log.accounts.gaps

    def step_number(self) -> int:
        return self._log.current.number

    def open_spans(self, thread: int) -> OpenSpans:
        spans: OpenSpans = self._open_in(self._threads.current_in(thread))
        finder = self._recorder.finder
        row = None if spans or finder is None else finder.phase_in(thread)
        return spans if row is None else [(row, None)]

    def open_path(self, thread: int) -> str | None:
        for row, _ in self.open_spans(thread):
            return None if row is self._table.unread else str(row.path)
        return ""

    def sign_of_life(self, thread: int) -> tuple[object, ...]:
        """A thread's current span stays current after it has ended, until the next begins."""
        log, threads = self._log, self._threads
        current = [threads.current_in(each) for each in (thread, *threads.of_autograd.copy())]
        return log.count, len(self.open_spans(thread)), log.counts.in_all.totals(), *current
