"""The writer thread, which does all saving so that the program's own threads do none."""

from __future__ import annotations

import contextlib
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic, sleep, thread_time

from .._settings import Settings
from .._threads import start_without_signals
from .descriptors import Ownership
from .saver import Saver

_SHORTEST_GAP = 0.1
_FIRST_LOOK = 0.01
_LONGEST_SLEEP = 1.0  # so that a new `save_interval` takes effect
_LONGEST_STRETCH = 200e-6  # of holding the GIL, while the rows are being summed


class Writer:
    """It calls no runtime: it saves what the program's threads have already read."""

    def __init__(self, saver: Saver, settings: Settings, each_second: Callable[[], None]) -> None:
        self._saver, self._settings, self._each_second = saver, settings, each_second
        self._errands: deque[tuple[Callable[[], object], threading.Lock]] = deque()
        self._bell, self._bell_pull = socket.socketpair()
        self._bell_pull.setblocking(False)
        self._ownership = Ownership(self._bell.fileno(), self._bell_pull.fileno())
        # An epoll object would be shared with forked children.
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._selector.register(self._bell, selectors.EVENT_READ)
        self._running = threading.Lock()  # held from the thread's start to its end
        self._ident: int | None = None
        self._first_saved: float | None = None
        self._stretch_began = 0.0
        self.periodic = True  # false once the last save has been made
        self._stopping = False

    def start(self, at_end: Callable[[], object]) -> None:
        self._at_end = at_end
        started = threading.Lock()
        started.acquire()
        start_without_signals(lambda: self._run(started))
        started.acquire(timeout=_LONGEST_SLEEP)

    def _is_another_thread(self) -> bool:
        return self._running.locked() and threading.get_ident() != self._ident

    def do(self, errand: Callable[[], object], patience: float) -> None:
        """Have the thread run `errand`, and wait for that. A stuck disk costs only the patience."""
        if not self._is_another_thread():
            errand()
            return
        done = threading.Lock()
        done.acquire()
        self._errands.append((errand, done))
        self._ring()
        done.acquire(timeout=patience)

    def _ring(self) -> None:
        with contextlib.suppress(OSError):
            if self._ownership.holds_all():
                self._bell_pull.send(b"!")

    def stop(self, patience: float) -> None:
        self._stopping = True
        self._ring()
        if self._is_another_thread() and self._running.acquire(timeout=patience):
            self._running.release()

    def close(self) -> None:
        for end in self._bell, self._bell_pull:
            with contextlib.suppress(OSError):
                end.close() if self._ownership.holds(end.fileno()) else end.detach()

    def _run(self, started: threading.Lock) -> None:
        self._ident = threading.get_ident()
        self._running.acquire()
        started.release()
        saved_at, gap = monotonic(), _FIRST_LOOK
        try:
            while not self._stopping:
                wait = saved_at + min(gap, self._settings.longest_silence) - monotonic()
                ready = self._selector.select(min(max(0.0, wait), _LONGEST_SLEEP))
                if not self._ownership.holds_all():
                    break
                if ready:
                    self._bell.recv(4096)
                    self._run_errands()
                if wait <= 0 and not self._stopping:
                    gap = self._save_in_passing(gap)
                    saved_at = monotonic()
                self._each_second()
                # Logging a message makes `threading` list the thread after all.
                getattr(threading, "_active", {}).pop(self._ident, None)
        except OSError:  # the program has closed our descriptors just now
            pass
        finally:
            try:
                self._at_end()
                self.close()
            finally:
                self._running.release()
            self._run_errands()

    def _run_errands(self) -> None:
        while self._errands:
            errand, done = self._errands.popleft()
            try:
                errand()
            finally:
                done.release()

    def _save_in_passing(self, gap: float) -> float:
        """Return the gap to the next save."""
        if not self.periodic:
            return _LONGEST_SLEEP
        began, self._stretch_began = thread_time(), monotonic()
        if not self._saver.save(periodic=True, between_rows=self._give_way):
            return min(2 * gap, _SHORTEST_GAP)
        self._first_saved = self._first_saved or monotonic()
        # Saves come soon at first, when jobs most often hang, and take 1% of a core at most.
        age = monotonic() - self._first_saved
        return max(_SHORTEST_GAP, age / 2, 100 * (thread_time() - began))

    def _give_way(self) -> None:
        """Let go of the GIL often, or another thread's span would wait for it and read longer."""
        if monotonic() - self._stretch_began > _LONGEST_STRETCH and not self._selector.select(0):
            sleep(_LONGEST_STRETCH)
            self._stretch_began = monotonic()
