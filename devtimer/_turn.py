"""Letting one thread at a time do a job, in a way that no interrupt can leave stuck."""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from time import monotonic, sleep

_HOLDER = "holder"


class Turn:
    def __init__(self) -> None:
        self.taken: dict[str, int] = {}  # it is empty while nobody has the turn

    def is_mine(self) -> bool:
        return self.taken.get(_HOLDER) == get_ident()

    def run(self, action: Callable[[], object], patience: float = 0.0) -> None:
        """Skip `action` if another thread keeps the turn for `patience` seconds.

        It is skipped too if the caller has the turn already, as a signal handler may find.
        """
        if self.is_mine():
            return
        me, deadline = get_ident(), monotonic() + patience
        try:
            while self.taken.setdefault(_HOLDER, me) != me:
                if monotonic() >= deadline:
                    return
                sleep(1e-4)
            action()
            del self.taken[_HOLDER]
        except BaseException:
            if self.is_mine():
                del self.taken[_HOLDER]
            raise
