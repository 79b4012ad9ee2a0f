"""A signal's handler as the C library sees it, which the `signal` module does not show."""

from __future__ import annotations

import ctypes
import signal

_libc = ctypes.PyDLL(None)

get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)
ALARM = ctypes.cast(_libc.alarm, ctypes.c_void_p).value

# On Linux and macOS, a `struct sigaction` begins with the handler and then the mask.
_MASK_AT = ctypes.sizeof(ctypes.c_void_p)
_LINUX_FLAGS_AT = _MASK_AT + 128


def _read_action(number: int) -> ctypes.Array[ctypes.c_char]:
    action = ctypes.create_string_buffer(256)
    _libc.sigaction(number, None, action)
    return action


def fingerprint(number: int) -> bytes:
    """The signal's handler, mask and flags. The rest of the structure can be garbage."""
    action = _read_action(number).raw
    return action[: _MASK_AT + 8] + action[_LINUX_FLAGS_AT : _LINUX_FLAGS_AT + 4]


def change_fingerprint(number: int) -> None:
    """Block one more, harmless, signal while the handler runs."""
    action = _read_action(number)
    _libc.sigaddset(ctypes.byref(action, _MASK_AT), signal.SIGWINCH)
    _libc.sigaction(number, action, None)
