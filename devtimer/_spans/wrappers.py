"""A wrapper for each kind of function, which opens a span for each call.

A wrapper reaches devtimer only through its closure. cloudpickle can then send it to another
process, and it can be given the wrapped function's own globals, in which TorchScript looks up that
function's names. The closure's variables have long names so that they hide none of those.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from .._clocks.guard import interrupted_an_import
from .._clocks.routes import Options
from .._frameworks.torch.compiling import is_compiling
from .._frameworks.torch.scripting import is_a_device
from .._process.state import state
from .._verdict import Verdict
from .generators import GeneratorCall
from .nesting import ON_HOST, PAUSED
from .observed import new_span
from .span import BaseSpan

T = TypeVar("T")
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# How a pickled `Timer` is made again. Where devtimer is not installed, the function runs untimed.
# Pickles hold this text, so the names in it must stay.
_REVIVE = (
    "__import__('devtimer._spans.wrappers')._spans.wrappers.Timer(*request)"
    " if __import__('importlib.util').util.find_spec('devtimer')"
    " else __import__('types').SimpleNamespace(span=lambda *_: None, call=lambda *_: None)"
)


def await_result(span: BaseSpan, result: T) -> T:
    """Where there is no device clock, a function is not done until its result is."""
    if (lane := span._live_lane()) and not lane.backend.has_clock:
        try:
            state.guard.call(lambda: lane.await_result(span._reading, span._stream, result))
        except Exception as error:
            span._reading.lose(Verdict.SKIPPED, lane.device.failed(error))
    elif span._device is None and (span._kind is ON_HOST or span._kind is PAUSED):
        span._result = result  # the call may have been the first use of such a device
    return result


class Timer:
    """Makes the spans of one decorated function."""

    def __init__(self, device: object, name: str, options: tuple[Any, ...] | None) -> None:
        self._device, self._name = device, name
        self._options = Options(*options) if options else None
        self._guesses = device is None and not (self._options and self._options.stream is not None)

    def span(self, args: Arguments, kwargs: Keywords) -> BaseSpan | None:
        """The span for one call, or None if the call is not to be timed."""
        if state is None:  # Python is exiting, and has cleared this module's names
            return None
        if is_compiling() or not state.settings.enabled:
            return None
        device = self._guess(args, kwargs) if self._guesses and (args or kwargs) else self._device
        span: BaseSpan = new_span(device, self._name, self._options)
        return span

    def call(self, args: Arguments, kwargs: Keywords) -> _DrivenCall | None:
        """The same for a call of a generator."""
        if state is None or is_compiling():
            return None
        device = self._guess(args, kwargs, keep=True) if self._guesses else self._device
        return _DrivenCall(device, self._name, self._options)

    def _guess(self, args: Arguments, kwargs: Keywords, keep: bool = False) -> object:
        """The device of an array among the arguments, if there is one on an accelerator."""
        caller, backend = state.this_thread.caller, self._options and self._options.backend
        if caller.inside or interrupted_an_import():
            return None
        try:
            caller.inside = True
            arguments = (*args, *kwargs.values()) if kwargs else args
            device = state.routes.device_among(arguments, backend, keep)
            caller.inside = False
        except BaseException:
            caller.inside = False
            raise
        return device

    finish = staticmethod(await_result)

    def __reduce__(self) -> tuple[Any, ...]:
        """A stream or a queue means nothing in another process, so only a device's name is kept."""
        device, options = self._device, self._options
        if not is_a_device(device):
            device = "".join(device) if isinstance(device, str) else None
        request = (device, str(self._name), options and (None, *options[1:]))
        return eval, (_REVIVE, {"request": request})


class _DrivenCall(GeneratorCall):
    _untimed = nullcontext()

    def timing(self) -> AbstractContextManager[object]:
        return self._untimed if state is None else self.resumption()

    def drive(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        resume: Callable[[Any], Any] = generator.send
        # The item passes through a list, so that it is not kept alive here while others have it.
        passing: list[Any] = [None]
        try:
            while True:
                with self.timing():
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
        finally:
            self.close()


def wrap_function(_devtimer_function: Callable[..., Any], _devtimer_timer: Timer) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        span = _devtimer_timer.span(args, kwargs)
        if span is None:
            return _devtimer_function(*args, **kwargs)
        with span:
            return _devtimer_timer.finish(span, _devtimer_function(*args, **kwargs))

    return wrapper


def wrap_coroutine(function: Callable[..., Any], timer: Timer) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        span = timer.span(args, kwargs)
        if span is None:
            return await function(*args, **kwargs)
        with span:
            return timer.finish(span, await function(*args, **kwargs))

    return wrapper


def wrap_generator(function: Callable[..., Any], timer: Timer) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        call = timer.call(args, kwargs)
        if call is None:
            return (yield from generator)
        del args, kwargs  # the generator alone decides how long they live
        return (yield from call.drive(generator))

    return wrapper


def wrap_async_generator(function: Callable[..., Any], timer: Timer) -> Any:
    untimed = nullcontext()

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        call = timer.call(args, kwargs)
        del args, kwargs
        resume = generator.asend
        passing: list[Any] = [None]
        try:
            while True:
                with call.timing() if call else untimed:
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
            if call:
                call.close()

    return wrapper
