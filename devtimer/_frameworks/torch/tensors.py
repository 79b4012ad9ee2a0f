"""What the hooks need to know about the program's tensors and models. Nothing here keeps one."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch

from ..._nested import find_in
from ..._records import HOST
from . import private

_MOST_MODELS = 1024
_CALLS_BETWEEN_LOOKS = 64  # at the weights, which the program may move
_MOST_TENSORS = 16  # of a batch


def tensors_in(value: object) -> Iterator[Any]:
    return find_in(value, lambda kind: issubclass(kind, torch.Tensor), (torch.nn.Module,))


def device_of(tensor: Any) -> object:
    return HOST if tensor is None or tensor.is_cpu or tensor.is_meta else tensor.device


def device_among(values: object) -> object:
    return device_of(next(tensors_in(values), None))


def is_current(stream: Any) -> bool:
    """A wait on any stream but the phases' holds nothing up until theirs waits for that stream."""
    runtime = getattr(torch, stream.device.type, None)
    current = getattr(runtime, "current_stream", None)
    return current is None or current(stream.device).stream_id == stream.stream_id


def samples_in(batch: object, size: int | None, collate: object) -> int | None:
    """How many samples a batch has, or None if that is not plain. `size` is the loader's."""
    with private.unseen_by_tensors():
        tensors = (each for each in tensors_in(batch) if each.ndim)
        lengths = [each.size(0) for each in islice(tensors, _MOST_TENSORS)]
    if len(set(lengths)) != 1 or not lengths[0]:
        return None
    is_ready_made = collate is torch.utils.data.default_convert and lengths[1:]
    if collate is torch.utils.data.default_collate or lengths[0] == size or is_ready_made:
        return int(lengths[0])
    return None


def first_input(args: Any, kwargs: Any) -> Any:
    """What a model takes first, if that is a tensor or a dict that begins with one."""
    first = args[1] if len(args) > 1 else next(iter(kwargs.values()), None)
    if type(first) is dict:
        first = next(iter(first.values()), None)
    return first if isinstance(first, torch.Tensor) else None


class Model:
    """A weak reference to a weight would make `Module.to` fail, so only the module has one."""

    __slots__ = ("module", "is_weightless", "device", "is_batch_first", "calls_left")

    def __init__(self, module: Any) -> None:
        self.module = weakref.ref(module)
        # torch's recurrent and attention layers take the sequence first, unless told otherwise.
        layers = torch.nn.Module.modules(module)
        self.is_batch_first = all(vars(each).get("batch_first", True) for each in layers)
        self.look_at_weights(module)

    def look_at_weights(self, module: Any) -> None:
        weight = next(torch.nn.Module.parameters(module), None)
        self.is_weightless, self.device = weight is None, device_of(weight)
        self.calls_left = _CALLS_BETWEEN_LOOKS

    def device_for(self, module: Any, first_input: Any, inputs: object) -> object:
        if (device := device_of(first_input)) is not HOST:
            return device
        if self.device is not HOST:  # it moves its inputs itself, or has been moved
            self.look_at_weights(module)
        return device_among(inputs) if self.device is HOST else self.device


class Models:
    def __init__(self) -> None:
        self._known: dict[int, Model] = {}
        self.have_weights = False  # some model has

    def describe(self, module: Any) -> Model | None:
        """None if the module is no model."""
        known = self._known.get(id(module))
        if known is None or known.module() is not module:
            if private.is_no_model(module):
                return None
            if len(self._known) >= _MOST_MODELS:
                self._known.clear()
            known = self._known[id(module)] = Model(module)
            self.have_weights |= not known.is_weightless
        known.calls_left -= 1
        if known.calls_left < 0:
            known.look_at_weights(module)
        return known
