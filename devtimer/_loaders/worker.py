"""In a loader's worker: timing each batch, and sampling the lines of those that were awaited."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from time import sleep  # gevent replaces the one in the module

from .._monitor import places
from .._monitor.delays import wait_for_a_core
from .._monitor.gil import Switching, sleep_until_the_gil_is_back
from .._monitor.tally import lines_of_places
from .._monitor.ticks import Ticks, gap_at
from .._threads import programs_seconds, start_without_signals
from .board import Board

_MOST_PLACES, _MOST_LINES = 512, 16
_WRITES_IN_ITS_AGE = 8  # so the board lacks at most about this fraction of the batches
_LONGEST_WRITING_GAP = 2.0


class Worker:
    """The worker's main thread calls it. Times are readings of `monotonic`, which all share."""

    def __init__(self, board: Board, number: int, samples_lines: bool) -> None:
        self._board, self._number, self._thread = board, number, threading.get_ident()
        self._start_over(board.head()[1])
        self._seen: dict[places.Place, float] | None = None  # in the batch that is being made
        self._began = (0.0, 0.0)
        if samples_lines:
            start_without_signals(self._sample)

    def _start_over(self, since: float) -> None:
        self._since = since
        self._born = self._write_at = time.monotonic()
        self._used_before = programs_seconds(), wait_for_a_core()
        self._sums: dict[str, float] = defaultdict(int)
        self._awaited: dict[places.Place, float] = defaultdict(float)

    def begin_batch(self) -> bool:
        """False if the data set has a loader of its own, whose batch this is."""
        if self._seen is not None or threading.get_ident() != self._thread:
            return False
        if (since := self._board.head()[1]) != self._since:
            self._start_over(since)
        self._seen, self._began = defaultdict(float), (time.monotonic(), time.thread_time())
        return True

    def end_batch(self) -> None:
        """A batch weighs as much as the training process has by now been waiting for one."""
        now, sums, seen, self._seen = time.monotonic(), self._sums, self._seen, None
        seconds, computing = now - self._began[0], time.thread_time() - self._began[1]
        awaited = min(seconds, max(0.0, now - self._board.head()[0]))
        sums["made"] += 1
        sums["seconds"] += seconds
        sums["computing"] += computing
        if awaited and seen is not None:
            sums["awaited"] += awaited
            sums["awaited_computing"] += computing * awaited / seconds
            for place, each in seen.copy().items():
                self._awaited[place] += each * awaited / seconds
        if now > self._write_at:
            self._write(now)

    def _write(self, now: float) -> None:
        self._write_at = now + min((now - self._born) / _WRITES_IN_ITS_AGE, _LONGEST_WRITING_GAP)
        if len(self._awaited) > _MOST_PLACES:
            ranked = sorted(self._awaited.items(), key=lambda item: -item[1])
            self._awaited = defaultdict(float, ranked[: _MOST_PLACES // 2])
        used = {
            "process": max(0.0, programs_seconds() - self._used_before[0]),
            "waited": max(0.0, wait_for_a_core() - self._used_before[1]),
        }
        lines = [vars(line) for line in lines_of_places(self._awaited, _MOST_LINES)]
        self._board.write(
            self._number, {**self._sums, **used, "since": self._since, "lines": lines}
        )

    def _sample(self) -> None:
        """All the workers together take as many samples as the monitor does."""
        workers, switching = self._board.head()[2], Switching()

        def gap() -> float:
            return workers * gap_at(time.monotonic() - self._since)

        ticks = Ticks(time.monotonic(), gap())
        while threading.main_thread().is_alive():
            sleep(max(0.0, ticks.due - switching.usual_lead() - time.monotonic()))
            switching.lower()
            has_interrupted = sleep_until_the_gil_is_back(max(0.0, ticks.due - time.monotonic()))
            seen = self._seen
            place = None if seen is None else places.place_of(self._thread)
            seconds = ticks.take_until(time.monotonic(), gap())
            if seen is not None and place and len(seen) < _MOST_PLACES:
                seen[place.after_an_interruption() if has_interrupted else place] += seconds
            switching.restore()
