"""torch's ways to emit a named range for a vendor's profiler."""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib import import_module

PushAndPop = tuple[Callable[[str], object], Callable[[], object]]


def record_function() -> Callable[[str], Callable[[], object]]:
    make_scope = import_module("torch.profiler").record_function

    def open_range(name: str) -> Callable[[], object]:
        scope = make_scope(name)
        scope.__enter__()
        return functools.partial(scope.__exit__, None, None, None)

    return open_range


def nvtx() -> PushAndPop:
    module = import_module("torch.cuda.nvtx")
    return module.range_push, module.range_pop


def itt() -> PushAndPop:
    module = import_module("torch.profiler.itt")
    return module.range_push, module.range_pop
