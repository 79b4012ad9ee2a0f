"""The guard: it records which threads are inside devtimer's calls to a runtime.

A thread sets `inside` first and reads `settings.enabled` second, so `disable` can clear the
switch and then wait for the other threads to leave. A thread that finds itself already inside is
running a signal handler or a finaliser that interrupted devtimer. It must leave the markers alone.
"""

from __future__ import annotations

import _imp
import sys
import threading
import time
import weakref
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

from .._settings import Settings

T = TypeVar("T")

_HOLD_THE_IMPORT_LOCK = ("_get_module_lock", "cb", "_find_spec")


class Caller:
    """One thread's side of the guard."""

    __slots__ = ("inside", "__weakref__")

    def __init__(self, inside: bool) -> None:
        self.inside = inside


class ThisThread(threading.local):
    caller = Caller(inside=True)  # what a handler finds if it interrupts __init__

    def __init__(self, callers: set[weakref.ref[Caller]]) -> None:
        caller = Caller(inside=False)
        callers.add(weakref.ref(caller, callers.discard))
        self.caller = caller


class Guard:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.callers: set[weakref.ref[Caller]] = set()  # a WeakSet cannot be copied in one step
        self.this_thread = ThisThread(self.callers)

    def call(self, action: Callable[[], T]) -> T | None:
        """Run `action`, which may call a runtime. Return None if that is not allowed just now.

        Spans do the same inline, for speed.
        """
        caller = self.this_thread.caller
        if caller.inside:
            return None
        try:
            caller.inside = True
            result = action() if self._settings.enabled else None
            caller.inside = False
        except BaseException:
            caller.inside = False
            raise
        return result

    def insist(self, action: Callable[[], T]) -> T:
        """Run `action` for a command that cannot do without the runtime, or say why it may not."""
        result = self.call(lambda: [action()])
        if result is not None:
            return result[0]
        if self._settings.enabled:
            raise RuntimeError(
                "this call interrupted devtimer's own work on a device; "
                "make it outside signal handlers, finalisers and adapters"
            )
        raise RuntimeError("timing is off; call devtimer.enable() or unset DEVTIMER_ENABLED")

    def wait_for_other_threads(self, patience: float) -> None:
        deadline, mine = time.monotonic() + patience, self.this_thread.caller
        for caller in [each() for each in self.callers.copy()]:
            while caller and caller.inside and caller is not mine and time.monotonic() < deadline:
                time.sleep(1e-4)


def interrupted_an_import() -> bool:
    """Whether the caller is a signal handler or a finaliser that runs under Python's import lock.

    The first use of a device imports modules. From under that lock it would deadlock with another
    thread's first use.
    """
    frame: FrameType | None = sys._getframe() if _imp.lock_held() else None  # noqa: SLF001
    while frame is not None:
        code, frame = frame.f_code, frame.f_back
        if code.co_name in _HOLD_THE_IMPORT_LOCK and "importlib._bootstrap" in code.co_filename:
            return True
    return False
