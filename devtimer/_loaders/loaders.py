"""This process's loaders. This module is the frameworks' `LoaderLog`."""

from __future__ import annotations

import copy
import math
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._settings import Settings

if TYPE_CHECKING:
    from .._analysis.samples import Loader
    from .._frameworks.protocol import End
    from .board import Board
    from .worker import Worker

_MOST_KINDS, _MOST_LINES = 16, 32
Kind = tuple[str, int, bool, bool]  # the first fields of a `Loader`


class _Workers:
    """Those of one iterator."""

    def __init__(self, iterator: object, kind: Kind, board: Board, is_restart: bool) -> None:
        self.iterator, self.kind, self.board = weakref.ref(iterator), kind, board
        self.is_restarting = is_restart  # until their first batch has come


class Loaders:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._worker: Worker | None = None  # if this process is one
        self._running: dict[int, _Workers] = {}  # by their iterator's id
        self.clear()

    def clear(self) -> None:
        """Workers that are running go on counting their own batches, and so are still read."""
        self._sums: dict[Kind, Loader] = {}  # without the running workers' share
        self._first_start: dict[Kind, float] = {}

    def _sums_of(self, kind: Kind) -> Loader | None:
        if kind not in self._sums and len(self._sums) < _MOST_KINDS:
            from .._analysis.samples import Loader

            self._sums[kind] = Loader(*kind)
        return self._sums.get(kind)

    def begin_start(self, iterator: object, kind: Loader) -> End | None:
        from . import worker  # noqa: F401 (forked workers then need not import it)
        from .board import Board

        self._take_in_those_ended()
        key = (kind.dataset, kind.workers, kind.has_gradients, kind.is_iterable)
        sums, began = self._sums_of(key), time.monotonic()
        if sums is None or not self._settings.enabled:
            return None
        is_restart = key in self._first_start
        if not (board := Board.offer(kind.workers, self._first_start.setdefault(key, began))):
            return None
        self._running[id(iterator)] = _Workers(iterator, key, board, is_restart)

        def end() -> None:
            board.stop_offering()
            sums.restarts += is_restart
            sums.restart_seconds += is_restart * (time.monotonic() - began)

        return end

    def _take_in_those_ended(self) -> None:
        for key, workers in list(self._running.items()):
            ended = self._running.pop(key, None) if workers.iterator() is None else None
            if ended and ended.kind in self._sums:
                _add_the_board(self._sums[ended.kind], ended.board)

    def begin_wait(self, iterator: object, has_stopped: Callable[[], bool]) -> End | None:
        workers = self._running.get(id(iterator))
        if workers is None or (sums := self._sums_of(workers.kind)) is None:
            return None
        workers.board.note_waiting_since(began := time.monotonic())

        def end() -> None:
            workers.board.note_waiting_since(math.inf)
            is_over = has_stopped()
            sums.taken += not is_over
            if workers.is_restarting or is_over:
                sums.restart_seconds += time.monotonic() - began
            workers.is_restarting = False

        return end

    def begin_in_worker(self, worker: int) -> End | None:
        if self._worker is None:
            from .board import Board

            if not (board := Board.inherited()):
                return None
            from .worker import Worker

            self._worker = Worker(board, worker, samples_lines=self._settings.monitor)
        return self._worker.end_batch if self._worker.begin_batch() else None

    def begin_in_process(self, dataset: str, has_gradients: bool, is_iterable: bool) -> End | None:
        sums = self._sums_of((dataset, 0, has_gradients, is_iterable))
        if sums is None or not self._settings.enabled:
            return None
        began, used = time.monotonic(), time.thread_time()

        def end() -> None:
            sums.taken = sums.made = sums.made + 1
            sums.seconds += time.monotonic() - began
            sums.computing += time.thread_time() - used

        return end

    def sums(self) -> list[Loader]:
        """Any thread may ask."""
        found = {kind: copy.copy(sums) for kind, sums in self._sums.copy().items()}
        for workers in list(self._running.values()):
            if workers.kind in found:
                _add_the_board(found[workers.kind], workers.board)
        return [sums for sums in found.values() if sums.taken]


def _add_the_board(sums: Loader, board: Board) -> None:
    from .._analysis.samples import SeenAt, joined_lines

    for slot in filter(None, map(board.read, range(sums.workers))):
        lines = [SeenAt(**line) for line in slot.pop("lines")]
        sums.lines = joined_lines([*sums.lines, *lines])[:_MOST_LINES]
        for name, amount in slot.items():
            setattr(sums, name, getattr(sums, name) + amount)
