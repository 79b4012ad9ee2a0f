"""What the hooks need to know about the program's tensors and models. Nothing here keeps one."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch

from ..._nested import find_in
from ..._records import HOST
from . import private

_MOST_MODELS = 1024
_MOST_TENSORS = 16  # of a batch


def tensors_in(value: object) -> Iterator[Any]:
    return find_in(value, lambda kind: issubclass(kind, torch.Tensor), (torch.nn.Module,))


def device_of(tensor: Any) -> object:
    return HOST if tensor is None or tensor.is_cpu or tensor.is_meta else tensor.device


def first_tensor(values: Any) -> Any:
    if type(values) is tuple and values and type(values[0]) is torch.Tensor:
        return values[0]
    return next(tensors_in(values), None)


def is_on_main_stream(device: Any) -> bool:
    """A wait on any other stream holds nothing up until the main one waits for that stream."""
    runtime = getattr(torch, getattr(device, "type", ""), None)
    current = getattr(runtime, "current_stream", None)
    return (
        current is None or not hasattr(runtime, "default_stream") or not current(device).stream_id
    )


def samples_fetched(iterator: Any, batch: object) -> int | None:
    """How many samples a DataLoader's iterator has just given, or None if that is not plain."""
    size, left = private.batch_size_and_samples_left(iterator)
    if left is not None and size is not None:
        return int(min(size, left)) if left > 0 else None
    tensors = (each for each in tensors_in(batch) if each.ndim)
    lengths = [each.size(0) for each in islice(tensors, _MOST_TENSORS)]
    if len(set(lengths)) != 1 or not lengths[0]:
        return None
    if private.stacks_samples(iterator) or lengths[0] == size or (lengths[1:] and size is None):
        return int(lengths[0])
    return None


def input_of(args: Any, kwargs: Any) -> Any:
    """The tensor that a model takes first, if its rows may be the samples of a batch."""
    first = args[1] if len(args) > 1 else next(iter(kwargs.values()), None)
    if type(first) is dict:
        first = next(iter(first.values()), None)
    is_batch = isinstance(first, torch.Tensor) and first.ndim > 1 and not first.is_nested
    return first if is_batch else None


class _Model(NamedTuple):
    module: weakref.ref[Any]
    holder: weakref.ref[Any] | None  # the layer that has its first weight
    is_batch_first: bool


class Models:
    """A weak reference to a weight would make `Module.to` fail, so only layers have one."""

    def __init__(self) -> None:
        self._known: dict[int, _Model] = {}
        self.have_weights = False  # some model has

    def weight_and_layout(self, module: Any) -> tuple[Any, bool]:
        """A module's first weight if it has one, and whether its inputs have the batch first."""
        known = self._known.get(id(module))
        if known is None or known.module() is not module:
            known = self._learn(module)
        holder = known.holder and known.holder()
        if holder is None and known.holder is not None:  # the program has replaced that layer
            known = self._learn(module)
            holder = known.holder and known.holder()
        return None if holder is None else private.own_weight(holder), known.is_batch_first

    def _learn(self, module: Any) -> _Model:
        if len(self._known) >= _MOST_MODELS:
            self._known.clear()
        layers = list(torch.nn.Module.modules(module))
        holder = next((each for each in layers if private.own_weight(each) is not None), None)
        self.have_weights |= holder is not None
        # torch's recurrent and attention layers take the sequence first, unless told otherwise.
        is_batch_first = all(vars(each).get("batch_first", True) for each in layers)
        known = _Model(
            weakref.ref(module), None if holder is None else weakref.ref(holder), is_batch_first
        )
        self._known[id(module)] = known
        return known
