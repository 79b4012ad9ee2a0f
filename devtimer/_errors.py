"""The warnings and errors that devtimer gives."""

from __future__ import annotations

from _signal import NSIG, getsignal  # type: ignore[import-not-found]
from itertools import pairwise
from types import FrameType

_HAS_STAR_ARGS = 0x04  # `inspect.CO_VARARGS`; that module is slow to import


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


def is_from_signal_handler(error: BaseException) -> bool:
    """Whether a signal handler raised the error, such as a time-out that the program set itself.

    Such an error can surface inside any call to a runtime, and must reach the program. A handler
    is known by its code, or by its arguments: a signal's number and the frame that it interrupted.
    """
    outer, handlers = error.__traceback__, _code_of_handlers()
    while outer is not None and (inner := outer.tb_next) is not None:
        if any(inner.tb_frame.f_code is code for code in handlers):
            return True
        for number, frame in pairwise(_arguments_of(inner.tb_frame)):
            if isinstance(number, int) and frame is outer.tb_frame:
                return True
        outer = inner
    return False


def _arguments_of(frame: FrameType) -> list[object]:
    code, values = frame.f_code, frame.f_locals
    arguments = [values.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & _HAS_STAR_ARGS:
        rest = values.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += rest if type(rest) is tuple else ()
    return arguments


def _code_of_handlers() -> list[object]:
    found = []
    for installed in filter(callable, map(getsignal, range(1, NSIG))):
        handler = getattr(installed, "__wrapped__", installed)  # devtimer may stand in for it
        handler = getattr(handler, "func", handler)  # it may be a functools.partial
        found += [getattr(each, "__code__", None) for each in (handler, type(handler).__call__)]
    return found


def pass_on_if_from_signal_handler(error: BaseException) -> None:
    """Call this first wherever any error is caught so that it does not reach the program."""
    if is_from_signal_handler(error):
        raise error
