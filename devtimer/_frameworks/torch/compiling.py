"""Whether torch.compile or torch.export is tracing the caller.

Dynamo traces these functions too, and recompiles if anything that they read changes later.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

modules = sys.modules


def quick_compiler() -> Any:
    """torch.compiler, if it has the two parts of its `is_compiling`, which are quicker to ask."""
    compiler = modules.get("torch.compiler")
    whole = hasattr(compiler, "is_dynamo_compiling") and hasattr(compiler, "_is_compiling_flag")
    return compiler if whole else None


class _Known:
    __slots__ = ("compiler",)

    def __init__(self) -> None:
        self.compiler = quick_compiler()


known = _Known()  # `timed` asks its compiler directly, to save a call


def is_compiling() -> bool:
    compiler = known.compiler
    if compiler is None:
        if "torch" not in modules:
            return False
        compiler = quick_compiler()
        if "torch._dynamo" not in modules:  # later, a change to it could cause a recompile
            known.compiler = compiler
    if compiler is not None:
        return bool(
            compiler.is_dynamo_compiling() or (compiler._is_compiling_flag and traces_here())
        )
    torch = modules["torch"]
    if hasattr(torch, "compiler") and hasattr(torch.compiler, "is_compiling"):
        return torch.compiler.is_compiling()  # type: ignore[no-any-return]
    # This is for torch before 2.3, whose Dynamo could not trace an except clause here.
    return getattr(getattr(torch, "_utils", None), "is_compiling", bool)()


def is_dynamo_tracing() -> bool:
    """Whether the caller is being read by Dynamo, as opposed to being run while torch compiles."""
    compiler = known.compiler or quick_compiler()
    return bool(compiler.is_dynamo_compiling()) if compiler is not None else is_compiling()


def traces_here() -> bool:
    """torch's flag is one for the whole process. Its tracing contexts belong to one thread."""
    try:
        guards, native = modules["torch._guards"], modules["torch"]._C
        return bool(
            guards.TracingContext.try_get()
            or guards.CompileContext.try_get()
            or native._get_dispatch_mode(native._TorchDispatchModeKey.FAKE)
        )
    except (AttributeError, KeyError):  # a missed span does less harm than one in a traced graph
        return True


def outside_dynamo(action: Callable[[], T]) -> T:
    """After a graph break Dynamo tries to compile whatever is called, and can fail on our code."""
    disable = getattr(modules.get("torch._dynamo"), "disable", None)
    result: T = action() if disable is None else _disabled_caller(disable)(action)
    return result


@functools.cache
def _disabled_caller(disable: Any) -> Any:
    return disable(lambda action: action())


def compiled_graphs() -> int:
    counters = getattr(modules.get("torch._dynamo.utils"), "counters", None)
    return int(counters.get("stats", {}).get("unique_graphs", 0)) if counters else 0
