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
from .._recording.step_owner import Holder, is_evaluation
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

    def __init__(self, loader: int, plan: _Plan, is_peek: bool, start_up: float) -> None:
        log, self._batches = state.feed.steps, 0
        owner, evaluates = log.owner, is_evaluation(str(plan.name))
        self._is_told = plan.every is not None
        if plan.every is None:
            may_step = not evaluates or owner.lets_evaluation_step(log.count > 0)
            self._every = int(may_step and not owner.is_inside_another(loader))
        else:
            self._every = plan.every
        if self._every and not evaluates and (earlier := owner.begin_training()):
            log.retract(earlier)
        if self._every and (self._is_told or not owner.program_steps):
            owner.hold(self, Holder(get_ident(), loader, is_peek))
            if owner.peeks < 2:  # otherwise each step takes its batch from a new iterator
                begin_steps(start_up)
            if not (self._is_told or owner.ended_by_loaders):
                log.on_trial_until = time.perf_counter() + _TRIAL_SECONDS

    def _ends_steps(self) -> bool:
        owner = state.feed.steps.owner
        return bool(self._every) and (
            self._is_told or (self in owner.loops and not owner.program_steps)
        )

    def go_on(self) -> None:
        """The program has asked for another batch, so it was not peeking."""
        loops = state.feed.steps.owner.loops
        if self._batches == 1 and (holder := loops.get(self)):
            loops[self] = holder._replace(is_peek=False)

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
        if holder := log.owner.loops.pop(self, None):
            log.owner.peeks = log.owner.peeks + 1 if holder.is_peek else 0
            was_on_trial, log.on_trial_until = log.on_trial_until > -math.inf, -math.inf
            if self._ends_steps() and self._batches % self._every:
                self._end_step()
            elif was_on_trial:
                upkeep(time.perf_counter(), spans.aside)


def _is_asked_by_a_for_statement() -> bool:
    import opcode

    frame = sys._getframe().f_back  # noqa: SLF001
    while frame is not None and frame.f_globals is globals():
        frame = frame.f_back
    return frame is not None and opcode.opname[frame.f_code.co_code[frame.f_lasti]] == "FOR_ITER"


class _Batches(Generic[T]):
    """One pass over a loader. It stands for the loader's own iterator, and is a generator too."""

    def __init__(self, start: Callable[[], Iterator[T]], loader: int, plan: _Plan) -> None:
        spans.notice_own_span()
        began = time.perf_counter()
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
    """`start_up` is how long the iterator took to make, which is a part of the first fetch."""
    is_finalizing = sys.is_finalizing  # by then, this module's names may have been cleared
    loop = _Loop(loader, plan, not _is_asked_by_a_for_statement(), start_up)
    try:
        while True:
            with spans.timed(HOST, plan.name) as fetch:
                spans.mark_as_fetch(fetch, start_up)
                start_up = 0.0
                fetched = [batch for _, batch in zip((1,), batches, strict=False)]
                if not fetched:
                    spans.discard(fetch)
                    return
            try:
                yield fetched.pop()
            finally:  # also after a `break`
                if not is_finalizing():
                    loop.after_batch()
            loop.go_on()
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
