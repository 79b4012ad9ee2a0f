"""The warnings and errors that devtimer gives."""

from __future__ import annotations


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


def describe(error: BaseException) -> str:
    """An exception in one line, to quote as a cause."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
