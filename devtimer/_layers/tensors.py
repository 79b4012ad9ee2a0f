"""Find the tensors in whatever a layer takes or returns."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from .._nested import find_in


def tensors_in(value: object) -> Iterator[Any]:
    return find_in(value, lambda kind: issubclass(kind, torch.Tensor), (torch.nn.Module,))


def device_of(module: Any, inputs: object) -> object:
    """The device of the first input tensor, or else of the module's first parameter."""
    tensor = next(tensors_in(inputs), None)
    if tensor is None:
        tensor = next(module.parameters(), None)
    if tensor is None or tensor.device.type in ("cpu", "meta"):
        return "cpu"
    return tensor.device
