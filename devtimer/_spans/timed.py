"""`timed` and `profile`, and the classes of span that `timed` chooses from."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, TypeVar, overload

from .._clocks.routes import Options
from .._frameworks.torch.compiling import is_compiling, is_dynamo_tracing, known, traces_here
from .._process.state import state
from .._rows.row import Row
from .._verdict import Verdict
from .decorators import decorate
from .nesting import ENDED, OFF
from .observed import ObservedSpan, new_span
from .span import BaseSpan
from .unending import pinned_exit

F = TypeVar("F", bound=Callable[..., Any])

_modules = sys.modules
_new_tuple = tuple.__new__  # a named tuple's own constructor is written in Python


class Span(BaseSpan):
    """One timed block. Make it with `devtimer.timed`, and read it after the block."""

    __slots__ = ()

    def __call__(self, function: F) -> F:
        """Use it as a decorator: each call gets a span of its own."""
        decorated = decorate(function, self._device, self._name, self._options)
        if self._kind is None and not (self._device is None or type(self._device) is str):
            # An unused span lives until the collector runs, and would keep the user's tensor alive.
            self._device, self._kind, self._exit = None, OFF, ENDED
        return decorated

    def __copy__(self) -> Span:
        if self._kind is not None:
            return self
        kind = _Observed if isinstance(self, _Off) else type(self)
        copied: Span = new_span(self._device, self._name, self._options, kind)
        return copied

    def __deepcopy__(self, memo: object) -> Span:
        return self.__copy__()


class _Observed(ObservedSpan, Span):
    __slots__ = ()


class _Off(Span):
    """Made while timing is off. It is cheap because its methods have small frames."""

    __slots__ = ()

    def __enter__(self, above: Row | None = None) -> _Off:
        if self._kind is not None or state.settings.enabled:
            if self._kind is None:
                self._exit = pinned_exit(self)
            return Span.__enter__(self)
        self._kind = OFF
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if self._kind is OFF:
            self._exit = ENDED
        else:
            self._exit(kind, error, traceback)


class _Inert(Span):
    """What `timed` gives while torch.compile traces. It touches no state but its own."""

    __slots__ = ("__dict__",)
    _kind = OFF
    _device = _name = _options = None
    _exit = staticmethod(ENDED)

    # These are constants, because Dynamo would otherwise trace the code behind the properties.
    elapsed = elapsed_ms = device_elapsed = host_elapsed = math.nan
    verdict = Verdict.SKIPPED
    source = "none"
    reason = "torch.compile was tracing it."

    def __enter__(self, above: Row | None = None) -> _Inert:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        return None

    def __call__(self, function: F) -> F:
        """A module that torch imports while it compiles must still get its functions decorated."""
        return function if is_dynamo_tracing() else Span.__call__(self, function)


def _inert_span(device: object, name: str | None, options: Options) -> Span:
    span = _Inert()
    vars(span).update(_device=device, _name=name, _options=options)
    return span


# The last four arguments are meant to be passed by keyword. They are not declared so, because
# Python calls a function that has keyword-only arguments by a slower path.
def timed(
    device: object = None,
    name: str | None = None,
    stream: object = None,
    backend: str | None = None,
    drain: bool = False,
    peers: bool | None = None,
) -> Span:
    """Time a block, or each call of a function, on a device, without waiting for it.

    Args:
        device: A string such as "cuda", "xpu:1", "dpctl" or "cpu", or a device, stream, queue or
            array. By default, the accelerator that the program has initialised, else "cpu".
        name: The name in reports. By default the call site, or a function's qualified name.
        stream: The stream to time. By default the device's current stream at entry.
        backend: The adapter to use, where several serve the device.
        drain: Wait for the whole device at both ends, and warn of work on other streams.
        peers: Whether the block waits for other ranks. By default its name decides.
    """
    compiler = known.compiler
    if compiler is not None:  # this is `is_compiling`, spelt out to save a call
        if compiler.is_dynamo_compiling():
            return _Inert()
        if compiler._is_compiling_flag and traces_here():
            return _inert_span(device, name, Options(stream, backend, drain, peers))
    elif "torch" in _modules and is_compiling():
        if is_dynamo_tracing():
            return _Inert()
        return _inert_span(device, name, Options(stream, backend, drain, peers))
    # The rest is `new_span`, spelt out for the same reason.
    span: Span
    is_on = state.settings.enabled
    if stream is None and backend is None and not drain and peers is None:
        span = _Off() if not is_on else _Observed() if state.is_observed else Span()
        span._options = None
    else:
        is_observed = state.is_observed or peers is not None
        span = _Off() if not is_on else _Observed() if is_observed else Span()
        span._options = _new_tuple(Options, (stream, backend, drain, peers))
    span._device = device
    span._kind = None
    if not is_on:
        span._name = name
        return span
    span._name = state.call_sites.name(sys._getframe(1)) if name is None else name
    span._exit = span._leave
    return span


@overload
def profile(device: F, /) -> F: ...
@overload
def profile(
    device: object = None,
    name: str | None = None,
    *,
    stream: object = None,
    backend: str | None = None,
    drain: bool = False,
    peers: bool | None = None,
) -> Callable[[F], F]: ...
def profile(
    device: Any = None,
    name: str | None = None,
    *,
    stream: object = None,
    backend: str | None = None,
    drain: bool = False,
    peers: bool | None = None,
) -> Any:
    """Time each call of a function: `@profile`, or `@profile("cuda", name="step")`.

    The arguments are those of `timed`. With no device, an array among the call's arguments
    decides it. A coroutine is timed to its end, and a generator only while it runs.
    """
    plain = stream is None and backend is None and not drain and peers is None
    options = None if plain else Options(stream, backend, drain, peers)
    if callable(device) or hasattr(type(device), "__get__"):
        return decorate(device, None, name, options)
    return functools.partial(decorate, device=device, name=name, options=options)
