"""Find the tensors in whatever a layer takes or returns, without running the program's code."""

from __future__ import annotations

import gc
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

# An output may refer to anything, such as a data set. The search ends after this many values.
_MOST_VALUES = 4096

# These hold no results, and most of them lead to the rest of the program.
_NOT_ENTERED = (
    str,
    int,
    float,
    types.NoneType,
    type,
    torch.nn.Module,
    types.ModuleType,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
    types.GeneratorType,
    types.FrameType,
)
_END = object()


def tensors_in(value: object) -> Iterator[Any]:
    """Yield the tensors in tuples, lists and dicts in order, then those in other objects."""
    unfinished: list[Iterator[Any]] = [iter((value,))]
    objects: deque[object] = deque()
    seen: set[int] = set()
    for _ in range(_MOST_VALUES):
        if not unfinished:
            if not objects:
                return
            # The collector knows an object's attributes and slots, and calls no property.
            unfinished.append(iter(gc.get_referents(objects.popleft())))
        member: Any = next(unfinished[-1], _END)
        kind = type(member)
        if member is _END:
            unfinished.pop()
        elif issubclass(kind, torch.Tensor):
            yield member
        elif not issubclass(kind, _NOT_ENTERED) and id(member) not in seen:
            seen.add(id(member))
            if issubclass(kind, tuple):
                unfinished.append(tuple.__iter__(member))
            elif issubclass(kind, list):
                unfinished.append(list.__iter__(member))
            elif issubclass(kind, dict):
                unfinished.append(iter(dict.values(member)))
            if kind not in (tuple, list, dict):  # a subclass may have attributes as well
                objects.append(member)


def device_of(module: Any, inputs: object) -> object:
    """The device of the first input tensor, or else of the module's first parameter."""
    tensor = next(tensors_in(inputs), None)
    if tensor is None:
        tensor = next(module.parameters(), None)
    if tensor is None or tensor.device.type in ("cpu", "meta"):
        return "cpu"
    return tensor.device
