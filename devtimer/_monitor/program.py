"""What the monitor asks about the program, from its own thread."""

from __future__ import annotations

from collections.abc import Callable

from .._log.events import Interval
from .._log.log import Log
from .._steps.reader import Reader


class WatchedProgram:
    def __init__(
        self,
        log: Log,
        reader: Reader,
        read: Callable[[bool], None],
        rank: Callable[[], int],
    ) -> None:
        """`read` has the log read. Its argument says that nothing may wait for hindsight."""
        self.log, self.reader, self.read, self.rank = log, reader, read, rank

    def running(self, thread: int) -> list[Interval]:
        """The thread's open spans and its phase, innermost first."""
        found = self.log.threads.get(thread)
        return [] if found is None else list(found.running())

    def sign_of_life(self, thread: int) -> tuple[object, ...]:
        """It changes with every span and step, and all its items are false before the first."""
        log, found = self.log, self.log.threads.get(thread)
        latest = (found.latest, found.last_phase_end) if found else (None, 0.0)
        return log.step_ends, log.counts, *latest, len(self.running(thread))
