"""Holding a lock so that neither a stuck thread nor an interrupt can leave anyone waiting."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def holding(lock: threading.RLock, patience: float, action: Callable[[], T]) -> T | None:
    """Run `action` under the lock. Return None if the lock is not free within `patience` seconds.

    The release is inside the `try`, so an interrupt at any line still lets go of the lock.
    """
    try:
        result = None
        if lock.acquire(True, patience):
            result = action()
            lock.release()
    except BaseException:
        release_if_held(lock)
        raise
    return result


def release_if_held(lock: threading.RLock) -> None:
    with contextlib.suppress(RuntimeError):  # this thread does not hold it
        lock.release()
