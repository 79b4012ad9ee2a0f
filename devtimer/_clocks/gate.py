"""Which threads are inside devtimer's calls to a runtime.

A thread sets `inside` and only then reads `_settings.enabled`, so `disable` can clear the
switch and wait for the others to leave. A thread that finds itself already inside is a signal
handler or a finaliser that interrupted devtimer, and must leave the markers alone.
"""

from __future__ import annotations

import _imp
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from .. import _fork, _settings

_HOLD_THE_IMPORT_LOCK = ("_get_module_lock", "cb", "_find_spec")

_callers: set[weakref.ref[_Caller]] = set()  # a WeakSet could not be copied in one step


class _Caller:
    __slots__ = ("inside", "__weakref__")

    def __init__(self, inside: bool) -> None:
        self.inside = inside


class _ThisThread(threading.local):
    caller = _Caller(inside=True)  # for whatever interrupts __init__

    def __init__(self) -> None:
        caller = _Caller(inside=False)
        _callers.add(weakref.ref(caller, _callers.discard))
        self.caller = caller


this_thread = _ThisThread()


@contextmanager
def runtime_access() -> Iterator[bool]:
    """Yield whether the runtime may be called. Spans do the same inline, for speed."""
    caller = this_thread.caller
    if caller.inside:
        yield False
        return
    try:
        caller.inside = True
        yield _settings.enabled
    finally:
        caller.inside = False


def wait_for_other_threads() -> None:
    for caller in [each() for each in _callers.copy()]:
        while caller and caller.inside and caller is not this_thread.caller:
            time.sleep(1e-4)


def interrupted_an_import() -> bool:
    """Whether the caller is a signal handler or a finaliser that runs under Python's import lock.

    A device's first use imports, and would wait for ever on another thread's first use.
    """
    frame: FrameType | None = sys._getframe() if _imp.lock_held() else None
    while frame is not None:
        code, frame = frame.f_code, frame.f_back
        if code.co_name in _HOLD_THE_IMPORT_LOCK and "importlib._bootstrap" in code.co_filename:
            return True
    return False


def _after_fork() -> None:
    _callers.intersection_update([weakref.ref(this_thread.caller)])
    this_thread.caller.inside = False


_fork.in_child(_after_fork)
