"""`steps(loader)`: an object that stands wherever the loader did, and times its fetches."""

from __future__ import annotations

import copy
import functools
import math
import operator
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from threading import get_ident
from typing import Any, Generic, NamedTuple, TypeVar, cast

from .._pickling import pickled_as
from .._recording.state import state
from .._records import HOST
from . import span as spans
from .compiling import is_compiling, modules
from .steps import begin_steps, end_step
from .upkeep import upkeep

T = TypeVar("T")

# Subscribers get a loader's first steps only after this long, in case they were micro-batches.
_TRIAL_BATCHES, _TRIAL_SECONDS = 64, 10.0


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
    data_loader = getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())
    if issubclass(type(loader), data_loader) and not hasattr(loader, "__del__"):
        return cast(_Steps[T], _twin(loader, _timed_class(cast(Any, type(loader)), plan)))
    if isinstance(loader, Iterator):
        return _StepsOfIterator(loader, plan)
    return _Steps(loader, plan)


class _Loop:
    """One pass over a loader. It decides which of its batches end a step."""

    def __init__(self, loader: int, plan: _Plan) -> None:
        log, self._batches = state.feed.steps, 0
        self._is_told = plan.every is not None
        if plan.every is None:
            self._every = int(log.owner.lets_step(loader, str(plan.name), log.count > 0))
        else:
            self._every = plan.every
        if self._ends_steps():
            log.owner.loops[self] = (get_ident(), loader)
            begin_steps()
            if not (self._is_told or log.owner.ended_by_loaders):
                log.on_trial_until = time.perf_counter() + _TRIAL_SECONDS

    def _ends_steps(self) -> bool:
        return bool(self._every) and (self._is_told or not state.feed.steps.owner.program_steps)

    def after_batch(self) -> None:
        self._batches += 1
        if self._ends_steps() and not self._batches % self._every:
            self._end_step()

    def _end_step(self) -> None:
        if not (("torch" in modules and is_compiling()) or spans.is_in_benchmark()):
            log = state.feed.steps
            log.owner.ended_by_loaders += not self._is_told
            if self._batches >= _TRIAL_BATCHES:
                log.on_trial_until = -math.inf
            end_step()

    def close(self) -> None:
        log = state.feed.steps
        if log.owner.loops.pop(self, None):
            was_on_trial, log.on_trial_until = log.on_trial_until > -math.inf, -math.inf
            if self._ends_steps() and self._batches % self._every:
                self._end_step()
            elif was_on_trial:
                upkeep(time.perf_counter(), spans.aside)


def _timed_batches(start: Callable[[], Iterator[T]], loader: int, plan: _Plan) -> Iterator[T]:
    is_finalizing = sys.is_finalizing  # by then, this module's names may have been cleared
    batches: Iterator[T] | None = None
    loop = _Loop(loader, plan)
    try:
        while True:
            with spans.timed(HOST, plan.name) as fetch:
                if batches is None:  # starting the workers is part of the first fetch
                    batches = start()
                spans.mark_as_fetch(fetch)
                fetched = [batch for _, batch in zip((1,), batches, strict=False)]
                if not fetched:
                    spans.discard(fetch)
                    return
            try:
                yield fetched.pop()
            finally:  # also after a `break`
                if not is_finalizing():
                    loop.after_batch()
    finally:
        if not is_finalizing():
            loop.close()


class _Steps(Generic[T]):
    """Trainers look for attributes such as `set_epoch`, and silently do without a missing one."""

    _devtimer_loader: Any
    _devtimer_plan: _Plan

    def __init__(self, loader: Iterable[T], plan: _Plan) -> None:
        vars(self).update(_devtimer_loader=loader, _devtimer_plan=plan)

    def __iter__(self) -> Iterator[T]:
        loader = self._devtimer_loader
        return _timed_batches(functools.partial(iter, loader), id(loader), self._devtimer_plan)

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
        "__iter__": lambda self: _timed_batches(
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
