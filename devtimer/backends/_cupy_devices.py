"""Finding and reaching CuPy's devices, without starting one that the program does not use."""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
import threading
from collections.abc import Callable
from typing import Any

from ._in_use import Usage


def _pool_of(index: int) -> Any:
    """One device's share of the default memory pool, or None if it has none yet.

    The public way to it is to make the device current, which would start the device.
    """
    pool = sys.modules["cupy"].get_default_memory_pool()
    for member in gc.get_referents(pool):
        if isinstance(member, dict):  # CuPy 12 and 13
            return member.get(index)
        if isinstance(member, tuple | list):
            return member[index]
        if member is None:  # CuPy 14, before its first allocation
            return None
    raise AttributeError("CuPy's memory pool no longer keeps a pool for each device")


def _pooled_bytes(index: int) -> tuple[int, int]:
    pool = _pool_of(index)
    return (0, 0) if pool is None else (pool.used_bytes(), pool.total_bytes())


usage = Usage(_pooled_bytes)


@functools.cache
def _driver() -> Any:
    """CUDA's driver, whose question about contexts CuPy does not offer. None if there is none."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def started_devices() -> list[int]:
    """This leaves a driver that has not been initialised as it is, so the process can fork."""
    runtime = sys.modules["cupy"].cuda.runtime
    if runtime.is_hip:  # HIP has no contexts to ask about
        members = gc.get_referents(sys.modules["cupy"].get_default_memory_pool())
        if not any(isinstance(each, dict | tuple | list) and each for each in members):
            return []
        pools = {index: _pool_of(index) for index in range(runtime.getDeviceCount())}
        return [index for index, pool in pools.items() if pool and pool.total_bytes()]
    started: list[int] = []
    driver, flags, active, index = _driver(), ctypes.c_uint(), ctypes.c_int(), 0
    ask = driver and driver.cuDevicePrimaryCtxGetState
    while ask and not ask(index, ctypes.byref(flags), ctypes.byref(active)):  # fails past the last
        started += [index] * bool(active.value)
        index += 1
    return started


def thread_has_a_device() -> bool:
    """Whether the calling thread's current device has been started."""
    cupy = sys.modules["cupy"]
    if cupy.cuda.runtime.is_hip:
        return bool(cupy.cuda.runtime.getDevice() or cupy.get_default_memory_pool().total_bytes())
    return bool(cupy.cuda.driver.ctxGetCurrent()) or 0 in started_devices()


def call_on(index: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function with another device current, and leave the thread's device as it was.

    CUDA starts a device when a thread switches to it, and switching back counts. So if the thread's
    own device is unused, a new thread makes the call.
    """
    cuda = sys.modules["cupy"].cuda
    if thread_has_a_device() or sys.is_finalizing():  # by then, a new thread would never start
        with cuda.Device(index):
            return function(*arguments)
    results: list[Any] = []
    errors: list[Exception] = []

    def call() -> None:
        try:
            cuda.runtime.setDevice(index)
            results.append(function(*arguments))
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=call, name="devtimer-cupy", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # Python is exiting, and the last readings matter more than a context
        with cuda.Device(index):
            return function(*arguments)
    thread.join()
    if errors:
        raise errors.pop()
    return results[0]
