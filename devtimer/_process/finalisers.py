"""Whether the caller is a finaliser that the garbage collector is running."""

from __future__ import annotations

import gc
import threading
from functools import partial
from types import SimpleNamespace


class _WhileCollecting(set[str]):
    """A set that has members only during a collection, in any thread."""

    start = property(fset=set.update)
    stop = property(fset=set.difference_update)


class Finalisers:
    """The collector calls each callback with "start" or "stop" and a new dict about its work.

    The callbacks here are `setattr` on three objects, and run no Python code. A callback written
    in Python could be interrupted by Ctrl-C, and the collector would swallow that interrupt.
    """

    def __init__(self) -> None:
        self.collecting = _WhileCollecting()
        self._latest = SimpleNamespace(start=None)
        self._latest_here = threading.local()
        for target in self._latest, self._latest_here, self.collecting:
            gc.callbacks.append(partial(setattr, target))

    def running_here(self) -> bool:
        return bool(self.collecting) and (
            getattr(self._latest_here, "start", self) is self._latest.start
        )
