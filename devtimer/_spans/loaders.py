"""`steps(loader)`: an object that stands wherever the loader did, and times its fetches."""

from __future__ import annotations

import copy
import functools
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar, cast

from .._pickling import pickled_as
from .._recording.state import state
from .._records import HOST
from . import span as spans
from .steps import step

T = TypeVar("T")


def steps(loader: Iterable[T], name: str = "data") -> _Steps[T]:
    """Iterate over a loader, timing each fetch on the host and ending a step after each batch.

    The result has the loader's length and attributes.
    """
    if not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise TypeError(f"steps() needs an iterable, such as a DataLoader or range({loader!r})")
    data_loader = getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())
    if issubclass(type(loader), data_loader) and not hasattr(loader, "__del__"):
        return cast(_Steps[T], _twin(loader, _timed_class(cast(Any, type(loader)), name)))
    if isinstance(loader, Iterator):
        return _StepsOfIterator(loader, name)
    return _Steps(loader, name)


def _timed_batches(start: Callable[[], Iterator[T]], name: str) -> Iterator[T]:
    is_finalizing = sys.is_finalizing  # by then, this module's names may have been cleared
    state.feed.steps.begin(time.perf_counter())
    batches: Iterator[T] | None = None
    while True:
        with spans.timed(HOST, name) as fetch:
            if batches is None:  # starting the workers is part of the first fetch
                batches = start()
            fetched = [batch for _, batch in zip((1,), batches, strict=False)]
            if not fetched:
                spans.discard(fetch)
                return
        try:
            yield fetched.pop()
        finally:  # also after a `break`
            if not is_finalizing():
                step()


class _Steps(Generic[T]):
    """Trainers look for attributes such as `set_epoch`, and silently do without a missing one."""

    _devtimer_loader: Any
    _devtimer_name: str

    def __init__(self, loader: Iterable[T], name: str) -> None:
        vars(self).update(_devtimer_loader=loader, _devtimer_name=name)

    def __iter__(self) -> Iterator[T]:
        return _timed_batches(functools.partial(iter, self._devtimer_loader), self._devtimer_name)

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
        return type(self)(self._devtimer_loader, self._devtimer_name)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Steps[T]:
        return type(self)(copy.deepcopy(self._devtimer_loader, memo), self._devtimer_name)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_as(self._devtimer_loader)


class _StepsOfIterator(_Steps[T]):
    def __next__(self) -> T:
        if "_devtimer_batches" not in vars(self):
            vars(self)["_devtimer_batches"] = iter(self)
        return cast(T, next(self._devtimer_batches))


@functools.lru_cache(maxsize=64)
def _timed_class(base: Any, name: str) -> type:
    """Trainers shard a loader among ranks only if it is a DataLoader, so this is a subclass."""
    base = vars(base).get("_devtimer_base", base)
    members = {
        "__module__": base.__module__,
        "_devtimer_base": base,
        "__iter__": lambda self: _timed_batches(functools.partial(base.__iter__, self), name),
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
