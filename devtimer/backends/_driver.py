"""Calls to CUDA's or HIP's own library, for the monitor's thread.

A driver may block a query or a record while another thread copies, or waits for room in a queue.
The frameworks keep the GIL in those calls, which would stop the whole process. ctypes drops it.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

_LIBRARIES = ("libcuda.so.1", *(f"libamdhip64.so{version}" for version in ("", ".5", ".6", ".7")))
_NOT_READY = 600


def loaded_functions(name: str, prefixes: tuple[str, ...] = ("cuda", "hip", "cu")) -> Iterator[Any]:
    """Such as `cuEventQuery` for "EventQuery", from the libraries that the program has loaded."""
    import ctypes

    for file in _LIBRARIES if hasattr(os, "RTLD_NOLOAD") else ("nvcuda.dll",):
        with contextlib.suppress(OSError):
            library = ctypes.CDLL(file, getattr(os, "RTLD_NOLOAD", 0))
            yield from filter(None, (getattr(library, each + name, None) for each in prefixes))


@functools.cache
def _function(name: str, handles: int, is_hip: bool) -> Any:
    import ctypes

    function = next(loaded_functions(name, ("hip",) if is_hip else ("cuda", "cu")), None)
    if function is not None:
        function.argtypes = [ctypes.c_void_p] * handles
    return function


def call(name: str, is_hip: bool, *handles: int, otherwise: Callable[[], object]) -> bool:
    """False if the answer is "not ready".

    `otherwise` is the framework's own call. It gives the thread a context if it had none, and
    raises any other error in the framework's words.
    """
    function = _function(name, len(handles), is_hip)
    status = function(*handles) if function else None
    return not status if status in (0, _NOT_READY) else bool(otherwise())
