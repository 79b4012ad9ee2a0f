"""Spans as named ranges in the vendors' profilers."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module

from .._errors import describe
from .._frameworks.torch import ranges as torch_ranges
from .._text import printable

Opener = Callable[[str], Callable[[], object]]  # opens a range, and returns what closes it


def _stacked(push: Callable[[str], object], pop: Callable[[], object]) -> Opener:
    def open_range(name: str) -> Callable[[], object]:
        push(name)
        return pop

    return open_range


def _nvtx() -> Opener:
    if "cupy" in sys.modules:
        nvtx = import_module("cupy.cuda.nvtx")
        return _stacked(nvtx.RangePush, nvtx.RangePop)
    return _stacked(*torch_ranges.nvtx())


_KINDS = {
    "record_function": (torch_ranges.record_function, "torch"),
    "nvtx": (_nvtx, "a GPU build of torch, or CuPy imported first"),
    "itt": (lambda: _stacked(*torch_ranges.itt()), "a torch built with ITT"),
}


def _opener(kind: str) -> Opener:
    make, needs = _KINDS[kind]
    try:
        open_range = make()
        open_range("devtimer")()  # torch has stubs that raise only when they are called
    except Exception as error:
        raise ValueError(f"annotate={kind!r} needs {needs} ({describe(error)})") from error
    return open_range


class Ranges:
    def __init__(self) -> None:
        self._openers: dict[str, Opener] = {}

    def prepare(self, kind: str) -> None:
        """Raises ValueError if this kind of range cannot be emitted."""
        self._openers[kind] = _opener(kind)

    def open(self, kind: str, name: object) -> Callable[[], object]:
        if kind not in self._openers:
            self.prepare(kind)
        return self._openers[kind](printable(str(name)))
