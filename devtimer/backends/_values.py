"""Reading one number from a framework's array, without waiting for its device."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

_FIX = "pass a Python number, such as one that the loader computes on the host"


class Later:
    """A number that is on its way to the host."""

    __slots__ = ("is_ready", "read")

    def __init__(self, is_ready: Callable[[], object], read: Callable[[], float]) -> None:
        self.is_ready, self.read = is_ready, read


def is_on_host(value: Any) -> bool:
    """Whether reading the value cannot wait for anything."""
    if _is(value, "torch", "Tensor"):
        return bool(value.device.type == "cpu")
    import numbers

    return isinstance(value, numbers.Real) or _is(value, "numpy", "ndarray", "generic")


def check_is_one_number(name: str, value: Any) -> None:
    if not (is_on_host(value) or _reader(value)):
        raise TypeError(
            f"count({name}=...) cannot read a {type(value).__name__} without waiting; {_FIX}"
        )
    if any(length != 1 for length in getattr(value, "shape", ())):
        raise ValueError(f"count({name}=...) takes one number, not an array; pass its .sum()")


def send_to_host(value: Any) -> Later | None:
    """Queue a copy of a device's value. None while a graph is being captured or traced."""
    reader = _reader(value)
    return reader(value) if reader else None


def _is(value: object, module: str, *classes: str) -> bool:
    return isinstance(value, tuple(getattr(sys.modules.get(module), c, ()) for c in classes))


def _reader(value: Any) -> Callable[[Any], Later | None] | None:
    if _is(value, "torch", "Tensor"):
        runtime = getattr(sys.modules["torch"], value.device.type, None)
        return _from_torch if hasattr(runtime, "Event") else None
    if _is(value, "cupy", "ndarray"):
        return _from_cupy
    return _from_jax if _is(value, "jax", "Array") else None


def _from_torch(value: Any) -> Later | None:
    runtime = getattr(sys.modules["torch"], value.device.type)
    is_capturing = getattr(runtime, "is_current_stream_capturing", bool)
    if is_capturing():
        return None
    copy, copied = value.detach().to("cpu", non_blocking=True), runtime.Event()
    streams = [runtime.current_stream(value.device)] if hasattr(runtime, "current_stream") else []
    copied.record(*streams)
    return Later(lambda: not is_capturing() and copied.query(), copy.item)


def _from_cupy(value: Any) -> Later | None:
    cuda, numpy = sys.modules["cupy"].cuda, sys.modules["numpy"]

    def is_capturing() -> bool:
        stream = cuda.get_current_stream()
        return bool(stream.ptr and not cuda.runtime.is_hip and stream.is_capturing())

    with value.device:
        if is_capturing():
            return None
        pinned, stream = cuda.alloc_pinned_memory(value.nbytes), cuda.get_current_stream()
        value.data.copy_to_host_async(pinned.ptr, value.nbytes, stream)
        copied = stream.record()
    copy = numpy.frombuffer(pinned, value.dtype, 1)
    return Later(lambda: not is_capturing() and copied.done, copy.item)


def _from_jax(value: Any) -> Later | None:
    if isinstance(value, sys.modules["jax"].core.Tracer):
        return None
    value.copy_to_host_async()
    return Later(value.is_ready, value.item)
