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
from .saver import Saver

_SHORTEST_GAP = 0.1
_FIRST_LOOK = 0.01
_LONGEST_SLEEP = 1.0  # so that a new `save_interval` takes effect
_LONGEST_STRETCH = 200e-6  # of holding the GIL, while the rows are being summed


class Writer:
    """It calls no runtime: it saves what the program's threads have already read."""

    def __init__(self, saver: Saver, settings: Settings) -> None:
        self._saver, self._settings = saver, settings
        self._errands: deque[tuple[Callable[[], object], threading.Lock]] = deque()
        self._bell, self._bell_pull = socket.socketpair()
        self._bell_pull.setblocking(False)
        # An epoll object would be shared with forked children.
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._selector.register(self._bell, selectors.EVENT_READ, self._run_errands)
        self._thread = threading.Thread(target=self._run, name="devtimer-writer", daemon=True)
        self._first_saved: float | None = None
        self._stretch_began = 0.0
        self.periodic = True  # false once the last save has been made
        self._stopping = False

    def watch(self, descriptor: int, action: Callable[[], object]) -> None:
        """Before `start`: have the thread run `action` whenever there is something to read."""
        self._selector.register(descriptor, selectors.EVENT_READ, action)

    def start(self, at_end: Callable[[], object]) -> None:
        self._at_end = at_end
        self._thread.start()

    def do(self, errand: Callable[[], object], patience: float) -> None:
        """Have the thread run `errand`, and wait for that. A stuck disk costs only the patience."""
        if not self._thread.is_alive() or threading.current_thread() is self._thread:
            errand()
            return
        done = threading.Lock()
        done.acquire()
        self._errands.append((errand, done))
        with contextlib.suppress(OSError):
            self._bell_pull.send(b"!")
        done.acquire(timeout=patience)

    def stop(self, patience: float) -> None:
        self._stopping = True
        with contextlib.suppress(OSError):
            self._bell_pull.send(b"!")
        if self._thread.is_alive() and threading.current_thread() is not self._thread:
            self._thread.join(patience)

    def close(self) -> None:
        for end in self._bell, self._bell_pull:
            with contextlib.suppress(OSError):
                end.close()

    def _run(self) -> None:
        saved_at, gap = monotonic(), _FIRST_LOOK
        try:
            while not self._stopping:
                wait = saved_at + min(gap, self._settings.save_interval) - monotonic()
                for key, _ in self._selector.select(min(max(0.0, wait), _LONGEST_SLEEP)):
                    key.data()
                if wait <= 0 and not self._stopping:
                    gap = self._save_in_passing(gap)
                    saved_at = monotonic()
        except OSError:  # the program has closed all its descriptors, as a daemon does
            pass
        finally:
            self._at_end()
            self.close()

    def _run_errands(self) -> None:
        self._bell.recv(4096)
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
