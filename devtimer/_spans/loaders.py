"""`steps(loader)`: an object that stands wherever the loader did, and times its fetches."""

from __future__ import annotations

import copy
import functools
import operator
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar, cast

from .._frameworks.known import is_evaluating, is_loader
from .._frameworks.torch.compiling import is_compiling
from .._log.events import Loop, LoopChanged
from .._pickling import pickled_as
from .._process.state import state
from .._records import HOST
from .._roles import words_in
from .nesting import is_in_benchmark
from .observed import ObservedSpan, new_span, start_the_log
from .steps import end_step
from .upkeep import upkeep

T = TypeVar("T")

_EVALUATION = frozenset(
    {"eval", "evaluate", "evaluation", "val", "valid", "validate", "validation", "test"}
)


class _Plan(NamedTuple):
    name: str
    every: int | None


def steps(loader: Iterable[T], name: str = "data", *, every: int | None = None) -> _Steps[T]:
    """Iterate over a loader, timing each fetch on the host and ending a step after each batch.

    The result has the loader's length and attributes. It ends no steps if the program calls
    `step()` itself, or if the loop is an evaluation.

    Args:
        loader: Any iterable.
        name: The name of the span around each fetch.
        every: End a step after this many batches, whatever else the program does. 0 ends none.
    """
    if not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise TypeError(f"steps() needs an iterable, such as a DataLoader or range({loader!r})")
    if every is not None and (not hasattr(every, "__index__") or every < 0):
        raise ValueError(
            f"every={every!r} is not valid: use a number of batches, or 0 for no steps"
        )
    plan = _Plan(name, None if every is None else operator.index(every))
    if is_loader(loader) and not hasattr(loader, "__del__"):
        return cast(_Steps[T], _twin(loader, _timed_class(cast(Any, type(loader)), plan)))
    if isinstance(loader, Iterator):
        return _StepsOfIterator(loader, plan)
    return _Steps(loader, plan)


class _Fetch(ObservedSpan):
    """Making the iterator counts with the first fetch, and finding it used up with the last."""

    __slots__ = ()
    _may_go_untimed, _is_fetch = False, True

    def join_the_last(self) -> None:
        if hasattr(self, "_interval"):
            self._interval.joins = True


def _fetch(name: str) -> _Fetch:
    start_the_log()
    span: _Fetch = new_span(HOST, name, None, _Fetch)
    return span


def _note(loop: Loop, change: str, ago: float = 0.0, is_new: bool = False) -> None:
    if not is_in_benchmark():
        state.log.add(LoopChanged(time.perf_counter() - ago, loop, change, is_new))


def _is_asked_by_a_for_statement() -> bool:
    import opcode

    frame = sys._getframe().f_back
    while frame is not None and frame.f_globals is globals():
        frame = frame.f_back
    return frame is not None and opcode.opname[frame.f_code.co_code[frame.f_lasti]] == "FOR_ITER"


class _Batches(Generic[T]):
    """One pass over a loader. It stands for the loader's own iterator, and is a generator too."""

    def __init__(self, start: Callable[[], Iterator[T]], loader: int, plan: _Plan) -> None:
        began = time.perf_counter()
        if is_compiling():
            self._devtimer_own = self._devtimer_timed = start()
            return
        with _fetch(plan.name):
            self._devtimer_own = start()  # now, since it may draw a seed or start workers
        seconds = time.perf_counter() - began
        self._devtimer_start = start  # it keeps the loader alive, so that no other gets its id
        self._devtimer_timed = _timed_batches(self._devtimer_own, seconds, loader, plan)

    def __iter__(self) -> _Batches[T]:
        return self

    def __next__(self) -> T:
        return next(self._devtimer_timed)

    def __len__(self) -> int:
        return len(cast(Any, self._devtimer_own))

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_devtimer")):
            raise AttributeError(name)
        is_generators = name in ("close", "send", "throw")
        return getattr(self._devtimer_timed if is_generators else self._devtimer_own, name)


def _timed_batches(batches: Iterator[T], start_up: float, loader: int, plan: _Plan) -> Iterator[T]:
    """`start_up` is how long the iterator took to make, which is a part of the first step."""
    is_finalizing = sys.is_finalizing  # by then, this module's names may have been cleared
    is_evaluation = is_evaluating() or not _EVALUATION.isdisjoint(words_in(str(plan.name)))
    loop = Loop(loader, state.log.this_thread().label, plan.every, is_evaluation)
    every, count = 1 if plan.every is None else plan.every, 0
    is_peek = not _is_asked_by_a_for_statement()
    _note(loop, LoopChanged.PEEKING if is_peek else LoopChanged.RUNNING, start_up, is_new=True)
    try:
        while True:
            with _fetch(plan.name) as fetch:
                fetched = [batch for _, batch in zip((1,), batches, strict=False)]
                if not (count and fetched):
                    fetch.join_the_last()
            if not fetched:
                return
            try:
                count += 1
                yield fetched.pop()
            finally:  # also after a `break`
                if not is_finalizing() and every and not count % every:
                    end_step(None, loop)
            if is_peek and count == 1:
                _note(loop, LoopChanged.RUNNING)
    finally:
        if not is_finalizing():
            if every and count % every:
                end_step(None, loop)
            _note(loop, LoopChanged.ENDED)
            upkeep(time.perf_counter(), ends_step=True)


class _Steps(Generic[T]):
    """Trainers look for attributes such as `set_epoch`, and silently do without a missing one."""

    _devtimer_loader: Any
    _devtimer_plan: _Plan

    def __init__(self, loader: Iterable[T], plan: _Plan) -> None:
        vars(self).update(_devtimer_loader=loader, _devtimer_plan=plan)

    def __iter__(self) -> Iterator[T]:
        loader = self._devtimer_loader
        return _Batches(functools.partial(iter, loader), id(loader), self._devtimer_plan)

    def __len__(self) -> int:
        return len(self._devtimer_loader)

    def __bool__(self) -> bool:
        try:
            return len(self) > 0
        except TypeError:  # the loader has no length
            return True

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # a protocol such as `__array__` would go round the timing
            raise AttributeError(name)
        return getattr(self._devtimer_loader, name)

    def __setattr__(self, name: str, value: object) -> None:
        try:
            setattr(self._devtimer_loader, name, value)
        except AttributeError:  # a list takes none
            vars(self)[name] = value

    def __copy__(self) -> _Steps[T]:
        return type(self)(self._devtimer_loader, self._devtimer_plan)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Steps[T]:
        return type(self)(copy.deepcopy(self._devtimer_loader, memo), self._devtimer_plan)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_as(self._devtimer_loader)


class _StepsOfIterator(_Steps[T]):
    def __next__(self) -> T:
        if "_devtimer_batches" not in vars(self):
            vars(self)["_devtimer_batches"] = iter(self)
        return cast(T, next(self._devtimer_batches))


@functools.lru_cache(maxsize=64)
def _timed_class(base: Any, plan: _Plan) -> type:
    """Trainers shard a loader among ranks only if it is a DataLoader, so this is a subclass."""
    base = vars(base).get("_devtimer_base", base)
    members = {
        "__module__": base.__module__,
        "_devtimer_base": base,
        "__iter__": lambda self: _Batches(
            functools.partial(base.__iter__, self), id(vars(self)), plan
        ),
        "__copy__": lambda self: _twin(copy.copy(_twin(self, base)), type(self)),
        "__deepcopy__": lambda self, memo: _twin(
            copy.deepcopy(_twin(self, base), memo), type(self)
        ),
        "__reduce_ex__": lambda self, _: pickled_as(_twin(self, base)),
    }
    return cast(type, type(base)(base.__name__, (base,), members))


def _twin(loader: object, kind: type) -> object:
    """An object of another class that shares all its attributes with the loader."""
    twin: object = object.__new__(kind)
    object.__setattr__(twin, "__dict__", vars(loader))
    return twin
