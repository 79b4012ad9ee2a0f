"""Saving this process's profile: to the `output` file, and for `devtimer run`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._monitor.switch import MonitorSwitch
from .._notices import log_now
from .._settings import Settings
from .launchers import Job
from .recorder import Recorder

if TYPE_CHECKING:
    from .._analysis.data import Process
    from .._spool import Spool
    from .destination import Destination

_BRIEF_LIFE = 1.0  # a worker that times nothing, and ends within so many seconds, sends nothing


class Saver:
    """One thread at a time calls its methods."""

    def __init__(
        self,
        settings: Settings,
        recorder: Recorder,
        monitor: MonitorSwitch,
        job: Job,
        spool: Spool | None,
    ) -> None:
        self._settings, self._recorder, self._monitor = settings, recorder, monitor
        self._job, self.spool = job, spool
        self._started = time.time()
        self._destination: Destination | None = None
        self._written = ("", "")  # the pattern and the name that were last written
        self._last_written: object = None
        self._last_sent: tuple[float, object] | None = None
        self._complained = False

    def is_wanted(self) -> bool:
        return bool(self._settings.output or self.spool)

    def prepare(self) -> None:
        """Import now what saving needs. A later import might fail, or might deadlock."""
        import logging  # noqa: F401

        process = self._recorder.this_process(with_trace=False)
        if self._settings.output:
            self._open_destination().encode([process])

    def _open_destination(self) -> Destination:
        from .destination import Destination

        self._destination = self._destination or Destination(self._started, self._job.is_restart)
        return self._destination

    def save(
        self, periodic: bool, cut_short: bool = False, between_rows: Callable[[], object] = bool
    ) -> bool:
        """Return whether anything has been measured. A failure is logged, and ends no job."""
        has_anything = True
        try:
            has_anything = self.is_wanted() and self._recorder.has_anything()
            if not (has_anything or self._owes_a_sign_of_life(periodic)):
                return False
            is_helper = self._job.is_helper()
            with_trace = bool(self.spool) and not (periodic or is_helper)
            process = self._recorder.this_process(with_trace, between_rows)
            # SIGTERM is the ordinary end of a pool's worker.
            process.periodic, process.cut_short = periodic, cut_short and not is_helper
            process.environment["pid"] = str(os.getpid())
            if periodic and self._settings.monitor:  # each save then shows that it is still alive
                process.saves_every = self._settings.longest_silence
            try:
                if self.spool:
                    self._send(self.spool, process)
            finally:
                if self._settings.output:
                    self._write(self._settings.output, process)
        except Exception as error:
            if not (self._complained and periodic):
                log_now("ERROR", f"devtimer could not save: {error}")
            self._complained = True
        return has_anything

    def _standstill_kind(self) -> object:
        watchdog = self._monitor.watchdog()
        return watchdog and watchdog.alarm.standstill_kind

    def _owes_a_sign_of_life(self, periodic: bool) -> bool:
        """`devtimer run` judges a stall by all of a job's processes, even those without spans."""
        if not self.spool:
            return False
        if self._last_sent is None:
            is_old = time.time() - self._started > min(_BRIEF_LIFE, self._settings.longest_silence)
            return is_old or not self._job.is_helper()
        sent_at, kind = self._last_sent
        is_due = time.monotonic() - sent_at > self._settings.longest_silence
        return is_due or not periodic or kind != self._standstill_kind()

    def _send(self, spool: Spool, process: Process) -> None:
        self._last_sent = time.monotonic(), self._standstill_kind()
        watchdog = self._monitor.watchdog()
        spool.send(
            process, self._settings.hang_after, watchdog.alarm.standstill if watchdog else None
        )

    def _write(self, pattern: str, process: Process) -> None:
        from .destination import file_name

        if process.is_empty and not process.still_running and not self._written[1]:
            return
        needs_rank = bool(process.rank or process.size > 1)
        name = file_name(pattern, process.rank, needs_rank, process.is_helper, os.getpid())
        counts = [(key, row.count, row.unverified, row.total) for key, row in process.rows.items()]
        progress = (process.steps, process.step_times.count, process.samples, process.counts)
        content = (name, counts, progress, process.still_running, process.dropped)
        state = (content, process.periodic, process.cut_short)
        if state == self._last_written and not process.saves_every:
            return
        destination = self._open_destination()
        destination.write(name, destination.encode([process]))
        (pattern_before, name_before), self._written = self._written, (pattern, name)
        self._last_written = state
        if pattern_before == pattern and name_before != name:  # it has learnt its rank since
            destination.withdraw(name_before)
