"""Which threads are inside devtimer's calls to a runtime.

A thread enters `inside` and only then reads `_settings.enabled`, so `disable` can clear the
switch and wait for the others to leave. A thread that finds itself already inside is a signal
handler or a finaliser that interrupted devtimer, and must leave the markers alone.
"""

from __future__ import annotations

import _imp
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident
from types import FrameType

from .. import _settings

inside: dict[int, bool] = {}

_HOLD_THE_IMPORT_LOCK = ("_get_module_lock", "cb", "_find_spec")


@contextmanager
def runtime_access() -> Iterator[bool]:
    """Yield whether the runtime may be called. Spans do the same inline, for speed."""
    thread = get_ident()
    if thread in inside:
        yield False
        return
    try:
        inside[thread] = True
        yield _settings.enabled
    finally:
        inside.pop(thread, None)


def wait_for_other_threads() -> None:
    thread = get_ident()
    while any(other != thread for other in list(inside)):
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
