"""What automatic phases need to know about the program's tensors. Nothing here keeps one."""

from __future__ import annotations

from typing import Any

import torch

from .._layers.tensors import tensors_in
from .._recording.state import state
from .._records import HOST

_MOST_MODELS = 256


def _device(tensor: Any) -> object:
    device = tensor.device
    return HOST if device.type in ("cpu", "meta") else device


def device_among(values: object) -> object:
    tensor = next(tensors_in(values), None)
    return HOST if tensor is None else _device(tensor)


def samples_in(batch: Any, batch_size: object) -> int:
    """The length of the first tensor's first dimension, but at most the loader's batch size."""
    first = batch
    while type(first) in (tuple, list, dict) and first:
        first = next(iter(first.values())) if type(first) is dict else first[0]
    if not isinstance(first, torch.Tensor) or not first.ndim:
        first = next((tensor for tensor in tensors_in(batch) if tensor.ndim), None)
    length = 0 if first is None else int(first.size(0))
    return min(length or batch_size, batch_size) if isinstance(batch_size, int) else length


def is_on_main_stream(device: Any) -> bool:
    """A wait on any other stream holds nothing up until the main one waits for that stream."""
    runtime = getattr(torch, getattr(device, "type", ""), None)
    current = getattr(runtime, "current_stream", None)
    return (
        current is None or not hasattr(runtime, "default_stream") or not current(device).stream_id
    )


class Models:
    """The devices of outermost modules."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, type], object] = {}
        self._is_batch_first: dict[tuple[int, type], bool] = {}
        self._has_seen_parameters = False

    def is_batch_first(self, module: Any) -> bool:
        """torch's recurrent and attention layers take the sequence first, unless told otherwise."""
        key = (id(module), type(module))
        if key not in self._is_batch_first:
            layers = torch.nn.Module.modules(module)
            self._is_batch_first[key] = all(vars(each).get("batch_first", True) for each in layers)
        return self._is_batch_first[key]

    def device_of(self, module: Any, inputs: object) -> object:
        """None for a module without parameters, in a program that has a model with some."""
        key = (id(module), type(module))
        if not (state.budget.untimed_paths and key in self._known):
            if len(self._known) > _MOST_MODELS:
                self._known.clear()
                self._is_batch_first.clear()
            parameter = next(torch.nn.Module.parameters(module), None)
            self._has_seen_parameters |= parameter is not None
            self._known[key] = None
            if parameter is not None or not self._has_seen_parameters:
                device = HOST if parameter is None else _device(parameter)
                self._known[key] = device_among(inputs) if device == HOST else device
        return self._known[key]
