"""Work that keeps a CuPy stream busy for a bounded time."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

from .._errors import pass_on_if_from_signal_handler

_SPIN = """extern "C" __global__ void devtimer_hold(long long cycles) {
    const long long began = clock64();
    while (clock64() - began < cycles) {}
}"""
_FILLS = 250  # in one graph; a fill takes about 2 µs


def holder(stream: Any) -> Callable[[float], object]:
    """Call this, and what it returns, on the stream's device."""
    try:
        return _spinning(stream)
    except Exception as error:  # CuPy can be installed without its compiler
        pass_on_if_from_signal_handler(error)
        return _replaying(stream)


def _spinning(stream: Any) -> Callable[[float], object]:
    cupy = sys.modules["cupy"]
    kernel = cupy.RawKernel(_SPIN, "devtimer_hold")

    def hold(seconds: float) -> None:
        with stream:
            kernel((1,), (1,), (cupy.int64(seconds * 1e9),))

    hold(0.0)
    return hold


def _replaying(stream: Any) -> Callable[[float], object]:
    """A graph of small fills takes far longer to run than to launch."""
    cuda = sys.modules["cupy"].cuda
    word = cuda.MemoryPointer(cuda.Memory(4), 0)  # in the pool, it would pass for the program's
    with cuda.Stream(non_blocking=True) as recorder:
        recorder.begin_capture()
        for _ in range(_FILLS):
            word.memset_async(0, 4, recorder)
        graph = recorder.end_capture()

    def hold(seconds: float, _kept: object = word) -> None:
        for _ in range(math.ceil(seconds / (_FILLS * 2e-6))):
            graph.launch(stream)

    return hold
