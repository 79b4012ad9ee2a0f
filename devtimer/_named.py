"""`--step` and `--span`: wrapping the functions that the command line names."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any

from ._frameworks.known import spans_wait
from ._patches import Patches
from ._process.state import state
from ._spans.decorators import decorate
from ._spans.steps import step
from ._spans.wrappers import Timer
from ._text import near_misses

_BINDINGS = ("STORE_NAME", "STORE_GLOBAL")
_running: ContextVar[Timer | None] = ContextVar("step function", default=None)


class _StepTimer(Timer):
    """Its span shows when the device has finished the step."""

    def span(self, args: Any, kwargs: Any) -> Any:
        return _one_step(self, None if spans_wait() else super().span(args, kwargs))

    @staticmethod
    def finish(span: Any, result: Any) -> Any:
        return result


@contextlib.contextmanager
def _one_step(timer: Timer, span: Any) -> Iterator[None]:
    outer = _running.get()
    _running.set(timer)
    try:
        with span or contextlib.nullcontext():
            yield
    finally:
        _running.set(outer)
    if outer is not timer:  # a recursive call is a part of the first
        step()


def wrap_named(steps: Sequence[str], spans: Sequence[str]) -> None:
    """Each is "module:function". What becomes of it is noted in the log's `named`."""
    by_module: dict[str, dict[str, type[Timer]]] = defaultdict(dict)
    for text, timer in (dict.fromkeys(spans, Timer) | dict.fromkeys(steps, _StepTimer)).items():
        module = text.partition(":")[0]
        by_module[module][text] = timer
        state.log.named[text] = None
    in_main = by_module.pop("__main__", {}) | by_module.get(_name_of_main(), {})
    for module, wanted in by_module.items():
        Patches().after_import(module, functools.partial(_wrap_all, wanted))
    if in_main:
        sys.settrace(_MainTracer(in_main).on_call)


def _name_of_main() -> str:
    """`solver:step` also means the script solver.py, or the module after -m."""
    if sys.argv[0] == "-m":  # Python has yet to find the module
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    return os.path.splitext(os.path.basename(sys.argv[0]))[0]


def _wrap_all(wanted: dict[str, type[Timer]], module: object) -> None:
    for text, timer in wanted.items():
        state.log.named[text] = _wrap(module, text.partition(":")[2], timer)


def _wrap(module: Any, path: str, timer: type[Timer]) -> str:
    """Return why it could not be done, or nothing."""
    *owners, name = path.split(".")
    try:
        owner = functools.reduce(getattr, owners, module)
        function = inspect.getattr_static(owner, name)
    except AttributeError:
        return f"its module has no such function.{near_misses(path, _functions_of(module))}"
    if timer is _StepTimer and (
        inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    ):
        return "it is a generator. Name a function that runs once in each step."
    if inspect.isdatadescriptor(function) or isinstance(function, functools.cached_property):
        return "it is a property. Name a function or a method."
    if inspect.isfunction(inspect.getattr_static(type(function), "__call__", None)) and not hasattr(
        function, "__wrapped__"
    ):
        return f"it is an object. Name a method of its class, {type(function).__name__}."
    try:
        setattr(owner, name, decorate(function, None, path, None, timer))
    except (TypeError, AttributeError) as error:
        return f"{error}."
    return ""


def _functions_of(module: Any) -> Iterator[str]:
    for name, value in list(vars(module).items()):
        if isinstance(value, type):
            yield from (f"{name}.{each}" for each in vars(value) if not each.startswith("__"))
        elif callable(value):
            yield name


class _MainTracer:
    """A script calls its functions while it still runs, so each is wrapped once it is bound.

    Tracing slows Python, and ends with the last line that binds one of the names.
    """

    def __init__(self, wanted: dict[str, type[Timer]]) -> None:
        self._wanted = wanted
        self._bound_at: dict[str, int] = {}  # the last offset at which the script binds each

    def on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        is_main = frame.f_globals is vars(sys.modules["__main__"])
        if not (is_main and frame.f_code.co_name == "<module>"):
            return None
        stores = (each for each in dis.get_instructions(frame.f_code) if each.opname in _BINDINGS)
        offsets = {each.argval: each.offset for each in stores}
        for text in self._wanted:
            path = text.partition(":")[2]
            if (first := path.partition(".")[0]) in offsets:
                self._bound_at[text] = offsets[first]
            else:
                known = _definitions_in(frame.f_code)
                state.log.named[text] = (
                    f"the script has no such function.{near_misses(path, known)}"
                )
        return self._on_line(frame, event, argument)

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        for text, offset in list(self._bound_at.items()):
            if frame.f_lasti > offset or event == "return":
                del self._bound_at[text]
                _wrap_all({text: self._wanted[text]}, sys.modules["__main__"])
        if self._bound_at:
            return self._on_line
        sys.settrace(None)
        frame.f_trace = None
        return None


def _definitions_in(code: Any, prefix: str = "") -> Iterator[str]:
    for inner in filter(inspect.iscode, code.co_consts):
        if not inner.co_name.startswith("<"):
            yield prefix + inner.co_name
            if not inner.co_flags & inspect.CO_OPTIMIZED:  # it is a class's body
                yield from _definitions_in(inner, f"{prefix}{inner.co_name}.")
