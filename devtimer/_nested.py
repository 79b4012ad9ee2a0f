"""Finding the arrays in a nested value, without running any of the program's code."""

from __future__ import annotations

import gc
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

# These hold no results, and most of them lead to the rest of the program.
_NEVER_ENTERED = (
    str,
    int,
    float,
    types.NoneType,
    type,
    types.ModuleType,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
    types.GeneratorType,
    types.FrameType,
)
_END = object()


def find_in(
    value: object,
    is_wanted: Callable[[type], bool],
    not_entered: tuple[type, ...] = (),
    most_values: int = 4096,
) -> Iterator[Any]:
    """Yield the wanted values in tuples, lists and dicts in order, then those in other objects.

    A value may refer to anything, such as a data set, so the search ends after `most_values`.
    """
    unfinished: list[Iterator[Any]] = [iter((value,))]
    objects: deque[object] = deque()
    seen: set[int] = set()
    not_entered += _NEVER_ENTERED
    for _ in range(most_values):
        if not unfinished:
            if not objects:
                return
            # The collector knows an object's attributes and slots, and calls no property.
            unfinished.append(iter(gc.get_referents(objects.popleft())))
        member: Any = next(unfinished[-1], _END)
        kind = type(member)
        if member is _END:
            unfinished.pop()
        elif is_wanted(kind):
            yield member
        elif not issubclass(kind, not_entered) and id(member) not in seen:
            seen.add(id(member))
            if issubclass(kind, tuple):
                unfinished.append(tuple.__iter__(member))
            elif issubclass(kind, list):
                unfinished.append(list.__iter__(member))
            elif issubclass(kind, dict):
                unfinished.append(iter(dict.values(member)))
            if kind not in (tuple, list, dict):  # a subclass may have attributes as well
                objects.append(member)
