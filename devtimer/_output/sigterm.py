"""Hearing of SIGTERM in time to save, without changing what the signal does to the program.

A handler written in Python would not do. It runs only when the main thread returns to Python, so
a process that is stuck in native code would never end. Libraries would also find it with
`signal.getsignal`, and call it from their own handlers. So three things are set up in its place:

- faulthandler's native handler writes to a pipe, which wakes a thread that only listens. That
  thread has the profile saved, and then sends the signal again with its default action.
- That handler passes the signal on to the C library's `alarm`. Its argument is then the signal's
  number, 15, so SIGALRM ends the process 15 seconds later even if no thread can get the GIL.
- On Linux the write to the pipe raises SIGURG, whose handler holds the main thread still in the
  meantime. The usual SIGIO would end the process when `exec` closes the pipe; SIGURG is ignored.

Neither the write nor the alarm proves that the signal came, and either can be missing. A child
forked by native code shares the pipe. faulthandler writes nothing if a native thread takes the
signal. The program may set or cancel an alarm of its own. So there is a third clue: faulthandler
installs its handler anew after each signal, which undoes a small change that the trap has made to
it. Any two of the three clues count as proof.
"""

from __future__ import annotations

import _thread
import contextlib
import copy
import faulthandler
import fcntl
import os
import signal
import threading
from collections.abc import Callable, Container
from select import POLLIN, poll  # gevent replaces the one in the module
from time import monotonic, sleep
from types import BuiltinFunctionType, FrameType
from typing import Any

from .._pickling import pickled_as
from .._threads import start_without_signals
from .descriptors import Ownership
from .native_signals import ALARM, change_fingerprint, fingerprint, get_handler, set_handler

_LISTENER_PATIENCE = 0.1
_HOLD = 2.9  # after this long, the main thread ends the process itself


class _SaveFirst:
    """Stands in for the program's own handler, which it runs after a save."""

    def __init__(self, handler: Callable[..., object], trap: Trap) -> None:
        self.handler = self.__wrapped__ = handler
        self.trap = trap

    def __call__(self, number: int, frame: FrameType | None) -> object:
        self.trap.save_first()
        return self.handler(number, frame)

    def __eq__(self, other: object) -> bool:
        return other is self or self.handler == other

    def __hash__(self) -> int:
        return hash(self.handler)

    def __deepcopy__(self, memo: dict[int, Any]) -> object:
        return copy.deepcopy(self.handler, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_as(self.handler)


class Trap:
    def __init__(self, save: Callable[[], None], is_mid_call: Callable[[], bool]) -> None:
        """`is_mid_call` tells whether the calling thread is inside the guard."""
        self._save: Callable[[], None] | None = save
        self._is_mid_call = is_mid_call
        self.pipe, self._inlet = os.pipe()
        self._ownership = Ownership(self.pipe, self._inlet)
        self._native: int | None = None  # faulthandler's handler, once it has been installed
        self._as_installed = self._as_changed = b""  # that handler's fingerprints
        self._sprung = False
        self._listening = threading.Lock()
        self._masks: dict[int, Container[Any]] = {}
        for end in self.pipe, self._inlet:
            os.set_blocking(end, False)

    def set(self) -> None:
        """Catch the signal, in the way that suits what the program has installed for it."""
        if not self._ownership.holds_all():
            return
        handler = signal.getsignal(signal.SIGTERM)
        on_main_thread = threading.current_thread() is threading.main_thread()
        if callable(handler):
            if on_main_thread and self._is_run_by_python():
                theirs = handler.handler if isinstance(handler, _SaveFirst) else handler
                if getattr(handler, "trap", None) is not self:
                    signal.signal(signal.SIGTERM, _SaveFirst(theirs, self))
        elif not get_handler(signal.SIGTERM):  # it has its default action
            self._as_installed = b""  # or the listener could take what follows for a clue
            faulthandler.unregister(signal.SIGTERM)
            set_handler(signal.SIGTERM, ALARM)
            faulthandler.register(signal.SIGTERM, self._inlet, all_threads=False, chain=True)
            self._native = get_handler(signal.SIGTERM)
            as_installed = fingerprint(signal.SIGTERM)
            change_fingerprint(signal.SIGTERM)
            self._as_changed, self._as_installed = fingerprint(signal.SIGTERM), as_installed
        # Under gevent the listener runs on the main thread, which must therefore not be held.
        has_real_threads = isinstance(_thread.start_new_thread, BuiltinFunctionType)
        if on_main_thread and has_real_threads and self._is_native():
            self._hear_of_writes()

    @staticmethod
    def _is_run_by_python() -> bool:
        """Native code may have replaced the handler without telling the `signal` module.

        Python runs all its handlers through one native function, so another signal shows which.
        """
        others = (s for s in (signal.SIGURG, signal.SIGINT) if callable(signal.getsignal(s)))
        handlers = [get_handler(number) for number in others]
        return not handlers or get_handler(signal.SIGTERM) in handlers

    def _is_native(self) -> bool:
        return self._native is not None and get_handler(signal.SIGTERM) == self._native

    def _hear_of_writes(self) -> None:
        if hasattr(fcntl, "F_SETSIG") and not get_handler(signal.SIGURG):
            with contextlib.suppress(OSError, ValueError):  # the main thread then just runs on
                signal.signal(signal.SIGURG, self._hold_main_thread)
                fcntl.fcntl(self.pipe, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(self.pipe, fcntl.F_SETOWN, os.getpid())
                fcntl.fcntl(self.pipe, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)

    def _hold_main_thread(self, number: int, frame: FrameType | None) -> None:
        # The save needs the lanes' locks, so a thread that is inside the guard runs on.
        if self._save is not None and not self._is_mid_call():
            self.wait_for_the_end()

    def save_first(self) -> None:
        if self._save is not None:
            self._save()

    def has_sprung(self) -> bool:
        """Whether this process has got SIGTERM."""
        for _ in range(20):  # the other clues come just after the write
            if self._sprung or not self._ownership.holds_all():
                return self._sprung
            now = fingerprint(signal.SIGTERM)
            written = self._is_written(0)
            alarm = 0 < signal.getitimer(signal.ITIMER_REAL)[0] <= signal.SIGTERM
            # The second look rules out that `set` was at work during the first.
            renewed = now == self._as_installed == fingerprint(signal.SIGTERM)
            if now != self._as_changed and written + alarm + renewed >= 2:
                self._sprung = True
            elif not written:
                if renewed:  # the program has used faulthandler itself
                    change_fingerprint(signal.SIGTERM)
                return False
            else:
                sleep(0.01)
        if not self._sprung:
            self._empty_the_pipe()
        return self._sprung

    def _is_written(self, patience: float) -> bool:
        poller = poll()
        poller.register(self.pipe, POLLIN)
        return any(events & POLLIN for _, events in poller.poll(1e3 * patience))

    def listen(self, last_words: Callable[[], None]) -> None:
        """Start a thread that never touches a disk. It ends once the trap is removed."""

        def run() -> None:
            try:
                self._listen(last_words)
            finally:
                self._listening.release()

        self._listening.acquire()
        start_without_signals(run)

    def _listen(self, last_words: Callable[[], None]) -> None:
        while self._save is not None and self._ownership.holds_all():
            self._is_written(1.0)
            if self._save is not None and self.has_sprung():
                try:
                    last_words()
                finally:
                    self.end_the_process()

    def _empty_the_pipe(self) -> None:
        with contextlib.suppress(OSError):
            while os.read(self.pipe, 1 << 16):
                pass

    def wait_for_the_end(self) -> None:
        """If SIGTERM has come, do not return: the program would have ended by now."""
        deadline = monotonic() + _HOLD
        while self.has_sprung():
            # Another signal's handler may raise, as a DataLoader's does when its workers end.
            with contextlib.suppress(BaseException):
                while self._sprung and monotonic() < deadline:
                    sleep(0.01)
                if self._sprung:
                    self.end_the_process()

    def end_the_process(self) -> None:
        set_handler(signal.SIGTERM, None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        signal.raise_signal(signal.SIGTERM)
        # Only the first process of a container gets here, since it ignores the default action.
        signal.alarm(0)
        self._sprung = False
        self._empty_the_pipe()

    def remove(self, forked: bool = False) -> None:
        """Put back what the program had. Handlers that must stay do no more than pass it on."""
        self._save = None
        was_native, is_ours = self._is_native(), self._ownership.holds_all()
        if was_native:
            faulthandler.unregister(signal.SIGTERM)
            set_handler(signal.SIGTERM, None)
        if is_ours and not forked:
            with contextlib.suppress(OSError):
                fcntl.fcntl(self.pipe, fcntl.F_SETFL, os.O_NONBLOCK)
        with contextlib.suppress(ValueError):  # only the main thread may set handlers
            if signal.getsignal(signal.SIGURG) == self._hold_main_thread:
                signal.signal(signal.SIGURG, signal.SIG_DFL)
            if isinstance(handler := signal.getsignal(signal.SIGTERM), _SaveFirst):
                signal.signal(signal.SIGTERM, handler.handler)
        if not is_ours:
            return
        with contextlib.suppress(OSError):
            if was_native or self._native is None:
                os.close(self._inlet)
            else:  # a handler that replaced faulthandler's may still call it
                with open(os.devnull, "wb") as nowhere:
                    os.dup2(nowhere.fileno(), self._inlet, inheritable=False)
            # That wakes the listener. A thread that outlived Python could abort the process.
            if not forked and self._listening.acquire(timeout=_LISTENER_PATIENCE):
                self._listening.release()
            os.close(self.pipe)

    # Until a forked child has removed the trap, its SIGTERM would go to its parent's pipe.

    def block(self) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        self._masks[threading.get_ident()] = mask

    def unblock(self) -> None:
        if signal.SIGTERM not in self._masks.pop(threading.get_ident(), {signal.SIGTERM}):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
