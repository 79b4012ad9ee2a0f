"""`timed`: which kind of span a block gets."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

from .. import _settings
from .._clocks.reading import Verdict
from .call_sites import call_site
from .span import _NEW, _OFF, _OFF_DONE, F, Span

_modules = sys.modules


class OffSpan(Span):
    """Made while timing is off. Its methods' small frames are what makes it cheap."""

    __slots__ = ()

    def __enter__(self) -> Span:
        if self._state or _settings.enabled:
            return Span.__enter__(self)
        self._state = _OFF
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if self._state == _OFF:
            self._state = _OFF_DONE
        else:
            Span.__exit__(self, kind, error, traceback)


new_span: Callable[[], Span] = Span  # another while timing is off or anything listens


class InertSpan(Span):
    """What `timed` gives while torch.compile traces. It touches no state but its own."""

    __slots__ = ("__dict__",)
    _state = _OFF_DONE
    _request = (None, None, None, None, False)

    # Constants, because Dynamo would otherwise trace the code behind the properties.
    elapsed = elapsed_ms = device_elapsed = host_elapsed = math.nan
    verdict = Verdict.SKIPPED
    source = "none"
    reason = "torch.compile was tracing it."

    def __enter__(self) -> Span:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        return None

    def __call__(self, function: F) -> F:
        return function

    def _discard(self) -> None:
        return None


def _whole_compiler() -> Any:
    """torch.compiler, if it has the two parts of `is_compiling`, which are quicker to ask."""
    compiler = _modules.get("torch.compiler")
    whole = hasattr(compiler, "is_dynamo_compiling") and hasattr(compiler, "_is_compiling_flag")
    return compiler if whole else None


_compiler = _whole_compiler()


def is_compiling() -> bool:
    """Whether torch.compile is tracing the caller. Call it only if torch is in sys.modules."""
    global _compiler
    compiler = _compiler
    if compiler is None:
        compiler = _whole_compiler()
        if "torch._dynamo" not in _modules:  # later, a change to it could cause a recompile
            _compiler = compiler
    if compiler is not None:
        return compiler.is_dynamo_compiling() or compiler._is_compiling_flag  # type: ignore[no-any-return]
    torch = _modules["torch"]
    if hasattr(torch, "compiler") and hasattr(torch.compiler, "is_compiling"):
        return torch.compiler.is_compiling()  # type: ignore[no-any-return]
    # Before torch 2.3, whose Dynamo could not trace an except clause for this.
    return getattr(getattr(torch, "_utils", None), "is_compiling", bool)()


def timed(
    device: object = None,
    name: str | None = None,
    *,
    stream: object = None,
    backend: str | None = None,
    drain: bool = False,
) -> Span:
    """Time a block, or each call of a function, on a device, without waiting for it.

    Args:
        device: A string such as "cuda", "xpu:1", "dpctl" or "cpu", or a device, stream, queue or
            array. By default, the accelerator that the program has initialised, else "cpu".
        name: The name in reports. By default the call site, or a function's qualified name.
        stream: The stream to time. By default the device's current stream at entry.
        backend: The adapter to use, where several serve the device.
        drain: Wait for the whole device at both ends, and warn of work on other streams.
    """
    if _compiler is not None:
        if _compiler.is_dynamo_compiling() or _compiler._is_compiling_flag:
            return InertSpan()
    elif "torch" in _modules and is_compiling():
        return InertSpan()
    if name is None and _settings.enabled:
        name = call_site(2)
    span = new_span()
    span._request = (device, name, stream, backend, drain)
    span._state = _NEW
    return span
