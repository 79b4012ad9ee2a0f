"""What can go wrong, and how warnings reach the program."""

from __future__ import annotations

import os
import sys
import warnings
from collections import deque
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep


class BadClockWarning(RuntimeWarning):
    """A device's clock disagreed with the host's. Given once per device."""


class UntimedWorkWarning(RuntimeWarning):
    """The device stayed busy after a span's end, so the reading misses some work."""


class DeviceUnavailableError(RuntimeError):
    """A device was asked for and no adapter can provide it."""


class UnknownDeviceError(DeviceUnavailableError, ValueError):
    """No adapter knows the device's name at all."""


class UnknownObjectError(DeviceUnavailableError, TypeError):
    """No adapter recognises the object given as a device."""


# A filter can turn a warning into an exception, so warnings wait here until no lock is held
# and no other exception is passing.
queued_warnings: deque[Warning] = deque()


def give_warnings() -> None:
    """Give the queued warnings, attributed to the nearest caller outside devtimer."""
    while queued_warnings:
        try:
            warning = queued_warnings.popleft()
        except IndexError:  # another thread took it
            return
        level = 1
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
            level, frame = level + 1, frame.f_back
        warnings.warn(warning, stacklevel=level)


def describe(error: BaseException) -> str:
    """An exception in one line, to quote as a cause."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
