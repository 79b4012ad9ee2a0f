"""This process's loaders. This module is the frameworks' `LoaderLog`."""

from __future__ import annotations

import copy
import math
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from .._settings import Settings

if TYPE_CHECKING:
    from .._analysis.samples import Loader
    from .._frameworks.protocol import Stop
    from .board import Board
    from .worker import Worker

# A program may make a data set for each epoch, so later ones of a kind share the last one's sums.
_MOST_ALIKE, _MOST_LOADERS, _MOST_DATASETS = 4, 32, 1024
_MOST_LINES = 32


class _Workers:
    """Those of one iterator."""

    def __init__(self, dataset: int, kind: Loader, board: Board) -> None:
        self.dataset, self.kind, self.board = dataset, kind, board
        self.is_starting = False  # an epoch after the first has begun, and has given no batch yet


class _Starting(threading.local):
    board: Board | None = None  # for the processes that this thread starts


class Loaders:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._starting = settings, _Starting()
        self._worker: Worker | None = None  # if this process is one
        self._running: dict[int, _Workers] = {}  # by their iterator's id
        self.clear()

    def clear(self) -> None:
        self._sums: list[Loader] = []  # without the running workers' share
        self._by_dataset: dict[tuple[int, int], Loader] = {}  # by its id, and the workers' number
        self._since: float | None = None  # when workers first started, or the profile last did
        self._has_started: set[int] = set()  # the ids of those sums
        for workers in list(self._running.values()):
            self._since = self._since or time.monotonic()
            workers.board.start_over(self._since)

    def _sums_of(self, dataset: int, kind: Loader) -> Loader:
        if (sums := self._by_dataset.get((dataset, kind.workers))) is None:
            alike = [
                e for e in self._sums if (e.dataset, e.workers) == (kind.dataset, kind.workers)
            ]
            sums = alike[-1] if len(alike) >= _MOST_ALIKE else copy.copy(kind)
            if len(alike) < _MOST_ALIKE and len(self._sums) < _MOST_LOADERS:
                self._sums.append(sums)
            if len(self._by_dataset) >= _MOST_DATASETS:
                self._by_dataset.clear()
            self._by_dataset[dataset, kind.workers] = sums
        return sums

    def begin_start(self, iterator: object, dataset: int, kind: Loader) -> Stop | None:
        from . import worker  # noqa: F401 (forked workers then need not import it)
        from .board import Board

        self._since = self._since or time.monotonic()
        if not self._settings.enabled or not (board := Board.make(kind.workers, self._since)):
            return None
        workers = self._running[id(iterator)] = _Workers(dataset, kind, board)
        weakref.finalize(iterator, self._take_in, id(iterator)).atexit = False
        self._starting.board, end_epoch_start = board, self._begin_epoch(workers)

        def end() -> None:
            self._starting.board = None
            board.close_descriptor()
            end_epoch_start()

        return end

    def note_process(self, process: object) -> None:
        if self._starting.board is not None:
            self._starting.board.give_to(process)

    def begin_epoch(self, iterator: object) -> Stop | None:
        workers = self._running.get(id(iterator))
        return None if workers is None else self._begin_epoch(workers)

    def _begin_epoch(self, workers: _Workers) -> Stop:
        sums, began = self._sums_of(workers.dataset, workers.kind), time.monotonic()
        workers.is_starting = id(sums) in self._has_started
        self._has_started.add(id(sums))

        def end() -> None:
            sums.restarts += workers.is_starting
            sums.restart_seconds += workers.is_starting * (time.monotonic() - began)

        return end

    def _take_in(self, key: int) -> None:
        workers = self._running.pop(key)
        _add_the_board(self._sums_of(workers.dataset, workers.kind), workers.board)

    def begin_wait(self, iterator: object, has_stopped: Callable[[], bool]) -> Stop | None:
        if (workers := self._running.get(id(iterator))) is None:
            return None
        workers.board.note_waiting_since(began := time.monotonic())

        def end() -> None:
            workers.board.note_waiting_since(math.inf)
            sums = self._sums_of(workers.dataset, workers.kind)
            if workers.is_starting or has_stopped():
                sums.restart_seconds += time.monotonic() - began
            workers.is_starting = False

        return end

    def begin_in_worker(self, worker: int) -> Stop | None:
        if self._worker is None:
            from .board import Board

            if not (board := Board.inherited()):
                return None
            from .worker import Worker

            self._worker = Worker(board, worker, samples_lines=self._settings.monitor)
        return self._worker.end_batch if self._worker.begin_batch() else None

    def begin_in_process(self, dataset: int, kind: Callable[[], Loader]) -> Stop | None:
        if not self._settings.enabled:
            return None
        sums = self._by_dataset.get((dataset, 0)) or self._sums_of(dataset, kind())
        began, used = time.monotonic(), time.thread_time()

        def end() -> None:
            sums.made += 1
            sums.seconds += time.monotonic() - began
            sums.computing += time.thread_time() - used

        return end

    def sums(self, fetches: Mapping[tuple[int, str], int]) -> list[Loader]:
        """`fetches` counts those in steps, by data set and path. Any thread may ask."""
        found = {id(sums): copy.copy(sums) for sums in self._sums[:]}
        by_dataset, paths = self._by_dataset.copy(), {key: Counter[str]() for key in found}
        for workers in list(self._running.values()):
            if (key := id(by_dataset.get((workers.dataset, workers.kind.workers)))) in found:
                _add_the_board(found[key], workers.board)
        for (dataset, _), sums in by_dataset.items():
            counts = {path: count for (its, path), count in fetches.items() if its == dataset}
            paths.get(id(sums), Counter()).update(counts)
        for key, by_path in paths.items():
            found[key].path, found[key].taken = next(iter(by_path.most_common(1)), ("", 0))
        return [sums for sums in found.values() if sums.made]


def _add_the_board(sums: Loader, board: Board) -> None:
    from .._analysis.samples import SeenAt, joined_lines

    for slot in filter(None, map(board.read, range(sums.workers))):
        lines = [SeenAt(**line) for line in slot.pop("lines")]
        sums.lines = joined_lines([*sums.lines, *lines])[:_MOST_LINES]
        for name, amount in slot.items():
            setattr(sums, name, getattr(sums, name) + amount)
