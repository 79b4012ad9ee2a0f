"""Spans as named ranges in the vendors' profilers."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from importlib import import_module

from .._errors import describe

Opener = Callable[[str], Callable[[], object]]  # opens a range, and returns what closes it


def _stacked(push: Callable[[str], object], pop: Callable[[], object]) -> Opener:
    def open_range(name: str) -> Callable[[], object]:
        push(name)
        return pop

    return open_range


def _record_function() -> Opener:
    record_function = import_module("torch.profiler").record_function

    def open_range(name: str) -> Callable[[], object]:
        scope = record_function(name)
        scope.__enter__()
        return functools.partial(scope.__exit__, None, None, None)

    return open_range


def _nvtx() -> Opener:
    if "cupy" in sys.modules:
        nvtx = import_module("cupy.cuda.nvtx")
        return _stacked(nvtx.RangePush, nvtx.RangePop)
    nvtx = import_module("torch.cuda.nvtx")
    return _stacked(nvtx.range_push, nvtx.range_pop)


def _itt() -> Opener:
    itt = import_module("torch.profiler.itt")
    return _stacked(itt.range_push, itt.range_pop)


_KINDS = {
    "record_function": (_record_function, "torch"),
    "nvtx": (_nvtx, "a GPU build of torch, or CuPy imported first"),
    "itt": (_itt, "a torch built with ITT"),
}


def opener(kind: str) -> Opener:
    make, needs = _KINDS[kind]
    try:
        open_range = make()
        open_range("devtimer")()  # torch has stubs that raise only when they are called
    except Exception as error:
        raise ValueError(f"annotate={kind!r} needs {needs} ({describe(error)})") from error
    return open_range
