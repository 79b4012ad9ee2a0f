"""How warnings and log messages reach the program."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections import deque
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep


class Notices:
    """Warnings and log messages that wait for a safe moment.

    Giving one runs the program's own filters and handlers, which may raise or take locks. So a
    notice waits here until devtimer holds no lock and no other exception is passing.
    """

    __slots__ = ("waiting",)

    def __init__(self) -> None:
        self.waiting: deque[Warning | str] = deque()

    def warn(self, warning: Warning) -> None:
        self.waiting.append(warning)

    def log(self, message: str) -> None:
        self.waiting.append(message)

    def give(self) -> None:
        """Give what is waiting. A warning is attributed to the nearest caller outside devtimer."""
        while self.waiting:
            try:
                notice = self.waiting.popleft()
            except IndexError:  # another thread took it
                return
            if isinstance(notice, str):
                log_now("ERROR", notice)
            else:
                warnings.warn(notice, stacklevel=_first_level_outside())


def _first_level_outside() -> int:
    level = 1
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level


def log_now(level: str, message: str, with_traceback: bool = False) -> None:
    """Write to the "devtimer" logger. A failure to log must not end the job."""
    with contextlib.suppress(Exception):
        import logging

        logger = logging.getLogger("devtimer")
        logger.log(getattr(logging, level), "%s", message, exc_info=with_traceback)
