"""`@profile`: it wraps a callable so that the result can stand wherever the original did."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeVar, cast

from .._clocks.routes import Options
from .._frameworks.torch import scripting
from .._pickling import pickled_as
from .._rows.call_sites import CallSite
from . import wrappers

F = TypeVar("F", bound=Callable[..., Any])

_MADE_BY_CONTEXTLIB: dict[int, Any] = {
    id(cast(Any, each)(print).__code__): each for each in (contextmanager, asynccontextmanager)
}


def decorate(
    function: F,
    device: object,
    name: str | None,
    options: Options | None,
    timer_class: type[wrappers.Timer] = wrappers.Timer,
) -> F:
    if isinstance(function, staticmethod | classmethod):
        return cast(
            F, type(function)(decorate(function.__func__, device, name, options, timer_class))
        )
    _refuse_unfit(function, device)
    if name is None or isinstance(name, CallSite):
        name = name_of(function)
    if remake := _MADE_BY_CONTEXTLIB.get(id(getattr(function, "__code__", None))):
        # A call only makes the context manager. The work is in the generator behind it.
        timed = remake(decorate(cast(Any, function).__wrapped__, device, name, options))
        return cast(
            F, MethodType(timed, function.__self__) if isinstance(function, MethodType) else timed
        )
    timer = timer_class(device, name, options)
    if isinstance(function, MethodType):  # Python knows how to copy and pickle a bound method
        return cast(F, MethodType(_wrap(function.__func__, timer), function.__self__))
    # A plain function will do if it is about to take the original's name, as a method's does.
    if isinstance(function, FunctionType) and (
        "." in function.__qualname__ or not _is_found_by_name(function)
    ):
        return cast(F, _wrap(function, timer))
    return cast(F, _TimedCallable(function, timer))


def _wrap(function: Callable[..., Any], timer: wrappers.Timer) -> Any:
    import inspect

    called = function if inspect.isroutine(function) else type(function).__call__
    kinds = (
        (inspect.isasyncgenfunction, wrappers.wrap_async_generator),
        (inspect.iscoroutinefunction, wrappers.wrap_coroutine),
        (inspect.isgeneratorfunction, wrappers.wrap_generator),
    )
    wrap = next((w for is_kind, w in kinds if is_kind(function) or is_kind(called)), None)
    wrapper = (wrap or wrappers.wrap_function)(function, timer)
    if isinstance(function, FunctionType):
        wrapper = scripting.in_the_scope_of(function, wrapper, scriptable=wrap is None)
        wrapper.__code__ = _placed_at(function.__code__, wrapper.__code__)
    # Dynamo limits the recompiles of each code object, so wrappers must not share one.
    wrapper.__code__ = wrapper.__code__.replace(co_name=f"timed_{name_of(function)}")
    return functools.update_wrapper(wrapper, function)


def _placed_at(original: CodeType, code: CodeType) -> CodeType:
    """The wrapper's code, with all its instructions on the original's first line.

    joblib.Memory reads a function's source from that place, to learn when its cache is stale.
    """
    size = len(code.co_code) // 2
    if sys.version_info >= (3, 11):  # "the same line, and no columns", for 8 instructions each
        lines = b"".join(bytes((0xE7 + min(8, size - at), 0)) for at in range(0, size, 8))
    else:
        lines = b"\x02\x00" * size
    return code.replace(
        co_filename=original.co_filename, co_firstlineno=original.co_firstlineno, co_linetable=lines
    )


def _is_found_by_name(function: object) -> bool:
    """Whether pickle, which saves a function as its name, would find it under that name."""
    found: object = sys.modules.get(getattr(function, "__module__", None) or "")
    for part in getattr(function, "__qualname__", "?").split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found is function


class _TimedCallable(functools.partial[Any]):
    """The wrapper of an object, or of a function that already has a name in its module.

    A plain function in its place would be pickled by a name that leads to something else. This is
    a `partial` so that `inspect` can tell whether it is a coroutine or a generator.
    """

    def __new__(cls, function: Callable[..., Any], timer: wrappers.Timer) -> _TimedCallable:
        wrapper = _wrap(function, timer)
        self = super().__new__(cls, wrapper)
        is_function = isinstance(function, FunctionType)
        functools.update_wrapper(self, function, updated=("__dict__",) if is_function else ())
        vars(self).update(_devtimer_wrapper=wrapper, _devtimer_timer=timer)
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """It passes for a function with torch.fx, and with a program's `inspect.isfunction`.

        Everything else gets the real class, without which Dynamo cannot compile it.
        """
        passes = scripting.is_to_see_a_function(sys._getframe(1))
        is_function = isinstance(vars(self).get("__wrapped__"), FunctionType)
        return FunctionType if is_function and passes else _TimedCallable

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._devtimer_wrapper(*args, **kwargs)  # torch 2.1 cannot trace partial's own

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["__wrapped__"], name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return MethodType(self, instance) if binds else self

    def __prepare_scriptable__(self) -> Any:
        return self.__wrapped__

    def __copy__(self) -> _TimedCallable:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> _TimedCallable:
        import copy

        return _TimedCallable(copy.deepcopy(self.__wrapped__, memo), self._devtimer_timer)

    def __reduce__(self) -> Any:
        if _is_found_by_name(self):
            return self.__qualname__
        return pickled_as(self.__wrapped__)

    def __repr__(self) -> str:
        return f"<timed {self.__wrapped__!r}>"


def name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def _refuse_unfit(function: object, device: object) -> None:
    if callable(device):
        raise TypeError("write @devtimer.timed() with parentheses, or @devtimer.profile")
    if isinstance(function, type):
        raise TypeError(f"{function.__name__} is a class; decorate the methods to be timed instead")
    scripting.refuse_a_model(function)
    if not callable(function):
        kind = type(function).__name__
        if hasattr(type(function), "__get__"):
            raise TypeError(f"put the devtimer decorator below @{kind}, not above it")
        raise TypeError(f"only a function can be decorated, not a {kind}")
