"""A wrapper for each kind of callable, with a span per call."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, TypeVar, cast, overload

from .. import _settings
from .._clocks import gate
from ..backends import _selection
from . import entry
from .call_sites import CallSite
from .entry import InertSpan, is_compiling
from .generators import Run
from .span import _NEW, Request, Span

F = TypeVar("F", bound=Callable[..., Any])
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_modules = sys.modules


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
) -> Callable[[F], F]: ...
def profile(
    device: Any = None,
    name: str | None = None,
    *,
    stream: object = None,
    backend: str | None = None,
    drain: bool = False,
) -> Any:
    """Time each call of a function: `@profile`, or `@profile("cuda", name="step")`.

    The arguments are those of `timed`. With no device, an array among the call's arguments
    decides it. A coroutine is timed to its end, a generator only while it runs.
    """
    if callable(device) or isinstance(device, classmethod | property):
        return decorate(cast(Any, device), (None, name, stream, backend, drain))
    return functools.partial(decorate, request=(device, name, stream, backend, drain))


def decorate(function: F, request: Request) -> F:
    import inspect

    device, name, *options = request
    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(decorate(function.__func__, request)))
    _refuse_unfit(function, device)
    if name is None or isinstance(name, CallSite):
        name = name_of(function)
    request = cast(Request, (device, name, *options))
    called = function if inspect.isroutine(function) else type(function).__call__
    kinds = (
        (inspect.isasyncgenfunction, _wrap_async_generator),
        (inspect.iscoroutinefunction, _wrap_coroutine),
        (inspect.isgeneratorfunction, _wrap_generator),
    )
    wrap = next((w for is_kind, w in kinds if is_kind(function) or is_kind(called)), _wrap_function)
    wrapper = wrap(function, request)
    # Dynamo limits recompiles for each code object, so wrappers must not share one.
    wrapper.__code__ = wrapper.__code__.replace(co_name=f"timed_{name_of(function)}")
    return cast(F, functools.update_wrapper(wrapper, function))


def name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def _refuse_unfit(function: object, device: object) -> None:
    if callable(device):
        raise TypeError("write @devtimer.timed() with parentheses, or @devtimer.profile")
    if isinstance(function, type):
        raise TypeError(f"{function.__name__} is a class; decorate the methods to be timed instead")
    torch = _modules.get("torch")
    if torch and isinstance(function, torch.nn.Module):
        raise TypeError(
            "a wrapper would hide this nn.Module's parameters and methods; decorate its forward "
            "method, call it inside `with devtimer.timed():`, or use devtimer.watch(model)"
        )
    if isinstance(function, property):
        raise TypeError("put the devtimer decorator below @property, not above it")
    if not callable(function):
        raise TypeError(f"only a function can be decorated, not a {type(function).__name__}")


def _for_call(request: Request, args: Arguments, kwargs: Keywords) -> Request:
    """The request, with the device of an array among the arguments if it names none."""
    device, name, stream, backend, drain = request
    if device is not None or stream is not None or not (args or kwargs):
        return request
    caller = gate.this_thread.caller
    if caller.inside or gate.interrupted_an_import():
        return request
    try:
        caller.inside = True
        if _settings.enabled:
            device = _selection.among((*args, *kwargs.values()) if kwargs else args, backend)
    finally:
        caller.inside = False
    return (device, name, None, backend, drain)


def span_for_call(request: Request, args: Arguments, kwargs: Keywords) -> Span:
    span = entry.new_span()
    span._request = _for_call(request, args, kwargs)
    span._state = _NEW
    return span


def _wrap_function(function: Callable[..., Any], request: Request) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if ("torch" in _modules and is_compiling()) or not _settings.enabled:
            return function(*args, **kwargs)
        with span_for_call(request, args, kwargs) as span:
            return span._await(function(*args, **kwargs))

    return wrapper


def _wrap_coroutine(function: Callable[..., Any], request: Request) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        tracing = "torch" in _modules and is_compiling()
        with InertSpan() if tracing else span_for_call(request, args, kwargs) as span:
            return span._await(await function(*args, **kwargs))

    return wrapper


def _wrap_generator(function: Callable[..., Any], request: Request) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        if "torch" in _modules and is_compiling():
            return (yield from generator)
        run = Run(_for_call(request, args, kwargs))
        del args, kwargs  # the generator alone decides how long they live
        try:
            return (yield from _resumptions(generator, run))
        finally:
            run.close()

    return wrapper


def _resumptions(generator: Generator[Any, Any, Any], run: Run) -> Generator[Any, Any, Any]:
    resume: Callable[[Any], Any] = generator.send
    # A list, so that no item is kept alive here while the other side has it.
    passing: list[Any] = [None]
    while True:
        with run:
            try:
                passing.append(resume(passing.pop()))
            except StopIteration as stop:
                return stop.value
        try:
            passing.append((yield passing.pop()))
            resume = generator.send
        except BaseException as error:
            passing.append(error)
            resume = generator.throw


def _wrap_async_generator(function: Callable[..., Any], request: Request) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        tracing = "torch" in _modules and is_compiling()
        run = None if tracing else Run(_for_call(request, args, kwargs))
        resume = generator.asend
        passing: list[Any] = [None]
        try:
            while True:
                with run or InertSpan():
                    try:
                        passing.append(await resume(passing.pop()))
                    except StopAsyncIteration:
                        return
                try:
                    passing.append((yield passing.pop()))
                    resume = generator.asend
                except BaseException as error:
                    passing.append(error)
                    resume = generator.athrow
        finally:
            if run:
                run.close()

    return wrapper
