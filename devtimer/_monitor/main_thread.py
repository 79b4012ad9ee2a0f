"""Whether the main thread is running Python code at all.

A stack cannot tell one long call from a loop over that call, and nor can the use of the processor,
since MPI and CUDA spin while they wait. But Python runs a *pending call* as soon as its main thread
is back in Python code. The call here is to a C function, so no code of devtimer's runs there.
"""

from __future__ import annotations

import ctypes
import os

# A pending call may be run at any later time, so this lives for good. Its first byte is set while
# the call is pending, and `sigemptyset` clears it.
_flag = ctypes.create_string_buffer(256)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_flag))
_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
_CLEAR = ctypes.cast(ctypes.CDLL(None).sigemptyset, ctypes.c_void_p) if os.name == "posix" else None


def has_run_python() -> bool | None:
    """Whether it has since this was last asked. None if that cannot be known."""
    if _CLEAR is None:
        return None
    if _flag.raw[0]:
        return False
    _flag.value = b"?"
    if _add_pending_call(_CLEAR, _flag):  # Python's queue is full
        _flag.value = b""
        return None
    return True
